"""Pods that passed filter and whose binds have not shown yet. They are assumed, as the daemon's own are.

The engine ends a reservation when the pod is bound or deleted. The pod's next attempt or a timeout ends it here.
"""

from predicates.evaluation.pipeline import Verdict
from predicates.model.sharing import NONE
from predicates.rules.volume_binding import VolumeBinding, bind_timeout_seconds
from scheduler.core.actions import Placement
from scheduler.core.engine import Engine

RESERVATION_SECONDS = 60.0


class Reservations:
    def __init__(self, engine: Engine) -> None:
        self.expired = 0
        self._engine = engine
        self._deadlines: dict[str, float] = {}

    def reserve(self, verdict: Verdict, row: int) -> Placement:
        pod, cluster = verdict.pod, self._engine.cluster
        placement, seconds = self._engine.assume(verdict, row), RESERVATION_SECONDS
        # kube-scheduler binds a pod only after its volumes, and provisioning one may take minutes.
        claims = [cluster.storage.claims.get(use.name, pod.namespace) for use in pod.claims]
        if not all(claim and claim.bound for claim in claims):
            seconds += bind_timeout_seconds(self._engine.profile_of(pod).args.get(VolumeBinding.name, NONE))
        self._deadlines[pod.uid] = cluster.now + seconds
        return placement

    def release(self, uid: str) -> None:
        self._deadlines.pop(uid, None)
        self._engine.release(uid)

    def expire(self) -> None:
        assumed, now = self._engine.assumed, self._engine.cluster.now
        for uid in [uid for uid, deadline in self._deadlines.items() if deadline <= now or not assumed(uid)]:
            self.expired += assumed(uid) is not None
            self.release(uid)
