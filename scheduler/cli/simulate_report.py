"""A simulation for people: the totals, where pods went, how full each pool is, and what stays pending."""

from collections import Counter, defaultdict

import numpy as np

from predicates.devices.usage import use_by_driver
from predicates.model.nodes import ZONE
from predicates.model.pods import Pod
from predicates.model.quantity import format_amount
from predicates.snapshot.cluster import Snapshot
from scheduler.analysis.pools import POOL_LABELS
from scheduler.analysis.queues import queues_report
from scheduler.analysis.scenario import Scenario
from scheduler.analysis.simulation import Simulation
from scheduler.cli.output import Cell, Page, listed, workload_of
from scheduler.cli.queue_table import show_use
from scheduler.core.messages import counted
from scheduler.manifests.objects import describe
from scheduler.manifests.rollouts.base import Rollout

_MOST_ROWS = 20
_MOST_MOVED = 10
_LONGEST_MESSAGE = 600


def report(page: Page, scenario: Scenario, pool_label: str | None, *, is_gate: bool) -> None:
    cluster, outcome = scenario.engine.cluster, scenario.outcome
    pods, preempted = outcome.pods.values(), {pod.key: pod for pod in reversed(outcome.preempted)}
    totals = f"{counted(len(outcome.placed), 'pod')} placed, {len(outcome.unschedulable):,} left pending"
    page.line(f"{totals}, {len(preempted):,} preempted", "bold red" if scenario.unmet else "bold green")
    for name, copies in scenario.added.items():
        page.line(f"Added {counted(copies, 'node')} like {name}.")
    if drained := scenario.drained:
        evicted = counted(len(scenario.drain.evicted), "pod")
        blocked = f" Disruption budgets keep {counted(len(scenario.blocked), 'pod')} there." if scenario.blocked else ""
        page.line(f"Drained {counted(len(drained), 'node')} ({listed(drained)}), evicting {evicted}.{blocked}")
    for warning in outcome.warnings[:_MOST_ROWS]:
        page.line(f"Warning: {warning}", "yellow")
    _rest(page, len(outcome.warnings), "warning")
    _rollouts(page, scenario.rollouts)
    _by_workload(page, cluster, "PLACED", [(pod, outcome.placed[pod.key]) for pod in pods if pod.key in outcome.placed])
    _by_workload(page, cluster, "PREEMPTED", [(pod, pod.node_name) for pod in preempted.values()])
    _use(page, cluster, pool_label)
    show_use(page, (queues := queues_report(scenario.engine)["queues"])[:_MOST_ROWS])
    _rest(page, len(queues), "queue")
    _pending(page, cluster, [pod for pod in pods if pod.key in outcome.unschedulable], outcome)
    _failures(page, scenario, is_gate=is_gate)


def _failures(page: Page, scenario: Scenario, *, is_gate: bool) -> None:
    """Outside a gate, a pod that only stays pending needs no second mention."""
    failures = [each for each in scenario.failures if is_gate or each.reason != "Pending"]
    if failures:
        page.line()
        page.line("FAILURES", "dim")
    elif is_gate and scenario.outcome.unschedulable:
        page.line()
        page.line("What is pending is no part of the change.")
    for each in failures[:_MOST_ROWS]:
        page.line(f"{each.subject}: {each.message}", "red")
    _rest(page, len(failures), "failure")


def _rest(page: Page, total: int, noun: str, shown: int = _MOST_ROWS) -> None:
    if total > shown:
        page.line(f"and {counted(total - shown, f'more {noun}')}", "dim")


def _rollouts(page: Page, rollouts: list[Rollout]) -> None:
    styles = {"stalled": "red", "held": "yellow", "complete": "green"}
    rows: list[list[Cell]] = []
    for each in sorted(rollouts, key=lambda each: list(styles).index(each.state))[:_MOST_ROWS]:
        result = f"held by {each.held_by}" if each.state == "held" else each.state
        updated = f"{each.updated:,} of {each.replicas:,}"
        rows.append([describe(each.workload), updated, f"{len(each.old):,}", (result, styles[each.state])])
    if rows:
        page.line()
        page.table(("ROLLOUT", "UPDATED", "OLD", ""), rows, right={1, 2}, indent=0)
        _rest(page, len(rollouts), "rollout")


def _by_workload(page: Page, cluster: Snapshot, title: str, places: list[tuple[Pod, str]]) -> None:
    workloads: dict[str, Counter[str]] = defaultdict(Counter)
    for pod, node_name in places:
        workloads[workload_of(pod, cluster)][node_name] += 1
    if workloads:
        largest = sorted(workloads.items(), key=lambda item: (-item[1].total(), item[0]))[:_MOST_MOVED]
        page.line()
        rows = [
            (name, f"{nodes.total():,}", listed(sorted(nodes), 32) if len(nodes) < 8 else counted(len(nodes), "node"))
            for name, nodes in largest
        ]
        page.table((title, "PODS", "NODES"), rows, right={1}, indent=0)
        _rest(page, len(workloads), "workload", _MOST_MOVED)


def _use(page: Page, cluster: Snapshot, pool_label: str | None) -> None:
    """Cordoned nodes are left out of the bars, since their room is of no use."""
    present = {key for node in cluster.nodes for key in node.labels}
    keys = [pool_label] if pool_label else [key for key in POOL_LABELS if key in present] or [ZONE]
    pools: dict[str, list[int]] = defaultdict(list)
    for row, node in enumerate(cluster.nodes):
        pools[next((node.labels[key] for key in keys if key in node.labels), "(none)")].append(row)
    table: list[list[Cell]] = []
    for name in sorted(sorted(pools, key=lambda name: -len(pools[name]))[:_MOST_ROWS]):
        usable = [row for row in pools[name] if not cluster.nodes[row].unschedulable]
        size = f"{len(usable):,}" + (f" of {len(pools[name]):,}" if len(usable) < len(pools[name]) else "")
        bars = _bars(page, cluster, usable) or [["" if usable else "cordoned", "", "", ""]]
        table += [["" if index else name, "" if index else size, *bar] for index, bar in enumerate(bars)]
    if table:
        page.line()
        page.table(
            ("ZONE" if keys == [ZONE] else "POOL", "NODES", "", "REQUESTED", "", ""), table, right={1, 4}, indent=0
        )
        _rest(page, len(pools), "smaller pool")


def _bars(page: Page, cluster: Snapshot, usable: list[int]) -> list[list[Cell]]:
    rows, bars = np.array(usable, np.int64), list[list[Cell]]()
    others = {resource for row in usable for resource in cluster.nodes[row].allocatable} - {"cpu", "memory"}
    shares: list[float] = []
    for resource in ("cpu", "memory", *sorted(others)):
        offered = sum(cluster.nodes.allocatable(resource, rows).tolist())
        taken = sum(cluster.load.requested(resource, rows).tolist())
        if not offered:
            continue
        # Pod slots, disk and huge pages earn a line only when they are what runs out first.
        if resource not in others or "/" in resource or taken / offered > max(shares, default=0):
            shares.append(taken / offered)
            grain = -3 if resource == "cpu" and offered >= 100_000 else 0  # Millicores are noise in a large pool.
            amounts = " of ".join(format_amount(resource, round(amount, grain)) for amount in (taken, offered))
            bars.append([resource, page.bar(shares[-1], 16), f"{shares[-1]:.0%}", amounts])
    for driver, (used, devices) in sorted(use_by_driver(cluster, usable).items()):
        bars.append([driver, page.bar(used / devices, 16), f"{used / devices:.0%}", f"{round(used, 1):g} of {devices}"])
    return bars


def _pending(page: Page, cluster: Snapshot, pods: list[Pod], outcome: Simulation) -> None:
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for pod in pods:
        # What preemption found is in the JSON and in `berth explain`; here it would double every message.
        message = outcome.unschedulable[pod.key].summary
        workload = workload_of(pod, cluster) if pod.owner else f"Namespace {pod.namespace}, no controller"
        groups[workload, message].append(pod.name)
    if groups:
        page.line()
        page.line("PENDING", "dim")
    for (workload, message), names in sorted(groups.items(), key=lambda item: (-len(item[1]), item[0]))[:_MOST_ROWS]:
        page.line(f"{workload}: {counted(len(names), 'pod')} ({listed(names)})", "red")
        page.line(message[:_LONGEST_MESSAGE] + ("..." if message[_LONGEST_MESSAGE:] else ""), indent=2)
    _rest(page, len(groups), "workload")
