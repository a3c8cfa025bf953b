"""Each way to install gives a command that does the main job, outside the checkout."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support.command import write
from support.server import Server, call

pytestmark = pytest.mark.counterpart  # they need a package index

ROOT = Path(__file__).parents[2]


def sh(*command, cwd, env=None):
    inherited = {name: value for name, value in os.environ.items() if name != "VIRTUAL_ENV"}
    done = subprocess.run(
        command, cwd=cwd, env=inherited | (env or {}), input="", capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def lists_files(command, folder, *options):
    def report(request):
        return request.body["messages"][-1]["content"]

    with Server(call("find", pattern="*.py", path="src"), report) as server:
        return sh(*command, *options, "-p", "list files in src/", cwd=folder, env=server.env())


@pytest.fixture
def clone(tmp_path):
    sh("git", "clone", "-q", ROOT, "clone", cwd=tmp_path)
    return tmp_path / "clone"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip(source, clone, tmp_path, project):
    requirement = f"git+{clone.as_uri()}"
    if source == "wheel":
        sh("uv", "build", "-q", cwd=clone)  # by way of the sdist
        (requirement,) = clone.glob("dist/*.whl")
        tops = {name.split("/")[0] for name in zipfile.ZipFile(requirement).namelist()}
        assert {top for top in tops if not top.endswith(".dist-info")} == {"agentm"}
    sh(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    sh(tmp_path / "venv/bin/pip", "install", "-q", requirement, cwd=tmp_path)
    agentm = tmp_path / "venv/bin/agentm"
    write(project / "src/app.py", "")
    assert "app.py" in lists_files([agentm], project, "-e", "contrib.extensions.todo")
    assert "mcp_demo" in sh(agentm, "list-scenarios", cwd=project)
    assert sh(agentm, "list-extensions", cwd=project).count("-e contrib.extensions.") >= 12


def test_uv(clone):
    sh("uv", "sync", "-q", cwd=clone)
    assert "src/agentm/__main__.py" in lists_files(["uv", "run", "agentm"], clone)
    assert sh("git", "status", "--porcelain", cwd=clone) == ""
