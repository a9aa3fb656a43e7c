"""The array types that rules exchange, and integer columns that grow with the cluster."""

from collections.abc import Hashable, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Ints = NDArray[np.int64]
# Which nodes: a slice with both ends given, or an ascending array of row numbers. Either indexes a column.
Rows = slice | Ints
Numbers = TypeVar("Numbers", Ints, NDArray[np.float64])


def row_count(rows: Rows) -> int:
    count: int = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
    return count


def row_list(rows: Rows) -> Sequence[int]:
    return range(rows.start, rows.stop) if isinstance(rows, slice) else rows.tolist()


def row_array(rows: Rows) -> Ints:
    return np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows


def at_rows(column: Ints, rows: Rows) -> Ints:
    """`column[rows]`, but faster for many rows, since they are known to be in range."""
    return column[rows] if isinstance(rows, slice) else column.take(rows, mode="clip")


def at_most(values: Numbers, limit: Numbers | float) -> Numbers:
    """`np.minimum`, which is slow on the scalars that an elementwise rule may be working with, and for one limit."""
    if not isinstance(values, np.ndarray):
        return values if values < limit else limit
    if isinstance(limit, float) and values.size and values[values.argmax()] <= limit:
        return values
    return np.minimum(values, limit)


def any_of(mask: Mask) -> bool:
    """Faster than `mask.any()`, on arrays and on scalars."""
    return bool(np.count_nonzero(mask) if mask.ndim else mask)


def any_below(values: Ints, limit: int) -> bool:
    """Faster than comparing them all, on arrays and on scalars."""
    return bool(values.size and values[values.argmin()] < limit if values.ndim else values < limit)


def grown(column: Ints, size: int) -> Ints:
    bigger = np.zeros(size, np.int64)
    bigger[: len(column)] = column
    return bigger


class Amounts(dict[Hashable, Ints]):
    """Columns by name. One that was never written is all zeros."""

    def __init__(self) -> None:
        self._capacity = 64

    def __missing__(self, name: Hashable) -> Ints:
        column = self[name] = np.zeros(self._capacity, np.int64)
        return column

    def make_room(self, rows: int) -> None:
        if rows > self._capacity:
            self._capacity = 2 * rows
            self.update({name: grown(column, self._capacity) for name, column in self.items()})
