"""Starting MCP servers, and telling which of them run."""

import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

from support.waiting import eventually

UNRULY = str(Path(__file__).parents[1] / "mcp_servers/unruly.py")


def unruly(*flags, **keys):
    return {"script": UNRULY, "args": list(flags), **keys}


def pids(project):
    return [int(pid) for pid in (project / "pids").read_text().split()]


def running(project):
    listing = ["ps", "-o", "stat=", "-p", ",".join(map(str, pids(project)))]
    states = subprocess.run(listing, capture_output=True, text=True).stdout.split()
    return [state for state in states if not state.startswith("Z")]


@contextmanager
def listening(command, port, cwd):
    def answers():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen(command, cwd=cwd, **quiet) as process:
        try:
            eventually(answers)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()
