"""How large a pod is on a node."""

import numpy as np

from predicates.devices.allocation import inventory_of
from predicates.devices.demand import devices_by_class
from predicates.model.pods import Pod
from predicates.model.sharing import FrozenMap, remembered
from predicates.snapshot.arrays import Ints
from predicates.snapshot.cluster import Snapshot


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
