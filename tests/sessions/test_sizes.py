"""The stated limits, tried through the command with its memory capped."""

import itertools
import json
import os
import subprocess

import pytest

from support.command import AGENTM, write
from support.logs import store, user
from support.server import Raw, Server

MEMORY = 600_000_000  # bytes


@pytest.fixture
def capped(project):
    def capped(server, *arguments, stdin=os.devnull):
        with (
            open(stdin, "rb") as piped,
            subprocess.Popen(
                ["sh", "-c", f'ulimit -d {MEMORY // 1024} && exec "$@"', "sh", *AGENTM, *arguments],
                cwd=project,
                env=os.environ | server.env(),
                stdin=piped,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            ) as process,
        ):
            output, errors = process.communicate(timeout=100)
        assert "MemoryError" not in errors
        return process.returncode, output + errors[-2000:]

    return capped


def sparse(path, start=b""):
    """A file of 5 GB that takes no room."""
    path.write_bytes(start)
    os.truncate(path, 5_000_000_000)
    return path


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def calling(*pieces):
    first = {"index": 0, "id": "c", "function": {"name": "ls", "arguments": ""}}
    rest = ({"index": 0, "function": {"arguments": piece}} for piece in pieces)
    return Raw(
        [
            *(chunk(tool_calls=[each]) for each in (first, *rest)),
            chunk("tool_calls"),
            b"data: [DONE]\n\n",
        ]
    )


def test_a_prompt(capped, tmp_path):
    with Server("Read.") as server:
        status, said = capped(server, "-p", "Go", stdin=sparse(tmp_path / "huge"))
        assert (status, "over 20,000,000 bytes" in said) == (2, True)
        just_under = write(tmp_path / "large", "é wörd\n" * 2_200_000)
        assert capped(server, "-p", "Go", stdin=just_under) == (0, "Read.\n")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (None, "over the limit of 1,000,000 bytes"),
        ("[" * 400_000, "nest"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "100,000 values",
        ),
    ],
    ids=["size", "depth", "aliases"],
)
def test_a_manifest(capped, tmp_path, text, complaint):
    path = tmp_path / "manifest.yaml"
    write(path, text) if text else sparse(path)
    with Server() as server:
        status, said = capped(server, "-s", path, "-p", "Go")
    assert (status, complaint in said) == (2, True), said


@pytest.mark.parametrize(
    ("piece", "complaint"),
    [
        (b"data: " + b"x" * 1_000_000, "event over the limit of 16,000,000"),
        (chunk(content="x" * 1_000_000), "reply is over the limit of 32,000,000"),
    ],
    ids=["event", "reply"],
)
def test_a_stream_with_no_end(capped, piece, complaint):
    with Server(Raw(itertools.repeat(piece))) as server:
        status, said = capped(server, "-p", "Go")
    assert (status, complaint in said) == (1, True), said


@pytest.mark.parametrize(
    ("pieces", "complaint"),
    [
        (['{"path": "', *["x" * 1_000_000] * 9, '"}'], "over the limit of 8,000,000"),
        (['{"path": ', "[" * 1_000_000], "deeper than the limit of 50"),
        (['{"path": [', *["{}," * 260_000] * 10, "{}]}"], "limit of 500,000 values"),
    ],
    ids=["size", "depth", "many values"],
)
def test_the_arguments_of_a_call(capped, pieces, complaint):
    with Server(calling(*pieces), "Done.") as server:
        status, said = capped(server, "-p", "Go")
    assert (status, server.refused) == (0, []), said
    assert complaint in json.dumps(server.requests[-1].body["messages"][-1])


def test_a_log_with_an_endless_line(capped, home, project):
    path = store(home, "s", project, [user("Hi")])
    sparse(path, path.read_bytes())
    with Server() as server:
        status, said = capped(server, "--resume", "s")
        assert (status, "agentm sessions fork s" in said) == (1, True), said
        assert capped(server, "sessions", "fork", "s")[0] == 0
