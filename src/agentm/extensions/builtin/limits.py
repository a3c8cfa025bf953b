"""Caps what one run may spend in turns, tokens, money and time, its child sessions included."""

import asyncio
from typing import Annotated

from msgspec import Meta, Struct

from agentm.core.abi.entries import Stop
from agentm.core.abi.events import (
    CompletionEvent,
    Deny,
    EntryEvent,
    RunEndEvent,
    RunStartEvent,
    SendEvent,
)
from agentm.core.abi.extension import ExtensionAPI, ExtensionManifest
from agentm.core.abi.messages import AssistantMessage, Request, Usage
from agentm.core.lib.models.prices import cost_of
from agentm.core.lib.models.tokens import message_tokens, setup_tokens


class Config(Struct, frozen=True):
    """
    Args:
        max_turns: Requests to a model, summaries included.
        max_tokens: Tokens sent and received, cached ones included.
        max_cost: US dollars at list prices. A model with no known price is refused.
        max_seconds: Time on the clock. It also ends a running tool or request.
    """

    max_turns: Annotated[int, Meta(ge=1)] | None = None
    max_tokens: Annotated[int, Meta(ge=1)] | None = None
    max_cost: Annotated[float, Meta(gt=0)] | None = None
    max_seconds: Annotated[float, Meta(gt=0)] | None = None


MANIFEST = ExtensionManifest(name="limits", version="0.1.0", config=Config, guard=True, opt_in=True)


class _Budget:
    def __init__(self, api: ExtensionAPI, config: Config) -> None:
        self._session, self._config = api.session, config
        self._requests: dict[str, Request] = {}  # the latest of each session in the tree
        self._unpaid: list[tuple[Request, AssistantMessage]] = []
        self._turns, self._tokens, self._cost = 0, 0, 0.0

    def reset(self, event: RunStartEvent) -> None:
        self._requests, self._unpaid = {}, []
        self._turns, self._tokens, self._cost = 0, 0, 0.0

    def receive(self, event: EntryEvent | CompletionEvent) -> None:
        reply = event.reply if isinstance(event, CompletionEvent) else event.entry.record
        if isinstance(reply, AssistantMessage) and (request := self._requests.get(event.session)):
            self._unpaid.append((request, reply))

    def judge(self, event: SendEvent) -> Deny | None:
        """The sums are made here, since a gate that fails refuses and a notice does not."""
        config = self._config
        if unpriced := self._settle(event.request):
            return Deny(f"{unpriced} has no known price, so cap its tokens and not its cost.")
        if config.max_turns and self._turns >= config.max_turns:
            return Deny(_reached(f"{config.max_turns} turn{'s' * (config.max_turns > 1)}"))
        if config.max_tokens and self._tokens >= config.max_tokens:
            return Deny(_reached(f"{config.max_tokens:,} tokens", f"{self._tokens:,}"))
        if config.max_cost and self._cost >= config.max_cost:
            return Deny(_reached(f"${config.max_cost:g}", f"${self._cost:.4f}"))
        self._turns += 1
        self._requests[event.session] = event.request
        return None

    def _settle(self, upcoming: Request) -> str | None:
        """Charge for the replies so far, and name any model that makes the cost unknown."""
        while self._unpaid:
            request, reply = self._unpaid[-1]
            usage = _usage(request, reply)
            if self._config.max_cost:
                model = reply.model or self._priced_as(request)
                if (cost := cost_of(model, usage)) is None:
                    return model
                self._cost += cost
            self._tokens += usage.input + usage.output
            self._unpaid.pop()
        if self._config.max_cost and cost_of(model := self._priced_as(upcoming), Usage()) is None:
            return model
        return None

    def _priced_as(self, request: Request) -> str:
        model = self._session.resolve_model(request.model)
        return f"{model.provider}/{model.model}"


def _usage(request: Request, reply: AssistantMessage) -> Usage:
    """A server that reports no counts must not make a run free."""
    if reply.usage.input:
        return reply.usage
    sent = setup_tokens(request) + message_tokens(*request.messages)
    return Usage(sent, reply.usage.output or message_tokens(reply))


def _reached(limit: str, spent: str = "") -> str:
    return f"The run reached its limit of {limit}{spent and f', with {spent} spent'}."


def install(api: ExtensionAPI, config: Config) -> None:
    budget = _Budget(api, config)
    api.bus.subscribe(RunStartEvent, budget.reset)
    api.bus.subscribe(SendEvent, budget.judge)
    if config.max_tokens or config.max_cost:
        api.bus.subscribe(EntryEvent, budget.receive, scope="tree")
        api.bus.subscribe(CompletionEvent, budget.receive, scope="tree")
    if config.max_seconds:
        _cap_time(api, config.max_seconds)


def _cap_time(api: ExtensionAPI, seconds: float) -> None:
    timers: list[asyncio.TimerHandle] = []

    def begin(event: RunStartEvent) -> None:
        end()
        stop = Stop("limit", _reached(f"{seconds:g} seconds"), failed=True)
        timers.append(asyncio.get_running_loop().call_later(seconds, api.session.interrupt, stop))

    def end(event: RunEndEvent | None = None) -> None:
        while timers:
            timers.pop().cancel()

    api.bus.subscribe(RunStartEvent, begin)
    api.bus.subscribe(RunEndEvent, end)
    api.defer(end)
