"""A gang never evicts its own members. A running gang loses its extras first, and otherwise goes whole.

A pod that owns others, as a Spark driver does, takes them with it. That counts wherever a gang or a quota is in play.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cache
from itertools import filterfalse

from predicates.model.pods import Pod
from scheduler.core.eviction.guards import Guard, VictimSearch
from scheduler.core.feature import PLACED
from scheduler.core.gangs.membership import Gang, Gangs
from scheduler.core.gangs.needs import Needs, task_of


class GangGuard(Guard):
    def __init__(self, gangs: Gangs, search: VictimSearch) -> None:
        self._gangs, self._cluster = gangs, search.cluster
        self._own = gangs.of(search.claimant.uid)
        self._members_of, self._running = cache(self._count), cache(self._find_running)
        self._owned_by = cache(self._with_owned)

    def concerns(self, pod: Pod) -> bool:
        """Return whether the pod is in a gang, or owns other pods."""
        return self._gangs.of(pod.uid) is not None or self._is_owner(pod)

    def allowed(self, pods: list[Pod]) -> list[Pod]:
        """Leave out the members of the claimant's own gang."""
        return pods if self._own is None else [pod for pod in pods if self._gangs.of(pod.uid) is not self._own]

    def costly(self, pods: list[Pod]) -> set[str]:
        """Return the UIDs of the pods whose eviction would break a gang, or take other pods with them."""
        broken = self._broken_by(pods)
        return {pod.uid for pod in pods if self._gangs.of(pod.uid) in broken or self._is_owner(pod)}

    def penalty(self, victims: list[Pod], costly: set[str]) -> int:
        """Count once for all that goes whole, so that the policy's cost of all those pods tells the sets apart."""
        whole = list(self._broken_by(victims).values())
        return (any(whole) or any(map(self._is_owner, victims))) + whole.count(False)

    def whole_gangs(self, victims: list[Pod]) -> list[Mapping[str, Pod]]:
        """Return each gang that these victims would take whole, and the pods that each victim owns."""
        gangs = [self._running(gang) for gang, goes_whole in self._broken_by(victims).items() if goes_whole]
        return [*gangs, *(self._owned_by(pod.uid) for pod in victims if self._is_owner(pod))]

    def _is_owner(self, pod: Pod) -> bool:
        """Return whether other pods would be deleted with this one, and that is to count."""
        if pod.uid not in self._cluster.owned or pod.terminating or pod.uid not in self._cluster.placed:
            return False
        return bool(self._gangs.of(pod.uid) or self._cluster.workloads.elastic_quotas.items)

    def _with_owned(self, uid: str) -> dict[str, Pod]:
        """Return by UID a pod, and those that it owns and that are not terminating."""
        placed = self._cluster.placed
        return {each: placed[each] for each in (uid, *self._cluster.owned[uid]) if not placed[each].terminating}

    def _broken_by(self, victims: list[Pod]) -> dict[Gang, bool]:
        """Return the gangs that would lose more than their extras, and whether each then goes whole."""
        losses, broken = defaultdict[Gang, Counter[str]](Counter), {}
        for pod in victims:
            if gang := self._gangs.of(pod.uid):
                losses[gang][task_of(pod)] += 1
        for gang, lost in losses.items():
            needs, members = self._members_of(gang)
            if needs and not needs.are_met_by(members - lost) and (needs.goes_whole or needs.are_met_by(members)):
                broken[gang] = needs.goes_whole
        return broken

    def _count(self, gang: Gang) -> tuple[Needs | None, Counter[str]]:
        """Return the gang's needs, and how many members of each task run or have succeeded."""
        tasks, needs = gang.members[PLACED], gang.needs(self._cluster)
        members = Counter(tasks.values()) + gang.succeeded()
        members -= Counter(map(tasks.__getitem__, filterfalse(self._cluster.placed.__contains__, tasks)))  # In a trial.
        return needs if isinstance(needs, Needs) else None, members

    def _find_running(self, gang: Gang) -> dict[str, Pod]:
        """Return by UID the gang's members that run."""
        return {uid: pod for uid in gang.members[PLACED] if (pod := self._cluster.placed.get(uid))}
