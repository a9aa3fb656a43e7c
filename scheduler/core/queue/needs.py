"""The room that waiting groups need, in columns, so that one comparison finds all that some room could serve."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple

import numpy as np

from predicates.model.sharing import NONE
from predicates.snapshot.arrays import Amounts, Ints, Mask, Rows
from scheduler.core.queue.units import UnschedulableGroup

LOWEST, HIGHEST = -(2**62), 2**62


class Need(NamedTuple):
    """Room without which a waiting unit can neither start nor evict. It may understate, and never overstates."""

    source: Hashable  # Where the room must come free: on a set of nodes, or under one limit of a quota.
    amounts: Mapping[str, int]
    totals: Mapping[str, int] = NONE  # What all nodes must have free between them.
    priority: int = LOWEST  # It may use the room of the nominees of a lower one.
    passes_below: int = LOWEST  # It may use the room that is held for a long-waiting unit of a priority below this.
    evicts_below: int = LOWEST
    seconds: int = HIGHEST  # By when it is sure to have ended.


class _Codes(dict[Hashable, int]):
    """Small numbers, from 1, for the values that are in use."""

    def __init__(self) -> None:
        self.end = 1  # Every code is below this.
        self._uses, self._unused = Counter[Hashable](), list[int]()

    def take(self, value: Hashable) -> int:
        """Count one more use of the value, and return its code."""
        if value not in self:
            self[value] = self._unused.pop() if self._unused else self.end
            self.end = max(self.end, self[value] + 1)
        self._uses[value] += 1
        return self[value]

    def give_back(self, value: Hashable) -> None:
        """Count one use fewer."""
        self._uses[value] -= 1
        if not self._uses[value]:
            del self._uses[value]
            self._unused.append(self.pop(value))


class NeedTable:
    """Has a row for each need. `fields` has those of `Need` that are numbers, and whether the row's check `is_due`."""

    def __init__(self) -> None:
        self.fields, self.amounts, self.totals = Amounts(), Amounts(), Amounts()
        self.rows_of: dict[UnschedulableGroup, list[int]] = {}
        self._entries: dict[int, tuple[UnschedulableGroup, str, Need]] = {}
        self._rows, self._sources, self._namespaces = _Codes(), _Codes(), _Codes()

    @property
    def rows(self) -> slice:
        """Every row. Those that are not in use have no source."""
        return slice(0, self._rows.end)

    def add(self, group: UnschedulableGroup, needs: tuple[Need, ...]) -> None:
        """Enter a group, for which any one of these needs may be enough."""
        fields, unit = self.fields, group.head
        rows = self.rows_of[group] = [self._rows.take((group, index)) for index in range(len(needs))]
        for columns in (fields, self.amounts, self.totals):
            columns.make_room(self._rows.end)
        for row, need in zip(rows, needs, strict=True):
            self._entries[row] = group, (namespace := unit.first.pod.namespace), need
            fields["source"][row] = self._sources.take(need.source)
            fields["namespace"][row] = self._namespaces.take(namespace)
            for name in ("priority", "passes_below", "evicts_below", "seconds"):
                fields[name][row] = getattr(need, name)
            for place, value in enumerate(unit.rank):
                fields[place][row] = value
            self._write_amounts(row, need, 1)

    def remove(self, group: UnschedulableGroup) -> None:
        """Take a group out."""
        for index, row in enumerate(self.rows_of.pop(group)):
            _, namespace, need = self._entries.pop(row)
            self._rows.give_back((group, index))
            self._sources.give_back(need.source)
            self._namespaces.give_back(namespace)
            self.fields["source"][row] = self.fields["is_due"][row] = 0
            self._write_amounts(row, need, 0)

    def waits_on(self, source: Hashable) -> bool:
        """Return whether any need has this source."""
        return source in self._sources

    def with_source(self, source: Hashable, rows: Rows) -> Mask:
        """Return which of these rows have this source."""
        found: Mask = self.fields["source"][rows] == self._sources.get(source, -1)
        return found

    def with_sources(self, test: Callable[[Hashable], bool], rows: Rows) -> Mask:
        """Return which of these rows have a source that passes the test."""
        passes = np.zeros(self._sources.end, bool)
        passes[[code for source, code in self._sources.items() if test(source)]] = True
        return passes[self.fields["source"][rows]]

    def first_of_each_namespace(self, rows: Ints) -> list[UnschedulableGroup]:
        """Return, of these rows' groups, the one of each namespace that has the best rank."""
        for place in range(3):
            namespaces, values = self.fields["namespace"][rows], self.fields[place][rows]
            best = np.full(self._namespaces.end, HIGHEST)
            np.minimum.at(best, namespaces, values)
            rows = rows[values == best[namespaces]]
        return [self._entries[row][0] for row in rows.tolist()]

    def _write_amounts(self, row: int, need: Need, times: int) -> None:
        """Write a need's amounts in its row, or with 0 clear them."""
        for columns, amounts in ((self.amounts, need.amounts), (self.totals, need.totals)):
            for name, amount in amounts.items():
                columns[name][row] = times * min(amount, HIGHEST)
