import os
import re
import signal

import pytest
from hypothesis import HealthCheck, settings

from agentm.core.abi.session_config import AgentSessionConfig
from agentm.core.runtime.session import AgentSession
from agentm.testing import ScriptedModel

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A shell starts a background job with Ctrl-C ignored, which every command under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

USERS_SETTINGS = re.compile(
    r"(ANTHROPIC|OPENAI|OTEL|AGENTM(?!_TEST))_|.*API_KEY|TRACEPARENT|COLUMNS|LINES"
)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch, request):
    """Keeps each test away from the user's keys, profiles and sessions."""
    for name in filter(USERS_SETTINGS.match, list(os.environ)):
        monkeypatch.delenv(name)
    if not request.node.get_closest_marker("counterpart"):  # those use the user's model cache
        monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.setenv("AGENTM_HOME", str(tmp_path / "home"))
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return (tmp_path / "project").resolve()


@pytest.fixture
async def start(project):
    """`await start(*atoms, script=[...], **config)` opens a session, which ends with the test."""
    sessions = []

    async def start(*atoms, script=(), **config):
        model = script if isinstance(script, ScriptedModel) else ScriptedModel(*script)
        config = {"cwd": project, "extensions": atoms, "provider": model} | config
        sessions.append(await AgentSession.create(AgentSessionConfig(**config)))
        return sessions[-1]

    yield start
    for session in sessions:
        await session.shutdown()
