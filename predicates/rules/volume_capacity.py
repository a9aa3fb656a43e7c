"""How much storage a node can still provision, and VolumeBinding's score for the share that a pod would use."""

from collections.abc import Mapping

import numpy as np

from predicates.model.storage import Capacity, Claim, Volume
from predicates.snapshot.arrays import Ints
from predicates.snapshot.cluster import Snapshot
from predicates.snapshot.storage import Storage

EMPTIEST_FIRST = ({"utilization": 0, "score": 10}, {"utilization": 100, "score": 0})


def pools_for(claim: Claim, storage: Storage) -> list[Capacity] | None:
    """The published capacities that suffice for the claim, or None if its driver publishes none."""
    storage_class = storage.classes.get(claim.class_name)
    driver = storage.drivers.get(storage_class.provisioner) if storage_class else None
    if not (claim.size_bytes and driver and driver.publishes_capacity):
        return None
    return [pool for pool in storage.capacities.group(claim.class_name) if pool.largest_bytes >= claim.size_bytes]


def capacity_scores(chosen: Mapping[Claim, Mapping[int, Volume]], cluster: Snapshot, shape: Ints) -> Ints:
    """For every node, the mean over storage classes. `chosen` has the existing volume, if any, for each row."""
    nodes = cluster.nodes
    has_volumes = np.zeros(len(nodes), bool)
    for by_row in chosen.values():
        has_volumes[list(by_row)] = True
    # By class, the bytes requested and the bytes there are. They are floats, which no size can overflow.
    classes = {claim.class_name: np.zeros((2, len(nodes))) for claim in chosen}
    for claim, by_row in chosen.items():
        requested, capacity = classes[claim.class_name]
        requested[list(by_row)] += claim.size_bytes
        capacity[list(by_row)] += [volume.size_bytes for volume in by_row.values()]
        # Where any existing volume serves, only those count. Elsewhere claims share the first pool that suffices.
        unserved = ~has_volumes
        for pool in pools_for(claim, cluster.storage) or ():
            rows = [row for row in nodes.rows_matching((pool.nodes,)) if unserved[row]]
            requested[rows] += claim.size_bytes
            capacity[rows], unserved[rows] = pool.total_bytes, False
    total, counted = np.zeros(len(nodes), np.int64), np.zeros(len(nodes), np.int64)
    for requested, capacity in classes.values():
        use = np.minimum(100 * requested // np.maximum(capacity, 1), 100).astype(np.int64)
        total += shape.take(use) * (requested > 0)
        counted += requested > 0
    mean: Ints = (2 * total + counted) // np.maximum(2 * counted, 1)  # Halves go up.
    return mean
