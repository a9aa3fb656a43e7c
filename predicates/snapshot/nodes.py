"""Nodes as rows, and their properties as columns.

Rows are dense: when a node goes, the last one takes its row. So no rule ever meets a gap.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from operator import attrgetter
from typing import Any, Generic, TypeVar, cast

import numpy as np

from predicates.model.nodes import Node, Taint
from predicates.model.selectors import NODE_NAME, NodeSelector, Requirement, Selector
from predicates.snapshot.arrays import Ints, Mask, Rows, grown, row_count
from predicates.snapshot.resources import Resources

T = TypeVar("T")
V = TypeVar("V", bound=Hashable)

_MAX_COLUMNS = 512
_MAX_MEMO_CELLS = 4_000_000  # Entries times nodes.


class Column(Generic[V]):
    """One property of every node, as a code per row. Code 0 stands for None, such as a missing label."""

    def __init__(self, read: Callable[[Node], V | None], nodes: list[Node]) -> None:
        self._read = read
        self.code_of: dict[V | None, int] = {None: 0}
        codes = [self.code_of.setdefault(read(node), len(self.code_of)) for node in nodes]
        self.values = list(self.code_of)
        self.codes: Ints = np.array(codes, np.int64)

    def write(self, row: int, node: Node) -> None:
        value = self._read(node)
        if value not in self.code_of:
            self.code_of[value] = len(self.values)
            self.values.append(value)
        if row >= len(self.codes):
            self.codes = grown(self.codes, 2 * row + 1)
        self.codes[row] = self.code_of[value]

    def map(self, function: Callable[[V | None], int], rows: Rows) -> Ints:
        """Apply `function` to the value in each row, calling it once per distinct value."""
        codes = self.codes[rows]
        if len(codes) < len(self.values):
            return np.array([function(self.values[code]) for code in codes.tolist()], np.int64)
        return np.array([function(value) for value in self.values], np.int64).take(codes)

    def where(self, test: Callable[[V | None], bool], rows: Rows) -> Mask:
        return self.map(test, rows).astype(bool)


class NodeTable:
    def __init__(self) -> None:
        self._nodes: list[Node] = []
        self._rows: dict[str, int] = {}
        self._allocatable = Resources()
        self._columns: dict[Hashable, Column[Any]] = {}
        self._images: dict[str, tuple[int, int]] = {}
        self._holders: Counter[str] = Counter()
        self._label_keys: Counter[str] = Counter()
        self.label_keys_version = 0  # It moves when a key comes into use or goes out of it.
        self._memo: dict[Hashable, object] = {}
        self.rows = slice(0, 0)  # All of them.

    def __len__(self) -> int:
        return len(self._nodes)

    def __iter__(self) -> Iterator[Node]:
        return iter(self._nodes)

    def __getitem__(self, row: int) -> Node:
        return self._nodes[row]

    def row_of(self, name: str) -> int | None:
        return self._rows.get(name)

    @property
    def names(self) -> list[str]:
        """By row. The list is replaced, and not changed, when a node changes."""
        return self.memo("names", lambda: [node.name for node in self._nodes])

    def allocatable(self, resource: str, rows: Rows) -> Ints:
        return self._allocatable[resource][rows]

    def all_have(self, resource: str) -> bool:
        """Whether every node has some, so that dividing by it needs no care."""
        return self._holders[resource] == len(self._nodes)

    def some_have(self, resource: str) -> bool:
        return resource in self._holders

    def label(self, key: str) -> Column[str]:
        if column := self._columns.get(key):
            return column
        if self.any_has(key):
            return self._add_column(key, lambda node: node.label(key))
        return self.column(("absent",), lambda node: None)  # One for all the keys that pods make up.

    def any_has(self, key: str) -> bool:
        return key in self._label_keys or key == NODE_NAME

    def column(self, name: tuple[str, ...], read: Callable[[Node], V | None]) -> Column[V]:
        """Any property of a node as a column, built on first use and then kept up."""
        return self._columns.get(name) or self._add_column(name, read)

    @property
    def taints(self) -> Column[tuple[Taint, ...]]:
        return self.column(("taints",), attrgetter("taints"))

    def image(self, name: str) -> tuple[int, int]:
        """The image's size in bytes, as the first node to report it gave it, and how many nodes have it."""
        return self._images.get(name, (0, 0))

    def matching(self, selector: Selector, rows: Rows) -> Mask:
        mask = np.ones(row_count(rows), bool)
        for requirement in selector.requirements:
            mask &= self._meeting(requirement, rows)
        return mask

    def matching_any(self, selector: NodeSelector, rows: Rows) -> Mask:
        mask = np.zeros(row_count(rows), bool)
        for term in selector:
            mask |= self.matching(term, rows)
        return mask

    def rows_matching(self, selector: NodeSelector) -> list[int]:
        """As `matching_any`, but without a pass over every node where a term names a few, as a local disk's does."""
        found: set[int] = set()
        for term in selector:
            need = next(iter(term.requirements), None)
            if need and need.operator == "In" and len(term.requirements) == 1 and self.any_has(need.key):
                by_value = self._rows_by_value(need.key)
                found.update(row for value in need.values for row in by_value.get(value, ()))
            else:
                found.update(np.flatnonzero(self.matching(term, self.rows)).tolist())
        return sorted(found)

    def memo(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Keep a value that depends on the nodes alone, until any of them changes."""
        try:
            return cast(T, self._memo[key])
        except KeyError:
            if len(self._memo) * (len(self._nodes) + 100) > _MAX_MEMO_CELLS:
                self._memo.clear()
            value = self._memo[key] = compute()
            return value

    def put(self, node: Node) -> int:
        row = self._rows.get(node.name, len(self._nodes))
        self._count(node, 1)
        if row == len(self._nodes):
            self._nodes.append(node)
            self._allocatable.make_room(row + 1)
        else:
            self._count(self._nodes[row], -1)
            self._allocatable.add(self._nodes[row].allocatable, row, -1)
        self._write(row, node)
        return row

    def remove(self, name: str) -> None:
        row = self._rows.pop(name)
        self._count(self._nodes[row], -1)
        self._allocatable.add(self._nodes[row].allocatable, row, -1)
        last = self._nodes.pop()
        if last.name != name:
            self._allocatable.add(last.allocatable, len(self._nodes), -1)
            self._write(row, last)
        self._changed()

    def _write(self, row: int, node: Node) -> None:
        self._nodes[row] = node
        self._rows[node.name] = row
        self._allocatable.add(node.allocatable, row, 1)
        for name, column in list(self._columns.items()):
            column.write(row, node)
            if len(column.values) > 2 * len(self._nodes) + 64:  # Mostly the values of nodes that have gone.
                del self._columns[name]
        self._changed()

    def _changed(self) -> None:
        self.rows = slice(0, len(self._nodes))
        self._memo.clear()

    def _add_column(self, name: Hashable, read: Callable[[Node], V | None]) -> Column[V]:
        if len(self._columns) >= _MAX_COLUMNS:
            self._columns.clear()
            self._memo.clear()
        column = self._columns[name] = Column(read, self._nodes)
        return column

    def _count(self, node: Node, step: int) -> None:
        for resource, value in node.allocatable.items():
            self._holders[resource] += step * (value > 0)
            if not self._holders[resource]:
                del self._holders[resource]
        keys = len(self._label_keys)
        for key in node.labels:
            self._label_keys[key] += step
            if not self._label_keys[key]:
                del self._label_keys[key]
        self.label_keys_version += keys != len(self._label_keys)
        for name, size in node.image_bytes.items():
            size, holders = self._images.get(name, (size, 0))
            if holders + step:
                self._images[name] = (size, holders + step)
            else:
                del self._images[name]

    def _rows_by_value(self, key: str) -> dict[str | None, list[int]]:
        def index() -> dict[str | None, list[int]]:
            rows: dict[str | None, list[int]] = {}
            for row, node in enumerate(self._nodes):
                rows.setdefault(node.label(key), []).append(row)
            return rows

        return self.memo(("rows by value", key), index)

    def _meeting(self, requirement: Requirement, rows: Rows) -> Mask:
        column = self.label(requirement.key)
        if requirement.operator in ("Gt", "Lt"):
            return column.where(requirement.accepts, rows)
        if requirement.operator in ("In", "NotIn"):
            named = [column.code_of[value] for value in requirement.values if value in column.code_of]
        else:
            named = [0]
        table = np.zeros(len(column.values), bool)
        table[named] = True
        return (table if requirement.operator in ("In", "DoesNotExist") else ~table).take(column.codes[rows])
