"""CPU time of `Agent`, delegation and skills: `python tests/benchmarks/delegation.py [WORD]`.

Each job runs at a usual size and at ten times that, against a server in another process. With a
word, only the jobs that have it in their names run.
"""

import asyncio
import json
import multiprocessing
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, contextmanager
from functools import cache
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from agentm import Agent, OrchestratorAgent
from support.agents import add_agent, add_skill, delegate
from support.command import write
from support.server import Raw, Server, call, framed
from support.wires import chat_events, chunk

CONFIG = """default_model = "m"
[models.m]
provider = "openai"
model = "m"
base_url = "{}"
api_key = "k"
context_window = 10_000_000
"""
SCENARIO = "extends: local\nextensions: [{module: delegate, config: {max_children: 1000}}]"
FIRST_REPLY = "from agentm import Agent; assert Agent().run('hello') == 'Done.'"


@cache
def reply_to(job, size):
    if job == "argument":
        text = json.dumps({"path": "big.txt", "content": "x" * size})
        pieces = (text[start : start + 8] for start in range(0, len(text), 8))
        head = {"index": 0, "id": "c", "type": "function", "function": {"name": "write"}}
        deltas = [head, *({"index": 0, "function": {"arguments": each}} for each in pieces)]
        events = [*(chunk(tool_calls=[each]) for each in deltas), chunk("tool_calls")]
    else:
        calls = {
            "calls": [call("read", path="note.txt")] * size,
            "turns": [call("read", path="note.txt")],
            "delegates": [delegate("worker")] * size,
            "isolated": [delegate("apart")] * size,
            "specialists": [call(f"helper{n}", task="Do it.") for n in range(size)],
        }
        events = chat_events(calls.get(job, ["Done."]))
    return Raw([b"".join(map(framed, events))])


class Obedient(Server):
    """Does what a prompt such as `do calls 50` says."""

    def answer(self, request):
        if order := re.search(rb'"do (\w+) (\d+)"', request.raw):
            job, size = order[1].decode(), int(order[2])
            if request.raw.count(b'"tool_call_id"') < (size if job == "turns" else 1):
                return reply_to(job, size)
        return reply_to("", 0)


def serve(pipe):
    with Obedient() as server:
        pipe.send(server.base_url())
        pipe.recv()


def cpu():
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + ended.ru_utime + ended.ru_stime


@contextmanager
def timed(cells):
    began = cpu()
    yield
    cells.append(f"{(cpu() - began) * 1000:,.0f}")


@contextmanager
def project(job="", size=0):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write(Path("note.txt"), "A note.\n")
        write(Path("wide.yaml"), SCENARIO)
        if job in ("delegates", "isolated"):
            add_agent(Path(), "worker")
            add_agent(Path(), "apart", "isolation: process")
        for number in range(size * (job == "skills")):
            add_skill(Path(), f"skill-{number}", body="A step to take.\n" * 300)
        for number in range(size * (job == "agents")):
            add_agent(Path(), f"agent-{number}", "tools: read, grep")
        yield


def by_run(agent, prompt):
    return agent.run(prompt, None)


def by_arun(agent, prompt):
    return asyncio.run(agent.arun(prompt, None))


def by_stream(agent, prompt):
    return list(agent.stream(prompt, None))[-1]["text"]


def by_astream(agent, prompt):
    async def events():
        return [event async for event in agent.astream(prompt, None)]

    return asyncio.run(events())[-1]["text"]


WAYS = (by_run, by_arun, by_stream, by_astream)


def in_local(job, size):
    """One prompt in `local`, from the session's start to its end."""
    cells, prompt = [], f"do {job} {size}"
    for way in WAYS:
        with project(job, size), timed(cells), Agent(scenario="./wide.yaml") as agent:
            assert way(agent, prompt) == "Done."
            assert all(each["ok"] for each in agent.executions), agent.executions[0]
    command = [sys.executable, "-m", "agentm", "--scenario", "./wide.yaml", "-p", prompt]
    with project(job, size), timed(cells):
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
        assert done.stdout == b"Done.\n", done.stderr
    return cells


def specialists(job, size):
    cells = []
    for way in WAYS:
        with timed(cells), OrchestratorAgent() as boss:
            boss.parallel = True
            for number in range(size):
                boss.add_agent(Agent(), f"helper{number}")
            assert way(boss, f"do {job} {size}") == "Done."
            assert [each["result"] for each in boss.executions] == ["Done."] * size
    return cells


def prompts(job, size):
    cells = []
    with timed(cells), Agent() as agent:
        for number in range(1, size + 1):
            agent.run("hello")
            assert len(agent.chat_history) == 2 * number + 1
    return cells


def history(job, size):
    """Give an agent a saved history, run once, and save it again."""
    turns = [{"role": role, "content": "word " * 200} for role in ("user", "assistant")]
    cells, saved = [], json.dumps(turns * (size // 2))
    with timed(cells), Agent() as agent:
        agent.chat_history = json.loads(saved)
        agent.run("hello")
        assert len(json.dumps(agent.chat_history)) > len(saved)
    return cells


def first_reply(job, size):
    cells = []
    with timed(cells):
        subprocess.run([sys.executable, "-c", FIRST_REPLY], check=True)
    return cells


JOBS = [
    ("A new process, to its first reply", first_reply, "", [1]),
    ("One reply in `local`", in_local, "nothing", [1]),
    ("Bytes of an argument, 8 a delta", in_local, "argument", [100_000, 1_000_000]),
    ("Calls in one reply", in_local, "calls", [50, 500]),
    ("Turns in one run", in_local, "turns", [200, 2_000]),
    ("Delegates side by side", in_local, "delegates", [20, 200]),
    ("Isolated delegates", in_local, "isolated", [1]),
    ("Skill files", in_local, "skills", [200, 2_000]),
    ("Agent files", in_local, "agents", [20, 200]),
    ("Specialists side by side", specialists, "specialists", [20, 200]),
    ("Prompts, with a look at the history after each", prompts, "", [200, 2_000]),
    ("Turns of 1 KB loaded, sent and saved", history, "", [2_000, 20_000]),
]


def main(word=""):
    with project("delegates"):  # so that no job pays for the imports
        Agent(scenario="local").run("do delegates 1")
        print("| CPU, ms | Size | run | arun | stream | astream | Command |\n" + "|---" * 7 + "|")
        for name, measure, job, sizes in JOBS:
            for size in sizes if word.lower() in name.lower() else ():
                cells = [name, f"{size:,}", *measure(job, size), "", "", "", ""]
                print(f"| {' | '.join(cells[:7])} |", flush=True)


if __name__ == "__main__":
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=[theirs], daemon=True).start()
    with tempfile.TemporaryDirectory() as home:
        os.environ |= {"HOME": home, "AGENTM_HOME": home}
        write(Path(home, "config.toml"), CONFIG.format(ours.recv()))
        main(*sys.argv[1:])
