"""`berth/split`: the replica planner, applied over the values of a node label."""

from bisect import bisect_left
from collections import Counter
from functools import lru_cache

import numpy as np
import orjson
from attrs import frozen

from predicates.groups.peers import GROUP, REPLICAS, desired_replicas, is_label_key
from predicates.model.duration import parse_duration
from predicates.model.pods import Pod
from predicates.model.selectors import equal_to, label_in
from predicates.model.sharing import FrozenMap, remembered
from predicates.planner import ANY_TARGET, Preference, parse_preferences, plan
from predicates.rule import Note, Reason, Refusals, Rule
from predicates.snapshot.arrays import Mask, Rows
from predicates.snapshot.changes import Change
from predicates.snapshot.cluster import Snapshot
from predicates.snapshot.nodes import NodeTable
from predicates.snapshot.pods import OWNER, PodQuery

SPLIT = "berth/split"
DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"

_FIELDS = ("topologyKey", "pools", "spillAfter")
_NEVER = 2**24  # The rank of a replica that no total would put in its pool.
_LOOK_BACK = 64


@frozen(cache_hash=True)
class Split:
    topology_key: str
    pools: FrozenMap[Preference]
    spill_after: float


@frozen(cache_hash=True)
class SplitShare:
    split: Split
    total: int
    peers: PodQuery
    nominee_uid: str  # The pod's own, if it is nominated, so that it does not count itself.
    spills_at: float | None  # None once it may spill.


@lru_cache(maxsize=1024)
def parse_split(text: str) -> Split | Reason:
    try:
        try:
            raw = orjson.loads(text)
        except orjson.JSONDecodeError as error:
            raise ValueError(f"it is not JSON ({error})") from error
        if not isinstance(raw, dict):
            raise ValueError("it must be a JSON object with topologyKey and pools")
        for key in raw:
            if key not in _FIELDS:
                raise ValueError(f"{key!r} is not one of {', '.join(_FIELDS)}")
        if not is_label_key(raw.get("topologyKey")):
            raise ValueError(f"topologyKey must be a node label's key, not {raw.get('topologyKey')!r}")
        pools = parse_preferences(raw.get("pools"), "pools")
        try:
            wait = parse_duration(str(raw.get("spillAfter", 0)))
        except ValueError as error:
            raise ValueError(f"spillAfter: {error}") from error
        if wait < 0:
            raise ValueError("spillAfter must not be negative")
    except ValueError as error:
        return Reason(f"annotation {SPLIT} is wrong: {str(error)[:300]}")
    return Split(raw["topologyKey"], pools, wait)


class PoolCounts:
    """How many of a revision's pods each pool has, and how many it should have."""

    def __init__(self, share: SplitShare, cluster: Snapshot, *, incoming: int = 1) -> None:
        nodes, self._pools = cluster.nodes, share.split.pools
        self.column = column = nodes.label(share.split.topology_key)
        names = self._pools.keys() - {ANY_TARGET}
        if ANY_TARGET in self._pools:
            names |= {str(column.values[code]) for code in np.unique(column.codes[nodes.rows]).tolist() if code}
        self.names = tuple(sorted(names))
        by_code = cluster.pods.count(share.peers).per_domain(column).copy()
        for nominee in cluster.nominees.matching(share.peers, share.nominee_uid):
            if nominee.uid not in cluster.pods and (row := nodes.row_of(nominee.node_name)) is not None:
                by_code[column.codes[row]] += 1
        self.counts = {name: int(by_code[column.code_of[name]]) if name in column.code_of else 0 for name in self.names}
        placed = sum(self.counts.values())
        # A surge, or a scale-up that we have not seen yet, brings more pods than the workload says.
        self.unplaced = max(share.total - placed, incoming)
        self.targets = _targets(self._pools, self.names, placed + self.unplaced)

    def preference(self, name: str) -> Preference:
        return self._pools.get(name) or self._pools[ANY_TARGET]

    def rank(self, name: str, position: int) -> int:
        return _rank(self._pools, self.names, name, position)

    def costs(self, name: str, replicas: int) -> tuple[str, ...]:
        """The deletion costs of a pool's replicas in turn, at least so many. Rounding up lets one answer serve many."""
        return _costs(self._pools, self.names, name, 1 << (replicas - 1).bit_length())


class PoolSplit(Rule[SplitShare]):
    reads = Change.ALL_NODES | Change.ALL_PODS | Change.WORKLOADS

    def want(self, pod: Pod, cluster: Snapshot) -> SplitShare | Reason | None:
        if SPLIT not in pod.annotations:
            return None
        split, total = parse_split(pod.annotations[SPLIT]), desired_replicas(pod, cluster)
        if isinstance(split, Reason):
            return split
        if isinstance(total, Reason):
            return total
        if GROUP in pod.labels and REPLICAS in pod.annotations and not cluster.workloads.find(pod.namespace, pod.owner):
            selector = equal_to({GROUP: pod.labels[GROUP]})
        elif pod.owner:
            selector = label_in(OWNER, [pod.owner.uid])
        else:
            return Reason(
                f"pod has {SPLIT} but no controller, so it needs the label {GROUP} and the annotation {REPLICAS}"
            )
        if total is None:
            return Reason(f"the number of replicas is unknown, and {SPLIT} needs it: set the annotation {REPLICAS}")
        spills_at = (pod.created or 0) + split.spill_after
        return SplitShare(
            split,
            total,
            PodQuery(frozenset({pod.namespace}), selector, live_only=True),
            pod.uid if cluster.nominees.node_of(pod.uid) else "",
            spills_at if split.spill_after and cluster.now < spills_at else None,
        )

    def filter(self, want: SplitShare, cluster: Snapshot, rows: Rows) -> Refusals:
        pools, key = PoolCounts(want, cluster), want.split.topology_key
        owed = {name: pools.preference(name).minimum - count for name, count in pools.counts.items()}
        owed = {name: count for name, count in owed.items() if count > 0}
        refusals = {
            Reason(f"node(s) were in no {key} of {SPLIT}"): ~cluster.nodes.matching(label_in(key, pools.names), rows)
        }
        for name, count in pools.counts.items():
            maximum, target = pools.preference(name).maximum, pools.targets[name]
            if maximum is not None and count >= maximum:
                why = f"which has its maxReplicas of {maximum}"
            elif name not in owed and pools.unplaced <= sum(owed.values()):
                why = f"but the remaining replicas are owed to the minReplicas of {' and '.join(owed)}"
            elif name not in owed and count >= target and want.spills_at is not None:
                why = f"which has its share of {target} until spillAfter has passed"
            else:
                continue
            refusals[Reason(f"node(s) were in {key}={name}, {why}")] = cluster.nodes.matching(
                label_in(key, [name]), rows
            )
        return refusals

    def narrow(self, want: SplitShare, cluster: Snapshot, feasible: Rows) -> Mask:
        """The pool whose turn is next, so that the split holds at every size on the way up."""
        pools = PoolCounts(want, cluster)
        codes, counts = pools.column.codes[feasible], pools.counts

        def turn(code: int) -> tuple[bool, int]:
            name = str(pools.column.values[code])
            return counts[name] >= pools.targets[name], pools.rank(name, counts[name] + 1)

        return np.equal(codes, min(np.flatnonzero(np.bincount(codes)).tolist(), key=turn))

    def reserve(self, want: SplitShare, cluster: Snapshot, pod: Pod, row: int) -> Note | None:
        """The later a replica's turn, the lower its deletion cost, so that scaling down undoes the same order."""
        pools, key = PoolCounts(want, cluster), want.split.topology_key
        name = cluster.nodes[row].labels.get(key)
        if DELETION_COST in pod.annotations or name not in pools.counts:
            return None
        pool = _node_names(cluster.nodes, key, name)
        taken = [
            peer.annotations.get(DELETION_COST) for peer in cluster.pods.select(want.peers) if peer.node_name in pool
        ]
        spare = Counter(taken)
        # The first that no peer has, which is a lost replica's if there is one.
        for cost in pools.costs(name, len(taken) + 1):
            if not spare[cost]:
                break
            spare[cost] -= 1
        return Note({DELETION_COST: cost})

    def topology_key(self, want: SplitShare) -> str:
        return want.split.topology_key

    def changes_at(self, want: SplitShare) -> float | None:
        return want.spills_at


def _node_names(nodes: NodeTable, key: str, pool: str) -> set[str]:
    return nodes.memo(("pool", key, pool), lambda: {node.name for node in nodes if node.labels.get(key) == pool})


@remembered
def _costs(pools: FrozenMap[Preference], names: tuple[str, ...], name: str, replicas: int) -> tuple[str, ...]:
    return tuple(str(-_rank(pools, names, name, position + 1)) for position in range(replicas))


@remembered
def _targets(pools: FrozenMap[Preference], names: tuple[str, ...], total: int) -> dict[str, int]:
    return plan(total, pools, names, rebalance=True).replicas


@remembered
def _rank(pools: FrozenMap[Preference], names: tuple[str, ...], name: str, position: int) -> int:
    """The total at which the plan first gives this pool so many replicas."""
    total = bisect_left(range(_NEVER), position, key=lambda total: _targets(pools, names, total)[name])
    if total == _NEVER:
        return _NEVER + position
    # The planner rounds shares up, so over three or more pools one can lose a replica as the total grows,
    # and the search may have found a later total than the first.
    earlier = range(max(total - _LOOK_BACK, 0), total) if len(names) > 2 else ()
    return next((each for each in earlier if _targets(pools, names, each)[name] >= position), total)
