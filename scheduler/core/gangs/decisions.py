"""Start a gang whole, or keep it waiting. Until it has started, its pending members are one unit.

    short of members -> tried -+-> fits: every member is assumed, in one Bind
                          ^    +-> fits after preemption: it holds nominations while its victims may yet go
                          '----+-- does not fit: it holds nothing

A trial and a round of messages each cost as much as the gang is large, so each is followed by a cool-down in
proportion, and an event during the cool-down costs the same for any size.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from random import Random
from typing import NamedTuple

from attrs import evolve

from predicates.evaluation.pipeline import Verdict
from predicates.model.pods import Pod
from predicates.model.sharing import NONE
from predicates.rule import RuleError, WrongAnnotation
from predicates.snapshot.changes import NODE_CHANGED, Change
from scheduler.core.actions import (
    INVALID_ANNOTATION,
    UNSCHEDULABLE,
    WAITING_FOR_GANG,
    Bind,
    Decision,
    Placement,
    Refuse,
)
from scheduler.core.eviction.guards import Guard, VictimSearch
from scheduler.core.eviction.preemption import VICTIMS_CHANGED
from scheduler.core.feature import ASK_AGAIN_SECONDS, PENDING, Decider, Denial, Feature, Remedy
from scheduler.core.gangs.broken import BrokenGangs
from scheduler.core.gangs.guard import GangGuard
from scheduler.core.gangs.incomplete import why_incomplete
from scheduler.core.gangs.index import IndexOfGangs, goal_of, goes_alone, has_started
from scheduler.core.gangs.membership import Gang, Gangs, Seen
from scheduler.core.gangs.needs import Needs
from scheduler.core.gangs.prices import DomainPrices
from scheduler.core.gangs.room import wait_for_room
from scheduler.core.gangs.shortfall import unknown_preferences
from scheduler.core.gangs.trial import GangPlan, arrange
from scheduler.core.inputs import Nodes
from scheduler.core.nominations import Purpose
from scheduler.core.parts import Parts
from scheduler.core.placement import choose
from scheduler.core.planning.bounds import most_that_fit
from scheduler.core.planning.plan import UnitPlan
from scheduler.core.queue.backlog import Wait
from scheduler.core.queue.pending import MAX_UNSCHEDULABLE_SECONDS
from scheduler.core.queue.units import ACTIVE, Unit, UnschedulableGroup
from scheduler.core.work import Work

_AWAITS_VICTIMS = "It starts once its victims have stopped."
_MOST_WITHOUT_SEARCH = 32  # Placing them cannot be set aside.
_QUIET_SECONDS = 3.0  # A new gang's members or claims may still be being created.
_COOL_DOWN_PER_STEP_SECONDS = 0.002
_MAX_COOL_DOWN_SECONDS = 30.0
_LOOK_ELSEWHERE_SECONDS = 5.0  # While victims stop, since room may come sooner on other nodes.
_STALE_MESSAGE_SECONDS = 60.0
_AFTER_OTHERS_SECONDS = 0.1  # So that its queue's units which can use the change are not behind it.
_STALE_NODES_SECONDS = 2.0  # For a message that nodes have made stale, which somebody is likely to be watching.
_SILENCE_PER_MEMBER_SECONDS = 0.05  # A new message is a write to every member.


class _Status(NamedTuple):
    """What a gang's waiting members are told."""

    headline: str  # How many members it needs and has.
    message: str
    reason: str = WAITING_FOR_GANG
    shortfall: str = ""  # What it lacks as a whole, if the message leaves that out.


class GangDecisions(Feature, Decider):
    def __init__(self, parts: Parts) -> None:
        self._parts, self._state = parts, parts.state
        self._cluster, self._queue = parts.state.cluster, parts.state.queue
        self.gangs = parts.add(lambda _: Gangs(parts.state, self._members_changed))
        self._broken = parts.add(BrokenGangs)
        self._prices = DomainPrices(self._cluster)
        self.decider = self
        self.gang_index = IndexOfGangs(self.gangs, parts.state)

    def guard(self, search: VictimSearch) -> Guard:
        """Make the guard that has gangs evicted whole, and never by their own members."""
        return GangGuard(self.gangs, search)

    def bind_failed(self, placement: Placement) -> None:
        """Keep a member's node for it after a failed bind, if the rest of its gang is already bound."""
        if (gang := self.gangs.of(placement.pod.uid)) and gang.started:
            # The rest of its gang is bound already, so nobody else may take its place until the gang is broken.
            if not self._broken.has_lost_a_bind(gang):
                pod = self._queue.entries[placement.pod.uid].pod
                self._state.nominations.put(pod, Purpose.PREEMPTION, placement.node_name)
            self._members_changed(gang)

    def unit_key(self, pod: Pod) -> Hashable | None:
        """Return the key of the pod's gang, or None if it has none, or the gang has started and it may go anywhere."""
        key = self.gangs.key_of(pod)
        gang = key and self.gangs.get(key)
        needs = gang and gang.needs(self._cluster)
        return None if gang and isinstance(needs, Needs) and goes_alone(gang, needs) else key

    def decide(self, unit: Unit) -> Work[Decision | None]:
        """Bind the whole gang, evict for it, or tell its members why it waits."""
        gang, now = self._gang(unit), self._cluster.now
        if now < self._next_turn(gang, unit):
            return (yield from self._put_off(gang, unit))
        for uid in gang.members[PENDING]:  # Some may have been waiting alone, as extras of a gang that had started.
            self._queue.join(self._queue.entries[uid], unit.key)
        self._queue.attempt(unit, now)
        try:
            is_plain = gang.tried_with is None and not self._parts.extender_of(unit.first.pod)
            if is_plain and (decision := (yield from self._start_without_search(gang, unit))):
                return decision
            size, started, existing = gang.size(self._cluster), gang.started, gang.existing
            pods, said = self._to_try(gang), self._parts.allowed_nodes(unit)
            plan, status = yield from self._try(gang, pods, self._parts.random, may_preempt=True, said=said)
            gang.reason, gang.message = status.reason, status.message
            # While the trial was set aside, the gang or the cluster may have changed.
            if (size, started) != (gang.size(self._cluster), gang.started) or (plan and plan.is_outdated):
                self._queue.activate(unit, "GangChanged", is_retry=True)
                return None
            if plan and plan.complete and (asking := self._parts.questions(unit, _without(said, pods))):
                return asking
            now = self._cluster.now
            if plan and plan.complete and not plan.waits:
                nodes, row_of = {pod.uid: name for pod, name in plan.assignments}, self._cluster.nodes.row_of
                bind = yield from self._start(gang, unit, nodes, lambda verdict: row_of(nodes[verdict.pod.uid]))
                assert bind is not None
                return Decision((bind,), gang.message)
        except RuleError:
            gang.reported.clear()  # The error is about to replace their messages.
            raise
        cools_down_until = (
            now + min(plan.steps_taken * _COOL_DOWN_PER_STEP_SECONDS, _MAX_COOL_DOWN_SECONDS) if plan else now
        )
        if plan and plan.complete:
            gang.awaits_victims = True
            gang.tried_with, gang.cools_down_until = None, now if plan.evictions else cools_down_until
            nodes = {pod.uid: node_name for pod, node_name in plan.assignments}
            refusals = self._wait(gang, unit, plan, nodes)
            self._parts.hold_room(unit.pods, nodes, plan.evictions)
            return Decision((*refusals, *plan.evictions), gang.message)
        gang.tried_with = (size, started, existing) if plan and isinstance(size, int) else None
        gang.last_seen = Seen(
            len(self._cluster.nodes), self._cluster.versions.of(NODE_CHANGED), plan.fitting if plan else 0
        )
        unit.urgent = False  # Going first has not helped it, and would only delay the others.
        gang.awaits_victims, gang.cools_down_until = False, cools_down_until
        refusals = self._wait(gang, unit, plan, NONE)
        self._parts.hold_room(unit.pods, NONE)
        if said:  # Only the extenders know what would change their answers.
            self._queue.hasten(unit, now + ASK_AGAIN_SECONDS)
        if gang.existing != existing:  # The trial was set aside, and these members took no part in it.
            self._members_changed(gang)
        return Decision(tuple(refusals), gang.message, withdrawals=tuple(plan.withdrawals.values()) if plan else ())

    def check(self, group: UnschedulableGroup) -> Work[None]:
        """Have a waiting gang tried again once it has cooled down, unless counts of room show that it cannot fit."""
        unit, now = group.head, self._cluster.now
        gang = self._gang(unit)
        turn, size = self._next_turn(gang, unit), gang.size(self._cluster)
        if turn <= now and isinstance(size, int) and gang.tried_with == (size, gang.started, gang.existing):
            most = yield from most_that_fit(self._parts.judge, unit.pods, self._parts.preemption.potential_victims)
            if most < max(size - gang.started, 1):  # A trial would only bring its message up to date.
                stale_for = _STALE_NODES_SECONDS if self._has_other_nodes(gang, most) else _STALE_MESSAGE_SECONDS
                turn = max(now + _AFTER_OTHERS_SECONDS, unit.failed_at + stale_for)
        elif turn <= now and self._only_awaits_victims(gang, group):
            turn = unit.failed_at + _LOOK_ELSEWHERE_SECONDS
        if turn <= now:
            self._queue.activate(unit, "ClusterChanged", is_retry=True)
        else:
            self._queue.hasten(unit, turn)
            self._queue.settle(group, wait=self._wait_for_room(gang, unit, group.reads))

    def plan(self, pods: list[Pod], *, may_preempt: bool = True, said: Mapping[str, Nodes] = NONE) -> Work[UnitPlan]:
        """Work out the members' nodes and victims, or why the gang cannot start, and change nothing."""
        if (gang := self.gangs.of(pods[0].uid)) is None:
            raise LookupError(f"{pods[0].key} is not pending")
        plan, status = yield from self._try(gang, pods, Random(0), may_preempt=may_preempt, said=said)
        plan = plan or GangPlan()
        refusal = Refuse(
            pods[0], status.reason, status.message, headline=status.headline, node_reasons=plan.node_reasons
        )
        if not plan.complete:
            return UnitPlan(refusal=refusal, status=f"{status.message.strip()} {status.shortfall}".strip())
        nodes = {pod.uid: name for pod, name in plan.assignments}
        return UnitPlan(nodes, tuple(plan.evictions), refusal if plan.waits else None, status.message.strip())

    def remedy(self, unit: Unit, remedy: Remedy) -> Work[UnitPlan | Decision | None]:
        """Plan the evictions that lift a gang's denial, but first ask any extender that has not had its say."""
        said = self._parts.allowed_nodes(unit)
        plan = yield from remedy(partial(self.plan, said=said))
        return (self._parts.questions(unit, _without(said, unit.pods)) if plan.evictions else None) or plan

    def _has_other_nodes(self, gang: Gang, most: int) -> bool:
        """Return whether nodes have come or gone since the gang's trial, or have changed so that more may fit."""
        seen, cluster = gang.last_seen, self._cluster
        return len(cluster.nodes) != seen.nodes or (
            cluster.versions.of(NODE_CHANGED) > seen.version and most > seen.fitting
        )

    def _only_awaits_victims(self, gang: Gang, group: UnschedulableGroup) -> bool:
        """Return whether every member has a node, and victims are leaving one, whose departure will wake the gang."""
        if not (gang.awaits_victims and self._suffices(gang, gang.existing)):
            return False
        if self._queue.changes_since(group.checked_at) & NODE_CHANGED:
            return False
        pods, nominees = group.head.pods, self._cluster.nominees
        return all(nominees.node_of(pod.uid) for pod in pods) and any(map(self._parts.preemption.is_waiting, pods))

    def _gang(self, unit: Unit) -> Gang:
        """Return the gang whose pending members are this unit."""
        gang = self.gangs.get(unit.key)
        assert gang is not None  # A unit has pods, and they are its gang's members.
        return gang

    def _to_try(self, gang: Gang) -> list[Pod]:
        """Return the pending members that the other features allow to start together."""
        pods = [self._queue.entries[uid].pod for uid in gang.members[PENDING]]
        admitted = self._parts.admit(pods) if pods else pods
        return pods if isinstance(admitted, Denial) else admitted

    def _try(
        self, gang: Gang, pods: list[Pod], random: Random, *, may_preempt: bool, said: Mapping[str, Nodes] = NONE
    ) -> Work[tuple[GangPlan | None, _Status]]:
        """Find places for these members, if enough of the gang exists. Also return what its members are to be told."""
        needs = gang.needs(self._cluster)
        if not isinstance(needs, Needs):
            headline = f"gang {gang.key.name or 'with no name'} cannot start: {needs.text}"
            reason = INVALID_ANNOTATION if isinstance(needs, WrongAnnotation) else WAITING_FOR_GANG
            return None, _Status(headline, f"{headline}.", reason)
        headline = _existing(gang, needs)
        if gang.existing < needs.size:
            return None, _Status(headline, f"{headline}.{why_incomplete(gang, needs.size, self.gangs, self._cluster)}")
        allowed = {uid: frozenset(each.passed) for uid, each in said.items()}
        goal = evolve(goal_of(gang, needs, pods, self._cluster), allowed=allowed)
        if missing := Counter(goal.tasks) - Counter(gang.members[PENDING].values()):
            task, count = min(missing.items())
            headline = f"{headline}, but minTaskMember asks for {count} more of task {task}"
            return None, _Status(headline, f"{headline}.")
        plan = yield from arrange(self._parts, goal, random, self._prices, may_preempt=may_preempt)
        headline = f"{headline} and {gang.started + plan.fitting} fit"
        if has_started(gang, needs):
            headline = f"gang {gang.key.name} has started, and its other members join it"
        # No one node's refusal can say that the members must be together.
        told = plan.shortfall if needs.topology.required else ""
        untold = plan.shortfall if plan.lacks_room and not told else ""
        wants_victims = may_preempt and plan.lacks_room and not plan.complete
        remark = self._parts.preemption.policy.remark(pods[0]) if wants_victims else ""
        sentences = (
            f"{headline}.",
            told,
            plan.obstacle,
            "" if plan.complete else _extenders_refusals(said),
            _AWAITS_VICTIMS if plan.waits else "",
            remark,
            unknown_preferences(needs.topology, self._cluster),
        )
        return plan, _Status(
            headline, " ".join(filter(None, sentences)), UNSCHEDULABLE if plan.complete else plan.reason, untold
        )

    def _members_changed(self, gang: Gang) -> None:
        """Check the gang again, and put it first if it is partly bound."""
        self._broken.gang_changed(gang)
        if unit := self._queue.units.get(gang.key):
            was_urgent, unit.urgent = unit.urgent, gang.started > 0 and not self._suffices(gang, gang.started)
            if unit.group:
                self._queue.check_again(unit.group)
            elif unit.state == ACTIVE and unit.urgent != was_urgent:
                self._queue.activate(unit, "GangChanged", is_retry=unit.is_retry)

    def _suffices(self, gang: Gang, members: int) -> bool:
        """Return whether so many members reach the gang's size."""
        size = gang.size(self._cluster)
        return isinstance(size, int) and members >= size

    def _next_turn(self, gang: Gang, unit: Unit) -> float:
        """Return when the gang may next be attempted. One that is short of members has only a message to update."""
        if gang.awaits_victims or self._suffices(gang, gang.existing):
            return gang.cools_down_until
        return max(_next_report_at(gang), _quiet_until(gang, unit))

    def _put_off(self, gang: Gang, unit: Unit) -> Work[Decision]:
        """Wait for the gang's next turn. A newcomer is told at once why it waits, if the others have been."""
        if unit.failed_at + MAX_UNSCHEDULABLE_SECONDS <= self._cluster.now:  # Or its wait would run out at once.
            unit.failed_at = self._cluster.now
        self._queue.set_unschedulable(unit, gang.key, int(Change.WORKLOADS), until=self._next_turn(gang, unit))
        if self._cluster.now < _quiet_until(gang, unit):
            return Decision(())
        if gang.newcomers and not self._suffices(gang, gang.existing):
            _, status = yield from self._try(gang, [], self._parts.random, may_preempt=False)
            gang.reason, gang.message = status.reason, status.message
        node_of = self._cluster.nominees.node_of
        return Decision(tuple(self._refuse(gang, uid, node_of(uid)) for uid in list(gang.newcomers)), gang.message)

    def _wait(self, gang: Gang, unit: Unit, plan: GangPlan | None, nodes: Mapping[str, str]) -> list[Refuse]:
        """Mark the gang as unschedulable, and return a refusal for each member whose message is due."""
        now, next_report_at, refusals = self._cluster.now, _next_report_at(gang), []
        # Events expire, so even an old message is repeated now and then.
        repeat = now >= gang.reported_at + MAX_UNSCHEDULABLE_SECONDS
        reads = (plan.reads | NODE_CHANGED | VICTIMS_CHANGED) if plan else int(Change.WORKLOADS)
        until = plan.changes_at if plan and plan.changes_at and plan.changes_at > now else None
        self._broken.gang_changed(gang)
        wait = self._wait_for_room(gang, unit, reads)
        self._queue.set_unschedulable(unit, gang.key, reads, until=until, wait=wait)
        quiet_until = _quiet_until(gang, unit) if plan and plan.is_passing and not plan.complete else now
        for pod in unit.pods:
            nominated, reported = nodes.get(pod.uid, ""), gang.reported.get(pod.uid)
            if reported == (gang.message, nominated) and not repeat:
                continue
            if now < quiet_until:
                self._queue.hasten(unit, quiet_until)
            elif now < next_report_at and reported and reported[1] == nominated:
                self._queue.hasten(unit, next_report_at)
            else:
                gang.reported_at = now
                refusals.append(self._refuse(gang, pod.uid, nominated))
        return refusals

    def _wait_for_room(self, gang: Gang, unit: Unit, reads: int) -> Wait | None:
        """Describe the room that a gang needs, if that is all that its latest trial lacked."""
        size = gang.size(self._cluster)
        if not (reads & Change.NODE_PODS and isinstance(size, int) and (gang.tried_with or gang.awaits_victims)):
            return None
        return wait_for_room(self._parts, unit.pods, max(size - gang.started, 1), reads)

    def _refuse(self, gang: Gang, uid: str, nominated: str) -> Refuse:
        """Make one member's refusal, and record that it has been given the gang's message."""
        gang.reported[uid] = (gang.message, nominated)
        gang.newcomers.pop(uid, None)
        return Refuse(self._queue.entries[uid].pod, gang.reason, gang.message, nominated)

    def _start_without_search(self, gang: Gang, unit: Unit) -> Work[Decision | None]:
        """Start a small gang of like members by giving each its best node, or return None if that fails."""
        needs, uids, random = gang.needs(self._cluster), list(gang.members[PENDING]), self._parts.random
        if not isinstance(needs, Needs) or needs.topology or needs.tasks:
            return None
        if len(uids) > _MOST_WITHOUT_SEARCH or (existing := gang.existing) < needs.size:
            return None
        pods = [unit.entries[uid].pod for uid in uids]
        if len({(pod.template, pod.priority) for pod in pods}) > 1 or any(map(self._cluster.nominees.node_of, uids)):
            return None
        if len(self._to_try(gang)) < len(pods):
            return None
        bind = yield from self._start(
            gang, unit, uids, lambda verdict: None if verdict.slow else choose(verdict, random)
        )
        return Decision((bind,), f"{_existing(gang, needs)} and {existing} fit.") if bind else None

    def _start(
        self, gang: Gang, unit: Unit, uids: Iterable[str], row_for: Callable[[Verdict], int | None]
    ) -> Work[Bind | None]:
        """Assume all these members, or none if one gets no row."""
        placed = []
        with self._parts.trial() as trial:
            for uid in uids:
                entry = unit.entries[uid]
                if (row := row_for(verdict := self._parts.judge(entry.pod))) is None:
                    return None
                placed.append((trial.place(verdict, row, entry.attempts, entry.queued_at), verdict))
                yield None
            trial.keep()
        reserved = self._cluster.reservations.of  # A later member may have had an earlier one take other devices.
        placed = [(evolve(each, reservations=reserved(each.pod.uid)), verdict) for each, verdict in placed]
        gang.awaits_victims = False
        for placement, verdict in placed:
            self._state.assume(placement, verdict)
        if unit.entries:  # They are beyond the gang's size, and will wait like any other pods.
            unit.urgent = False
            self._queue.activate(unit, "GangStarted")
        return Bind(tuple(placement for placement, _ in placed))


def _existing(gang: Gang, needs: Needs) -> str:
    """Say how many members the gang needs, and how many exist."""
    return f"gang {gang.key.name} needs {needs.size} members: {gang.existing} exist"


def _next_report_at(gang: Gang) -> float:
    """Return the earliest time at which the members' messages may be rewritten."""
    return gang.reported_at + len(gang.members[PENDING]) * _SILENCE_PER_MEMBER_SECONDS


def _quiet_until(gang: Gang, unit: Unit) -> float:
    """Return until when a new gang gets no refusal, since its controller may still be creating its members."""
    return 0.0 if gang.reported else min(unit.first.pod.created or 0.0, unit.first.queued_at) + _QUIET_SECONDS


def _without(said: Mapping[str, Nodes], pods: list[Pod]) -> list[Pod]:
    """Return the pods about which extenders have said nothing."""
    return [pod for pod in pods if pod.uid not in said]


def _extenders_refusals(said: Mapping[str, Nodes]) -> str:
    """Give the commonest reason for which extenders refused the members a node, if they did."""
    reasons = Counter(reason.text for each in said.values() for reason in each.refused.values())
    return f"An extender refused some nodes: {reasons.most_common(1)[0][0]}" if reasons else ""
