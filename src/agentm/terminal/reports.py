"""What a terminal is told about a session in this process."""

from collections.abc import Iterable

from agentm.core.abi.messages import ToolResult, UserMessage
from agentm.core.lib.agents.mode import ActiveAgent
from agentm.core.lib.printable import one_line
from agentm.core.runtime.session import AgentSession
from agentm.terminal.gauge import Gauge
from agentm.terminal.protocol import Opened, Status

_TAIL = 20  # messages that a resumed session shows


def opened(session: AgentSession) -> Opened:
    messages = session.messages
    first = max(len(messages) - _TAIL, 0)
    while first and isinstance(messages[first], ToolResult):
        first -= 1
    return Opened(session.id, tuple(messages[first:]), first)


def cut_short(session: AgentSession) -> bool:
    stop = session.log.branch.stop
    return bool(session.messages) and (stop is None or stop.failed)


def waiting(session: AgentSession) -> list[UserMessage]:
    """What the user sent during a run, and the model has not had yet."""
    return [message for message in session.log.branch.queued.values() if message.source == "user"]


def status(
    session: AgentSession,
    gauge: Gauge,
    *,
    busy: bool,
    held: Iterable[UserMessage],
    commands: dict[str, str],
) -> Status:
    """`held` and `commands` are the backend's, beside the session's own."""
    stack = session.stack
    agent = stack.port(ActiveAgent)() if ActiveAgent in stack.index["port"] else None
    return Status(
        session.id,
        busy=busy or session.running,
        agent=agent.name if agent else "",
        model=session.model + (f" ({session.thinking})" if session.thinking else ""),
        usage=gauge.usage,
        cost=gauge.cost,
        context=gauge.context,
        window=gauge.window,
        waiting=tuple(one_line(each.text, 200) for each in (*waiting(session), *held)),
        commands={name: each.description for name, each in session.commands.items()} | commands,
        cwd=str(session.cwd),
    )
