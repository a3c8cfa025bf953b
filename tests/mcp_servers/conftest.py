import pytest

from agentm.core.abi.events import WarningEvent
from agentm.testing import atom


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def connect(start, warnings):
    """`await connect(name=server, ...)` is a session with those servers, which approves all."""

    async def approve(call, asks):
        return True

    def listen(api):
        api.bus.subscribe(WarningEvent, lambda event: warnings.append(event.text))

    async def connect(*atoms, session=(), **servers):
        mcp = "agentm.extensions.builtin.mcp", {"servers": servers}
        return await start(atom(listen), mcp, *atoms, **{"approver": approve} | dict(session))

    return connect
