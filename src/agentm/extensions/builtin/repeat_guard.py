"""Tells a model that it keeps making the same failing call, and stops it if it goes on."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, Struct

from agentm.core.abi.entries import Continue, Stop
from agentm.core.abi.events import DecideTurnActionEvent
from agentm.core.abi.extension import ExtensionAPI, ExtensionManifest, Session
from agentm.core.abi.messages import AssistantMessage, ToolResult, UserMessage


class Config(Struct, frozen=True):
    """
    Args:
        tell_after: Turns in which one call fails in one way, with nothing written or run between
            them, until the model is told.
        stop_after: Such turns until the run is stopped.
    """

    tell_after: Annotated[int, Meta(ge=2)] = 3
    stop_after: Annotated[int, Meta(ge=2)] = 5


MANIFEST = ExtensionManifest(name="repeat_guard", version="0.1.0", config=Config, guard=True)

_CYCLE = 8  # the longest round of turns in which a repeat is noticed


class _Failure(NamedTuple):
    name: str
    arguments: dict[str, Any]
    error: str


def install(api: ExtensionAPI, config: Config) -> None:
    def decide(event: DecideTurnActionEvent) -> Continue | Stop | None:
        if isinstance(event.action, Stop) or not any(map(_failed, event.results)):
            return None
        turns = list(islice(_failures(api.session), _CYCLE * config.stop_after))
        count, name = max(
            ((sum(call in turn for turn in turns), call.name) for call in turns[0]), default=(0, "")
        )
        fact = f"The same call of {name} has failed {count} times."
        if count >= config.stop_after:
            return Stop("repeating", fact, failed=True)
        if count >= config.tell_after:
            advice = "Do something else, or say what blocks you. Repeating it will end the run."
            return Continue(f"{event.action.text}\n\n{fact} {advice}".lstrip())
        return None

    api.bus.subscribe(DecideTurnActionEvent, decide)


def _failed(result: ToolResult) -> bool:
    return result.is_error and result.outcome not in ("skipped", "unknown")


def _failures(session: Session) -> Iterator[list[_Failure]]:
    """Each turn's failed calls, the latest first, back to what could have changed their outcome."""
    errors: dict[str, str] = {}
    changed = False
    for entry in reversed(session.entries):
        match record := entry.record:
            case ToolResult() if _failed(record):
                errors[record.call_id] = re.sub(r"\d\.\d+", "", record.text)  # timings differ
            case ToolResult(name=name):
                changed |= name not in session.tools or set(session.tools[name].effects) != {"read"}
            case AssistantMessage():
                failed = (call for call in record.calls if call.id in errors)
                yield [_Failure(call.name, call.arguments, errors[call.id]) for call in failed]
                if changed:
                    return
            case UserMessage(source="user") | Stop():
                return
