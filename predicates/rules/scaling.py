"""Upstream's `DefaultNormalizeScore`."""

from predicates.rule import MAX_SCORE
from predicates.snapshot.arrays import Ints


def share_of_highest(scores: Ints) -> Ints:
    highest = int(scores[scores.argmax()])
    return scores * MAX_SCORE // highest if highest else scores
