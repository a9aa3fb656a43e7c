"""For whom room is held on which node, and why. Each purpose has one owner, which sets and clears only its own."""

from collections.abc import Callable, Collection
from enum import IntEnum
from typing import NamedTuple

from attrs import evolve

from predicates.evaluation.pipeline import Verdict
from predicates.evaluation.results import Stage
from predicates.model.pods import SYSTEM_PRIORITY, Pod
from predicates.rule import Reason, blaming
from predicates.snapshot.changes import Change
from predicates.snapshot.nominees import Nominees
from scheduler.core.findings import Protection


class Purpose(IntEnum):
    """Why room is held for a pod. The first that a pod has gives its nominated node."""

    PREEMPTION = 0  # Its latest attempt chose victims there, or its bind there failed.
    MOVE = 1
    LONG_WAIT = 2
    STATUS = 3  # Its status says so, and this engine has not decided it yet.


class _Nomination(NamedTuple):
    node_name: str
    protection: Protection


class Nominations:
    """Keeps every pod's nominations by purpose, and shows the first of them in the snapshot."""

    def __init__(
        self, nominees: Nominees, on_change: Callable[[str, int], None], on_freed: Callable[[str], None]
    ) -> None:
        """`on_change` is given the pod's UID, and the kinds of change that other pods see. `on_freed` gets a node."""
        self._nominees, self._on_change, self._on_freed = nominees, on_change, on_freed
        self._by_uid: dict[str, dict[Purpose, _Nomination]] = {}

    def node_of(self, uid: str, purpose: Purpose) -> str:
        """Return the node that is held for the pod for this purpose, or an empty name."""
        nomination = self._by_uid.get(uid, {}).get(purpose)
        return nomination.node_name if nomination else ""

    def is_lent(self, uid: str, node_name: str) -> bool:
        """Return whether this is the pod's nominated node by a move or a hold, and not by an attempt of its own."""
        purpose = min(self._by_uid.get(uid, ()), default=None)
        return purpose in (Purpose.MOVE, Purpose.LONG_WAIT) and self._nominees.node_of(uid) == node_name

    def protection(self, uid: str, node_name: str) -> Protection:
        """Return against whom a preemption holds this node for the pod."""
        nomination = self._by_uid.get(uid, {}).get(Purpose.PREEMPTION)
        return nomination.protection if nomination and nomination.node_name == node_name else Protection.NONE

    def from_status(self) -> list[str]:
        """Return the UIDs of the pods whose nomination was read from their status."""
        return [uid for uid, nominations in self._by_uid.items() if Purpose.STATUS in nominations]

    def put(self, pod: Pod, purpose: Purpose, node_name: str, protection: Protection = Protection.NONE) -> None:
        """Hold room on a node for this purpose, or stop holding it with an empty name."""
        nominations = self._by_uid.get(pod.uid)
        if node_name:
            nomination = _Nomination(node_name, protection)
            if not nominations or nominations.get(purpose) != nomination:
                self._by_uid.setdefault(pod.uid, {})[purpose] = nomination
                self.update(pod)
        elif nominations and nominations.pop(purpose, None):
            self.update(pod)

    def update(self, pod: Pod) -> None:
        """Show this copy of the pod in the snapshot, on its first nomination's node."""
        if (nominations := self._by_uid.get(pod.uid)) is None:
            return
        before, node_name = self._nominees.node_of(pod.uid), ""
        if nominations:
            node_name, protection = nominations[min(nominations)]
            if protection is Protection.FROM_ALL:
                pod = evolve(pod, priority=max(pod.priority, SYSTEM_PRIORITY - 1))
            self._nominees.put(pod, node_name, is_protected=protection is Protection.FROM_OTHERS)
        else:
            self.drop(pod.uid)
        if before not in ("", node_name):
            self._on_freed(before)
        self._on_change(pod.uid, int(Change.ALL_PODS) if node_name != before else 0)

    def drop(self, uid: str) -> str:
        """Forget every nomination of a pod that no longer waits, and return the node that it had."""
        if self._by_uid.pop(uid, None) is None:
            return ""
        node_name = self._nominees.node_of(uid)
        self._nominees.remove(uid)
        return node_name


def objections(verdict: Verdict, row: int) -> set[tuple[Stage, Reason]]:
    """Return every filter's reasons against one node. This reads no cache, so it is right in a what-if."""
    found = set()
    for result in verdict.filters:
        with blaming(rule := result.stage.rule):
            refusals = rule.filter(result.want, verdict.cluster, slice(row, row + 1))
        found |= {(result.stage, reason) for reason, mask in refusals.items() if mask[0]}
    return found


def is_lost(verdict: Verdict, row: int, leaving: Collection[Pod]) -> bool:
    """Return whether the node would refuse its nominee even once these pods had left it.

    A want of company does not count, since the rest of the pod's unit may supply that.
    """
    cluster, pod = verdict.cluster, verdict.pod
    others = [each for each in cluster.nominees.on(cluster.nodes[row].name) if each.uid != pod.uid]
    with cluster.what_if(row, add=[each for each in others if cluster.nominees.bars(each, pod)], remove=leaving):
        return bool(verdict.rejection) or any(
            reason.preemption_may_help or not (stage.spans_nodes and stage.reads_pods)
            for stage, reason in objections(verdict, row)
        )
