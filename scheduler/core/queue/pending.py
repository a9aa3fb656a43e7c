"""The units that wait for a decision.

    added -> active -> taken -> (assumed, bound or deleted: gone)
               ^         |-> unschedulable: no fit. A requeue check makes it active, now or after its back-off
               '-- back-off <-' an error

An attempt that is set aside leaves its unit active. A group's requeue check falls due after a change that could help
it, and takes its turn among the active units. The backlog says when that is for the groups that lack only room.
"""

from collections import Counter
from collections.abc import Hashable
from heapq import heapify, heappop, heappush
from itertools import count

from predicates.model.pods import Pod
from scheduler.core.queue.backlog import Backlog, Wait
from scheduler.core.queue.turns import QueueItem, Turns
from scheduler.core.queue.units import ACTIVE, BACKOFF, TAKEN, UNSCHEDULABLE, Entry, Unit, UnschedulableGroup

MAX_UNSCHEDULABLE_SECONDS = 300.0  # The backstop, should a helpful change ever go unnoticed.


class SchedulingQueue:
    def __init__(self, initial_backoff: float, max_backoff: float, review_seconds: float = 0.0) -> None:
        self._initial_backoff, self._max_backoff = initial_backoff, max_backoff
        self.turns, self.backlog = Turns(), Backlog(review_seconds)
        self.entries: dict[str, Entry] = {}
        self.units: dict[Hashable, Unit] = {}
        self.groups: dict[Hashable, UnschedulableGroup] = {}
        self.sizes: Counter[str] = Counter()  # Pods by state.
        self.arrivals: Counter[tuple[str, str]] = Counter()  # By state and cause.
        self._timers: list[tuple[float, int, Unit]] = []
        self._settled: dict[int, dict[UnschedulableGroup, None]] = {}  # With no check due, by what wakes them.
        self._changed_at: dict[int, int] = {}  # When each combination of changes last happened.
        self._tickets = count(1)
        self._pushes = 0  # Since the heaps were last cleared of dead items.

    def add(self, pod: Pod, key: Hashable, now: float) -> Entry:
        """Enter a new pod in the unit with this key, and make that active."""
        entry = self.entries[pod.uid] = Entry(pod, now, next(self._tickets))
        self.activate(self.join(entry, key), "UnscheduledPodAdd")
        self.turns.share.busy_at = now
        return entry

    @property
    def is_idle(self) -> bool:
        """Whether no unit is active, and no group's check is due."""
        return not (
            self.sizes[ACTIVE] or self.backlog.is_open or len(self.groups) > sum(map(len, self._settled.values()))
        )

    def remove(self, uid: str) -> None:
        """Forget a pod."""
        if entry := self.entries.pop(uid, None):
            self.leave(entry)

    def join(self, entry: Entry, key: Hashable) -> Unit:
        """Move a pod into the unit with this key. A new unit starts as taken."""
        if entry.unit and entry.unit.key == key:
            return entry.unit
        self.leave(entry)
        pod = entry.pod
        rank = (-pod.priority, pod.created or 0, entry.arrival)
        unit = entry.unit = self.units.get(key) or self.units.setdefault(key, Unit(key, rank))
        unit.rank, unit.attempts = min(unit.rank, rank), max(unit.attempts, entry.attempts)
        unit.entries[pod.uid] = entry
        self.sizes[unit.state] += 1
        return unit

    def leave(self, entry: Entry) -> None:
        """Take a pod out of its unit, and drop the unit if that empties it."""
        if unit := entry.unit:
            del unit.entries[entry.pod.uid]
            self.sizes[unit.state] -= 1
            entry.unit = None
            self.abandon(unit)
            if not unit.entries:
                if unit.state != TAKEN:
                    self._move(unit, TAKEN)
                del self.units[unit.key]

    def attempt(self, unit: Unit, now: float) -> None:
        """Record that an attempt of the unit begins now."""
        unit.attempts += 1
        unit.failed_at, unit.attempted_at = now, next(self._tickets)
        for entry in unit.entries.values():
            entry.attempts += 1

    def abandon(self, unit: Unit) -> None:
        """Drop the unit's unfinished attempt, which was about other pods than it now has."""
        if attempt := unit.set_aside:
            unit.set_aside = None
            attempt.close()

    def pop(self, now: float, version: int) -> QueueItem | None:
        """Return the next unit to decide, or the next group to check, after waking the units whose timers are due.

        A unit is then taken. A group must then be woken, settled or checked later. `version` is the snapshot's.
        """
        while self._timers and self._timers[0][0] <= now:
            _, ticket, unit = heappop(self._timers)
            if ticket == unit.ticket:
                cause = (
                    "BackoffComplete" if now < unit.failed_at + MAX_UNSCHEDULABLE_SECONDS else "UnschedulableTimeout"
                )
                self.activate(unit, cause, is_retry=True)
        backlog = self.backlog
        if backlog.is_open:
            for group in backlog.withdrawn(version):
                group.ticket = 0
        for group in backlog.offers():
            group.ticket = next(self._tickets)
            self._push(group)
        if not (turn := self.turns.pop(now) if backlog.is_open else None):  # No review delays the filling of a gap.
            for group in backlog.reviews(now):
                self.check_again(group)
            turn = self.turns.pop(now)
        if isinstance(turn, Unit):
            self._move(turn, TAKEN)
        elif turn:
            self._unsettle(turn)
        return turn

    def activate(self, unit: Unit, cause: str | None, *, is_retry: bool = False) -> None:
        """Queue the unit for an attempt. `cause` is for the metrics, and `is_retry` means it may well fail again."""
        self._move(unit, ACTIVE, cause)
        unit.is_retry = is_retry
        self._push(unit)

    def back_off(self, unit: Unit, cause: str, *, briefly: bool = False) -> None:
        """Have the unit tried again after its back-off."""
        self._move(unit, BACKOFF, cause)
        self._set_timer(unit, unit.failed_at + self._initial_backoff if briefly else self.backoff_end(unit))

    def backoff_end(self, unit: Unit) -> float:
        """Return when the unit's back-off ends. It doubles with each attempt."""
        doublings = min(max(unit.attempts - 1, 0), 32)
        return unit.failed_at + min(self._initial_backoff * 2.0**doublings, self._max_backoff)

    def set_unschedulable(
        self,
        unit: Unit,
        key: Hashable,
        reads: int,
        reasons: frozenset[str] = frozenset(),
        until: float | None = None,
        wait: Wait | None = None,
    ) -> UnschedulableGroup:
        """Have the unit wait, with the others of this key, for one of these kinds of change or for that time."""
        self._move(unit, UNSCHEDULABLE, "ScheduleAttemptFailure")
        group = unit.group = self.groups.get(key) or self.groups.setdefault(key, UnschedulableGroup(key, reasons))
        group.units[unit.key] = unit
        if unit.rank < group.head.rank:
            group.units.move_to_end(unit.key, last=False)
        if group.ticket or (group.checked_at and self.changes_since(group.checked_at) & group.reads):
            group.reads |= reads  # The others are owed their check, whose outcome this unit may only have shared.
            self.check_again(group)
        else:
            self.settle(group, reads, wait)
        if self.changes_since(unit.attempted_at) & reads:  # While its attempt was set aside.
            group.checked_at = min(group.checked_at, unit.attempted_at)
            self.check_again(group)
        backstop = unit.failed_at + MAX_UNSCHEDULABLE_SECONDS
        self._set_timer(unit, backstop if until is None else min(until, backstop))
        return group

    def note_changes(self, changes: int) -> bool:
        """Make due the checks of the groups that these changes may have helped, and return whether there are any."""
        moment = self._changed_at[changes] = next(self._tickets)
        helped = [group for wakes, groups in self._settled.items() if wakes & changes for group in groups]
        for group in helped:
            self.check_again(group)
        return self.backlog.note_changes(changes, moment) or bool(helped)

    def check_again(self, group: UnschedulableGroup) -> None:
        """Queue the group's requeue check, unless it is queued already."""
        self._unsettle(group)
        if not group.ticket:
            group.ticket = next(self._tickets)
            self._push(group)

    def check_later(self, group: UnschedulableGroup) -> None:
        """Queue again a group whose requeue check is unfinished."""
        self._push(group)

    def moment(self) -> int:
        """Return a mark of the present, for `changes_since`."""
        return next(self._tickets)

    def changes_since(self, moment: int) -> int:
        """Return the kinds of change that have happened since this mark."""
        changes = 0
        for kinds, tick in self._changed_at.items():
            changes |= kinds if tick > moment else 0
        return changes

    def settle(self, group: UnschedulableGroup, reads: int = 0, wait: Wait | None = None) -> None:
        """Leave the group waiting until a change of a kind that it read before, or reads now, or else for room."""
        self._unsettle(group)
        group.reads, group.ticket, group.checked_at = group.reads | reads, 0, next(self._tickets)
        group.wakes = wait.wakes if wait else group.reads
        self._settled.setdefault(group.wakes, {})[group] = None
        if wait:
            self.backlog.add(group, wait.needs)

    def wake(self, group: UnschedulableGroup, cause: str) -> None:
        """Make every unit of the group active."""
        for unit in list(group.units.values()):
            self.activate(unit, cause)

    def hasten(self, unit: Unit, when: float) -> None:
        """Have an unschedulable unit become active by then."""
        if when < unit.due_at:
            self._set_timer(unit, when)

    def next_timer(self) -> float | None:
        """Return when the next waiting unit's timer is due."""
        while self._timers and self._timers[0][1] != self._timers[0][2].ticket:
            heappop(self._timers)
        return self._timers[0][0] if self._timers else None

    def _push(self, turn: QueueItem) -> None:
        """Add a unit or a group to those that wait for their turn."""
        self.turns.push(turn)
        self._count_push()

    def _set_timer(self, unit: Unit, when: float) -> None:
        """Have the unit become active at this time."""
        unit.due_at = when
        heappush(self._timers, (when, unit.ticket, unit))
        self._count_push()

    def _move(self, unit: Unit, state: str, cause: str | None = None) -> None:
        """Change the unit's state, take it out of its group, and keep the counts right."""
        if unit.set_aside and state not in (ACTIVE, TAKEN):
            self.abandon(unit)
        if group := unit.group:
            del group.units[unit.key]
            if not group.units:
                self._unsettle(group)
                group.ticket = 0
                del self.groups[group.key]
        self.sizes[unit.state] -= len(unit.entries)
        self.sizes[state] += len(unit.entries)
        unit.state, unit.group, unit.ticket = state, None, next(self._tickets)
        if cause:
            self.arrivals[state, cause] += 1

    def _unsettle(self, group: UnschedulableGroup) -> None:
        """Take the group out of those that wait for a change."""
        if group in self._settled.get(group.wakes, ()):
            self.backlog.discard(group)
            del self._settled[group.wakes][group]
            if not self._settled[group.wakes]:
                del self._settled[group.wakes]

    def _count_push(self) -> None:
        """Clear dead items from the heaps now and then. A standby never pops, so nothing else would."""
        self._pushes += 1
        if self._pushes > 2 * len(self.units) + 256:
            self._pushes = 0
            self.turns.compact()
            self._timers[:] = [item for item in self._timers if item[1] == item[2].ticket]
            heapify(self._timers)
