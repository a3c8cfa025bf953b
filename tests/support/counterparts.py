"""Finds the real programs and models that the scripts in .ci/setup install."""

import os
import shutil
import socket
from pathlib import Path

import pytest

CACHE = Path(os.environ.get("AGENTM_TEST_CACHE") or "~/.cache/agentm-tests").expanduser()


def program(name):
    """The path of a program in one of the cache's environments, or on PATH. Never a skip."""
    found = next(CACHE.glob(f"*/bin/{name}"), None) or shutil.which(name)
    return str(found) if found else pytest.fail(f"{name} is missing; .ci/run installs it")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
