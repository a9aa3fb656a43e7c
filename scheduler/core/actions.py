"""What the engine decides. The daemon carries these out; a simulation only records them."""

from collections.abc import Generator, Mapping
from typing import TypeVar

from attrs import field, frozen

from predicates.evaluation.pipeline import Verdict
from predicates.model.pods import Pod
from predicates.snapshot.storage import Promise

T = TypeVar("T")

# Long work yields None wherever its caller may let other tasks run, and returns its result.
Work = Generator[None, None, T]

UNSCHEDULABLE = "Unschedulable"  # Autoscalers act on exactly this reason.
SCHEDULER_ERROR = "SchedulerError"


def finish(work: Work[T]) -> T:
    try:
        while True:
            next(work)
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
    promises: tuple[Promise, ...]
    attempts: int
    queued_at: float
    verdict: Verdict = field(repr=False)


@frozen
class Bind:
    """One pod, or a gang: every volume is to be bound before any pod is."""

    placements: tuple[Placement, ...]


@frozen
class Refuse:
    pod: Pod
    reason: str
    message: str
    nominated_node: str = ""
    # Set when a node passes all of kube-scheduler's rules, so that an autoscaler will see no need to act.
    own_rule: str | None = None
    tried_preemption: bool = False


@frozen
class Evict:
    preemptor: Pod
    victims: tuple[Pod, ...]


Action = Bind | Refuse | Evict
