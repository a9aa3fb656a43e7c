"""Which domain to ask an autoscaler to grow, for a gang that must be in one.

    the roomiest domain -> the next, up to eight -> any other, of the autoscaler's choice -> a new round

A domain is given up when the autoscaler says that it cannot grow it, or after a while. A later round first stays on the
roomiest domain, twice as long each time, because every domain that is tried may buy some nodes in vain.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Self

import orjson
from attrs import asdict, frozen

from predicates.evaluation.pipeline import Verdict
from scheduler.core.planning.bounds import nothing_requested, room

Domain = tuple[str, ...]  # The value of each label that the members must share.

PATIENCE_SECONDS = 900.0  # Cluster Autoscaler's default for a node to join.
_MOST_TRIED = 8
_MAX_DOUBLINGS = 4


@frozen
class Search:
    """How far a gang's search has got. Its placeholders carry this, so that a new leader goes on from there."""

    domain: Domain  # Empty for any that has not been tried.
    since: int
    tried: tuple[Domain, ...] = ()
    rounds: int = 0  # How many have ended.

    @classmethod
    def begin(cls, ranked: Sequence[Domain], now: float, tried: tuple[Domain, ...] = (), rounds: int = 0) -> Self:
        """Ask for the first of these domains that has not been tried, or else for any other."""
        untried = (each for each in ranked if each not in tried and len(tried) < _MOST_TRIED)
        return cls(next(untried, ()), int(now), tried, rounds)

    @classmethod
    def read(cls, text: str) -> Self | None:
        """Parse what `str` gave, or return None if somebody has changed it."""
        try:
            raw = orjson.loads(text)
            domain, *tried = (tuple(map(str, each)) for each in (raw["domain"], *raw["tried"]))
            return cls(domain, int(raw["since"]), tuple(filter(None, tried)), max(0, int(raw["rounds"])))
        except (ValueError, KeyError, TypeError):
            return None

    def __str__(self) -> str:
        return orjson.dumps(asdict(self)).decode()

    @property
    def is_backing_off(self) -> bool:
        """Whether it stays on its domain even if the autoscaler refuses that."""
        return self.rounds > 0 and not self.tried

    def advanced(self, ranked: Callable[[], Sequence[Domain]], now: float, *, is_refused: bool) -> "Search":
        """Return the search as it should be now: the same, or on its next domain."""
        doublings = min(self.rounds - 1, _MAX_DOUBLINGS) if self.is_backing_off else 0
        if now < self.since + PATIENCE_SECONDS * 2**doublings and (self.is_backing_off or not is_refused):
            return self
        if self.domain:
            return Search.begin(ranked(), now, (*self.tried, self.domain), self.rounds)
        return Search.begin(ranked(), now, (), self.rounds + 1)


def roomiest_first(verdict: Verdict, keys: Sequence[str]) -> list[Domain]:
    """Rank the domains by how many such pods they have room for, and then by how many they could hold if empty."""
    totals: dict[Domain, list[int]] = defaultdict(lambda: [0, 0])
    now, if_empty = room(verdict).tolist(), room(verdict, nothing_requested).tolist()
    for node, free, whole in zip(verdict.cluster.nodes, now, if_empty, strict=True):
        if all(key in node.labels for key in keys):
            total = totals[tuple(node.labels[key] for key in keys)]
            total[0] -= free
            total[1] -= whole
    return sorted(totals, key=lambda domain: (totals[domain], domain))
