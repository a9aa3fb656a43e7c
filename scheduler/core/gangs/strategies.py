"""Ways to place a gang. Giving each member its best node can leave none for the last, where another way would."""

from collections.abc import Callable
from functools import partial

import numpy as np
from attrs import frozen

from predicates.model.pods import Pod
from predicates.model.selectors import label_in
from predicates.snapshot.arrays import Ints, Mask, Rows
from predicates.snapshot.cluster import Snapshot

_MAX_DOMAINS = 4


@frozen
class Strategy:
    order: list[Pod]
    favours: Callable[[Pod, Rows], Mask] | None = None  # Which feasible nodes to choose from, if there are any such.


def strategies(pods: list[Pod], needed: int, cluster: Snapshot) -> list[Strategy]:
    """In the order to try them. Members that are alike and need not be together have only one."""
    order = sorted(pods, key=_hardest_first)
    ways = [Strategy(order)]
    if len({pod.requests for pod in pods}) > 1:
        ways.append(Strategy(order, partial(_tightest, cluster)))
        if len(pods) > needed:  # The large members may be the ones to leave out.
            ways.append(Strategy(order[::-1], partial(_tightest, cluster)))
    for pod in order:
        for term in pod.template.affinity_terms:
            if term.attracts and term.weight is None:
                # The first member picks the domain for all, by the merits of one node.
                key, column = term.topology_key, cluster.nodes.label(term.topology_key)
                roomiest = [str(column.values[code]) for code in _roomiest_domains(cluster, pod, column.codes)]
                return ways + [Strategy(order, partial(_in_domain, cluster, key, name)) for name in roomiest]
    return ways


def _hardest_first(pod: Pod) -> tuple[object, ...]:
    """Small members would otherwise scatter over the only nodes that can take the large ones."""
    requests, preference = pod.requests, pod.template.node_preference
    devices = sum(amount for name, amount in requests.items() if "/" in name)
    confined = bool(pod.claims or preference.required or preference.selector.requirements)
    return -pod.priority, -devices, not confined, -requests.get("cpu", 0), -requests.get("memory", 0)


def _room(cluster: Snapshot, pod: Pod, rows: Rows, *, parts: int = 1) -> Ints:
    """How many copies of the pod each node has resources for, counted in so many parts of a copy."""
    copies = [
        (cluster.nodes.allocatable(name, rows) - cluster.load.requested(name, rows)).clip(0) // max(amount // parts, 1)
        for name, amount in pod.requests.items()
        if amount and name != "pods"
    ]
    slots = cluster.nodes.allocatable("pods", rows) - cluster.load.requested("pods", rows)
    room: Ints = np.minimum.reduce([slots * parts, *copies])
    return room


def _tightest(cluster: Snapshot, pod: Pod, rows: Rows) -> Mask:
    room = _room(cluster, pod, rows, parts=100)
    tightest: Mask = room == room.min()
    return tightest


def _roomiest_domains(cluster: Snapshot, pod: Pod, codes: Ints) -> list[int]:
    rows = cluster.nodes.rows
    room = np.bincount(codes[rows], weights=_room(cluster, pod, rows))
    # Code 0 stands for the nodes without the label.
    return [code for code in np.argsort(-room).tolist() if code and room[code] > 0][:_MAX_DOMAINS]


def _in_domain(cluster: Snapshot, key: str, name: str, _pod: Pod, rows: Rows) -> Mask:
    return cluster.nodes.matching(label_in(key, [name]), rows)
