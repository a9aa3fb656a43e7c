"""What the goals share while they look for repairs."""

from collections.abc import Container, Hashable
from contextlib import ExitStack

from attrs import define, field

from predicates.snapshot.arrays import Mask
from scheduler.core.actions import Work
from scheduler.core.engine import Engine
from scheduler.core.parts import Parts
from scheduler.core.rebalance.attempts import Attempt
from scheduler.core.rebalance.backlog import Backlog
from scheduler.core.rebalance.eligibility import Eligibility
from scheduler.core.rebalance.plans import Repair, Unmended


@define
class Round:
    """One look at every finding. A goal may be set aside only between attempts, and stops once the round is over."""

    engine: Engine
    parts: Parts
    eligibility: Eligibility
    backlog: Backlog
    kept: ExitStack | None  # Repairs stay in the snapshot until this closes. Without it the first ends the round.
    moves_left: int
    resting: Container[Hashable] = ()  # As for `Planner.next_repair`.
    repairs: list[Repair] = field(factory=list)
    unmended: list[Unmended] = field(factory=list)

    @property
    def is_over(self) -> bool:
        return self.moves_left <= 0

    def accept(self, attempt: Attempt, repair: Repair) -> Work[None]:
        if repair.moves:
            self.repairs.append(repair)
            self.moves_left = 0 if self.kept is None else self.moves_left - len(repair.moves)
        if self.kept is not None:
            self.backlog.keep(attempt, repair.gains)
            yield from self.backlog.start_on({move.pod.node_name for move in repair.moves})

    def unemptied(self) -> Mask:
        """Only a quorum or a split may use a node that has been emptied."""
        return ~self.parts.state.cluster.emptied_rows()


def objections(found: dict[str, list[str]]) -> str:
    """Given the names of pods by what stands in their way."""
    named = [
        f"{names[0]} {why}" + (f" (and {len(names) - 1} more)" if names[1:] else "") for why, names in found.items()
    ]
    return "; ".join(named[:3])
