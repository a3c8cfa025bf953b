"""Keeps the terminal's benchmark runnable. It asserts nothing about time."""

import subprocess
import sys
from pathlib import Path


def test_the_terminals_benchmark_runs():
    options = ["--here", "-n", "1", "-c", "agentm", "--lines", "40", "--turns", "2"]
    command = [sys.executable, Path(__file__).with_name("terminal.py"), *options]
    table = subprocess.check_output(command, text=True, timeout=120)

    assert "| agentm |" in table and "| a session of 2 turns, last tenth |" in table
