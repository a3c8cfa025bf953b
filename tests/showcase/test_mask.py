from support.command import agentm
from support.server import Server


def test_a_bad_pattern_stops_the_start_and_is_named(project):
    with Server() as server:
        atom = 'contrib.extensions.mask:{"pattern": "("}'
        done = agentm("-e", atom, "-p", "go", cwd=project, env=server.env())
    assert (done.returncode, server.requests) == (2, [])
    assert "mask's pattern is no regular expression" in done.stderr
