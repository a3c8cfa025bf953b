"""A session's installed atoms, and which of their registrations win."""

import fnmatch
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial, reduce
from typing import TYPE_CHECKING, Any, cast

from agentm.core.abi.errors import ConfigError, Problem, UntrustedError
from agentm.core.abi.extension import T
from agentm.core.abi.messages import AssistantMessage, Request
from agentm.core.abi.ports import (
    Model,
    ModelResolver,
    OnDelta,
    Operations,
    SessionManager,
    StreamFn,
)
from agentm.core.abi.session_config import Atom
from agentm.core.lib.calling import FAILURES, call, describe
from agentm.core.lib.problems import problems_in, suggest
from agentm.core.runtime.api import AtomAPI
from agentm.core.runtime.log import InMemorySessionManager

if TYPE_CHECKING:
    from typing_extensions import TypeForm as Port

    from agentm.core.runtime.session import AgentSession

# A child cannot leave its parent's environment, or keep its log somewhere else.
_BINDING_PORTS = (Operations, SessionManager)


class Stack:
    def __init__(self, session: "AgentSession") -> None:
        self.session = session
        self.parent: Stack | None = session.parent.stack if session.parent else None
        self.apis: list[AtomAPI] = []
        self._memory = InMemorySessionManager()

    @cached_property
    def index(self) -> defaultdict[str, dict[Any, Any]]:
        """By kind and key: the last registration or, of hooks and wrappers, all in order."""
        index: defaultdict[str, dict[Any, Any]] = defaultdict(dict)
        for api in self.apis:
            for kind, key, value in api.registrations:
                if kind in ("hook", "wrapper"):
                    index[kind].setdefault(key, []).append(value)
                else:
                    index[kind][key] = value
        return index

    def changed(self) -> None:
        self.__dict__.pop("index", None)

    async def install(self, atoms: Sequence[Atom]) -> list[Problem]:
        """Become these atoms. One that is already here, with the same config, is kept as it is."""
        unclaimed, apis, problems = list(self.apis), [], []
        for atom in atoms:
            same = (atom.install, atom.config)
            if api := next((a for a in unclaimed if (a.atom.install, a.atom.config) == same), None):
                unclaimed.remove(api)
            else:
                api = AtomAPI(self.session, atom)
                problems += await _attempt(atom, [partial(atom.install, api, atom.config)])
            apis.append(api)
        self.apis = apis
        self.changed()
        return problems

    async def start(self, running: Sequence[AtomAPI] = ()) -> None:
        """Start the new atoms, and tell those already running of the reload."""
        for api in self.apis:
            if problems := await _attempt(api.atom, api.reloads if api in running else api.starts):
                raise ConfigError(*problems)
        # Only now, since a start may add tools. A child may have fewer than its rules name.
        if not self.parent and (problems := self.missing_tools()):
            raise ConfigError(*problems)

    async def replace(self, atoms: Sequence[Atom]) -> None:
        """Install and start these in place of the present ones, or raise and change nothing."""
        old = self.apis
        try:
            if problems := await self.install(atoms):
                raise ConfigError(*problems)
            await self.start(old)
        except BaseException:
            self.apis, old = old, self.apis
            self.changed()
            raise
        finally:
            await self.close([api for api in old if api not in self.apis])

    async def close(self, apis: Sequence[AtomAPI]) -> None:
        for api in reversed(apis):
            while api.cleanups:
                try:
                    await call(api.cleanups.pop())
                except FAILURES as error:
                    await api.warn(
                        f"{api.atom.manifest.name} failed to clean up: {describe(error)}"
                    )

    def missing_tools(self) -> list[Problem]:
        tools = self.index["tool"]
        return [
            api.atom.spec.origin.problem(
                f"{api.atom.manifest.name}: there is no tool {name!r}",
                about=name,
                fix=suggest(name, tools),
            )
            for api in self.apis
            for name in api.needed_tools
            if not fnmatch.filter(tools, name)
        ]

    def port(self, port: "Port[T]") -> T:
        if self.parent and port in _BINDING_PORTS:
            return self.parent.port(port)
        index = self.index
        if port not in index["settled"]:
            winner = index["port"][port] if port in index["port"] else self._default(port)
            wrappers = index["wrapper"].get(port, ())
            index["settled"][port] = reduce(lambda inner, wrap: wrap(inner), wrappers, winner)
        return cast(T, index["settled"][port])

    def resolve_model(self, name: str) -> Model:
        if self.parent and name not in self.index["model"]:
            return self.parent.resolve_model(name)
        return self.port(ModelResolver).resolve(self.index["model"].get(name, name))

    def provider_of(self, model: str) -> StreamFn:
        name, providers = self.resolve_model(model).provider, self.index["provider"]
        if name in providers:
            return cast(StreamFn, providers[name])
        if self.parent:
            return self.parent.provider_of(model)
        fix = suggest(name, providers)
        raise ConfigError(Problem(f"model {model!r}: there is no provider {name!r}", fix=fix))

    def _default(self, port: Any) -> object:
        if port is StreamFn and (self.index["provider"] or not self.parent):
            return self._route
        if self.parent:
            return self.parent.port(port)
        if port is SessionManager:
            return self._memory
        raise ConfigError(f"no atom in this stack provides {port.__name__}")

    async def _route(self, request: Request, on_delta: OnDelta) -> AssistantMessage:
        return await self.provider_of(request.model)(request, on_delta)


async def _attempt(atom: Atom, steps: Iterable[Callable[[], object]]) -> list[Problem]:
    try:
        for step in steps:
            await call(step)
    except UntrustedError:
        raise
    except FAILURES as error:
        return problems_in(atom, error)
    return []
