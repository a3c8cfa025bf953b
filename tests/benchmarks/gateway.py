"""The gateway under load: `python tests/benchmarks/gateway.py [BENCHMARK...] [--scale 0.1]`.

Each benchmark starts the real command with the `chatbot` scenario, and logs on disk. This process
is both its client, over the Unix socket, and its model, over Chat Completions on loopback. Every
reply is checked word for word. Memory is the gateway's resident set, so this needs Linux.
"""

import argparse
import asyncio
import gc
import itertools
import os
import random
import re
import resource
import statistics
import sys
import tempfile
import time
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

from workloads import END as LAST_WORDS
from workloads import cpu_seconds, print_table, reading

from agentm.gateway.address import Address
from agentm.gateway.client import Client
from agentm.gateway.ledger import Channel, digest
from agentm.gateway.protocol import EVENTS, VERSION, Event, Hello, Reply, Send, Welcome

HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
DELTA = b'data: {"choices":[{"index":0,"delta":{"content":"%s"}}]}\n\n'
END = (
    b'data: {"choices":[{"index":0,"delta":{},"finish_reason":"stop"}],'
    b'"usage":{"prompt_tokens":500,"completion_tokens":10}}\n\ndata: [DONE]\n\n'
)
UNLIMITED = dict.fromkeys(
    ["messages_per_minute", "idle_seconds", "tokens_per_day", "sender_tokens_per_day"], 10**12
)


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def words(number, count):
    return [f"{number}:", *(f" w{index}" for index in range(1, count))]


class Load:
    def __init__(self, tokens, pause):
        self.tokens, self.pause = tokens, pause
        self.numbers = itertools.count()
        self.replies, self.deltas, self.first_token = {}, {}, {}
        self.streaming = self.most_streaming = 0

    async def model(self, reader, writer):
        """The first token at once, and then one after each pause."""
        try:
            while head := await reader.readuntil(b"\r\n\r\n"):
                body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
                number = int(body.rpartition(b"message ")[2].partition(b".")[0])
                parts = [chunk(DELTA % word.encode()) for word in words(number, self.tokens)]
                parts[0], parts[-1] = HEAD + parts[0], parts[-1] + chunk(END) + chunk(b"")
                for part in parts[:-1] if self.pause else ():
                    writer.write(part)
                    await asyncio.sleep(self.pause)
                writer.write(parts[-1] if self.pause else b"".join(parts))
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    async def listen(self, ready):
        async for frame in self.client.frames():
            if isinstance(frame, Event):
                if not (deltas := self.deltas[frame.run]):
                    self.first_token[frame.run] = time.perf_counter()
                    self.streaming += 1
                    self.most_streaming = max(self.most_streaming, self.streaming)
                deltas.append(frame.event.delta.text)
            elif isinstance(frame, Reply):
                self.streaming -= 1
                await self.client.acknowledge(frame)
                self.replies.pop(frame.id).set_result(frame)
            else:
                assert isinstance(frame, Welcome), frame
                ready.set()

    async def turn(self, chat):
        """Returns the seconds from sending a message to its first token."""
        key = str(number := next(self.numbers))
        self.replies[key] = future = asyncio.get_running_loop().create_future()
        self.deltas[key], began = [], time.perf_counter()
        text = f"Here is a short question for you, message {number}."
        await self.client.send(Send(f"chat {chat}", key, f"user {chat}", text))
        reply, expected = await future, words(number, self.tokens)
        assert (reply.chat, reply.text) == (f"chat {chat}", "".join(expected)), reply
        assert "".join(self.deltas.pop(key)) == reply.text
        return self.first_token.pop(key) - began

    async def converse(self, chats, turns):
        async def worker(remaining):
            for chat in remaining:
                for _ in range(turns):
                    await self.turn(chat)

        remaining = iter(chats)
        await asyncio.gather(*(worker(remaining) for _ in range(20)))

    def megabytes(self):
        status = Path(f"/proc/{self.pid}/status").read_text()
        return round(int(re.search(r"VmRSS:\s+(\d+)", status)[1]) * 1024 / 1e6, 1)

    def resident(self):
        """The sessions whose logs the gateway holds open."""
        links = (os.path.realpath(each) for each in Path(f"/proc/{self.pid}/fd").iterdir())
        return sum(link.endswith(".jsonl") for link in links)


@asynccontextmanager
async def serving(env, folder, *flags):
    """Gives the process's id. A warning or an error is a failure."""
    command = [sys.executable, "-m", "agentm", "gateway", *flags]
    process = await asyncio.create_subprocess_exec(
        *command, cwd=folder, env=env, stderr=asyncio.subprocess.PIPE
    )
    try:
        while not (line := await process.stderr.readline()).startswith(b"Serving"):
            print(line.decode(), end="", file=sys.stderr)
            assert line, "the gateway did not start"
        errors = asyncio.create_task(process.stderr.read())
        yield process.pid
    finally:
        process.terminate()
        await process.wait()
    assert re.fullmatch(rb"(Waiting for .*\n)?", await errors), errors.result()


@asynccontextmanager
async def gateway(tokens=10, pause=0, **limits):
    load = Load(tokens, pause)
    model = await asyncio.start_server(load.model, "127.0.0.1", 0, backlog=2048)
    with tempfile.TemporaryDirectory() as home:
        limits = UNLIMITED | limits
        table = "".join(f"{name} = {value}\n" for name, value in limits.items())
        Path(home, "config.toml").write_text(f"[gateway]\n{table}")
        url = f"http://127.0.0.1:{model.sockets[0].getsockname()[1]}/v1"
        env = {"AGENTM_HOME": home, "OPENAI_BASE_URL": url, "OPENAI_API_KEY": "benchmark"}
        try:
            async with (
                serving(os.environ | env, home, "--model", "openai/m") as load.pid,
                asyncio.TaskGroup() as group,
            ):
                hello = Hello(VERSION, "benchmark", events=("delta",))
                load.client = Client(Address(f"{home}/gateway/socket"), hello)
                listening = group.create_task(load.listen(ready := asyncio.Event()))
                await ready.wait()
                await load.turn("warm-up")
                yield load
                listening.cancel()
        finally:
            model.close()


async def resident(scale, live=1_000):
    """10,000 sessions of 20 short turns each in memory, the latest 1,000 with their atoms live."""
    count, live = int(10_000 * scale), max(int(live * scale), 1)
    async with gateway(max_resident_chats=count, max_live_chats=live) as load:
        empty = load.megabytes()
        await load.converse(range(count), 20)
        full = load.megabytes()
        return {
            "resident_sessions": load.resident(),
            "of_which_live": live,
            "megabytes": full,
            "megabytes_at_start": empty,
            "kilobytes_a_session": round((full - empty) * 1000 / count, 1),
            "cpu_ms_a_turn": round(cpu_seconds(load.pid) * 1000 / count / 20, 2),
        }


async def all_live(scale):
    """The same, with the atoms of every session installed."""
    return await resident(scale, live=10_000)


async def streaming(scale):
    """1,000 chats at once, each given 200 tokens at 10 a second. Any loss is an error."""
    count = int(1_000 * scale)
    async with gateway(tokens=200, pause=0.1) as load:
        began, cpu = time.perf_counter(), cpu_seconds(load.pid)
        await asyncio.gather(*map(load.turn, range(count)))
        return {
            "streaming_at_once": load.most_streaming,
            "tokens_delivered": count * 200,
            "seconds": round(time.perf_counter() - began, 1),
            "cpu_us_a_token": round((cpu_seconds(load.pid) - cpu) * 1e6 / count / 200),
            "megabytes": load.megabytes(),
        }


async def latency(scale):
    """100 chats that never rest, with replies of 50 tokens at 25 a second.

    The figure is all the time from sending to the first token, this process's share included.
    """

    async def chat(number):
        await asyncio.sleep(random.Random(number).uniform(0, 2))  # not in step with the others
        return [await load.turn(number) * 1000 for _ in range(max(int(30 * scale), 2))]

    async with gateway(tokens=50, pause=0.04) as load:
        times = sorted(itertools.chain(*await asyncio.gather(*map(chat, range(100)))))
        percentiles = statistics.quantiles(times, n=100)
        return {
            "messages": len(times),
            "median_ms": round(percentiles[49], 2),
            "p99_ms": round(percentiles[98], 2),
            "worst_ms": round(times[-1], 2),
        }


async def flat(scale):
    """100,000 turns in chats of 20 that come and go, with room in memory for 200 of them."""
    tenth, sizes = int(500 * scale), []
    async with gateway(max_resident_chats=max(int(200 * scale), 1)) as load:
        for first in range(0, 10 * tenth, tenth):
            await load.converse(range(first, first + tenth), 20)
            sizes.append(load.megabytes())
    return {"turns": tenth * 200, "megabytes_after_each_tenth": sizes}


async def converse(env, project):
    """As a client that asks for every event."""
    hello = Hello(VERSION, "benchmark", events=tuple(EVENTS.values()))
    client = Client(Address(f"{env['AGENTM_HOME']}/gateway/socket"), hello)
    async with (
        serving(env, project, "--scenario", "local") as pid,
        aclosing(client.frames()) as frames,
    ):
        assert isinstance(await anext(frames), Welcome)
        await client.tell(Send("a", "1", "ann", "Go"))
        while not isinstance(frame := await anext(frames), Reply):
            pass
        assert frame.text.endswith(LAST_WORDS), frame.detail
        return reading(pid)


def jobs(scale):
    """Those of workloads.py."""
    session = f"chat-{digest(Channel('owner', 'benchmark', 'local'), 'a').hex()}-0"
    print_table("The gateway", lambda *place: asyncio.run(converse(*place[:2])), scale, session)


LOADS = {each.__name__: each for each in (resident, all_live, streaming, latency, flat)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="|".join(["jobs", *LOADS]))
    parser.add_argument("--scale", type=float, default=1)
    arguments = parser.parse_args()
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 8192), hard))
    gc.disable()  # this process's pauses would count against the gateway
    names = arguments.names or ["jobs", *LOADS]
    if "jobs" in names:
        jobs(arguments.scale)
    print("| The gateway under load | Result |\n|---|---|")
    for load in filter(None, map(LOADS.get, names)):
        print("| {} | {} |".format(*asyncio.run(load(arguments.scale))), flush=True)
