"""Keep the snapshot, the queue and the gangs in step with what the API server reports.

A pod of ours is pending, then assumed, then bound. An assumed pod leaves the snapshot only on evidence: its
deletion, or a call to `forget` by whoever knows that no bind can still land.
"""

import logging
from collections.abc import Callable, Collection

from predicates.evaluation.pipeline import Verdict
from predicates.model.nodes import Node, parse_node
from predicates.model.pods import Pod, parse_pod
from predicates.model.sharing import Json
from predicates.rule import RuleError
from predicates.snapshot.changes import NODE_CHANGED, POD_ARRIVED, POD_CHANGED, Change
from predicates.snapshot.cluster import Snapshot, same_footprint
from predicates.snapshot.stores import Key
from scheduler.core.actions import Evict, Placement
from scheduler.core.gangs.membership import PENDING, PLACED, SUCCEEDED, Gangs
from scheduler.core.placement import occupy
from scheduler.core.queue.pending import PARKED, TAKEN, Entry, SchedulingQueue

log = logging.getLogger(__name__)

VICTIMS_CHANGED = int(Change.NODE_PODS | Change.WORKLOADS)  # After these, preemption may find what it did not.

_POD_ADDED = int(Change.ALL_PODS) | POD_ARRIVED
_STORAGE = int(Change.STORAGE)
_PARSERS: dict[str, Callable[[Json], object]] = {"Pod": parse_pod, "Node": parse_node}
_MALFORMED = (KeyError, TypeError, ValueError, AttributeError, OverflowError)


def same_wants(old: Pod, new: Pod) -> bool:
    """Whether an update leaves alone everything that rules read, as the echo of our own status patch does."""
    return same_footprint(old, new) and old.annotations == new.annotations


class ClusterState:
    def __init__(self, is_ours: Callable[[Pod], bool], queue: SchedulingQueue) -> None:
        self.cluster = Snapshot()
        self.queue = queue
        self.gangs = Gangs()
        self.assumed: dict[str, Placement] = {}
        self.gated: set[str] = set()
        self.being_evicted: set[str] = set()  # Victims, from the decision to evict them until they are gone.
        self.changes = 0  # What has happened since parked pods were last looked at.
        self._is_ours = is_ours
        self._uids: dict[str, dict[Key, str]] = {}  # For every kind but pods.

    def apply(self, kind: str, raw: Json) -> None:
        """Take in a new or changed object. One that cannot be read is logged, and stops nothing else."""
        metadata = raw["metadata"]
        key = (metadata.get("namespace", ""), metadata["name"])
        if kind != "Pod":
            self._uids.setdefault(kind, {})[key] = metadata["uid"]
        # Only parsing is guarded: a fault in our own books must stop us, not be skipped.
        try:
            parsed = _PARSERS[kind](raw) if kind in _PARSERS else self.cluster.parse_object(kind, raw)
        except _MALFORMED as error:
            log.warning("Ignoring %s %s, which cannot be read: %r", kind, "/".join(filter(None, key)), error)
            return
        if isinstance(parsed, Pod):
            self._apply_pod(parsed)
        elif isinstance(parsed, Node):
            self.changes |= NODE_CHANGED if self.cluster.put_node(parsed) else 0
        else:
            self.changes |= self.cluster.put_object(kind, key, parsed)

    def delete(self, kind: str, raw: Json) -> None:
        metadata = raw["metadata"]
        if kind == "Pod":
            self.remove_pod(metadata["uid"])
        else:
            self._remove(kind, (metadata.get("namespace", ""), metadata["name"]))

    def retain(self, kind: str, uids: Collection[str]) -> None:
        """After a list: whatever it lacks was deleted while we were not looking."""
        if kind != "Pod":
            for key in [key for key, uid in self._uids.get(kind, {}).items() if uid not in uids]:
                self._remove(kind, key)
            return
        nominees = [pod.uid for pod in self.cluster.nominees]
        for known in (self.cluster.placed, self.queue.entries, self.gated, nominees, self.gangs.uids()):
            for uid in [uid for uid in known if uid not in uids]:
                self.remove_pod(uid)

    def remove_pod(self, uid: str) -> None:
        self._stop_waiting(uid)
        self.gangs.remove(uid)
        self.being_evicted.discard(uid)
        if pod := self.cluster.placed.get(uid):
            self.cluster.remove_pod(uid)
            self.changes |= POD_CHANGED
            self._wake_nominees(pod.node_name)

    def place(self, entry: Entry, verdict: Verdict, row: int) -> Placement:
        placement = occupy(verdict, row, entry.attempts, entry.queued_at)
        self.assume(placement)
        return placement

    def assume(self, placement: Placement) -> None:
        """Record a pod that has just been put in the snapshot."""
        self.assumed[placement.pod.uid] = placement
        if self.cluster.nominees.node_of(placement.pod.uid) not in ("", placement.node_name):
            self.changes |= POD_CHANGED  # The room that was held for it is free again.
        self.cluster.nominees.remove(placement.pod.uid)
        self.gangs.put(placement.pod, PLACED)
        self.changes |= _POD_ADDED

    def forget(self, placements: Collection[Placement], now: float) -> None:
        """Release placements whose binds did not happen and no longer can, and queue their pods again."""
        released = [each for each in placements if self.assumed.get(each.pod.uid) is each]
        for placement in released:
            uid = placement.pod.uid
            self._unreserve(uid)
            self.cluster.remove_pod(uid)
            self.being_evicted.discard(uid)
            self.changes |= POD_CHANGED
            entry = self.queue.entries[uid]
            self.gangs.put(entry.pod, PENDING)
            entry.failed_at, entry.last_reported = now, None
            self.queue.back_off(entry, "ScheduleAttemptFailure")
        for placement in released:
            pod = self.queue.entries[placement.pod.uid].pod
            if pod.terminating:
                self.remove_pod(pod.uid)
            elif (gang := self.gangs.of(pod.uid)) and gang.started:
                # The rest of its gang is bound already, so nobody else may take its place meanwhile.
                self.cluster.nominees.put(pod, placement.node_name)

    def nominate(self, pod: Pod, node_name: str) -> None:
        """Hold room for a pod, or stop holding it with an empty name."""
        if self.cluster.nominees.node_of(pod.uid) not in ("", node_name):
            self.changes |= POD_CHANGED
        if node_name:
            self.cluster.nominees.put(pod, node_name)
        else:
            self.cluster.nominees.remove(pod.uid)

    def expect(self, eviction: Evict) -> None:
        """Record that victims are about to leave, and for whom."""
        self.being_evicted.update(victim.uid for victim in eviction.victims)
        preemptor, gang = eviction.preemptor, self.gangs.of(eviction.preemptor.uid)
        # Lesser nominees may no longer fit there, and must not go on waiting for it.
        for nominee in list(self.cluster.nominees.on(eviction.victims[0].node_name)):
            entry, is_fellow = self.queue.entries.get(nominee.uid), gang and gang is self.gangs.of(nominee.uid)
            if entry and nominee.priority < preemptor.priority and not is_fellow:
                self.nominate(entry.pod, "")
                self.queue.activate(entry, "NominationCleared")

    def _apply_pod(self, pod: Pod) -> None:
        if pod.finished:
            self.remove_pod(pod.uid)
            if pod.phase == "Succeeded":
                self.gangs.put(pod, SUCCEEDED)
        elif pod.node_name:
            self._apply_bound(pod)
        elif pod.uid in self.assumed:
            self.queue.entries[pod.uid].pod = pod  # Still unbound is no evidence: the bind may be on its way.
        elif pod.terminating:
            self.remove_pod(pod.uid)
        elif not self._is_ours(pod):
            self.nominate(pod, pod.nominated_node)  # Room that another scheduler made is not ours to take.
        elif pod.gated:
            self.gated.add(pod.uid)
        else:
            self._apply_pending(pod)

    def _apply_bound(self, pod: Pod) -> None:
        old = self.cluster.placed.get(pod.uid)
        if old is None or pod.uid in self.assumed:
            self._stop_waiting(pod.uid)
        self.cluster.put_pod(pod)
        self.gangs.put(pod, PLACED)
        if old is None:
            self.changes |= _POD_ADDED
        elif old.ready != pod.ready or not same_wants(old, pod):
            self.changes |= POD_CHANGED

    def _apply_pending(self, pod: Pod) -> None:
        if pod.uid in self.cluster.placed:  # Only a restored etcd can unbind a pod.
            self.remove_pod(pod.uid)
        self.gated.discard(pod.uid)
        self.gangs.put(pod, PENDING)
        entry = self.queue.entries.get(pod.uid)
        if entry is None:
            gang = self.gangs.of(pod.uid)
            self.queue.add(pod, self.cluster.now, urgent=gang is not None and gang.urgent)
            entry = self.queue.entries[pod.uid]
        else:
            old, entry.pod = entry.pod, pod
            if entry.state == PARKED and not same_wants(old, pod):
                self.queue.activate(entry, "UnscheduledPodUpdate")
        # Once we have decided about a pod our memory leads, and its status only follows.
        self.nominate(pod, self.cluster.nominees.node_of(pod.uid) if entry.attempts else pod.nominated_node)

    def _stop_waiting(self, uid: str) -> None:
        if uid in self.assumed:
            self._unreserve(uid)
        self.queue.remove(uid)
        self.gated.discard(uid)
        if self.cluster.nominees.remove(uid):
            self.changes |= POD_CHANGED

    def _unreserve(self, uid: str) -> None:
        placement = self.assumed.pop(uid)
        if placement.promises:
            self.changes |= _STORAGE
        try:
            placement.verdict.unreserve()
        except RuleError as error:
            log.error("While releasing %s: %s", placement.pod.key, error)

    def _wake_nominees(self, node_name: str) -> None:
        """Their turn has come once the last victim has gone, whatever their back-off."""
        nominees, row = self.cluster.nominees.on(node_name), self.cluster.nodes.row_of(node_name)
        if nominees and not any(
            pod.uid in self.being_evicted for pod in (() if row is None else self.cluster.load.pods_on(row))
        ):
            for nominee in nominees:
                if (entry := self.queue.entries.get(nominee.uid)) and entry.state != TAKEN:
                    self.queue.activate(entry, "AssignedPodDelete")

    def _remove(self, kind: str, key: Key) -> None:
        self._uids.get(kind, {}).pop(key, None)
        if kind == "Node":
            self.cluster.remove_node(key[1])
            self.changes |= NODE_CHANGED
            self._wake_nominees(key[1])
        else:
            self.changes |= self.cluster.put_object(kind, key, None)
