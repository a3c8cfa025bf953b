import asyncio
from contextlib import aclosing, asynccontextmanager

import pytest

from agentm.core.abi.entries import Compacted, Continue, Note, Stop
from agentm.core.abi.errors import AgentmError, ConfigError, ProviderError
from agentm.core.abi.events import (
    Ask,
    DecideTurnActionEvent,
    DeltaEvent,
    Deny,
    InputEvent,
    RequestFailedEvent,
    RunEndEvent,
    SendEvent,
    ToolCallEvent,
)
from agentm.core.abi.messages import AssistantMessage, Text, ToolResult, Usage, UserMessage
from agentm.core.abi.ports import Operations, StreamFn
from agentm.core.abi.session_config import AgentSessionConfig
from agentm.core.runtime.session import AgentSession
from agentm.testing import ScriptedModel, atom, call

LIMITS = "agentm.extensions.builtin.limits"


def on(event, handler, **options):
    return atom(lambda api: api.bus.subscribe(event, handler, **options))


def texts(messages):
    return [message.text for message in messages]


def ping():
    return "pong"


PING = atom(lambda api: api.register_tool(ping))


@pytest.fixture
def hanging():
    """An atom whose tool `hang` never ends, and the event that is set when it starts."""
    started = asyncio.Event()

    async def hang():
        started.set()
        await asyncio.Future()

    return atom(lambda api: api.register_tool(hang, lock="one")), started


async def test_a_prompt_returns_the_text_the_reason_the_usage_and_the_messages(start):
    session = await start(PING, script=["First", call("ping"), "Second"])
    await session.prompt("one")
    result = await session.prompt("two")
    assert (result.text, result.reason, result.failed) == ("Second", "done", False)
    assert result.usage == Usage(input=20, output=10)
    assert texts(result.messages) == ["two", "", "pong", "Second"]


@pytest.mark.parametrize("reason", ["length", "refusal"])
async def test_a_reply_that_is_cut_off_or_refused_is_a_failure(start, reason):
    session = await start(PING, script=[AssistantMessage((Text("So"),), stop_reason=reason)])
    result = await session.prompt("go")
    assert (result.reason, result.failed, result.text) == (reason, True, "So")


async def test_a_failed_run_never_passes_off_an_older_answer(start):
    session = await start(PING, script=["Old", ProviderError("down"), "New"])
    await session.prompt("one")
    failed = await session.prompt("two")
    assert (failed.text, failed.detail) == ("", "down")
    assert (await session.resume()).text == "New"


async def test_an_atom_can_mend_a_failed_request(start):
    mender = on(RequestFailedEvent, lambda event: Continue() if event.error.overflow else None)
    session = await start(mender, script=[ProviderError("full", overflow=True), "Hi"])
    assert (await session.prompt("go")).text == "Hi"


async def test_an_atom_can_remind_the_model_and_end_the_run(start):
    def decide(event):
        return Stop("report", output={"n": 1}) if event.results else Continue("Call ping.")

    session = await start(PING, on(DecideTurnActionEvent, decide), script=["Hm", call("ping")])
    result = await session.prompt("go")
    assert (result.reason, result.output, result.text) == ("report", {"n": 1}, '{"n":1}')
    assert texts(session.messages) == ["go", "Hm", "Call ping.", "", "pong"]


async def test_no_continue_outlasts_a_cap(start):
    model = ScriptedModel(*["Hm"] * 9)
    nag = on(DecideTurnActionEvent, lambda event: Continue("More."))
    result = await (await start(nag, (LIMITS, {"max_turns": 3}), script=model)).prompt("go")
    assert (result.reason, result.failed, len(model.requests)) == ("limit", True, 3)


async def test_queued_input_is_delivered_once_at_the_next_turns_start(start):
    def install(api):
        @api.register_tool
        async def slow():
            for _ in range(2):
                await api.session.queue("Also this.", key="message-1")

    session = await start(atom(install), script=[call("slow"), "Ok", "Fine"])
    await session.prompt("go")
    await session.queue("Also this.", key="message-1")
    await session.resume()
    assert texts(session.messages) == ["go", "", "Done.", "Also this.", "Ok"]


async def test_input_that_comes_during_the_last_reply_is_still_answered(start):
    async def reply(request):
        await session.queue("Wait.")
        return "First"

    session = await start(PING, script=[reply, "Second"])
    assert (await session.prompt("go")).text == "Second"


async def test_an_interrupt_answers_every_call_and_keeps_the_session(start, hanging):
    tool, started = hanging
    session = await start(tool, script=[[call("hang"), call("hang")], "Back"])
    run = asyncio.create_task(session.prompt("go"))
    await started.wait()
    with pytest.raises(AgentmError, match="already running"):
        await session.prompt("again")
    session.interrupt()
    assert (await run).reason == "interrupted"
    assert [m.outcome for m in session.messages if isinstance(m, ToolResult)] == [
        "unknown",
        "skipped",
    ]
    assert (await session.prompt("go on")).text == "Back"


async def test_cancelling_the_caller_ends_the_run_and_cancels_the_caller(start, hanging):
    tool, started = hanging
    session = await start(tool, script=[call("hang")])
    run = asyncio.create_task(session.prompt("go"))
    await started.wait()
    run.cancel()
    with pytest.raises(asyncio.CancelledError):
        await run
    assert (session.running, session.entries[-1].record.reason) == (False, "interrupted")


async def test_a_stream_ends_with_the_result(start):
    session = await start(PING, script=["Hello"])
    events = [event async for event in session.stream("go")]
    assert [event.delta.text for event in events if isinstance(event, DeltaEvent)] == ["Hello"]
    assert isinstance(events[-1], RunEndEvent)


async def test_leaving_a_stream_interrupts_the_run(start, hanging):
    tool, started = hanging
    session = await start(tool, script=[call("hang")])
    async with aclosing(session.stream("go")) as events:
        await anext(events)
        await started.wait()
    assert (session.running, session.entries[-1].record.reason) == (False, "interrupted")


async def test_stepping_by_hand_is_the_same_loop(start):
    session = await start(PING, script=[call("ping"), "Ok"])
    await session.accept("go")
    assert [await session.step() for _ in range(6)] == [True] * 4 + [False] * 2
    assert texts(session.messages) == ["go", "", "pong", "Ok"]


async def test_appending_under_an_older_parent_starts_a_branch(start):
    session = await start(PING, script=["A", "B", "C"])
    await session.prompt("one")
    fork = session.entries[-1].id
    await session.prompt("two")
    await session.append(Note("fork"), parent=fork)
    await session.prompt("three")
    assert texts(session.messages) == ["one", "A", "three", "C"]


@pytest.mark.parametrize("record", [UserMessage((Text("hi"),)), Stop(), Compacted((), 2), {"a": 1}])
async def test_nothing_comes_between_a_call_and_its_result(start, record):
    def install(api):
        @api.register_tool
        async def meddle():
            await api.session.append(record)

    session = await start(atom(install), script=[call("meddle"), "Ok"])
    assert (await session.prompt("go")).text == "Ok"
    assert [type(m) for m in session.messages[:3]] == [UserMessage, AssistantMessage, ToolResult]
    assert session.messages[2].is_error


async def test_a_wrapper_decorates_whichever_implementation_wins(start):
    async def replacement(request, on_delta):
        return AssistantMessage((Text("replaced"),))

    def shout(inner):
        async def stream(request, on_delta):
            return AssistantMessage((Text((await inner(request, on_delta)).text.upper()),))

        return stream

    session = await start(
        atom(lambda api: api.wrap_port(StreamFn, shout)),
        atom(lambda api: api.register_port(StreamFn, replacement)),
    )
    assert (await session.prompt("go")).text == "REPLACED"


async def test_a_shared_resource_is_opened_once_and_closed_with_its_last_user(start):
    steps = []

    @asynccontextmanager
    async def pool():
        steps.append("open")
        yield
        steps.append("close")

    user = atom(lambda api: api.on_start(lambda: api.shared("pool", pool)))
    first, second = await asyncio.gather(start(user), start(user))
    await first.shutdown()
    assert steps == ["open"]
    await second.shutdown()
    assert steps == ["open", "close"]


async def test_a_failed_start_cleans_up_in_reverse(project):
    steps = []
    atoms = [atom(lambda api, n=n: api.defer(lambda: steps.append(n))) for n in (1, 2)]
    atoms.append(atom(lambda api: api.on_start(lambda: 1 / 0), "clumsy"))
    config = AgentSessionConfig(cwd=project, extensions=atoms, provider=ScriptedModel())
    with pytest.raises(ConfigError, match="clumsy: ZeroDivisionError"):
        async with AgentSession(config):
            pass
    assert steps == [2, 1]


async def test_a_child_is_bound_by_its_parents_gates_but_not_those_of_one_session(start):
    def install(api):
        api.register_tool(ping, name="a")
        api.register_tool(ping, name="b")

    tree = on(ToolCallEvent, lambda event: Deny("no") if event.name == "a" else None)
    own = on(ToolCallEvent, lambda event: Deny("no"), scope="session")
    parent = await start(tree, own, script=[[call("a"), call("b")], "Ok"])
    grandchild = await (await parent.spawn(bare=True)).spawn(install, bare=True)
    await grandchild.prompt("go")
    assert [message.outcome for message in grandchild.messages[2:4]] == ["refused", "ok"]
    assert parent.spent == Usage(input=20, output=10)


async def test_a_child_cannot_bring_its_own_operations_or_lift_a_cap(start):
    parent = await start(on(SendEvent, lambda event: Deny("Spent.")), script=["Hi"])
    apis = []

    def install(api):
        api.register_port(Operations, object())
        apis.append(api)

    child = await parent.spawn(install, bare=True)
    assert hasattr(apis[0].get_operations(), "files")
    assert (await child.prompt("go")).detail == "Spent."


async def test_siblings_questions_queue_at_the_root(start):
    steps = []

    async def approver(call, asks):
        steps.append("ask")
        await asyncio.sleep(0.001)
        steps.append("answer")
        return True

    parent = await start(PING, on(ToolCallEvent, lambda event: Ask("Sure?")), approver=approver)
    children = [await parent.spawn() for _ in range(2)]
    await asyncio.gather(*(child.call_tool("ping", {}) for child in children))
    assert steps == ["ask", "answer"] * 2


async def test_input_accepted_in_mid_run_is_rewritten_and_waits_for_the_next_turn(start):
    async def reply(request):
        await session.accept("wait")
        return "First"

    shout = on(InputEvent, lambda event: UserMessage((Text(event.message.text.upper()),)))
    session = await start(shout, script=[reply, "Second"])
    await session.prompt("go")
    assert texts(session.messages) == ["GO", "First", "WAIT", "Second"]
