"""A pod's requests must fit, and the strategy says whether emptier or fuller nodes are better."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from predicates.model.pods import UNREADABLE, Pod
from predicates.model.quantity import format_amount
from predicates.model.requests import Requests
from predicates.model.sharing import NONE
from predicates.rule import MAX_SCORE, Reason, Refusals, Requested, Rule, Sees
from predicates.rules.shape import shape_table
from predicates.snapshot.arrays import Ints, Mask, Rows, any_below, at_most, row_count
from predicates.snapshot.changes import Change
from predicates.snapshot.cluster import Snapshot

CPU_AND_MEMORY: tuple[Mapping[str, Any], ...] = ({"name": "cpu"}, {"name": "memory"})


def is_scored(resource: str, requested: int) -> bool:
    """A device or huge page counts only for pods that ask for it."""
    return requested > 0 or resource in ("cpu", "memory", "ephemeral-storage")


@lru_cache(maxsize=256)
def _shortage(resource: str, preemption_may_help: bool) -> Reason:
    return Reason("Too many pods" if resource == "pods" else f"Insufficient {resource}", preemption_may_help)


class NodeResourcesFit(Rule[Requests]):
    reads = Change.NODE | Change.NODE_PODS | Change.ALL_DEVICES
    sees = Sees.TEMPLATE
    elementwise = True
    arrivals_may_help = False
    NOT_READ = Reason("pod has a field that Berth cannot read, which Berth's log names")
    ROOM_UNKNOWN = Reason("node(s) had a pod that Berth cannot read, so their free room is unknown")

    def __init__(self, args: Mapping[str, Any] = NONE) -> None:
        super().__init__(args)
        strategy = args.get("scoringStrategy") or {}
        self._strategy = strategy.get("type", "LeastAllocated")
        self._weights = {item["name"]: item.get("weight") or 1 for item in strategy.get("resources") or CPU_AND_MEMORY}
        shaped = self._strategy == "RequestedToCapacityRatio"
        self._shape = shape_table(strategy["requestedToCapacityRatio"]["shape"]) if shaped else None
        self._ignored = frozenset(args.get("ignoredResources") or ())
        self._ignored_groups = frozenset(args.get("ignoredResourceGroups") or ())
        self.needs = lru_cache(maxsize=16)(self._list_needs)

    def want(self, pod: Pod, cluster: Snapshot) -> Requests | Reason:
        return self.NOT_READ if UNREADABLE in pod.requests else pod.template.requests

    def filter(self, want: Requests, cluster: Snapshot, rows: Rows) -> Refusals:
        return self.filter_amounts(want, cluster, rows, cluster.load.requested)

    def filter_amounts(self, want: Requests, cluster: Snapshot, rows: Rows, requested: Requested) -> Refusals:
        refusals: dict[Reason, Mask] = {}
        for resource, needed in self.needs(want):
            allocatable = cluster.nodes.allocatable(resource, rows)
            free = allocatable - requested(resource, rows)
            if not any_below(free, needed):
                continue
            short = free < needed
            if resource == "pods":
                refusals[_shortage(resource, True)] = short
            else:
                too_small = allocatable < needed
                if resource in cluster.devices.classes.served:  # Where a node has none, DynamicResources decides.
                    short, too_small = short & (allocatable > 0), too_small & (allocatable > 0)
                refusals[_shortage(resource, True)] = short & ~too_small
                refusals[_shortage(resource, False)] = too_small
        if cluster.load.is_requested(UNREADABLE):
            refusals[self.ROOM_UNKNOWN] = cluster.load.requested(UNREADABLE, rows) > 0
        return refusals

    def score(self, want: Requests, cluster: Snapshot, rows: Rows) -> Ints | None:
        """The weighted mean over the resources that each node has."""
        total: Ints | int = 0
        weights: Ints | int = 0
        for resource, weight in self._weights.items():
            needed = want.scored_incoming.get(resource, 0)
            if not is_scored(resource, needed) or resource == "pods":
                continue
            allocatable = cluster.nodes.allocatable(resource, rows)
            share = at_most(cluster.load.scored(resource, rows) + needed, allocatable)
            if self._strategy == "LeastAllocated":
                share = allocatable - share
            share *= MAX_SCORE
            counted: Mask | bool = True if cluster.nodes.all_have(resource) else allocatable > 0
            share //= allocatable if counted is True else np.maximum(allocatable, 1)
            if self._shape is not None:
                share = self._shape.take(share) * counted
                counted = share > 0
            if weight != 1:
                share *= weight
            total = share if isinstance(total, int) else total + share
            weights = weights + weight * counted
        if isinstance(total, int):
            return None
        divisor = weights if isinstance(weights, int) else np.maximum(weights, 1)
        if self._shape is not None:
            return (2 * total + divisor) // (2 * divisor)  # Halves go up.
        return total >> 1 if isinstance(divisor, int) and divisor == 2 else total // divisor  # A shift is faster.

    def copies(self, want: Requests, cluster: Snapshot, rows: Rows, requested: Requested) -> Ints:
        free = []
        for name, needed in self.needs(want):
            allocatable = cluster.nodes.allocatable(name, rows)
            free.append((allocatable - requested(name, rows)) // needed)
            if name in cluster.devices.classes.served:  # Where a node has none, DynamicResources decides.
                free[-1] = np.where(allocatable > 0, free[-1], free[0])
        fewest: Ints = np.maximum(np.minimum.reduce(free), 0)
        if cluster.load.is_requested(UNREADABLE):
            fewest[cluster.load.requested(UNREADABLE, rows) > 0] = 0
        return fewest

    def shortfall(self, want: Requests, cluster: Snapshot, rows: Rows) -> NDArray[np.float64]:
        lacking = np.zeros(row_count(rows))
        for resource, needed in self.needs(want):
            lacking += np.maximum(needed - cluster.free(resource, rows), 0) / needed
        return lacking

    def detail(self, want: Requests, cluster: Snapshot, row: int) -> str:
        rows, parts = slice(row, row + 1), []
        for resource, needed in self.needs(want):
            free = max(0, int(cluster.free(resource, rows)[0]))
            by_class = resource in cluster.devices.classes.served and not cluster.nodes[row].allocatable.get(resource)
            if free < needed and not by_class:
                parts.append(
                    f"{format_amount(resource, free)} {resource} free, needs {format_amount(resource, needed)}"
                )
        for pod in cluster.load.pods_on(row):
            if cause := pod.annotations.get(UNREADABLE):
                parts.append(f"the pod {pod.key}, which cannot be read: {cause}")
        return f"has {'; '.join(parts)}"

    def _list_needs(self, want: Requests) -> list[tuple[str, int]]:
        asked = [item for item in want.actual.items() if item[1] and not ("/" in item[0] and self._ignores(item[0]))]
        return [("pods", 1), *asked]

    def _ignores(self, resource: str) -> bool:
        extended = "kubernetes.io/" not in resource
        return extended and (resource in self._ignored or resource.partition("/")[0] in self._ignored_groups)
