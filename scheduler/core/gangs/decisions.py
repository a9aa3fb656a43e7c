"""Start a gang whole, or keep it waiting.

    short of members -> tried -+-> fits: every member is assumed, in one Bind
                          ^    +-> fits after preemption: it holds nominations until its victims go or time is up
                          '----+-- does not fit: it holds nothing

One member leaving the queue stands for all. A trial and a round of messages each cost as much as the gang is large,
so each is followed by a rest in proportion, and an event during the rest costs the same for any size.
"""

from collections.abc import Callable, Generator
from random import Random

from predicates.model.pods import Pod
from predicates.rule import RuleError
from predicates.snapshot.changes import NODE_CHANGED, Change
from scheduler.core.actions import UNSCHEDULABLE, Action, Bind, Refuse, Work
from scheduler.core.eviction.preemption import Preemption
from scheduler.core.gangs.membership import PENDING, Gang
from scheduler.core.gangs.trial import GangPlan, GangTrial
from scheduler.core.profiles import Profile
from scheduler.core.queue.pending import ACTIVE, MAX_PARKED_SECONDS, Entry, Lot
from scheduler.core.state import VICTIMS_CHANGED, ClusterState

HOLD_SECONDS = 120.0

_REST_PER_LOOK_SECONDS = 0.002
_MAX_REST_SECONDS = 30.0
_SILENCE_PER_MEMBER_SECONDS = 0.05  # A new message is a write to every member.

_Steps = Generator[Action | None, None, None]


class GangDecisions:
    def __init__(
        self, state: ClusterState, profile_of: Callable[[Pod], Profile], preemption: Preemption, random: Random
    ) -> None:
        self._state, self._cluster, self._queue = state, state.cluster, state.queue
        self._profile_of, self._preemption = profile_of, preemption
        self._trial = GangTrial(self._cluster, profile_of, preemption, random)

    def unstarted(self, pod: Pod) -> Gang | None:
        gang = self._state.gangs.of(pod.uid)
        return None if gang is None or self._suffices(gang, gang.started) else gang

    def plan(self, gang: Gang, *, may_preempt: bool) -> Work[tuple[GangPlan | None, str]]:
        size = gang.size(self._cluster)
        if not isinstance(size, int):
            return None, f"gang {gang.key.name} cannot start: {size.text}."
        status = f"gang {gang.key.name} needs {size} members: {gang.existing} exist"
        if gang.existing < size:
            return None, f"{status}."
        pods = [entry.pod for entry in self._waiting(gang)]
        plan = yield from self._trial.run(pods, size - gang.started, may_preempt=may_preempt)
        return plan, f"{status} and {gang.started + plan.fitting} fit. {plan.obstacle}"

    def decide(self, gang: Gang, entries: list[Entry]) -> _Steps:
        """`entries` starts as the member that left the queue, and grows to all that the decision is about."""
        now = self._cluster.now
        if now < self._next_turn(gang):
            yield from self._put_off(gang, entries[0])
            return
        entries[:] = self._waiting(gang)
        for entry in entries:
            self._queue.attempt(entry, now)
        holding = any(self._preemption.is_waiting(entry.pod) for entry in entries)
        if holding and gang.holds_until is not None and now >= gang.holds_until:
            # The victims are not leaving. Let go, and give others time to use the room before trying again.
            holding, gang.preempts_from = False, now + HOLD_SECONDS
        plan, gang.message = yield from self.plan(gang, may_preempt=not holding and now >= gang.preempts_from)

        if plan and plan.complete and not plan.evictions:
            gang.holds_until = None
            yield from self._start(plan, entries)
        elif plan and plan.complete:
            gang.holds_until = now + HOLD_SECONDS
            assignments = {pod.uid: self._cluster.nodes[row].name for pod, row in plan.assignments}
            yield from self._park(gang, entries, plan, lambda uid: assignments.get(uid, ""))
            for eviction in plan.evictions:
                self._state.expect(eviction)
                yield eviction
        else:
            holding = holding and plan is not None
            gang.holds_until = (gang.holds_until or now + HOLD_SECONDS) if holding else None
            gang.cools_down_until = now + min(plan.looks * _REST_PER_LOOK_SECONDS, _MAX_REST_SECONDS) if plan else now
            yield from self._park(gang, entries, plan, self._cluster.nominees.node_of if holding else lambda _: "")

    def follow_changes(self) -> None:
        """Wake the gangs whose members have changed, and put first those that are partly bound."""
        for gang in self._state.gangs.changed.values():
            size = gang.size(self._cluster)
            urgent = isinstance(size, int) and 0 < gang.started < size
            if urgent != gang.urgent:
                gang.urgent = urgent
                for entry in self._waiting(gang):
                    self._set_urgency(entry, urgent=urgent)
            if lot := self._queue.lots.get(gang.key):
                self.wake(lot, "GangChanged")
        self._state.gangs.changed.clear()

    def wake(self, lot: Lot, cause: str) -> None:
        """Only a trial can tell whether a change has helped, so have one as soon as the gang has rested."""
        entry = next(iter(lot.entries.values()))
        gang = self.unstarted(entry.pod)
        if gang is None:
            self._queue.wake(lot, cause, at_once=True)
        elif (turn := self._next_turn(gang)) <= self._cluster.now:
            self._queue.activate(entry, cause)
        else:
            self._queue.hasten(entry, turn)

    def _waiting(self, gang: Gang) -> list[Entry]:
        return [self._queue.entries[uid] for uid in gang.members[PENDING]]

    def _suffices(self, gang: Gang, members: int) -> bool:
        size = gang.size(self._cluster)
        return isinstance(size, int) and members >= size

    def _next_turn(self, gang: Gang) -> float:
        """A gang that is short of members and holds nothing has only its message to bring up to date."""
        if gang.holds_until is not None or self._suffices(gang, gang.existing):
            return gang.cools_down_until
        return _next_report_at(gang)

    def _set_urgency(self, entry: Entry, *, urgent: bool) -> None:
        if entry.urgent != urgent:
            entry.urgent = urgent
            if entry.state == ACTIVE:
                self._queue.activate(entry, "GangChanged")

    def _put_off(self, gang: Gang, entry: Entry) -> _Steps:
        """Park one member until its gang's next turn. A newcomer is last_reported at once why it waits."""
        self._queue.attempt(entry, self._cluster.now)
        self._queue.park(entry, gang.key, int(Change.WORKLOADS), frozenset(), None)
        self.wake(self._queue.lots[gang.key], "GangChanged")
        if entry.last_reported is None:
            if not self._suffices(gang, gang.existing):
                _, gang.message = yield from self.plan(gang, may_preempt=False)
            entry.last_reported = (gang.message, self._cluster.nominees.node_of(entry.pod.uid))
            yield Refuse(entry.pod, UNSCHEDULABLE, *entry.last_reported)

    def _park(self, gang: Gang, entries: list[Entry], plan: GangPlan | None, node_of: Callable[[str], str]) -> _Steps:
        now, next_report_at = self._cluster.now, _next_report_at(gang)
        # Events expire, so even an old message is repeated now and then.
        repeat = now >= gang.reported_at + MAX_PARKED_SECONDS
        reads = (plan.reads | NODE_CHANGED | VICTIMS_CHANGED) if plan else int(Change.WORKLOADS)
        moments = (gang.holds_until, gang.preempts_from, plan.changes_at if plan else None)
        until = min((moment for moment in moments if moment is not None and moment > now), default=None)
        for entry in entries:
            nominated = node_of(entry.pod.uid)
            self._state.nominate(entry.pod, nominated)
            self._queue.park(entry, gang.key, reads, frozenset(), until)
            if entry.last_reported == (gang.message, nominated) and not repeat:
                continue
            if now < next_report_at and entry.last_reported and entry.last_reported[1] == nominated:
                self._queue.hasten(entry, next_report_at)
            else:
                entry.last_reported, gang.reported_at = (gang.message, nominated), now
                yield Refuse(entry.pod, UNSCHEDULABLE, gang.message, nominated)

    def _start(self, plan: GangPlan, entries: list[Entry]) -> _Steps:
        placements = []
        try:
            for pod, row in plan.assignments:
                verdict = self._profile_of(pod).pipeline.judge(pod, self._cluster)
                placements.append(self._state.place(self._queue.entries[pod.uid], verdict, row))
                yield None
        except RuleError:
            self._state.forget(placements, self._cluster.now)
            raise
        for entry in entries:
            if entry.pod.uid not in self._state.assumed:  # Beyond the gang's size, so it waits like any other pod.
                entry.last_reported = None
                self._queue.activate(entry, "GangStarted")
        yield Bind(tuple(placements))


def _next_report_at(gang: Gang) -> float:
    return gang.reported_at + len(gang.members[PENDING]) * _SILENCE_PER_MEMBER_SECONDS
