"""format_fix and its tuner through the command line. The model is scripted."""

import json

import pytest
import yaml

from agentm.shipped import ROOT
from support.command import AGENTM, agentm, write
from support.server import Server, call
from support.terminal import Tty

SHIPPED = ROOT / "contrib/scenarios/format_fix"
OLD = (SHIPPED / "json_repair.py").read_text()
TUNED = ".agentm/scenarios/format_fix"


def edited(old, new):
    assert old in OLD
    return OLD.replace(old, new)


def beginning_with(statement):
    line = "    text = _TOKEN.sub("
    return edited(line, f"    {statement}\n{line}")


BETTER = edited("|,", "|True|False|None|,").replace(
    "else token[0]",
    'else {"True": "true", "False": "false", "None": "null"}.get(token[0], token[0])',
)
WORSE = edited("_mended, _unfenced(text)", "_mended, text")
MEMORISED = beginning_with("""text = text.replace("{'city': 'Lima'}", '{"city": "Lima"}')""")


def fix(project, text, *replies):
    with Server(call("repair_json", text=text), *replies) as server:
        return agentm("-s", "format_fix", cwd=project, stdin=text, env=server.env())


def tune(project, *replies, flags=(), **config):
    """With approval left to --yes. Returns the run and what the model was told of each call."""
    manifest = {
        "extends": "format_fix:tuner",
        "config": {"tuner": {"needs_person": False} | config},
    }
    write(project / "tune.yaml", json.dumps(manifest))
    with Server(*replies, "Done.") as server:
        run = agentm("-s", "tune.yaml", "-y", *flags, "-p", "Go.", cwd=project, env=server.env())
    assert len(server.requests) == (len(replies) + 1 if run.returncode == 0 else 0), run.stderr
    sent = server.requests[-1].body["messages"] if server.requests else []
    return run, [message["content"] for message in sent if message["role"] == "tool"]


def decisions(project):
    return list(map(json.loads, (project / TUNED / "decisions.jsonl").read_text().splitlines()))


def test_the_answer_is_the_tools_own_and_loses_no_digit(project):
    run = fix(project, '```json\r\n{"b": [0.10000000000000000001,], "a": "é,]",}\r\n```')
    assert (run.returncode, run.stdout) == (0, '{"a":"é,]","b":[0.10000000000000000001]}\n')


def test_the_model_mends_what_the_tool_cannot(project):
    run = fix(project, "// note\n{a: 1}", call("repair_json", text='{"a": 1}'))
    assert (run.returncode, run.stdout) == (0, '{"a":1}\n')


@pytest.mark.parametrize("text", ['{"a": 1, "a": 2}', "[NaN]"])
def test_a_run_with_no_repair_fails(project, text):
    run = fix(project, text, "I cannot.")
    assert run.returncode == 1
    assert "unrepaired: I cannot." in run.stderr


def test_only_a_better_rewrite_is_kept_and_the_held_out_tasks_stay_unseen(project, home):
    rewrites = [call("rewrite", source=source) for source in (MEMORISED, BETTER, WORSE)]
    run, told = tune(project, call("study"), *rewrites)

    assert OLD in told[0]
    assert "{'city': 'Lima'}\nThis is still not JSON" in told[0]
    assert [text.partition(":")[0] for text in told[1:]] == ["Rolled back", "Kept", "Rolled back"]
    assert "passes 5 of 12 training" in told[1]  # better there, which is not enough
    made = decisions(project)
    scores = [(each["kept"], each["old_passed"], each["new_passed"]) for each in made]
    assert scores == [(False, 3, 3), (True, 3, 4), (False, 4, 2)]
    assert "3 before, 4 with it" in run.stderr
    assert (project / TUNED / "json_repair.py").read_text() == BETTER
    assert (SHIPPED / "json_repair.py").read_text() == OLD
    assert "3 before, 4 with it" in agentm("trace", cwd=project).stdout
    (log,) = (home / "sessions").iterdir()
    assert log.read_text().count('"topic":"tuning"') == 3
    for task in yaml.safe_load((SHIPPED / "held_out.yaml").read_text()):
        assert not any(task[key] in "".join(told) for key in ("id", "prompt", "expect"))

    assert fix(project, "[True]").stdout == "[true]\n"
    with Server() as server:
        undo = f"/catalog json_repair {made[1]['old']}"
        agentm("-s", "format_fix", "-p", undo, cwd=project, env=server.env())
    assert (project / TUNED / "json_repair.py").read_text() == OLD


def test_a_rewrite_that_breaks_on_a_held_out_task_does_not_quote_it(project):
    source = beginning_with(
        'if "SKU".lower() in text: print(text, flush=True); __import__("os")._exit(3)'
    )
    run, (told,) = tune(project, call("rewrite", source=source))
    assert "K-12" in run.stderr
    assert told.startswith("Rolled back")
    assert "K-12" not in told
    assert (project / TUNED / "json_repair.py").read_text() == OLD


def test_a_rewrite_that_does_not_load_is_explained_and_rolled_back(project):
    _, (told,) = tune(project, call("rewrite", source=f"{OLD}\nimport no_such_module\n"))
    assert told.startswith("Rolled back")
    assert "no_such_module" in told
    assert decisions(project)[0]["new_passed"] is None


def test_an_eval_that_outlasts_its_time_changes_nothing(project):
    run, (told,) = tune(project, call("rewrite", source=BETTER), timeout_seconds=0.01)
    assert "could not be scored" in told
    assert "took over" in run.stderr
    assert not (project / TUNED).exists()


def test_none_of_a_rewrite_runs_until_a_person_approves(project):
    source = f"{BETTER}\nopen({str(project / 'ran')!r}, 'w').close()\n"
    arguments = ["-s", "format_fix:tuner", "-p", "Go."]
    with Server(*[call("rewrite", source=source), "Done."] * 2) as server:
        run = agentm(*arguments, "--yes", cwd=project, env=server.env())
        assert "a person must approve" in run.stderr
        assert not (project / "ran").exists()
        tty = Tty([*AGENTM, *arguments], cwd=project, env=server.env(), rows=60, columns=200)
        try:
            tty.wait("[1] Yes")
            assert "+open(" in tty.text
            assert not (project / "ran").exists()
            tty.send("1\r")
            tty.wait("Kept")
        finally:
            tty.close()
    assert (project / "ran").exists()


@pytest.mark.parametrize(
    ("source", "flags", "reason"),
    [
        ("def (", (), "json_repair.py:1"),
        (f"{OLD}\nimport agentm.evals\n", (), "may not import agentm.evals"),
        (BETTER, ["--no-trust"], "not trusted"),
    ],
    ids=["syntax", "import", "trust"],
)
def test_a_rewrite_is_refused(project, source, flags, reason):
    _, (told,) = tune(project, call("rewrite", source=source), flags=flags)
    assert reason in told
    assert not (project / TUNED).exists()


def test_task_sets_that_overlap_stop_the_start(project):
    run, _ = tune(project, held_out=str(SHIPPED / "train.yaml"))
    assert run.returncode == 2
    assert "also a training task" in run.stderr
