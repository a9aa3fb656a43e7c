"""What the queue holds. A unit is the pods that are decided together, which is usually one."""

from collections import OrderedDict
from collections.abc import Hashable

from attrs import define, field

from predicates.model.pods import Pod
from scheduler.core.actions import Decision
from scheduler.core.findings import NoCandidate
from scheduler.core.work import Resumable

# The states of a unit. The first three are also its pods' label in the metrics.
ACTIVE, BACKOFF, UNSCHEDULABLE, TAKEN = "active", "backoff", "unschedulable", "taken"


@define(eq=False)
class Entry:
    """A pod of ours that is not bound yet."""

    pod: Pod  # The latest copy.
    queued_at: float
    arrival: int
    attempts: int = 0
    unit: "Unit | None" = None  # None while it is assumed.


@define(eq=False)
class Unit:
    key: Hashable  # A lone pod's is its UID.
    rank: tuple[int, float, int]  # Its best pod's: by priority, then by age.
    entries: dict[str, Entry] = field(factory=dict)
    state: str = TAKEN
    ticket: int = 0  # Heaps delete lazily: an item whose ticket is no longer the unit's is dead.
    attempts: int = 0
    failed_at: float = 0.0
    due_at: float = 0.0  # Its earliest timer, while it is unschedulable or backing off.
    urgent: bool = False  # It goes ahead of every priority.
    is_retry: bool = False  # It is active with no proof that it fits.
    attempted_at: int = 0  # By the queue's count of changes.
    set_aside: Resumable[Decision | None] | None = None  # Its unfinished attempt.
    denied_for: Hashable = None  # The grounds of the denial that its latest attempt was to remedy.
    admitted: int = 0  # How many of its pods its latest attempt was allowed to try.
    group: "UnschedulableGroup | None" = None
    disturbed: set[str] = field(factory=set)  # Its nominees whose nodes may no longer take them.
    outdated: NoCandidate | None = None  # A failed search that it is to repeat, and so may not share.

    @property
    def head(self) -> "Unit":
        """The unit itself, so that a unit and a group can be queued alike."""
        return self

    @property
    def first(self) -> Entry:
        """The entry of its first pod."""
        return next(iter(self.entries.values()))

    @property
    def pods(self) -> list[Pod]:
        return [entry.pod for entry in self.entries.values()]


@define(eq=False)
class UnschedulableGroup:
    """Unschedulable units that would get the same answer, so that one requeue check serves them all."""

    key: Hashable
    reasons: frozenset[str]
    checked_at: int = 0  # By the queue's count of changes.
    reads: int = 0  # The kinds of change that could help.
    wakes: int = 0  # Those of them after which it is checked at once, while it is settled.
    units: OrderedDict[Hashable, Unit] = field(factory=OrderedDict)
    failure: NoCandidate | None = None  # Of the latest search for victims, which its other units need not repeat.
    ticket: int = 0  # Not 0 while its check is due.
    worked_to: int = -1  # The row that an unfinished check has reached.

    @property
    def head(self) -> Unit:
        """The unit that stands for all."""
        return next(iter(self.units.values()))


def waiting_since(unit: Unit) -> float:
    """Return since when the unit has waited. It goes by its pods' creation, which a new leader knows too."""
    return min(entry.pod.created or entry.queued_at for entry in unit.entries.values())
