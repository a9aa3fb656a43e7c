"""Preemptions that were let through and have not shown in the watch yet.

kube-scheduler acts on one node of an answer and does not say which. Until the preemptor's nomination tells, any of
them may lose its victims and gain the preemptor. After that only the nominated node may.
"""

from collections.abc import Mapping

import numpy as np
from attrs import define

from predicates.model.pods import Pod
from predicates.snapshot.arrays import Ints
from scheduler.core.engine import Engine

APPROVAL_SECONDS = 30.0

# A preemptor that the snapshot does not count yet, and the rows to which it may be nominated.
Arrival = tuple[Pod, Ints]


@define
class _Approval:
    preemptor: Pod  # As it was in the request.
    victims: Mapping[str, list[str]]  # UIDs by node.
    deadline: float
    seen: bool = False  # The watch has shown the preemptor, so its absence means that it was deleted.
    settled: bool = False


class Approvals:
    def __init__(self, engine: Engine) -> None:
        self._cluster, self._unbound = engine.cluster, engine.unbound
        self._approvals: list[_Approval] = []

    def add(self, preemptor: Pod, victims: Mapping[str, list[str]]) -> None:
        if victims:
            deadline = self._cluster.now + APPROVAL_SECONDS
            self._approvals.append(_Approval(preemptor, victims, deadline, bool(self._unbound(preemptor.uid))))

    def supersede(self, preemptor: Pod) -> None:
        """The pod asks again, so its last answer led to the nomination that it now has, or to nothing."""
        for approval in self._approvals:
            if approval.preemptor.uid == preemptor.uid and not approval.settled:
                _settle(approval, preemptor.nominated_node)

    def refresh(self) -> None:
        cluster = self._cluster
        for approval in self._approvals:
            pod = approval.preemptor
            nominated = cluster.nominees.node_of(pod.uid)
            approval.seen |= bool(self._unbound(pod.uid))
            if approval.settled:
                continue
            if nominated in approval.victims and nominated != pod.nominated_node:
                _settle(approval, nominated)
            elif pod.uid in cluster.placed and any(map(self._all_leaving, approval.victims.values())):
                _settle(approval, "")  # Its nomination came and went between two looks.
        self._approvals = [each for each in self._approvals if each.victims and cluster.now < each.deadline]

    def victims(self) -> set[str]:
        """The UIDs of every pod that may be on its way out."""
        return {uid for approval in self._approvals for uids in approval.victims.values() for uid in uids}

    def arrivals(self, besides_uid: str) -> list[Arrival]:
        cluster, arrivals = self._cluster, []
        for approval in self._approvals:
            pod = approval.preemptor
            counted = pod.uid in cluster.placed or cluster.nominees.node_of(pod.uid)
            deleted = approval.seen and not self._unbound(pod.uid)
            if not (approval.settled or counted or deleted or pod.uid == besides_uid):
                rows = [row for row in map(cluster.nodes.row_of, approval.victims) if row is not None]
                arrivals.append((pod, np.array(rows, np.int64)))
        return arrivals

    def _all_leaving(self, uids: list[str]) -> bool:
        return all(pod is None or pod.terminating for pod in map(self._cluster.placed.get, uids))


def _settle(approval: _Approval, node: str) -> None:
    approval.victims = {node: approval.victims[node]} if node in approval.victims else {}
    approval.settled = True
