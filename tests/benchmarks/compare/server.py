"""The scripted model, as a program: `server.py WIRE TURNS whole|chunked`.

It prints its port. For each line on its input it prints a tally of what it has seen since the last.
To be cheap it never parses a request: it reads into one buffer, looks back from the end for the
last file that was read, and sends a reply that it made before the clock started.
"""

import asyncio
import json
import re
import sys
import time

from replies import events
from workloads import FILE_SIZE, MARK, holds_every_file

HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n"
LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)


def response(wire, read, turns, chunked):
    tokens = 2000 + read * FILE_SIZE // 3
    parts = list(events(wire, read + 1, last=read == turns, tokens=tokens))
    if chunked:
        body = b"".join(b"%x\r\n%b\r\n" % (len(part), part) for part in [*parts, b""])
        return HEAD + b"transfer-encoding: chunked\r\n\r\n" + body
    return HEAD + b"content-length: %d\r\n\r\n" % sum(map(len, parts)) + b"".join(parts)


class Script:
    def __init__(self, wire, turns, chunked):
        self.turns = turns
        self.responses = [response(wire, read, turns, chunked) for read in range(turns + 1)]
        self.reset()

    def reset(self):
        self.requests = self.short = self.first_size = 0
        self.last_requests = []
        self.cpu = time.process_time()

    def answer(self, buffer, start, end):
        mark = buffer.rfind(MARK, start, end)
        read = int(buffer[mark + len(MARK) : mark + len(MARK) + 5]) if mark >= 0 else 0
        self.requests += 1
        self.first_size = self.first_size or end - start
        self.short += end - start < read * FILE_SIZE
        if read == self.turns:
            self.last_requests.append(buffer[start:end])
        return self.responses[read]

    def report(self):
        tally = {"server_cpu": time.process_time() - self.cpu, "first_request": self.first_size}
        whole = sum(holds_every_file(request, self.turns) for request in self.last_requests)
        print(json.dumps(tally | {"requests": self.requests, "short": self.short, "whole": whole}))
        sys.stdout.flush()
        self.reset()


class Connection(asyncio.BufferedProtocol):
    def __init__(self, script):
        self.script, self.buffer = script, bytearray(1 << 16)
        self.filled, self.body = 0, None

    def connection_made(self, transport):
        self.transport = transport

    def get_buffer(self, hint):
        if self.filled == len(self.buffer):
            self.buffer = self.buffer + bytes(self.filled)
        return memoryview(self.buffer)[self.filled :]

    def buffer_updated(self, count):
        self.filled += count
        if not self.body and (head := self.buffer.find(b"\r\n\r\n", 0, self.filled)) >= 0:
            if not (length := LENGTH.search(self.buffer, 0, head)):
                self.transport.write(b"HTTP/1.1 411 Length Required\r\n\r\n")
                self.transport.close()
                return
            self.body = head + 4, head + 4 + int(length[1])
        if self.body and self.filled >= self.body[1]:
            self.transport.write(self.script.answer(self.buffer, *self.body))
            self.filled, self.body = 0, None


async def serve(wire, turns, framing):
    script, loop = Script(wire, int(turns), framing == "chunked"), asyncio.get_running_loop()
    server = await loop.create_server(lambda: Connection(script), "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    script.reset()
    while await asyncio.to_thread(sys.stdin.readline):
        script.report()


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))
