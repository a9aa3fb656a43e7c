"""Decide a unit of one pod, which needs no trial."""

from collections.abc import Hashable
from functools import partial
from random import Random

from attrs import evolve

from predicates.evaluation.diagnosis import Diagnosis
from predicates.evaluation.pipeline import Verdict
from predicates.model.pods import Pod
from predicates.model.sharing import NONE
from predicates.rule import Passing, RuleError, Withdrawal
from predicates.snapshot.arrays import row_count
from predicates.snapshot.changes import NODE_CHANGED, POD_CHANGED
from scheduler.core.actions import UNSCHEDULABLE, Bind, Decision, Evict, Refuse
from scheduler.core.eviction.preemption import VICTIMS_CHANGED
from scheduler.core.feature import Decider
from scheduler.core.findings import Candidate, NoCandidate, NodeRefusals
from scheduler.core.gaps import counted_requests, need_on
from scheduler.core.nominations import is_lost
from scheduler.core.parts import Parts
from scheduler.core.placement import changes_at, choose, helpful_changes, occupy, own_rule, reason_of, relevant_changes
from scheduler.core.planning.plan import UnitPlan
from scheduler.core.queue.backlog import Wait
from scheduler.core.queue.units import Unit, UnschedulableGroup
from scheduler.core.work import Work, noting_change, watched

_Found = Candidate | NoCandidate | None  # By preemption, if it was tried.

_QUIET_SECONDS = 5.0  # For a controller to make the pod's claims.
_PIECES_PER_CHECK = 4  # Of a long filter's work. The check then goes on in its next turn.


class LonePods(Decider):
    def __init__(self, parts: Parts) -> None:
        self._parts, self._state, self._preemption = parts, parts.state, parts.preemption
        self._cluster, self._queue = parts.state.cluster, parts.state.queue
        self._fitting: tuple[int, Verdict] | None = None  # From `fits`, with the snapshot's version, for `decide`.

    def unit_key(self, pod: Pod) -> Hashable | None:
        return pod.uid

    def decide(self, unit: Unit) -> Work[Decision | None]:
        """Place the pod on its best node, or else search for victims and have it wait."""
        self._queue.attempt(unit, self._cluster.now)
        known, self._fitting, pod = self._fitting, None, unit.first.pod
        is_known = known and known[0] == self._cluster.versions.now and known[1].pod is pod
        verdict = known[1] if known and is_known else self._parts.judge(pod)
        if verdict.slow and next(verdict.pieces(), None) is not None:
            verdict = yield from self._parts.judge_in_pieces(unit.first.pod)
        if (row := choose(verdict, self._parts.random)) is not None:
            return self._place(unit, verdict, row)
        if unit.disturbed:
            self._drop_if_lost(unit, verdict)
        diagnosis = verdict.diagnose()
        if failure := self._shared_failure(unit, verdict):
            return self._wait(unit, verdict, diagnosis, failure)
        search = self._search(verdict, diagnosis, self._parts.random)
        found, changed = yield from noting_change(watched(search, partial(self._shortcut, unit, verdict)))
        if changed:  # Room may have come meanwhile.
            verdict = self._parts.judge(verdict.pod)
            if (row := choose(verdict, self._parts.random)) is not None:
                return self._place(unit, verdict, row)
            diagnosis = verdict.diagnose()
        return self._wait(unit, verdict, diagnosis, found)

    def check(self, group: UnschedulableGroup) -> Work[None]:
        """Retry a group's first pod now if it fits, or after its back-off if it may find victims.

        All are retried if the nodes' reasons have changed. Units stay in their group until the moment of a retry, so
        that none sleeps while its room is taken.
        """
        queue, unit = self._queue, group.head
        try:
            verdict = self._parts.judge(unit.first.pod)
            for count, row in enumerate(verdict.pieces(group.worked_to), 1):
                if count == _PIECES_PER_CHECK:
                    group.worked_to = row
                    queue.check_later(group)
                    return
                yield None
            group.worked_to = -1
            fits = row_count(verdict.feasible()) > 0
            victim_changes = 0 if fits else self._opens_preemption(verdict)
        except RuleError:
            queue.wake(group, "ClusterChanged")  # The attempt will report it.
            return
        if fits:
            # There may be room for only one, so the next is checked once this one has had its turn.
            queue.activate(unit, "ClusterChanged")
            if group.units:
                queue.settle(group)
                queue.check_again(group)
            return
        diagnosis = verdict.diagnose()
        if (
            is_nominated := self._cluster.nominees.node_of(unit.first.pod.uid)
        ) or diagnosis.counts.keys() != group.reasons:
            group.failure, group.reasons = None, frozenset(diagnosis.counts)
            for each in group.units.values():
                queue.hasten(each, queue.backoff_end(each))
        elif queue.changes_since(group.checked_at) & victim_changes and diagnosis.resolvable().any():
            unit.outdated = group.failure  # It searches again for all, and the others go by the last search meanwhile.
            queue.hasten(unit, queue.backoff_end(unit))
        wait = self._wait_for_room(verdict, diagnosis, may_evict=bool(victim_changes) and not is_nominated)
        queue.settle(group, helpful_changes(diagnosis) | victim_changes, wait)

    def plan(self, pods: list[Pod], *, may_preempt: bool = True) -> Work[UnitPlan]:
        """Work out the pod's node and victims, or why it has none, and change nothing."""
        pod = pods[0] if may_preempt else evolve(pods[0], may_preempt=False)
        random = Random(0)  # Afresh, so that an answer does not depend on which other pods were asked about.
        verdict = yield from self._parts.judge_in_pieces(pod)
        found = None
        if (row := choose(verdict, random)) is None:
            found, changed = yield from noting_change(self._search(verdict, verdict.diagnose(), random))
            if changed:
                row = choose(verdict := self._parts.judge(pod), random)
        if row is not None:
            return UnitPlan({pod.uid: self._cluster.nodes[row].name})
        if withdrawal := verdict.withdrawal(diagnosis := verdict.diagnose()):
            return self._withdrawing(withdrawal, diagnosis)
        return self._refuse(verdict, diagnosis, found)

    def fits(self, pods: list[Pod]) -> Work[bool]:
        """Return whether some node takes the pod now."""
        verdict = self._parts.judge(pods[0])
        if verdict.slow:
            verdict = yield from self._parts.judge_in_pieces(pods[0])
        self._fitting = (self._cluster.versions.now, verdict) if row_count(verdict.feasible()) else None
        return self._fitting is not None

    def _place(self, unit: Unit, verdict: Verdict, row: int) -> Decision:
        """Assume the pod on this node, and return the decision to bind it."""
        entry = unit.first
        placement = occupy(verdict, row, entry.attempts, entry.queued_at)
        self._state.assume(placement, verdict)
        return Decision((Bind((placement,)),))

    def _drop_if_lost(self, unit: Unit, verdict: Verdict) -> None:
        """Clear the pod's nomination if its node would refuse it even once the victims had gone."""
        cluster = self._cluster
        unit.disturbed.clear()
        if (row := cluster.nodes.row_of(cluster.nominees.node_of(verdict.pod.uid))) is not None:
            overdue = self._state.marks.overdue
            leaving = [
                pod for pod in cluster.load.pods_on(row) if self._state.is_leaving(pod) and pod.uid not in overdue
            ]
            if is_lost(verdict, row, leaving):
                self._parts.hold_room([verdict.pod], NONE)

    def _shortcut(self, unit: Unit, verdict: Verdict, changed: bool) -> NoCandidate | None:
        """End a search that was set aside, if meanwhile a sibling's has failed or room has come."""
        if failure := self._shared_failure(unit, verdict):
            return failure
        return NoCandidate() if changed and row_count(self._parts.judge(verdict.pod).feasible()) else None

    def _shared_failure(self, unit: Unit, verdict: Verdict) -> NoCandidate | None:
        """Return the failed search for victims of a pod like this one, if it still stands."""
        siblings = self._queue.groups.get(_group_key(verdict, is_nominated=False))
        if siblings is None or siblings.failure is unit.outdated or self._cluster.nominees.node_of(verdict.pod.uid):
            return None
        return siblings.failure

    def _search(
        self, verdict: Verdict, diagnosis: Diagnosis, random: Random, candidates: list[Candidate] | None = None
    ) -> Work[_Found]:
        """Search for victims, unless the profile does not preempt or a reservation is what stops the pod."""
        if not (self._parts.profile_of(verdict.pod).preempts and diagnosis.nodes):
            return None
        if verdict.withdrawal(diagnosis):  # The pod may fit once it is rid of that.
            return None
        return (yield from self._preemption.search(verdict, diagnosis, random, candidates))

    def _wait(self, unit: Unit, verdict: Verdict, diagnosis: Diagnosis, found: _Found) -> Decision:
        """Put a pod that found no node back in the queue, and return its refusal with any eviction."""
        pod, until = verdict.pod, changes_at(verdict)
        quiet_until = unit.first.queued_at + _QUIET_SECONDS
        if verdict.rejection and isinstance(verdict.rejection[1], Passing) and self._cluster.now < quiet_until:
            # A condition would alarm users and autoscalers for nothing.
            self._queue.set_unschedulable(
                unit, pod.uid, helpful_changes(diagnosis), frozenset(diagnosis.counts), quiet_until
            )
            return Decision(())
        if withdrawal := verdict.withdrawal(diagnosis):
            self._queue.back_off(unit, "ScheduleAttemptFailure")
            plan = self._withdrawing(withdrawal, diagnosis)
        else:
            plan = self._refuse(verdict, diagnosis, found)
            victim_changes = self._opens_preemption(verdict)
            reads = helpful_changes(diagnosis) | victim_changes | NODE_CHANGED | (VICTIMS_CHANGED if plan.nodes else 0)
            key = _group_key(verdict, is_nominated=bool(plan.nodes))
            wait = self._wait_for_room(verdict, diagnosis, may_evict=bool(victim_changes) and not plan.nodes)
            group = self._queue.set_unschedulable(unit, key, reads, frozenset(diagnosis.counts), until, wait)
            self._parts.hold_room([pod], plan.nodes, plan.evictions)
            if isinstance(found, NoCandidate) and not plan.nodes:
                group.failure = found
            if plan.evictions and (siblings := self._queue.groups.get(_group_key(verdict, is_nominated=False))):
                self._queue.wake(siblings, "ClusterChanged")  # There may be victims for them too.
        assert plan.refusal
        return Decision((plan.refusal, *plan.evictions), withdrawals=plan.withdrawals)

    def _refuse(self, verdict: Verdict, diagnosis: Diagnosis, found: _Found) -> UnitPlan:
        """Say why a pod fits nowhere, with the eviction that would make room if there is one."""
        pod, node_name = verdict.pod, ""
        evictions: tuple[Evict, ...] = ()
        if isinstance(found, Candidate):
            node_name, evictions = found.node_name, (self._preemption.eviction(pod, found),)
        elif found and found.keeps_nomination:
            node_name = self._cluster.nominees.node_of(pod.uid)
        if not node_name and (failure := verdict.failure()):
            raise failure
        refusals, blocker = NodeRefusals.of(diagnosis), own_rule(verdict, diagnosis)
        refusal = Refuse(
            pod, reason_of(verdict), diagnosis.message, node_name, refusals, found, blocker, self._cluster.release
        )
        return UnitPlan({pod.uid: node_name} if node_name else NONE, evictions, refusal)

    def _withdrawing(self, withdrawal: Withdrawal, diagnosis: Diagnosis) -> UnitPlan:
        """Refuse a pod for now, and take back the reservation that keeps it from fitting."""
        pod = withdrawal.pod
        node_name = self._cluster.nominees.node_of(pod.uid)
        refusal = Refuse(
            pod, UNSCHEDULABLE, f"{diagnosis.message} {withdrawal.remark}", node_name, NodeRefusals.of(diagnosis)
        )
        return UnitPlan({pod.uid: node_name} if node_name else NONE, refusal=refusal, withdrawals=(withdrawal,))

    def _opens_preemption(self, verdict: Verdict) -> int:
        """Return the kinds of change after which preemption may find room for the pod: none if it cannot preempt."""
        if self._preemption.is_possible(verdict.pod):
            return VICTIMS_CHANGED | NODE_CHANGED | relevant_changes(verdict)
        return 0

    def _wait_for_room(self, verdict: Verdict, diagnosis: Diagnosis, *, may_evict: bool) -> Wait | None:
        """Describe the room that a refused pod needs, unless a change to one node's pods could open another to it."""
        pod, policy, helpful = verdict.pod, self._preemption.policy, helpful_changes(diagnosis)
        if diagnosis.rejection or not helpful & POD_CHANGED or self._cluster.nominees.held_for(pod.uid):
            return None
        if any(stage.spans_nodes or stage.sees_pod for stage, _, _ in diagnosis.entries):
            return None
        need = need_on(diagnosis.resolvable(), counted_requests(verdict), pod, reach := policy.reach(pod))
        needs = need._replace(evicts_below=reach) if may_evict else need, *policy.needs(pod)
        return Wait(needs, helpful & ~POD_CHANGED)


def _group_key(verdict: Verdict, *, is_nominated: bool) -> Hashable:
    """Return a key that is equal for waiting pods that would get the same answer."""
    return verdict.key, verdict.pod.may_preempt, is_nominated
