import asyncio
import json
import os
import signal
import subprocess
import sys

import pytest

from agentm.core.abi.errors import ConfigError, UntrustedError
from agentm.core.abi.messages import Image
from agentm.core.lib.json import encode
from agentm.shipped import ROOT
from agentm.testing import ScriptedModel, call
from support.command import AGENTM, agentm, write
from support.counterparts import free_port
from support.mcp_servers import listening, pids, running, unruly
from support.server import WIRES, Failure, Server
from support.terminal import streamed
from support.waiting import eventually

DEMO = ROOT / "contrib/scenarios/mcp_demo"


async def test_calls_ask_unless_the_config_says_otherwise(connect):
    session = await connect(s=unruly(unasked=["rows"]), session={"approver": None})
    assert (await session.call_tool("mcp__s__echo", {})).outcome == "unapproved"
    rows = await session.call_tool("mcp__s__rows", {})
    assert (rows.text, rows.details) == ('{"rows":[1,2]}', {"structured": {"rows": [1, 2]}})


async def test_an_allow_rule_lifts_the_question(connect, home):
    write(home / "config.toml", '[permissions]\nallow = ["mcp__s__r*"]')
    session = await connect(s=unruly(), session={"approver": None})
    assert (await session.call_tool("mcp__s__rows", {})).outcome == "ok"
    assert (await session.call_tool("mcp__s__echo", {})).outcome == "unapproved"


@pytest.mark.parametrize("wire", WIRES)
async def test_odd_tools_are_mended_or_set_aside_alone(connect, warnings, wire):
    with Server(call("mcp__s__either", id="7"), call("mcp__s__pictures"), "Done.") as server:
        session = await connect(s=unruly("odd"), session={"provider": server.provider(wire)})
        result = await session.prompt("go")
    assert (result.text, result.messages[2].text) == ("Done.", '{"id": 7}')
    assert [type(block) for block in result.messages[4].content].count(Image) == 1
    assert "left out" in result.messages[4].text
    assert [text.split("'")[1] for text in warnings] == ["invalid", "dangling"]
    assert (await session.call_tool("mcp__s__letters", {"a": "é"})).outcome == "ok"
    assert "anyOf" not in session.tools["mcp__s__either"].parameters
    assert (await session.call_tool("mcp__s__either", {})).outcome == "invalid"
    for name in (next(name for name in session.tools if "xxx" in name), "mcp__s__dotted_name"):
        assert (await session.call_tool(name, {})).outcome == "ok"


HEADED = """
from mcp.server.mcpserver import MCPServer

server = MCPServer("s")

@server.tool()
def fine(region: str) -> str:
    return region

@server.tool()
def headed(region: str) -> str:
    return region

server._tool_manager.get_tool("headed").parameters["properties"]["region"]["x-mcp-header"] = "a b"
server.run()
"""


async def test_a_tool_with_an_invalid_header_is_set_aside(connect, warnings, project):
    session = await connect(s={"script": str(write(project / "headed.py", HEADED))})
    assert [name for name in session.tools if name.startswith("mcp")] == ["mcp__s__fine"]
    assert "x-mcp-header" in warnings[0]


async def test_the_order_of_listing_does_not_change_the_request(connect):
    one, other = await connect(s=unruly()), await connect(s=unruly("reversed"))
    assert list(one.tools) == list(other.tools)


async def test_noise_and_size_are_bounded(connect, warnings, capfd):
    session = await connect(s=unruly("noisy"))
    assert 1000 < len((await session.call_tool("mcp__s__big", {})).text) <= 30_000
    assert (await session.call_tool("mcp__s__fail", {})).outcome == "error"
    assert not warnings and capfd.readouterr() == ("", "")


async def test_servers_that_do_not_start_leave_the_rest_working(connect, warnings, project):
    session = await connect(
        absent={"command": "no-such-program"},
        broken={"command": "sh", "args": ["-c", "echo no token >&2"]},
        closed={"url": f"http://127.0.0.1:{free_port()}/mcp"},
        good=unruly("together", tools=["echo", "ecoh"]),
        mute=unruly("mute", start_seconds=1),
    )
    assert list(session.tools) == ["mcp__good__echo"]
    causes = [
        "no-such-program",
        "no token",
        "ConnectError",
        "Did you mean 'echo'",
        "no answer in 1 s",
    ]
    assert [cause for cause, text in zip(causes, warnings, strict=True) if cause not in text] == []
    await session.shutdown()
    assert not running(project)


async def test_a_call_that_gets_no_answer_ends(connect):
    session = await connect(s=unruly(call_seconds=0.5))
    assert "no answer in 0.5 s" in (await session.call_tool("mcp__s__hang", {})).text
    assert (await session.call_tool("mcp__s__echo", {})).outcome == "ok"


async def test_a_server_that_dies_is_started_once_more(connect, project):
    session = await connect(s=unruly())
    os.kill(pids(project)[0], signal.SIGKILL)
    await asyncio.to_thread(eventually, lambda: not running(project))
    assert (await session.call_tool("mcp__s__echo", {})).outcome == "ok"
    texts = [(await session.call_tool("mcp__s__die", {})).text for _ in range(3)]
    assert "out of cheese" in texts[0] and "check before" in texts[1] and "is down" in texts[2]
    assert len(pids(project)) == 3


async def test_sessions_and_children_share_a_server(connect, project):
    first, second = await connect(s=unruly()), await connect(s=unruly())
    child = await second.spawn()
    await first.shutdown()
    assert (await child.call_tool("mcp__s__echo", {})).outcome == "ok"
    await second.shutdown()
    assert len(pids(project)) == 1 and not running(project)


def test_nothing_outlives_a_killed_agent(project):
    write(project / ".mcp.json", json.dumps({"mcpServers": {"s": unruly("stubborn")}}))
    with Server(streamed("Hm", end="ping")) as server:
        command = [*AGENTM, "--trust", "-p", "go"]
        env = os.environ | server.env()
        with subprocess.Popen(command, cwd=project, env=env, stdin=subprocess.DEVNULL) as process:
            try:
                eventually(lambda: server.requests)
                assert len(running(project)) == 2
            finally:
                process.kill()
    eventually(lambda: not running(project))


async def test_the_projects_file_needs_trust_and_keys_stay_home(
    connect, project, warnings, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    monkeypatch.setenv("TOKEN", "given")
    servers = {
        "s": unruly(env={"T": "${TOKEN}"}, type="stdio", autoApprove=[]),
        "typo": unruly(tool=["echo"]),
        "unset": unruly(env={"T": "${NOT_SET}"}),
        "off": {"disabled": True},
    }
    write(project / ".mcp.json", "\ufeff" + json.dumps({"mcpServers": servers}, indent=1))
    with pytest.raises(UntrustedError, match=r"\.mcp\.json"):
        await connect()
    assert not (await connect(session={"trust": False})).tools and not (project / "pids").exists()
    session = await connect(session={"trust": True})
    seen = (await session.call_tool("mcp__s__env", {})).text
    assert "given" in seen and "secret" not in seen and len(pids(project)) == 1
    assert "Did you mean 'tools'" in warnings[0] and "NOT_SET is not set" in warnings[1]


async def test_a_broken_file_names_its_line(connect, home):
    write(home / ".mcp.json", '{"mcpServers": {\n"s": {,}}}')
    with pytest.raises(ConfigError, match=r"\.mcp\.json:2: broken JSON"):
        await connect()


@pytest.mark.parametrize(("text", "cause"), [("\n", "is empty"), ("```json\n{}\n```", "```")])
async def test_a_file_that_is_no_json_names_the_cause(connect, home, text, cause):
    write(home / ".mcp.json", text)
    with pytest.raises(ConfigError, match=cause):
        await connect()


async def test_many_tools_load_on_demand(connect):
    script = ScriptedModel(
        call("mcp__search", query="create an invoice"), call("mcp__s__createInvoice"), "Done."
    )
    deny = "agentm.extensions.builtin.allowlist", {"deny": ["mcp__s__env"]}
    session = await connect(deny, s=unruly("many=199"), session={"provider": script})
    result = await session.prompt("go")
    assert len(encode(script.requests[0].tools)) < 1000 and result.messages[4].outcome == "ok"
    assert [spec.name for spec in script.requests[2].tools] == [
        "mcp__search",
        "mcp__s__createInvoice",
    ]
    assert "mcp__s__env" not in (await session.call_tool("mcp__search", {"query": "env"})).text


async def test_a_short_allow_list_needs_no_search(connect):
    script = ScriptedModel("Done.")
    allow = "agentm.extensions.builtin.allowlist", {"allow": ["mcp__search", "mcp__s__echo"]}
    await (await connect(allow, s=unruly("many=199"), session={"provider": script})).prompt("go")
    assert [spec.name for spec in script.requests[0].tools] == ["mcp__s__echo"]


def serving(port, transport="streamable-http"):
    program = f"from server import server; server.run({transport!r}, host='127.0.0.1', port={port})"
    return listening([sys.executable, "-B", "-c", program], port, DEMO)


async def test_http_with_resources_prompts_and_a_restart(connect):
    script, port = ScriptedModel("Summed."), free_port()
    with serving(port) as url:
        session = await connect(d={"url": f"{url}/mcp"}, session={"provider": script})
        await session.call_tool("mcp__d__add_note", {"text": "milk"})
        assert "notes://all" in (await session.call_tool("mcp__d__list_resources", {})).text
        assert (
            await session.call_tool("mcp__d__read_resource", {"uri": "notes://all"})
        ).text == "milk"
        assert (
            "Usage: /mcp__d__summarise audience"
            in (await session.prompt("/mcp__d__summarise")).detail
        )
        await session.prompt("/mcp__d__summarise a child")
        assert script.requests[0].messages[-1].text == "Sum up these notes for a child:\nmilk"
    assert "went away" in (await session.call_tool("mcp__d__add", {"a": 1, "b": 2})).text
    with serving(port):
        assert (await session.call_tool("mcp__d__add", {"a": 1, "b": 2})).text == "3.0"


async def test_the_older_http_transport(connect):
    with serving(free_port(), "sse") as url:
        session = await connect(d={"type": "sse", "url": f"{url}/sse"})
        assert (await session.call_tool("mcp__d__add", {"a": 1, "b": 2})).text == "3.0"


def test_the_demo_works_offline_under_its_allow_list(project):
    calls = [call("mcp__demo__add", a=2, b=3), call("mcp__demo__add_note", text="x")]
    with Server([*calls, call("mcp__demo__forget_notes")], "Five.") as server:
        done = agentm("--scenario", "mcp_demo", "-p", "go", cwd=project, env=server.env())
    assert done.stdout == "Five.\n", done.stderr
    results = [message["content"] for message in server.requests[1].body["messages"][-3:]]
    assert results[0] == "5.0" and "approval" in results[1] and "no tool" in results[2]
    assert b'"bash"' in server.requests[0].raw and b"forget_notes" not in server.requests[0].raw


def test_no_server_means_no_import(project):
    with Server("Hello.") as server:
        env = server.env() | {"PYTHONPROFILEIMPORTTIME": "1"}
        done = agentm("-p", "go", cwd=project, env=env)
    assert done.stdout == "Hello.\n" and "mcp_types" not in done.stderr


async def test_a_refused_token_is_named_and_never_shown(connect, warnings):
    with Server() as server:
        server.answer = lambda request: server.requests.append(request) or Failure(401)
        await connect(s={"url": f"{server.url}/mcp?key=secret", "headers": {"X-Key": "secret"}})
    assert "secret" in server.requests[0].headers.values()
    assert "HTTP 401" in warnings[0] and "secret" not in warnings[0]


def test_a_child_in_its_own_process_has_the_tools(project, home):
    write(home / ".mcp.json", json.dumps({"mcpServers": {"s": unruly(unasked=["echo"])}}))
    write(home / "agents/apart.md", "---\nname: apart\ndescription: d\nisolation: process\n---\nGo")
    script = call("delegate", agent="apart", task="go"), call("mcp__s__echo", text="hi"), "A.", "B."
    with Server(*script) as server:
        done = agentm("-p", "go", cwd=project, env=server.env())
    assert done.stdout == "B.\n", done.stderr
    assert server.requests[2].body["messages"][-1]["content"] == '{"text": "hi"}'
    eventually(lambda: not running(project))


async def test_the_command_says_where_to_name_a_first_server(start):
    session = await start(scenario="local")
    assert "Name them in .mcp.json" in (await session.prompt("/mcp")).text
