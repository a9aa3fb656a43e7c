"""A search numbers the nodes for itself, because rows move while it is set aside."""

from typing import TypeVar

import numpy as np

from predicates.snapshot.arrays import Ints, Mask
from predicates.snapshot.changes import NODE_CHANGED
from predicates.snapshot.cluster import Snapshot

Column = TypeVar("Column", Ints, Mask)


class Roster:
    """A node's index is the row that it had at first. A node that has come since takes no part."""

    def __init__(self, cluster: Snapshot) -> None:
        self._cluster, self._checked_at = cluster, cluster.versions.now
        nodes = cluster.nodes
        self.names = nodes.memo("names", lambda: [node.name for node in nodes])
        self.index_of = nodes.memo("rows by name", lambda: {name: row for row, name in enumerate(self.names)})
        self._rows: Ints | None = None  # By index, and -1 for a node that has gone. None while no row has moved.

    def __len__(self) -> int:
        return len(self.names)

    def row(self, index: int) -> int | None:
        return self._cluster.nodes.row_of(self.names[index])

    def by_index(self, by_row: Column) -> Column:
        """A node that has gone gets zero."""
        if (rows := self._moved()) is None:
            return by_row
        column = np.zeros(len(rows), by_row.dtype)
        column[rows >= 0] = by_row[rows[rows >= 0]]
        return column

    def by_row(self, by_index: Column) -> Column:
        """A node that has come gets zero."""
        if (rows := self._moved()) is None:
            return by_index
        column = np.zeros(len(self._cluster.nodes), by_index.dtype)
        column[rows[rows >= 0]] = by_index[rows >= 0]
        return column

    def labels(self, key: str) -> Ints:
        """A code for each node's value, which is 0 if it has none."""
        nodes = self._cluster.nodes
        return self.by_index(nodes.label(key).codes[nodes.rows].copy())

    def _moved(self) -> Ints | None:
        versions, row_of = self._cluster.versions, self._cluster.nodes.row_of
        if versions.of(NODE_CHANGED) > self._checked_at:
            self._checked_at = versions.now
            self._rows = np.array([-1 if (row := row_of(name)) is None else row for name in self.names], np.int64)
        return self._rows
