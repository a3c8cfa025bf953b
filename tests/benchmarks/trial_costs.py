"""What one trial costs in CPU, memory, bytes and rows, locally and on Temporal. Linux only.

An argument sets the number of trials.
A trial is `local` against a scripted server that answers at once: ten turns, of which six read a
4 KB file and three write one. The first 20 trials are a warm-up, whose costs are left out.
"""

import json
import os
import random
import resource
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean

from support.cluster import postgres, query, temporal, worker
from support.command import AGENTM, write
from support.counterparts import program
from support.server import Server, call

WARM_UP, JOBS = 20, 16
HISTORY = ("historyLength", "historySizeBytes")
SOURCE = Path(subprocess.__file__).read_text()  # it compresses as real code does


def text():
    start = random.randrange(len(SOURCE) - 4_000)
    return SOURCE[start : start + 4_000]


def agent(request):
    done = sum(message["role"] == "tool" for message in request.body["messages"])
    if done == 9:
        return "done"
    if done % 3 == 2:
        return call("write", path=f"new{done}.py", content=text())
    return call("read", path=f"{done}.py")


def evaluate(project, env, out, trials, *arguments):
    """The CPU seconds of the command and its processes."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [*AGENTM, "eval", "tasks.jsonl", "--out", out, "--repeats", str(trials), *arguments]
    options = {"cwd": project, "env": os.environ | env, "capture_output": True, "check": True}
    subprocess.run([*command, "--jobs", str(JOBS)], **options)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def cpu(pid):
    """Of a process and its children, ended or not."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK") + sum(map(cpu, children))


def peak_megabytes(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1e3


def database(url):
    (row,) = query(
        url,
        "SELECT count(*), pg_total_relation_size('agentm_entries')"
        " + pg_total_relation_size('agentm_sessions'), pg_current_wal_lsn() - '0/0'"
        " FROM agentm_entries",
    )
    rows, size, wal = map(float, row)
    return {"entries": rows, "tables, KB": size / 1e3, "WAL, KB": wal / 1e3}


def history(address, out):
    session = json.loads((out / "results.jsonl").read_text().splitlines()[0])["session"]
    command = [program("temporal"), "workflow", "describe", "--address", address, "-o", "json"]
    about = json.loads(subprocess.check_output([*command, "-w", f"agentm-trial-{session}"]))
    return {key: float(about["workflowExecutionInfo"][key]) for key in HISTORY}


def locally(project, env, trials):
    start = evaluate(project, env, "warm", WARM_UP)
    seconds = evaluate(project, env, "local", WARM_UP + trials) - start
    paths = list((project / "local").rglob("*"))
    results = map(json.loads, (project / "local/results.jsonl").read_text().splitlines())
    return {
        "tokens sent, at four bytes each": fmean(row["usage"]["input"] for row in results),
        "CPU, ms": seconds * 1e3 / trials,
        "files and folders": len(paths) / (WARM_UP + trials),
        "on disk, KB": sum(path.stat().st_blocks for path in paths) * 0.512 / (WARM_UP + trials),
    }


def on_temporal(project, env, trials):
    with ExitStack() as stack:
        url, postgres_server = stack.enter_context(postgres())
        address, temporal_server = stack.enter_context(temporal())
        env = env | {"TEMPORAL_ADDRESS": address, "AGENTM_POSTGRES_URL": url}
        only = stack.enter_context(worker(project, env, "--jobs", JOBS))
        processes = {"worker": only, "PostgreSQL": postgres_server, "Temporal": temporal_server}

        def counters():
            spent = {f"CPU of {name}, ms": cpu(each.pid) * 1e3 for name, each in processes.items()}
            return spent | database(url)

        start = evaluate(project, env, "warm-temporal", WARM_UP, "--engine", "temporal")
        before = counters()
        seconds = evaluate(project, env, "temporal", WARM_UP + trials, "--engine", "temporal")
        each = {key: (now - before[key]) / (WARM_UP + trials) for key, now in counters().items()}
        each["CPU of eval, ms"] = (seconds - start) * 1e3 / trials
        each[f"worker's peak with {JOBS} jobs, MB"] = peak_megabytes(only.pid)
        return each | history(address, project / "temporal")


def main(trials=200):
    with tempfile.TemporaryDirectory() as name, Server(*[agent] * 30 * (trials + 50)) as server:
        project = Path(name)
        for number in (0, 1, 3, 4, 6, 7):
            write(project / f"seed/{number}.py", text())
        task = {"id": "t", "prompt": "Go.", "files": "seed", "expect": "done"}
        write(project / "tasks.jsonl", json.dumps(task))
        env = server.env() | {"AGENTM_HOME": str(project / "home")}
        for measure in (locally, on_temporal):
            print(f"A trial {measure.__name__.replace('_', ' ')}:")
            for label, value in measure(project, env, trials).items():
                print(f"  {label:36}{value:10,.1f}")
            server.requests.clear()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
