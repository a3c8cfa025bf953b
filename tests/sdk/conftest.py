import pytest

from agentm import Agent
from agentm.testing import ScriptedModel
from support.server import Server


@pytest.fixture(autouse=True)
def in_project(project, monkeypatch):
    monkeypatch.chdir(project)


@pytest.fixture
def scripted():
    """`scripted(*replies, **keywords)` is an agent whose `script.requests` has what was sent."""
    agents = []

    def make(*replies, kind=Agent, extensions=(), **keywords):
        script = ScriptedModel(*replies)
        agents.append(agent := kind(extensions=[script, *extensions], **keywords))
        agent.script = script
        return agent

    yield make
    for agent in agents:
        agent.close()


@pytest.fixture
def server(monkeypatch):
    """A scripted server that is the default model, and stands in for both vendors."""
    with Server() as server:
        for name, value in (server.env("anthropic") | server.env()).items():
            monkeypatch.setenv(name, value)
        yield server
        assert not server.refused
