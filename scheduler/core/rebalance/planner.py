"""Plans for whoever only prints them, and single repairs for a leader, which proves them again before each move."""

from collections.abc import Collection, Container, Hashable
from contextlib import ExitStack

from attrs import evolve

from predicates.model.pods import Pod
from scheduler.core.feature import Feature
from scheduler.core.messages import as_clause
from scheduler.core.nominations import Purpose
from scheduler.core.parts import Parts
from scheduler.core.placement import only
from scheduler.core.planning.plan import UnitPlan
from scheduler.core.rebalance.attempts import Attempt
from scheduler.core.rebalance.drift import repair_drift
from scheduler.core.rebalance.eligibility import Eligibility
from scheduler.core.rebalance.emptying import empty_nodes, keeps_node, obstacle
from scheduler.core.rebalance.plans import EMPTY, PENDING, QUORUM, SPLIT, Obstacle, Plan, Repair
from scheduler.core.rebalance.rounds import Round, WaitingUnits, placements
from scheduler.core.rebalance.waiting import Waiting
from scheduler.core.work import Work, in_one_go

MAX_PLAN_MOVES = 5000


class Planner(Feature):
    def __init__(self, parts: Parts) -> None:
        self._parts, self._cluster = parts, parts.state.cluster

    def plan(self, goals: Collection[str], unready: Container[str] | None = None) -> Work[Plan]:
        """Find repairs that each see the earlier ones, until there are no more. It is never set aside.

        `unready` is for objects that were read once: the UIDs of the pods that say that they are not Ready.
        """
        plan, emptied, cluster = Plan(), self._cluster.emptied, self._cluster
        self._parts.catch_up()
        with ExitStack() as kept:
            kept.callback(cluster.keep_off, emptied)
            waiting = WaitingUnits(self._parts, kept)
            yield from in_one_go(waiting.survey())
            not_there_yet = set(waiting.started)  # They fit already, so they take their room before any move.

            def is_up(pod: Pod) -> bool:
                if pod.uid in waiting.started:
                    return pod.uid not in not_there_yet
                return pod.ready or (unready is not None and pod.uid not in unready)

            while True:
                eligibility = Eligibility(self._parts, is_up, trusts_references=unready is not None)
                left = MAX_PLAN_MOVES - sum(len(repair.moves) for repair in plan.repairs)
                round_ = Round(self._parts, eligibility, waiting, kept, left)
                yield from in_one_go(self._look(goals, round_))
                plan.repairs += round_.repairs
                cluster.keep_off(cluster.emptied | {each.subject for each in round_.repairs if each.goal == EMPTY})
                if round_.is_over or not round_.repairs:
                    plan.unrepaired, plan.is_complete = round_.unrepaired, not round_.is_over
                    return plan
                yield from in_one_go(waiting.survey())

    def next_repair(self, goals: Collection[str], backing_off: Container[Hashable]) -> Work[Repair | None]:
        """Find one repair. It may be set aside, so it is only a proposal until `prove` has passed it.

        `backing_off` has the workloads' keys, the waiting pods' UIDs and the nodes' names to leave alone.
        """
        eligibility = Eligibility(self._parts, _is_ready, backing_off=backing_off)
        round_ = Round(self._parts, eligibility, WaitingUnits(self._parts), None, 1, backing_off)
        if PENDING in goals or EMPTY in goals:
            yield from round_.waiting.survey(backing_off)
        yield from self._look(goals, round_)
        return next(iter(round_.repairs), None)

    def prove(self, repair: Repair) -> Work[Repair | Obstacle]:
        """Return the repair as it stands now, or why it no longer does. Budgets are left to the API server."""
        cluster = self._cluster
        eligibility = Eligibility(self._parts, _is_ready, heeds_budgets=False)
        waiting = [pod for each, _ in repair.beneficiaries if (pod := self._parts.state.unbound(each.uid))]
        if len(waiting) < len(repair.beneficiaries) or any(pod.uid in cluster.placed for pod in waiting):
            return Obstacle("it no longer waits")
        if any(self._parts.state.nominations.node_of(pod.uid, Purpose.PREEMPTION) for pod in waiting):
            return Obstacle("it has begun to preempt")
        if repair.goal == EMPTY and (why := obstacle(repair.subject, cluster)):
            return Obstacle(why)
        if not (pods := [(pod, move.target) for move in repair.moves if (pod := cluster.placed.get(move.pod.uid))]):
            return Obstacle("its pods have gone")
        for pod, _ in pods:
            if why := eligibility.objection(pod):
                return Obstacle(f"{pod.key} {why}")
        if waiting and not self._parts.preemption.judge(waiting[0]).may_move([pod for pod, _ in pods]):
            return Obstacle("it no longer has the right to those pods' room")
        start = WaitingUnits(self._parts).start
        goal = repair.goal if repair.goal in (QUORUM, SPLIT) else None
        with Attempt(self._parts) as attempt:
            attempt.let_go({name for _, name in repair.beneficiaries})
            if waiting:
                with Attempt(self._parts) as unaided:
                    if (yield from start(waiting, unaided)).starts_now:
                        return Obstacle("it fits without further moves")
            for pod, target in pods:
                if why := (yield from attempt.move(pod, goal, only([target], cluster))):
                    return Obstacle(f"{pod.key} {why}")
            plan = (yield from start(waiting, attempt)) if waiting else UnitPlan()
            if plan.refusal:
                return Obstacle(as_clause(plan.refusal.summary))
            if repair.goal == EMPTY and any(map(keeps_node, self._parts.state.pods_on(repair.subject))):
                return Obstacle("another pod has come to it")
            return evolve(repair, moves=tuple(attempt.moves), beneficiaries=placements(waiting, plan))

    def _look(self, goals: Collection[str], round_: Round) -> Work[None]:
        """Look for repairs, goal by goal. One that finds any ends the round, so that earlier goals build on it."""
        for goal in (QUORUM, SPLIT):
            if goal in goals and not round_.repairs:
                yield from repair_drift(goal, round_)
        if PENDING in goals and not round_.repairs:
            yield from Waiting(round_).repair()
        if EMPTY in goals and not round_.repairs:
            yield from empty_nodes(round_)


def _is_ready(pod: Pod) -> bool:
    return pod.ready
