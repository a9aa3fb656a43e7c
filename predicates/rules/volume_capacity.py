"""How much storage a node can still provision, and VolumeBinding's score for the share that a pod would use."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from predicates.model.selectors import Selector
from predicates.model.storage import Claim, Volume
from predicates.snapshot.arrays import Ints
from predicates.snapshot.cluster import Snapshot
from predicates.snapshot.storage import Storage
from predicates.snapshot.stores import Key

EMPTIEST_FIRST = ({"utilization": 0, "score": 10}, {"utilization": 100, "score": 0})

_MOST_BYTES = 2**63 - 1


def needs_capacity(claim: Claim, storage: Storage) -> bool:
    """Whether the claim's driver publishes capacities, of which one must suffice."""
    storage_class = storage.classes.get(claim.class_name)
    driver = storage.drivers.get(storage_class.provisioner) if storage_class else None
    return bool(claim.size_bytes and driver and driver.publishes_capacity)


class _Capacities:
    """One class's capacities in columns, with an entry for each node of each. A provision changes only one's sizes."""

    def __init__(self, class_name: str, cluster: Snapshot) -> None:
        self._class_name, self._store = class_name, cluster.storage.capacities
        self._read_to, rows = self._store.journal.follow(), list[int]()
        self._places: dict[Key, tuple[Selector, slice]] = {}
        for key, pool in self._store.groups.get(class_name, {}).items():
            start = len(rows)
            rows += cluster.nodes.rows_matching((pool.nodes,))
            self._places[key] = pool.nodes, slice(start, len(rows))
        self.rows, self.largest, self.total = (
            np.array(rows, np.int64),
            np.zeros(len(rows), np.int64),
            np.zeros(len(rows)),
        )
        for key in self._places:
            self._update(key)

    def catch_up(self) -> bool:
        """False if it must be made afresh."""
        keys, self._read_to = self._store.journal.since(self._read_to), self._store.journal.position
        return keys is not None and all(map(self._update, keys))

    def _update(self, key: Key) -> bool:
        pool, place = self._store.groups.get(self._class_name, {}).get(key), self._places.get(key)
        if not (pool and place and pool.nodes == place[0]):
            return pool is None and place is None
        self.largest[place[1]], self.total[place[1]] = min(pool.largest_bytes, _MOST_BYTES), pool.total_bytes
        return True


def capacity_for(claim: Claim, cluster: Snapshot) -> NDArray[np.float64] | None:
    """By row, the size of the first capacity that suffices for the claim, or -1. None if it needs none."""
    if not needs_capacity(claim, cluster.storage):
        return None
    kept = cluster.nodes.memo("capacities", dict[str, _Capacities])
    if not ((pools := kept.get(claim.class_name)) and pools.catch_up()):
        pools = kept[claim.class_name] = _Capacities(claim.class_name, cluster)
    suffices = pools.largest >= min(claim.size_bytes, _MOST_BYTES)
    served, first = np.unique(pools.rows[suffices], return_index=True)
    sizes = np.full(len(cluster.nodes), -1.0)
    sizes[served] = pools.total[suffices][first]
    return sizes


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
        if (sizes := capacity_for(claim, cluster)) is not None:
            rows = (sizes >= 0) & ~has_volumes
            requested[rows] += claim.size_bytes
            capacity[rows] = sizes[rows]
    total, counted = np.zeros(len(nodes), np.int64), np.zeros(len(nodes), np.int64)
    for requested, capacity in classes.values():
        use = np.minimum(100 * requested // np.maximum(capacity, 1), 100).astype(np.int64)
        total += shape.take(use) * (requested > 0)
        counted += requested > 0
    mean: Ints = (2 * total + counted) // np.maximum(2 * counted, 1)  # Halves go up.
    return mean
