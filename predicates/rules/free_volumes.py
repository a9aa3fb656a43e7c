"""The unclaimed volumes that suit a claim, by node. They are kept up, so that no decision reads every volume."""

from collections.abc import Callable, Hashable

import numpy as np

from predicates.model.selectors import NodeSelector
from predicates.model.storage import Claim, Volume
from predicates.snapshot.arrays import Ints
from predicates.snapshot.cluster import Snapshot
from predicates.snapshot.reservations import Reservation

_MAX_KEPT = 16


def suits(volume: Volume, claim: Claim) -> bool:
    return (
        volume.size_bytes >= claim.size_bytes
        and (volume.class_name, volume.volume_mode) == (claim.class_name, claim.volume_mode)
        and volume.attributes_class == claim.attributes_class
        and not volume.terminating
    )


def needs_of(claim: Claim) -> Hashable:
    """What a claim asks of a volume, besides its size."""
    return claim.class_name, claim.volume_mode, claim.attributes_class, claim.access_modes, claim.selector


class FreeVolumes:
    def __init__(self, claim: Claim, cluster: Snapshot, reserved_by: type[Reservation]) -> None:
        self._claim, self._cluster, self._reserved_by = claim, cluster, reserved_by
        self.counts: Ints = np.zeros(len(cluster.nodes), np.int64)  # By row.
        self.volumes: dict[str, Volume] = {}
        self._by_affinity: dict[NodeSelector | None, tuple[Ints, dict[str, Volume]]] = {}
        self._by_row: dict[int, list[dict[str, Volume]]] = {}
        self._read_to = (cluster.storage.volumes.journal.follow(), cluster.reservations.journal.follow())
        for volume in cluster.storage.volumes.group((claim.class_name,)):
            self._update(volume.name)

    def on(self, row: int) -> list[Volume]:
        return [volume for volumes in self._by_row.get(row, ()) for volume in volumes.values()]

    def catch_up(self) -> bool:
        """False if it is too far behind."""
        stored, reserved = self._cluster.storage.volumes.journal, self._cluster.reservations.journal
        keys, things = stored.since(self._read_to[0]), reserved.since(self._read_to[1])
        if keys is None or things is None:
            return False
        for key in [*keys, *(thing for kind, thing in things if kind is self._reserved_by)]:
            assert isinstance(key, tuple)
            self._update(key[1])  # For a reserved claim, no volume has that name.
        self._read_to = (stored.position, reserved.position)
        return True

    def _update(self, name: str) -> None:
        if old := self.volumes.pop(name, None):
            rows, alike = self._by_affinity[old.affinity]
            del alike[name]
            self.counts[rows] -= 1
        if (volume := self._cluster.storage.volumes.get(name)) and self._is_free(volume):
            rows, alike = self._by_affinity.get(volume.affinity) or self._add_affinity(volume.affinity)
            self.volumes[name] = alike[name] = volume
            self.counts[rows] += 1

    def _is_free(self, volume: Volume) -> bool:
        claim = self._claim
        return (
            volume.available
            and not volume.claim_ref
            and suits(volume, claim)
            and claim.access_modes <= volume.access_modes
            and not self._cluster.reservations.taking(self._reserved_by, ("volume", volume.name))
            and (not claim.selector.requirements or claim.selector.matches(volume.labels))
        )

    def _add_affinity(self, affinity: NodeSelector | None) -> tuple[Ints, dict[str, Volume]]:
        nodes = self._cluster.nodes
        rows = range(len(nodes)) if affinity is None else nodes.rows_matching(affinity)
        entry = self._by_affinity[affinity] = (np.array(rows, np.int64), {})
        for row in rows:
            self._by_row.setdefault(row, []).append(entry[1])
        return entry


def free_volumes(claim: Claim, cluster: Snapshot, reserved_by: type[Reservation]) -> FreeVolumes:
    empty: Callable[[], dict[Hashable, FreeVolumes]] = dict
    kept, key = cluster.nodes.memo("free volumes", empty), (needs_of(claim), claim.size_bytes)
    free = kept.pop(key, None)
    kept[key] = free = free if free and free.catch_up() else FreeVolumes(claim, cluster, reserved_by)
    if len(kept) > _MAX_KEPT:
        del kept[next(iter(kept))]
    return free
