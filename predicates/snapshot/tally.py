"""Counts of pods per node: stored sparse, and made dense only while in use."""

from collections import OrderedDict

import numpy as np

from predicates.snapshot.arrays import Ints
from predicates.snapshot.nodes import Column, NodeTable

_MAX_DENSE = 128


class DenseTallies:
    """Bounds how many tallies have arrays at a time."""

    def __init__(self, nodes: NodeTable) -> None:
        self.nodes = nodes
        self._held: OrderedDict[Tally, None] = OrderedDict()

    def admit(self, tally: "Tally") -> None:
        self._held[tally] = None
        if len(self._held) > _MAX_DENSE:
            self._held.popitem(last=False)[0].drop_arrays()

    def clear(self) -> None:
        """Arrays follow the nodes' rows and labels, so none outlives a change to a node."""
        for tally in self._held:
            tally.drop_arrays()
        self._held.clear()


class Tally:
    """The arrays that it returns are kept up in place: read them, and do not keep or change them."""

    __slots__ = ("_arrays", "_dense", "by_row")

    def __init__(self, dense: DenseTallies) -> None:
        self.by_row: dict[int, int] = {}
        self._dense = dense
        self._arrays: dict[Column[str] | None, Ints] | None = None

    def add(self, row: int, step: int) -> None:
        if count := self.by_row.get(row, 0) + step:
            self.by_row[row] = count
        else:
            del self.by_row[row]
        if self._arrays:
            for column, array in self._arrays.items():
                array[row if column is None else column.codes[row]] += step

    def per_node(self) -> Ints:
        return self._array(None)

    def per_domain(self, column: Column[str]) -> Ints:
        """Counts by the code of a node label's value. Index 0 counts the pods on nodes without the label."""
        return self._array(column)

    def drop_arrays(self) -> None:
        self._arrays = None

    def _array(self, column: Column[str] | None) -> Ints:
        if self._arrays is None:
            self._arrays = {}
            self._dense.admit(self)
        array = self._arrays.get(column)
        if array is None:
            rows = np.fromiter(self.by_row, np.int64, len(self.by_row))
            array = self._arrays[column] = np.zeros(len(column.values if column else self._dense.nodes), np.int64)
            np.add.at(array, column.codes[rows] if column else rows, np.fromiter(self.by_row.values(), np.int64))
        return array
