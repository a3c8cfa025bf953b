"""The state machine's rules, against scripted models that try to skip them."""

import pytest

from agentm.core.abi.messages import ToolResult
from support.command import agentm
from support.rca import CASE, CPU, SLOW, offered, submit
from support.server import Server, call

ALWAYS = {"list_tables", "query_sql", "advance", "show_investigation"}


def to(state):
    return call("advance", to=state)


def propose(service="payment", observation="O1"):
    causes = [{"service": service, "fault_kind": "cpu_stress"}]
    return call("propose_hypothesis", text="Busy.", causes=causes, observations=[observation])


def check(purpose, test, service="payment"):
    sql = f"SELECT max(value) {test} FROM abnormal_metrics WHERE service_name = '{service}'"
    sql += " AND metric = 'container.cpu.usage'"
    return call("run_check", hypothesis="H1", purpose=purpose, condition=f"CPU {test}", sql=sql)


SYMPTOM = call("record_symptom", text="Pages are slow.", sql=SLOW)
OBSERVATION = call("record_observation", text="A CPU is busy.", sql=CPU)
SUPPORT, SURVIVE, REFUTE = check("support", "> 1"), check("refute", "< 1"), check("refute", "< 9")
EXPLAIN = call("explain_symptom", hypothesis="H1", symptom="S1", how="It is called.", sql=SLOW)
CONFIRM = call("judge_hypothesis", hypothesis="H1", verdict="confirm", reason="It stood up.")
PROPOSED = [SYMPTOM, to("observe"), OBSERVATION, to("hypothesise"), propose()]
VERIFYING = [*PROPOSED, to("verify")]
TESTS = [SUPPORT, SURVIVE, EXPLAIN, to("judge")]
CONFIRMED = [*VERIFYING, *TESTS, CONFIRM]


def test_an_investigation_goes_through_every_state_and_survives_a_resume(project):
    with Server(*CONFIRMED, to("finalise"), submit()) as server:
        where = {"cwd": project, "env": server.env() | {"AGENTM_RCA_DATA_DIR": str(CASE)}}
        cut_short = agentm("--scenario", "rca_hfsm", "--max-turns", 8, "Why so slow?", **where)
        assert (cut_short.returncode, len(server.requests)) == (1, 8), cut_short.stderr
        done = agentm("--continue", "Go on.", **where)
    assert done.returncode == 0, done.stderr
    assert "## Root cause: payment (`cpu_stress`)" in done.stdout
    tools = [offered(server.requests[turn]) - ALWAYS for turn in (0, 2, 4, 8, 10, 12)]
    assert tools == [
        {"record_symptom"},
        {"record_symptom", "record_observation", "rank_services"},
        {"propose_hypothesis", "rank_services"},
        {"run_check", "explain_symptom"},
        {"judge_hypothesis"},
        {"submit_report"},
    ]


NEW_SYMPTOM = [to("observe"), SYMPTOM, to("hypothesise"), to("verify"), to("judge")]
SHORTCUTS = {
    "you are in intake": [submit()],
    "From intake you can go to: observe": [SYMPTOM, to("finalise")],
    "you need a symptom": [to("observe")],
    "returns no rows": [call("record_symptom", text="Slow.", sql="FROM normal_logs LIMIT 0")],
    "you are in hypothesise": [*PROPOSED[:3], [to("hypothesise"), OBSERVATION]],
    "no observation 'O7'": [*PROPOSED[:4], propose(observation="O7")],
    "no service 'billing'": [*PROPOSED[:4], propose("billing")],
    "not NULL": [*VERIFYING, check("refute", "< 1", "paymnet")],
    "with this query already": [*VERIFYING, check("support", "< 1"), SURVIVE],
    "without a failed attempt to refute it": [*VERIFYING, SUPPORT, EXPLAIN, to("judge"), CONFIRM],
    "without a supporting check": [*VERIFYING, *TESTS[1:], CONFIRM],
    "without an explanation of S1": [*VERIFYING, SUPPORT, SURVIVE, to("judge"), CONFIRM],
    "H1 is refuted": [*VERIFYING, *TESTS[:3], REFUTE, to("judge"), CONFIRM],
    "Cite a newer observation": [*VERIFYING, REFUTE, to("hypothesise"), propose()],
    "you need a confirmed hypothesis": [*CONFIRMED, *NEW_SYMPTOM, to("finalise")],
    "reject H2": [*PROPOSED, propose("cart"), to("verify"), *TESTS, CONFIRM, to("finalise")],
    "confirmed: cpu_stress in payment": [*CONFIRMED, to("finalise"), submit(service="cart")],
}


@pytest.fixture
def results_of(start, monkeypatch):
    monkeypatch.setenv("AGENTM_RCA_DATA_DIR", str(CASE))

    async def results_of(script):
        session = await start(script=[*script, *["I give up."] * 6], scenario="rca_hfsm")
        run = await session.prompt("Why so slow?")
        assert run.reason == "no_report"
        return [message for message in run.messages if isinstance(message, ToolResult)]

    return results_of


@pytest.mark.parametrize("refusal", SHORTCUTS)
async def test_a_shortcut_is_refused(results_of, refusal):
    *before, last = await results_of(SHORTCUTS[refusal])
    assert [result.text for result in before if result.is_error] == []
    assert last.is_error and refusal in last.text


async def test_a_refuted_cause_comes_back_with_a_newer_observation(results_of):
    again = [to("observe"), OBSERVATION, to("hypothesise"), propose(observation="O2")]
    *_, last = await results_of([*VERIFYING, REFUTE, *again, call("show_investigation")])
    assert "H1 [refuted]" in last.text and "H2 [open] cpu_stress in payment, from O2" in last.text
