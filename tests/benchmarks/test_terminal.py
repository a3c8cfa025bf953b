"""Keeps the benchmarks of the terminal, ACP and the gateway runnable, and times nothing."""

import subprocess
import sys
from pathlib import Path

import pytest

TERMINAL = ["--here", "-n", "1", "-c", "agentm", "--lines", "40", "--turns", "2"]


@pytest.mark.parametrize(
    ("script", "options", "row"),
    [
        ("terminal.py", TERMINAL, "| a session of 2 turns, last tenth |"),
        ("acp.py", [], "| agentm acp: "),
        ("gateway.py", ["jobs", "resident", "flat"], " sessions in memory, the latest 5 live"),
    ],
)
def test_the_benchmark_runs(script, options, row):
    command = [sys.executable, Path(__file__).with_name(script), *options, "--scale", "0.005"]
    table = subprocess.check_output(command, text=True, timeout=300)

    assert row in table and "| a session of 0.5 MB, then a short reply |" in table
