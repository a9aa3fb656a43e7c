"""One unit at a time holds nodes, so holds cannot deadlock.

    waits -> the oldest, and has waited -> planned -+-> holds -+-> starts, preempts, or is denied: the hold ends
                                                    |          +-> no progress: it passes to another namespace, or ends
                                                    '-> could never start: it backs off, and the next plans

All planning is part of the unit's own attempt, so its namespace pays for the time, and it can be set aside.
"""

import math
from weakref import WeakKeyDictionary

from attrs import define, evolve

from predicates.model.pods import Pod
from predicates.snapshot.changes import POD_CHANGED
from predicates.snapshot.nominees import NodeHold
from scheduler.core.actions import UNSCHEDULABLE, Action, Bind, Decision, Evict, Refuse
from scheduler.core.feature import PENDING, Feature, PodState
from scheduler.core.holds.blockers import may_go
from scheduler.core.holds.messages import HOLDING
from scheduler.core.holds.planning import HoldPlan, HoldPlanner, hold_for, replace_hold
from scheduler.core.holds.queue import HoldQueue
from scheduler.core.nominations import Purpose, is_lost
from scheduler.core.parts import Parts
from scheduler.core.planning.bounds import FreeRoom
from scheduler.core.queue import units
from scheduler.core.queue.units import Unit, waiting_since
from scheduler.core.work import Work

REVIEW_SECONDS = 60.0  # Longer than a gang's longest cool-down.
PATIENCE = 10  # For how many times --hold-after a hold may make no progress.

_MAX_DOUBLINGS = 3  # A unit that lost its hold gets longer the next time, but must not keep nodes idle for ever.
_BACKOFF_PER_STEP_SECONDS = 0.0005  # So that a costly plan is made less often.
_HOPELESS_SECONDS = 30.0
_INHERITED_SECONDS = 10.0  # Longer than a slow attempt, or its retries would keep the nominees from being tried.
_IDLE = (units.UNSCHEDULABLE, units.BACKOFF)


@define(eq=False)
class _HoldingUnit:
    unit: Unit
    hold: NodeHold
    plan: HoldPlan
    patience_seconds: float
    review_at: float
    fewest_blockers: float = math.inf
    stalls_at: float = math.inf
    has_lost_a_node: bool = True  # Since its latest plan.
    is_ready: bool = False  # Its latest plan had nothing in its way.


class Holds(Feature):
    def __init__(self, after_seconds: float, parts: Parts) -> None:
        self._after_seconds, self._parts, self._state = after_seconds, parts, parts.state
        self._cluster, self._queue = parts.state.cluster, parts.state.queue
        parts.hold_after_seconds = after_seconds
        parts.hold_patience_seconds = max(PATIENCE * after_seconds, REVIEW_SECONDS)
        self._waiting, self._planner = HoldQueue(after_seconds), HoldPlanner(parts)
        self._holder: _HoldingUnit | None = None
        self._next: tuple[Unit, float] | None = None  # The unit that is to plan next, and when.
        self._next_plan_at = 0.0
        self._seen: WeakKeyDictionary[Unit, int] = WeakKeyDictionary()  # The latest attempt of those two units.
        self._losses: WeakKeyDictionary[Unit, int] = WeakKeyDictionary()
        self._unpublished: WeakKeyDictionary[Unit, set[str]] = WeakKeyDictionary()  # Pods whose node has changed.

    def attempt(self, unit: Unit, work: Work[Decision | None]) -> Work[Decision | None]:
        """Begin or review the unit's hold if that is due, run its attempt, and act on the result."""
        if self._holder and self._holder.unit is unit:
            yield from self._review(self._holder)
        elif self._has_turn(unit):
            yield from self._begin(unit)
        decision = yield from work
        if unit.entries or self._holder:
            return self._attempted(unit, decision)
        return decision

    def pod_changed(self, pod: Pod, state: PodState) -> None:
        """Review the hold if one of its pods has stopped waiting."""
        if state != PENDING and (self._next or self._holder):
            self._member_left(pod.uid)

    def pod_removed(self, uid: str) -> None:
        """Count a departure towards the hold's progress, or plan again if it frees a better node."""
        self._member_left(uid)
        if (holder := self._holder) and (pod := self._cluster.placed.get(uid)):
            if holder.plan.blockers.ends.pop(uid, None) is not None:
                holder.hold.until = min(holder.hold.until, holder.plan.blockers.last_deadline)
                self._note_progress(holder)
                if not holder.plan.blockers and holder.unit.state in _IDLE:
                    self._queue.activate(holder.unit, "AssignedPodDelete")
            elif self._cluster.now >= self._next_plan_at and self._frees_a_place(holder, pod):
                self._review_now(holder)  # Before a younger pod takes it.

    def _has_turn(self, unit: Unit) -> bool:
        """Return whether this unit may plan a hold now: it is next, or it takes over an earlier leader's."""
        now = self._cluster.now
        if self._next and self._next[0] is unit and now >= self._next[1]:
            if not any(map(self._is_inherited, self._cluster.nominees)):
                return True
            self._next = unit, now + _INHERITED_SECONDS  # The last leader's hold may be among them.
            return False
        if self._holder or unit.attempts or not self._cluster.nominees.by_node:
            return False
        return any(map(self._is_inherited, unit.pods)) and now >= waiting_since(unit) + self._after_seconds

    def _is_inherited(self, pod: Pod) -> bool:
        """Return whether the pod came to us with a nomination, and has yet to be tried."""
        entry = self._queue.entries.get(pod.uid)
        return bool(entry and not entry.attempts and self._state.nominations.node_of(pod.uid, Purpose.STATUS))

    def _begin(self, unit: Unit) -> Work[None]:
        """Plan a hold for the unit and take the nodes, or have it back off if no hold would help."""
        if self._awaits_victims(unit):
            self._waiting.remove(unit)
            self._choose_next()
            return
        stalled, uids = self._holder, set(unit.entries)
        waived = stalled.hold.waived if stalled else set()
        waived |= uids
        try:
            plan = yield from self._plan(unit)
        finally:
            waived -= uids
        now = self._cluster.now
        if self._holder and now < self._holder.stalls_at:  # While this attempt was set aside.
            pass
        elif plan is None or not (plan.blockers or stalled):
            self._waiting.remove(unit, now + max(self._after_seconds, _HOPELESS_SECONDS))
        else:
            if loser := self._holder:
                self._take_away(loser)
            patience = self._parts.hold_patience_seconds * 2 ** min(self._losses.get(unit, 0), _MAX_DOUBLINGS)
            self._holder = _HoldingUnit(unit, hold_for(unit, {}, 0.0, self._parts), plan, patience, now)
            self._seen[unit] = unit.attempted_at
            unit.disturbed.clear()
            self._follow(self._holder, plan)
        self._choose_next()

    def _review(self, holder: _HoldingUnit) -> Work[None]:
        """Plan the present hold again if that is due, and end it if it has stalled or cannot help."""
        unit, row_of = holder.unit, self._cluster.nodes.row_of
        while unit.disturbed:
            entry = unit.entries.get(uid := unit.disturbed.pop())
            row = row_of(holder.hold.nodes.get(uid, ""))
            if entry and (
                row is None or is_lost(self._parts.judge(entry.pod), row, may_go(self._parts, entry.pod, row))
            ):
                holder.review_at, holder.has_lost_a_node = 0.0, True
                unit.disturbed.clear()
            yield None
        if self._cluster.now < holder.review_at:
            return
        if self._cluster.now >= max(holder.stalls_at, holder.hold.until) and not self._next_is_due():
            self._take_away(holder)
            self._choose_next()
            return
        was_ready = holder.is_ready and holder.review_at > 0
        plan = yield from self._plan(unit)
        if self._holder is not holder:
            return
        if plan is None or (was_ready and not plan.blockers):  # Then it is not room that the unit lacks.
            self._waiting.remove(unit, self._cluster.now + max(self._after_seconds, _HOPELESS_SECONDS))
            self._release(holder)
            self._choose_next()
        else:
            self._follow(holder, plan)

    def _plan(self, unit: Unit) -> Work[HoldPlan | None]:
        """Choose the nodes to hold, and put off the next plan in proportion to what this one cost."""
        steps_taken = self._planner.steps_taken
        plan = yield from self._planner.plan(unit)
        back_off = min((self._planner.steps_taken - steps_taken) * _BACKOFF_PER_STEP_SECONDS, REVIEW_SECONDS)
        self._next_plan_at = self._cluster.now + back_off
        return plan

    def _follow(self, holder: _HoldingUnit, plan: HoldPlan) -> None:
        """Hold the nodes of this plan in place of the earlier ones."""
        old, unit, until = holder.hold, holder.unit, plan.blockers.last_deadline
        if not holder.has_lost_a_node:  # Or the pods that are let in could put the unit off for ever.
            until = min(until, old.until)
        holder.plan, holder.is_ready, holder.has_lost_a_node = plan, not plan.blockers, False
        holder.review_at = self._cluster.now + REVIEW_SECONDS
        holder.hold = hold_for(unit, plan.nodes, until, self._parts)
        self._replace(unit, holder.hold)
        self._note_progress(holder)

    def _release(self, holder: _HoldingUnit) -> None:
        """End the hold, and have its unit tried again so that its pods' status shows that."""
        self._holder = None
        self._replace(holder.unit, None)
        if holder.unit.entries and holder.unit.state in _IDLE:
            self._queue.activate(holder.unit, "NominationCleared")

    def _take_away(self, holder: _HoldingUnit) -> None:
        """End a hold that has made no progress. Its namespace holds nothing for as long again."""
        self._losses[holder.unit] = self._losses.get(holder.unit, 0) + 1
        self._waiting.back_off(holder.hold.pod.namespace, self._cluster.now + holder.patience_seconds)
        self._release(holder)

    def _next_is_due(self) -> bool:
        """Return whether another unit is about to plan, and so to take the hold over if it can use one."""
        return self._next is not None and self._next[1] <= self._cluster.now

    def _replace(self, unit: Unit, hold: NodeHold | None) -> None:
        """Replace the snapshot's hold, and remember which of the unit's pods have yet to be told."""
        if changed := replace_hold(self._state, hold):
            self._unpublished.setdefault(unit, set()).update(changed)

    def _awaits_victims(self, unit: Unit) -> bool:
        """Return whether victims are leaving the unit's nodes, so that it needs no hold."""
        return any(map(self._parts.preemption.is_waiting, unit.pods))

    def _note_progress(self, holder: _HoldingUnit) -> None:
        """Give the hold more time if fewer pods are in its way than ever before."""
        if len(holder.plan.blockers) < holder.fewest_blockers:
            holder.fewest_blockers = len(holder.plan.blockers)
            holder.stalls_at = self._cluster.now + holder.patience_seconds
            if self._next:
                self._next = self._next[0], max(self._next[1], holder.stalls_at)

    def _attempted(self, unit: Unit, decision: Decision | None) -> Decision | None:
        """End the hold if its unit has found room, or else queue the unit for one, and add the hold to the decision."""
        now, holder = self._cluster.now, self._holder
        actions = decision.actions if decision else ()
        if holder and holder.unit is unit:
            if any(_ends(holder.hold, action) for action in actions):
                self._waiting.remove(unit)
                self._holder = None
                self._replace(unit, None)
                self._choose_next()
            else:
                self._hasten(unit, holder.review_at)
        if not unit.entries:
            return decision
        group = unit.group
        lacks_room = group and group.reads & POD_CHANGED and not any(isinstance(each, Evict) for each in actions)
        if group and lacks_room and not self._awaits_victims(unit) and self._waiting.add(unit, group.key, now):
            self._choose_next()
        elif self._next and self._next[0] is unit:
            self._hasten(*self._next)
        if decision and (unit in self._unpublished or (self._holder and self._holder.unit is unit)):
            return self._published(unit, decision)
        return decision

    def _published(self, unit: Unit, decision: Decision) -> Decision:
        """Have the holder's refusals tell of the hold, and add one for each pod whose node has changed."""
        refusals = {action.pod.uid: action for action in decision.actions if isinstance(action, Refuse)}
        others = [action for action in decision.actions if not isinstance(action, Refuse)]
        if any(isinstance(action, Bind) for action in others):  # Those that are left over have turns of their own.
            self._unpublished.pop(unit, None)
        elif refusals or decision.unit_status:
            for uid in self._unpublished.pop(unit, set()) & unit.entries.keys() - refusals.keys():
                refusals[uid] = Refuse(
                    unit.entries[uid].pod,
                    UNSCHEDULABLE,
                    decision.unit_status or "",
                    self._cluster.nominees.node_of(uid),
                )
        held_for = self._cluster.nominees.held_for
        worded = [
            evolve(refusal, nominated_node=node_name, remark=HOLDING) if (node_name := held_for(uid)) else refusal
            for uid, refusal in refusals.items()
        ]
        return evolve(decision, actions=(*worded, *others))

    def _choose_next(self) -> None:
        """Choose which waiting unit plans a hold next, and when."""
        holder, self._next = self._holder, None
        if turn := self._waiting.first(self._cluster.now, holder.hold.pod.namespace if holder else None):
            self._next = turn[0], max(turn[1], self._next_plan_at, holder.stalls_at if holder else 0.0)
            self._hasten(*self._next)

    def _hasten(self, unit: Unit, when: float) -> None:
        """Have the unit attempted by then. One that is not idle has an attempt coming, and is hastened after it."""
        self._seen[unit] = unit.attempted_at
        if unit.state in _IDLE:
            self._queue.hasten(unit, when)

    def _review_now(self, holder: _HoldingUnit) -> None:
        """Have the hold planned again at once."""
        holder.review_at = 0.0
        if holder.unit.state in _IDLE:
            self._queue.activate(holder.unit, "HoldChanged", is_retry=True)

    def _member_left(self, uid: str) -> None:
        """Review the hold at once if this pod was one of those that it is for."""
        if (holder := self._holder) and uid in holder.hold.nodes and holder.unit.state != units.TAKEN:
            self._review_now(holder)
        self.after_step()

    def tidy(self) -> None:
        """Forget the units that have gone."""
        self._waiting.prune(self._cluster.now)

    def after_step(self) -> None:
        """Move on if the holding unit, or the next one, has gone or was denied before its attempt."""
        if (holder := self._holder) and self._has_dropped_out(holder.unit):
            self._waiting.remove(holder.unit)
            self._release(holder)
            self._choose_next()
        elif self._next and self._has_dropped_out(self._next[0]):
            self._waiting.remove(self._next[0])
            self._choose_next()

    def _has_dropped_out(self, unit: Unit) -> bool:
        """Return whether the unit has gone, or has had an attempt that was denied before it got here."""
        return not unit.entries or (unit.state in _IDLE and unit.attempted_at != self._seen.get(unit))

    def _frees_a_place(self, holder: _HoldingUnit, leaving: Pod) -> bool:
        """Return whether a member's requests fit on a node that is not held, once this pod has left it."""
        cluster, row = self._cluster, self._cluster.nodes.row_of(leaving.node_name)
        if row is None or leaving.node_name not in holder.plan.usable or cluster.nominees.on(leaving.node_name):
            return False
        return any(map(FreeRoom(cluster, row, [leaving]).fitting, holder.plan.shapes))


def _ends(hold: NodeHold, action: Action) -> bool:
    """Return whether this action ends the hold, because the unit has found room or has victims."""
    if isinstance(action, Refuse):
        return action.nominated_node not in ("", hold.nodes.get(action.pod.uid))
    return isinstance(action, Bind | Evict)
