"""A session: one log, one stack of atoms, and the loop that joins them."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, cast

from msgspec import structs

from agentm.core.abi.entries import Continue, Entry, Header, ModelChoice, Queued, Record, Stop
from agentm.core.abi.errors import AgentmError, AtomError, ConfigError, Problem, ProviderError
from agentm.core.abi.events import (
    EntryEvent,
    InputEvent,
    InstallEvent,
    Notice,
    RunEndEvent,
    RunResult,
    RunStartEvent,
)
from agentm.core.abi.extension import Command, ExtensionAPI, ExtensionManifest, T
from agentm.core.abi.messages import (
    AssistantMessage,
    Delta,
    Message,
    Request,
    Text,
    ThinkingLevel,
    ToolCall,
    ToolResult,
    Usage,
    UserMessage,
)
from agentm.core.abi.ports import (
    Approver,
    Model,
    ModelResolver,
    OnDelta,
    Operations,
    SessionManager,
    StreamFn,
)
from agentm.core.abi.session_config import AgentSessionConfig, Atom, Plan
from agentm.core.abi.tool import Tool
from agentm.core.lib.calling import FAILURES, describe
from agentm.core.lib.history import RequestDigest, result_of
from agentm.core.lib.problems import suggest
from agentm.core.runtime import loop
from agentm.core.runtime.bus import Bus
from agentm.core.runtime.calls import answer_calls
from agentm.core.runtime.log import InMemorySessionManager, Log
from agentm.core.runtime.stack import Stack

if TYPE_CHECKING:
    from typing_extensions import TypeForm as Port

# A child cannot leave its parent's environment, or keep its log somewhere else.
_BINDING_PORTS = (Operations, SessionManager)


class AgentSession:
    """Make one with `await AgentSession.create(config)`, or `async with AgentSession(config)`.

    The methods that atoms may use are described on the `Session` protocol.
    """

    plan: Plan
    log: Log

    def __init__(self, config: AgentSessionConfig, parent: "AgentSession | None" = None) -> None:
        self.config = config
        self.parent = parent
        self.root: AgentSession = parent.root if parent else self
        self.id = config.resume or os.urandom(8).hex()
        self.model = ""
        self.thinking: ThinkingLevel | None = None
        self.spent = Usage()
        self.bus: Bus = Bus(parent.bus if parent else None)
        self.stack = Stack(self)
        self.digest = RequestDigest()
        self.approving = asyncio.Lock()  # the root's is the one queue of a whole tree
        self._children: set[AgentSession] = set()
        self._run: asyncio.Task[RunResult] | None = None
        self._open = False

    @classmethod
    async def create(cls, config: AgentSessionConfig, plan: Plan | None = None) -> Self:
        """Check the whole stack, then install and start it. Raises `ConfigError`."""
        session = cls(config)
        await session.start(plan)
        return session

    async def start(self, plan: Plan | None = None) -> None:
        """The second half of `create`, for a client that subscribes before the start."""
        from agentm.extensions.loader import compile_plan

        try:
            await self.install(plan or compile_plan(self.config))
            await self._open_log()
            self._choose_model()
            await self.stack.start()
        except BaseException:
            await self.shutdown()
            raise
        for atom in self.plan.atoms:
            await self.bus.publish(InstallEvent(self.id, atom.manifest.name, atom.manifest.version))

    async def install(self, plan: Plan) -> None:
        """Let the atoms register, which does no I/O and needs no model."""
        self.plan, self.cwd, self.home, self.env = plan, plan.cwd, plan.home, plan.env
        self.bus.atoms = self.stack.handlers
        await self.stack.install(plan.atoms)
        if self.config.approver:
            self.stack.ports[Approver] = self.config.approver

    async def _open_log(self) -> None:
        store = self.get_port(SessionManager)
        stored = await store.open(self.id) if self.config.resume else None
        if stored is None:
            if self.config.resume and not self.parent:
                raise ConfigError(f"there is no stored session {self.id!r}")
            parent = self.parent.id if self.parent else None
            header = Header(self.id, str(self.cwd), time.time(), self.plan.scenario, parent)
            stored = await store.create(header)
        try:
            self.log = Log(stored, await stored.read())
        except BaseException:
            await stored.close()
            raise
        self._open = True

    def _choose_model(self) -> None:
        logged = None if self.config.provider else self.log.branch.choice
        self.thinking = self.config.thinking or (logged.thinking if logged else None)
        self.model = (
            self.config.model
            or (logged and logged.model)
            or next(reversed(self.stack.models), None)
            or self.get_port(ModelResolver).default()
        )
        self._provider_of(self.model)

    async def shutdown(self) -> None:
        if self._run and self._run is not asyncio.current_task():
            self.interrupt()
            await asyncio.wait([self._run])
        for child in list(self._children):
            await child.shutdown()
        await self.stack.close()
        if self._open:
            self._open = False
            await self.log.stored.close()
        if self.parent:
            self.parent._children.discard(self)

    async def __aenter__(self) -> Self:
        if not self._open:
            await self.start()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.shutdown()

    async def spawn(
        self,
        install: Callable[[ExtensionAPI], object] | None = None,
        *,
        model: str | None = None,
        session_id: str | None = None,
        bare: bool = False,
    ) -> "AgentSession":
        atoms = () if bare else self.plan.atoms
        if install:
            atoms += (Atom(ExtensionManifest("child", "0"), lambda api, _: install(api)),)
        thinking = None if model else self.thinking
        config = AgentSessionConfig(model=model or self.model, thinking=thinking, resume=session_id)
        child = AgentSession(config, self)
        self._children.add(child)
        await child.start(structs.replace(self.plan, atoms=atoms))
        return child

    # Running

    @property
    def running(self) -> bool:
        return self._run is not None

    async def prompt(self, message: str | UserMessage) -> RunResult:
        return await self._drive(lambda: self._accept(_as_message(message)))

    async def resume(self) -> RunResult:
        async def reopen() -> None:
            stop = self.log.branch.stop
            if stop and stop.failed and self.messages:
                finished = isinstance(self.messages[-1], AssistantMessage)
                await self.append(Continue("Go on." if finished else ""))

        return await self._drive(reopen)

    async def stream(self, message: str | UserMessage) -> AsyncIterator[Notice]:
        """Prompt, and yield the tree's notices up to `RunEndEvent`. Leaving early interrupts."""
        events: asyncio.Queue[Notice | None] = asyncio.Queue()
        unsubscribe = self.bus.subscribe(Notice, events.put_nowait, scope="tree")
        run = asyncio.ensure_future(self.prompt(message))
        run.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event
            await run
        finally:
            unsubscribe()
            run.cancel()
            await asyncio.wait([run])

    async def step(self) -> bool:
        """Do the next thing that the log calls for, and say whether there is more to do."""
        return await loop.step(self)

    def interrupt(self) -> None:
        """End the current run, whose `prompt` then returns. The session stays usable."""
        if self._run and not self._run.cancelling():
            self._run.get_loop().call_soon(
                self._run.cancel
            )  # after its first step, at the earliest

    async def _drive(self, begin: Callable[[], Awaitable[RunResult | None]]) -> RunResult:
        """Run in a task of its own, so that `interrupt` does not cancel the caller."""
        if not self._open:
            raise AgentmError("the session is not open")
        if self._run:
            raise AgentmError("the session is already running; queue() adds input to a run")
        self._run = run = asyncio.create_task(self._run_to_end(begin))
        run.add_done_callback(lambda _: setattr(self, "_run", None))
        try:
            return await asyncio.shield(run)
        except asyncio.CancelledError:
            self.interrupt()
            await asyncio.wait([run])
            raise

    async def _run_to_end(self, begin: Callable[[], Awaitable[RunResult | None]]) -> RunResult:
        self.spent, first = Usage(), len(self.entries)
        result, stop = None, None
        try:
            await self.bus.publish(RunStartEvent(self.id))
            if (result := await begin()) is None:
                while await self.step():
                    pass
        except asyncio.CancelledError:
            cast(asyncio.Task[Any], self._run).uncancel()
            stop = Stop("interrupted", "The run was interrupted.", failed=True)
        except AtomError as error:
            stop = Stop("error", str(error), failed=True)
        if stop:
            await loop.abandon(self, stop)
        await self.log.stored.sync()
        stop = stop or self.log.branch.stop or Stop()
        result = result or result_of(self.entries, first, stop, self.spent)
        await self.bus.publish(RunEndEvent(self.id, result))
        return result

    async def _accept(self, message: UserMessage) -> RunResult | None:
        event = await self.bus.rewrite(InputEvent(self.id, message))
        if event.answer:
            return RunResult(event.answer.text, "answered", usage=self.spent)
        branch = self.log.branch
        if branch.turn or branch.queued or message.key:
            await self.queue(event.message, key=message.key)
        else:
            await self.append(event.message)
        return None

    # The log

    @property
    def entries(self) -> Sequence[Entry]:
        return self.log.branch.entries

    @property
    def messages(self) -> Sequence[Message]:
        return self.log.branch.messages

    def notes(self, topic: str) -> Sequence[Any]:
        return self.log.branch.notes.get(topic, ())

    async def append(self, record: Record, *, parent: int | None = None) -> Entry:
        entry = await self.log.append(record, parent)
        await self.bus.publish(EntryEvent(self.id, entry))
        return entry

    async def queue(self, message: str | UserMessage, *, key: str = "") -> None:
        message = _as_message(message)
        key = key or message.key or os.urandom(8).hex()
        if key not in self.log.branch.keys:
            await self.append(Queued(structs.replace(message, key=key)))

    # Tools and ports

    @property
    def tools(self) -> Mapping[str, Tool]:
        return self.stack.tools

    @property
    def commands(self) -> Mapping[str, Command]:
        return self.stack.commands

    async def call_tool(self, name: str, arguments: Mapping[str, Any]) -> ToolResult:
        return (await answer_calls(self, [ToolCall(loop.new_call_id(), name, dict(arguments))]))[0]

    def has_port(self, port: object) -> bool:
        return port in self.stack.ports

    def get_port(self, port: "Port[T]", stack: Stack | None = None) -> T:
        if self.parent and port in _BINDING_PORTS:
            return self.parent.get_port(port)
        return (stack or self.stack).port(port, lambda: self._default_port(port))

    def _default_port(self, port: "Port[T]") -> T:
        if port is StreamFn and (self.stack.providers or not self.parent):
            return cast(T, self._route)
        if self.parent:
            return self.parent.get_port(port)
        if port is SessionManager:
            return cast(T, InMemorySessionManager())
        raise ConfigError(f"no atom in this stack provides {port.__name__}")

    # Models

    def resolve_model(self, name: str) -> Model:
        if self.parent and name not in self.stack.models:
            return self.parent.resolve_model(name)
        return self.get_port(ModelResolver).resolve(self.stack.models.get(name, name))

    async def set_model(self, name: str, thinking: ThinkingLevel | None = None) -> None:
        self._provider_of(name)
        await self.append(ModelChoice(name, thinking))
        self.model, self.thinking = name, thinking

    async def complete(self, request: Request) -> AssistantMessage:
        if (refusal := await loop.refusal_to_send(self, request)) is not None:
            raise ProviderError(refusal)
        return await self.send(request, _ignore)

    async def send(self, request: Request, on_delta: OnDelta) -> AssistantMessage:
        """Send a request that has passed the gates, and charge it to the whole lineage."""
        try:
            reply = await self.get_port(StreamFn)(request, on_delta)
            usage = reply.usage
        except ProviderError:
            raise
        except FAILURES as error:
            raise ProviderError(f"{request.model}: {describe(error)}") from error
        session: AgentSession | None = self
        while session:
            session.spent += usage
            session = session.parent
        return reply

    async def _route(self, request: Request, on_delta: OnDelta) -> AssistantMessage:
        return await self._provider_of(request.model)(request, on_delta)

    def _provider_of(self, model: str) -> StreamFn:
        name = self.resolve_model(model).provider
        if name in self.stack.providers:
            return self.stack.providers[name]
        if self.parent:
            return self.parent._provider_of(model)
        fix = suggest(name, self.stack.providers)
        raise ConfigError(Problem(f"model {model!r}: there is no provider {name!r}", fix=fix))


def _as_message(message: str | UserMessage) -> UserMessage:
    return UserMessage((Text(message),)) if isinstance(message, str) else message


async def _ignore(delta: Delta) -> None:
    pass
