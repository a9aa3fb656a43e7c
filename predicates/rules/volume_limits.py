"""A CSI driver can attach only so many volumes to a node."""

from collections import Counter

import numpy as np

from predicates.model.disks import DRIVER_OF_PROVISIONER, Attachable
from predicates.model.pods import Pod
from predicates.model.storage import Claim
from predicates.rule import Reason, Refusals, Rule, Sees
from predicates.snapshot.arrays import Ints, Rows, row_array, row_count
from predicates.snapshot.changes import Change
from predicates.snapshot.cluster import Snapshot
from predicates.snapshot.storage import Storage

Volumes = frozenset[Attachable]

_UNLIMITED = 2**40


class NodeVolumeLimits(Rule[Volumes]):
    reads = Change.NODE | Change.NODE_PODS | Change.STORAGE
    sees = Sees.TEMPLATE
    REFUSAL = Reason("node(s) exceed max volume count", preemption_may_help=True)

    def want(self, pod: Pod, cluster: Snapshot) -> Volumes | None:
        return frozenset(_attachables(pod, cluster.storage)) or None

    def filter(self, want: Volumes, cluster: Snapshot, rows: Rows) -> Refusals:
        refused = np.zeros(row_count(rows), bool)
        for driver, count in Counter(volume.driver for volume in want).items():
            # Counting exactly means resolving every pod's claims, so do it only where a bound says it may matter.
            (doubtful,) = np.greater(cluster.load.volume_uses(rows) + count, _headroom(driver, cluster)[rows]).nonzero()
            if len(doubtful):
                refused[doubtful] |= [
                    _excess(want, driver, cluster, row) > 0 for row in row_array(rows)[doubtful].tolist()
                ]
        return {self.REFUSAL: refused}

    def nominees_in_play(self, want: Volumes, cluster: Snapshot) -> list[Pod]:
        return [pod for pod in cluster.nominees if pod.claims or pod.template.attachables]

    def detail(self, want: Volumes, cluster: Snapshot, row: int) -> str:
        excess = {volume.driver: _excess(want, volume.driver, cluster, row) for volume in want}
        return "; ".join(
            f"would be {over} over its limit for {name}" for name, over in sorted(excess.items()) if over > 0
        )


def _attachables(pod: Pod, storage: Storage) -> list[Attachable]:
    claims = [storage.claims.get(use.name, pod.namespace) for use in pod.claims]
    return [*pod.template.attachables, *filter(None, [_attachable(claim, storage) for claim in claims if claim])]


def _attachable(claim: Claim, storage: Storage) -> Attachable | None:
    if volume := storage.volumes.get(claim.volume_name):
        return volume.attachable
    storage_class = storage.classes.get(claim.class_name)
    if storage_class is None:
        return None
    # The volume does not exist yet, so its claim stands in for its handle.
    driver = DRIVER_OF_PROVISIONER.get(storage_class.provisioner, storage_class.provisioner)
    return Attachable(driver, f"\0{claim.namespace}/{claim.name}")


def _limit(driver: str, node_name: str, storage: Storage) -> int:
    limits = storage.attach_limits.get(node_name)
    return limits.get(driver, _UNLIMITED) if limits else _UNLIMITED


def _headroom(driver: str, cluster: Snapshot) -> Ints:
    """Each node's limit, less all its attachments."""
    storage, nodes = cluster.storage, cluster.nodes

    def survey() -> Ints:
        return np.array(
            [_limit(driver, n.name, storage) - len(storage.attachments.group(n.name)) for n in nodes], np.int64
        )

    return nodes.memo(("headroom", driver, storage.attach_limits.version, storage.attachments.version), survey)


def _excess(want: Volumes, driver: str, cluster: Snapshot, row: int) -> int:
    storage, name = cluster.storage, cluster.nodes[row].name
    in_use = {
        volume for pod in cluster.load.pods_on(row) for volume in _attachables(pod, storage) if volume.driver == driver
    }
    new = sum(volume.driver == driver and volume not in in_use for volume in want)
    # A volume keeps its slot until it has detached, which is after its pod has gone.
    for attachment in storage.attachments.group(name):
        volume = storage.volumes.get(attachment.volume_name)
        if attachment.driver == driver and volume and volume.attachable:
            in_use.add(Attachable(driver, volume.attachable.handle))
    return len(in_use) + new - _limit(driver, name, storage) if new else 0
