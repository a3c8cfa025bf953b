"""The same large and small jobs, for the benchmarks of the terminal, ACP and the gateway.

Each is one prompt to a new process with `local`, against a model on loopback that never waits.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from agentm.core.abi.entries import CallStarted, Compacted, Continue, Stop
from agentm.core.abi.messages import Text, ToolCall, ToolResult
from support.logs import said, store, user
from support.server import Raw, Server, call, framed

END = "Finished-at-last."
PAGE = ("x" * 63 + "\n") * 64
PROSE = "Some **bold** words and `code`, in a paragraph that is long enough to be wrapped once.\n\n"
DELTA = 4  # characters


def cpu_seconds(pid):
    """Of all its threads. This needs Linux."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def streamed(deltas):
    events = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    events += [{"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}]
    data = b"".join(map(framed, events)) + b"data: [DONE]\n\n"
    return Raw([data[at : at + 16_384] for at in range(0, len(data), 16_384)])


def pieces(text):
    return (text[at : at + DELTA] for at in range(0, len(text), DELTA))


def long_argument(size):
    arguments = json.dumps({"path": "new.txt", "content": PAGE * (size // len(PAGE))})
    parts = [{"id": "call_1", "function": {"name": "write", "arguments": ""}}]
    parts += [{"function": {"arguments": piece}} for piece in pieces(arguments)]
    return [streamed({"tool_calls": [{"index": 0} | part]} for part in parts), END]


def parallel_calls(count):
    return [[call("read", path="page.txt", offset=n % 60 + 1) for n in range(count)], END]


def long_reply(size):
    return [streamed({"content": piece} for piece in pieces(PROSE * (size // len(PROSE)) + END))]


def long_session(size):
    """Turns that each read a page, compacted after every hundred."""
    records = [user("Read it all.")]
    for number in range(size // 4_650):
        name, arguments = f"call_{number}", {"path": f"src/{number}.py"}
        records += [said("Reading on.", ToolCall(name, "read", arguments))]
        records += [CallStarted(name, "read", arguments), ToolResult((Text(PAGE),), name, "read")]
        records += [Continue(), *[Compacted((user("Notes."),), 201)] * (number % 100 == 99)]
    return [*records, said("Done."), Stop()]


def jobs(scale):
    size, calls = int(1_000_000 * scale), max(int(50 * scale), 1)
    megabytes, deltas = f"{size / 1e6:g} MB", f"in deltas of {DELTA} characters"
    yield "a short reply", [END], ()
    yield f"a tool argument of {megabytes} {deltas}", long_argument(size), ()
    yield f"{calls} calls side by side", parallel_calls(calls), ()
    yield f"a reply of {megabytes} {deltas}", long_reply(size), ()
    yield f"a session of {size / 1e4:g} MB, then a short reply", [END], long_session(size * 100)


def print_table(title, converse, scale, session="large"):
    """`converse(env, project, session or None)` returns `reading(pid)` once END has shown."""
    print(f"| {title}: from its start to the end of | seconds | CPU seconds |\n|---|--:|--:|")
    for label, replies, records in jobs(scale):
        with tempfile.TemporaryDirectory() as folder, Server(*replies) as server:
            home, project = Path(folder, "home"), Path(folder, "project").resolve()
            home.mkdir()
            project.mkdir()
            (project / "page.txt").write_text(PAGE)
            if records:
                store(home, session, project, records)
            env = os.environ | server.env() | {"AGENTM_HOME": str(home), "HOME": folder}
            began = time.perf_counter()
            cpu, ended = converse(env, project, session if records else None)
            assert not (server.replies or server.refused), server.refused
            print(f"| {label} | {ended - began:.2f} | {cpu:.2f} |", flush=True)
    print()


def reading(pid):
    return cpu_seconds(pid), time.perf_counter()
