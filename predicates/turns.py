"""Webster's method: each replica of each target has a turn, and a total is split by taking the earliest turns.

The order does not depend on the total, so a larger total never takes a replica from anybody. The minimums come first,
in proportion to themselves. After them a target's k-th further replica has its turn at (2k - 1) / weight. Of equal
turns the heavier target's is first, and then a hash of the target and the workload decides.
"""

from collections.abc import Iterable
from hashlib import blake2b
from zlib import crc32

import numpy as np

from predicates.snapshot.arrays import Ints

UNLIMITED = 2**31 - 1  # No count is larger, so the product of two turns' terms fits 64 bits.


def name_hashes(names: Iterable[str]) -> Ints:
    return np.array([crc32(name.encode(errors="replace")) for name in names], np.int64)


class Turns:
    """Every array has an entry for each target."""

    def __init__(self, minimum: Ints, maximum: Ints, weight: Ints, hashes: Ints, tie_key: str) -> None:
        self.minimum, self.maximum, self.weight = minimum, maximum, weight
        self._further = np.where(weight > 0, maximum - minimum, 0)
        self._tie = np.empty(len(weight), np.int64)
        self._tie[np.lexsort((_mixed(hashes, tie_key), -weight))] = np.arange(len(weight))

    def shares(self, total: int, held: Ints, *, keep: bool = False, capacity: Ints | int = UNLIMITED) -> Ints:
        """Split `total`. Ties go to replicas that are `held` already, and with `keep` none of those moves."""
        nothing, ceiling = np.zeros_like(held), np.minimum(self.maximum, capacity)
        first = self._deal(total, self.minimum, nothing, np.minimum(self.minimum, ceiling), held)
        total, ceiling, held = total - int(first.sum()), ceiling - first, held - first
        kept = np.clip(held, 0, ceiling) if keep else nothing
        if total >= kept.sum():
            return first + self._deal(total, self.weight, kept, np.where(self.weight > 0, ceiling, kept), held)
        weighted = self._deal(total, self.weight, nothing, kept * (self.weight > 0), held)
        unweighted = self._deal(total - int(weighted.sum()), nothing + 1, nothing, kept * (self.weight == 0), held)
        return first + weighted + unweighted

    def next_of(self, targets: Ints, counts: Ints) -> int:
        """Which of these targets has the earliest turn after its count. Those with no weight come last, evenly."""
        held, minimum, weight = counts[targets], self.minimum[targets], self.weight[targets]
        if (among := held < minimum).any():
            weight = minimum
        else:
            held = held - minimum
            if not (among := weight > 0).any():
                among, weight = ~among, weight + 1
        turns, targets = (2 * held[among] + 1) / weight[among], targets[among]
        earliest = targets[turns == turns.min()]
        return int(earliest[self._tie[earliest].argmin()])

    def rank(self, target: int, position: int) -> int | None:
        """The smallest total that gives the target so many replicas, if any does."""
        further = position - int(self.minimum[target])
        if further <= 0:
            return self._turns_until(target, position, self.minimum, self.minimum)
        if further <= self._further[target]:
            return int(self.minimum.sum()) + self._turns_until(target, further, self.weight, self._further)
        return None

    def _turns_until(self, target: int, position: int, weight: Ints, limit: Ints) -> int:
        reach = ((2 * position - 1) * weight - (self._tie > self._tie[target])) // weight[target]
        return int(np.minimum((reach + 1) // 2, limit).sum())

    def _deal(self, total: int, weight: Ints, low: Ints, high: Ints, held: Ints) -> Ints:
        """Go from `low` towards `high` by the earliest turns, until the sum is `total`."""
        if total >= high.sum():
            return high
        if total <= low.sum():
            return low
        high = np.minimum(high, total)  # Or a target with no maximum would cost 25 halvings.
        # Halve the span that holds the last turn until few are left in it, so that a large total costs no more.
        early, late, few, many = 0.0, 2.0 * int(high.max()), low, high
        while many.sum() - few.sum() > len(weight) + 64:
            middle = (early + late) / 2
            counts = np.clip((middle * weight + 1) // 2, low, high).astype(np.int64)
            if counts.sum() <= total:
                early, few = middle, counts
            else:
                late, many = middle, counts
        few, many = np.maximum(few - 1, low), np.minimum(many + 1, high)  # Rounding may have misjudged one.
        lengths = many - few
        targets = np.repeat(np.arange(len(weight)), lengths)
        before = np.arange(len(targets)) + (many - lengths.cumsum())[targets]
        order = np.lexsort((self._tie[targets], before >= held[targets], (2 * before + 1) / weight[targets]))
        return few + np.bincount(targets[order[: total - int(few.sum())]], minlength=len(weight))


def _mixed(hashes: Ints, tie_key: str) -> Ints:
    """SplitMix64's finaliser, so that names and keys which differ in one letter get unrelated orders."""
    seed = int.from_bytes(blake2b(tie_key.encode(errors="replace"), digest_size=8).digest())
    mixed = hashes.astype(np.uint64) ^ np.uint64(seed)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return mixed.view(np.int64)
