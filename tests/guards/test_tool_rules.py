import asyncio

from agentm.testing import atom
from support.atoms import write_atom
from support.logs import builtin


async def test_a_serialised_tool_follows_a_reload(start, project):
    def version(answer):
        return write_atom(project, "mine", f"api.register_tool(lambda: {answer}, name='db_read')")

    session = await start(version(1), builtin("tool_rules", serialized=["db_*"]))
    version(2)
    await session.reload()
    assert (await session.call_tool("db_read", {})).text == "2"


async def test_tools_take_turns_whenever_they_were_registered(start):
    steps, apis = [], []

    async def work() -> None:
        steps.append("in")
        await asyncio.sleep(0.01)
        steps.append("out")

    def install(api):
        apis.append(api)
        api.register_tool(work, name="db_read")

    session = await start(builtin("tool_rules", serialized=["db_*"]), atom(install))
    apis[0].register_tool(work, name="db_write")
    await asyncio.gather(*(session.call_tool(name, {}) for name in ["db_read", "db_write"] * 2))
    assert steps == ["in", "out"] * 4
