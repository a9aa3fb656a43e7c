"""Medians, ratios and targets, from the results that `--json` writes.

Results hold `runs`: by workload and then by contender, each run's figures. `decisions` has each run's rate for each
case that needs no API server. `failures` has a line per failed run, and `left_out` one per workload that could not run.
"""

import os
import platform
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from benchmarks.contenders import CONTENDERS, Berth
from benchmarks.decisions import DECISIONS, TARGETS
from benchmarks.workloads import CEILING, KUBE, WORKLOADS, Target
from scheduler.sandbox.binaries import kubernetes_version

Results = dict[str, Any]

RATE = "pods_per_second"
COSTS = {
    "cpu_ms_per_pod": "CPU per pod, ms",
    "total_cpu_ms_per_pod": "With start-up",
    "last_event_seconds": "To the last event, s",
    "peak_mib": "Peak memory, MiB",
}
LABELS = {
    "median_ms": "median, ms",
    "p99_ms": "p99, ms",
    "cpu_ms_per_ending": "CPU per ending, ms",
    "jobs_per_second": "Jobs started per second",
    "last_bind_seconds": "first create to last bind, s",
    "sigterm_seconds": "SIGTERM, s",
    "sigkill_seconds": "SIGKILL, s",
    "first_bind_seconds": "start to first bind, s",
    "peak_mib": "peak memory, MiB",
    "relist_seconds": "relist, s",
    "longest_stall_ms": "longest stall, ms",
    "lease_kept": "Lease kept (1 is yes)",
}


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    cpu = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())
    cores, gib = len(os.sched_getaffinity(0)), psutil.virtual_memory().total / 2**30
    return (
        f"{cores} cores of {cpu}, {gib:.0f} GiB, Python {platform.python_version()}, Kubernetes {kubernetes_version()}"
    )


def _values(results: Results, workload: str, contender: str, figure: str) -> list[float]:
    """The contender may also be the ceiling, or another workload of Berth's."""
    if contender == CEILING:
        workload = CEILING
    elif contender in WORKLOADS:
        workload, contender = contender, Berth.name
    return [run[figure] for run in results["runs"].get(workload, {}).get(contender, []) if figure in run]


def figure_of(results: Results, workload: str, contender: str, figure: str) -> float | None:
    values = _values(results, workload, contender, figure)
    return float(median(values)) if values else None


def _with_range(values: list[float]) -> str:
    spread = f" ({number(min(values))}\N{EN DASH}{number(max(values))})" if len(values) > 1 else ""
    return number(median(values)) + spread if values else ""


def ratio_of(results: Results, workload: str, figure: str, versus: str = KUBE) -> float | None:
    ours, theirs = (figure_of(results, workload, name, figure) for name in (Berth.name, versus))
    return ours / theirs if ours is not None and theirs else None


def number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}"


def judge(results: Results, workload: str, target: Target) -> str:
    if target.versus:
        value = ratio_of(results, workload, target.figure, target.versus)
    else:
        value = figure_of(results, workload, Berth.name, target.figure)
    if target.at_least is not None:
        aim, met = f"≥ {target.at_least:g}", value is not None and value >= target.at_least
    else:
        aim, met = f"≤ {target.at_most:g}", value is not None and value <= (target.at_most or 0)
    if target.versus:
        aim += "x" if target.versus == KUBE else f"x {target.versus}"
    if value is None or any(line.startswith(f"{workload}, ") for line in results["failures"]):
        return f"{aim}: not judged"
    shown = f" ({number(value)}x)" if target.versus not in (None, KUBE) else ""
    return f"{aim}: {_outcome(met)}{shown}"


def tables(results: Results) -> str:
    """Markdown, in the form that docs/performance.md has. What was not run has no row."""
    runs = [name for name in WORKLOADS if name in results["runs"]]
    backlogs = [name for name in runs if any(_values(results, name, who, RATE) for who in CONTENDERS)]
    rates = [_comparison(results, name, RATE, WORKLOADS[name].title) for name in backlogs]
    if ceiling := _values(results, CEILING, CEILING, RATE):
        rates.append(["the ceiling: binding blindly", _with_range(ceiling), "", "", ""])
    others = [
        _comparison(results, name, figure, f"{WORKLOADS[name].title}: {label}")
        for name in runs
        for figure, label in LABELS.items()
        if any(_values(results, name, who, figure) for who in CONTENDERS)
        and (name not in backlogs or (figure not in COSTS and _verdicts(results, name, figure)))
    ]
    compared = ["Berth", KUBE, "Ratio", "Target"]
    parts = [
        _table(["Pods bound per second", *compared], rates),
        _table(["Berth above kube-scheduler", *COSTS.values(), "Target"], [_costs(results, name) for name in backlogs]),
        _table(["Figure", *compared], others),
        _table(["Backlog", "Decisions per second", "Target"], list(_decisions(results))),
        f"{results['nodes']:,} nodes and {results['pods']:,} pods, or a row's own size. {results['machine']}",
        *(f"LEFT OUT {line}" for line in results["left_out"]),
        *(f"FAILED {line}" for line in results["failures"]),
    ]
    return "\n\n".join(filter(None, parts))


def _table(headings: list[str], rows: list[list[str]]) -> str:
    rule = "|---|" + "--:|" * (len(headings) - 2) + "---|"
    lines = [f"| {' | '.join(row)} |" for row in (headings, *rows)]
    return "\n".join([lines[0], rule, *lines[1:]]) if rows else ""


def _verdicts(results: Results, workload: str, figure: str) -> list[str]:
    return [judge(results, workload, each) for each in WORKLOADS[workload].targets if each.figure == figure]


def _comparison(results: Results, workload: str, figure: str, title: str) -> list[str]:
    values = [_with_range(_values(results, workload, who, figure)) for who in CONTENDERS]
    ratio = number(ratio_of(results, workload, figure))
    return [title, *values, ratio, "; ".join(_verdicts(results, workload, figure))]


def _costs(results: Results, workload: str) -> list[str]:
    cells, verdicts = [], []
    for figure, label in COSTS.items():
        values = [_with_range(_values(results, workload, who, figure)) for who in CONTENDERS]
        cells.append("<br>".join(values).removesuffix("<br>"))
        ratio = ratio_of(results, workload, figure)
        shown = f" ({number(ratio)}x)" if ratio else ""
        verdicts += [f"{label.partition(',')[0]} {each}{shown}" for each in _verdicts(results, workload, figure)]
    return [WORKLOADS[workload].title, *cells, "; ".join(verdicts)]


def _decisions(results: Results) -> Iterator[list[str]]:
    rates = {name: median(runs) for name, runs in results[DECISIONS].items()}
    for name, rate in rates.items():
        verdict = ""
        if name in TARGETS:
            versus, least = TARGETS[name]
            value = rate / rates[versus] if versus else rate
            aim = f'{number(value)}x "{versus}"; ≥ {least:.2g}x' if versus else f"≥ {number(least)}"
            verdict = f"{aim}: {_outcome(value >= least)}"
        yield [name, _with_range(results[DECISIONS][name]), verdict]


def _outcome(is_met: bool) -> str:
    return "met" if is_met else "**missed**"
