"""The CPU time of one reply on each wire.

It is the time of the session's own thread, so the scripted server's is left out.
"""

import asyncio
import tempfile
import time
from unittest.mock import patch

from agentm.core.abi.messages import Request, Text, UserMessage
from agentm.core.abi.session_config import AgentSessionConfig
from agentm.core.runtime.session import AgentSession
from support import wires
from support.server import WIRES, Raw, Server, call, framed

DELTA = 8  # characters
HELLO = (UserMessage((Text("hello"),)),)
CASES = {  # a reply's blocks, and how often to time it
    "1 delta": (["word"], 300),
    "100 deltas": (["x" * DELTA * 100], 300),
    "50 calls": ([call("write", text="x" * 100)] * 50, 20),
    "500 calls": ([call("write", text="x" * 100)] * 500, 5),
    "a 1 MB argument": ([call("write", text="x" * 1_000_000)], 2),
    "a 10 MB argument, which is refused": ([call("write", text="x" * 10_000_000)], 1),
}


def stream(wire, blocks):
    def tiny(text):
        return [text[start : start + DELTA] for start in range(0, len(text), DELTA)]

    with patch.object(wires, "_pieces", tiny):
        return Raw([b"".join(map(framed, wires.EVENTS[wire](blocks)))])


async def milliseconds(wire, blocks, times, folder):
    with Server(*[stream(wire, blocks)] * times) as server:
        config = AgentSessionConfig(cwd=folder, no_extensions=True, provider=server.provider(wire))
        async with AgentSession(config) as session:
            spent = []
            for _ in range(times):
                began = time.thread_time()
                reply = await session.complete(Request(model=session.model, messages=HELLO))
                spent.append(time.thread_time() - began)
    assert len(reply.content) == len(blocks)
    assert all(each.arguments or "over the limit" in each.defect for each in reply.calls)
    return 1000 * sorted(spent)[(times - 1) // 2]


async def main(folder):
    print(f"| Reply, in deltas of {DELTA} characters |", *(f"{wire}, ms |" for wire in WIRES))
    print("|---" * (len(WIRES) + 1) + "|")
    for name, case in CASES.items():
        cells = [f"{await milliseconds(wire, *case, folder):,.2f} |" for wire in WIRES]
        print(f"| {name} |", *cells, flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(folder))
