"""The goal `empty`: the pods of a little-used node go to other nodes that are in use."""

import numpy as np

from predicates.model.pods import Pod
from predicates.snapshot.cluster import Snapshot
from scheduler.core.actions import MAY_SET_ASIDE, Work
from scheduler.core.rebalance.attempts import Attempt
from scheduler.core.rebalance.eligibility import DO_NOT_DISRUPT
from scheduler.core.rebalance.plans import EMPTY, Repair, Unmended
from scheduler.core.rebalance.rounds import Round
from scheduler.core.rebalance.sizes import Sums, device_share, size

_MAX_USE = 0.5  # No more than this much of a node is restarted to free it. It is also Cluster Autoscaler's threshold.
_KEEP_NODE = ("cluster-autoscaler.kubernetes.io/scale-down-disabled", DO_NOT_DISRUPT)


def keeps_node(pod: Pod) -> bool:
    """Whether an autoscaler would have to evict the pod in order to remove its node."""
    is_fixture = (
        pod.owner and pod.owner.kind in ("DaemonSet", "Node")
    ) or "kubernetes.io/config.mirror" in pod.annotations
    return not (is_fixture or pod.terminating)


def empty_nodes(turn: Round) -> Work[None]:
    cluster = turn.parts.state.cluster
    sums, candidates = Sums(keeps_node, cluster), []
    for name in [node.name for node in cluster.nodes]:
        if (use := _use(name, cluster)) is not None:
            candidates.append((use, name))
        yield MAY_SET_ASIDE
    for _, name in sorted(candidates):
        if turn.is_over:
            return
        yield from sums.refresh()
        if name not in turn.resting and (use := _use(name, cluster)) is not None:
            reason = f"node {name} is {use:.0%} used"
            if why := (yield from _empty(name, reason, sums, turn)):
                turn.unmended.append(Unmended(EMPTY, name, f"it is only {use:.0%} used", why))
        yield MAY_SET_ASIDE


def _use(name: str, cluster: Snapshot) -> float | None:
    """The largest fraction of any resource that its pods take. None if it is empty, well used or gone."""
    if (row := cluster.nodes.row_of(name)) is None or not (pods := list(filter(keeps_node, cluster.load.pods_on(row)))):
        return None
    has = cluster.nodes[row].allocatable
    shares = [sum([pod.requests.get(each, 0) for pod in pods]) / amount for each, amount in has.items() if amount]
    use = max(*shares, len(pods) / (has.get("pods") or np.inf), sum(device_share(pod, row, cluster) for pod in pods))
    return use if use <= _MAX_USE else None


def obstacle(name: str, cluster: Snapshot) -> str | None:
    row = cluster.nodes.row_of(name)
    if row is None:
        return "it has gone"
    if mark := next((key for key in _KEEP_NODE if cluster.nodes[row].annotations.get(key) == "true"), None):
        return f"it is marked {mark}"
    return "room is held on it" if any(pod.uid not in cluster.placed for pod in cluster.nominees.on(name)) else None


def _empty(name: str, reason: str, sums: Sums, turn: Round) -> Work[str | None]:
    cluster = turn.parts.state.cluster
    if why := obstacle(name, cluster):
        return why
    row = cluster.nodes.row_of(name)
    assert row is not None
    pods = list(filter(keeps_node, cluster.load.pods_on(row)))
    for pod in pods:
        if why := turn.eligibility.objection(pod):
            return f"{pod.key} {why}"
    in_use = (sums.of("pods", cluster.nodes.rows) > 0) & turn.unemptied()
    with Attempt(turn.parts) as attempt:
        for pod in sorted(pods, key=lambda pod: (-size(pod, row, cluster), pod.key)):
            if why := (yield from attempt.move(pod, among=in_use, packs=True)):
                return f"{pod.key} {why}"
        if taker := (yield from turn.backlog.taker(name)):
            return f"{taker.key} would then start on it"
        yield from turn.accept(attempt, Repair(EMPTY, name, reason, tuple(attempt.moves)))
    return None
