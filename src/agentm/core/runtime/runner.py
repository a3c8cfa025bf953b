"""A session's runs: one at a time, open to interruption, and always brought to an end."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, cast

from agentm.core.abi.entries import Stop
from agentm.core.abi.errors import AgentmError, AtomError, ConfigError, StorageError
from agentm.core.abi.events import Answer, Notice, RunEndEvent, RunResult, RunStartEvent
from agentm.core.abi.messages import Usage
from agentm.core.lib.history import result_of
from agentm.core.runtime import loop
from agentm.core.runtime.calls import abandon_calls

if TYPE_CHECKING:
    from agentm.core.runtime.session import AgentSession

Begin = Callable[[], Awaitable[Answer | None]]


class _Run:
    """Its work is a task of its own, so that an interrupt does not cancel the caller."""

    def __init__(self, work: asyncio.Task[Answer | None]) -> None:
        self.work = work
        self.caller = cast(asyncio.Task[Any], asyncio.current_task())
        self.interruption: Stop | None = None
        self.ended = asyncio.Event()
        self._cancels = self.caller.cancelling()

    @property
    def cancelled(self) -> bool:
        return self.caller.cancelling() > self._cancels

    @property
    def interrupted(self) -> bool:
        return self.interruption is not None or self.cancelled


class Runner:
    def __init__(self, session: "AgentSession") -> None:
        self.session = session
        self.open = False
        self.running = False
        self._runs: list[_Run] = []  # the last may be at work; the others are telling of their end

    async def run(self, begin: Begin) -> RunResult:
        """Call `begin` and, unless that answers, take steps until there are none."""
        session = self.session
        self._claim()
        session.spent, first = Usage(), len(session.entries)
        with self._tracked(begin) as run:
            try:
                stop = await self._finish(run)
            finally:
                self.running = False
            result = result_of(session.entries, first, stop, session.spent)
            await session.bus.publish(RunEndEvent(session.id, result))
        if run.cancelled:
            raise asyncio.CancelledError
        return result

    async def stream(self, start: Callable[[], Awaitable[RunResult]]) -> AsyncGenerator[Notice]:
        events: asyncio.Queue[Notice | None] = asyncio.Queue()
        unsubscribe = self.session.bus.subscribe(Notice, events.put_nowait, scope="tree")
        run = asyncio.ensure_future(start())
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
        self._claim()
        try:
            return await loop.step(self.session)
        finally:
            self.running = False

    def interrupt(self, stop: Stop | None) -> None:
        for run in self._runs:
            if not run.interrupted and run.work.cancel():
                run.interruption = stop or loop.INTERRUPTED

    def heed_interrupt(self) -> None:
        """Before the run starts anything, since a tool or handler may swallow a cancellation."""
        for run in self._runs:
            if run.interrupted and run.work is asyncio.current_task():
                raise asyncio.CancelledError

    async def close(self) -> None:
        """Refuse further runs, interrupt this one, and wait until all have heard of its end."""
        self.open = False
        self.interrupt(None)
        for run in list(self._runs):
            if run.caller is not asyncio.current_task():
                await run.ended.wait()

    def _claim(self) -> None:
        if not self.open:
            raise AgentmError("the session is not open")
        if self.running:
            raise AgentmError("the session is already running; queue() adds input to a run")
        self.running = True

    @contextmanager
    def _tracked(self, begin: Begin) -> Iterator[_Run]:
        self._runs.append(run := _Run(asyncio.create_task(self._work(begin))))
        try:
            yield run
        finally:
            self._runs.remove(run)
            run.ended.set()

    async def _work(self, begin: Begin) -> Answer | None:
        await self.session.bus.publish(RunStartEvent(self.session.id))
        if (answer := await begin()) is None:
            while await loop.step(self.session):
                await asyncio.sleep(0)  # a model that never waits must not starve an interrupt
                self.heed_interrupt()
        return answer

    async def _finish(self, run: _Run) -> Stop:
        """Wait for a run and say how it ended, with its log complete and on disk."""
        log = self.session.log
        try:
            try:
                answer = await run.work
                stop = Stop("answered", text=answer.text) if answer else log.branch.stop
            except asyncio.CancelledError:
                stop = await self._abandon(run.interruption or loop.INTERRUPTED)
            except AtomError as error:
                # Such as an unknown command: the input was refused, and no run began.
                misused = log.branch.stop and isinstance(error.__cause__, ConfigError)
                stop = await self._abandon(Stop("misuse" if misused else "error", str(error), True))
            await log.stored.sync()
        except StorageError as error:  # the log is as after a crash, and resumes in the same way
            return Stop("error", str(error), failed=True)
        return stop or Stop()

    async def _abandon(self, stop: Stop) -> Stop:
        await abandon_calls(self.session)
        if self.session.log.branch.stop is None:
            await self.session.append(stop)
        return stop
