"""The pods that wait for a decision.

    added -> active -> taken -> (bound or deleted: removed)
               ^         |-> parked: no fit. Woken into active if it now fits, or else into back-off
               '-- back-off <-' an error

Parked pods that would get the same verdict share a lot, so one look serves them all.
"""

from collections import Counter
from collections.abc import Hashable
from heapq import heapify, heappop, heappush
from itertools import count

from attrs import define, field

from predicates.model.pods import Pod

ACTIVE, BACKOFF, PARKED, TAKEN = "active", "backoff", "unschedulable", "taken"
MAX_PARKED_SECONDS = 300.0  # The backstop, should a helpful change ever go unnoticed.


@define(eq=False)
class Entry:
    pod: Pod
    queued_at: float
    arrival: int
    state: str = TAKEN
    ticket: int = 0  # Heaps delete lazily: an item whose ticket is no longer the entry's is dead.
    attempts: int = 0
    failed_at: float = 0.0
    due_at: float = 0.0  # Its earliest timer, while it is parked or backing off.
    urgent: bool = False
    last_reported: tuple[str, str] | None = (
        None  # For a gang's member: the message and nomination that it last reported.
    )
    lot: "Lot | None" = None


@define(eq=False)
class Lot:
    key: Hashable
    reads: int  # The kinds of change that could help.
    reasons: frozenset[str]
    entries: dict[str, Entry] = field(factory=dict)


class SchedulingQueue:
    def __init__(self, initial_backoff: float, max_backoff: float) -> None:
        self._initial_backoff, self._max_backoff = initial_backoff, max_backoff
        self.entries: dict[str, Entry] = {}
        self.lots: dict[Hashable, Lot] = {}
        self.sizes: Counter[str] = Counter()
        self.arrivals: Counter[tuple[str, str]] = Counter()  # By state and cause.
        self._active: list[tuple[bool, int, float, int, int, Entry]] = []
        self._timers: list[tuple[float, int, Entry]] = []
        self._tickets = count(1)

    def add(self, pod: Pod, now: float, *, urgent: bool = False) -> None:
        entry = self.entries[pod.uid] = Entry(pod, now, next(self._tickets), urgent=urgent)
        self.sizes[TAKEN] += 1
        self.activate(entry, "UnscheduledPodAdd")

    def remove(self, uid: str) -> None:
        if entry := self.entries.pop(uid, None):
            self.take(entry)
            self.sizes[TAKEN] -= 1
            if len(self._active) + len(self._timers) > 2 * len(self.entries) + 256:
                self._compact()  # A standby never pops, so nothing else would clear its heaps.

    def take(self, entry: Entry) -> None:
        self._move(entry, TAKEN)

    def attempt(self, entry: Entry, now: float) -> None:
        self.take(entry)
        entry.attempts += 1
        entry.failed_at = now

    def pop(self, now: float) -> Entry | None:
        while self._timers and self._timers[0][0] <= now:
            _, ticket, entry = heappop(self._timers)
            if ticket == entry.ticket:
                self.activate(entry, "BackoffComplete" if entry.state == BACKOFF else "UnschedulableTimeout")
        while self._active:
            *_, ticket, entry = heappop(self._active)
            if ticket == entry.ticket:
                self.take(entry)
                return entry
        return None

    def activate(self, entry: Entry, cause: str) -> None:
        self._move(entry, ACTIVE, cause)
        pod = entry.pod
        heappush(self._active, (not entry.urgent, -pod.priority, pod.created or 0, entry.arrival, entry.ticket, entry))

    def back_off(self, entry: Entry, cause: str) -> None:
        self._move(entry, BACKOFF, cause)
        delay = min(self._initial_backoff * 2 ** min(max(entry.attempts - 1, 0), 32), self._max_backoff)
        self._set_timer(entry, entry.failed_at + delay)

    def park(self, entry: Entry, key: Hashable, reads: int, reasons: frozenset[str], until: float | None) -> None:
        self._move(entry, PARKED, "ScheduleAttemptFailure")
        lot = entry.lot = self.lots.get(key) or self.lots.setdefault(key, Lot(key, reads, reasons))
        lot.reads |= reads
        lot.entries[entry.pod.uid] = entry
        backstop = entry.failed_at + MAX_PARKED_SECONDS
        self._set_timer(entry, backstop if until is None else min(until, backstop))

    def wake(self, lot: Lot, cause: str, *, at_once: bool) -> None:
        for entry in list(lot.entries.values()):
            (self.activate if at_once else self.back_off)(entry, cause)

    def hasten(self, entry: Entry, when: float) -> None:
        """Have a parked pod become active by then."""
        if when < entry.due_at:
            self._set_timer(entry, when)

    def next_timer(self) -> float | None:
        while self._timers and self._timers[0][1] != self._timers[0][2].ticket:
            heappop(self._timers)
        return self._timers[0][0] if self._timers else None

    def _set_timer(self, entry: Entry, when: float) -> None:
        entry.due_at = when
        heappush(self._timers, (when, entry.ticket, entry))
        if len(self._timers) > 4 * len(self.entries) + 256:
            self._compact()

    def _move(self, entry: Entry, state: str, cause: str | None = None) -> None:
        if lot := entry.lot:
            del lot.entries[entry.pod.uid]
            if not lot.entries:
                del self.lots[lot.key]
        self.sizes[entry.state] -= 1
        self.sizes[state] += 1
        entry.state, entry.lot, entry.ticket = state, None, next(self._tickets)
        if cause:
            self.arrivals[state, cause] += 1

    def _compact(self) -> None:
        self._active = [item for item in self._active if item[4] == item[5].ticket]
        self._timers = [item for item in self._timers if item[1] == item[2].ticket]
        heapify(self._active)
        heapify(self._timers)
