"""Whose turn it is."""

from collections.abc import Callable, Collection, Hashable, Mapping

from scheduler.core.queue.units import Unit


class Order:
    """Within a lane, units go by priority and then by age. This default has one lane.

    An order that changes with each bind, as a fair share does, cannot be a sort key, so it picks a lane at each turn.
    """

    def lane(self, unit: Unit) -> Hashable:
        """It is asked whenever the unit is pushed."""
        return None

    def next_lane(self, lanes: Collection[Hashable], head: Callable[[Hashable], Unit | None]) -> Hashable:
        """Which lane goes next. `head` gives a lane's first unit, if it has one."""
        heads = {lane: unit for lane in list(lanes) if (unit := head(lane))}
        return self.pick(heads) if len(heads) > 1 else next(iter(heads), None)

    def pick(self, heads: Mapping[Hashable, Unit]) -> Hashable:
        """Which lane goes next, given the first unit of each. It is asked only if there are several."""
        return next(iter(heads))
