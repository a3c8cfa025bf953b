"""The command line against a store that is not files."""

import re
import shlex

import pytest

from support.atoms import write_scenario
from support.cluster import postgres
from support.command import agentm
from support.server import Server, call

pytestmark = pytest.mark.counterpart

STORE = "agentm.extensions.builtin.postgres_store"


@pytest.mark.parametrize("stack", ["-s shared", f"-s bare -e {STORE}"])
def test_a_session_in_postgresql_resumes_as_its_hint_says(stack, project, home, tmp_path):
    manifest = "extends: local\nremove: [session_store]\nextensions: [postgres_store]"
    write_scenario(home, "shared", manifest)
    write_scenario(home, "bare", "extensions: [tool_ls, tool_write]")
    with postgres() as (url, _), Server(call("ls"), "Finished") as server:
        env = server.env() | {"AGENTM_POSTGRES_URL": url}
        flags = (*stack.split(), "--max-turns", "1", "--read-only")
        stopped = agentm("go", *flags, cwd=project, env=env)
        hint = shlex.split(re.search("To go on: agentm (.*)", stopped.stderr)[1])
        done = agentm(*hint, cwd=tmp_path, env=env)
        assert done.stdout == "Finished\n", done.stderr
        assert server.requests[1].body["tools"] == server.requests[0].body["tools"]
        assert f"Resuming in {project}" in done.stderr
        for words, message in (("-r nothing", "has no session"), ("-c", "--resume ID")):
            refused = agentm(*stack.split(), *words.split(), cwd=project, env=env)
            assert (refused.returncode, message in refused.stderr) == (2, True)
    assert not (home / "sessions").exists()
