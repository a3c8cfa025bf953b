import pytest


@pytest.fixture
def coder(start):
    """`await coder(*atoms)` opens the `local` scenario, with a user who allows everything."""

    async def allow(call, asks):
        return True

    async def coder(*atoms, **config):
        config = {"scenario": "local", "extra_extensions": atoms, "approver": allow} | config
        return await start(**config)

    return coder


@pytest.fixture
async def use(coder):
    """`await use("read", path="a")` calls a tool in one such session."""
    session = await coder()

    async def use(tool, /, **arguments):
        return await session.call_tool(tool, arguments)

    return use
