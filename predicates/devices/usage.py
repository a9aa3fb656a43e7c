"""How much of each device is in use, as a share of the device."""

from collections.abc import Iterable

from predicates.devices.allocation import inventory_of
from predicates.model.devices import Device
from predicates.snapshot.cluster import Snapshot
from predicates.snapshot.devices import DeviceReservation, Use

WHOLE = 1_000_000


def share_free(device: Device, use: Use) -> int:
    """In millionths. Of several capacities, the scarcest counts."""
    if not isinstance(use, tuple) or not device.shareable:
        return WHOLE if use is None else 0
    totals = [(device.capacity[name].total, used) for name, used in use if name in device.capacity]
    return max(0, min([WHOLE * (total - used) // total for total, used in totals if total], default=WHOLE))


def use_by_driver(cluster: Snapshot, rows: Iterable[int]) -> dict[str, tuple[float, int]]:
    """For the devices that these nodes can reach: how many devices' worth is in use, and how many there are."""
    pools = {pool for row in rows for pool in inventory_of(cluster, row).pools}
    totals: dict[str, tuple[float, int]] = {}
    for device in {device.id: device for pool in pools for device in pool.devices}.values():
        used, count = totals.get(device.driver, (0.0, 0))
        totals[device.driver] = used + 1 - share_free(device, cluster.devices.uses.get(device.id)) / WHOLE, count + 1
    return totals


def reserved_devices(cluster: Snapshot) -> dict[str, list[str]]:
    """By namespace/claim, the devices of the pods that are assumed. In a simulation, those are all that it placed."""
    found = {}
    for pod in cluster.placed.values():
        for each in cluster.reservations.of_kind(DeviceReservation, pod.uid):
            name = each.claim.name or f"{pod.name}-extended-resources"
            found[f"{pod.namespace}/{name}"] = [allocated.device for allocated in each.allocation.devices]
    return found
