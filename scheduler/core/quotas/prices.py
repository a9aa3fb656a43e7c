"""What a pod is charged of the governed resources, and how much of each the pool has."""

from collections.abc import Collection
from functools import lru_cache, partial

import numpy as np

from predicates.devices.allocation import inventory_of
from predicates.devices.demand import devices_by_class
from predicates.devices.selection import Budget, TooCostly, select
from predicates.model.pods import Pod
from predicates.model.selectors import Selector
from predicates.model.sharing import NONE, FrozenMap
from predicates.snapshot.cluster import Snapshot
from scheduler.core.grouping import Job
from scheduler.core.quotas.tally import Amounts, Charge

DEVICES_SUFFIX = ".deviceclass.resource.k8s.io/devices"

_REMEMBERED_SHAPES = 4096


class Prices:
    """For one set of governed resources, and the device classes as they are now."""

    def __init__(self, cluster: Snapshot, governed: frozenset[str], pool: Selector | None) -> None:
        self.governed, self._cluster, self._pool = governed, cluster, pool
        # A class's devices are charged under each of its names, however they were asked for.
        self._class_of = {name: name.removesuffix(DEVICES_SUFFIX) for name in governed if name.endswith(DEVICES_SUFFIX)}
        served = cluster.devices.classes.served
        self._class_of |= {name: served[name] for name in governed if name in served}
        self._of_requests = lru_cache(_REMEMBERED_SHAPES)(self._price)

    def charges(self, pod: Pod, job: Job | None) -> tuple[Charge, ...]:
        own = self._of_requests(pod.requests)
        if job and job.resources:
            own = (
                Charge(own[0].amounts if own else NONE, job.key, self._governed(self._under_every_name(job.resources))),
            )
        if not (pod.device_claims and self._class_of):
            return own
        claims = [
            Charge(NONE, uid, self._governed({name: counts[each] for name, each in self._class_of.items()}))
            for uid, counts in devices_by_class(pod, self._cluster)
            if uid != pod.uid
        ]
        return (*own, *(charge for charge in claims if charge.floor))

    def totals(self) -> Amounts:
        """The pool's allocatable amounts."""
        slices = self._cluster.devices.slices.version if self._class_of else 0
        return self._cluster.nodes.memo((self, slices), self._count)

    def _price(self, requests: FrozenMap[int]) -> tuple[Charge, ...]:
        amounts = self._governed(self._under_every_name(requests) | {"pods": 1})
        return (Charge(amounts),) if amounts else ()

    def _under_every_name(self, amounts: Amounts) -> dict[str, int]:
        served = self._cluster.devices.classes.served
        return dict(amounts) | {
            name: sum(amount for asked, amount in amounts.items() if served.get(asked) == each)
            for name, each in self._class_of.items()
        }

    def _governed(self, amounts: Amounts) -> FrozenMap[int]:
        return FrozenMap({name: amount for name, amount in amounts.items() if amount > 0 and name in self.governed})

    def _count(self) -> Amounts:
        nodes = self._cluster.nodes
        rows = np.flatnonzero(nodes.matching(self._pool, nodes.rows)).tolist() if self._pool else range(len(nodes))
        names = self.governed | self._cluster.devices.classes.served.keys()
        plugins = {name: sum(nodes[row].allocatable.get(name, 0) for row in rows) for name in names}
        totals = self._under_every_name(plugins)
        count = lru_cache(None)(partial(self._devices, rows))
        for name, each in self._class_of.items():
            totals[name] += count(each)
        return {name: totals[name] for name in self.governed}

    def _devices(self, rows: Collection[int], class_name: str) -> int:
        if (device_class := self._cluster.devices.classes.get(class_name)) is None:
            return 0
        found = set[str]()
        for pool in {pool for row in rows for pool in inventory_of(self._cluster, row).pools}:
            try:
                answers = select(pool, device_class, (), Budget())
            except TooCostly:  # Nor can a pod be given them.
                continue
            found.update(device.id for device, answer in zip(pool.devices, answers, strict=True) if answer is True)
        return len(found)
