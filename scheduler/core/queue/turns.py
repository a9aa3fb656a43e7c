"""The active units and the due checks, in the order of their turns.

A turn whose account is limited is deferred, and others pass it. It goes first all the same where the turn that would
pass it has a lower priority and might take room that it could use.
"""

from collections.abc import Callable, Collection, Hashable, Mapping
from heapq import heapify, heappop, heappush, nsmallest
from typing import TypeVar

from scheduler.core.queue.time_share import ATTEMPTS, BINDS, CHECKS, RETRIES, Account, TimeShare
from scheduler.core.queue.units import Unit, UnschedulableGroup

K = TypeVar("K")

QueueItem = Unit | UnschedulableGroup
# Whether the last unit might take room in which the first could start, given that so many pods like it wait.
Contests = Callable[[Unit, int, Unit], bool]

_Item = tuple[bool, int, float, int, int, QueueItem]  # Flat, since nested tuples compare slowly.

_CONTESTANTS = 2  # Each costs a check, so only the highest accounts are asked.
_SHORTEST_WAIT_SECONDS = 0.001


class Order:
    """Within a lane, units go by priority and then by age. This default has one lane.

    An order that changes with each bind, as a fair share does, cannot be a sort key, so it picks a lane at each turn.
    """

    def lane(self, unit: Unit) -> Hashable:
        """Return the lane in which the unit waits. This is asked whenever it is pushed."""
        return None

    def next_lane(self, lanes: Collection[Hashable], head: Callable[[Hashable], Unit | None]) -> Hashable:
        """Return the lane that goes next. `head` gives a lane's first unit, if it has one."""
        heads = {lane: unit for lane in list(lanes) if (unit := head(lane))}
        return self.pick(heads) if len(heads) > 1 else next(iter(heads), None)

    def pick(self, heads: Mapping[Hashable, Unit]) -> Hashable:
        """Return which lane goes next, given the first unit of each. It is asked only if there are several."""
        return next(iter(heads))


BY_PRIORITY = Order()


def account_of(turn: QueueItem) -> Account:
    """Return the namespace and the sort of work that this item's deciding time is charged to."""
    work = CHECKS if isinstance(turn, UnschedulableGroup) else RETRIES if turn.is_retry else ATTEMPTS
    return Account(turn.head.first.pod.namespace, work)


class Turns:
    def __init__(self) -> None:
        self.order = BY_PRIORITY
        self.share = TimeShare()
        self.contests: Contests = lambda *_: False
        self.paused: Collection[str] = ()  # The namespaces that have all the binds under way that they may.
        self.deferred_at: dict[Account, float] = {}  # When each account last had a turn deferred.
        self.was_contest = False  # Whether the last turn was taken out of its account's time.
        self._lanes: dict[Hashable, list[_Item]] = {}
        self._deferred: dict[Account, list[_Item]] = {}

    def push(self, turn: QueueItem) -> None:
        """Queue a unit or a requeue check in its lane."""
        unit = turn.head
        heappush(self._lanes.setdefault(self.order.lane(unit), []), (not unit.urgent, *unit.rank, turn.ticket, turn))

    def reorder(self, order: Order) -> None:
        """Switch to another order, and queue everything again by it."""
        items = [item for heap in self._lanes.values() for item in heap if item[-2] == item[-1].ticket]
        self.order, self._lanes = order, {}
        for item in items:
            self.push(item[-1])

    def pop(self, now: float) -> QueueItem | None:
        """Take the next unit or requeue check, deferring those whose namespace has had its share of time."""
        self.was_contest = False
        if not (self.share.clear_at or self._deferred or self.paused):
            return heappop(heap)[-1] if (heap := self._next_lane()) else None
        self.share.advance(now)
        for account in self._next_deferred():
            if not self.share.wait(account):
                self.push(heappop(self._deferred[account])[-1])
        while heap := self._next_lane():
            turn = heap[0][-1]
            account = account_of(turn)
            if account.work != CHECKS and account.namespace in self.paused:
                account = Account(account.namespace, BINDS)
            elif not self.share.wait(account):
                return self._contestant(turn) or heappop(heap)[-1]
            self.deferred_at[account] = now
            heappush(self._deferred.setdefault(account, []), heappop(heap))
        # A pod has one first attempt, so those need no pacing once nobody else waits.
        for account in self._next_deferred():
            if account.work == ATTEMPTS:
                return heappop(self._deferred[account])[-1]
        return None

    def next_at(self, now: float) -> float | None:
        """Return when `pop` next has something to give, or None if nothing is queued."""
        while self._lanes:
            if self._head(next(iter(self._lanes))):
                return now
        if self._deferred:  # Debts are paid as time passes, whether or not any step is taken.
            self.share.advance(now)
        waits = [0.0 if account.work == ATTEMPTS else self.share.wait(account) for account in self._next_deferred()]
        return min((now + max(wait, _SHORTEST_WAIT_SECONDS) if wait else now for wait in waits), default=None)

    def forget_namespaces(self, is_gone: Callable[[str], bool]) -> None:
        """Drop the metrics' records of deleted namespaces."""
        self.deferred_at = {each: moment for each, moment in self.deferred_at.items() if not is_gone(each.namespace)}
        for name in list(filter(is_gone, self.share.charged)):
            del self.share.charged[name]

    def compact(self) -> None:
        """Remove the outdated items from every heap."""
        for heap in (*self._lanes.values(), *self._deferred.values()):
            heap[:] = [item for item in heap if item[-2] == item[-1].ticket]
            heapify(heap)
        _trimmed(self._lanes)
        _trimmed(self._deferred)

    def _next_lane(self) -> list[_Item] | None:
        """Return the heap of the lane that goes next."""
        if len(self._lanes) == 1 and (heap := self._lanes.get(None)) and heap[0][-2] == heap[0][-1].ticket:
            return heap  # Nearly always so, under the default order.
        return self._lanes.get(self.order.next_lane(self._lanes, self._head))

    def _head(self, lane: Hashable) -> Unit | None:
        """Return a lane's first unit, or drop the lane if it is empty."""
        heap = self._lanes.get(lane)
        while heap and heap[0][-2] != heap[0][-1].ticket:
            heappop(heap)
        if heap:
            return heap[0][-1].head
        self._lanes.pop(lane, None)
        return None

    def _next_deferred(self) -> Collection[Account]:
        """Return, for each sort of work, the deferred account that has the least debt."""
        debts, least = self.share.clear_at, dict[str, Account]()
        for account in _trimmed(self._deferred):
            is_paused = account.work != CHECKS and account.namespace in self.paused
            if not is_paused and debts.get(account, 0.0) < debts.get(least.setdefault(account.work, account), 0.0):
                least[account.work] = account
        return least.values()

    def _contestant(self, turn: QueueItem) -> QueueItem | None:
        """Take a deferred item of higher priority, if this one might take the room that it could use."""
        if isinstance(turn, Unit) and self._deferred and self.share.may_contest:
            above = [heap for heap in _trimmed(self._deferred).values() if heap[0][1] < turn.rank[0]]
            for heap in nsmallest(_CONTESTANTS, above, key=lambda heap: heap[0][1:4]):
                first = heap[0][-1]
                alike = (
                    len(heap)
                    * len(first.head.entries)
                    * (len(first.units) if isinstance(first, UnschedulableGroup) else 1)
                )
                if self.contests(first.head, alike, turn):
                    self.was_contest = True
                    return heappop(heap)[-1]
        return None


def _trimmed(heaps: dict[K, list[_Item]]) -> dict[K, list[_Item]]:
    """Remove the outdated items at the top of each heap, and the empty heaps, and return the rest."""
    emptied = []
    for key, heap in heaps.items():
        while heap and heap[0][-2] != heap[0][-1].ticket:
            heappop(heap)
        if not heap:
            emptied.append(key)
    for key in emptied:
        del heaps[key]
    return heaps
