"""Choose devices for a pod's requests on one node.

The answer is the first that kube-scheduler's depth-first search would find, and an error counts only if that search
would reach it. This one gets there sooner: it counts before it tries, tries sets of devices and not their orderings,
and of devices that are alike tries one. Devices are numbers here, and a set of them is the bits of an integer.
"""

from collections.abc import Hashable, Iterator, Sequence
from enum import Enum
from functools import reduce
from operator import or_
from typing import NamedTuple

from attrs import frozen

from predicates.model.device_claims import MAX_DEVICES, Shares
from predicates.snapshot.devices import Use

Amounts = tuple[int, ...]  # In the order of one device's capacities.


@frozen
class Fault:
    """An error that fails the pod. With a claim's number, the text follows that claim's name."""

    claim: int | None
    text: str
    of_node: bool = False  # It only refuses the node.


class Pick(NamedTuple):
    request: int
    option: int
    device: int


class Failed(Enum):
    NO_ROOM = 1
    OUT_OF_STEPS = 2


Picks = tuple[Pick, ...]
Outcome = Picks | Failed | Fault


class Option(NamedTuple):
    """One alternative of a request."""

    name: str
    count_: int | None  # None asks for all.
    admin: bool
    matching: int
    barred: int  # Those that match, but have a taint or a field that rules them out.
    takes: tuple[Amounts | None, ...]  # By device. None unless it matches and can be shared.
    constraints: tuple[int, ...]
    faults: tuple[tuple[int, Fault], ...]  # By device: what happens when the search looks at it.
    too_small: int = 0  # Those that the selectors choose, but that cannot give the capacity.


class Request(NamedTuple):
    claim: int
    options: tuple[Option, ...]


class Condition(NamedTuple):
    """A constraint: the devices that have each value of its attribute. One with a list is in several groups."""

    distinct: bool
    groups: tuple[int, ...]


@frozen(cache_hash=True)
class Problem:
    """All that the search needs but what is in use. It names no node, so nodes that are alike share their answers."""

    requests: tuple[Request, ...]
    conditions: tuple[Condition, ...]
    capacity: tuple[Shares | None, ...]  # By device. None unless it can be shared.
    counters: tuple[tuple[tuple[int, int], ...], ...]  # By device: each counter's number, and how much it takes.
    counter_limits: tuple[int, ...]
    ids: tuple[str, ...] = ()  # Only where an error may have to name a device.
    # By device, if any has some: each counter set's number, and the device's compatibility groups there.
    compatibility: tuple[tuple[tuple[int, frozenset[str]], ...], ...] = ()


class _Stop(Exception):
    def __init__(self, outcome: Failed | Fault) -> None:
        self.outcome = outcome


def members(devices: int) -> Iterator[int]:
    while devices:
        lowest = devices & -devices
        yield lowest.bit_length() - 1
        devices ^= lowest


class Search:
    def __init__(self, problem: Problem, uses: Sequence[Use], max_steps: int, avoid: int = 0) -> None:
        self.steps = 0
        self._avoid = avoid
        self._problem, self._max_steps = problem, max_steps
        self._picks: list[Pick] = []
        self._busy = self._shareable = 0  # A busy device is some claim's alone.
        self._left: dict[int, Amounts] = {}  # Of the devices that can be shared.
        self._users = [int(use is not None) for use in uses]
        self._counters = list(problem.counter_limits)
        self._common: dict[int, frozenset[str]] = {}  # By counter set, the groups that all its devices in use have.
        for device, (use, capacity) in enumerate(zip(uses, problem.capacity, strict=True)):
            if use is True or (use is not None and capacity is None):
                self._busy |= 1 << device
            if capacity is not None:
                self._shareable |= 1 << device
                used = dict(use) if isinstance(use, tuple) else {}
                self._left[device] = tuple([total - used.get(name, 0) for name, total in capacity])
            if use is not None:
                for counter, amount in problem.counters[device]:
                    self._counters[counter] -= amount
                self._common.update(self._common_with(device))
        claims = problem.requests[-1].claim + 1 if problem.requests else 0
        self._own = [0] * claims  # By claim: the devices that it has picked for itself alone.
        self._sizes = [0] * claims  # By claim: how many it has picked.
        self._under = [0] * len(problem.conditions)  # By constraint: the devices picked under it.
        self._everything: list[Option] = []  # The options that ask for all.

    def run(self) -> Outcome:
        try:
            self._size_claims()
            return tuple(self._picks) if self._fill_from(0) else Failed.NO_ROOM
        except _Stop as stop:
            return stop.outcome

    def free(self, option: Option) -> int:
        """The matching devices of which the request could have one now, were there no constraints."""
        devices = option.matching & ~(option.barred | self._avoid) & (-1 if option.admin else ~self._busy)
        if devices & self._shareable or self._counters:
            return sum(1 << device for device in members(devices) if self._has_room(option, device))
        return devices

    def _size_claims(self) -> None:
        least: dict[int, int] = {}
        requests = self._problem.requests
        for at, (claim, options) in enumerate(requests):
            for option in options:
                if option.count_ is None:
                    if option.faults:
                        raise _Stop(option.faults[0][1])
                    self._everything.append(option)
            least[claim] = least.get(claim, 0) + min(map(self._count, options))
            if least[claim] > MAX_DEVICES and (at + 1 == len(requests) or requests[at + 1].claim != claim):
                text = f": number of requested devices {least[claim]} exceeds the claim limit of {MAX_DEVICES}"
                raise _Stop(Fault(claim, text))

    def _count(self, option: Option) -> int:
        return option.count_ or option.matching.bit_count()

    def _fill_from(self, at: int) -> bool:
        if at == len(self._problem.requests):
            return True
        if at + 1 < len(self._problem.requests) and not self._may_suffice(at):
            return False
        claim, options = self._problem.requests[at]
        for number, option in enumerate(options):
            count = self._count(option)
            if 0 < count <= MAX_DEVICES - self._sizes[claim] and self._fill(at, number, count, -1):
                return True
        return False

    def _fill(self, at: int, number: int, count: int, among: int) -> bool:
        """Pick `count` more devices for one option, and then fill the later requests."""
        if not count:
            return self._fill_from(at + 1)
        claim, options = self._problem.requests[at]
        option = options[number]
        self._spend(1 + (option.matching.bit_count() // 8 if self._shareable or self._counters else 0))
        free = self._open(claim, option) & among
        if option.count_ is None:
            device = next(members(option.matching & among))
            if not free >> device & 1:
                return False
            if not self._allowed(option) >> device & 1:
                name = f"{option.name.rpartition('/')[2]}: cannot add device {self._problem.ids[device]}"
                raise _Stop(Fault(claim, f", request {name} because a claim constraint would not be satisfied"))
            return self._try(Pick(at, number, device), count, -2 << device)
        free &= self._allowed(option)
        fault = self._first_fault(claim, option)
        if fault:
            free &= (1 << fault[0]) - 1
        elif self._room(option, free) < count:
            return False
        tried: set[Hashable] = set()
        for device in members(free):
            if tried and self._likeness(device) in tried:
                continue
            if self._try(Pick(at, number, device), count, -2 << device):
                return True
            tried.add(self._likeness(device))
        if fault:
            raise _Stop(fault[1])
        return False

    def _try(self, pick: Pick, count: int, among: int) -> bool:
        claim, options = self._problem.requests[pick.request]
        option, device, bit = options[pick.option], pick.device, 1 << pick.device
        before = self._busy, self._own[claim], self._sizes[claim], self._left.get(device)
        counters, common, under = self._counters_taken(device), self._common, self._under
        if (takes := option.takes[device]) is None:
            self._busy, self._own[claim] = self._busy | bit, before[1] | bit
        else:
            self._left[device] = tuple([left - taken for left, taken in zip(self._left[device], takes, strict=True)])
        self._sizes[claim] = before[2] + 1
        self._users[device] += 1
        for counter, amount in counters:
            self._counters[counter] -= amount
        if self._problem.compatibility:
            self._common = common | self._common_with(device)
        if option.constraints:
            self._under = [each | bit if index in option.constraints else each for index, each in enumerate(under)]
        self._picks.append(pick)
        if self._fill(pick.request, pick.option, count - 1, among):
            return True
        self._picks.pop()
        self._common, self._under = common, under
        for counter, amount in counters:
            self._counters[counter] += amount
        self._users[device] -= 1
        self._busy, self._own[claim], self._sizes[claim] = before[:3]
        if before[3] is not None:
            self._left[device] = before[3]
        return False

    def _spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > self._max_steps:
            raise _Stop(Failed.OUT_OF_STEPS)

    def _open(self, claim: int, option: Option) -> int:
        return self.free(option) & ~self._own[claim]

    def _first_fault(self, claim: int, option: Option) -> tuple[int, Fault] | None:
        """kube-scheduler runs no selector on a device that is in use."""
        in_use = self._own[claim] if option.admin else self._busy
        return next((each for each in option.faults if not in_use >> each[0] & 1), None)

    def _has_capacity(self, option: Option, device: int) -> bool:
        takes = option.takes[device]
        return takes is None or all(map(int.__le__, takes, self._left[device]))

    def _counters_taken(self, device: int) -> tuple[tuple[int, int], ...]:
        """A device takes its counters once, however many shares of it are out."""
        return () if self._users[device] and device in self._left else self._problem.counters[device]

    def _common_with(self, device: int) -> dict[int, frozenset[str]]:
        """The compatibility groups that would be left in each of the device's counter sets, were it in use too."""
        own = self._problem.compatibility[device] if self._problem.compatibility else ()
        return {number: groups & self._common.get(number, groups) for number, groups in own}

    def _has_room(self, option: Option, device: int) -> bool:
        if not self._has_capacity(option, device):
            return False
        return not self._counters or (
            all(amount <= self._counters[each] for each, amount in self._counters_taken(device))
            and (not self._common or all(self._common_with(device).values()))
        )

    def _allowed(self, option: Option) -> int:
        """The devices that the option's constraints admit, given what has been picked."""
        allowed = -1
        for index in option.constraints:
            (distinct, groups), picked = self._problem.conditions[index], self._under[index]
            if distinct:
                allowed &= reduce(or_, groups, 0) & ~reduce(or_, [group for group in groups if group & picked], 0)
            else:
                allowed &= reduce(or_, [group for group in groups if not picked & ~group], 0)
        return allowed

    def _room(self, option: Option, free: int) -> int:
        """No more than this many picks can be made among these devices."""
        room = self._picks_among(free)
        for index in option.constraints:
            distinct, groups = self._problem.conditions[index]
            if distinct:
                room = min(room, sum(1 for group in groups if group & free))
            elif not self._under[index]:
                room = min(room, max((self._picks_among(free & group) for group in groups), default=0))
        return room

    def _picks_among(self, free: int) -> int:
        """One request takes each device once, even one that can be shared."""
        alone, room = free & ~self._shareable, free.bit_count()
        if self._counters:
            takers: dict[int, list[tuple[int, int]]] = {}
            for device in members(alone):
                for counter, amount in self._problem.counters[device]:
                    takers.setdefault(counter, []).append((amount, 1 << device))
            # Each counter rules out some of its takers. Those of counters with no taker in common add up.
            excess = [
                (len(each) - self._counters[counter] // min(each)[0], sum(bit for _, bit in each))
                for counter, each in takers.items()
                if min(each)[0]
            ]
            counted = 0
            for too_many, devices in sorted(excess, reverse=True):
                if too_many > 0 and not devices & counted:
                    room, counted = room - too_many, counted | devices
        return room

    def _may_suffice(self, at: int) -> bool:
        """Count for the remaining requests, alone and together, as far as the first that could end in an error."""
        needs: list[tuple[int, int, set[int]]] = []  # Of requests that want devices to themselves.
        for claim, options in self._problem.requests[at:]:
            self._spend(len(options))
            if any(self._first_fault(claim, each) or (each.count_ is None and each.constraints) for each in options):
                break
            free = [(each, self._open(claim, each) & self._allowed(each)) for each in options]
            viable = [(each, devices) for each, devices in free if 0 < self._count(each) <= self._room(each, devices)]
            if not viable:
                return False
            if not any(each.admin or devices & self._shareable for each, devices in viable):
                union, common = 0, set(viable[0][0].constraints)
                for each, devices in viable:
                    union, common = union | devices, common.intersection(each.constraints)
                needs.append((union, min(self._count(each) for each, _ in viable), common))
        for index, (distinct, groups) in enumerate(self._problem.conditions):
            under = [(devices, count) for devices, count, constraints in needs if index in constraints]
            if len(under) > 1 and not distinct:
                self._spend(len(groups))
                if not any(_enough([(devices & group, count) for devices, count in under]) for group in groups):
                    return False
        return _enough([need[:2] for need in needs])

    def _likeness(self, device: int) -> Hashable:
        """Equal for devices that can stand in for each other in the rest of the search."""
        problem = self._problem
        options = [option for request in problem.requests for option in request.options]
        self._spend(1 + len(options) // 4)
        if any(each.constraints and each.matching >> device & 1 for each in self._everything):
            return device  # Its place in the order decides whether that request ends in a refusal or in an error.
        sets = [self._busy, *self._own]
        for option in options:
            sets += option.matching, option.barred, sum(1 << faulty for faulty, _ in option.faults)
        sets += [group for condition in problem.conditions for group in condition.groups]
        inside = [place for place, devices in enumerate(sets) if devices >> device & 1]
        takes = [option.takes[device] for option in options]
        groups = problem.compatibility and problem.compatibility[device]
        return tuple(inside), *takes, self._left.get(device), self._counters_taken(device), groups


def _enough(needs: list[tuple[int, int]]) -> bool:
    """Requests that can only draw on some set of devices must not outnumber it. Try each one's set, and the union."""
    union = 0
    for devices, _ in needs:
        union |= devices
    return all(
        sum(count for devices, count in needs if not devices & ~within) <= within.bit_count()
        for within in {union, *(devices for devices, _ in needs)}
    )
