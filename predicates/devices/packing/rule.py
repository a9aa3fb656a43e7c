"""Prefer the node, and on it the GPUs, where a pod strands the least GPU capacity."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from predicates.devices.allocation import reserve_devices
from predicates.devices.demand import Demand, demand_of
from predicates.devices.packing.shapes import Gpus, are_alike, learn
from predicates.devices.packing.usable import Ask, Floats, Usable
from predicates.model.pods import Pod
from predicates.model.sharing import NONE
from predicates.model.workloads import REPLACING_KINDS
from predicates.rule import MAX_SCORE, Requested, Rule, Sees
from predicates.rules.balanced import NodeResourcesBalancedAllocation
from predicates.rules.image_locality import ImageLocality
from predicates.rules.resources import NodeResourcesFit
from predicates.rules.spread import PodTopologySpread
from predicates.snapshot.arrays import Ints, Rows
from predicates.snapshot.changes import Change
from predicates.snapshot.cluster import Snapshot
from predicates.snapshot.devices import DeviceReservation

_LEARN_SECONDS = 60.0  # So that the shapes also follow a cluster that changes slowly.
_LEARN_SHARE = 8  # Also after as many decisions or arrivals as this part of the pods, so each costs the same.
_UNITS_PER_GPU = 10**9
_NO_FIT = -(2**55)
_PULL_AGAINST = (NodeResourcesFit.name, NodeResourcesBalancedAllocation.name, ImageLocality.name)


def stranded_gpus(cluster: Snapshot, args: Mapping[str, Any] = NONE, free: Requested | None = None) -> Floats:
    """By row, the GPUs' worth that is free but that no pod like those running or waiting could take.

    It needs no profile with the score on. `args` are the plugin's, and say which devices count. `free` gives
    the CPU and memory that are left, if that is less than what is not requested.
    """
    return Usable(learn(Gpus.of(args), cluster)[0], cluster).stranded(cluster, free or cluster.free)


class Packed(NamedTuple):
    usable: Usable  # A new one makes a new want, and so fresh scores.
    ask: Ask
    spreads: bool  # It is a replica or has constraints of its own. A Job's pods do not, though a Service selects them.


class GpuPacking(Rule[Packed]):
    # `want` learns from all pods, but it runs for each and carries what it learnt. To declare ALL_PODS for that would
    # have every node scored afresh after every placement.
    reads = Change.NODE | Change.NODE_PODS | Change.DEVICES | Change.ALL_DEVICES
    sees = Sees.POD_IF_ANY
    score_reserves = True
    breaks_ties_of = PodTopologySpread.name

    def __init__(self, args: Mapping[str, Any] = NONE) -> None:
        super().__init__(args)
        self._gpus = Gpus.of(args)
        self._all_pods = bool(args.get("allPods"))
        self._usable: Usable | None = None
        self._learnt_at, self._unbound_then, self._placed_then, self._asked = 0.0, 0, 0, 0

    def want(self, pod: Pod, cluster: Snapshot) -> Packed | None:
        template = pod.template
        if not (template.has_resource_claims or template.extended_requests or self._all_pods):
            return None
        demand = demand_of(pod, cluster) if pod.device_claims else None
        needs = self._gpus.needs(pod, demand.specs if isinstance(demand, Demand) else (), cluster)
        # A sibling's claims may be for other devices, so only a pod without any can answer None for its class.
        if not (needs or template.has_resource_claims or self._all_pods):
            return None
        ask = Ask(needs, pod.requests.get("cpu", 0), pod.requests.get("memory", 0))
        spreads = bool(template.spread or (pod.owner and pod.owner.kind in REPLACING_KINDS))
        return Packed(self._learnt(cluster), ask, spreads)

    def replaces(self, want: Packed) -> tuple[str, ...]:
        if not self._packs(want):
            return ()
        return _PULL_AGAINST if want.spreads else (*_PULL_AGAINST, PodTopologySpread.name)

    def score(self, want: Packed, cluster: Snapshot, rows: Rows) -> Ints | None:
        if not self._packs(want):
            return None
        losses = want.usable.losses(want.ask, cluster, rows)
        scores: Ints = np.maximum(np.rint(losses * -_UNITS_PER_GPU), _NO_FIT).astype(np.int64)
        # Where no GPU is at stake, the node with the most CPU free is best, as it is by default.
        allocatable = cluster.nodes.allocatable("cpu", rows)
        scores -= cluster.load.scored("cpu", rows) * MAX_SCORE // np.maximum(allocatable, 1) * (scores == 0)
        return scores

    def normalize(self, scores: Ints) -> Ints:
        """Only the best get the full score, however near the rest."""
        best = int(scores.max())
        worst = int(scores.min(where=scores > _NO_FIT, initial=best))
        scaled: Ints = (np.maximum(scores, worst) - worst) * (MAX_SCORE - 1) // max(best - worst, 1)
        scaled[scores == best] = MAX_SCORE
        return scaled

    def reserve(self, want: Packed, cluster: Snapshot, pod: Pod, row: int) -> None:
        """DynamicResources has taken the first devices that fit. Take the best instead."""
        first = cluster.reservations.of_kind(DeviceReservation, pod.uid)
        if not (first and want.ask.needs):
            return
        cluster.reserve(pod.uid, DeviceReservation, ())
        move, gpus = want.usable.best_move(want.ask, cluster, row), want.usable.layouts.devices(cluster, row)
        # All that are like the chosen are allowed, so that selectors and constraints have some choice.
        avoid = {name for name, gpu in gpus.items() if move and gpu not in move.taken}
        if avoid.isdisjoint([each.device for held in first for each in held.allocation.devices]):
            cluster.reserve(pod.uid, DeviceReservation, first)
        else:
            demand = demand_of(pod, cluster)
            assert isinstance(demand, Demand)
            reserve_devices(demand, cluster, pod, row, avoid)

    def _packs(self, want: Packed) -> bool:
        return self._all_pods or bool(want.ask.needs)

    def _learnt(self, cluster: Snapshot) -> Usable:
        usable, unbound = self._usable, len(cluster.unbound)
        # Checking a backlog against the same pods teaches nothing.
        self._asked += self._placed_then != len(cluster.placed)
        self._placed_then = len(cluster.placed)
        drift = self._asked + abs(unbound - self._unbound_then)
        if (
            usable is None
            or not usable.is_current(cluster)
            or drift * _LEARN_SHARE > len(cluster.placed) + unbound
            or cluster.now >= self._learnt_at + _LEARN_SECONDS
        ):
            mix, unmet = learn(self._gpus, cluster)
            self._learnt_at, self._unbound_then, self._asked = cluster.now, unbound, 0
            if usable is None or not (usable.is_current(cluster) and are_alike(usable.mix, mix)):
                usable = Usable(mix, cluster, spare=usable is None or usable.spare)
            if (spare := usable.has_spare(unmet, cluster)) != usable.spare:
                usable = Usable(usable.mix, cluster, spare=spare)
            self._usable = usable
        return usable
