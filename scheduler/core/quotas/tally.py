"""Sums of what pods are charged, where some charges are shared between pods."""

from collections import ChainMap
from collections.abc import Hashable, Iterable, Mapping, MutableMapping
from typing import NamedTuple

from predicates.model.sharing import NONE, FrozenMap

Amounts = Mapping[str, int]


class Charge(NamedTuple):
    """The charges of one key come to the sum of their amounts, but to no less than the floor.

    A gang's floor is its PodGroup's `minResources`. A device claim is all floor, so its pods pay for it once.
    """

    amounts: FrozenMap[int]
    key: Hashable = None
    floor: FrozenMap[int] = NONE


class _Shared(NamedTuple):
    charges: int = 0
    amounts: Amounts = NONE
    floor: Amounts = NONE


_UNSHARED = _Shared()


class Tally:
    def __init__(self) -> None:
        self.amounts: dict[str, int] = {}
        self._shared: dict[Hashable, _Shared] = {}

    def add(self, charges: Iterable[Charge], step: int) -> None:
        total = self.amounts
        for charge in charges:
            if charge.key is None:
                for name, amount in charge.amounts.items():
                    total[name] = total.get(name, 0) + step * amount
            elif not _share(total, self._shared, charge, step):
                del self._shared[charge.key]

    def after(self, added: Iterable[Charge], removed: Iterable[Charge] = ()) -> dict[str, int]:
        """What the amounts would be."""
        amounts, shared = self.amounts.copy(), None
        for step, charges in ((1, added), (-1, removed)):
            for charge in charges:
                if charge.key is None:
                    add(amounts, charge.amounts, step)
                else:
                    shared = ChainMap({}, self._shared) if shared is None else shared
                    _share(amounts, shared, charge, step)
        return amounts


def add(total: dict[str, int], amounts: Amounts, step: int = 1) -> None:
    for name, amount in amounts.items():
        total[name] = total.get(name, 0) + step * amount


def _share(total: dict[str, int], shared: MutableMapping[Hashable, _Shared], charge: Charge, step: int) -> int:
    """Return how many charges then have that key."""
    old = shared.get(charge.key, _UNSHARED)
    add(amounts := dict(old.amounts), charge.amounts, step)
    new = shared[charge.key] = _Shared(old.charges + step, amounts, charge.floor if step > 0 else old.floor)
    for sign, (count, summed, floor) in ((-1, old), (1, new)):
        if count:
            add(total, {name: max(summed.get(name, 0), floor.get(name, 0)) for name in (*summed, *floor)}, sign)
    return new.charges
