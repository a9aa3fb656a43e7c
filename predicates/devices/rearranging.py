"""Give other devices to the members of a gang that a trial has put on a node, so that one more fits there.

Each member takes the first answer for its own claims, which may leave nothing for the next: a whole GPU, say, where
both could have had a half. One search over the claims of several members finds such an answer.
"""

from collections.abc import Collection, Iterator
from itertools import islice

from predicates.devices.allocation import inventory_of, reservations_for
from predicates.devices.demand import Demand, claims_of
from predicates.devices.search import Fault
from predicates.model.device_claims import DeviceClaim
from predicates.model.pods import Pod
from predicates.rule import Reason
from predicates.snapshot.cluster import Snapshot
from predicates.snapshot.devices import DeviceReservation, Use, total_use

_MOST_ALONE = 4


def rearrange(demand: Demand, cluster: Snapshot, pod: Pod, row: int, others: Collection[Pod]) -> bool:
    """Return whether the others' reservations were changed. The pod's own devices are left for it to reserve."""
    for claims in _choices(_movable(cluster, pod, others)):
        if changed := _solve_with(claims, demand, cluster, row):
            for other in others:
                new = [
                    changed.get(each.claim.uid, each)
                    for each in cluster.reservations.of_kind(DeviceReservation, other.uid)
                ]
                cluster.reserve(other.uid, DeviceReservation, new)
            return True
    return False


def _movable(cluster: Snapshot, pod: Pod, others: Collection[Pod]) -> list[DeviceReservation]:
    """The allocations that are neither written nor being written, and on which only these other pods rely."""
    devices, uids, own = cluster.devices, {other.uid for other in others}, claims_of(pod, cluster)
    assert not isinstance(own, Reason)
    by_claim = {
        each.claim.uid: each for other in others for each in cluster.reservations.of_kind(DeviceReservation, other.uid)
    }
    for claim in own:
        by_claim.pop(claim.uid, None)
    return [
        each
        for uid, each in by_claim.items()
        if each.document and each.claim.name and not devices.is_being_written(uid) and devices.consumers(uid) <= uids
    ]


def _choices(movable: list[DeviceReservation]) -> Iterator[list[DeviceClaim]]:
    """First one claim at a time, the latest first, since a search over all of them can run out of steps."""
    unlike = {(each.claim.spec, *(one.request for one in each.allocation.devices)): each.claim for each in movable}
    for claim in islice(reversed(unlike.values()), _MOST_ALONE):
        yield [claim]
    if len(movable) > 1:
        yield [each.claim for each in movable]


def _solve_with(claims: list[DeviceClaim], demand: Demand, cluster: Snapshot, row: int) -> dict[str, DeviceReservation]:
    """By claim UID, new allocations for these claims beside which the demand can be met. Empty if none is found."""
    node, uids = cluster.nodes[row], {claim.uid for claim in claims}

    def use_of(device: str) -> Use:
        return total_use(use for uid, use in cluster.devices.holders(device).items() if uid not in uids)

    specs = (*(claim.spec for claim in claims), *demand.specs)
    allocator = demand._replace(specs=specs).allocator(node, cluster)
    assert allocator is not None
    if isinstance(candidates := allocator.candidates(inventory_of(cluster, row)), Fault):
        return {}
    if not isinstance(picks := allocator.solve(candidates, use_of), tuple):
        return {}
    return {each.claim.uid: each for each in reservations_for(claims, picks, allocator, candidates, node.name)}
