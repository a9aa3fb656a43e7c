"""Try a whole gang on the snapshot and roll it back, so that a gang which does not fit holds nothing."""

from collections.abc import Callable, Hashable
from contextlib import ExitStack, closing
from random import Random

from attrs import define, field

from predicates.evaluation.pipeline import Verdict
from predicates.model.pods import Pod
from predicates.rule import Withdrawal
from scheduler.core.actions import Evict, Work
from scheduler.core.findings import Candidate
from scheduler.core.gangs.strategies import Strategy, strategies
from scheduler.core.parts import Parts
from scheduler.core.placement import changes_at, choose, nominated_row, occupy, relevant_changes

_Assign = Callable[[Verdict, int], None]


@define(eq=False)
class GangPlan:
    needed: int
    assignments: list[tuple[Pod, int]] = field(factory=list)  # Each member that has a place, and its row.
    evictions: list[Evict] = field(factory=list)
    withdrawals: dict[str, Withdrawal] = field(factory=dict)  # By pod UID.
    fitting: int = 0  # How many fit with nobody evicted.
    obstacle: str = ""  # What stopped the first member that did not.
    reads: int = 0
    looks: int = 0  # A measure of what the trial cost.
    changes_at: float | None = None

    @property
    def complete(self) -> bool:
        return len(self.assignments) >= self.needed


class GangTrial:
    def __init__(self, parts: Parts, random: Random) -> None:
        self._cluster, self._judge, self._preemption, self._random = (
            parts.state.cluster,
            parts.judge,
            parts.preemption,
            random,
        )

    def run(self, pods: list[Pod], needed: int, *, may_preempt: bool) -> Work[GangPlan]:
        """The first plan that is complete, or else the one in which most members fit."""
        plans, ways = [], strategies(pods, needed, self._cluster)
        for strategy in ways:
            plans.append((yield from self._measured(strategy, needed, preempt=False)))
            if plans[-1].complete:
                return plans[-1]
        best = max(plans, key=lambda plan: plan.fitting)
        if may_preempt and not best.withdrawals and any(map(self._preemption.is_possible, pods)):
            plans.append((yield from self._measured(ways[plans.index(best)], needed, preempt=True)))
            if plans[-1].complete and (yield from self._outlasts_its_victims(plans[-1])):
                return plans[-1]
        best.looks = sum(plan.looks for plan in plans)
        for pod in pods:  # A member that did fit may get another place, and so make way for one that did not.
            best.reads |= relevant_changes(self._judge(pod))
            yield
        return best

    def _measured(self, strategy: Strategy, needed: int, *, preempt: bool) -> Work[GangPlan]:
        plan = GangPlan(needed)
        with closing(self._try(strategy, plan, preempt=preempt)) as work:
            for _ in work:
                plan.looks += 1
                yield
        return plan

    def _try(self, strategy: Strategy, plan: GangPlan, *, preempt: bool) -> Work[None]:
        with self._cluster.trial(), ExitStack() as reservations:

            def assign(verdict: Verdict, row: int) -> None:
                occupy(verdict, row)
                reservations.callback(verdict.unreserve)
                plan.assignments.append((verdict.pod, row))

            left = yield from self._fill(strategy.order, strategy, plan, assign)
            # A member that follows another, by affinity or spread, may fit now that the others are in.
            while left and not plan.complete and plan.fitting < len(plan.assignments):
                plan.fitting = len(plan.assignments)
                left = yield from self._fill(left, strategy, plan, assign)
            plan.fitting = len(plan.assignments)
            if preempt:
                yield from self._make_room(left, plan, assign)

    def _outlasts_its_victims(self, plan: GangPlan) -> Work[bool]:
        """One member's victim may be what an earlier member's affinity or spread relied on."""
        with self._cluster.trial(), ExitStack() as reservations:
            for eviction in plan.evictions:
                for victim in eviction.victims:
                    self._cluster.suppose_evicted(victim.uid)
            for pod, row in plan.assignments:
                verdict = self._judge(pod)
                if verdict.refusal_at(row):
                    return False
                occupy(verdict, row)
                reservations.callback(verdict.unreserve)
                yield
        return True

    def _fill(self, pods: list[Pod], strategy: Strategy, plan: GangPlan, assign: _Assign) -> Work[list[Pod]]:
        """Place whoever fits, and return the rest."""
        left: list[Pod] = []
        stuck = set[Hashable]()
        for pod in pods:
            verdict = self._judge(pod)
            yield from verdict.work_ahead()
            # Where a sibling has failed, only the room that is held for this member can make a difference.
            row = (
                nominated_row(verdict)
                if verdict.key in stuck
                else choose(verdict, self._random, None, strategy.favours)
            )
            if row is not None:
                assign(verdict, row)
            elif verdict.key in stuck:
                left.append(pod)
            else:
                stuck.add(verdict.key)
                if not left:
                    plan.obstacle = f"{pod.name} does not fit: {verdict.diagnose().message}"
                if withdrawal := verdict.withdrawal(verdict.diagnose()):
                    plan.withdrawals[pod.uid] = withdrawal
                plan.changes_at = min(filter(None, (plan.changes_at, changes_at(verdict))), default=None)
                left.append(pod)
            yield
        return left

    def _make_room(self, pods: list[Pod], plan: GangPlan, assign: _Assign) -> Work[None]:
        cluster, hopeless = self._cluster, set[Hashable]()
        victims: list[Pod] = []
        for pod in pods:
            if plan.complete or not self._preemption.is_possible(pod):
                continue
            verdict = self._judge(pod)
            if verdict.key in hopeless:
                continue
            row = choose(verdict, self._random)  # An earlier member's victims may have left room for two.
            if row is None:
                found = yield from self._preemption.search(verdict, verdict.diagnose(), self._random, victims)
                if not isinstance(found, Candidate):
                    hopeless.add(verdict.key)
                    continue
                for victim in found.victims:
                    cluster.suppose_evicted(victim.uid)
                victims += found.victims
                plan.evictions.append(self._preemption.eviction(pod, found))
                row = cluster.nodes.row_of(found.node_name)
                assert row is not None
            assign(verdict, row)
            yield
