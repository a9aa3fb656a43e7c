"""Prefer the node whose resources would be used most evenly."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from predicates.model.pods import Pod
from predicates.model.releases import Since
from predicates.model.sharing import NONE
from predicates.rule import MAX_SCORE, Rule, Sees
from predicates.rules.resources import CPU_AND_MEMORY, is_scored
from predicates.snapshot.arrays import Ints, Rows, at_most
from predicates.snapshot.changes import Change
from predicates.snapshot.cluster import Snapshot

_HALF = MAX_SCORE // 2


class Needs(NamedTuple):
    amounts: tuple[tuple[str, int], ...]
    by_change: bool


class NodeResourcesBalancedAllocation(Rule[Needs]):
    reads = Change.NODE | Change.NODE_PODS
    sees = Sees.TEMPLATE
    elementwise = True

    def __init__(self, args: Mapping[str, Any] = NONE) -> None:
        super().__init__(args)
        self._resources = [item["name"] for item in args.get("resources") or CPU_AND_MEMORY]

    def want(self, pod: Pod, cluster: Snapshot) -> Needs | None:
        requests = pod.template.requests.actual
        needs = [(resource, requests.get(resource, 0)) for resource in self._resources]
        # A pod that asks for nothing changes no balance, and would otherwise pile onto one node.
        if not any(map(requests.get, self._resources)):
            return None
        return Needs(
            tuple([need for need in needs if is_scored(*need)]), cluster.release >= Since.BALANCE_SCORES_CHANGE
        )

    def score(self, want: Needs, cluster: Snapshot, rows: Rows) -> Ints:
        after = _balance(want.amounts, cluster, rows)
        if not want.by_change:
            return after
        before = _balance([(resource, 0) for resource, _ in want.amounts], cluster, rows)
        return _HALF + (_HALF + after - before) // 2


def _balance(added: Sequence[tuple[str, int]], cluster: Snapshot, rows: Rows) -> Ints:
    nodes, sizes, fractions, complete = cluster.nodes, [], [], True
    for resource, needed in added:
        size, everywhere = nodes.allocatable(resource, rows), nodes.all_have(resource)
        used = cluster.load.requested(resource, rows) + needed
        fractions.append(at_most(used / (size if everywhere else np.maximum(size, 1)), 1.0))
        sizes.append(size)
        complete &= everywhere
    if complete and len(added) == 2:
        deviation = abs(fractions[0] - fractions[1]) * 0.5
    else:
        deviation = _deviation(np.array(fractions), np.array(sizes) > 0)
    return np.asarray((1 - deviation) * MAX_SCORE, np.int64)


def _deviation(fractions: np.ndarray[Any, Any], present: np.ndarray[Any, Any]) -> Any:
    """The standard deviation over the resources that each node has. Upstream has a formula of its own for two."""
    count = present.sum(axis=0)
    divisor = np.maximum(count, 1)
    mean = (fractions * present).sum(axis=0) / divisor
    general = np.sqrt(((fractions - mean) ** 2 * present).sum(axis=0) / divisor)
    gap = fractions.max(axis=0, where=present, initial=0) - fractions.min(axis=0, where=present, initial=1)
    return np.where(count == 2, gap / 2, general)
