import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentm import ConfigError, load_tools, tool
from agentm.testing import call
from support.command import write
from support.server import Server
from support.terminal import CTRL_D, ENTER, Tty

BUILTIN = "agentm.extensions.builtin"
SCHEMA = {"type": "object", "properties": {"times": {"type": "integer"}}, "required": ["times"]}


@pytest.fixture
def files(project):
    function = {"name": "count", "description": "Counts.", "parameters": SCHEMA}
    write(project / "Tools/tools.json", json.dumps([{"type": "function", "function": function}]))
    write(project / "Tools/toolsCall.json", '{\n"count": "Tools.count.count:count"}')
    source = "def count(times, write=print):\n for n in range(times): write(n)\n return {'n': n}"
    write(project / "Tools/count/count.py", source)
    yield project / "Tools/tools.json", project / "Tools/toolsCall.json"
    for name in [name for name in sys.modules if name.partition(".")[0] == "Tools"]:
        del sys.modules[name]


@pytest.mark.parametrize("by_atom", [True, False])
def test_tools_from_json_files_stream_their_output(scripted, files, by_atom):
    given = {"extensions": [f"{BUILTIN}.json_tools"]} if by_atom else {"tools": load_tools(*files)}
    agent = scripted(call("count", times="3"), call("count"), "Done.", **given)
    events = list(agent.stream("go"))
    assert [event.get("text") for event in events[1:5]] == ["0", "1", "2", None]
    good, bad = agent.executions
    assert good | {"id": ""} == {
        "id": "",
        "name": "count",
        "arguments": {"times": "3"},
        "ok": True,
        "result": '{"n":2}',
    }
    assert not bad["ok"] and "'times' is a required" in bad["error"]
    assert agent.script.requests[0].tools[0].parameters == SCHEMA


@pytest.mark.parametrize(
    ("handlers", "cause"),
    [
        ('{"cuont": "a:b"}', "no handler\n  Did you mean 'cuont'"),
        ('{\n"count": "Tools.count.count:nope"}', r"json:2: .* no attribute 'nope'"),
        ('{"count": "Tools.count"}', "module:function"),
        ('{"count": "a:b", "count": "c:d"}', "appears twice"),
        ("[]", "Expected `object`"),
    ],
)
def test_mistakes_in_the_files_are_named(files, handlers, cause):
    write(files[1], handlers)
    with pytest.raises(ConfigError, match=cause):
        load_tools(*files)


def test_changing_what_json_tools_loads_takes_approval(scripted, files):
    paths = ["Tools/count/new.py", "notes.txt"]
    atoms = [f"{BUILTIN}.json_tools", f"{BUILTIN}.tool_write"]
    agent = scripted(*(call("write", path=p, content="") for p in paths), "Ok.", extensions=atoms)
    agent.run("go")
    assert [each["ok"] for each in agent.executions] == [False, True]


def test_a_users_scenario_runs_a_projects_handlers_only_with_trust(scripted, files, home):
    write(home / "scenarios/mine/manifest.yaml", "name: mine\nextensions: [json_tools]")
    with pytest.raises(ConfigError, match="agentm trust"):
        scripted(scenario="mine").run("go")
    for trust in (False, True):
        (agent := scripted("Ok.", scenario="mine", trust=trust)).run("go")
        assert len(agent.script.requests[0].tools) == trust


def test_a_reload_takes_away_a_tool_that_was_removed(scripted, files):
    agent = scripted("One.", "Two.", scenario="local", extensions=[f"{BUILTIN}.json_tools"])
    agent.run("go")
    write(files[0], "[]")
    agent.run("/reload")
    agent.run("go")
    offered = [[tool.name for tool in request.tools] for request in agent.script.requests]
    assert ["count" in names for names in offered] == [True, False]


def test_serialised_tools_take_turns_across_agents(scripted):
    inside, most = [], []

    def work() -> None:
        inside.append(1)
        time.sleep(0.01)
        most.append(len(inside))
        inside.pop()

    tools = [tool(name=name)(work) for name in "ab"]
    both = [
        scripted([call("a"), call("b")], "Ok.", tools=tools, serialized_tools={"a", "b"})
        for _ in range(3)
    ]
    one = scripted([call("b"), call("b")], "Ok.", tools=tools, serialized_tools={"b"})
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda agent: agent.run("go"), [*both, one]))
    assert most == [1] * 8


def test_a_cancelled_call_keeps_its_lock_until_its_thread_ends(scripted):
    order, release = [], threading.Event()

    @tool(lock="db")
    def slow(write) -> None:
        write("begun")
        release.wait(30)
        order.append("slow")

    quick = tool(name="quick", lock="db")(lambda: order.append("quick"))
    for event in scripted(call("slow"), tools=[slow]).stream("go"):
        if event["type"] == "tool_output":
            break
    threading.Timer(0.2, release.set).start()
    scripted(call("quick"), "Ok.", tools=[quick]).run("go")
    assert order == ["slow", "quick"]


APPLICATION = """
from agentm import Agent, Command, shell, tool

@tool(approval=True)
async def launch() -> str:
    return "launched"

agent = Agent(tools=[launch])
agent.run("earlier")
shell(agent, title="Mission", theme="ocean", commands=[Command("/echo", "Repeat", str.upper)])
print("left with", [turn["content"] for turn in agent.chat_history[1:]])
"""


def test_the_shell_shares_the_agents_history(project):
    with Server("Noted.", call("launch"), "It flies.", "Fresh.") as server:
        tty = Tty([sys.executable, "-c", APPLICATION], cwd=project, env=server.env())
        try:
            tty.wait("Mission")
            for keys, shown in [
                ("go" + ENTER, "enter choose"),
                ("y", "It flies."),
                ("/echo abc" + ENTER, "ABC"),
                ("/clear" + ENTER, "new conversation"),
                ("hi" + ENTER, "Fresh."),
                (CTRL_D, "left with ['hi', 'Fresh.']"),
            ]:
                tty.send(keys)
                tty.wait(shown)
        finally:
            tty.close()
    assert b"earlier" in server.requests[2].raw and b"launched" in server.requests[2].raw
    assert b"earlier" not in server.requests[3].raw and b"helpful" in server.requests[3].raw


TEAM = """
from agentm import Agent, OrchestratorAgent, shell, tool

boss = OrchestratorAgent()
boss.add_agent(Agent(tools=[tool(name="launch", approval=True)(lambda: "up")]), "pilot")
shell(boss)
"""


def test_the_shell_calls_a_specialist_by_its_name(project):
    with Server(call("pilot", task="go"), call("launch"), "Up.", "Done.") as server:
        program = [sys.executable, "-c", TEAM]
        options = {"cwd": project, "env": os.environ | server.env(), "text": True, "timeout": 60}
        shown = subprocess.check_output(program, input="go\nyes\n", **options)
    assert "Allow launch for the agent pilot?" in shown and "pilot Done: launch" in shown
