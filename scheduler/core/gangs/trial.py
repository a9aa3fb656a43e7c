"""Try a whole gang on the snapshot and take it back, so that a gang which does not fit holds nothing.

The search may be set aside between any two members, so a plan is only believed once it has been confirmed in one go.
"""

from collections.abc import Hashable
from contextlib import closing
from random import Random

from attrs import define, evolve, field

from predicates.evaluation.pipeline import Verdict
from predicates.model.pods import Pod
from predicates.rule import Withdrawal
from scheduler.core.actions import MAY_SET_ASIDE, Evict, Work
from scheduler.core.counting import most_that_fit
from scheduler.core.findings import Candidate
from scheduler.core.gangs.strategies import Strategy, strategies
from scheduler.core.parts import Parts
from scheduler.core.placement import changes_at, choose, nominated_row, relevant_changes
from scheduler.core.trial import Trial


@define(eq=False)
class GangPlan:
    needed: int
    assignments: list[tuple[Pod, str]] = field(factory=list)  # Each member that has a place, and its node.
    evictions: list[Evict] = field(factory=list)
    withdrawals: dict[str, Withdrawal] = field(factory=dict)  # By pod UID.
    fitting: int = 0  # How many fit with nobody evicted.
    obstacle: str = ""  # What stopped the first member that did not.
    failure: Exception | None = None  # Set if that was a rule that raised.
    reads: int = 0
    looks: int = 0  # A measure of what the trial cost.
    changes_at: float | None = None

    @property
    def complete(self) -> bool:
        return len(self.assignments) >= self.needed


class GangTrial:
    def __init__(self, parts: Parts, random: Random) -> None:
        self._parts, self._cluster, self._preemption, self._random = (
            parts,
            parts.state.cluster,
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
        may_preempt = may_preempt and not best.withdrawals and any(map(self._preemption.is_possible, pods))
        if may_preempt and (yield from most_that_fit(self._parts, pods, preempting=True)) >= needed:
            plans.append((yield from self._measured(ways[plans.index(best)], needed, preempt=True)))
            if plans[-1].complete:
                return plans[-1]
        if best.failure:
            raise best.failure
        best.looks = sum(plan.looks for plan in plans)
        for pod in pods:  # A member that did fit may get another place, and so make way for one that did not.
            best.reads |= relevant_changes(self._parts.judge(pod))
            yield MAY_SET_ASIDE
        return best

    def _measured(self, strategy: Strategy, needed: int, *, preempt: bool) -> Work[GangPlan]:
        plan, was_set_aside = GangPlan(needed), False
        with closing(self._try(strategy, plan, preempt=preempt)) as work:
            for may_set_aside in work:
                plan.looks, version = plan.looks + 1, self._cluster.versions.now
                yield may_set_aside
                was_set_aside |= self._cluster.versions.now != version
        # One member's victim may also be what an earlier member's affinity or spread relied on.
        if plan.complete and (was_set_aside or plan.evictions):
            yield from self._confirm(plan)
        return plan

    def _try(self, strategy: Strategy, plan: GangPlan, *, preempt: bool) -> Work[None]:
        with self._parts.trial() as trial:
            left = yield from self._fill(strategy.order, strategy, plan, trial)
            # A member that follows another, by affinity or spread, may fit now that the others are in.
            while left and not plan.complete and plan.fitting < len(plan.assignments):
                plan.fitting = len(plan.assignments)
                left = yield from self._fill(left, strategy, plan, trial)
            plan.fitting = len(plan.assignments)
            if preempt:
                yield from self._make_room(left, plan, trial)

    def _confirm(self, plan: GangPlan) -> Work[None]:
        """Keep the assignments that hold now. A member that evicts nobody may move, if its node has been taken."""
        assignments, plan.assignments, evictions, plan.evictions = plan.assignments, [], plan.evictions, []
        claimants, earlier = {eviction.claimant.uid for eviction in evictions}, list[Pod]()
        with self._parts.trial() as trial:
            for eviction in evictions:
                if victims := [pod for each in eviction.victims if (pod := self._cluster.placed.get(each.uid))]:
                    if not self._preemption.are_lawful(eviction.claimant, victims, earlier):
                        return
                    plan.evictions.append(evolve(eviction, victims=tuple(victims)))
                    trial.evict(victims)
                    earlier += victims
                    yield None
            for pod, node_name in assignments:
                verdict, row = self._parts.judge(pod), self._cluster.nodes.row_of(node_name)
                if row is None or verdict.refusal_at(row):
                    if pod.uid in claimants:
                        plan.assignments.clear()
                        return
                    row = choose(verdict, self._random)
                if row is not None:
                    _assign(plan, trial, verdict, row)
                yield None
        plan.fitting = min(plan.fitting, len(plan.assignments))

    def _fill(self, pods: list[Pod], strategy: Strategy, plan: GangPlan, trial: Trial) -> Work[list[Pod]]:
        """Place whoever fits, and return the rest."""
        left: list[Pod] = []
        stuck = set[Hashable]()
        for pod in pods:
            verdict = self._parts.judge(pod)
            yield from verdict.work_ahead()
            # Where a sibling has failed, only the room that is held for this member can make a difference.
            row = (
                nominated_row(verdict)
                if verdict.key in stuck
                else choose(verdict, self._random, None, strategy.favours)
            )
            if row is not None:
                _assign(plan, trial, verdict, row)
            elif verdict.key in stuck:
                left.append(pod)
            else:
                stuck.add(verdict.key)
                if not left:
                    plan.obstacle = f"{pod.name} does not fit: {verdict.diagnose().message}"
                    plan.failure = verdict.failure()
                if withdrawal := verdict.withdrawal(verdict.diagnose()):
                    plan.withdrawals[pod.uid] = withdrawal
                plan.changes_at = min(filter(None, (plan.changes_at, changes_at(verdict))), default=None)
                left.append(pod)
            yield MAY_SET_ASIDE
        return left

    def _make_room(self, pods: list[Pod], plan: GangPlan, trial: Trial) -> Work[None]:
        hopeless, victims = set[Hashable](), list[Pod]()
        for pod in pods:
            if plan.complete or not self._preemption.is_possible(pod):
                continue
            verdict = self._parts.judge(pod)
            if verdict.key in hopeless:
                continue
            row = choose(verdict, self._random)  # An earlier member's victims may have left room for two.
            if row is None:
                found = yield from self._preemption.search(verdict, verdict.diagnose(), self._random, victims)
                if not isinstance(found, Candidate):
                    hopeless.add(verdict.key)
                    continue
                trial.evict(found.victims)
                victims += found.victims
                plan.evictions.append(self._preemption.eviction(pod, found))
                row = self._cluster.nodes.row_of(found.node_name)
                assert row is not None
            _assign(plan, trial, verdict, row)
            yield MAY_SET_ASIDE


def _assign(plan: GangPlan, trial: Trial, verdict: Verdict, row: int) -> None:
    plan.assignments.append((verdict.pod, trial.place(verdict, row).node_name))
