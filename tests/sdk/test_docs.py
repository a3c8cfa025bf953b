"""The examples in docs/python.md and docs/mcp.md."""

import re
import subprocess
import sys

import pytest

from agentm.core.abi.session_config import AgentSessionConfig
from agentm.extensions.loader import compile_plan
from agentm.shipped import ROOT
from agentm.testing import call
from support.command import write
from support.counterparts import free_port


def examples(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)


@pytest.fixture
def program(project):
    return write(project / "examples.py", "\n".join(examples("python.md", "python")))


def test_the_python_examples_run(server, program):
    server.replies += [call("word_count", text="to be or not to be"), "Six."]
    server.replies += [call("word_count", text="so it goes"), "Three."]
    server.replies += ['{"name": "Paris", "country": "France"}', "Seven"]
    server.replies += [call("deploy", service="billing"), "Done."]
    server.replies += [call("counter", task="count"), "3", "It has 3."]
    done = subprocess.run(
        [sys.executable, program],
        input="/shout hey\n/model\n",
        capture_output=True,
        text=True,
        timeout=60,
    )
    expected = "Six.\nword_count\nThree.France\nSeven end_turn\nbilling is on test\nIt has 3.\n"
    assert done.stdout.startswith(expected) and "HEY" in done.stdout and not done.stderr
    assert "1. openai/m" in done.stdout


@pytest.mark.counterpart
def test_the_python_examples_pass_mypy_and_mistakes_do_not(program):
    mistakes = ["word: int = agent.run('a')", "deploy(1, print)", "from agentm import Agnet"]
    write(program, "\n".join([program.read_text(), *mistakes]))
    command = [sys.executable, "-m", "mypy", "--strict", program]
    report = subprocess.run(command, capture_output=True, text=True).stdout
    codes = re.findall(r"error: .*\[(\S+)\]", report)
    assert sorted(codes) == ["arg-type", "assignment", "attr-defined"], report


@pytest.mark.parametrize("manifest", examples("python.md", "yaml") + examples("mcp.md", "yaml"))
def test_the_manifests_compile(project, manifest):
    plan = compile_plan(AgentSessionConfig(scenario=str(write(project / "m.yaml", manifest))))
    assert "mcp" in [atom.manifest.name for atom in plan.atoms]


async def test_the_mcp_file_is_read(start, home, monkeypatch):
    monkeypatch.setenv("DOCS_TOKEN", "token")
    text = examples("mcp.md", "json")[0].replace(
        "https://docs.example.com", f"http://127.0.0.1:{free_port()}"
    )
    write(home / ".mcp.json", text)
    report = (await (await start("agentm.extensions.builtin.mcp")).prompt("/mcp")).text
    assert "git" in report and "docs did not start" in report
