"""Medians, ratios and targets, from the results that `--json` writes.

Results hold `runs`: by workload and then by contender, each run's figures. `failures` has a line per failed run.
`decisions` has each run's rate for each case that needs no API server.
"""

import os
import platform
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import psutil
from rich import box
from rich.table import Table

from benchmarks.contenders import Berth
from benchmarks.decisions import DECISIONS, TARGETS
from benchmarks.workloads import CEILING, KUBE, WORKLOADS, Target
from scheduler.sandbox.binaries import kubernetes_version

Results = dict[str, Any]

LABELS = {
    "pods_per_second": "pods/s",
    "last_event_seconds": "to last event, s",
    "cpu_ms_per_pod": "CPU per pod, ms",
    "total_cpu_ms_per_pod": "the same with start-up, ms",
    "peak_mib": "peak memory, MiB",
    "missing_events": "events missing",
    "median_ms": "median, ms",
    "p99_ms": "p99, ms",
    "cpu_ms_per_ending": "CPU per ending, ms",
    "sigterm_seconds": "SIGTERM, s",
    "sigkill_seconds": "SIGKILL, s",
    "first_bind_seconds": "start to first bind, s",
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
    spread = f" ({number(min(values))} to {number(max(values))})" if len(values) > 1 else ""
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
        aim, met = f">= {target.at_least:g}", value is not None and value >= target.at_least
    else:
        aim, met = f"<= {target.at_most:g}", value is not None and value <= (target.at_most or 0)
    if target.versus:
        aim += "x" if target.versus == KUBE else f"x {target.versus}"
    if value is None or any(line.startswith(f"{workload}, ") for line in results["failures"]):
        return f"{aim}: not judged"
    shown = f" ({number(value)}x)" if target.versus not in (None, KUBE) else ""
    return f"{aim}: {'met' if met else 'MISSED'}{shown}"


def table(results: Results) -> Table:
    caption = f"{results['nodes']:,} nodes, {results['pods']:,} pods. {results['machine']}"
    found = Table("workload", "median (range)", box=box.SIMPLE_HEAD, caption=caption)
    for heading in ("Berth", KUBE, "ratio"):
        found.add_column(heading, justify="right")
    found.add_column("target")
    if ceiling := _values(results, CEILING, CEILING, "pods_per_second"):
        found.add_row("ceiling: binding blindly", "pods/s", _with_range(ceiling), end_section=True)
    for name, workload in WORKLOADS.items():
        for index, row in enumerate(_rows(results, name)):
            found.add_row("" if index else workload.title, *row)
        found.add_section()
    return found


def decisions_table(results: Results) -> Table:
    rates = {name: median(runs) for name, runs in results[DECISIONS].items()}
    found = Table("decisions alone", "per CPU second", "target", box=box.SIMPLE_HEAD)
    for name, rate in rates.items():
        verdict = ""
        if name in TARGETS:
            versus, least = TARGETS[name]
            value = rate / rates[versus] if versus else rate
            aim = f'{number(value)}x "{versus}", >= {number(least)}x' if versus else f">= {number(least)}"
            verdict = f"{aim}: {'met' if value >= least else 'MISSED'}"
        found.add_row(name, _with_range(results[DECISIONS][name]), verdict)
    return found


def _rows(results: Results, workload: str) -> Iterator[list[str]]:
    for figure, label in LABELS.items():
        values = [_values(results, workload, contender, figure) for contender in (Berth.name, KUBE)]
        if any(values):
            verdicts = [judge(results, workload, each) for each in WORKLOADS[workload].targets if each.figure == figure]
            yield [label, *map(_with_range, values), number(ratio_of(results, workload, figure)), "\n".join(verdicts)]
