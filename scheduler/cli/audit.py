"""`berth audit`: which workloads would lose their majority with one node or zone."""

import logging
from argparse import ArgumentParser, Namespace
from collections import Counter

from scheduler.analysis.audit import Audit, Exposure, GroupAudit, SplitAudit, audit, audit_json, unenforced
from scheduler.analysis.loading import fill, waiting_pods
from scheduler.cli import flags
from scheduler.cli.output import Cell, Page, as_json, listed
from scheduler.cli.state import add_state_flags, check_namespace, load_state
from scheduler.core.messages import counted
from scheduler.errors import InputError
from scheduler.manifests.objects import unready_uids

log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add_state_flags(parser)
    flags.add_namespace_flags(parser, "audit only this namespace", "audit every namespace, which is the default")
    parser.add_argument(
        "--scheduler-name",
        type=flags.object_name,
        action="append",
        metavar="NAME",
        help="a name that Berth serves; repeatable. A policy on any other pod is then a finding",
    )
    parser.add_argument("--fail-on-finding", action="store_true", help="exit with status 1 if there is a finding")
    flags.add_output_flag(parser)


def run(args: Namespace) -> int:
    state = load_state(args)
    engine, objects = state.engine(), state.objects
    fill(engine, objects)
    if not len(engine.cluster.nodes):
        raise InputError("there are no nodes to audit against: give them with -f, or read a cluster's with --live")
    check_namespace(engine, args.namespace)
    pending = waiting_pods(engine, objects)
    report = audit(engine.cluster, pending, unready_uids(objects), args.namespace)
    pods = [pod for pod in (*engine.cluster.placed.values(), *pending) if args.namespace in (None, pod.namespace)]
    if args.scheduler_name:
        report.findings = sorted(report.findings + unenforced(engine.cluster, pods, args.scheduler_name.__contains__))
    else:
        # Partly a guess: Berth may run with no Lease, or be another scheduler's extender.
        served = {name for each in state.leaders.serving for name in each.names} if state.leaders else set()
        for each in unenforced(engine.cluster, pods, lambda name: name in served or "berth" in name):
            log.warning(
                "%s/%s: %s; if Berth serves that name, give --scheduler-name", each.namespace, each.name, each.message
            )
    if args.output == "json":
        print(as_json(audit_json(report)))
    else:
        _show(Page(), report)
    return int(args.fail_on_finding and bool(report.findings))


def _show(page: Page, report: Audit) -> None:
    audited = f"{counted(len(report.groups), 'group')} and {counted(len(report.splits), 'split')}"
    page.line(
        f"{counted(len(report.findings), 'finding')} in {audited}", f"bold {'red' if report.findings else 'green'}"
    )
    for finding in report.findings:
        page.line(f"{finding.namespace}/{finding.name}: {finding.message}", "red", indent=2)
    if report.groups:
        page.line()
        rows = [row for group in report.groups for row in _group_rows(group)]
        page.table(("GROUP", "POLICY", "UP", "LOSING A", "SURVIVES", "MEMBERS"), rows, indent=0)
    if report.splits:
        page.line()
        page.table(("SPLIT", "DRIFT", "BY", "PODS/PLAN"), map(_split_row, report.splits), right={1}, indent=0)


def _group_rows(group: GroupAudit) -> list[list[Cell]]:
    head = [f"{group.namespace}/{group.name}", group.policy or "-", f"{group.up}/{group.replicas}"]
    return [[*(["", "", ""] if index else head), *_cells(each)] for index, each in enumerate(group.exposures)]


def _cells(exposure: Exposure) -> list[Cell]:
    verdict = {True: ("yes", "green"), False: ("no", "red"), None: ("unknown", "dim")}[exposure.survives]
    fullest = [f"{domain}={count}" for domain, count in Counter(exposure.members).most_common()]
    return [exposure.key.rpartition("/")[2], verdict, listed(fullest, 48) or "-"]


def _split_row(split: SplitAudit) -> list[Cell]:
    pools = [f"{pool}={count}/{split.targets[pool]}" for pool, count in split.counts.items()]
    outside = [f"elsewhere={split.outside}/0"] if split.outside else []
    drift = str(split.drift), "red" if split.drift else "green"
    return [f"{split.namespace}/{split.name}", drift, split.topology_key, listed(outside + pools, 160)]
