import itertools
from collections import deque

import pytest

from agentm.core.abi.session_config import AtomSpec
from agentm.evals import Arm, Settings, evaluate
from agentm.testing import ScriptedModel
from support.cluster import postgres


@pytest.fixture(autouse=True)
def workspaces(tmp_path, monkeypatch):
    """Where this test's trials have their workspaces while they run."""
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr("tempfile.tempdir", None)
    return folder


@pytest.fixture
def arm():
    """`arm(reply, *atoms)` answers every request with one reply of a script, such as a function."""

    def arm(reply, *atoms, name="a", **fields):
        model = ScriptedModel()
        model.replies = deque(itertools.repeat(reply, 500))
        specs = [
            AtomSpec(f"agentm.extensions.builtin.{each}" if isinstance(each, str) else each)
            for each in atoms
        ]
        return Arm(name, extensions=[*specs, AtomSpec(model)], **fields)

    return arm


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(project, out):
    async def run(tasks, *arms, **settings):
        return await evaluate(tasks, arms, Settings(out=out, cwd=project, **settings))

    return run


@pytest.fixture(scope="session")
def postgres_url():
    with postgres() as (url, _):
        yield url
