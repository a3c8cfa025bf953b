"""Caps what one run may spend, its child sessions included."""

from typing import Annotated

from msgspec import Meta, Struct

from agentm.core.abi.events import Deny, RunStartEvent, SendEvent
from agentm.core.abi.extension import ExtensionAPI, ExtensionManifest


class Config(Struct, frozen=True):
    """
    Args:
        max_turns: Requests to a model.
    """

    max_turns: Annotated[int, Meta(ge=1)] | None = None


MANIFEST = ExtensionManifest(name="limits", version="0.1.0", config=Config, guard=True, opt_in=True)


def install(api: ExtensionAPI, config: Config) -> None:
    turns = 0

    def reset(event: RunStartEvent) -> None:
        nonlocal turns
        turns = 0

    def count_turn(event: SendEvent) -> Deny | None:
        nonlocal turns
        turns += 1
        if config.max_turns and turns > config.max_turns:
            return Deny(f"The run reached its limit of {config.max_turns} turns.")
        return None

    api.bus.subscribe(RunStartEvent, reset)
    api.bus.subscribe(SendEvent, count_turn)
