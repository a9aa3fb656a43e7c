"""Time each turn, charge its namespace for what placed nothing, and set aside an attempt that has had its slice."""

from predicates.snapshot.changes import POD_ARRIVED, Change
from scheduler.core.actions import Bind, Decision, Evict
from scheduler.core.parts import Parts
from scheduler.core.planning.bounds import nodes_to_start_on
from scheduler.core.queue.time_share import ATTEMPTS
from scheduler.core.queue.turns import QueueItem, account_of
from scheduler.core.queue.units import ACTIVE, Unit
from scheduler.core.work import Clock, SetAside, Work

_SLICE_SECONDS = 0.02  # A longer attempt is set aside, so that other pods are decided and the watches catch up.
_MAY_MAKE_ROOM = ~(int(Change.ALL_PODS) | POD_ARRIVED)
_REMEMBERED = 8
_ORDINARY_SECONDS = 0.005  # Placing a pod is free up to this much, which also covers the clock's noise.
_SECONDS_PER_VICTIM = 0.01  # Likewise for a search that ends in an eviction, over all its slices.


class Meter:
    def __init__(self, parts: Parts, clock: Clock) -> None:
        self._parts, self._clock, self._queue = parts, clock, parts.state.queue
        self._queue.turns.contests = self._contests
        self._no_room: dict[Unit, int] = {}  # When each was last found unable to start.

    def run(self, turn: QueueItem, work: Work[Decision | None]) -> Work[Decision | None]:
        """Give the turn one slice and charge for it. `work` is left unstarted if there is an attempt to resume."""
        queue, share = self._queue, self._queue.turns.share
        account = account_of(turn)
        active = queue.sizes[ACTIVE]
        attempt = turn.set_aside if isinstance(turn, Unit) else None
        attempt = attempt or self._parts.resumable(work, self._clock)
        turn.head.set_aside = outcome = None
        try:
            outcome = yield from attempt.run(0.0 if share.is_crowded and account.work == ATTEMPTS else _SLICE_SECONDS)
        finally:
            now = self._parts.state.cluster.now
            seconds = attempt.seconds
            if isinstance(outcome, Decision) and outcome.actions and isinstance(bind := outcome.actions[0], Bind):
                share.busy_at = now
                seconds -= _ORDINARY_SECONDS * len(bind.placements)
            elif isinstance(outcome, Decision) and outcome.actions and isinstance(outcome.actions[-1], Evict):
                victims = sum(
                    len(each.victims) - len(each.leaving) for each in outcome.actions if isinstance(each, Evict)
                )
                seconds -= _SECONDS_PER_VICTIM * victims
                share.refund(account, min(-seconds, attempt.earlier_seconds))
            elif not isinstance(turn, Unit) and queue.sizes[ACTIVE] > active:  # A check that woke something.
                seconds -= _ORDINARY_SECONDS
            if seconds > 0:
                share.advance(now)
                share.charge(account, seconds)
            if queue.turns.was_contest:
                share.charge_contest(attempt.seconds)
        if not isinstance(outcome, SetAside):
            return outcome
        turn.head.set_aside = attempt
        queue.activate(turn.head, None, is_retry=True)
        return None

    def _contests(self, waiting: Unit, alike: int, passing: Unit) -> bool:
        """Return whether `passing` might take the room in which the deferred unit `waiting` could start now.

        `alike` is how many pods like that one wait.
        """
        if (found_at := self._no_room.get(waiting)) and not self._queue.changes_since(found_at) & _MAY_MAKE_ROOM:
            return False
        started = self._clock()
        nodes = nodes_to_start_on(self._parts.judge, waiting.pods)
        self._queue.turns.share.charge_contest(self._clock() - started)
        if not nodes:
            self._no_room = dict(list(self._no_room.items())[-_REMEMBERED:]) | {waiting: self._queue.moment()}
        return 0 < nodes < alike + len(passing.entries)
