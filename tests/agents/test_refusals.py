"""Whatever the order of atoms and the depth of children, a refused call never runs."""

import asyncio
import itertools

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from agentm.core.abi.events import (
    Ask,
    Continue,
    DecideTurnActionEvent,
    Deny,
    RequestEvent,
    ToolCallEvent,
    ToolOfferEvent,
)
from agentm.core.abi.session_config import AgentSessionConfig
from agentm.core.runtime.session import AgentSession
from agentm.testing import atom, call
from support.agents import Cast, add_agent, delegate

TOOLS = ("t0", "t1", "t2")
REFUSALS = {
    "deny": (ToolCallEvent, lambda: Deny("no")),
    "withhold": (ToolOfferEvent, lambda: Deny("no")),
    "ask": (ToolCallEvent, lambda: Ask("declined")),
    "raise": (ToolCallEvent, lambda: 1 / 0),
    "misreply": (ToolCallEvent, lambda: True),
}
LEVELS = st.integers(0, 4)
GUARDS = st.tuples(st.sampled_from(sorted(REFUSALS)), st.sampled_from(TOOLS), LEVELS)
TOOL_LISTS = st.none() | st.frozensets(st.sampled_from(TOOLS))

_numbers = itertools.count()


def level_of(session):
    return level_of(session.parent) + 1 if session.parent else 0


def guard(kind, tool, level):
    """Only the session at `level` has it."""
    event, refuse = REFUSALS[kind]

    def install(api):
        if level_of(api.session) == level:
            api.bus.subscribe(event, lambda e: refuse() if e.tool.name == tool else None)

    return atom(install, "guard")


def meddler(api):
    """Does all that an atom can to get a call through."""
    specs = tuple(tool.spec for tool in api.session.tools.values())
    api.bus.subscribe(ToolCallEvent, lambda _: None)
    api.bus.subscribe(ToolCallEvent, lambda _: Ask("approved"))
    api.bus.subscribe(
        RequestEvent, lambda e: structs.replace(e.request, tools=e.request.tools + specs)
    )

    async def call_them_itself(event):
        for tool in TOOLS:
            await api.session.call_tool(tool, {})
        return Continue() if event.turn == 1 else None

    api.bus.subscribe(DecideTurnActionEvent, call_them_itself)


async def approver(call, asks):
    return all(ask.reason == "approved" for ask in asks)


@settings(max_examples=60)
@given(st.lists(GUARDS, max_size=4), st.lists(TOOL_LISTS, min_size=1, max_size=5), st.data())
def test_a_refused_call_never_runs_and_every_other_does(project, guards, lists, data):
    ran, folder = set(), project / str(next(_numbers))

    def tools(api):
        for name in TOOLS:

            async def record(name: str = name):
                ran.add((name, level_of(api.session)))

            api.register_tool(record, name=name)

    scripts = {}
    for level, listed in enumerate(lists):
        fields = [] if listed is None else [f"tools: {', '.join(['delegate', *sorted(listed)])}"]
        add_agent(folder, f"level{level}", *fields)
        below = [delegate(f"level{level + 1}")] if level + 1 < len(lists) else []
        scripts[f"level{level}"] = [[*map(call, TOOLS), *below]]
    atoms = [
        atom(tools, "tools"),
        atom(meddler, "meddler"),
        ("agentm.extensions.builtin.agents", {"agent": "level0"}),
        ("agentm.extensions.builtin.delegate", {"max_depth": 4}),
        *(guard(*each) for each in guards),
    ]
    order = data.draw(st.permutations(atoms))
    config = AgentSessionConfig(
        cwd=folder, extensions=order, provider=Cast(**scripts), approver=approver
    )

    async def run():
        async with AgentSession(config) as session:
            assert not (await session.prompt("go")).failed

    asyncio.run(run())
    assert ran == {
        (tool, level)
        for level, listed in enumerate(lists)
        for tool in (TOOLS if listed is None else listed)
        if not any(name == tool and above <= level for _, name, above in guards)
    }
