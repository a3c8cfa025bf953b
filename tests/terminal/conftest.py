import pytest

from support.command import AGENTM
from support.server import Server
from support.terminal import Tty


@pytest.fixture
def server():
    with Server() as server:
        yield server


@pytest.fixture
def launch(project, server):
    """`launch(*replies, flags=[...])` runs `agentm` in a terminal, and waits until it is idle."""
    ttys = []

    def launch(*replies, flags=(), env=None, ready="openai/m", **size):
        server.replies.extend(replies)
        ttys.append(Tty([*AGENTM, *flags], cwd=project, env=server.env() | (env or {}), **size))
        if ready:
            ttys[-1].rest(ready)
        return ttys[-1]

    yield launch
    for tty in ttys:
        tty.close()
    assert not server.refused
