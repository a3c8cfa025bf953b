from types import SimpleNamespace

import pytest

from agentm.core.abi.events import DeltaEvent, RetryEvent, WarningEvent
from agentm.testing import atom
from support.server import WIRES, Server

QUICK_RETRY = ("agentm.extensions.builtin.retry", {"delay": 0, "retries": 2})


@pytest.fixture
def serve():
    """`serve(*replies)` starts a scripted server, which ends with the test."""
    servers = []

    def serve(*replies, **options):
        servers.append(Server(*replies, **options))
        return servers[-1]

    yield serve
    for server in servers:
        server.close()


@pytest.fixture(params=WIRES)
def wire(request):
    return request.param


@pytest.fixture(params=["http", "sdk"])
def client(request):
    return request.param


@pytest.fixture
def seen():
    """What the sessions of `connect` ran and showed."""
    return SimpleNamespace(ran=[], deltas=[], retries=[], warnings=[])


@pytest.fixture
def connect(start, seen):
    """`await connect(*atoms, **config)` opens a session with one tool and retries without waits."""

    def install(api):
        @api.register_tool
        async def read(path: str = "", limit: int = 0, lines: tuple[int, ...] = ()) -> str:
            """Read a file."""
            seen.ran.append((path, limit, lines) if limit or lines else path)
            return f"text of {path[:20]}"

        api.bus.subscribe(DeltaEvent, lambda event: seen.deltas.append(event.delta))
        api.bus.subscribe(RetryEvent, seen.retries.append)
        api.bus.subscribe(WarningEvent, lambda event: seen.warnings.append(event.text))

    async def connect(*atoms, provider=None, **config):
        return await start(atom(install), QUICK_RETRY, *atoms, provider=provider, **config)

    return connect


@pytest.fixture
def talk(serve, connect):
    """`await talk(*replies, wire=..., **profile)` runs one prompt, for its result and server."""

    async def talk(*replies, wire="openai", **profile):
        server = serve(*replies)
        session = await connect(provider=server.provider(wire, **profile))
        result = await session.prompt("go")
        assert not server.refused
        return result, server

    return talk
