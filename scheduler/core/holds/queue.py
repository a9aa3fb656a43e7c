"""The units that wait for room, and which of them is next to hold nodes."""

from collections.abc import Hashable
from heapq import heapify, heappop, heappush
from itertools import count
from typing import NamedTuple

from scheduler.core.queue.units import Unit, waiting_since


class _Place(NamedTuple):
    since: float
    ticket: int
    unit: Unit
    like: Hashable  # Equal for units that would get the same plan.


class HoldQueue:
    def __init__(self, after_seconds: float) -> None:
        self._after_seconds = after_seconds
        self._places: dict[Unit, _Place] = {}
        self._heaps: dict[str, list[_Place]] = {}  # By namespace.
        self._backoffs: dict[Hashable, float] = {}  # Until when a namespace, or units that are alike, may hold nothing.
        self._tickets = count()

    def add(self, unit: Unit, like: Hashable, now: float) -> bool:
        """Enter a unit that waits for room, and return whether it is new and the first of its namespace."""
        if unit in self._places:
            return False
        place = self._places[unit] = _Place(waiting_since(unit), next(self._tickets), unit, ("like", like))
        heappush(heap := self._heaps.setdefault(unit.first.pod.namespace, []), place)
        return self._first(heap, now) is place

    def remove(self, unit: Unit, backoff_until: float | None = None) -> None:
        """Take a unit out until it fails again. With a time, units like it hold nothing until then."""
        if (place := self._places.pop(unit, None)) and backoff_until:
            self._backoffs[place.like] = backoff_until

    def back_off(self, namespace: str, until: float) -> None:
        """Let no unit of this namespace hold nodes until then."""
        self._backoffs[namespace] = until

    def first(self, now: float, besides_namespace: str | None = None) -> tuple[Unit, float] | None:
        """Return the unit that may hold nodes soonest, and when. Among those that may now, it is the oldest."""
        turns = []
        for namespace, heap in self._heaps.items():
            if namespace != besides_namespace and (place := self._first(heap, now)):
                turns.append((max(place.since + self._after_seconds, self._backoffs.get(namespace, 0.0), now), place))
        if not turns:
            return None
        due, place = min(turns)
        return place.unit, due

    def prune(self, now: float) -> None:
        """Forget the units and namespaces that wait no more, and the back-offs that have ended."""
        self._places = {unit: place for unit, place in self._places.items() if unit.entries}
        self._backoffs = {key: until for key, until in self._backoffs.items() if until > now}
        self._heaps = {}
        for unit, place in self._places.items():
            self._heaps.setdefault(unit.first.pod.namespace, []).append(place)
        for heap in self._heaps.values():
            heapify(heap)

    def _first(self, heap: list[_Place], now: float) -> _Place | None:
        """Return the oldest unit of one namespace that still waits and is not backing off."""
        while heap:
            place = heap[0]
            if self._places.get(place.unit) is place:
                if place.unit.entries and self._backoffs.get(place.like, 0.0) <= now:
                    return place
                del self._places[place.unit]
            heappop(heap)
        return None
