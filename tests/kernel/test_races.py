"""Interrupts, shutdowns and second callers that come at the worst moment."""

import asyncio
from contextlib import suppress

import pytest

from agentm.core.abi.entries import Note
from agentm.core.abi.errors import AgentmError
from agentm.core.abi.events import Ask, RunEndEvent, ToolCallEvent
from agentm.core.abi.messages import ToolResult
from agentm.core.abi.ports import SessionManager
from agentm.core.abi.session_config import AgentSessionConfig
from agentm.core.runtime.session import AgentSession
from agentm.testing import ScriptedModel, atom, call

STORE = "agentm.extensions.builtin.session_store"


class Tools:
    """An atom with `touch`, which counts its runs, and `hang`, which waits to be cancelled."""

    def __init__(self):
        self.touched, self.hanging = 0, asyncio.Event()
        self.atom = atom(self.install)

    def install(self, api):
        for tool in (self.touch, self.hang, self.stubborn, self.failing_group):
            api.register_tool(tool)

    async def touch(self):
        self.touched += 1
        await asyncio.sleep(0)

    async def hang(self):
        self.hanging.set()
        await asyncio.Event().wait()

    async def stubborn(self):
        with suppress(asyncio.CancelledError):
            await self.hang()

    async def failing_group(self):
        async def fail():
            raise OSError("no")

        async with asyncio.TaskGroup() as group:  # which leaves its task marked as cancelling
            group.create_task(fail())


@pytest.fixture
def tools():
    return Tools()


async def hung(session, tools):
    run = asyncio.create_task(session.prompt("go"))
    await tools.hanging.wait()
    return run


@pytest.mark.parametrize("by_caller", [False, True])
async def test_a_tool_that_swallows_the_interrupt_does_not_keep_the_run_going(
    start, tools, by_caller
):
    session = await start(tools.atom, script=[call("stubborn"), call("touch"), "done"])
    run = await hung(session, tools)
    run.cancel() if by_caller else session.interrupt()
    await asyncio.wait([run])
    assert (tools.touched, session.entries[-1].record.reason) == (0, "interrupted")


async def test_an_approver_that_swallows_the_interrupt_lets_no_call_run(start, tools):
    async def approver(call, asks):
        await tools.stubborn()
        return True

    asking = atom(lambda api: api.bus.subscribe(ToolCallEvent, lambda _: Ask("Sure?")))
    session = await start(tools.atom, asking, script=[call("touch"), "done"], approver=approver)
    run = await hung(session, tools)
    session.interrupt()
    assert ((await run).reason, tools.touched) == ("interrupted", 0)


async def test_a_run_can_be_interrupted_after_a_tools_task_group_failed(start, tools):
    session = await start(tools.atom, script=[call("failing_group"), call("hang")])
    run = await hung(session, tools)
    session.interrupt()
    assert (await asyncio.wait_for(run, 2)).reason == "interrupted"


async def test_two_steps_at_once_do_not_run_a_call_twice(start, tools):
    slow_gate = atom(lambda api: api.bus.subscribe(ToolCallEvent, lambda _: asyncio.sleep(0)))
    session = await start(tools.atom, slow_gate, script=[call("touch"), "done"])
    await session.accept("go")
    await session.step()
    _, second = await asyncio.gather(session.step(), session.step(), return_exceptions=True)
    assert tools.touched == 1
    assert "already running" in str(second)


async def test_a_prompt_on_the_heels_of_a_shutdown_runs_nothing(start, tools):
    session = await start(tools.atom, script=[call("hang"), call("touch"), "done"])

    async def two_prompts():
        await session.prompt("one")
        await session.prompt("two")

    run = asyncio.create_task(two_prompts())
    await tools.hanging.wait()
    await session.shutdown()
    with pytest.raises(AgentmError, match="not open"):
        await run
    assert tools.touched == 0


@pytest.mark.parametrize(
    "use",
    [lambda s: s.call_tool("touch", {}), lambda s: s.spawn(), lambda s: s.reload()],
    ids=["call_tool", "spawn", "reload"],
)
async def test_a_session_that_has_ended_starts_nothing(start, tools, use):
    session = await start(tools.atom)
    await session.shutdown()
    with pytest.raises(AgentmError, match="not open"):
        await use(session)


async def test_atoms_hear_the_runs_end_before_they_are_cleaned_up(start, tools):
    heard = []

    def install(api):
        async def save(event):
            await asyncio.sleep(0.01)
            await api.session.append(Note("saved"))
            heard.append("end")

        api.bus.subscribe(RunEndEvent, save)
        api.defer(lambda: heard.append("cleaned"))

    session = await start(tools.atom, atom(install), STORE, script=[call("hang")])
    run = await hung(session, tools)
    await session.shutdown()
    await run
    assert heard == ["end", "cleaned"]


async def test_a_handler_of_the_runs_end_may_shut_the_session_down(start):
    closing = atom(lambda api: api.bus.subscribe(RunEndEvent, lambda _: api.session.shutdown()))
    session = await start(closing, script=["done"])
    assert (await asyncio.wait_for(session.prompt("go"), 2)).text == "done"


async def test_a_shutdown_that_is_cancelled_still_lets_go_of_everything(start, tools):
    cleaned = []
    first = atom(lambda api: api.defer(lambda: cleaned.append(True)))
    session = await start(first, atom(lambda api: api.defer(tools.hang)), STORE, script=["hi"])
    await session.prompt("go")
    closing = asyncio.create_task(session.shutdown())
    await tools.hanging.wait()
    closing.cancel()
    await asyncio.wait([closing])
    assert closing.cancelled()
    assert cleaned
    assert len((await start(STORE, resume=session.id)).messages) == 2


async def test_an_interrupt_while_a_store_confirms_a_write_loses_nothing(project, tools):
    class Slow:
        def __init__(self, inner):
            self.inner = inner

        def __getattr__(self, name):
            return getattr(self.inner, name)

        async def create(self, header):
            return Slow(await self.inner.create(header))

        async def append(self, entry, *, after):
            await self.inner.append(entry, after=after)
            if isinstance(entry.record, ToolResult) and not tools.hanging.is_set():
                await tools.hang()

    config = AgentSessionConfig(
        cwd=project,
        extensions=[tools.atom, atom(lambda api: api.wrap_port(SessionManager, Slow))],
        provider=ScriptedModel(call("touch"), "done"),
    )
    async with AgentSession(config) as session:
        run = await hung(session, tools)
        session.interrupt()
        assert (await run).reason == "interrupted"
        assert session.messages[-1].outcome == "ok"
        assert (await session.prompt("again")).text == "done"
