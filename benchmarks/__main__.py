"""Run Berth and the real kube-scheduler in turn, each on a fresh control plane, and compare them."""

import argparse
import compileall
import json
import logging
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.chart import chart
from benchmarks.clusters import REPLICA_SETS, ZONES, Size
from benchmarks.contenders import CONTENDERS, Berth
from benchmarks.decisions import DECISIONS, measure
from benchmarks.operators import program
from benchmarks.report import Results, describe_machine, number, tables
from benchmarks.states import States
from benchmarks.throughput import Figures, bind_blindly
from benchmarks.workloads import CEILING, WORKLOADS
from scheduler.errors import BerthError
from scheduler.sandbox import Sandbox

log = logging.getLogger("benchmarks")

NAMES = [DECISIONS, CEILING, *WORKLOADS]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"{', '.join(NAMES)} (default: all)")
    parser.add_argument("--runs", type=int, default=3, help="runs to take the median of; scale runs once (default: 3)")
    parser.add_argument("--nodes", type=int, default=5000, help="default: 5000")
    parser.add_argument("--pods", type=int, default=3000, help="the pods that are timed (default: 3000)")
    parser.add_argument("--only", choices=CONTENDERS, help="run one scheduler and not the other")
    parser.add_argument("--states", type=Path, metavar="DIR", help="keep the loaded clusters here, and reuse them")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every run's figures")
    parser.add_argument("--svg", type=Path, metavar="FILE", help="write a bar chart")
    args = parser.parse_args()
    if sys.platform != "linux":
        parser.error("the benchmark reads peak memory from /proc, so it needs Linux")
    if unknown := [name for name in args.workloads if name not in NAMES]:
        parser.error(f"there is no workload {unknown[0]!r}; choose from {', '.join(NAMES)}")
    for flag, least in {"runs": 1, "nodes": ZONES, "pods": 2}.items():
        if getattr(args, flag) < least:
            parser.error(f"--{flag} is {getattr(args, flag)}; give {least} or more")
    if args.pods > REPLICA_SETS * args.nodes:
        parser.error(f"{args.pods} pods do not fit {args.nodes} nodes; give at most {REPLICA_SETS} pods a node")
    for path in filter(None, (args.json, args.svg, args.states)):
        if not path.parent.is_dir():
            parser.error(f"cannot write {path}: there is no directory {path.parent}")
    return args


def left_out(args: argparse.Namespace) -> dict[str, str]:
    """Return why each workload that needs Kueue cannot be run. One that was asked for by name is an error."""
    names = [name for name, each in WORKLOADS.items() if each.beside_kueue and name in (args.workloads or NAMES)]
    try:
        if names and args.only != Berth.name:
            program("kueue")
            program("kueue.yaml")
    except BerthError as error:
        if args.workloads:
            raise
        return dict.fromkeys(names, str(error))
    return {}


def plan(args: argparse.Namespace, names: list[str]) -> Iterator[tuple[str, str, Callable[[Sandbox, Size], Figures]]]:
    """Every run: its workload, its contender, and how to make it.

    Whatever is compared runs close together in each round, so that drift in the machine's speed hits all alike.
    """
    for round_number in range(args.runs):
        for name in names:
            if name == CEILING:
                yield CEILING, CEILING, bind_blindly
            elif name != DECISIONS and (WORKLOADS[name].repeats or round_number == 0):
                for contender in [args.only] if args.only else CONTENDERS:
                    if contender == Berth.name or not WORKLOADS[name].berth_only:
                        yield name, contender, partial(WORKLOADS[name].run, CONTENDERS[contender])


def main() -> int:
    args = parse_arguments()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    for package in ("scheduler", "predicates", "leaderelection"):  # As pip does, or a start would be timed compiling.
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)
    size, reasons = Size(args.nodes, args.pods), left_out(args)
    names = [name for name in args.workloads or NAMES if name not in reasons]
    for name, reason in reasons.items():
        log.warning("leaving out %s: %s", name, reason)
    results: Results = {
        "nodes": size.nodes,
        "pods": size.pods,
        "machine": describe_machine(),
        "runs": {},
        DECISIONS: measure(size, args.runs) if DECISIONS in names else {},
        "failures": [],
        "left_out": [f"{name}: {reason}" for name, reason in reasons.items()],
    }
    with tempfile.TemporaryDirectory(prefix="berth-benchmark-") as scratch:
        directory = args.states or Path(scratch)
        directory.mkdir(exist_ok=True)
        states = States(directory, size)
        for name, contender, run in plan(args, names):
            with states.fresh("plain" if name == CEILING else name) as box:
                try:
                    figures = run(box, size if name == CEILING else WORKLOADS[name].sized(size))
                except BerthError as error:
                    log.error("%s, %s FAILED: %s", name, contender, error)
                    results["failures"].append(f"{name}, {contender}: {error}")
                else:
                    log.info("%s, %s: %s", name, contender, ", ".join(f"{k} {number(v)}" for k, v in figures.items()))
                    results["runs"].setdefault(name, {}).setdefault(contender, []).append(figures)
            if args.json:  # After each run, so that an interrupted benchmark keeps what it has.
                args.json.write_text(json.dumps(results, indent=1) + "\n")
    if args.json:
        args.json.write_text(json.dumps(results, indent=1) + "\n")
    if args.svg:
        args.svg.write_text(chart(results))
    print(tables(results))
    return 1 if results["failures"] else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (BerthError, OSError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
