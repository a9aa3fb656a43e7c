"""Guaranteed work, then the highest priority, and then the lowest share, compared at each level of the tree."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable
from heapq import heapify, heappop, heappush
from itertools import count
from typing import NamedTuple

from predicates.model.pods import Pod
from scheduler.core.queue.turns import Order
from scheduler.core.queue.units import UNSCHEDULABLE, Unit
from scheduler.core.quotas.ledger import Ledger
from scheduler.core.quotas.teams import Request, Team

# A gang that has lost a member is urgent, and goes before all others. Then: whether it would borrow, its priority
# negated, its share, and its rank.
Rank = tuple[bool, bool, int, float, tuple[int, float, int]]


class _Place(NamedTuple):
    """Where a queue's first unit stands, or the first of those below a parent."""

    rank: Rank
    ticket: int
    key: str | Team  # The queue's name, or the parent.
    above: Team | None  # Among whose children it is ranked.
    lane: str
    unit: Unit
    request: Request


def rank_of(unit: Unit, request: Request, team: Team, *, is_guaranteed: bool = False) -> Rank:
    """Rank a unit among the siblings of its team, or of an ancestor. It may be known to be guaranteed below that."""
    if team is request.team:
        amounts, is_guaranteed = request.after, request.is_guaranteed
    elif not is_guaranteed:
        is_guaranteed = team.covers(request.resources, amounts := team.claimed.after(request.charges))
    return not unit.urgent, not is_guaranteed, unit.rank[0], 0.0 if is_guaranteed else team.share(amounts), unit.rank


class FairOrder(Order):
    """A queue is ranked again only when its use or its first unit has changed, so that many cost little."""

    def __init__(self, ledger: Ledger, request_of: Callable[[Pod], Request]) -> None:
        self._ledger, self._request_of = ledger, request_of
        self._places: dict[str | Team, _Place] = {}
        self._heaps = defaultdict[Team | None, list[_Place]](list)
        self._pushed: set[str] = set()
        self._tickets = count()
        self._rules_version = ledger.rules_version

    def lane(self, unit: Unit) -> Hashable:
        """Put the unit in its queue's lane, and have that ranked again."""
        namespace = unit.first.pod.namespace
        self._pushed.add(lane := self._ledger.queues.homes.get(namespace, namespace))
        return lane

    def next_lane(self, lanes: Collection[Hashable], head: Callable[[Hashable], Unit | None]) -> Hashable:
        """Return the queue whose first unit goes next."""
        ledger, names = self._ledger, self._pushed
        ledger.refresh()
        if self._rules_version != ledger.rules_version:  # The tree may have another shape.
            self.start_over()
            self._rules_version = ledger.rules_version
            names.update(map(str, lanes))
        parents = set[Team]()
        for team in ledger.moved:
            names.add(team.name)
            parents.update(team.ancestors)
        ledger.moved.clear()
        while True:
            for name in names:
                self._place_lane(name, head(name), parents)
            names.clear()
            for parent in sorted(parents, key=lambda each: -len(each.ancestors)) if parents else ():
                self._place_parent(parent)
            parents.clear()
            if (first := self._first(None)) is None:
                return None
            if head(first.lane) is first.unit:
                return first.lane
            names.add(first.lane)

    def start_over(self) -> None:
        """Forget every place and every noted change. Each queue is ranked again before the next turn."""
        self._rules_version = -1
        for record in (self._places, self._heaps, self._pushed, self._ledger.moved):
            record.clear()

    def _place_lane(self, lane: str, unit: Unit | None, parents: set[Team]) -> None:
        """Rank a queue by its first waiting unit, or drop it if it has none. Add the parents that this bears on."""
        if (old := self._places.pop(lane, None)) and old.above:
            parents.update(old.above.path)
        if unit:
            request = self._request_of(unit.first.pod)
            if unit.state == UNSCHEDULABLE and len(unit.entries) > 1:
                # Its check takes no room. At the gang's size it would keep back the queue's smaller units.
                request = request._replace(charges=[], after=request.team.claimed.amounts)
            parents.update(request.team.ancestors)
            self._push(rank_of(unit, request, request.team), lane, request.team, lane, unit, request)

    def _place_parent(self, team: Team) -> None:
        """Rank a parent by the first unit of its children, or drop it if they have none."""
        self._places.pop(team, None)
        if first := self._first(team):
            rank = rank_of(first.unit, first.request, team, is_guaranteed=not first.rank[1])
            self._push(rank, team, team, first.lane, first.unit, first.request)

    def _push(self, rank: Rank, key: str | Team, team: Team, lane: str, unit: Unit, request: Request) -> None:
        """Put a place among those of the team's siblings."""
        above = team.ancestors[0] if team.ancestors else None
        place = self._places[key] = _Place(rank, next(self._tickets), key, above, lane, unit, request)
        heappush(heap := self._heaps[above], place)
        if len(heap) > 2 * len(self._places) + 256:
            heap[:] = [each for each in heap if each is self._places.get(each.key)]
            heapify(heap)

    def _first(self, parent: Team | None) -> _Place | None:
        """Return the first place among a parent's children, or among the teams that have no parent."""
        heap = self._heaps[parent]
        while heap and heap[0] is not self._places.get(heap[0].key):
            heappop(heap)
        return heap[0] if heap else None
