"""Pods that passed filter and whose binds have not shown yet. They are assumed, as the daemon's own are.

The state ends a reservation when the pod is bound or deleted. The pod's next attempt or a timeout ends it here.
"""

from predicates.evaluation.pipeline import Verdict
from predicates.model.pods import Pod
from scheduler.core.actions import Placement
from scheduler.core.placement import occupy
from scheduler.core.state import ClusterState

RESERVATION_SECONDS = 60.0


class Reservations:
    def __init__(self, state: ClusterState) -> None:
        self.expired = 0
        self._state = state
        self._deadlines: dict[str, float] = {}

    def reserve(self, verdict: Verdict, row: int, volume_timeout_seconds: float) -> Placement:
        pod, cluster, queue = verdict.pod, self._state.cluster, self._state.queue
        placement = occupy(verdict, row)
        if pod.uid not in queue.entries:  # The request overtook the watch.
            queue.add(pod, cluster.now)
        queue.take(queue.entries[pod.uid])
        self._state.assume(placement)
        # kube-scheduler binds a pod only after its volumes, and provisioning one may take minutes.
        claims = [cluster.storage.claims.get(use.name, pod.namespace) for use in pod.claims]
        provisioning = not all(claim and claim.bound for claim in claims)
        self._deadlines[pod.uid] = cluster.now + RESERVATION_SECONDS + (volume_timeout_seconds if provisioning else 0)
        return placement

    def release(self, uid: str) -> None:
        state = self._state
        self._deadlines.pop(uid, None)
        if (placement := state.assumed.get(uid)) is None:
            return
        latest: Pod = state.queue.entries[uid].pod
        if latest is placement.pod or latest.terminating:  # The watch never showed it, or it is going.
            state.remove_pod(uid)
        else:
            state.forget([placement], state.cluster.now)
            state.nominate(latest, latest.nominated_node)

    def expire(self) -> None:
        assumed, now = self._state.assumed, self._state.cluster.now
        for uid in [uid for uid, deadline in self._deadlines.items() if deadline <= now or uid not in assumed]:
            self.expired += uid in assumed
            self.release(uid)
