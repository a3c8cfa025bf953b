"""The loop: look at the open turn in the log, and do the next thing."""

import time
from typing import TYPE_CHECKING

from msgspec import structs

from agentm.core.abi.entries import Continue, ModelChoice, Setup, Stop
from agentm.core.abi.errors import ProviderError
from agentm.core.abi.events import (
    CompletionEvent,
    DecideTurnActionEvent,
    DeltaEvent,
    Deny,
    RequestEvent,
    RequestFailedEvent,
    SendEvent,
    ToolOfferEvent,
    TurnEndEvent,
    TurnStartEvent,
)
from agentm.core.abi.messages import AssistantMessage, Delta, Request, well_formed
from agentm.core.abi.ports import OnDelta, StreamFn
from agentm.core.lib.calling import FAILURES, describe
from agentm.core.lib.history import with_unique_ids
from agentm.core.runtime.calls import answer_calls
from agentm.core.runtime.log import Turn

if TYPE_CHECKING:
    from agentm.core.runtime.session import AgentSession

INTERRUPTED = Stop("interrupted", "The run was interrupted.", failed=True)
_ENDINGS: dict[str, Continue | Stop] = {
    "end": Stop(),
    "pause": Continue(),
    "length": Stop("length", "The reply was cut off at the model's limit on output.", True),
    "refusal": Stop("refusal", "The model refused to answer.", True),
}


async def step(session: "AgentSession") -> bool:
    """Do the next thing, and say whether there is more to do."""
    branch = session.log.branch
    if branch.turn and branch.turn.unanswered:
        await answer_calls(session, list(branch.turn.unanswered.values()))
    elif branch.turn:
        await _decide(session, branch.turn)
    elif branch.stop is None or branch.queued:
        await _call_model(session)
    branch = session.log.branch
    return branch.stop is None or (branch.stop.reason == "done" and bool(branch.queued))


async def _refusal_to_send(session: "AgentSession", request: Request) -> str | None:
    verdict = await session.bus.judge(SendEvent(session.id, request))
    return verdict.reason if isinstance(verdict, Deny) else verdict[0].reason if verdict else None


async def send(session: "AgentSession", request: Request, on_delta: OnDelta) -> AssistantMessage:
    try:
        reply = await session.stack.port(StreamFn)(request, on_delta)
        usage = reply.usage
    except ProviderError:
        raise
    except FAILURES as error:
        raise ProviderError(f"{request.model}: {describe(error)}") from error
    for each in session.lineage:
        each.spent += usage
    return reply


async def complete(session: "AgentSession", request: Request) -> AssistantMessage:
    """A request outside the conversation, which passes the same gates on sending."""

    async def ignore(delta: Delta) -> None:
        pass

    if (refusal := await _refusal_to_send(session, request)) is not None:
        raise ProviderError(refusal)
    began, reply = time.perf_counter(), None
    try:
        reply = await session.send(request, ignore)
        return reply
    finally:
        seconds = time.perf_counter() - began
        await session.bus.publish(CompletionEvent(session.id, request.model, seconds, reply))


async def _call_model(session: "AgentSession") -> None:
    async def on_delta(delta: Delta) -> None:
        await session.bus.publish(DeltaEvent(session.id, delta))

    if (choice := ModelChoice(session.model, session.thinking)) != session.log.branch.choice:
        await session.append(choice)
    for message in list(session.log.branch.queued.values()):
        await session.append(message)
    request = await build_request(session)
    if (refusal := await _refusal_to_send(session, request)) is not None:
        await session.append(Stop("limit", refusal, failed=True))
        return
    setup = Setup(request.model, request.system, request.tools, request.thinking)
    if setup != session.log.branch.setup:
        await session.append(setup)
    await session.bus.publish(TurnStartEvent(session.id, request.model))
    session.runner.heed_interrupt()
    try:
        reply = await session.send(request, on_delta)
    except ProviderError as error:
        stop = Stop("error", well_formed(str(error)), failed=True)
        event = await session.bus.rewrite(RequestFailedEvent(session.id, request, error, stop))
        await session.append(event.action)
        return
    reply = with_unique_ids(reply, session.log.branch.call_ids)
    await session.append(structs.replace(reply, request_digest=session.digest(request)))


async def build_request(session: "AgentSession") -> Request:
    offered = {
        tool.name: tool.spec
        for tool in list(session.tools.values())
        if not await session.bus.judge(ToolOfferEvent(session.id, tool))
    }
    request = Request(
        model=session.model,
        thinking=session.thinking,
        messages=tuple(session.messages),
        tools=tuple(offered.values()),
    )
    request = (await session.bus.rewrite(RequestEvent(session.id, request))).request
    return structs.replace(
        request,
        system=well_formed(request.system),
        messages=tuple(request.messages),
        tools=tuple(spec for spec in request.tools if spec.name in offered),
    )


async def _decide(session: "AgentSession", turn: Turn) -> None:
    number, reply, results = session.log.branch.turns, turn.reply, turn.results
    await session.bus.publish(TurnEndEvent(session.id, number, reply, results))
    going_on = results and reply.stop_reason != "refusal"
    action = Continue() if going_on else _ENDINGS[reply.stop_reason]
    event = DecideTurnActionEvent(session.id, number, reply, results, action)
    await session.append((await session.bus.rewrite(event)).action)
