"""What a plan's atoms register in one session, and the API through which each does it."""

import fnmatch
import inspect
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack, cast

from agentm.core.abi.errors import ConfigError, Problem
from agentm.core.abi.events import Ask, Deny, Gate, Notice
from agentm.core.abi.extension import Command, E, Scope, T
from agentm.core.abi.ports import Model, Operations, StreamFn
from agentm.core.abi.session_config import Atom
from agentm.core.abi.tool import Tool, ToolOptions
from agentm.core.lib.calling import FAILURES, call, describe
from agentm.core.lib.problems import problems_in, suggest
from agentm.core.lib.shared import borrow
from agentm.core.lib.tools import as_tool
from agentm.core.runtime.bus import Handlers, add_handler

if TYPE_CHECKING:
    from typing_extensions import TypeForm as Port

    from agentm.core.runtime.session import AgentSession


class Registration(NamedTuple):
    atom: Atom
    kind: str
    name: str
    value: Any


class Stack:
    """All registrations in one place, so that dropping the stack undoes them."""

    def __init__(self, session: "AgentSession") -> None:
        self.session = session
        self.registrations: list[Registration] = []
        self.handlers: Handlers = {}
        self.tools: dict[str, Tool] = {}
        self.commands: dict[str, Command] = {}
        self.providers: dict[str, StreamFn] = {}
        self.models: dict[str, Model] = {}
        self.ports: dict[object, Any] = {}
        self.wrappers: defaultdict[object, list[Callable[[Any], Any]]] = defaultdict(list)
        self.wrapped: dict[object, Any] = {}
        self.installed = False

    async def install(self, atoms: tuple[Atom, ...]) -> None:
        """Install every atom, or raise all that went wrong."""
        problems: list[Problem] = []
        for atom in atoms:
            try:
                await call(atom.install, AtomAPI(self, atom), atom.config)
            except FAILURES as error:
                problems += problems_in(atom, error)
        if problems:
            raise ConfigError(*problems)
        self.installed = True

    async def start(self) -> None:
        for start in self.of_kind("start"):
            try:
                await call(start.value)
            except FAILURES as error:
                if isinstance(error, ConfigError):
                    raise
                raise ConfigError(*problems_in(start.atom, error)) from error
        if problems := self.missing_tools():  # only now, since a start may register tools
            raise ConfigError(*problems)

    def missing_tools(self) -> list[Problem]:
        return [
            need.atom.spec.origin.problem(
                f"{need.atom.manifest.name}: there is no tool {need.name!r}",
                about=need.name,
                fix=suggest(need.name, self.tools),
            )
            for need in self.of_kind("needs")
            if not fnmatch.filter(self.tools, need.name)
        ]

    async def close(self) -> None:
        cleanups = self.of_kind("cleanup")
        self.registrations = []
        for cleanup in reversed(cleanups):
            try:
                await call(cleanup.value)
            except FAILURES as error:
                text = f"{cleanup.atom.manifest.name} failed to clean up: {describe(error)}"
                await self.session.bus.warn(self.session.id, text)

    def of_kind(self, kind: str) -> list[Registration]:
        return [each for each in self.registrations if each.kind == kind]

    def port(self, port: "Port[T]", default: Callable[[], T]) -> T:
        if not self.installed:
            raise RuntimeError(
                "ports are settled after install; ask in a handler, tool or on_start"
            )
        if port not in self.wrapped:
            winner = self.ports[port] if port in self.ports else default()
            self.wrapped[port] = reduce(
                lambda inner, wrap: wrap(inner), self.wrappers[port], winner
            )
        return cast(T, self.wrapped[port])


class AtomAPI:
    """The `ExtensionAPI` of one atom, which is also its view of the bus."""

    def __init__(self, stack: Stack, atom: Atom) -> None:
        self._stack, self._atom = stack, atom
        self.session = stack.session

    @property
    def bus(self) -> "AtomAPI":
        return self

    def subscribe(
        self, event: type[E], handler: Callable[[E], object], *, scope: Scope | None = None
    ) -> Callable[[], None]:
        undo = add_handler(self._stack.handlers, self._atom.manifest.name, event, handler, scope)
        self._record("hook", event.__name__, handler)
        return undo

    async def publish(self, event: Notice) -> None:
        await self.session.bus.publish(event)

    async def judge(self, event: Gate) -> Deny | tuple[Ask, ...]:
        return await self.session.bus.judge(event)

    def register_tool(self, tool: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
        if tool is None:
            return lambda function: self.register_tool(function, **options)
        made = as_tool(tool, **options)
        self._stack.tools[made.name] = self._record("tool", made.name, made)
        return tool

    def require_tools(self, *names: str) -> None:
        if self.session.parent is None:  # a child may well have fewer tools than its rules name
            for name in names:
                self._record("needs", name, None)

    def register_command(self, command: Command) -> None:
        self._stack.commands[command.name] = self._record("command", command.name, command)

    def register_provider(self, name: str, stream: StreamFn) -> None:
        self._stack.providers[name] = self._record("provider", name, stream)

    def register_model(self, model: Model) -> None:
        name = f"{model.provider}/{model.model}"
        self._stack.models[name] = self._record("model", name, model)

    def register_port(self, port: "Port[T]", implementation: T) -> None:
        self._stack.ports[port] = self._record("port", self._unsettle(port), implementation)

    def wrap_port(self, port: "Port[T]", wrapper: Callable[[T], T]) -> None:
        self._stack.wrappers[port].append(self._record("wrapper", self._unsettle(port), wrapper))

    def get_port(self, port: "Port[T]") -> T:
        return self.session.get_port(port, self._stack)

    def get_operations(self) -> Operations:
        return self.get_port(Operations)

    def on_start(self, callback: Callable[[], object]) -> None:
        self._record("start", "", callback)

    def defer(self, callback: Callable[[], object]) -> None:
        self._record("cleanup", "", callback)

    async def shared(self, key: object, create: Callable[[], AbstractAsyncContextManager[T]]) -> T:
        return await borrow(key, create, self.defer)

    async def warn(self, text: str) -> None:
        await self.session.bus.warn(self.session.id, text)

    def _record(self, kind: str, name: str, value: T) -> T:
        self._stack.registrations.append(Registration(self._atom, kind, name, value))
        return value

    def _unsettle(self, port: object) -> str:
        if not inspect.isclass(port):
            raise TypeError(f"a port is a class, such as StreamFn, not {port!r}")
        self._stack.wrapped.pop(port, None)
        return port.__name__
