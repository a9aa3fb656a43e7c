"""Upper bounds on how many members each node can take. They rule out and shortlist, and never place anything."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from functools import reduce

import numpy as np

from predicates.model.pods import Pod
from predicates.rule import Requested
from predicates.snapshot.arrays import Ints, Mask
from predicates.snapshot.changes import POD_CHANGED, Change
from scheduler.core.gangs.classes import MemberClass
from scheduler.core.gangs.domains import Roster
from scheduler.core.gaps import counted_requests, need_on
from scheduler.core.parts import Parts
from scheduler.core.planning.bounds import room, room_by_requests
from scheduler.core.queue.backlog import Wait
from scheduler.core.work import Work

Rooms = Mapping[MemberClass, Ints]

_MOST = 2**15 - 1  # Room is kept in 16 bits, because every member may be a class of its own.
_MOST_SHAPES = 8


class Counts:
    """Of the cluster as it stands at each call, and with the potential victims of `claimants` gone."""

    def __init__(self, parts: Parts, roster: Roster, claimants: list[Pod]) -> None:
        self._parts, self._roster = parts, roster
        self._claimants = list({parts.preemption.policy.key(pod): pod for pod in claimants}.values())

    def room(self, members: MemberClass, *, quickly: bool = False) -> Work[Ints]:
        """Return at most how many of the class each node could take. `quickly` leaves devices uncounted."""
        remaining = yield from self._remaining()
        verdict = self._parts.judge(members.pods[-1])  # It is placed last, so its claims are not yet tied to a node.
        yield from verdict.work_ahead(everywhere=remaining is not None)
        bound = room(verdict, remaining, counts_devices=not (quickly or members.shares_claims))
        return self._roster.by_index(np.minimum(bound, _MOST).astype(np.int16))

    def by_requests(self, pod: Pod) -> Work[Ints | None]:
        """Return how many pods that request at least as much each node can take, whatever their classes."""
        remaining = yield from self._remaining()
        bound = room_by_requests(self._parts.judge(pod), remaining)
        return None if bound is None else self._roster.by_index(np.minimum(bound, _MOST))

    def could_fit(
        self,
        rooms: Rooms,
        left: Mapping[MemberClass, int],
        needed: int,
        tasks: Mapping[str, int],
        total: Callable[[Ints], Ints],
    ) -> Work[Mask]:
        """Return whether so many of the members that are left could be placed, in each domain that `total` sums over.

        A class with no entry in `rooms` is taken to fit anywhere.
        """
        by_task: dict[str, Ints] = defaultdict(lambda: total(np.zeros(len(self._roster), np.int64)))
        shapes, sizes = defaultdict[object, list[MemberClass]](list), Counter[object]()
        for members, count in left.items():
            if members in rooms:
                by_task[members.task] += np.minimum(total(rooms[members]), count)
                shapes[members.example.requests].append(members)
                sizes[members.example.requests] += count
            else:
                by_task[members.task] += count
        fits: Mask = sum(by_task.values(), by_task[""] * 0) >= needed
        for task, least in tasks.items():
            fits &= by_task[task] >= least
        # Classes compete: those that request at least what one does must together fit in the room for that one.
        spare = sum(left.values()) - needed
        for shape, _ in sizes.most_common(_MOST_SHAPES):
            pod = shapes[shape][0].example
            rivals = [each for alike in shapes.values() if _covers(alike[0].example, pod) for each in alike]
            if len(rivals) > 1 and fits.any() and (room := (yield from self.by_requests(pod))) is not None:
                together = reduce(np.add, [rooms[each] for each in rivals], np.zeros_like(room))
                fits &= total(np.minimum(room, together)) >= sum(left[each] for each in rivals) - spare
        return fits

    def _remaining(self) -> Work[Requested | None]:
        """Return what would still be requested with the potential victims gone, or None if nobody may be evicted."""
        sums = []
        for claimant in self._claimants:
            if gone := (yield from self._parts.preemption.potential_victims(claimant)):
                sums.append(gone)
        if not sums:
            return None
        return lambda resource, rows: reduce(np.minimum, [each.remaining(resource, rows) for each in sums])


def _covers(pod: Pod, other: Pod) -> bool:
    """Return whether the first pod requests at least as much as the second, of everything."""
    return all(pod.requests.get(name, 0) >= amount for name, amount in other.requests.items())


def main_class(rooms: Rooms) -> tuple[MemberClass, int]:
    """Return the class of members that fills the most nodes, and the gang's size as a number of those members."""

    def nodes_filled(members: MemberClass) -> float:
        places = rooms[members]
        return len(members.pods) * int(np.count_nonzero(places)) / max(int(places.sum()), 1)

    main, size = max(rooms, key=nodes_filled), 0.0
    for members, places in rooms.items():
        if (shared := (places > 0) & (rooms[main] > 0)).any():
            size += len(members.pods) * min(1.0, int(rooms[main][shared].sum()) / int(places[shared].sum()))
    return main, max(1, round(size))


def wait_for_room(parts: Parts, pods: list[Pod], needed: int, reads: int) -> Wait | None:
    """Describe the free room that so many of these members need, unless a rule looks beyond one node.

    Whether there are victims for them all is left to the gang's reviews. A nominee is woken by its own node.
    """
    if reads & Change.ALL_PODS or any(parts.state.cluster.nominees.held_for(pod.uid) for pod in pods):
        return None
    examples = {(pod.template, pod.scheduler_name): pod for pod in pods}
    asked = {sort: counted_requests(parts.judge(pod)) for sort, pod in examples.items()}
    least, totals, policy = {}, {}, parts.preemption.policy
    for name in {name for each in asked.values() for name in each}:
        smallest = sorted(asked[pod.template, pod.scheduler_name].get(name, 0) for pod in pods)[:needed]
        least[name], totals[name] = smallest[0], sum(smallest)
    first = max(pods, key=lambda pod: pod.priority)
    soonest = min(pods, key=lambda pod: pod.max_seconds or math.inf)
    need = need_on(None, least, soonest, policy.reach(first))._replace(totals=totals, priority=first.priority)
    return Wait((need, *policy.needs(first)), reads & ~(POD_CHANGED | int(Change.WORKLOADS)))
