"""From a pod to its claims and volumes, for the rules that need them."""

from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

import numpy as np

from predicates.model.migration import Translation
from predicates.model.pods import ClaimUse, Pod
from predicates.model.selectors import NodeSelector
from predicates.model.storage import Claim, NodeDrivers, Volume
from predicates.rule import Reason
from predicates.snapshot.arrays import Mask, Rows, row_count
from predicates.snapshot.cluster import Snapshot
from predicates.snapshot.storage import Storage


def not_found(resource: str, name: str) -> Reason:
    return Reason(f'{resource} "{name}" not found')


def usable_claim(pod: Pod, use: ClaimUse, storage: Storage) -> Claim | Reason:
    claim = storage.claims.get(use.name, pod.namespace)
    if claim is None:
        if use.owner_uid:
            return Reason(f'waiting for ephemeral volume controller to create the persistentvolumeclaim "{use.name}"')
        return not_found("persistentvolumeclaim", use.name)
    if claim.lost:
        return Reason(
            f'persistentvolumeclaim "{use.name}" bound to non-existent persistentvolume "{claim.volume_name}"'
        )
    if claim.terminating:
        return Reason(f'persistentvolumeclaim "{use.name}" is being deleted')
    if use.owner_uid and claim.owner_uid != use.owner_uid:
        return Reason(f"PVC {pod.namespace}/{use.name} was not created for pod {pod.key} (pod is not owner)")
    return claim


def bound_volumes(pod: Pod, storage: Storage) -> list[Volume]:
    claims = [storage.claims.get(use.name, pod.namespace) for use in pod.claims]
    volumes = [storage.volumes.get(claim.volume_name) for claim in claims if claim and claim.bound]
    return [volume for volume in volumes if volume]


def where_drivers(name: Hashable, test: Callable[[NodeDrivers], bool], cluster: Snapshot) -> Mask:
    """The nodes that have a CSINode which passes the test. `name` stands for the test."""
    nodes, store = cluster.nodes, cluster.storage.node_drivers

    def survey() -> Mask:
        return np.array([(drivers := store.get(node.name)) is not None and test(drivers) for node in nodes], bool)

    return nodes.memo(("drivers", name, store.version), survey)


def migrated(plugin: str, cluster: Snapshot) -> Mask:
    return where_drivers(("migrated", plugin), lambda drivers: plugin in drivers.migrated, cluster)


class Reach(NamedTuple):
    """The nodes from which a bound volume can be used."""

    affinity: NodeSelector | None
    translation: Translation | None

    def nodes(self, cluster: Snapshot, rows: Rows) -> Mask:
        nodes = cluster.nodes
        reached = np.ones(row_count(rows), bool) if self.affinity is None else nodes.matching_any(self.affinity, rows)
        if self.translation is None:
            return reached
        translated = nodes.matching_any(self.translation.affinity, rows)
        return np.where(migrated(self.translation.plugin, cluster)[rows], translated, reached)

    def on(self, node_name: str, storage: Storage) -> NodeSelector | None:
        """The affinity as this node reads it."""
        drivers = storage.node_drivers.get(node_name)
        if self.translation and drivers and self.translation.plugin in drivers.migrated:
            return self.translation.affinity
        return self.affinity


def reaches(volumes: Iterable[Volume | None]) -> tuple[Reach, ...]:
    """For those of these bound volumes that some node may be unable to use."""
    limited = [volume for volume in volumes if volume and (volume.affinity is not None or volume.translation)]
    return tuple([Reach(volume.affinity, volume.translation) for volume in limited])
