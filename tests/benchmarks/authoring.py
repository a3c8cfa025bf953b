"""Times check, explain and the listings: `python tests/benchmarks/authoring.py [ATOMS...]`."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMMANDS = ("check", "explain", "list-extensions", "list-scenarios")
ATOM = '''
from agentm.core.abi.events import Deny, ToolCallEvent
from agentm.core.abi.extension import ExtensionManifest

MANIFEST = ExtensionManifest(name="atom_{n}", version="0.1.0", requires={requires})


def install(api, config):
    @api.register_tool
    def tool_{n}(text: str, times: int = 1) -> str:
        """Repeat a text."""
        return text * times

    api.bus.subscribe(ToolCallEvent, lambda event: Deny("no") if event.name == "tool_{n}" else None)
'''


def milliseconds(command, folder):
    began = time.perf_counter()
    env = os.environ | {"AGENTM_HOME": str(folder / ".agentm")}  # which also trusts the folder
    subprocess.run(
        [sys.executable, "-m", "agentm", command],
        cwd=folder,
        env=env,
        check=True,
        capture_output=True,
    )
    return (time.perf_counter() - began) * 1000


def measure(count):
    with tempfile.TemporaryDirectory() as name:
        (atoms := Path(name, ".agentm/atoms")).mkdir(parents=True)
        for n in range(count):  # one long chain of requirements
            requires = (f"atom_{n + 1}",) if n + 1 < count else ()
            (atoms / f"atom_{n}.py").write_text(ATOM.format(n=n, requires=requires))
        times = ([milliseconds(command, Path(name)) for _ in range(3)] for command in COMMANDS)
        return [f"{statistics.median(each):.0f}" for each in times]


if __name__ == "__main__":
    print("| Own atoms |", " | ".join(f"`{command}`, ms" for command in COMMANDS), "|")
    for count in map(int, sys.argv[1:] or (0, 50, 500)):
        print(f"| {count} |", " | ".join(measure(count)), "|")
