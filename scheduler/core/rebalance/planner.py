"""Plans for whoever only prints them, and single repairs for a leader, which proves them again before each move."""

from collections.abc import Collection, Container, Hashable
from contextlib import ExitStack

from attrs import evolve

from predicates.model.pods import Pod
from scheduler.core.actions import Refuse, Work, in_one_go
from scheduler.core.engine import Engine
from scheduler.core.parts import Parts
from scheduler.core.rebalance.attempts import Attempt, only
from scheduler.core.rebalance.backlog import Backlog, without_preemption
from scheduler.core.rebalance.drift import mend_drift
from scheduler.core.rebalance.eligibility import Eligibility
from scheduler.core.rebalance.emptying import empty_nodes, keeps_node, obstacle
from scheduler.core.rebalance.plans import EMPTY, PENDING, QUORUM, SPLIT, Plan, Repair
from scheduler.core.rebalance.rounds import Round
from scheduler.core.rebalance.waiting import Waiting

MAX_PLAN_MOVES = 5000


class Planner:
    def __init__(self, engine: Engine, parts: Parts) -> None:
        self._engine, self._parts, self._cluster = engine, parts, parts.state.cluster
        self.open_trials = parts.open_trials  # To be withdrawn while its work is set aside.

    def plan(self, goals: Collection[str], unready: Container[str] | None = None) -> Work[Plan]:
        """Repairs that each see the earlier ones, until there are no more. It is never set aside.

        `unready` is for objects that were read once: the UIDs of the pods that say that they are not Ready.
        """
        plan, emptied, cluster = Plan(), self._cluster.emptied, self._cluster
        with ExitStack() as kept:
            kept.callback(setattr, cluster, "emptied", emptied)
            backlog = Backlog(self._engine, self._parts, kept)
            yield from in_one_go(backlog.survey())
            not_there_yet = set(backlog.started)  # They fit already, so they take their room before any move.

            def is_up(pod: Pod) -> bool:
                if pod.uid in backlog.started:
                    return pod.uid not in not_there_yet
                return pod.ready or (unready is not None and pod.uid not in unready)

            while True:
                eligibility = Eligibility(self._parts, is_up, trusts_references=unready is not None)
                left = MAX_PLAN_MOVES - sum(len(repair.moves) for repair in plan.repairs)
                turn = Round(self._engine, self._parts, eligibility, backlog, kept, left)
                yield from in_one_go(self._look(goals, turn))
                plan.repairs += turn.repairs
                cluster.emptied |= {repair.subject for repair in turn.repairs if repair.goal == EMPTY}
                if turn.is_over or not turn.repairs:
                    plan.unmended, plan.is_complete = turn.unmended, not turn.is_over
                    return plan
                yield from in_one_go(backlog.survey())

    def next_repair(self, goals: Collection[str], resting: Container[Hashable]) -> Work[Repair | None]:
        """`resting` holds the workloads' keys, the waiting pods' UIDs and the nodes' names to leave alone.

        It may be set aside, so what it returns is only a proposal until `prove` has passed it.
        """
        eligibility = Eligibility(self._parts, _is_ready, resting=resting)
        turn = Round(self._engine, self._parts, eligibility, Backlog(self._engine, self._parts), None, 1, resting)
        if PENDING in goals or EMPTY in goals:
            yield from turn.backlog.survey(resting)
        yield from self._look(goals, turn)
        return next(iter(turn.repairs), None)

    def prove(self, repair: Repair) -> Work[Repair | str]:
        """The repair as it stands now, or why it no longer does. Budgets are left to the API server."""
        cluster, eligibility = self._cluster, Eligibility(self._parts, _is_ready, heeds_budgets=False)
        waiting = without_preemption([pod for each, _ in repair.gains if (pod := self._engine.unbound(each.uid))])
        if len(waiting) < len(repair.gains) or any(pod.uid in cluster.placed for pod in waiting):
            return "it no longer waits"
        if repair.goal == EMPTY and (why := obstacle(repair.subject, cluster)):
            return why
        pods = [(pod, move.target) for move in repair.moves if (pod := cluster.placed.get(move.pod.uid))]
        for pod, _ in pods:
            if why := eligibility.objection(pod):
                return f"{pod.key} {why}"
        start = Backlog(self._engine, self._parts).start
        with Attempt(self._parts) as attempt:
            attempt.let_go({name for _, name in repair.gains})
            if waiting:
                with Attempt(self._parts) as unaided:
                    if isinstance((yield from start(waiting, unaided)), tuple):
                        return "it fits without further moves"
            for pod, target in pods:
                goal = repair.goal if repair.goal in (QUORUM, SPLIT) else None
                if why := (yield from attempt.move(pod, goal, only(target, cluster))):
                    return f"{pod.key} {why}"
            gains = (yield from start(waiting, attempt)) if waiting else ()
            if not isinstance(gains, tuple):
                return gains.summary.rstrip(".") if isinstance(gains, Refuse) else "it needs preemption as well"
            row = cluster.nodes.row_of(repair.subject) if repair.goal == EMPTY else None
            if row is not None and any(map(keeps_node, cluster.load.pods_on(row))):
                return "another pod has come to it"
            return evolve(repair, moves=tuple(attempt.moves), gains=gains) if pods else "its pods have gone"

    def _look(self, goals: Collection[str], turn: Round) -> Work[None]:
        """A goal that has found something ends the round, so that an earlier goal may build on that first."""
        for goal in (QUORUM, SPLIT):
            if goal in goals and not turn.repairs:
                yield from mend_drift(goal, turn)
        if PENDING in goals and not turn.repairs:
            yield from Waiting(turn).mend()
        if EMPTY in goals and not turn.repairs:
            yield from empty_nodes(turn)


def _is_ready(pod: Pod) -> bool:
    return pod.ready
