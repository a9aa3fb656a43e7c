"""Which pods a preemptor may not evict, and which it should spare if it can."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from predicates.groups.peers import Group, group_of, members, policy_of
from predicates.model.pods import Pod
from predicates.snapshot.cluster import Snapshot
from predicates.snapshot.pods import PodQuery
from scheduler.core.gangs.membership import Gang, Gangs


class Protection:
    """Answers for one preemptor, on the cluster as it stands. Ask outside a what-if."""

    def __init__(
        self, preemptor: Pod, cluster: Snapshot, gangs: Gangs, leaving: Collection[str], earlier: Iterable[Pod] = ()
    ) -> None:
        """`leaving` are UIDs of victims not yet gone; `earlier` are victims of the same gang's trial."""
        self._cluster, self._gangs, self._being_evicted = cluster, gangs, leaving
        group = group_of(preemptor, cluster)
        self.peers = group.peers if isinstance(group, Group) else None
        self._own_gang = gangs.of(preemptor.uid)
        self._quorums: dict[PodQuery, tuple[set[str], set[str], int]] = {}
        self._spent: Counter[tuple[str, str]] = Counter()
        self._gang_losses: Counter[Gang] = Counter()
        for pod in earlier:
            self._spend(pod, self._spent)
            if gang := gangs.of(pod.uid):
                self._gang_losses[gang] += 1

    def is_unguarded(self, pod: Pod) -> bool:
        """Whether this pod's worth as a victim is independent of other nodes and of who preempts."""
        return not (
            self._gangs.of(pod.uid)
            or self._is_peer(pod)
            or group_of(pod, self._cluster)
            or self._cluster.budgets.selecting(pod.namespace, pod.labels)
        )

    def evictable(self, pods: list[Pod]) -> list[Pod]:
        """Of pods given most important first, those that may all go together."""
        lost: Counter[PodQuery] = Counter()
        allowed = [pod for pod in reversed(pods) if not self._is_peer(pod) and self._quorum_survives(pod, lost)]
        return allowed[::-1]

    def choices(self, pods: list[Pod]) -> Iterator[list[Pod]]:
        """`evictable`, then the same with each member that it spared going in place of a less important one.

        A quorum that can lose one of two members on a node may lose either, and only one of them may make room.
        """
        first = self.evictable(pods)
        yield first
        taken = {pod.uid for pod in first}
        for spared in [pod for pod in reversed(pods) if pod.uid not in taken]:
            instead = {pod.uid for pod in self.evictable([*(pod for pod in pods if pod is not spared), spared])}
            if spared.uid in instead:
                yield [pod for pod in pods if pod.uid in instead]

    def over_budget(self, pods: list[Pod]) -> set[str]:
        """The UIDs that a disruption budget no longer covers, once those before them have used it up."""
        spent = self._spent.copy()
        return {pod.uid for pod in pods if self._spend(pod, spent)}

    def gangs_broken(self, victims: Iterable[Pod]) -> set[Gang]:
        """The running gangs that would fall below their size."""
        losses = Counter(
            gang for pod in victims if pod.uid not in self._being_evicted and (gang := self._gangs.of(pod.uid))
        )
        return {
            gang
            for gang, lost in losses.items()
            if isinstance(size := gang.size(self._cluster), int)
            and gang.started - self._gang_losses[gang] >= size > gang.started - self._gang_losses[gang] - lost
        }

    def _is_peer(self, pod: Pod) -> bool:
        if self._own_gang and self._gangs.of(pod.uid) is self._own_gang:
            return True
        return self.peers is not None and self.peers.selects_pod(pod)

    def _quorum_survives(self, pod: Pod, lost: Counter[PodQuery]) -> bool:
        if policy_of(pod) != "quorum" or pod.terminating or pod.uid in self._being_evicted:
            return True
        group = group_of(pod, self._cluster)
        if not isinstance(group, Group) or group.replicas is None:
            # A majority of those that are left would shrink with each eviction, so a group of unknown size loses none.
            return group is None
        if group.peers not in self._quorums:
            present = [member for member in members(group, self._cluster) if member.uid not in self._being_evicted]
            majority = group.replicas // 2 + 1
            self._quorums[group.peers] = ({m.uid for m in present}, {m.uid for m in present if m.ready}, majority)
        everyone, ready, majority = self._quorums[group.peers]
        if pod.uid not in everyone:
            return True
        # A member that is not Ready is still spared while its group is short, since it may be the way back.
        if len(ready) - lost[group.peers] - (pod.uid in ready) < majority:
            return False
        lost[group.peers] += pod.uid in ready
        return True

    def _spend(self, pod: Pod, spent: Counter[tuple[str, str]]) -> bool:
        exceeded = False
        # As upstream: a pod without labels, and a budget with an empty selector, take no part.
        for budget in self._cluster.budgets.selecting(pod.namespace, pod.labels) if pod.labels else ():
            if budget.selector.requirements and pod.name not in budget.disrupted:
                spent[budget.namespace, budget.name] += 1
                exceeded |= spent[budget.namespace, budget.name] > budget.allowed
        return exceeded
