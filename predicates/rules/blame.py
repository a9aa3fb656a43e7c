"""For filters in which a node reports only the first check that it fails."""

from predicates.rule import Reason
from predicates.snapshot.arrays import Mask


def refuse(refusals: dict[Reason, Mask], reason: Reason, mask: Mask) -> None:
    """Give `reason` to those of these nodes that have none yet."""
    for earlier in refusals.values():
        mask = mask & ~earlier
    refusals[reason] = refusals[reason] | mask if reason in refusals else mask
