"""From claims' specs and a node's pools to a search, and back. One `Allocator` serves all pods with equal specs."""

from collections.abc import Callable
from typing import NamedTuple

from predicates.devices.search import Amounts, Condition, Fault, Option, Outcome, Problem, Request, Search
from predicates.devices.selection import Answer, Budget, SelectorError, TooCostly, keep, select
from predicates.model.device_claims import ClaimSpec, Constraint, DeviceRequest
from predicates.model.devices import Device, DeviceClass, Scalar, unqualified
from predicates.model.releases import Since
from predicates.model.sharing import remembered
from predicates.snapshot.device_pools import Counter, CounterSet, Inventory, Pool
from predicates.snapshot.devices import Use

_MAX_SEARCH_STEPS = 10_000  # On one node, beyond what the number of its devices allows.
_MAX_OUTCOMES = 16_384

_TOO_COSTLY = Fault(None, "the pod's device selectors cost too much to evaluate on every device; simplify them")


class Candidates(NamedTuple):
    """A problem on one node, and the devices that its numbers stand for."""

    problem: Problem
    devices: tuple[Device | None, ...]
    ids: tuple[str, ...]
    left_out: str  # Why one of them is left out, if any is.


class _Slot(NamedTuple):
    """A device that some request may take, a device that only draws on the same counter sets, or an invalid pool."""

    pool: Pool
    id: str
    device: Device | None = None
    answers: tuple[Answer, ...] = ()  # By alternative, through all requests.


def amounts(request: DeviceRequest, device: Device) -> Amounts | None:
    """How much of each capacity the request would take. None if the device could not serve it even when idle."""
    asked = {unqualified(name, device.driver): amount for name, amount in request.capacity}
    taken = [capacity.consumed_by(asked.pop(name, None)) for name, capacity in device.capacity.items()]
    return None if asked or None in taken else tuple([amount or 0 for amount in taken])


class Allocator:
    def __init__(self, specs: tuple[ClaimSpec, ...], classes: tuple[DeviceClass, ...], release: int) -> None:
        self.specs, self.classes, self._release = specs, {each.name: each for each in classes}, release
        self.requests = [(claim, options) for claim, spec in enumerate(specs) for options in spec.requests]
        self._selecting, self._searching = Budget(), Budget()
        self._options = [(claim, option) for claim, options in self.requests for option in options]
        self._constraints = [(claim, each) for claim, spec in enumerate(specs) for each in spec.constraints]
        self._fault = next((Fault(at, spec.unsupported) for at, spec in enumerate(specs) if spec.unsupported), None)
        self._problems: dict[Problem, Problem] = {}
        self._fits_idle: dict[Problem, bool] = {}
        self._outcomes: dict[tuple[Problem, tuple[Use, ...]], Outcome] = {}

    @property
    def steps_spent(self) -> int:
        return self._selecting.spent + self._searching.spent

    def candidates(self, inventory: Inventory) -> Candidates | Fault:
        found: Candidates | Fault | None = self._fault or inventory.memo.get(self)
        if found is None:
            try:
                found = keep(inventory.memo, self, self._gather(inventory))
            except TooCostly:
                found = self._fault = _TOO_COSTLY
        return found

    def solve(self, candidates: Candidates, use_of: Callable[[str], Use]) -> Outcome:
        key = candidates.problem, tuple(map(use_of, candidates.ids))
        if (outcome := self._outcomes.get(key)) is None:
            size = len(candidates.ids)
            self._searching.earn(100 + 5 * size)
            search = Search(*key, min(self._searching.left, _most_steps(candidates)))
            if len(self._outcomes) * (8 + size) >= 16 * _MAX_OUTCOMES:
                self._outcomes.clear()
            outcome = self._outcomes[key] = search.run()
            self._searching.spend(min(search.steps + 3, self._searching.left))
        return outcome

    def fits_when_idle(self, candidates: Candidates) -> bool:
        if (fits := self._fits_idle.get(candidates.problem)) is None:
            fits = self._fits_idle[candidates.problem] = isinstance(self.solve(candidates, lambda _: None), tuple)
        return fits

    def _gather(self, inventory: Inventory) -> Candidates | Fault:
        answers: dict[Pool, list[tuple[Answer, ...]]] = {}
        everything = next(((claim, each) for claim, each in self._options if each.count is None), None)
        for pool in inventory.pools:
            if everything and (pool.incomplete or pool.invalid):
                claim, state = everything[0], "being updated" if pool.incomplete else "invalid"
                asks = f"request {everything[1].name.rpartition('/')[2]}: asks for all devices"
                text = f", {asks}, but resource pool {pool.id} is currently {state}"
                return Fault(claim, text, of_node=self._release >= Since.BROKEN_POOL_REFUSES_NODE)
            if self._release < Since.BROKEN_POOLS_ARE_SKIPPED or not (pool.incomplete or pool.invalid):
                each = [
                    select(pool, self.classes[one.class_name], one.selectors, self._selecting)
                    for _, one in self._options
                ]
                if pool.invalid or any(map(any, each)):
                    answers[pool] = each
        if len(answers) != 1:
            return self._state(answers)
        (pool,) = answers
        # If it serves many nodes it may be large, so they share one copy.
        shared: Candidates = pool.memo.get(self) or keep(pool.memo, self, self._state(answers))
        return shared

    def _state(self, answers: dict[Pool, list[tuple[Answer, ...]]]) -> Candidates:
        slots = [slot for pool, each in answers.items() for slot in _slots(pool, each)]
        self._selecting.spent += 4 + len(slots) * len(self._options)
        numbers: dict[tuple[Pool, Counter], int] = {}
        counters = [
            tuple([(numbers.setdefault((slot.pool, counter), len(numbers)), amount) for counter, amount in taken])
            for slot in slots
            for taken in [slot.pool.counters.get(slot.id, ())]
        ]
        options = iter([self._option(place, slots) for place in range(len(self._options))])
        requests = [Request(claim, tuple([next(options) for _ in each])) for claim, each in self.requests]
        ids = tuple([slot.id for slot in slots])
        names_devices = any(each.count_ is None and each.constraints for _, options in requests for each in options)
        problem = Problem(
            tuple(requests),
            tuple([_condition(constraint, slots) for _, constraint in self._constraints]),
            tuple(
                [
                    tuple([(name, each.total) for name, each in device.capacity.items()])
                    if device and device.shareable
                    else None
                    for _, _, device, _ in slots
                ]
            ),
            tuple(counters),
            # A counter that no slice defines has nothing to give.
            tuple([pool.limits.get(counter, 0) for pool, counter in numbers]),
            ids if names_devices else (),
            _groups(slots),
        )
        devices = tuple([slot.device for slot in slots])
        left_out = next((device.left_out for device in devices if device and device.left_out), "")
        return Candidates(self._problems.setdefault(problem, problem), devices, ids, left_out)

    def _option(self, place: int, slots: list[_Slot]) -> Option:
        claim, request = self._options[place]
        matching = tainted = too_small = 0
        takes: list[Amounts | None] = [None] * len(slots)
        faults = []
        for number, (pool, _, device, answers) in enumerate(slots):
            if pool.invalid:
                faults.append((number, Fault(None, f"pool {pool.id.partition('/')[2]} is invalid: {pool.invalid}")))
            elif device is None:
                continue
            elif isinstance(answer := answers[place], SelectorError):
                of_class = Fault(None, f"class {request.class_name}: {answer.text}")
                faults.append((number, of_class if answer.in_class else Fault(claim, f": {answer.text}")))
            elif answer and self._knows_names(request, device) and (taken := amounts(request, device)) is not None:
                matching |= 1 << number
                takes[number] = taken if device.shareable else None
                if device.left_out or (device.taints and request.tolerations.barred_by(device.taints)):
                    tainted |= 1 << number
            elif answer:
                too_small |= 1 << number
        constraints = [
            number
            for number, (owner, constraint) in enumerate(self._constraints)
            if owner == claim and request.is_among(constraint.requests)
        ]
        return Option(
            request.name,
            request.count,
            request.admin,
            matching,
            tainted,
            tuple(takes),
            tuple(constraints),
            tuple(faults),
            too_small,
        )

    def _knows_names(self, request: DeviceRequest, device: Device) -> bool:
        """Before 1.38, a request must spell each capacity as the device publishes it."""
        if not request.capacity or self._release >= Since.CAPACITY_NAMES_ARE_QUALIFIED:
            return True
        return {name for name, _ in request.capacity} <= {each.name for each in device.capacity.values()}


allocator_for = remembered(Allocator)


def _most_steps(candidates: Candidates) -> int:
    return _MAX_SEARCH_STEPS + 50 * len(candidates.ids)


def fresh_search(candidates: Candidates, use_of: Callable[[str], Use], avoid: int = 0) -> Search:
    """One with all the steps that a node may have, so that it finds whatever `solve` once did."""
    return Search(candidates.problem, list(map(use_of, candidates.ids)), _most_steps(candidates), avoid)


def _slots(pool: Pool, answers: list[tuple[Answer, ...]]) -> list[_Slot]:
    if pool.invalid:
        return [_Slot(pool, "")]
    by_device = zip(pool.devices, zip(*answers, strict=True), strict=True)
    slots = [_Slot(pool, device.id, device, each) for device, each in by_device if any(each)]
    if pool.counters:
        ids = {slot.id for slot in slots}
        drawn_on = {counter[:2] for each in ids for counter, _ in pool.counters.get(each, ())}
        slots += [
            _Slot(pool, other)
            for other, taken in pool.counters.items()
            if other not in ids and any(counter[:2] in drawn_on for counter, _ in taken)
        ]
    return slots


def _groups(slots: list[_Slot]) -> tuple[tuple[tuple[int, frozenset[str]], ...], ...]:
    if not any(slot.pool.groups for slot in slots):
        return ()
    numbers: dict[tuple[Pool, CounterSet], int] = {}
    return tuple(
        tuple([(numbers.setdefault((pool, each), len(numbers)), names) for each, names in pool.groups.get(name, ())])
        for pool, name, _, _ in slots
    )


def _condition(constraint: Constraint, slots: list[_Slot]) -> Condition:
    groups: dict[tuple[str, Scalar], int] = {}
    for number, slot in enumerate(slots):
        if slot.device and (attribute := slot.device.attributes.get(constraint.attribute)):
            kind, given = attribute
            for value in given if isinstance(given, tuple) else (given,):
                groups[kind, value] = groups.get((kind, value), 0) | 1 << number
    return Condition(constraint.distinct, tuple(groups.values()))
