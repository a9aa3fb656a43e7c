"""Each node's GPUs as cards: how many it has, how much of them is in use, and how much a pod could still be given."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from predicates.devices.allocation import inventory_of
from predicates.devices.allocator import fresh_search
from predicates.devices.demand import Demand
from predicates.devices.search import Fault, members
from predicates.devices.usage import WHOLE, share_free
from predicates.model.device_claims import ClaimSpec, DeviceRequest
from predicates.model.devices import Device
from predicates.snapshot.cluster import Snapshot
from predicates.snapshot.device_pools import Pool


class Cards(NamedTuple):
    used: float
    total: float
    free: float  # What is neither this nor used is tainted, or cannot be claimed for another reason.


def is_gpu(resource: str) -> bool:
    """Of an extended resource. Those that count a GPU's memory or cores are left out."""
    return resource.endswith("/gpu") or resource in ("gpu.intel.com/i915", "gpu.intel.com/xe")


class Gpus:
    def __init__(self, cluster: Snapshot) -> None:
        self._cluster = cluster
        self.resources = {name for node in cluster.nodes for name in node.allocatable if is_gpu(name)}
        devices = cluster.devices
        # While any of these cannot be read, no device counts as free.
        self.problem = devices.claims.problem or devices.slices.problem or devices.classes.problem
        self.classes: set[str] = set()  # Those that select a GPU of some node that was asked about.
        self._demands = {
            each.name: Demand((ClaimSpec(((DeviceRequest("any", each.name, 1),),)),), release=cluster.release)
            for each in cluster.devices.classes.items.values()
        }

    def on(self, row: int) -> Cards | None:
        """A vendor's cards count once, although both its device plugin and its driver may publish them."""
        cluster, rows = self._cluster, slice(row, row + 1)
        by_plugin, by_driver = defaultdict[str, list[Cards]](list), defaultdict[str, list[Cards]](list)
        for name in self.resources:
            if total := cluster.nodes[row].allocatable.get(name):
                used = int(cluster.load.requested(name, rows)[0])
                by_plugin[_vendor(name)].append(Cards(used, total, max(total - used, 0)))
        for driver, card in self._cards(row):
            by_driver[_vendor(driver)].append(card)
        found = [
            _once(_sum(by_plugin[vendor]), _sum(by_driver[vendor])) for vendor in by_plugin.keys() | by_driver.keys()
        ]
        return _sum(found) if found else None

    def free_shares(self, row: int) -> dict[str, float]:
        """By ID, how much of each device a claim with no tolerations could have now, as the allocator sees it."""
        cluster, shares = self._cluster, {}
        inventory, uses = inventory_of(cluster, row), cluster.devices.uses
        for name, demand in self._demands.items() if inventory.pools and not self.problem else ():
            allocator = demand.allocator(cluster.nodes[row], cluster)
            if allocator is None or isinstance(candidates := allocator.candidates(inventory), Fault):
                continue
            (option,) = candidates.problem.requests[0].options
            free = fresh_search(candidates, uses.get).free(option)
            for number in members(option.matching):
                if device := candidates.devices[number]:
                    if _is_own_gpu(device):
                        self.classes.add(name)
                    # A request that names no share takes the default or all, so a smaller one may still fit.
                    is_shared = device.shareable and device.id in uses and not option.barred >> number & 1
                    if free >> number & 1 or is_shared:
                        shares[device.id] = share_free(device, uses.get(device.id)) / WHOLE
        return shares

    def _cards(self, row: int) -> Iterator[tuple[str, Cards]]:
        """The partitions of one card are the devices that draw on one set of counters."""
        uses, shares = self._cluster.devices.uses, self.free_shares(row)
        for pool in inventory_of(self._cluster, row).pools:
            cards: dict[Hashable, list[Device]] = defaultdict(list)
            for device in filter(_is_own_gpu, pool.devices):
                cards[pool.counters[device.id][0][0][:2] if device.id in pool.counters else device.id].append(device)
            for devices in cards.values():
                taken = {each.id: 1 - share_free(each, uses[each.id]) / WHOLE for each in devices if each.id in uses}
                used = _drawn(pool, taken) if devices[0].id in pool.counters else sum(taken.values())
                is_open = any(shares.get(each.id) for each in devices)
                yield devices[0].driver, Cards(used, 1, 1 - used if is_open else 0)


def _drawn(pool: Pool, taken: dict[str, float]) -> float:
    """The share of a card's scarcest counter that these shares of its partitions take."""
    drawn: dict[Hashable, float] = defaultdict(float)
    for device, share in taken.items():
        for counter, amount in pool.counters[device]:
            drawn[counter] += share * amount / max(pool.limits.get(counter, 0), 1)
    return min(1, max(drawn.values(), default=0))


def _is_own_gpu(device: Device) -> bool:
    """A device that several nodes reach would be counted on each."""
    return "gpu" in device.driver and bool(device.reach.node_name)


def _vendor(name: str) -> str:
    """`nvidia.com`, for both `nvidia.com/gpu` and `gpu.nvidia.com`."""
    return ".".join(name.partition("/")[0].split(".")[-2:])


def _sum(cards: list[Cards]) -> Cards:
    return Cards(*map(sum, zip(Cards(0, 0, 0), *cards, strict=True)))


def _once(plugin: Cards, driver: Cards) -> Cards:
    if not (plugin.total and driver.total):
        return plugin if plugin.total else driver
    total, used = max(plugin.total, driver.total), plugin.used + driver.used
    return Cards(min(used, total), total, max(0, min(total - used, plugin.free + driver.free)))
