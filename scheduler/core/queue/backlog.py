"""The groups that wait for room. On a full pool they are thousands, and each ending can help only a few.

When room comes free, the groups whose needs it meets are checked at once, in their order, for as long as any of it is
left. All the others are reviewed at a steady pace, which keeps their messages true and catches what a need leaves out.
"""

import math
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

import numpy as np

from predicates.snapshot.arrays import Mask, Rows
from scheduler.core.queue.needs import Need, NeedTable
from scheduler.core.queue.units import UnschedulableGroup

Opening = Callable[[NeedTable, Rows], Mask]  # Says which needs some room meets, as things are when it is asked.

REVIEW_SECONDS = 0.02  # From one review to the next. A review costs about a hundredth of that.
_ROUND_SECONDS = 15.0  # A larger backlog is reviewed faster, so as to get round it in this time,
_MOST_HASTE = 8  # but at most so many times as fast.
_REVIEWS_AT_ONCE = 32  # So that a small backlog is reviewed whole after each change.
_OPENINGS_PER_CHECK = 4  # Asking so many costs as much as the needless check that it may save.


class Wait(NamedTuple):
    """What a group that lacks only room waits for."""

    needs: tuple[Need, ...]  # Meeting any one of them may help it.
    wakes: int  # The kinds of change that have it checked at once all the same.


class Backlog:
    def __init__(self, review_seconds: float) -> None:
        self.table = NeedTable()
        self._review_seconds, self._review_at = review_seconds, -math.inf
        self._new: dict[Hashable, Opening] = {}
        self._open: dict[Hashable, Opening] = {}  # Those that may meet the need of a group whose check is due.
        self._offered: dict[UnschedulableGroup, None] = {}  # Those whose checks are queued because of an opening.
        self._must_offer = False
        self._steps_since_asked, self._asked_at = 0, -1
        # By the kinds of change that they read and by namespace, with the longest unchecked first.
        self._lines: dict[tuple[int, str], OrderedDict[UnschedulableGroup, None]] = {}
        self._line_of: dict[UnschedulableGroup, tuple[int, str]] = {}
        self._to_review: dict[tuple[int, str], int] = {}  # For each line, when the latest change was that it reads.

    def add(self, group: UnschedulableGroup, needs: tuple[Need, ...]) -> None:
        """Enter a group that has just been checked or attempted."""
        self.table.add(group, needs)
        line = self._line_of[group] = group.reads, group.head.first.pod.namespace
        self._lines.setdefault(line, OrderedDict())[group] = None

    def discard(self, group: UnschedulableGroup) -> None:
        """Take a group out, if it is in."""
        if line := self._line_of.pop(group, None):
            self.table.remove(group)
            self._offered.pop(group, None)
            self._must_offer = bool(self._open)
            del self._lines[line][group]
            if not self._lines[line]:
                del self._lines[line]
                self._to_review.pop(line, None)

    def open(self, key: Hashable, opening: Opening) -> None:
        """Note that some room has come free."""
        if self._lines:
            self._new[key] = opening

    def note_changes(self, changes: int, moment: int) -> bool:
        """Make due the checks of those whose needs are met, and the reviews of all. Return whether there are any."""
        table, new, self._new = self.table, self._new, {}
        for key, opening in new.items():
            if len(met := np.flatnonzero(opening(table, table.rows))):
                table.fields["is_due"][met] = 1
                self._open[key], self._must_offer = opening, True
        stale = {line: moment for line in self._lines if line[0] & changes}
        self._to_review.update(stale)
        return bool(stale)

    @property
    def is_open(self) -> bool:
        """Whether some room that has come free may still serve a group."""
        return bool(self._open)

    def withdrawn(self, version: int) -> list[UnschedulableGroup]:
        """Return the groups whose queued checks are needless, since the room has gone. `version` is the snapshot's."""
        self._steps_since_asked += 1
        if version == self._asked_at or self._steps_since_asked * _OPENINGS_PER_CHECK < len(self._open):
            return []
        self._steps_since_asked, self._asked_at, self._must_offer = 0, version, True
        table, is_due = self.table, self.table.fields["is_due"]
        rows = np.flatnonzero(is_due[table.rows])
        answers = {key: met for key, opening in self._open.items() if (met := opening(table, rows)).any()}
        self._open = {key: self._open[key] for key in answers}
        is_due[rows] = np.logical_or.reduce(list(answers.values()))
        needless = [group for group in self._offered if not any(is_due[row] for row in table.rows_of[group])]
        for group in needless:
            del self._offered[group]
        return needless

    def offers(self) -> list[UnschedulableGroup]:
        """Return the groups whose checks are to be queued. Each namespace has one, as any may have to wait for time."""
        if not self._must_offer:
            return []
        self._must_offer = False
        if not len(rows := np.flatnonzero(self.table.fields["is_due"][self.table.rows])):
            self._open.clear()
        groups = dict.fromkeys(each for each in self.table.first_of_each_namespace(rows) if each not in self._offered)
        self._offered |= groups
        return list(groups)

    def reviews(self, now: float) -> Iterator[UnschedulableGroup]:
        """Yield the groups that are due for review, from each namespace in turn. The caller takes each out."""
        if not self._to_review:
            return
        pace = self._review_seconds
        pace = max(pace / _MOST_HASTE, min(pace, _ROUND_SECONDS / (len(self._line_of) or 1)))
        self._review_at = max(self._review_at, now - _REVIEWS_AT_ONCE * pace)
        while self._to_review and self._review_at <= now:
            changed_at = self._to_review.pop(line := next(iter(self._to_review)))
            if (group := next(iter(self._lines[line]))).checked_at < changed_at:
                self._to_review[line] = changed_at
                self._review_at += pace
                yield group

    def next_at(self, now: float) -> float | None:
        """Return when there is next a check to queue, if nothing else happens."""
        if self._must_offer:
            return now
        return max(now, self._review_at) if self._to_review else None
