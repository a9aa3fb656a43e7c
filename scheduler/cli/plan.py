"""`berth plan`: split a workload's replicas over clusters."""

import logging
import re
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from attrs import evolve

from predicates.planner import ANY_TARGET, METHODS
from scheduler.cli import flags
from scheduler.cli.output import Page, as_json
from scheduler.cli.policy import add_policy_flags, load_policy
from scheduler.documents.reading import file_error
from scheduler.errors import InputError
from scheduler.fleet.preference import ReplicaPreference, read_preference
from scheduler.fleet.proposal import Proposal, propose

log = logging.getLogger(__name__)

_HEADERS = ("CLUSTER", "MIN", "MAX", "WEIGHT", "CAPACITY", "CURRENT", "PLAN", "CHANGE", "OVERFLOW")
_LIVE_FLAGS = ("apply", "kubeconfig", "config", "scheduler-name", "plugins-dir", "node-selector")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-f", "--filename", action="append", required=True, metavar="FILE", help="a ReplicaSchedulingPreference, or -")
    flags.add_output_flag(parser)
    add("--method", choices=METHODS, default="even", help="how shares are rounded (default: even)")
    add = parser.add_argument_group("offline").add_argument
    add("--clusters", type=_names, action="extend", metavar="A,B", help="default: those that the preference names")
    add("--current", type=_counts, action="extend", default=[], metavar="A=3,B=1", help="replicas now (default: 0)")
    add("--capacity", type=_counts, action="extend", default=[], metavar="B=10", help="default: no limit")
    add = parser.add_argument_group("live clusters").add_argument
    add("--context", action="append", metavar="NAME", help="a kubeconfig context; repeat it for each cluster")
    add("--kubeconfig", metavar="FILE", help="default: $KUBECONFIG, then ~/.kube/config")
    add("--apply", action="store_true", help="grow, and shrink as far as Ready replicas allow")
    add_policy_flags(parser)


def run(args: Namespace) -> None:
    if len(args.filename) > 1:
        raise InputError("-f is given more than once, but a plan is for one preference")
    if args.context and (args.clusters is not None or args.current or args.capacity):
        raise InputError("--context reads the clusters, so it cannot go with --clusters, --current or --capacity")
    for flag in _LIVE_FLAGS:
        if not args.context and getattr(args, flag.replace("-", "_")):
            raise InputError(f"--{flag} needs a --context for each cluster")
    (_run_live if args.context else _run_offline)(args, read_preference(args.filename[0]))


def _run_offline(args: Namespace, preference: ReplicaPreference) -> None:
    if args.clusters is None and ANY_TARGET in preference.clusters:
        raise InputError(f"the preference has an entry for {ANY_TARGET}, so name the clusters: --clusters or --context")
    clusters = list(preference.clusters) if args.clusters is None else args.clusters
    flags.check_distinct(clusters, "--clusters")
    for flag, pairs in (("--current", args.current), ("--capacity", args.capacity)):
        flags.check_distinct([name for name, _ in pairs], flag)
        if unknown := [name for name, _ in pairs if name not in clusters]:
            raise InputError(f"{flag} names {unknown[0]}, which is not one of the clusters ({', '.join(clusters)})")
    proposal = propose(preference, clusters, dict(args.current), dict(args.capacity), args.method)
    if absent := [name for name in preference.clusters if name != ANY_TARGET and name not in clusters]:
        log.warning("The preference names clusters that were not given: %s", ", ".join(absent))
    if unplaced := preference.total - sum(proposal.plan.replicas.values()):
        log.warning("%d of %d replicas have no place within these weights and limits", unplaced, preference.total)
    _report(preference, proposal, args)


def _run_live(args: Namespace, preference: ReplicaPreference) -> None:
    import asyncio  # Imported late, like the client: an offline plan needs neither, and they are slow to load.

    from scheduler.fleet.federation.inputs import Options
    from scheduler.fleet.federation.preferences import target_of
    from scheduler.fleet.one_pass import OnePass

    flags.check_distinct(args.context, "--context")
    try:
        target = target_of(preference)
    except ValueError as error:
        raise file_error(args.filename[0], str(error)) from None
    one_pass = OnePass(target, preference, load_policy(args), Options(args.method))
    with asyncio.Runner() as runner:
        decision = runner.run(one_pass.plan(args.kubeconfig, args.context))
        plan = evolve(decision.proposal.plan, replicas=decision.wanted)
        _report(preference, evolve(decision.proposal, plan=plan), args)
        if args.apply:
            runner.run(one_pass.apply(decision))


def _report(preference: ReplicaPreference, proposal: Proposal, args: Namespace) -> None:
    replicas, overflow = proposal.plan.replicas, proposal.plan.overflow
    if args.method == "kubefed":
        _warn_of_empty_clusters(preference, proposal)
    if args.output == "json":
        print(as_json({"plan": replicas, "overflow": overflow}))
    else:
        _print_table(preference, proposal)
    sys.stdout.flush()


def _warn_of_empty_clusters(preference: ReplicaPreference, proposal: Proposal) -> None:
    replicas = proposal.plan.replicas
    even = propose(preference, list(replicas), proposal.current, proposal.capacity, "even").plan.replicas
    # With fewer replicas than clusters, the methods may only choose different ones to leave empty.
    if sum(map(bool, even.values())) > sum(map(bool, replicas.values())):
        empty = ", ".join(name for name, count in replicas.items() if even[name] and not count)
        log.warning("KubeFed's method leaves %s empty; --method even would not", empty)


def _print_table(preference: ReplicaPreference, proposal: Proposal) -> None:
    rows = []
    for name, planned in proposal.plan.replicas.items():
        wish = preference.clusters.get(name) or preference.clusters.get(ANY_TARGET)
        limits = (wish.minimum, wish.maximum, wish.weight) if wish else (None, None, None)
        current = proposal.current.get(name, 0)
        change = f"{planned - current:+}" if planned != current else None
        cells = (*limits, proposal.capacity.get(name), current, planned, change, proposal.plan.overflow.get(name))
        rows.append([name, *("-" if cell is None else str(cell) for cell in cells)])
    Page().table(_HEADERS, rows, right=range(1, len(_HEADERS)), indent=0)


def _names(text: str) -> list[str]:
    if not text.isprintable():
        raise ArgumentTypeError(f"{text!r} holds a character that cannot be printed")
    return [name for part in text.split(",") if (name := part.strip())]


def _counts(text: str) -> list[tuple[str, int]]:
    pairs = []
    for part in _names(text):
        if not (match := re.fullmatch(r"(.+?)\s*=\s*([0-9]{1,10})", part)):
            raise ArgumentTypeError(f"{part!r} is not NAME=COUNT, with a whole number from 0 up")
        pairs.append((match[1], int(match[2])))
    return pairs
