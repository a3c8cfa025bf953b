"""Times agentm beside its peers. docs/performance.md has the method."""

import argparse
import json
import os
import platform
import statistics
import sys
import tempfile
from pathlib import Path

import report
from contenders import CACHE, CONTENDERS
from measure import measure, serving
from replies import WIRES
from workloads import WORKLOADS, write_files


def parse_options():
    parser = argparse.ArgumentParser("python tests/benchmarks/compare", description=__doc__)
    add = parser.add_argument
    add("-c", "--contenders", nargs="+", choices=CONTENDERS)
    add("-w", "--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    add("--wires", nargs="+", choices=WIRES, default=WIRES)
    add("-n", "--repeats", type=int, default=5)
    add("--chunked", action="store_true", help="send each event as an HTTP chunk of its own")
    add("--here", action="store_true", help="run agentm and bare in this environment, not a wheel")
    add("--profile", type=Path, metavar="FILE", help="save a cProfile of agentm's last run")
    add("--out", type=Path, default=CACHE / "results", help="for results.json and results.svg")
    return parser.parse_args()


def entrants(options, workload, wire):
    return [
        name
        for name in options.contenders or workload.only or CONTENDERS
        if wire in CONTENDERS[name].wires and (workload.sessions == 1 or CONTENDERS[name].crowds)
    ]


def heat(names, wire, workload, repeats, project, chunked):
    """Each contender's runs. They take turns, so that a busy spell falls on all alike."""
    runs = {name: [] for name in names}
    with serving(wire, workload, chunked) as server:
        for name in names * repeats:
            try:
                if name in runs:
                    runs[name].append(measure(CONTENDERS[name], wire, workload, server, project))
            except RuntimeError as error:
                print(f"{name} failed on {wire}: {error}", file=sys.stderr)
                del runs[name]
    return runs


def compare(options, project):
    """Yields a row for each workload, wire and contender; one that failed has no runs."""
    warm = set()
    for title in options.workloads:
        workload = WORKLOADS[title]
        for wire in options.wires:
            names = entrants(options, workload, wire)
            print(f"{title}, {wire}: {', '.join(names)}", file=sys.stderr)
            if cold := [name for name in names if (name, wire) not in warm]:
                heat(cold, wire, WORKLOADS["start"], 1, project, options.chunked)
                warm.update((name, wire) for name in cold)
            results = heat(names, wire, workload, options.repeats, project, options.chunked)
            for name in names:
                runs = results.get(name, [])
                keys = runs[0] if runs else ()
                medians = {key: statistics.median(run[key] for run in runs) for key in keys}
                yield {"workload": title, "wire": wire, "contender": name, **medians, "runs": runs}


def main():
    options = parse_options()
    workloads = [WORKLOADS[title] for title in options.workloads]
    names = {
        n for each in workloads for wire in options.wires for n in entrants(options, each, wire)
    }
    CACHE.mkdir(parents=True, exist_ok=True)
    for name in names:
        CONTENDERS[name].install(options.here)
    if options.profile:
        CONTENDERS["agentm"].options = ("-m", "cProfile", "-o", options.profile.absolute())
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:  # /tmp may be memory, where sync is free
        write_files(project := Path(folder, "project"), max(each.turns for each in workloads))
        rows = list(compare(options, project))

    good = [row for row in rows if row["runs"]]
    about = {
        "platform": platform.platform(),
        "cores": os.cpu_count(),
        "python": platform.python_version(),
        "versions": {name: CONTENDERS[name].version for name in sorted(names)},
        "options": sys.argv[1:],
    }
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "results.json").write_text(json.dumps(about | {"rows": rows}, indent=1) + "\n")
    (options.out / "results.svg").write_text(report.plot(good))
    print(report.figures(good), report.goals(good), sep="\n\n")
    print(f"Saved in {options.out}", file=sys.stderr)
    if len(good) < len(rows):
        sys.exit(f"{len(rows) - len(good)} of {len(rows)} rows failed, and are left out.")


main()
