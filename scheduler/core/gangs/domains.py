"""Divide the nodes into a topology's domains, and choose among those by counts."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from predicates.snapshot.arrays import Ints, Mask
from predicates.snapshot.changes import NODE_CHANGED
from predicates.snapshot.cluster import Snapshot
from scheduler.core.gangs.needs import Topology

Column = TypeVar("Column", Ints, Mask)
Route = list[tuple[int, int]]  # Levels and domains, each domain before those that it contains.


class Roster:
    """Numbers the nodes for one search. A node's index is the row that it had at first, and later nodes have none."""

    def __init__(self, cluster: Snapshot) -> None:
        self._cluster, self._checked_at = cluster, cluster.versions.now
        nodes = cluster.nodes
        self.names = nodes.names
        self.index_of = nodes.memo("rows by name", lambda: {name: row for row, name in enumerate(self.names)})
        self._rows: Ints | None = None  # By index, and -1 for a node that has gone. None while no row has moved.

    def __len__(self) -> int:
        return len(self.names)

    def row(self, index: int) -> int | None:
        """Return the snapshot's present row for the node with this index, or None if it has gone."""
        return self._cluster.nodes.row_of(self.names[index])

    def by_index(self, by_row: Column) -> Column:
        """Reorder a column from the snapshot's rows to this search's indexes. A node that has gone gets zero."""
        if (rows := self._moved()) is None:
            return by_row
        column = np.zeros(len(rows), by_row.dtype)
        column[rows >= 0] = by_row[rows[rows >= 0]]
        return column

    def by_row(self, by_index: Column) -> Column:
        """Reorder a column from this search's indexes to the snapshot's rows. A new node gets zero."""
        if (rows := self._moved()) is None:
            return by_index
        column = np.zeros(len(self._cluster.nodes), by_index.dtype)
        column[rows[rows >= 0]] = by_index[rows >= 0]
        return column

    def labels(self, key: str) -> Ints:
        """Return by index a code for each node's value of this label, which is 0 if it has none."""
        nodes = self._cluster.nodes
        return self.by_index(nodes.label(key).codes[nodes.rows].copy())

    def _moved(self) -> Ints | None:
        """Return each node's present row, or None if no node has changed since the search began."""
        versions, row_of = self._cluster.versions, self._cluster.nodes.row_of
        if versions.of(NODE_CHANGED) > self._checked_at:
            self._checked_at = versions.now
            self._rows = np.array([-1 if (row := row_of(name)) is None else row for name in self.names], np.int64)
        return self._rows


class Domains:
    """The nodes, grouped by a topology's labels. Level 0 has one domain, and level 1 those of the widest label."""

    def __init__(self, roster: Roster, topology: Topology, anchors: Sequence[str] = ()) -> None:
        self.depth, self.deepest = topology.depth, len(topology.levels)
        self.ids: list[Ints] = [np.zeros(len(roster), np.int64)]  # Each node's domain, by level.
        self._labelled: list[Mask] = [np.ones(len(roster), bool)]
        self.children: list[dict[int, list[int]]] = []
        self.usable = np.ones(len(roster), bool)
        for key in topology.levels:
            codes = roster.labels(key)
            paths = self.ids[-1] * (int(codes.max(initial=0)) + 1) + codes
            _, examples, ids = np.unique(paths, return_index=True, return_inverse=True)
            self.children.append(children := defaultdict[int, list[int]](list))
            for child, parent in enumerate(self.ids[-1][examples].tolist()):
                children[parent].append(child)
            self.ids.append(ids)
            self._labelled.append(codes > 0)
            if key in topology.required:
                self.usable &= codes > 0
        bound = [index for name in anchors if (index := roster.index_of.get(name)) is not None and self.usable[index]]
        self.anchored = [set(ids[bound].tolist()) for ids in self.ids]
        self.is_anchored = bool(bound)
        if bound:  # Should they be apart already, as after a change of labels, the most of them decide.
            self.usable &= self.ids[self.depth] == np.bincount(self.ids[self.depth][bound]).argmax()

    def nodes(self, level: int, domain: int) -> Mask:
        """Return the usable nodes of one domain."""
        nodes: Mask = self.usable & (self.ids[level] == domain)
        return nodes

    def total(self, level: int, by_node: Ints) -> Ints:
        """Sum a number by node into one by domain, over the usable nodes that have this level's label."""
        counted = by_node * (self.usable & self._labelled[level])
        return np.bincount(self.ids[level], counted, minlength=1).astype(np.int64)


class Routes:
    """Which domains so many members would fill, given each node's room."""

    def __init__(self, domains: Domains, room: Ints, size: int) -> None:
        self._domains, self.size = domains, size
        self.room = [domains.total(level, room).tolist() for level in range(domains.deepest + 1)]

    def best_first(self, level: int, candidates: list[int]) -> list[int]:
        """Sort domains for a gang: those with room for all, by the fewest smaller domains and then the tightest fit."""

        def merit(domain: int) -> tuple[int, ...]:
            room = self.room[level][domain]
            return (0, *self._merit(self._route(level, domain, self.size))) if room >= self.size else (1, -room)

        return sorted(candidates, key=merit)

    def rank(self, level: int, domain: int) -> Ints | None:
        """Return for each node how late to use it: the domains that the gang should fill, and then the nearest."""
        domains = self._domains
        if level == domains.deepest:
            return None
        route, leaves = self._route(level, domain, self.size), domains.ids[-1]
        distance = np.zeros(len(leaves), np.int64)
        for each in range(level + 1, domains.deepest):
            distance += ~np.isin(domains.ids[each], [other for at, other in route if at == each])
        planned = [leaf for at, leaf in route if at == domains.deepest]
        room = np.array(self.room[-1])
        position = np.argsort(np.argsort(-room, kind="stable")) + len(planned)
        position[planned] = np.arange(len(planned))
        rank: Ints = distance * 2 * len(room) + position[leaves]
        return rank

    def _route(self, level: int, domain: int, size: int) -> Route:
        """Choose the smaller domains that so many members would fill within this one.

        Those with bound members come first, then the roomiest, and the tightest for the remainder.
        """
        route = [(level, domain)]
        if level == self._domains.deepest:
            return route
        room, anchored = self.room[level + 1], self._domains.anchored[level + 1]
        children = [child for child in self._domains.children[level][domain] if room[child]]
        children.sort(key=lambda child: (child not in anchored, -room[child]))
        for position, child in enumerate(children):
            if size <= 0:
                break
            if room[child] >= size and child not in anchored:
                enough = (self._route(level + 1, other, size) for other in children[position:] if room[other] >= size)
                return route + min(enough, key=self._merit)
            route += self._route(level + 1, child, min(size, room[child]))
            size -= room[child]
        return route

    def _merit(self, route: Route) -> tuple[int, ...]:
        """Return a sort key that prefers the choice which spans the fewest domains, and then the tightest."""
        (level, domain), spans = route[0], [0] * (self._domains.deepest + 1)
        for at, _ in route:
            spans[at] += 1
        # A level at which it has no domain is one whose label its nodes lack.
        return *(span or len(self._domains.usable) for span in spans[level:]), self.room[level][domain]
