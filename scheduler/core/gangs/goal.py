"""What a search is to achieve, and what it found."""

from collections import Counter
from collections.abc import Iterable, Mapping

from attrs import define, field, frozen

from predicates.model.pods import Pod
from predicates.model.sharing import NONE
from predicates.rule import Withdrawal
from scheduler.core.actions import Evict
from scheduler.core.gangs.needs import task_of
from scheduler.core.gangs.topology import NO_TOPOLOGY, Topology


@frozen
class Goal:
    pods: list[Pod]  # All are pending.
    needed: int  # How many of them must be placed.
    tasks: Mapping[str, int] = NONE  # How many must be placed of each task.
    topology: Topology = NO_TOPOLOGY
    anchors: tuple[str, ...] = ()  # The node of each member that is bound already.

    def is_met_by(self, pods: Iterable[Pod]) -> bool:
        placed = Counter(map(task_of, pods))
        return placed.total() >= self.needed and all(placed[task] >= least for task, least in self.tasks.items())


@define(eq=False)
class GangPlan:
    assignments: list[tuple[Pod, str]] = field(factory=list)  # Each member that has a place, and its node.
    evictions: list[Evict] = field(factory=list)
    complete: bool = False
    waits: bool = False  # It needs victims to go, which may be those of an earlier plan.
    is_outdated: bool = False  # It was complete, but the cluster changed while the search was set aside.
    # The rest tells of the best attempt with nobody evicted.
    fitting: int = 0
    obstacle: str = ""  # What stopped the first member that did not fit.
    shortfall: str = ""  # The same in the job's terms.
    is_passing: bool = False  # That will pass in a moment, as when its claim has yet to be created.
    failure: Exception | None = None  # Set if that was a rule that raised.
    withdrawals: dict[str, Withdrawal] = field(factory=dict)  # By pod UID.
    reads: int = 0
    looks: int = 0  # A measure of what the search cost.
    changes_at: float | None = None
