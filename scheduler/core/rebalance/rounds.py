"""What the goals share while they look for repairs: the units that wait, and the repairs found so far."""

from collections import deque
from collections.abc import Container, Hashable
from contextlib import ExitStack, suppress
from functools import lru_cache

from attrs import define, field

from predicates.groups.peers import policy_of
from predicates.groups.pools import SPLIT
from predicates.model.pods import Pod
from predicates.rule import RuleError
from predicates.snapshot.arrays import Mask
from scheduler.core.actions import SCHEDULER_ERROR, Refuse
from scheduler.core.nominations import Purpose
from scheduler.core.parts import Parts
from scheduler.core.planning.bounds import FreeRoom, most_that_fit
from scheduler.core.planning.plan import UnitPlan
from scheduler.core.queue.units import UNSCHEDULABLE
from scheduler.core.rebalance.attempts import Attempt
from scheduler.core.rebalance.eligibility import Eligibility
from scheduler.core.rebalance.plans import Beneficiaries, Repair, Unrepaired
from scheduler.core.work import MAY_SET_ASIDE, Work, in_one_go

_MOST_NODES = 64  # Whose free room is remembered, since every sort of unit asks about the same few.


@define(eq=False)
class Alike:
    """Units that get the same answer, in the queue's order."""

    units: deque[list[Pod]] = field(factory=deque)
    resolvable: Mask | None = None  # Only in a plan, during which no node comes or goes.


class WaitingUnits:
    """The waiting units that moves might help."""

    def __init__(self, parts: Parts, kept: ExitStack | None = None) -> None:
        """For a plan, whatever starts stays in the snapshot until `kept` closes."""
        self._parts, self._cluster, self._kept = parts, parts.state.cluster, kept
        self._free_room = lru_cache(_MOST_NODES)(lambda row, _version: FreeRoom(self._cluster, row))
        self.left: list[Alike] = []
        self.started: set[str] = set()  # UIDs.
        self.repaired: set[Hashable] = set()  # Workloads found without drift. Only a pod that starts can change that.

    def survey(self, backing_off: Container[Hashable] = ()) -> Work[None]:
        """List the waiting units, leaving out those that fit and those for which the engine preempts."""
        alike: dict[Hashable, Alike | None] = {}
        for unit in sorted(self._parts.state.queue.units.values(), key=lambda unit: unit.rank):
            yield MAY_SET_ASIDE
            if not self.waits(pods := unit.pods) or any(pod.uid in backing_off for pod in pods):
                continue
            if self._parts.profile_of(pods[0]).name != pods[0].scheduler_name:
                continue
            if self._kept is None:  # The engine is at work, so its word is taken.
                if unit.state != UNSCHEDULABLE or any(map(self._parts.preemption.is_waiting, pods)):
                    continue
                alike.setdefault(key := self._key(pods), Alike())
            elif (key := self._key(pods)) not in alike:
                if (plan := (yield from self._start_for_good(pods, may_preempt=True))).starts_now:
                    continue
                alike[key] = None if plan.evictions else Alike()
            if others := alike[key]:
                others.units.append(pods)
        self.left = list(filter(None, alike.values()))

    def waits(self, pods: list[Pod]) -> bool:
        """Return whether all of these pods still lack a node."""
        return bool(pods) and all(self._parts.state.unbound(p.uid) and p.uid not in self._cluster.placed for p in pods)

    def start(self, pods: list[Pod], attempt: Attempt, *, may_preempt: bool = False) -> Work[UnitPlan]:
        """Plan a unit as the engine would now, and place it in the attempt if it starts."""
        try:
            plan = yield from in_one_go(self._parts.plan(pods, may_preempt=may_preempt))
            for pod, name in placements(pods, plan):
                row = self._cluster.nodes.row_of(name)
                assert row is not None
                attempt.trial.place(self._parts.judge(pod), row)
                yield None
        except RuleError as error:
            return UnitPlan(refusal=Refuse(pods[0], SCHEDULER_ERROR, str(error)))
        return plan

    def keep(self, attempt: Attempt, beneficiaries: Beneficiaries) -> None:
        """Leave an attempt in the plan, with the pods that it has started."""
        assert self._kept is not None
        nominations = self._parts.state.nominations
        for pod, node_name in beneficiaries:  # A quota sees no trial, but it does count nominees.
            self._kept.callback(nominations.put, pod, Purpose.MOVE, "")
            nominations.put(pod, Purpose.MOVE, node_name)
            self._cluster.nominees.set_placed(pod.uid, placed=True)
        attempt.keep_until(self._kept)
        if any(policy_of(pod) or SPLIT in pod.annotations for pod, _ in beneficiaries):
            self.repaired.clear()
        self.started.update(pod.uid for pod, _ in beneficiaries)

    def start_on(self, node_names: set[str]) -> Work[None]:
        """Start the units that fit now that pods have left these nodes."""
        for alike in self.left:
            while (yield from self._may_start(alike, node_names)):
                if not (yield from self._start_for_good(alike.units[0])).starts_now:
                    break

    def taker(self, node_name: str) -> Work[Pod | None]:
        """Return a waiting pod that would start on this node as it is now, if there is one."""
        for alike in self.left:
            if (yield from self._may_start(alike, {node_name})):
                return alike.units[0][0]
        return None

    def _may_start(self, alike: Alike, node_names: set[str]) -> Work[bool]:
        """Return whether the first of these units might start on one of these nodes, by the cheapest tests first."""
        cluster = self._cluster
        while alike.units and not self.waits(alike.units[0]):
            alike.units.popleft()
        if not alike.units:
            return False
        pod = (pods := alike.units[0])[0]
        for row in map(cluster.nodes.row_of, node_names):
            if row is None or (alike.resolvable is not None and not alike.resolvable[row]):
                continue
            if self._free_room(row, cluster.versions.of_row(row)).lacking(pod):
                continue
            with suppress(RuleError):
                verdict = self._parts.judge(pod)
                if not (refusal := verdict.refusal_at(row)):
                    needed = len(self._parts.gangs.essential(pods))
                    return needed == 1 or needed <= (yield from most_that_fit(self._parts.judge, pods))
                if self._kept is not None and alike.resolvable is None and not refusal[0].reads_pods:
                    verdict.feasible()
                    alike.resolvable = verdict.diagnose().resolvable()
            yield None
        return False

    def _start_for_good(self, pods: list[Pod], *, may_preempt: bool = False) -> Work[UnitPlan]:
        """Plan a unit, and leave it in the snapshot if it starts."""
        with Attempt(self._parts) as attempt:
            if (plan := (yield from self.start(pods, attempt, may_preempt=may_preempt))).starts_now:
                self.keep(attempt, placements(pods, plan))
        return plan

    def _key(self, pods: list[Pod]) -> Hashable:
        """Return a key that is equal for units that would get the same answer."""
        pod = pods[0]
        try:
            held = self._cluster.nominees.node_of(pod.uid)
            return (
                key
                if (key := self._parts.route(pod)[1]) != pod.uid
                else (self._parts.judge(pod).key, pod.may_preempt, held)
            )
        except RuleError:
            return pod.uid


@define
class Round:
    """One look at every finding. A goal may be set aside only between attempts, and stops once the round is over."""

    parts: Parts
    eligibility: Eligibility
    waiting: WaitingUnits
    kept: ExitStack | None  # Repairs stay in the snapshot until this closes. Without it the first ends the round.
    moves_left: int
    backing_off: Container[Hashable] = ()  # As for `Planner.next_repair`.
    repairs: list[Repair] = field(factory=list)
    unrepaired: list[Unrepaired] = field(factory=list)

    @property
    def is_over(self) -> bool:
        return self.moves_left <= 0

    def accept(self, attempt: Attempt, repair: Repair) -> Work[None]:
        """Add a repair to the round. In a plan, keep its moves and start whatever then fits."""
        if repair.moves:
            self.repairs.append(repair)
            self.moves_left = 0 if self.kept is None else self.moves_left - len(repair.moves)
        if self.kept is not None:
            self.waiting.keep(attempt, repair.beneficiaries)
            yield from self.waiting.start_on({move.pod.node_name for move in repair.moves})

    def unemptied(self) -> Mask:
        """Return the nodes that have not been emptied. Only a quorum or a split may use the others."""
        return ~self.parts.state.cluster.emptied_rows()


def objections(found: dict[str, list[str]]) -> str:
    """Join the first few reasons why pods cannot be moved, each with a pod's name."""
    named = [
        f"{names[0]} {why}" + (f" (and {len(names) - 1} more)" if names[1:] else "") for why, names in found.items()
    ]
    return "; ".join(named[:3])


def placements(pods: list[Pod], plan: UnitPlan) -> Beneficiaries:
    """Return those of the unit's pods that start now under the plan, each with its node."""
    return tuple([(pod, plan.nodes[pod.uid]) for pod in pods if pod.uid in plan.nodes]) if plan.starts_now else ()
