"""Which pods a claimant may evict at all, and which of them cost least. Guards then protect some of them."""

import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING

from attrs import Factory, frozen

from predicates.model.pods import Pod
from predicates.snapshot.cluster import Snapshot
from scheduler.core.findings import Cause, Protection
from scheduler.core.messages import by_priority
from scheduler.core.queue.needs import Need

if TYPE_CHECKING:
    from scheduler.core.eviction.victims import VictimJudge

# Sorts the pods that are most worth keeping first: by a rank that the rules fix, and then by the work that they lose.
Importance = Callable[[Pod], tuple[tuple[float, ...], tuple[float, ...]]]


@frozen
class Marks:
    """What the engine knows of placed pods as victims, beyond what the pods say."""

    being_evicted: set[str] = Factory(set)  # UIDs, from the decision to evict them until they are gone.
    overdue: set[str] = Factory(set)  # Those that should have gone by now, so that nobody counts on their room.
    broken: dict[str, int] = Factory(dict)  # The priorities of the members of the gangs that give way, by UID.


class VictimPolicy:
    """kube-scheduler's: a victim has a lower priority. Nothing else in the core ranks victims."""

    def key(self, claimant: Pod) -> Hashable:
        """Return a value that is equal for claimants that may evict the same pods, at the same cost."""
        return claimant.priority

    def widened(self, claimant: Pod) -> tuple[Hashable, Callable[[Pod], bool]]:
        """Return a key that many claimants may share, and a test for the pods to count beside this one's victims.

        Those pods and its own potential victims must together be the same for every claimant with that key.
        """
        return self.key(claimant), lambda pod: False

    def price_key(self, claimant: Pod) -> Hashable:
        """Return a value that is equal for claimants to which the same victims cost about the same."""
        return self.key(claimant)

    def has_victims(self, claimant: Pod, cluster: Snapshot) -> bool:
        """Return False only if no pod anywhere may be the claimant's victim."""
        return cluster.pods.any_below(claimant.priority)

    def may_evict(self, claimant: Pod, pod: Pod) -> bool:
        """Return whether the pod may be among the claimant's victims."""
        return pod.priority < claimant.priority

    def allows(self, claimant: Pod, victims: Collection[Pod]) -> bool:
        """Return whether these potential victims of a unit may all go together."""
        return True

    def further_victims(self, claimant: Pod, victims: Collection[Pod], judge: "VictimJudge") -> list[Pod] | None:
        """Return the pods of the claimant's own team that must go too before these may, or None if none would do."""
        return None

    def is_own(self, claimant: Pod, pod: Pod) -> bool:
        """Return whether the pod is in the claimant's own team."""
        return pod.namespace == claimant.namespace

    def may_move(self, claimant: Pod, pods: Collection[Pod]) -> bool:
        """Return whether these pods may be restarted elsewhere so that the claimant can start."""
        return all(pod.priority <= claimant.priority for pod in pods)

    def is_free(self, pod: Pod) -> bool:
        """Return whether choosing the pod costs nothing, since it is leaving anyway."""
        return False

    def importance(self, claimant: Pod) -> Importance:
        """Return the key by which to sort potential victims: by priority, then by how long they have run."""
        return _importance

    def cost(self, claimant: Pod, victims: Sequence[Pod], penalty: int) -> tuple[float, ...]:
        """Price victims that are given most important first. `penalty` is for breaking gangs, and lower is better."""
        total = sum(pod.priority + 2**31 for pod in victims)  # Shifted, so that more victims never cost less.
        return victims[0].priority, penalty, total, len(victims), -start_time(victims[0])

    def cause(self, claimant: Pod, victim: Pod) -> Cause:
        """Say by what right the claimant evicts this victim."""
        return by_priority(claimant)

    def remark(self, claimant: Pod) -> str:
        """Return what else a pod that neither fits nor finds victims should be told."""
        return ""

    def protection(self, claimant: Pod, victims: Collection[Pod]) -> Protection:
        """Return which higher priorities must leave the claimant these victims' room."""
        return Protection.NONE

    def outranks(self, pod: Pod, waiting: Pod) -> bool:
        """Return whether the pod may use the nodes that are held for one that has waited long."""
        return pod.priority > waiting.priority

    def reach(self, claimant: Pod) -> int:
        """Return a priority below which lies every pod that the claimant may evict, or whose held room it may use."""
        return claimant.priority

    def needs(self, claimant: Pod) -> tuple[Need, ...]:
        """Return the room, besides that on nodes, with which the claimant would have further rights."""
        return ()


LOWER_PRIORITY = VictimPolicy()


def start_time(pod: Pod) -> float:
    """Return when the pod started. One that has yet to counts as the newest."""
    return math.inf if pod.started is None else pod.started


def _importance(pod: Pod) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return a sort key that puts higher priorities, and then older pods, first."""
    return (-pod.priority,), (start_time(pod),)


def gives_way(broken: Mapping[str, int], claimant: Pod, pod: Pod) -> bool:
    """Return whether the pod is in a broken gang of no higher priority than the claimant's."""
    return pod.uid in broken and pod.priority <= claimant.priority
