"""Upstream's broken line from use to score, as RequestedToCapacityRatio and VolumeBinding take it."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from predicates.snapshot.arrays import Ints


def shape_table(points: Sequence[Mapping[str, int]]) -> Ints:
    """The score for each whole percentage of use."""
    corners = [(point.get("utilization", 0), point.get("score", 0) * 10) for point in points]
    table = np.full(101, corners[-1][1], np.int64)
    table[: corners[0][0] + 1] = corners[0][1]
    for (left, low), (right, high) in pairwise(corners):
        for use in range(left + 1, right + 1):
            table[use] = low + int((high - low) * (use - left) / (right - left))  # Go divides towards zero.
    return table
