"""Time other pods while one team, or several, make trouble. The status is 1 if Berth misses a target."""

import argparse
import logging
import sys

from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.contenders import CONTENDERS, Berth
from benchmarks.neighbours.rows import ROWS
from benchmarks.neighbours.run import FULL, PATIENCE_SECONDS, SMALL, Outcome, log, run
from benchmarks.report import describe_machine
from scheduler.errors import BerthError

HEADINGS = ("row", "scheduler", "Lease", "bystander, low", "high", "rate, pods/s", "own pods started", "targets")


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    rows = "\n".join(f"  {name:17}{row.title}" for name, row in ROWS.items())
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.neighbours",
        description=__doc__,
        epilog=f"rows:\n{rows}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help="default: all")
    parser.add_argument("--only", choices=CONTENDERS, help="run one scheduler and not the other")
    parser.add_argument("--small", action="store_true", help="a fiftieth of each count, to try the benchmark itself")
    parser.add_argument("-v", "--verbose", action="store_true", help="log each phase, and the scheduler's process")
    args = parser.parse_args(argv)
    if unknown := [name for name in args.rows if name not in ROWS]:
        parser.error(f"there is no row {unknown[0]!r}; choose from {', '.join(ROWS)}")
    args.runs = [
        (name, scheduler)
        for name in args.rows or ROWS
        for scheduler in ([args.only] if args.only else CONTENDERS)
        if scheduler == Berth.name or not ROWS[name].berth_only
    ]
    if not args.runs:
        parser.error(f"{args.only} has nothing like {', '.join(args.rows)}")
    return args


def cells(outcome: Outcome) -> list[str]:
    waits = (outcome.low_seconds, outcome.high_seconds)
    return [
        "kept" if outcome.lease_kept else "LOST",
        *(f"over {PATIENCE_SECONDS} s" if seconds is None else f"{seconds:.2f} s" for seconds in waits),
        f"{outcome.noisy_rate:.0f} of {outcome.quiet_rate:.0f} ({outcome.noisy_rate / outcome.quiet_rate:.0%})",
        f"{outcome.started} of {outcome.startable} in {outcome.start_seconds:.1f} s",
    ]


def main(argv: list[str] | None = None) -> int:
    args = parse_arguments(argv)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    log.setLevel(logging.DEBUG if args.verbose else logging.INFO)
    table, failures = Table(*HEADINGS, box=box.SIMPLE_HEAD, caption=describe_machine()), []
    for name, scheduler in args.runs:
        try:
            outcome = run(ROWS[name], scheduler, SMALL if args.small else FULL)
        except BerthError as error:
            failures.append(f"FAILED {name}, {scheduler}: {error}")
            log.error("%s", failures[-1])
            continue
        misses = ", ".join(outcome.misses(ROWS[name]))
        if misses and scheduler == Berth.name:
            failures.append(f"MISSED {name}: {misses}")
        row = [name, scheduler, *cells(outcome), f"missed: {misses}" if misses else "met"]
        log.info("%s", " | ".join(row))
        table.add_row(*row)
    Console(width=None if sys.stdout.isatty() else 150, markup=False).print(table)
    for failure in failures:
        print(failure)
    return 1 if failures else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (BerthError, OSError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
