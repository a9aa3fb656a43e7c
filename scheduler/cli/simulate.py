"""`berth simulate`: place pending pods and workloads, and write nothing."""

import logging
import sys
import time
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from scheduler.analysis.queues import queues_report
from scheduler.analysis.scenario import Question, settle
from scheduler.analysis.simulation import Simulation
from scheduler.cli import flags, simulate_report
from scheduler.cli.output import Page, as_json, listed
from scheduler.cli.policy import add_policy_flags
from scheduler.cli.state import State, add_state_flags, load_state
from scheduler.core.messages import counted
from scheduler.documents.text import printable
from scheduler.errors import InputError
from scheduler.manifests.edits import parse_copies
from scheduler.manifests.objects import labels_of
from scheduler.manifests.release_faults import release_faults
from scheduler.manifests.unjudged import Unjudged
from scheduler.manifests.warnings import unsimulated

log = logging.getLogger(__name__)

_QUIET_SECONDS = 0.5
_REDRAW_SECONDS = 0.1


def add_arguments(parser: ArgumentParser) -> None:
    add_state_flags(parser)
    add = parser.add_argument
    add("-n", "--namespace", type=flags.object_name, metavar="NAME", help="for objects in files that name none")
    add("--drain", action="append", default=[], metavar="NODE|SELECTOR", help="cordon and empty nodes; repeatable")
    add(
        "--add-nodes",
        type=flags.flag_type(parse_copies),
        action="append",
        default=[],
        metavar="NAME=COUNT",
        help="copy a node, with NAME=auto as often as is needed; repeatable",
    )
    add("--seed", type=int, default=0, metavar="N", help="decides ties between nodes (default: 0)")
    add("--pool-label", metavar="KEY", help="the node label to show use by (default: a node pool's, or the zone)")
    add("--fail-on-pending", action="store_true", help="exit with status 1 if the release or the drain does harm")
    add("--ignore", action="append", default=[], metavar="NAME", help="a kind or setting to leave unjudged; repeatable")
    flags.add_output_flag(parser, "json has every pod (default: text)")
    add_policy_flags(parser)


def run(args: Namespace) -> int:
    state = load_state(args, quotas=True, namespace=args.namespace)
    _check_release(state, is_gate=args.fail_on_pending)
    for doubt, names in unsimulated(state.files, state.objects):
        log.warning("%s: %s", listed(names, 160), doubt)
    nodes = [obj for obj in state.objects if obj["kind"] == "Node"]
    if args.pool_label and not any(args.pool_label in labels_of(node) for node in nodes):
        raise InputError(f"--pool-label: no node has the label {args.pool_label!r}")

    question = Question(state.objects, state.files, args.drain, args.add_nodes, state.leaders)
    with _progress() as on_step:
        scenario = settle(lambda: state.engine(seed=args.seed), question, on_step)
    if not nodes:
        log.warning("There are no nodes: give them with -f, or read a cluster's with --live")
    if bare := scenario.drain.bare:
        scenario.outcome.warnings.append(
            f"a real drain would lose {counted(len(bare), 'pod')} with no controller, "
            f"simulated here as recreated: {listed(bare, 160)}"
        )
    if args.output == "json":
        for warning in scenario.outcome.warnings:
            log.warning("%s", warning)
        queues = queues_report(scenario.engine)["queues"]
        print(as_json(scenario.as_json() | ({"queues": queues} if queues else {})))
    else:
        simulate_report.report(Page(), scenario, args.pool_label, is_gate=args.fail_on_pending)
    _check_judged([each for each in scenario.unjudged if each.name not in args.ignore], is_gate=args.fail_on_pending)
    return int(args.fail_on_pending and bool(scenario.failures))


def _check_judged(unjudged: list[Unjudged], *, is_gate: bool) -> None:
    """What was not simulated is never a pass."""
    subjects = defaultdict(list)
    for each in unjudged:
        subjects[each.message].append(each.subject)
    for message, names in subjects.items():
        log.warning("%s: %s", listed(names, 160), message)
    if is_gate and unjudged:
        ignore = " ".join(f"--ignore {name}" for name in dict.fromkeys(each.name for each in unjudged))
        raise InputError(printable(f"the result is incomplete; to judge the rest, give {ignore}"))


def _check_release(state: State, *, is_gate: bool) -> None:
    """A gate must not pass a release that it has not seen."""
    empty = (f"{path}: found no Kubernetes objects; did the command that wrote it fail?" for path in state.files.empty)
    for fault in map(printable, (*empty, *release_faults(state.files.objects, state.objects, state.files.replaced))):
        if is_gate:
            raise InputError(fault)
        log.warning("%s", fault)


@contextmanager
def _progress() -> Iterator[Callable[[Simulation], None] | None]:
    """A bar on a terminal's stderr, once the run has gone on for long enough to need one."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False)
    task, due = bar.add_task(""), time.monotonic() + _QUIET_SECONDS

    def on_step(outcome: Simulation) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _REDRAW_SECONDS
            bar.start()
            total, done = len(outcome.pods), len(outcome.placed) + len(outcome.unschedulable)
            bar.update(task, description=f"Placing {counted(total, 'pod')}", total=total, completed=done, refresh=True)

    try:
        yield on_step
    finally:
        if bar.live.is_started:
            bar.stop()
