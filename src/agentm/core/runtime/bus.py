"""Dispatch, by the three rules: notices, rewrites and gates."""

import inspect
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable
from time import perf_counter
from typing import Any, NamedTuple, Self

from agentm.core.abi.errors import AgentmError, AtomError
from agentm.core.abi.events import Ask, Deny, Event, Gate, InputEvent, Notice, Rewrite, WarningEvent
from agentm.core.abi.extension import E, R, Scope
from agentm.core.lib.calling import FAILURES, describe, takes


class Subscription(NamedTuple):
    owner: str
    handler: Callable[[Any], object]
    scope: Scope

    @classmethod
    def checked(
        cls, owner: str, event: type[E], handler: Callable[[E], object], scope: Any
    ) -> Self:
        """Reject a malformed subscription now: later it would be a guard that never fires."""
        if not (isinstance(event, type) and issubclass(event, (Notice, Rewrite, Gate))):
            raise TypeError(f"subscribe takes an event class, such as ToolCallEvent, not {event!r}")
        if scope not in (None, "session", "tree"):
            raise TypeError(f'scope is "session" or "tree", not {scope!r}')
        if not takes(handler, 1):
            raise TypeError(
                f"a handler of {event.__name__} takes the event alone, and never yields"
            )
        return cls(owner, handler, scope or ("tree" if issubclass(event, Gate) else "session"))

    def blame(self, event: Event, error: BaseException) -> str:
        if isinstance(event, InputEvent) and isinstance(error, AgentmError):
            return str(error)  # a command's answer to whoever typed it
        return f"{self.owner} failed on {type(event).__name__}: {describe(error)}"


Hooks = dict[type[Event], list[Subscription]]


class Bus:
    """One session's bus, which has its atoms' handlers and then its clients'."""

    def __init__(self, parent: "Bus | None", atoms: Callable[[], Hooks]) -> None:
        self._atoms = atoms
        self._clients: Hooks = {}
        self._routes: Hooks = {}  # both of those, by the exact type of an event
        self._ancestors: tuple[Bus, ...] = (*parent._ancestors, parent) if parent else ()
        self.seconds: defaultdict[str, float] = parent.seconds if parent else defaultdict(float)

    def subscribe(
        self, event: type[E], handler: Callable[[E], object], *, scope: Scope | None = None
    ) -> Callable[[], None]:
        added = Subscription.checked("the application", event, handler, scope)
        self._clients[event] = [*self._clients.get(event, ()), added]
        self.changed()

        def unsubscribe() -> None:
            self._clients[event] = [other for other in self._clients[event] if other is not added]
            self.changed()

        return unsubscribe

    def changed(self) -> None:
        self._routes.clear()

    async def publish(self, event: Notice) -> None:
        for subscription in self._subscriptions(event):
            try:
                answer = self._call(subscription, event)
                if answer and isinstance(await answer, Deny | Ask):
                    raise TypeError("a notice cannot be refused; subscribe to a gate")
            except FAILURES as error:
                if not isinstance(event, WarningEvent):
                    await self.warn(event.session, subscription.blame(event, error))

    async def rewrite(self, event: R, authors: list[str] | None = None) -> R:
        """`authors` is given the name of each atom that returns a replacement."""
        for subscription in self._subscriptions(event):
            try:
                answer = self._call(subscription, event)
                if answer and (replacement := await answer) is not None:
                    event = event.rewritten(replacement)
                    if authors is not None:
                        authors.append(subscription.owner)
            except FAILURES as error:
                raise AtomError(subscription.blame(event, error)) from error
        return event

    async def judge(self, event: Gate) -> Deny | tuple[Ask, ...]:
        asks: list[Ask] = []
        for subscription in self._subscriptions(event):
            try:
                if not (answer := self._call(subscription, event)):
                    continue
                objection = await answer
                if not isinstance(objection, Deny | Ask | None):
                    raise TypeError(f"it returned {objection!r}, not Deny(...), Ask(...) or None")
            except FAILURES as error:
                objection = Deny(subscription.blame(event, error))
                await self.warn(event.session, objection.reason)
            if isinstance(objection, Deny):
                return objection
            if objection and objection not in asks:
                asks.append(objection)
        return tuple(asks)

    async def warn(self, session: str, text: str) -> None:
        event = WarningEvent(session, text)
        buses = (*self._ancestors, self)
        if not any(bus._clients.get(kind) for bus in buses for kind in (Notice, WarningEvent)):
            logging.getLogger("agentm").warning("%s", text)  # no client would show it
        await self.publish(event)

    def _call(self, subscription: Subscription, event: Event) -> Awaitable[object] | None:
        """The handler's answer to wait for. Most are plain and have none, and cost no coroutine."""
        began = perf_counter()
        result = subscription.handler(event)
        self.seconds[subscription.owner] += perf_counter() - began
        return None if result is None else self._wait(subscription.owner, result)

    async def _wait(self, owner: str, result: object) -> object:
        began = perf_counter()
        result = await result if inspect.isawaitable(result) else result
        self.seconds[owner] += perf_counter() - began
        return result

    def _subscriptions(self, event: Event) -> list[Subscription]:
        """The root session's first."""
        own = self._route(kind := type(event))
        if not self._ancestors:
            return own
        return [s for bus in self._ancestors for s in bus._route(kind) if s.scope == "tree"] + own

    def _route(self, kind: type[Event]) -> list[Subscription]:
        """The atoms', then the clients'; of each, those to the event before those to its bases."""
        if (route := self._routes.get(kind)) is None:
            sources = self._atoms(), self._clients
            route = [s for hooks in sources for base in kind.__mro__ for s in hooks.get(base, ())]
            self._routes[kind] = route
        return route
