"""How large a pod is on a node, and what some of each node's pods add up to."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from predicates.devices.allocation import inventory_of
from predicates.devices.demand import devices_by_class
from predicates.model.pods import Pod
from predicates.model.sharing import FrozenMap, remembered
from predicates.snapshot.arrays import Ints, Rows, row_list
from predicates.snapshot.changes import POD_CHANGED
from predicates.snapshot.cluster import Snapshot
from predicates.snapshot.resources import Resources
from scheduler.core.actions import MAY_SET_ASIDE, Work

_ROWS_PER_YIELD = 16


def amounts(pod: Pod) -> dict[str, int]:
    return {**pod.requests, "pods": 1}


def size(pod: Pod, row: int, cluster: Snapshot) -> float:
    """The largest fraction of any one of the node's resources that the pod takes."""
    return max(_dominant(pod, row, cluster)[0], device_share(pod, row, cluster))


def device_share(pod: Pod, row: int, cluster: Snapshot) -> float:
    if not (pod.device_claims or pod.template.extended_requests):
        return 0.0
    devices = sum(len(pool.devices) for pool in inventory_of(cluster, row).pools)
    return sum(counts.total() for _, counts in devices_by_class(pod, cluster)) / devices if devices else 0.0


def fullness(pod: Pod, row: int, cluster: Snapshot) -> Ints:
    """For each node, the percentage in use of the resource of which the pod takes most where it is."""
    name, rows = _dominant(pod, row, cluster)[1], cluster.nodes.rows
    share = cluster.load.requested(name, rows) / np.maximum(cluster.nodes.allocatable(name, rows), 1)
    percent: Ints = (100 * np.minimum(share, 1)).astype(np.int64)
    return percent


def _dominant(pod: Pod, row: int, cluster: Snapshot) -> tuple[float, str]:
    largest: tuple[float, str] = _largest_share(pod.requests, cluster.nodes[row].allocatable)
    return largest


@remembered
def _largest_share(requests: FrozenMap[int], has: FrozenMap[int]) -> tuple[float, str]:
    needs = {**requests, "pods": 1}
    return max(((need / has[name], name) for name, need in needs.items() if has.get(name)), default=(0, "pods"))


class Sums:
    """What the pods that pass a test request on each node. Only the rows that have changed are counted again."""

    def __init__(self, test: Callable[[Pod], bool], cluster: Snapshot) -> None:
        self._test, self._cluster = test, cluster
        self._amounts = Resources()
        self._counted_at = -1

    def refresh(self) -> Work[None]:
        """It is up to date when this ends, even if it was set aside."""
        version = self._cluster.versions.now
        yield from self._count()
        if self._cluster.versions.now != version:
            for _ in self._count():
                yield None

    def of(self, resource: str, rows: Rows) -> Ints:
        return self._amounts[resource][rows]

    def _count(self) -> Work[None]:
        cluster, version = self._cluster, self._cluster.versions.now
        self._amounts.make_room(len(cluster.nodes))
        stale = cluster.versions.rows_since(self._counted_at, POD_CHANGED, len(cluster.nodes))
        self._amounts.clear_rows(stale)
        for done, row in enumerate(row_list(stale), 1):
            shapes = Counter([pod.requests for pod in cluster.load.pods_on(row) if self._test(pod)])
            self._amounts["pods"][row] = shapes.total()
            for requests, pods in shapes.items():
                self._amounts.add(requests, row, pods)
            if done % _ROWS_PER_YIELD == 0:
                yield MAY_SET_ASIDE
        self._counted_at = version
