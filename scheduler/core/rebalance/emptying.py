"""The goal `empty`: the pods of a little-used node go to other nodes that are in use."""

from heapq import heapify, heappop, heappush

import numpy as np

from predicates.model.nodes import Node
from predicates.model.pods import Pod, belongs_to_node
from predicates.snapshot.arrays import Ints
from predicates.snapshot.cluster import Snapshot
from scheduler.core.planning.bounds import Sums
from scheduler.core.rebalance.attempts import Attempt
from scheduler.core.rebalance.eligibility import DO_NOT_DISRUPT, workload_key
from scheduler.core.rebalance.measures import device_share, size
from scheduler.core.rebalance.plans import EMPTY, Repair, Unrepaired
from scheduler.core.rebalance.rounds import Round
from scheduler.core.work import MAY_SET_ASIDE, Work, in_one_go

_MAX_USE = 0.5  # No more than this much of a node is restarted to free it. It is also Cluster Autoscaler's threshold.
_KEEP_NODE = ("cluster-autoscaler.kubernetes.io/scale-down-disabled", DO_NOT_DISRUPT)


def keeps_node(pod: Pod) -> bool:
    """Return whether an autoscaler would have to evict the pod in order to remove its node."""
    return not (belongs_to_node(pod) or pod.terminating)


def empty_nodes(round_: Round) -> Work[None]:
    """Move the pods off the little-used nodes, the least used first."""
    cluster = round_.parts.state.cluster
    sums, candidates = Sums(keeps_node, cluster), []
    fixed = Sums(lambda pod: keeps_node(pod) and _is_fixed(pod, round_), cluster)
    for name in [node.name for node in cluster.nodes]:
        if (use := _use(name, cluster)) is not None:
            candidates.append((use, name))
        yield MAY_SET_ASIDE
    heapify(candidates)
    while candidates and not round_.is_over:
        listed, name = heappop(candidates)
        yield from fixed.refresh()
        yield from sums.refresh()
        yield from in_one_go(fixed.refresh())  # Nodes may have come or gone while the other was set aside.
        if name not in round_.backing_off and (use := _use(name, cluster)) is not None:
            if use > listed:  # It has taken pods since.
                heappush(candidates, (use, name))
            elif why := (yield from _empty(name, f"node {name} is {use:.0%} used", sums, fixed, round_)):
                round_.unrepaired.append(Unrepaired(EMPTY, name, f"it is only {use:.0%} used", why))
        yield MAY_SET_ASIDE


def _is_fixed(pod: Pod, round_: Round) -> bool:
    """Return whether the pod will stay on its node, so that the node cannot be emptied."""
    cluster = round_.parts.state.cluster
    row = cluster.nodes.row_of(pod.node_name)
    if row is None or _mark(cluster.nodes[row]):
        return True
    # A workload that has a pod on the move will soon be free again.
    return bool(round_.eligibility.objection(pod)) and workload_key(pod, cluster) not in round_.backing_off


def _mark(node: Node) -> str | None:
    """Return the annotation that tells autoscalers to keep the node, if it has one."""
    return next((key for key in _KEEP_NODE if node.annotations.get(key) == "true"), None)


def _ranks(source: int, sums: Sums, fixed: Sums, cluster: Snapshot) -> Ints:
    """Return the order in which nodes take pods, so that a pod does not go to one that is emptied next.

    The nodes that will stay share the highest rank: those that cannot be emptied, and as many of the fullest others as
    it takes to hold every pod. The rest follow one by one, the fullest first.
    """
    nodes, rows = cluster.nodes, cluster.nodes.rows
    resources = [(sums.of(name, rows), nodes.allocatable(name, rows)) for name in nodes[source].allocatable]
    resources = [(used, has) for used, has in resources if used[source]]
    use = np.zeros(len(nodes))
    for used, has in resources:
        np.maximum(use, used / np.maximum(has, 1), out=use)
    stays = (use > _MAX_USE) | (fixed.of("pods", rows) > 0)
    use[source] = 0
    others = np.flatnonzero(~stays & (use > 0) & ~cluster.emptied_rows())
    others = others[np.argsort(-use[others], kind="stable")]
    needed = 0
    for used, has in resources:
        if (lacking := used.sum(dtype=float) - has[stays].sum(dtype=float)) > 0:
            needed = max(needed, 1 + int(np.searchsorted(has[others].cumsum(dtype=float), lacking)))
    ranks = np.zeros(len(nodes), np.int64)
    ranks[others[needed:]] = -1 - np.arange(len(others[needed:]))
    return ranks


def _use(name: str, cluster: Snapshot) -> float | None:
    """Return the largest fraction of any resource that its pods take. None if it is empty, well used or gone."""
    if (row := cluster.nodes.row_of(name)) is None or not (pods := list(filter(keeps_node, cluster.load.pods_on(row)))):
        return None
    has = cluster.nodes[row].allocatable
    shares = [sum([pod.requests.get(each, 0) for pod in pods]) / amount for each, amount in has.items() if amount]
    use = max(*shares, len(pods) / (has.get("pods") or np.inf), sum(device_share(pod, row, cluster) for pod in pods))
    return use if use <= _MAX_USE else None


def obstacle(name: str, cluster: Snapshot) -> str | None:
    """Say why this node must not be emptied, if it must not."""
    row = cluster.nodes.row_of(name)
    if row is None:
        return "it has gone"
    if mark := _mark(cluster.nodes[row]):
        return f"it is marked {mark}"
    return "room is held on it" if any(pod.uid not in cluster.placed for pod in cluster.nominees.on(name)) else None


def _empty(name: str, reason: str, sums: Sums, fixed: Sums, round_: Round) -> Work[str | None]:
    """Move all of one node's pods to other nodes that are in use, or return why that cannot be done."""
    cluster = round_.parts.state.cluster
    if why := obstacle(name, cluster):
        return why
    row = cluster.nodes.row_of(name)
    assert row is not None
    pods = list(filter(keeps_node, cluster.load.pods_on(row)))
    for pod in pods:
        if why := round_.eligibility.objection(pod):
            return f"{pod.key} {why}"
    in_use = (sums.of("pods", cluster.nodes.rows) > 0) & round_.unemptied()
    ranks = _ranks(row, sums, fixed, cluster)
    with Attempt(round_.parts) as attempt:
        for pod in sorted(pods, key=lambda pod: (-size(pod, row, cluster), pod.key)):
            if why := (yield from attempt.move(pod, among=in_use, packs=True, ranks=ranks)):
                return f"{pod.key} {why}"
        if taker := (yield from round_.waiting.taker(name)):
            return f"{taker.key} would then start on it"
        yield from round_.accept(attempt, Repair(EMPTY, name, reason, tuple(attempt.moves)))
    return None
