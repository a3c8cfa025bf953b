"""The shipped rca cases, and a true report on the first."""

from pathlib import Path

from agentm.testing import call

SCENARIO = Path(__file__).parents[2] / "contrib/scenarios/rca"
CASE = SCENARIO / "cases/1"
CPU = "SELECT max(value) AS cpu FROM abnormal_metrics WHERE metric = 'container.cpu.usage'"
SLOW = "SELECT service_name, median(duration) AS ns FROM abnormal_traces GROUP BY 1 ORDER BY 1"


def report(service="payment", fault_kind="cpu_stress", sql=CPU):
    cause = {"service": service, "fault_kind": fault_kind}
    spread = {"from": "payment", "to": "checkout"}
    return {
        "root_causes": [cause | {"evidence": [{"kind": "metric", "sql": sql, "claim": "Busy."}]}],
        "propagation": [spread | {"evidence": [{"kind": "trace", "sql": SLOW, "claim": "Slow."}]}],
    }


def submit(**changes):
    return call("submit_report", **report(**changes))


def offered(request):
    return {tool["function"]["name"] for tool in request.body.get("tools", ())}
