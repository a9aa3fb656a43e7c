"""What would be in use on a node with other pods on it: victims give up their devices, and nominees take theirs."""

from collections.abc import Callable

from predicates.devices.allocation import inventory_of
from predicates.devices.demand import Demand, demand_of
from predicates.devices.search import Fault
from predicates.snapshot.cluster import Snapshot
from predicates.snapshot.devices import Use, total_use


def supposed_uses(cluster: Snapshot, row: int) -> Callable[[str], Use]:
    """For a what-if on this row. Devices of pods that have already gone count as free too, since they soon will be."""
    devices, node, placed = cluster.devices, cluster.nodes[row], cluster.placed
    here = {pod.uid: pod for pod in cluster.load.pods_on(row)}
    known: dict[str, Use] = {}

    def is_gone(uid: str) -> bool:
        return placed[uid].node_name == node.name and uid not in here if uid in placed else uid in devices.departed

    def use_of(device: str) -> Use:
        if device not in known:
            holders = devices.holders(device).items()
            known[device] = total_use(use for claim, use in holders if not devices.ends_with(claim, is_gone))
        return known[device]

    for nominee in [pod for uid, pod in here.items() if uid not in placed]:
        demand = demand_of(nominee, cluster)
        allocator = demand.allocator(node, cluster) if isinstance(demand, Demand) else None
        if allocator is None or isinstance(candidates := allocator.candidates(inventory_of(cluster, row)), Fault):
            continue
        picks = allocator.solve(candidates, use_of)
        if not isinstance(picks, tuple):  # Some of its victims have yet to go, so keep all that it could use.
            known.update(dict.fromkeys(candidates.ids, True))
            continue
        for request, number, place in picks:
            option, device = candidates.problem.requests[request].options[number], candidates.ids[place]
            names = [name for name, _ in candidates.problem.capacity[place] or ()]
            takes = option.takes[place]
            if not option.admin:
                taken: Use = True if takes is None else tuple(zip(names, takes, strict=True))
                known[device] = total_use([use_of(device), taken])
    return use_of
