"""The map's data: how full each node is, and what is on one."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from predicates.devices.allocation import inventory_of
from predicates.devices.demand import devices_by_class
from predicates.devices.packing.rule import stranded_gpus
from predicates.devices.usage import WHOLE, share_free
from predicates.model.devices import Device
from predicates.model.nodes import HOSTNAME, ZONE
from predicates.model.pods import Pod
from predicates.model.quantity import format_amount
from predicates.rules.node_pool import NodePool
from predicates.snapshot.arrays import Ints, Mask, Rows
from predicates.snapshot.cluster import Snapshot
from scheduler.analysis.gpus import Cards, Gpus
from scheduler.analysis.pools import POOL_LABELS, pool_of
from scheduler.core.engine import Engine
from scheduler.core.planning.bounds import amounts
from scheduler.errors import InputError

_MOST_LABELS = 16
_FIRST = ("cpu", "memory", "pods")

Amount = tuple[float, float, float, float]  # Requested, allocatable, free and held.


class _Room:
    """What the scheduler would give a pod that outranks no nominee."""

    def __init__(self, engine: Engine) -> None:
        cluster = self._cluster = engine.cluster
        self.gpus, self.outside = Gpus(cluster), _outside_every_pool(engine)
        self.is_open = ~self.outside & np.array(
            [not (node.unschedulable or node.is_down or node.not_ready) for node in cluster.nodes], bool
        )
        self._held: dict[str, Ints] = defaultdict(lambda: np.zeros(len(cluster.nodes), np.int64))
        for pod in cluster.nominees:
            if (row := cluster.nodes.row_of(pod.node_name)) is not None:
                for name, amount in amounts(pod).items():
                    self._held[name][row] += amount

    def free(self, name: str, rows: Rows) -> Ints:
        free: Ints = np.maximum(self._cluster.free(name, rows) - self._held[name][rows], 0) * self.is_open[rows]
        return free

    def amounts(self, name: str, rows: Rows) -> list[Amount]:
        cluster = self._cluster
        held = np.clip(cluster.free(name, rows), 0, self._held[name][rows]) * self.is_open[rows]
        columns = cluster.load.requested(name, rows), cluster.nodes.allocatable(name, rows), self.free(name, rows), held
        return list(zip(*(column.tolist() for column in columns), strict=True))

    def of_gpus(self, row: int, cards: Cards) -> Amount:
        """Claims are allocated only with the bind, so a nominee's count by what they ask for."""
        cluster, claims = self._cluster, dict[str, Counter[str]]()
        pods = cluster.nominees.on(cluster.nodes[row].name)
        for pod in pods:
            claims |= devices_by_class(pod, cluster, lambda _: int(cards.total))
        unallocated = [
            counts
            for uid, counts in claims.items()
            if (claim := cluster.devices.by_uid.get(uid)) and not claim.allocation
        ]
        asked = sum(counts[name] for counts in unallocated for name in self.gpus.classes)
        asked += sum(pod.requests.get(name, 0) for pod in pods for name in self.gpus.resources)
        idle = cards.free if self.is_open[row] else 0
        return round(cards.used, 6), cards.total, round(max(idle - asked, 0), 6), round(min(idle, asked), 6)


def _outside_every_pool(engine: Engine) -> Mask:
    nodes = engine.cluster.nodes
    outside = np.ones(len(nodes), bool)
    for profile in engine.profiles.values():
        pools = [stage.rule.pool for stage in profile.pipeline.stages if isinstance(stage.rule, NodePool)]
        outside &= ~nodes.matching(pools[0], nodes.rows) if pools else False
    return outside


def overview(engine: Engine) -> dict[str, Any]:
    """Each node's `in` has its value for each of `groupings`, and each of its resources is an `Amount`."""
    cluster, room = engine.cluster, _Room(engine)
    keys = _labels_to_group_by(cluster)
    pools = {f"{key}={node.labels[key]}" for node in cluster.nodes for key in POOL_LABELS if key in node.labels}
    has_pools = bool(pools)
    columns = {name: room.amounts(name, cluster.nodes.rows) for name in _FIRST}
    cards = [room.gpus.on(row) for row in range(len(cluster.nodes))]
    # No name at all would mean NVIDIA's and AMD's resources, and every class.
    counted = {"resources": [*room.gpus.resources, ""], "deviceClasses": [*room.gpus.classes, ""]}
    stranded = stranded_gpus(cluster, counted, room.free).tolist()
    entries = []
    for row, node in enumerate(cluster.nodes):
        facts: dict[str, Any] = {name: column[row] for name, column in columns.items()}
        if own := cards[row]:
            free = (gpu := room.of_gpus(row, own))[2]
            takes_a_pod = all(facts[name][2] or not facts[name][1] for name in _FIRST)
            facts["gpu"], facts["stranded"] = gpu, round(min(stranded[row], free), 6) if takes_a_pod else free
            facts["unusable"] = round(max(own.total - own.used - own.free, 0), 6)
        facts |= {
            "held": len(cluster.nominees.on(node.name)),
            "cordoned": node.unschedulable,
            "down": node.is_down or node.not_ready,
            "outside": bool(room.outside[row]),
        }
        entries.append(
            {"name": node.name, "in": [pool_of(node)] * has_pools + [node.labels.get(key) for key in keys]}
            | {name: value for name, value in facts.items() if value}
        )
    groupings = ["pool"] * has_pools + keys
    return {"groupings": groupings, "pools": sorted(pools), "nodes": entries, "unseen": room.gpus.problem}


def search_words(cluster: Snapshot) -> list[tuple[str, str, str]]:
    """Each node's name, labels and pods, which only a search needs."""
    return [
        (
            node.name,
            " ".join(f"{key}={value}" for key, value in node.labels.items()),
            " ".join(pod.key for pod in cluster.load.pods_on(row)),
        )
        for row, node in enumerate(cluster.nodes)
    ]


def _labels_to_group_by(cluster: Snapshot) -> list[str]:
    """The zone, racks, and then the other labels that divide the nodes without naming each."""
    values: dict[str, set[str]] = defaultdict(set)
    counts: dict[str, int] = defaultdict(int)
    for node in cluster.nodes:
        for key, value in node.labels.items():
            values[key].add(value)
            counts[key] += 1

    def rank(key: str) -> tuple[int, int, str]:
        return 0 if key == ZONE else 1 if "rack" in key.lower() else 2, -counts[key], key

    def divides(key: str) -> bool:
        return len(values[key]) < counts[key] and (len(values[key]) > 1 or counts[key] < len(cluster.nodes))

    keys = [key for key in values if key not in (HOSTNAME, *POOL_LABELS) and (rank(key)[0] < 2 or divides(key))]
    return sorted(keys, key=rank)[:_MOST_LABELS]


def details(engine: Engine, names: Iterable[str], unready: Collection[str]) -> dict[str, Any]:
    room = _Room(engine)
    return {name: _detail(engine.cluster, room, name, unready) for name in names}


def _detail(cluster: Snapshot, room: _Room, name: str, unready: Collection[str]) -> dict[str, Any]:
    if (row := cluster.nodes.row_of(name)) is None:
        raise InputError(f"there is no node {name!r}")
    node, shares = cluster.nodes[row], room.gpus.free_shares(row)
    resources = [each for each in dict.fromkeys((*_FIRST, *sorted(node.allocatable))) if node.allocatable.get(each)]
    devices = [device for pool in inventory_of(cluster, row).pools for device in pool.devices]
    pods = sorted(cluster.load.pods_on(row), key=lambda pod: (-pod.requests.get("cpu", 0), pod.key))
    return {
        "labels": dict(sorted(node.labels.items())),
        "taints": [*map(str, node.taints)],
        "resources": [(each, *room.amounts(each, slice(row, row + 1))) for each in resources],
        "pods": [_pod_entry(pod, unready) for pod in pods],
        "heldFor": [{"name": pod.key, "requests": requests_of(pod)} for pod in cluster.nominees.on(name)],
        "devices": [_device_entry(device, cluster, shares.get(device.id, 0)) for device in devices],
    }


def _pod_entry(pod: Pod, unready: Collection[str]) -> dict[str, Any]:
    entry = {"name": pod.key, "requests": requests_of(pod), "priority": pod.priority}
    state = "terminating" if pod.terminating else "not ready" if pod.uid in unready else None
    return entry | {"state": state} if state else entry


def requests_of(pod: Pod) -> dict[str, str]:
    claims = len(pod.device_claims)
    amounts = {**pod.requests, "device claim" if claims == 1 else "device claims": claims}
    return {name: format_amount(name, amount) for name, amount in amounts.items() if amount}


def _device_entry(device: Device, cluster: Snapshot, free: float) -> dict[str, Any]:
    users = {uid for claim in cluster.devices.holders(device.id) for uid in cluster.devices.consumers(claim)}
    return {
        "driver": device.driver,
        "name": device.id.rpartition("/")[2],
        "share": round(1 - share_free(device, cluster.devices.uses.get(device.id)) / WHOLE, 4),
        "free": free > 0,
        "taints": list(dict.fromkeys(str(each) for each in device.taints if each.is_hard)),
        "pods": sorted(cluster.placed[uid].key for uid in users if uid in cluster.placed),
    }
