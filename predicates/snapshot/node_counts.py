"""Counts of pods per node: stored sparse, and made dense only while in use."""

from collections import OrderedDict

import numpy as np

from predicates.snapshot.arrays import Ints, Mask
from predicates.snapshot.nodes import Column, NodeTable

_MAX_DENSE = 128  # Each dense array is as long as the cluster is large.
_MAX_VIEWS = 8


class DenseCounts:
    """Bounds how many counts have arrays at a time."""

    def __init__(self, nodes: NodeTable) -> None:
        self.nodes = nodes
        self._held: OrderedDict[NodeCounts, None] = OrderedDict()

    def admit(self, counts: "NodeCounts") -> None:
        self._held[counts] = None
        if len(self._held) > _MAX_DENSE:
            self._held.popitem(last=False)[0].drop_arrays()

    def clear(self) -> None:
        """Arrays follow the nodes' rows and labels, so none outlives a change to a node."""
        for counts in self._held:
            counts.drop_arrays()
        self._held.clear()


class NodeCounts:
    """The arrays that it returns are kept up in place: read them, and do not keep or change them."""

    __slots__ = ("_dense", "_views", "by_row")

    def __init__(self, dense: DenseCounts) -> None:
        self.by_row: dict[int, int] = {}
        self._dense = dense
        # By the identities of a column and a mask, which each view keeps alive.
        self._views: dict[tuple[int, int], tuple[Column[str] | None, Mask | None, Ints]] | None = None

    def add(self, row: int, step: int) -> None:
        if count := self.by_row.get(row, 0) + step:
            self.by_row[row] = count
        else:
            del self.by_row[row]
        if self._views:
            for column, counted, array in self._views.values():
                if counted is None or counted[row]:
                    array[row if column is None else column.codes[row]] += step

    def per_node(self) -> Ints:
        return self._view(None, None)

    def per_domain(self, column: Column[str], counted: Mask | None = None) -> Ints:
        """Counts by the code of a node label's value, over every node or only the `counted` ones.

        Index 0 counts the pods on nodes without the label.
        """
        return self._view(column, counted)

    def drop_arrays(self) -> None:
        self._views = None

    def _view(self, column: Column[str] | None, counted: Mask | None) -> Ints:
        if self._views is None:
            self._views = {}
            self._dense.admit(self)
        key = (id(column), id(counted))
        if view := self._views.get(key):
            return view[2]
        if len(self._views) >= _MAX_VIEWS:
            self._views.clear()
        rows, counts = np.fromiter(self.by_row, np.int64), np.fromiter(self.by_row.values(), np.int64)
        array = np.zeros(len(column.values if column else self._dense.nodes), np.int64)
        np.add.at(array, column.codes[rows] if column else rows, counts if counted is None else counts * counted[rows])
        self._views[key] = (column, counted, array)
        return array
