"""Keep the quota that comes free for a unit that has waited long, so that smaller ones do not take it for ever."""

import math
from weakref import WeakKeyDictionary

from attrs import define

from predicates.model.pods import Pod, can_end
from predicates.snapshot.changes import POD_CHANGED
from scheduler.core.actions import OVER_QUOTA, Decision
from scheduler.core.feature import Denial, Feature, PodState
from scheduler.core.parts import Parts
from scheduler.core.queue.units import Unit, waiting_since
from scheduler.core.quotas import messages
from scheduler.core.quotas.charges import Amounts, Charge, Tally
from scheduler.core.quotas.ledger import Ledger
from scheduler.core.quotas.requests import Requests, over_max
from scheduler.core.quotas.teams import RUNNING, Request, Team
from scheduler.core.quotas.waiting import quota_freed, under_max
from scheduler.core.work import Work


@define(eq=False)
class _Hold:
    unit: Unit
    charges: list[Charge]
    least_lacking: float = math.inf
    stalls_at: float = math.inf


class HeldQuota(Feature):
    """One unit at a time holds the quota under each `max`."""

    def __init__(self, parts: Parts, ledger: Ledger, requests: Requests) -> None:
        self._parts, self._state, self._ledger, self._requests = parts, parts.state, ledger, requests
        self._holds: dict[Team, _Hold] = {}
        self._resting = WeakKeyDictionary[Unit, float]()  # Until when those may not hold, whose hold was in vain.

    def denial(self, request: Request, pods: list[Pod], reads: int) -> Denial | None:
        """Deny a unit that is within its ceilings only by quota that is held for one before it."""
        if not self._holds:
            return None
        first, held = pods[0], dict[Team, _Hold]()
        entry = self._state.queue.entries.get(first.uid)
        unit, gang = entry and entry.unit, self._parts.gangs.gang_of(first)
        # A pod that is being moved, that has evicted or whose gang runs would waste work by waiting.
        if not unit or first.uid in self._ledger.charged_pods or (gang and gang.key in self._ledger.members):
            return None
        for level, team in enumerate(request.team.path):
            hold = self._holds.get(team)
            # A guarantee lower in the tree goes before what its siblings wait for.
            if hold and hold.unit.entries and hold.unit.rank < unit.rank and not request.level < level:
                held[team] = hold
        lacks = over_max(
            request, lambda team, new: team.used.after([*new, *held[team].charges]) if team in held else {}
        )
        if not lacks:
            return None
        team = next(iter(lacks))[0]
        return Denial(
            OVER_QUOTA,
            messages.held(team),
            reads,
            (request.team, frozenset(Tally().after(request.charges).items()), held[team], first.priority),
            wait=under_max(request, team),
        )

    def denied(self, unit: Unit, denial: Denial) -> None:
        """Hold the quota for a unit that has waited long and is the first of those that would pass a ceiling."""
        now, after = self._state.cluster.now, self._parts.hold_after_seconds
        if denial.reason != OVER_QUOTA or not after:
            return
        if now < (due := max(waiting_since(unit) + after, self._resting.get(unit, 0.0))):
            self._state.queue.hasten(unit, due)
            return
        pods, request = self._requests.starting(unit.first.pod)
        gang, lacks = self._parts.gangs.gang_of(pods[0]), over_max(request)
        is_complete = not gang or len(pods) + len(self._ledger.members.get(gang.key, ())) >= gang.size
        teams = [
            team
            for team, _ in lacks
            if not (hold := self._holds.get(team))
            or hold.unit is unit
            or not hold.unit.entries
            or unit.rank < hold.unit.rank
        ]
        if teams and is_complete and not (over_max(request, _for_good) or self._requests.protected_over_min(request)):
            for team in teams:
                if team not in self._holds or self._holds[team].unit is not unit:
                    self._holds[team] = _Hold(unit, request.charges_in(team))
                self._review(team, self._holds[team])
        elif lacks:
            self._release(unit)

    def attempt(self, unit: Unit, work: Work[Decision | None]) -> Work[Decision | None]:
        """End the hold of a unit that has had an attempt within its quota, since that is not what it lacks now."""
        return self._attempt(unit, work) if self._holds else work

    def pod_changed(self, pod: Pod, state: PodState) -> None:
        """Review the holds under which a pod has started that will never end, since they may now be in vain."""
        if self._holds and (charged := self._ledger.charged_pods.get(pod.uid)) and not pod.node_name and _stays(pod):
            for hold in filter(None, map(self._holds.get, charged.team.path)):
                if hold.unit.group:
                    self._state.queue.hasten(hold.unit, self._state.cluster.now)

    def pod_removed(self, uid: str) -> None:
        """End the holds of the units that have gone."""
        for unit in [hold.unit for hold in self._holds.values() if not hold.unit.entries]:
            self._release(unit)

    def _attempt(self, unit: Unit, work: Work[Decision | None]) -> Work[Decision | None]:
        """Run the attempt, and then end any hold of the unit's."""
        decision = yield from work
        if decision and (unit.group or not unit.entries) and self._release(unit):
            self._resting[unit] = self._state.cluster.now + self._parts.hold_patience_seconds
        return decision

    def _review(self, team: Team, hold: _Hold) -> None:
        """Give the hold more time if less is lacking than ever before, and end it if its time has run out."""
        now, amounts = self._state.cluster.now, team.used.after(hold.charges)
        lacking = sum(max(amounts.get(name, 0) - limit, 0) / (limit or 1) for name, limit in team.max.items())
        if lacking < hold.least_lacking:
            hold.least_lacking, hold.stalls_at = lacking, now + self._parts.hold_patience_seconds
        if now < hold.stalls_at:
            self._state.queue.hasten(hold.unit, hold.stalls_at)
        else:
            self._release(hold.unit)
            self._resting[hold.unit] = now + self._parts.hold_patience_seconds

    def _release(self, unit: Unit) -> bool:
        """End the unit's holds, and return whether it had any."""
        teams = [team for team, hold in self._holds.items() if hold.unit is unit]
        for team in teams:
            del self._holds[team]
            quota_freed(self._state.queue.backlog, team)
            self._state.changes |= POD_CHANGED
        return bool(teams)


def _for_good(team: Team, charges: list[Charge]) -> Amounts:
    """Return what the team would use with these charges, once every pod had ended that can."""
    staying = (each for each in team.charged_pods.values() if each.state == RUNNING and _stays(each.pod))
    return Tally().after([*charges, *(charge for each in staying for charge in each.charges)])


def _stays(pod: Pod) -> bool:
    """Return whether the pod's quota will never come free. One with no controller is not made again once deleted."""
    return pod.owner is not None and not can_end(pod)
