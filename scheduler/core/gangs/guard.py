"""A gang never evicts its own members, and a running gang is spared where that is possible."""

from collections import Counter

from predicates.model.pods import Pod
from scheduler.core.eviction.protection import Claim, Guard
from scheduler.core.gangs.membership import Gang, Gangs


class GangGuard(Guard):
    def __init__(self, gangs: Gangs, claim: Claim) -> None:
        self._gangs, self._claim = gangs, claim
        self._own = gangs.of(claim.claimant.uid)
        self._lost = Counter(gangs.of(pod.uid) for pod in claim.earlier)

    def concerns(self, pod: Pod) -> bool:
        return self._gangs.of(pod.uid) is not None

    def allowed(self, pods: list[Pod]) -> list[Pod]:
        return pods if self._own is None else [pod for pod in pods if self._gangs.of(pod.uid) is not self._own]

    def costly(self, pods: list[Pod]) -> set[str]:
        broken = self._broken(pods)
        return {pod.uid for pod in pods if self._gangs.of(pod.uid) in broken}

    def penalty(self, victims: list[Pod], costly: set[str]) -> int:
        return len(self._broken(victims))

    def _broken(self, victims: list[Pod]) -> set[Gang]:
        """The running gangs that would fall below their size."""
        losses = Counter(self._gangs.of(pod.uid) for pod in victims if pod.uid not in self._claim.being_evicted)
        return {
            gang
            for gang, lost in losses.items()
            if gang
            and isinstance(size := gang.size(self._claim.cluster), int)
            and gang.started - self._lost[gang] >= size > gang.started - self._lost[gang] - lost
        }
