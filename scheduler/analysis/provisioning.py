"""The storage drivers. Each disk that one makes is taken from the capacity that it publishes, until it is deleted."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from attrs import evolve

from predicates.kinds import KINDS
from predicates.model.pods import Pod
from predicates.model.selectors import NodeSelector
from predicates.model.storage import Capacity, Claim, parse_volume
from predicates.rules.volume_binding import VolumeReservation
from predicates.rules.volume_capacity import needs_capacity
from predicates.snapshot.stores import Key
from scheduler.core.actions import Placement
from scheduler.core.engine import Engine
from scheduler.core.inputs import Put
from scheduler.manifests.objects import UNSTORED, Object

_KINDS = {kind.kind: kind for kind in KINDS}


class Provisioner:
    def __init__(self, engine: Engine, objects: Iterable[Object]) -> None:
        self._engine, self._storage = engine, engine.cluster.storage
        self._published = dict(self._storage.capacities.items)
        drivers = [each for obj in objects if obj["kind"] == "CSINode" for each in obj["spec"].get("drivers") or ()]
        confined = {each["name"] for each in drivers if each.get("topologyKeys")}
        self._without_topology = {each["name"] for each in drivers} - confined
        for claim in list(self._storage.claims.items.values()) if self._without_topology else ():
            self.claimed(claim)

    def claimed(self, claim: Claim) -> None:
        """Make a new claim's disk at once if its class says so. Only a disk that every node reaches needs no guess."""
        storage_class = self._storage.classes.get(claim.class_name)
        if claim.resource_version != UNSTORED or claim.volume_name or not storage_class:
            return
        if not storage_class.waits_for_consumer and storage_class.provisioner in self._without_topology:
            self._bind(claim, None)

    def provision(self, placements: Iterable[Placement]) -> bool:
        """Make the disks that these pods wait for, and return whether there was room for all.

        The scheduler compares each claim with the capacity by itself, so together they may not fit.
        """
        reserved = (each for placement in placements for each in placement.reservations)
        return all(self._make(each) for each in reserved if isinstance(each, VolumeReservation) and not each.volume)

    def free(self, pod: Pod) -> None:
        """Give back the room of the ephemeral volumes of a pod that is about to be deleted."""
        for use in pod.claims:
            claim = self._storage.claims.get(use.name, pod.namespace) if use.owner_uid else None
            if claim and claim.bound and (pools := self._pools_at(pod.node_name, claim)):
                self._resize(next(iter(pools)), claim.size_bytes)

    def _make(self, reserved: VolumeReservation) -> bool:
        claim = self._storage.claims.get(reserved.claim.name, reserved.claim.namespace)
        # A claim that names its node already was under way when the capacity was published.
        if not claim or claim.bound or claim.selected_node or not needs_capacity(claim, self._storage):
            return True
        for key, pool in self._pools_at(reserved.node_name, claim).items():
            if pool.largest_bytes >= claim.size_bytes:
                self._resize(key, -claim.size_bytes)
                self._bind(claim, (pool.nodes,))
                return True
        return False

    def _pools_at(self, node_name: str, claim: Claim) -> dict[Key, Capacity]:
        return {key: self._storage.capacities.items[key] for key in self._reach[node_name, claim.class_name]}

    @cached_property
    def _reach(self) -> dict[tuple[str, str], list[Key]]:
        """The capacities of each node and class."""
        nodes, found = self._engine.cluster.nodes, defaultdict(list)
        for key, pool in self._published.items():
            for row in nodes.rows_matching((pool.nodes,)):
                found[nodes[row].name, pool.class_name].append(key)
        return found

    def _resize(self, key: Key, change_bytes: int) -> None:
        published = self._published[key]
        if not published.total_bytes and published.largest_bytes > 0:  # It gives only the size of the largest volume.
            return
        total = max(0, self._storage.capacities.items[key].total_bytes + change_bytes)
        largest = min(total, published.largest_bytes) if published.largest_bytes < published.total_bytes else total
        resized = evolve(published, total_bytes=total, largest_bytes=largest)
        self._engine.observe(Put(_KINDS["CSIStorageCapacity"], key, "", resized))

    def _bind(self, claim: Claim, affinity: NodeSelector | None) -> None:
        name = f"pvc-{claim.uid}"
        source = {"driver": self._storage.classes.items["", claim.class_name].provisioner, "volumeHandle": name}
        spec = {"csi": source, "claimRef": {"namespace": claim.namespace, "name": claim.name, "uid": claim.uid}}
        volume = evolve(parse_volume({"metadata": {"name": name}, "spec": spec}), affinity=affinity)
        self._engine.observe(Put(_KINDS["PersistentVolume"], ("", name), name, volume))
        bound = evolve(claim, volume_name=name, bound=True)
        self._engine.observe(Put(_KINDS["PersistentVolumeClaim"], (claim.namespace, claim.name), claim.uid, bound))
