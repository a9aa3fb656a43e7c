"""What the engine decides. The daemon carries these out; a simulation only records them."""

from collections.abc import Generator, Mapping
from contextlib import closing
from typing import TypeVar

from attrs import frozen

from predicates.model import releases
from predicates.model.pods import Pod
from predicates.rule import Withdrawal
from predicates.snapshot.reservations import Reservation
from scheduler.core.extenders.questions import Ask
from scheduler.core.findings import Candidate, Cause, Evidence, NoCandidate, NodeRefusals
from scheduler.core.messages import pod_message

T = TypeVar("T")

# Long work yields wherever its caller may let other tasks run, and returns its result.
Work = Generator[bool | None, None, T]
# Where it yields this, it may also be set aside, and find on its return that the cluster has changed.
MAY_SET_ASIDE = True

UNSCHEDULABLE = "Unschedulable"  # Autoscalers act on exactly this reason.
SCHEDULER_ERROR = "SchedulerError"
SCHEDULING_GATED = "SchedulingGated"


def finish(work: Work[T]) -> T:
    try:
        while True:
            next(work)
    except StopIteration as done:
        result: T = done.value
        return result


def in_one_go(work: Work[T]) -> Work[T]:
    """The same work, never set aside."""
    with closing(work):
        try:
            while True:
                next(work)
                yield None
        except StopIteration as done:
            result: T = done.value
            return result


@frozen(eq=False)
class Placement:
    """A pod that is assumed on a node."""

    pod: Pod
    node_name: str
    annotations: Mapping[str, str]
    warnings: tuple[str, ...]
    reservations: tuple[Reservation, ...]
    attempts: int
    queued_at: float


@frozen
class Bind:
    """A unit's pods. Every reservation is to be written before any pod is bound."""

    placements: tuple[Placement, ...]


@frozen
class Refuse:
    pod: Pod
    reason: str
    summary: str  # The message, without what preemption found.
    nominated_node: str = ""
    refusals: NodeRefusals | None = None  # Set if the pod was judged alone.
    preemption: Candidate | NoCandidate | None = None  # Set if it was tried for the pod alone.
    # Set when a node passes all of kube-scheduler's rules, so that an autoscaler will see no need to act.
    own_rule: str | None = None
    release: int = releases.DEFAULT  # Whose words the message has.
    remark: str = ""  # It ends the message.

    @property
    def message(self) -> str:
        message = pod_message(self.summary, self.preemption, self.release)
        return f"{message.rstrip()} {self.remark}" if self.remark else message


@frozen
class Evict:
    """It is needed for as long as room is held for the claimant."""

    claimant: Pod
    victims: tuple[Pod, ...]  # Most important first.
    cause: Cause
    is_whole: bool = False  # Once begun it is carried through, since the victims cannot run without one another.


Action = Bind | Refuse | Evict | Ask


@frozen
class Decision:
    """It names nodes and borrows nothing from the engine, so it stays true to its moment for as long as it is kept."""

    actions: tuple[Action, ...]
    unit_status: str | None = None  # For pods that start together: how far they got.
    evidence: Evidence | None = None  # Gathered only on request.
    withdrawals: tuple[Withdrawal, ...] = ()  # For pods that were refused.
    hold: str | None = None  # In a dry run: how held nodes bear on the pod, or how they could help it.
