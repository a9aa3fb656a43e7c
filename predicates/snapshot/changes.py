"""The kinds of cluster change, and a clock that says when each last happened."""

from enum import IntFlag

import numpy as np

from predicates.snapshot.arrays import Amounts, Rows


class Change(IntFlag):
    """What a rule reads. It decides when cached results go stale and when an unschedulable pod is checked again."""

    NODE = 1  # The node being judged: `cluster.nodes`, one row at a time.
    NODE_PODS = 2  # The pods on the node being judged: `cluster.load`.
    ALL_NODES = 4  # Other nodes too.
    ALL_PODS = 8  # Pods anywhere: `cluster.pods` and `cluster.nominees`.
    STORAGE = 16  # `cluster.storage`
    WORKLOADS = 32  # `cluster.workloads`
    NAMESPACES = 64  # `cluster.namespaces`
    BUDGETS = 128  # `cluster.budgets`
    DEVICES = 256  # `cluster.devices`: claims, and the devices of the node being judged. Declare NODE_PODS with it.
    ALL_DEVICES = 512  # Device classes, and devices that serve more than the nodes that they name.


# Plain integers, because arithmetic on an enum costs more than a cache hit.
NODE_CHANGED = int(Change.NODE | Change.ALL_NODES)
POD_CHANGED = int(Change.NODE_PODS | Change.ALL_PODS)
ROW_LOCAL = int(Change.NODE | Change.NODE_PODS | Change.DEVICES)
OBJECTS = int(Change.STORAGE | Change.WORKLOADS | Change.NAMESPACES | Change.BUDGETS | Change.ALL_DEVICES)
# One more pod on a node. It makes no room there, so it wakes fewer pods than NODE_PODS does.
POD_ARRIVED = 1 << 30
_NODE_PODS = int(Change.NODE_PODS)


class _Latest(dict[int, int]):
    """By the kinds of change that a reader has asked about: the tick of the latest of any of them."""

    def __init__(self, by_kind: dict[int, int]) -> None:
        self._by_kind = by_kind

    def __missing__(self, reads: int) -> int:
        return self.setdefault(reads, max((tick for kinds, tick in self._by_kind.items() if kinds & reads), default=0))


class Versions:
    """Every change gets the next tick. A result is current if nothing it read has a later tick."""

    def __init__(self) -> None:
        self.now = 0
        self._by_kind: dict[int, int] = {}
        self._by_reader = _Latest(self._by_kind)
        self.of = self._by_reader.__getitem__  # Not a method, since every decision asks some twenty times.
        self._by_row = Amounts()
        self._last_answer: tuple[tuple[int, int, bool], Rows] | None = None
        # The row that changed last and when, and when any other row last did.
        self._last_row, self._last_row_at, self._other_rows_at = 0, 0, 0

    def bump(self, kinds: int, row: int | None = None) -> None:
        self.now = now = self.now + 1
        self._by_kind[kinds] = now
        by_reader = self._by_reader
        for reads in by_reader:
            if reads & kinds:
                by_reader[reads] = now
        if row is not None:
            if row != self._last_row:
                self._last_row, self._other_rows_at = row, self._last_row_at
            self._last_row_at = now
            self._by_row.make_room(row + 1)
            self._by_row["any"][row] = now
            if kinds & NODE_CHANGED:
                self._by_row["node"][row] = now

    def of_row(self, row: int) -> int:
        return int(self._by_row["any"][row])

    def rows_since(self, tick: int, reads: int, size: int) -> Rows:
        """The rows whose node changed after `tick`, or whose pods did if `reads` includes them. A slice is one row."""
        if reads & _NODE_PODS and self._other_rows_at <= tick < self._last_row_at and self._last_row < size:
            return slice(self._last_row, self._last_row + 1)  # The usual answer: the previous pod's node.
        question = (tick, self.now, bool(reads & _NODE_PODS))
        if self._last_answer is None or self._last_answer[0] != question:
            (rows,) = np.greater(self._by_row["any" if question[2] else "node"][:size], tick).nonzero()
            self._last_answer = (question, rows)
        return self._last_answer[1]
