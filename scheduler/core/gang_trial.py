"""Try a whole gang on the snapshot and roll it back, so that a gang which does not fit holds nothing."""

from collections.abc import Callable, Hashable
from contextlib import ExitStack
from random import Random

from attrs import define, field

from predicates.model.pods import Pod
from predicates.pipeline import Verdict
from predicates.snapshot.cluster import Snapshot
from scheduler.core.actions import Evict, Work
from scheduler.core.placement import changes_at, find_row, helpful_changes, occupy
from scheduler.core.preemption import Candidate, Preemption
from scheduler.core.profiles import Profile


@define
class GangPlan:
    needed: int
    seats: list[tuple[Pod, int]] = field(factory=list)  # Each member that has a place, and its row.
    evictions: list[Evict] = field(factory=list)
    fitting: int = 0  # How many fit with nobody evicted.
    obstacle: str = ""  # What stopped the first member that did not.
    reads: int = 0
    changes_at: float | None = None

    @property
    def complete(self) -> bool:
        return len(self.seats) >= self.needed


def _hardest_first(pod: Pod) -> tuple[object, ...]:
    """Small members would otherwise scatter over the only nodes that can take the large ones."""
    requests, preference = pod.requests, pod.template.node_preference
    devices = sum(amount for name, amount in requests.items() if "/" in name)
    confined = bool(pod.claims or preference.required or preference.selector.requirements)
    return -pod.priority, -devices, not confined, -requests.get("cpu", 0), -requests.get("memory", 0)


class GangTrial:
    def __init__(
        self, cluster: Snapshot, profile_of: Callable[[Pod], Profile], preemption: Preemption, random: Random
    ) -> None:
        self._cluster, self._profile_of, self._preemption, self._random = cluster, profile_of, preemption, random

    def run(self, pods: list[Pod], needed: int, *, may_preempt: bool) -> Work[GangPlan]:
        plan = GangPlan(needed)
        with self._cluster.trial(), ExitStack() as reservations:

            def seat(verdict: Verdict, row: int) -> None:
                occupy(verdict, row)
                reservations.callback(verdict.unreserve)
                plan.seats.append((verdict.pod, row))

            left = yield from self._fill(sorted(pods, key=_hardest_first), plan, seat)
            # A member that follows another, by affinity or spread, may fit now that the others are in.
            while left and not plan.complete and plan.fitting < len(plan.seats):
                plan.fitting = len(plan.seats)
                left = yield from self._fill(left, plan, seat)
            plan.fitting = len(plan.seats)
            if may_preempt:
                yield from self._make_room(left, plan, seat)
        return plan

    def _judge(self, pod: Pod) -> Verdict:
        return self._profile_of(pod).pipeline.judge(pod, self._cluster)

    def _fill(self, pods: list[Pod], plan: GangPlan, seat: Callable[[Verdict, int], None]) -> Work[list[Pod]]:
        """Seat whoever fits, and return the rest."""
        left: list[Pod] = []
        for pod in pods:
            verdict = self._judge(pod)
            row = find_row(verdict, self._random)
            if row is not None:
                seat(verdict, row)
            else:
                diagnosis = verdict.diagnose()
                if not left:
                    plan.obstacle = f"{pod.name} does not fit: {diagnosis.message}"
                plan.reads |= helpful_changes(diagnosis)
                plan.changes_at = min(filter(None, (plan.changes_at, changes_at(verdict))), default=None)
                left.append(pod)
            yield
        return left

    def _make_room(self, pods: list[Pod], plan: GangPlan, seat: Callable[[Verdict, int], None]) -> Work[None]:
        cluster, hopeless = self._cluster, set[Hashable]()
        victims: list[Pod] = []
        for pod in pods:
            profile = self._profile_of(pod)
            if plan.complete or not (profile.preempts and cluster.pods.any_below(pod.priority)):
                continue
            verdict = self._judge(pod)
            if verdict.key in hopeless:
                continue
            row = find_row(verdict, self._random)  # An earlier member's victims may have left room for two.
            if row is None:
                found = yield from self._preemption.search(profile, verdict, verdict.diagnose(), victims)
                if not isinstance(found, Candidate):
                    hopeless.add(verdict.key)
                    continue
                for victim in found.victims:
                    cluster.remove_pod(victim.uid)
                victims += found.victims
                plan.evictions.append(Evict(pod, found.victims))
                row = cluster.nodes.row_of(found.node_name)
                assert row is not None
            seat(verdict, row)
            yield
