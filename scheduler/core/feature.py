"""The one way in which a feature joins the engine. `features.py` lists those that every engine has."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Final, Literal

from attrs import frozen

from predicates.evaluation.results import Stage
from predicates.kinds import Kind
from predicates.model.pods import Pod
from predicates.snapshot.arrays import Mask
from predicates.snapshot.stores import Key
from scheduler.core.actions import Ask, Decision, Evict, Placement
from scheduler.core.eviction.guards import Guard, VictimSearch
from scheduler.core.eviction.policy import VictimPolicy
from scheduler.core.gang_index import GangIndex
from scheduler.core.inputs import Answer, Nodes
from scheduler.core.planning.plan import UnitPlan
from scheduler.core.queue.backlog import Wait
from scheduler.core.queue.turns import Order
from scheduler.core.queue.units import Unit, UnschedulableGroup
from scheduler.core.work import T, Work

PodState = Literal["pending", "placed", "succeeded"]
PENDING: Final = "pending"  # Only our own pods are followed while they are pending.
PLACED: Final = "placed"
SUCCEEDED: Final = "succeeded"

ASK_AGAIN_SECONDS = 30.0  # No watch shows when an extender's answer about a gang would change.

# Given a way to plan a unit, it returns the plan after whose evictions the unit would no longer be denied.
Remedy = Callable[[Callable[[list[Pod]], Work[UnitPlan]]], Work[UnitPlan]]


@frozen
class Denial:
    """Why a unit may not start, although there may be room."""

    reason: str  # Of its pods' condition. It is never Unschedulable, which makes an autoscaler buy nodes.
    message: str
    reads: int  # The kinds of change that could lift it.
    key: Hashable  # Equal for units whose denials are lifted together.
    remedy: Remedy | None = None
    grounds: Hashable = None  # A remedy that was set aside goes on only if these are still the same.
    keeps_room: bool = False  # It will be lifted by itself, so the unit keeps its nominations.
    wait: Wait | None = None  # If only room under a limit would lift it.


class Decider:
    """Decides one sort of unit."""

    def unit_key(self, pod: Pod) -> Hashable | None:
        """Return the unit that the pod belongs to now, or None if it is not of this sort."""
        raise NotImplementedError

    def decide(self, unit: Unit) -> Work[Decision | None]:
        """Attempt to start the unit. Each of its pods must end up assumed, or back in the queue."""
        raise NotImplementedError

    def check(self, group: UnschedulableGroup) -> Work[None]:
        """Check after a change whether the group's units should be tried again. This is never set aside."""
        raise NotImplementedError

    def plan(self, pods: list[Pod], *, may_preempt: bool = True) -> Work[UnitPlan]:
        """Work out what `decide` would do with these pods of a unit, and change nothing."""
        raise NotImplementedError

    def fits(self, pods: list[Pod]) -> Work[bool]:
        """Return whether these pods of a unit could start now, with nobody evicted."""
        return (yield from self.plan(pods, may_preempt=False)).starts_now

    def remedy(self, unit: Unit, remedy: Remedy) -> Work[UnitPlan | Decision | None]:
        """Return a plan on which to evict for a denied unit, the questions to ask first, or None if it must wait."""
        return (yield from remedy(self.plan))


class Feature:
    """A part of the engine that can be left out. It overrides what it needs, and pays nothing for the rest.

    It hears of real changes only, and never of a trial's.
    """

    decider: Decider | None = None
    order: Order | None = None
    victim_policy: VictimPolicy | None = None
    gang_index: GangIndex | None = None
    stage: Stage | None = None  # A filter that it adds to every profile.

    def pod_changed(self, pod: Pod, state: PodState) -> None:
        """Take note of a new or changed pod."""

    def pod_removed(self, uid: str) -> None:
        """Take note that a pod has gone. One that was placed is still in the snapshot."""

    def known_pods(self) -> Iterable[str]:
        """Return the UIDs in its own records, so that a relist can remove those that have gone."""
        return ()

    def bind_failed(self, placement: Placement) -> None:
        """Take note that an assumed pod is back in the queue."""

    def object_changed(self, kind: Kind, key: Key) -> None:
        """Take note of a change to anything but a pod."""

    def nomination_changed(self, uid: str) -> None:
        """Take note that a pod's nomination has changed, or that it has become or ceased to be a victim."""

    def answered(self, answer: Answer) -> None:
        """Take an extender's answer."""

    def before_deciding(self) -> None:
        """Catch up with noted changes, before a dry run or a step that follows `wake_at` or `is_behind`."""

    def owed_evictions(self) -> list[Evict]:
        """Return evictions that serve no waiting unit. This is asked once a time given to `wake_at` has come."""
        return []

    def admit(self, pods: list[Pod]) -> Denial | list[Pod]:
        """Deny a unit, or return those of its pods that are to be tried together."""
        return pods

    def denied(self, unit: Unit, denial: Denial) -> None:
        """Take note that a unit has been denied, and now waits."""

    def choose_nodes(self, pods: list[Pod], decider: Decider, work: Work[T], unit: Unit | None) -> Work[T]:
        """Wrap an admission and all that follows it, to keep the pods to some nodes. `unit` is None in a dry run."""
        return work

    def nodes_like(self, pod: Pod) -> Mask | None:
        """Return the only nodes to which a placed pod may be moved, or None for any."""
        return None

    def guard(self, search: VictimSearch) -> Guard:
        """Make the guard that protects some pods from one search for victims."""
        raise NotImplementedError

    def attempt(self, unit: Unit, work: Work[Decision | None]) -> Work[Decision | None]:
        """Wrap the attempt of a unit that was admitted. `work` has not begun."""
        return work

    def explain(self, pod: Pod, plan: UnitPlan, decision: Decision, *, in_full: bool) -> Work[Decision]:
        """Add to a dry run's decision. With `in_full`, the answer is worth further work."""
        raise NotImplementedError

    def after_step(self) -> None:
        """Act on the outcome of the step that has just ended."""

    def tidy(self) -> None:
        """Let go of what is kept for things that have gone. A standby takes no step, so only this is sure to come."""

    def extender_of(self, pod: Pod) -> str | None:
        """Return the URL of an extender that has a say in the pod's node, and that no trial can ask."""
        return None

    def allowed_nodes(self, unit: Unit) -> Mapping[str, Nodes]:
        """Return by UID what extenders have lately said of a gang's members. Each may go only where it was passed."""
        return {}

    def questions(self, unit: Unit, pods: list[Pod]) -> list[Ask]:
        """Return what must be asked before these members start or evict. Their unit is made active by the answers."""
        return []

    def waiting(self) -> Mapping[str, int]:
        """Count the pods that it keeps out of the queue, by the name that the metrics give them."""
        return {}


class Features(dict[Callable[..., object], list[Feature]]):
    """For each method of `Feature`, the engine's features that override it, in the order in which they joined."""

    def __init__(self) -> None:
        self.all: tuple[Feature, ...] = ()

    def __missing__(self, method: Callable[..., object]) -> list[Feature]:
        return self.setdefault(
            method, [each for each in self.all if getattr(type(each), method.__name__) is not method]
        )

    def replace(self, features: Iterable[Feature]) -> None:
        """Make these the engine's features."""
        self.all = tuple(features)
        self.clear()
