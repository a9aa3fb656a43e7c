"""Bound volumes must be reachable from the node, and claims that wait for a pod must be satisfiable there."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
from attrs import frozen

from predicates.model.pods import Pod
from predicates.model.releases import Since
from predicates.model.selectors import NODE_NAME, NodeSelector, label_in
from predicates.model.sharing import NONE
from predicates.model.storage import Claim, Volume
from predicates.rule import Reason, Refusals, Rule, Sees
from predicates.rules.claims import Reach, reaches, usable_claim
from predicates.rules.free_volumes import free_volumes, needs_of, suits
from predicates.rules.shape import shape_table
from predicates.rules.volume_capacity import EMPTIEST_FIRST, capacity_for, capacity_scores
from predicates.snapshot.arrays import Ints, Mask, Rows, row_array, row_count, row_list
from predicates.snapshot.changes import Change
from predicates.snapshot.cluster import Snapshot

NO_PROVISIONER = ("", "kubernetes.io/no-provisioner")


@frozen
class VolumeReservation:
    """A claim will get this volume, or, with None, one provisioned for this node."""

    change: ClassVar[Change] = Change.STORAGE

    claim: Claim
    volume: Volume | None
    node_name: str
    timeout_seconds: float

    def takes(self) -> list[tuple[str, str]]:
        return [("claim", self.claim.uid), *([("volume", self.volume.name)] if self.volume else [])]


def bind_timeout_seconds(args: Mapping[str, Any]) -> float:
    return float(args.get("bindTimeoutSeconds", 600))


class Claims(NamedTuple):
    reaches: tuple[Reach, ...]  # Of the bound volumes.
    volume_missing: bool
    waiting: tuple[Claim, ...]  # Smallest first.
    scored: bool


class VolumeBinding(Rule[Claims]):
    reads = Change.NODE | Change.STORAGE
    sees = Sees.TEMPLATE
    IMMEDIATE = Reason("pod has unbound immediate PersistentVolumeClaims")
    UNREACHABLE = Reason("node(s) didn't match PersistentVolume's node affinity")
    NO_VOLUME = Reason("node(s) didn't find available persistent volumes to bind")
    NO_SPACE = Reason("node(s) did not have enough free storage")
    VOLUME_MISSING = Reason("node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)")

    def __init__(self, args: Mapping[str, Any] = NONE) -> None:
        super().__init__(args)
        self._shape = shape_table(args.get("shape") or EMPTIEST_FIRST)

    def want(self, pod: Pod, cluster: Snapshot) -> Claims | Reason | None:
        if not pod.claims:
            return None
        storage, claims = cluster.storage, []
        for use in pod.claims:
            claim = usable_claim(pod, use, storage)
            if isinstance(claim, Reason):
                return claim
            claims.append(claim)
        waiting = [claim for claim in claims if not claim.bound]
        for claim in waiting:
            storage_class = storage.classes.get(claim.class_name)
            if claim.volume_name or not (storage_class and storage_class.waits_for_consumer):
                return self.IMMEDIATE
        volumes = [storage.volumes.get(claim.volume_name) for claim in claims if claim.bound]
        return Claims(
            reaches(volumes),
            not all(volumes),
            tuple(sorted(waiting, key=lambda claim: claim.size_bytes)),
            bool(waiting) and (cluster.release >= Since.STORAGE_CAPACITY_SCORES or "shape" in self.args),
        )

    def filter(self, want: Claims, cluster: Snapshot, rows: Rows) -> Refusals:
        unreachable = np.zeros(row_count(rows), bool)
        for reach in want.reaches:
            unreachable |= ~reach.nodes(cluster, rows)
        refusals = {self.UNREACHABLE: unreachable}
        if want.waiting:
            refusals[self.NO_VOLUME], refusals[self.NO_SPACE] = _unsatisfied(want.waiting, cluster, rows)
        if want.volume_missing:
            refusals[self.VOLUME_MISSING] = ~unreachable
        return refusals

    def score(self, want: Claims, cluster: Snapshot, rows: Rows) -> Ints | None:
        if not want.scored:
            return None
        return capacity_scores(_choose_volumes(want.waiting, cluster, rows), cluster, self._shape)[rows]

    def reserve(self, want: Claims, cluster: Snapshot, pod: Pod, row: int) -> None:
        if want.waiting:
            chosen, name = _choose_volumes(want.waiting, cluster, slice(row, row + 1)), cluster.nodes[row].name
            timeout = bind_timeout_seconds(self.args)
            reserved = [VolumeReservation(claim, chosen[claim].get(row), name, timeout) for claim in want.waiting]
            cluster.reserve(pod.uid, VolumeReservation, reserved)

    def unreserve(self, want: Claims, cluster: Snapshot, pod: Pod) -> None:
        cluster.reserve(pod.uid, VolumeReservation, ())

    def detail(self, want: Claims, cluster: Snapshot, row: int) -> str:
        node = cluster.nodes[row]
        for reach in want.reaches:
            if (affinity := reach.on(node.name, cluster.storage)) is not None and not node.matches(affinity):
                return f"is outside a bound volume's {' or '.join(map(str, affinity))}"
        chosen = _choose_volumes(want.waiting, cluster, slice(row, row + 1))
        return f"has no volume for {', '.join(claim.name for claim in want.waiting if not chosen[claim]) or 'a claim'}"


def _reservation_of(claim: Claim, cluster: Snapshot) -> VolumeReservation | None:
    return cluster.reservations.taking(VolumeReservation, ("claim", claim.uid))


def _selected_node(claim: Claim, cluster: Snapshot) -> str | None:
    """The node for which the claim's volume is being provisioned, or is about to be."""
    reserved = _reservation_of(claim, cluster) if claim.selected_node is None else None
    return reserved.node_name if reserved and not reserved.volume else claim.selected_node


def _meant_for(claim: Claim, cluster: Snapshot) -> Volume | None:
    for volume in cluster.storage.volumes.group((claim.namespace, claim.name)):
        if volume.claim_ref and volume.claim_ref.names(claim) and suits(volume, claim):
            return volume
    return reserved.volume if (reserved := _reservation_of(claim, cluster)) else None


def _candidates(claim: Claim, cluster: Snapshot, rows: Rows) -> list[Volume]:
    """The volumes that could serve the claim, smallest first. One that is already meant for it is the only choice."""
    if volume := _meant_for(claim, cluster):
        return [volume]
    free = free_volumes(claim, cluster, VolumeReservation)
    volumes = free.on(row_list(rows)[0]) if row_count(rows) == 1 else free.volumes.values()
    return sorted(volumes, key=lambda volume: (volume.size_bytes, volume.name))


def _served(claims: tuple[Claim, ...], cluster: Snapshot, rows: Rows) -> dict[Claim, Mask]:
    """For each claim, the nodes where it gets an existing volume. Counts tell, unless the claims compete unevenly."""
    served = {}
    for claim in claims:
        rivals = [other for other in claims if other.class_name == claim.class_name]
        if _meant_for(claim, cluster) or _selected_node(claim, cluster) is not None:
            break
        if any(needs_of(other) != needs_of(claim) for other in rivals):
            break
        counts = free_volumes(claim, cluster, VolumeReservation).counts[rows]
        if rivals[0].size_bytes == rivals[-1].size_bytes:
            served[claim] = counts > rivals.index(claim)
        elif any(_provisions(other, cluster) for other in claims):
            break
        else:  # It does not matter which claim goes without. All are served if each leaves enough for the larger.
            served[claim] = counts >= len(rivals) - rivals.index(claim)
    else:
        return served
    for claim, volumes in _choose_volumes(claims, cluster, rows).items():
        served[claim] = np.isin(row_array(rows), list(volumes))
    return served


def _provisions(claim: Claim, cluster: Snapshot) -> bool:
    storage_class = cluster.storage.classes.get(claim.class_name)
    return storage_class is not None and storage_class.provisioner not in NO_PROVISIONER


def _choose_volumes(claims: tuple[Claim, ...], cluster: Snapshot, rows: Rows) -> dict[Claim, dict[int, Volume]]:
    """For each claim in turn, the volume that it would get on each of these nodes."""
    nodes, wanted = cluster.nodes, set(row_list(rows))
    chosen: dict[Claim, dict[int, Volume]] = {claim: {} for claim in claims}
    taken: set[tuple[int, str]] = set()
    for claim in claims:
        if _selected_node(claim, cluster) is not None:
            continue
        tried: dict[NodeSelector | None, int] = {}
        for volume in _candidates(claim, cluster, rows):
            # Of the volumes that reach the same nodes, no more can be needed than the pod has claims.
            tried[volume.affinity] = tried.get(volume.affinity, 0) + 1
            if tried[volume.affinity] > len(claims):
                continue
            for row in wanted if volume.affinity is None else nodes.rows_matching(volume.affinity):
                if row in wanted and row not in chosen[claim] and (row, volume.name) not in taken:
                    chosen[claim][row] = volume
                    taken.add((row, volume.name))
    return chosen


def _unsatisfied(claims: tuple[Claim, ...], cluster: Snapshot, rows: Rows) -> tuple[Mask, Mask]:
    """The nodes where some claim can get no volume, and those where one could but for space."""
    nodes, storage = cluster.nodes, cluster.storage
    no_volume, no_space = np.zeros(row_count(rows), bool), np.zeros(row_count(rows), bool)
    for claim in claims:
        if (selected := _selected_node(claim, cluster)) is not None:
            no_volume |= ~nodes.matching(label_in(NODE_NAME, [selected]), rows)
    served = _served(claims, cluster, rows)
    # A node reports the first claim that it cannot provision, and upstream tries those already under way first.
    for claim in sorted(claims, key=lambda claim: _selected_node(claim, cluster) is None):
        needy = ~(served[claim] | no_volume | no_space)
        storage_class = storage.classes.get(claim.class_name)
        if storage_class is None or storage_class.provisioner in NO_PROVISIONER:
            no_volume |= needy
            continue
        if storage_class.topologies:
            no_volume |= needy & ~nodes.matching_any(storage_class.topologies, rows)
        if (sizes := capacity_for(claim, cluster)) is not None:
            no_space |= needy & ~no_volume & (sizes[rows] < 0)
    return no_volume, no_space
