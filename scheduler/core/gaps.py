"""What a waiting unit needs of the nodes, and which of those needs the room on one node meets."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

import numpy as np

from predicates.evaluation.pipeline import Verdict
from predicates.model.pods import Pod
from predicates.rules.resources import NodeResourcesFit
from predicates.snapshot.arrays import Ints, Mask, Rows
from predicates.snapshot.cluster import Snapshot
from scheduler.core.queue.needs import HIGHEST, Need, NeedTable

_ANY_NODE = b""  # Any other set of nodes is a bit for each row. A change to a node wakes every group that has one.


def counted_requests(verdict: Verdict) -> dict[str, int]:
    """Return what a node must have free to take the pod, of the resources that some node lists."""
    cluster, nodes = verdict.cluster, verdict.cluster.nodes
    return {
        name: amount
        for result in verdict.filters
        if isinstance(rule := result.stage.rule, NodeResourcesFit)
        for name, amount in rule.needs(result.want)
        if name not in cluster.devices.classes.served and nodes.some_have(name)
    }


def need_on(nodes: Mask | None, amounts: dict[str, int], pod: Pod, passes_below: int) -> Need:
    """Describe a need for so much on one of these nodes, or on any."""
    source = _ANY_NODE if nodes is None else np.packbits(nodes).tobytes()
    seconds = HIGHEST if pod.max_seconds is None else min(pod.max_seconds, HIGHEST)
    return Need(source, amounts, priority=pod.priority, passes_below=passes_below, seconds=seconds)


def met_on(cluster: Snapshot, node_name: str, table: NeedTable, rows: Rows) -> Mask:
    """Return which of these needs the node meets, with its free room and that of the pods which they may evict."""
    row = cluster.nodes.row_of(node_name)
    met = table.with_sources(lambda source: row is not None and _includes(source, row), rows)
    if row is None or not met.any():
        return met
    here, nominees, fields = slice(row, row + 1), cluster.nominees, table.fields
    room: dict[str, Ints] = {str(name): cluster.free(str(name), here) for name in table.amounts}

    def count(pods: Iterable[Pod], sign: int, applies: Mask) -> None:
        if applies.any():
            for name in room:
                amount = sum(1 if name == "pods" else pod.requests.get(name, 0) for pod in pods)
                room[name] = room[name] + applies * (sign * min(amount, HIGHEST))

    for priority, pods in _by_priority(cluster.load.pods_on(row)).items():
        count(pods, 1, fields["evicts_below"][rows] > priority)
    if held := [pod for pod in nominees.on(node_name) if nominees.held_for(pod.uid)]:
        count(held, -1, _barred_by_hold(cluster, table, rows))
    for priority, pods in _by_priority(pod for pod in nominees.on(node_name) if not nominees.held_for(pod.uid)).items():
        count(pods, -1, fields["priority"][rows] <= priority)
    for name, free in room.items():
        met &= table.amounts[name][rows] <= np.maximum(free, 0)
    for resource, totals in table.totals.items():
        if totals[rows][met].any():
            met &= totals[rows] <= _free_in_all(cluster, str(resource), table, rows)
    return met


def _free_in_all(cluster: Snapshot, resource: str, table: NeedTable, rows: Rows) -> Ints | float:
    """Return how much of the resource all nodes have free for each of these needs."""
    everywhere, nominees = cluster.nodes.rows, cluster.nominees
    free = np.maximum(cluster.free(resource, everywhere), 0)
    if nominees.hold is None:
        return float(free.sum(dtype=float))
    held = np.minimum(free, nominees.held_against(nominees.hold.pod, passes_hold=False)[resource][everywhere])
    left: Ints = free.sum(dtype=float) - held.sum(dtype=float) * _barred_by_hold(cluster, table, rows)
    return left


def _barred_by_hold(cluster: Snapshot, table: NeedTable, rows: Rows) -> Mask:
    """Return which of these needs surely cannot use the room that is held for a unit which has waited long."""
    hold = cluster.nominees.hold
    assert hold is not None
    ends_later = table.fields["seconds"][rows] > hold.until - cluster.now
    return ends_later & (table.fields["passes_below"][rows] <= hold.pod.priority)


def _includes(source: Hashable, row: int) -> bool:
    """Return whether a need's source is a set of nodes that has this row."""
    if not isinstance(source, bytes):
        return False
    return source == _ANY_NODE or (row // 8 < len(source) and bool(source[row // 8] & 128 >> row % 8))


def _by_priority(pods: Iterable[Pod]) -> dict[int, list[Pod]]:
    """Sort pods by their priority."""
    found = defaultdict[int, list[Pod]](list)
    for pod in pods:
        found[pod.priority].append(pod)
    return found
