"""Times children and skills in `local`: `python tests/benchmarks/delegation.py [SKILLS]`."""

import asyncio
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from agentm.core.abi.entries import CallStarted
from agentm.core.abi.events import EntryEvent, TurnStartEvent
from agentm.core.abi.session_config import AgentSessionConfig
from agentm.core.runtime.session import AgentSession
from support.agents import Cast, add_agent, add_skill, delegate, results


def now():
    return time.perf_counter(), time.process_time()


def since(began):
    return [after - before for after, before in zip(now(), began, strict=True)]


def report(what, samples):
    wall, cpu = (statistics.median(column) * 1000 for column in zip(*samples, strict=True))
    print(f"| {what} | {wall:.2f} | {cpu:.2f} |")


def session_of(*script):
    return AgentSession(AgentSessionConfig(scenario="local", provider=Cast(root=script)))


async def run(session):
    assert not (await session.prompt("go")).failed
    assert not any(result.is_error for result in results(session))


async def child_starts(agent, count):
    """From the start of a `delegate` call to the child's first request."""
    calls, samples = [], []

    def on_entry(event):
        if isinstance(event.entry.record, CallStarted):
            calls.append(now())

    def on_turn(event):
        if event.session != session.id:
            samples.append(since(calls[-1]))

    async with session_of(*(delegate(agent, f"Task {n}") for n in range(count))) as session:
        session.bus.subscribe(EntryEvent, on_entry)
        session.bus.subscribe(TurnStartEvent, on_turn, scope="tree")
        await run(session)
    return samples


async def side_by_side(count):
    async with session_of([delegate("worker", f"Task {n}") for n in range(count)]) as session:
        began = now()
        await run(session)
        return since(began)


async def session_start():
    began = now()
    async with session_of():
        return since(began)


async def main(skills="200"):
    print("| Median of | Wall, ms | CPU of this process, ms |\n|---|---|---|")
    report("A session's start, with no files", [await session_start() for _ in range(9)])
    add_agent(Path(), "worker")
    add_agent(Path(), "apart", "isolation: process")
    report("A child's start", await child_starts("worker", 40))
    report("A child's start in its own process", await child_starts("apart", 5))
    report("A run with 20 children side by side", [await side_by_side(20) for _ in range(5)])
    for number in range(int(skills)):
        add_skill(Path(), f"skill-{number}", body="A step to take.\n" * 300)
    report(f"A session's start, with {skills} skills", [await session_start() for _ in range(5)])
    report(f"A child's start, with {skills} skills", await child_starts("worker", 40))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ |= {"HOME": f"{folder}/user", "AGENTM_HOME": f"{folder}/home"}
        asyncio.run(main(*sys.argv[1:]))
