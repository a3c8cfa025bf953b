"""How a run comes to be open: by input, logged now or queued for the next turn, or by resuming."""

import os
from typing import TYPE_CHECKING

from msgspec import structs

from agentm.core.abi.entries import Continue, Queued
from agentm.core.abi.events import Answer, InputEvent
from agentm.core.abi.messages import AssistantMessage, UserMessage

if TYPE_CHECKING:
    from agentm.core.runtime.session import AgentSession


async def accept(session: "AgentSession", message: UserMessage, *, mid_run: bool) -> Answer | None:
    authors: list[str] = []
    event = await session.bus.rewrite(InputEvent(session.id, message), authors)
    if event.answer:
        return event.answer
    message = structs.replace(event.message, key=message.key, rewritten_by=tuple(authors))
    branch = session.log.branch
    if mid_run or branch.turn or branch.queued or message.key:
        await queue(session, message)
    else:
        await session.append(message)
    return None


async def queue(session: "AgentSession", message: UserMessage, key: str = "") -> None:
    key = key or message.key or os.urandom(8).hex()
    if key not in session.log.branch.keys:
        await session.append(Queued(structs.replace(message, key=key)))


async def reopen(session: "AgentSession") -> None:
    """A run that crashed is still open; one that failed needs an entry to go on."""
    stop = session.log.branch.stop
    if stop and stop.failed and session.messages:
        finished = isinstance(session.messages[-1], AssistantMessage)
        await session.append(Continue("Go on." if finished else ""))
