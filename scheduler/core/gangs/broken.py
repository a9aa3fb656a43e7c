"""A gang that has long been short of its size, and cannot be made whole, gives way to whoever can use its room.

It counts only while a member waits for a node. With none, the missing members may simply have finished.
"""

import math

from predicates.snapshot.changes import POD_CHANGED
from scheduler.core.feature import PENDING, PLACED, Feature
from scheduler.core.gangs.index import has_started
from scheduler.core.gangs.membership import Gang
from scheduler.core.gangs.needs import Needs
from scheduler.core.parts import Parts

BROKEN_SECONDS = 300.0
_UNTRIED_SECONDS = 5.0


class BrokenGangs(Feature):
    def __init__(self, parts: Parts) -> None:
        self._state, self._cluster = parts.state, parts.state.cluster
        self._short: dict[Gang, None] = {}
        self._review_at = math.inf

    def gang_changed(self, gang: Gang) -> None:
        """Take note that the gang's members have changed, or that it has been tried."""
        is_partly_placed = bool(gang.members[PLACED] and gang.members[PENDING])
        if is_partly_placed or gang in self._short:
            self._review_at, self._state.is_behind = -math.inf, True
        if is_partly_placed:
            self._short[gang] = None
        else:
            self._short.pop(gang, None)
        if gang.members[PLACED] and isinstance(size := gang.size(self._cluster), int):
            if gang.started >= size:
                if not gang.was_whole:
                    gang.was_whole, gang.was_short_since, gang.short_since = True, gang.short_since, None
            elif gang.was_whole:
                gang.was_whole, gang.short_since = False, self._cluster.now
        else:
            gang.was_whole, gang.was_short_since, gang.short_since = False, None, None

    def has_lost_a_bind(self, gang: Gang) -> bool:
        """Take note that the gang was not made whole after all, and return whether it has been short for too long."""
        gang.short_since = gang.was_short_since or gang.short_since
        return gang.short_since is not None and self._cluster.now >= gang.short_since + BROKEN_SECONDS

    def before_deciding(self) -> None:
        """Work out again which gangs are broken, if that is due."""
        if self._cluster.now >= self._review_at:
            self._review()
        if self._short:
            self._state.wake_at(self._review_at)

    def _review(self) -> None:
        """Mark the members of the gangs that are broken now, and no others."""
        now, placed, marked = self._cluster.now, self._cluster.placed, self._state.marks.broken
        self._review_at = math.inf
        broken: dict[str, int] = {}
        for gang in list(self._short):
            if (since := self._short_since(gang)) is None:
                del self._short[gang]
            elif now < since + BROKEN_SECONDS:
                self._review_at = min(self._review_at, since + BROKEN_SECONDS)
            elif not self._has_been_tried(gang):  # A denial of its attempt is no change to the gang.
                self._review_at = min(self._review_at, now + _UNTRIED_SECONDS)
            elif not gang.awaits_victims:
                broken |= {uid: placed[uid].priority for uid in gang.members[PLACED]}
        for uid in broken.keys() ^ marked.keys():
            self._cluster.touch(uid)
            self._state.changes |= POD_CHANGED
        marked.clear()
        marked.update(broken)

    def _short_since(self, gang: Gang) -> float | None:
        """Return since when the gang has been short. If that was not seen, it is when its newest member came."""
        needs = gang.needs(self._cluster)
        if not (gang.members[PLACED] and gang.members[PENDING] and isinstance(needs, Needs)) or has_started(
            gang, needs
        ):
            return None
        if gang.short_since is None:
            now, entries = self._cluster.now, self._state.queue.entries
            started = [self._cluster.placed[uid].started or now for uid in gang.members[PLACED]]
            gang.short_since = max(*started, *(entries[uid].pod.created or now for uid in gang.members[PENDING]))
        return gang.short_since

    def _has_been_tried(self, gang: Gang) -> bool:
        """Return whether some scheduler has tried to place the waiting members."""
        entries = (self._state.queue.entries[uid] for uid in gang.members[PENDING])
        return any(entry.attempts or entry.pod.unscheduled for entry in entries)
