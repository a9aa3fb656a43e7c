"""Volumes that one pod must have to itself: in-line disks on a node, and ReadWriteOncePod claims anywhere."""

from typing import NamedTuple

import numpy as np

from predicates.model.disks import Disk
from predicates.model.pods import Pod
from predicates.rule import Reason, Refusals, Rule, Sees
from predicates.rules.claims import not_found
from predicates.snapshot.arrays import Rows
from predicates.snapshot.changes import Change
from predicates.snapshot.cluster import Snapshot


class Exclusives(NamedTuple):
    disks: tuple[Disk, ...]
    namespace: str
    claims: tuple[str, ...]


class VolumeRestrictions(Rule[Exclusives]):
    reads = Change.NODE_PODS | Change.ALL_PODS | Change.STORAGE
    sees = Sees.TEMPLATE
    DISK_TAKEN = Reason("node(s) had no available disk", preemption_may_help=True)
    CLAIM_TAKEN = Reason(
        "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode "
        "already in-use by another pod",
        preemption_may_help=True,
    )

    def want(self, pod: Pod, cluster: Snapshot) -> Exclusives | Reason | None:
        sole = []
        for use in pod.claims:
            if use.owner_uid is None:
                claim = cluster.storage.claims.get(use.name, pod.namespace)
                if claim is None:
                    return not_found("persistentvolumeclaim", use.name)
                if "ReadWriteOncePod" in claim.access_modes:
                    sole.append(use.name)
        return Exclusives(pod.template.disks, pod.namespace, tuple(sole)) if sole or pod.template.disks else None

    def filter(self, want: Exclusives, cluster: Snapshot, rows: Rows) -> Refusals:
        rivals = [Disk(disk.identity, False) if disk.shareable else disk.identity for disk in want.disks]
        taken = cluster.load.holding(rivals, rows)
        in_use = any(cluster.pods.uses_claim(want.namespace, name) for name in want.claims)
        return {self.DISK_TAKEN: taken, self.CLAIM_TAKEN: ~taken if in_use else np.zeros_like(taken)}

    def nominees_in_play(self, want: Exclusives, cluster: Snapshot) -> list[Pod]:
        return [pod for pod in cluster.nominees if pod.claims or pod.template.disks]
