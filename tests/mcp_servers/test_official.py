"""The protocol's own servers, from .ci/setup/mcp.sh."""

import os
import subprocess
from pathlib import Path

import pytest

from agentm.core.abi.events import ToolOutputEvent
from agentm.core.abi.messages import Image
from support.counterparts import program

pytestmark = pytest.mark.counterpart


def node(name, *arguments):
    path = os.pathsep.join([str(Path(program(name)).parent), os.environ["PATH"]])
    return {"command": program(name), "args": list(arguments), "env": {"PATH": path}}


async def test_everything(connect, warnings):
    session = await connect(e=node("mcp-server-everything", "stdio"), session={"script": ["Ok."]})
    progress = []
    session.bus.subscribe(ToolOutputEvent, progress.append)

    async def run(name, **arguments):
        result = await session.call_tool(f"mcp__e__{name}", arguments)
        assert result.outcome == "ok", result.text
        return result

    assert "5" in (await run("get-sum", a="2", b=3)).text
    assert isinstance((await run("get-tiny-image")).content[-1], Image)
    assert (
        "temperature"
        in (await run("get-structured-content", location="Chicago")).details["structured"]
    )
    await run("trigger-long-running-operation", duration=0.2, steps=2)
    uri = (await run("list_resources")).text.split()[0]
    assert len((await run("read_resource", uri=uri)).text) > 100 and progress
    assert "Oslo" in (await session.prompt("/mcp__e__args-prompt Oslo")).messages[0].text
    assert not warnings


async def test_three_side_by_side(connect, project, warnings):
    subprocess.run(["git", "init", "-q", project], check=True)
    session = await connect(
        fs=node("mcp-server-filesystem", str(project)),
        git={"command": program("mcp-server-git")},
        time={"command": program("mcp-server-time")},
    )
    await session.call_tool("mcp__fs__write_file", {"path": f"{project}/a.txt", "content": "é"})
    read = await session.call_tool("mcp__fs__read_text_file", {"path": f"{project}/a.txt"})
    status = await session.call_tool("mcp__git__git_status", {"repo_path": str(project)})
    zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo", "time": "01:00"}
    converted = await session.call_tool("mcp__time__convert_time", zones)
    assert read.text == "é" and "a.txt" in status.text and "T10:00:00+09:00" in converted.text
    assert not warnings
