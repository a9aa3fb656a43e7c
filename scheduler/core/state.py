"""Keep the snapshot and the queue in step with what the API server reports.

A pod of ours is pending, then assumed, then bound. An assumed pod leaves the snapshot only on evidence: its
deletion, or a call to `forget` by whoever knows that no bind can still land.
"""

import logging
import math
from collections.abc import Callable, Collection, Hashable, Iterable
from itertools import chain
from typing import Protocol, assert_never

from predicates.evaluation.pipeline import Verdict
from predicates.kinds import NODE, POD, Kind
from predicates.model.nodes import Node
from predicates.model.pods import Pod
from predicates.rule import RuleError
from predicates.snapshot.changes import NODE_CHANGED, POD_ARRIVED, POD_CHANGED, Change
from predicates.snapshot.cluster import Snapshot, same_wants
from predicates.snapshot.stores import Key
from scheduler.core.actions import Evict, Placement
from scheduler.core.inputs import Delete, Observation, Put, Relisted, Unreadable
from scheduler.core.queue.pending import SchedulingQueue
from scheduler.core.queue.units import TAKEN, UNSCHEDULABLE

log = logging.getLogger(__name__)

PENDING, PLACED, SUCCEEDED = "pending", "placed", "succeeded"

_POD_ADDED = int(Change.ALL_PODS) | POD_ARRIVED


class Tracker(Protocol):
    """Keeps its own record of pods. It hears of real changes only, and not of a trial's."""

    def put(self, pod: Pod, standing: str) -> None:
        """The pod is PENDING (and ours), PLACED or SUCCEEDED."""

    def remove(self, uid: str) -> None: ...

    def uids(self) -> Iterable[str]:
        """Those in its record that the state may not know of, so that a relist can remove them."""
        return ()

    def released(self, placement: Placement) -> None:
        """Its bind failed, and its pod is pending again."""
        return


class ClusterState:
    def __init__(
        self, queue: SchedulingQueue, is_ours: Callable[[Pod], bool], unit_key: Callable[[Pod], Hashable]
    ) -> None:
        self.cluster = Snapshot()
        self.queue, self.cluster.unbound = queue, queue.entries
        self.trackers: list[Tracker] = []
        self.assumed: dict[str, Placement] = {}
        self.gated: dict[str, Pod] = {}
        self.being_evicted: set[str] = set()  # Victims, from the decision to evict them until they are gone.
        self.changes = 0  # What has happened since the queue was last told.
        self.changes_due = math.inf  # When the mere passing of time next makes a pod a possible victim.
        self.on_object: list[Callable[[Kind, Key], None]] = []  # Told of each change to anything but a pod.
        self.on_standing: list[Callable[[str], None]] = []  # Told whose nomination, or being evicted, has changed.
        self.as_nominee: Callable[[Pod], Pod] | None = None  # Gives a pod the priority that its room is held at.
        self._is_ours, self._unit_key = is_ours, unit_key
        self._verdicts: dict[str, Verdict] = {}  # Of assumed pods, to undo their reservations.
        self._uids: dict[Kind, dict[Key, str]] = {}  # For every kind but pods.

    def observe(self, change: Observation) -> None:
        if isinstance(change, Put):
            self._put(change)
        elif isinstance(change, Delete):
            if change.kind is POD:
                self.remove_pod(change.uid)
            else:
                self._remove(change.kind, change.key)
        elif isinstance(change, Relisted):
            self._retain(change.kind, change.uids)
        elif isinstance(change, Unreadable):
            if store := change.kind.store:
                self.changes |= self.cluster.put_problem(store(self.cluster), change.problem, change.kind.change)
                self._tell_of_object(change.kind, ("", ""))
        else:
            assert_never(change)

    def remove_pod(self, uid: str) -> None:
        self._stop_waiting(uid)
        for tracker in self.trackers:
            tracker.remove(uid)
        self.being_evicted.discard(uid)
        if pod := self.cluster.placed.get(uid):
            self.cluster.remove_pod(uid)
            self.changes |= POD_CHANGED
            self._wake_nominees(pod.node_name)

    def assume(self, placement: Placement, verdict: Verdict) -> None:
        """Record a pod that has just been put in the snapshot."""
        pod, nominees = placement.pod, self.cluster.nominees
        self.assumed[pod.uid], self._verdicts[pod.uid] = placement, verdict
        self.queue.leave(self.queue.entries[pod.uid])
        if nominated := nominees.node_of(pod.uid):
            nominees.remove(pod.uid)
            if nominated != placement.node_name:
                self.changes |= POD_CHANGED  # The room that was held for it is free again.
        if nominees.by_node:
            self._disturb(each for each in nominees.on(placement.node_name) if not nominees.bars(each, pod))
        self._track(pod, PLACED)
        self.changes |= _POD_ADDED

    def forget(self, placements: Collection[Placement]) -> None:
        """Release placements whose binds did not happen and no longer can, and queue their pods again."""
        released = [each for each in placements if self.assumed.get(each.pod.uid) is each]
        for placement in released:
            uid = placement.pod.uid
            self._unreserve(uid)
            self.cluster.remove_pod(uid)
            self.being_evicted.discard(uid)
            self.changes |= POD_CHANGED
            self._track(self.queue.entries[uid].pod, PENDING)
        for placement in released:
            entry = self.queue.entries[placement.pod.uid]
            if entry.pod.terminating:
                self.remove_pod(entry.pod.uid)
                continue
            unit = self.queue.join(entry, self._unit_key(entry.pod))
            unit.failed_at = self.cluster.now
            self.queue.back_off(unit, "ScheduleAttemptFailure")
            for tracker in self.trackers:
                tracker.released(placement)

    def nominate(self, pod: Pod, node_name: str) -> None:
        """Hold room for a pod, or stop holding it with an empty name."""
        node_name = node_name or self.cluster.nominees.held_for(pod.uid)
        held = self.cluster.nominees.node_of(pod.uid)
        if held != node_name:
            self.changes |= POD_CHANGED if held else int(Change.ALL_PODS)
        if node_name:
            nominee = self.as_nominee(pod) if self.as_nominee and pod.uid in self.queue.entries else pod
            self.cluster.nominees.put(nominee, node_name)
        else:
            self.cluster.nominees.remove(pod.uid)
        if held or node_name:
            self._tell_of_standing([pod])

    def spare(self, victims: Collection[Pod]) -> None:
        self.being_evicted.difference_update(pod.uid for pod in victims)
        self._tell_of_standing(victims)

    def expect(self, eviction: Evict) -> None:
        """Record that victims are about to leave, and for whom."""
        self.being_evicted.update(victim.uid for victim in eviction.victims)
        self._tell_of_standing(eviction.victims)
        nominees, entries, claimant = self.cluster.nominees, self.queue.entries, eviction.claimant
        own_unit = entries[claimant.uid].unit if claimant.uid in entries else None
        # Lesser nominees may no longer fit there, and must not go on waiting for it.
        for nominee in list(nominees.on(nominees.node_of(claimant.uid))):
            entry = entries.get(nominee.uid)
            if entry and entry.unit and entry.unit is not own_unit and not nominees.bars(nominee, claimant):
                self.nominate(entry.pod, "")
                entry.unit.disturbed.add(nominee.uid)
                self.queue.activate(entry.unit, "NominationCleared")

    def _put(self, change: Put) -> None:
        kind, key, uid, value = change
        if isinstance(value, Pod):
            self._put_pod(value)
        elif kind is not POD:
            self._uids.setdefault(kind, {})[key] = uid
            if isinstance(value, Node):
                if self.cluster.put_node(value):
                    self.changes |= NODE_CHANGED
                    self._disturb(self.cluster.nominees.on(value.name))
            elif kind.store and value is not None:
                self.changes |= self.cluster.put_object(kind.store(self.cluster), key, value, kind.change)
            self._tell_of_object(kind, key)

    def _retain(self, kind: Kind, uids: Collection[str]) -> None:
        if kind is not POD:
            for key in [key for key, uid in self._uids.get(kind, {}).items() if uid not in uids]:
                self._remove(kind, key)
            return
        known = chain(self.cluster.placed, self.queue.entries, self.gated, (pod.uid for pod in self.cluster.nominees))
        for uid in [uid for uid in chain(known, *(each.uids() for each in self.trackers)) if uid not in uids]:
            self.remove_pod(uid)

    def _put_pod(self, pod: Pod) -> None:
        if pod.finished:
            self.remove_pod(pod.uid)
            if pod.phase == "Succeeded":
                self._track(pod, SUCCEEDED)
        elif pod.node_name:
            self._put_bound(pod)
        elif pod.uid in self.assumed:
            self.queue.entries[pod.uid].pod = pod  # Still unbound is no evidence: the bind may be on its way.
        elif pod.terminating:
            self.remove_pod(pod.uid)
        elif not self._is_ours(pod):
            self.nominate(pod, pod.nominated_node)  # Room that another scheduler made is not ours to take.
        elif pod.gated:
            self.gated[pod.uid] = pod
        else:
            self._put_pending(pod)

    def _put_bound(self, pod: Pod) -> None:
        old = self.cluster.placed.get(pod.uid)
        if old is None or pod.uid in self.assumed:
            self._stop_waiting(pod.uid)
        self.cluster.put_pod(pod)
        self._track(pod, PLACED)
        if old is None:
            self._disturb(self.cluster.nominees.on(pod.node_name))
            # A member that is Ready may be what its quorum lacked to spare a victim.
            self.changes |= POD_CHANGED if pod.ready else _POD_ADDED
        elif old.ready != pod.ready or not same_wants(old, pod):
            self.changes |= POD_CHANGED

    def _put_pending(self, pod: Pod) -> None:
        if pod.uid in self.cluster.placed:  # Only a restored etcd can unbind a pod.
            self.remove_pod(pod.uid)
        self.gated.pop(pod.uid, None)
        entry = self.queue.entries.get(pod.uid)
        if entry is None:
            entry = self.queue.add(pod, self._unit_key(pod), self.cluster.now)
        else:
            old, entry.pod = entry.pod, pod
            if not same_wants(old, pod):
                former, unit = entry.unit, self.queue.join(entry, self._unit_key(pod))
                self.queue.abandon(unit)
                if unit is not former or unit.state == UNSCHEDULABLE:
                    self.queue.activate(unit, "UnscheduledPodUpdate")
        # Once we have decided about a pod our memory leads, and its status only follows.
        self.nominate(pod, self.cluster.nominees.node_of(pod.uid) if entry.attempts else pod.nominated_node)
        self._track(pod, PENDING)  # Last, since a tracker may nominate it.

    def _track(self, pod: Pod, standing: str) -> None:
        for tracker in self.trackers:
            tracker.put(pod, standing)

    def _tell_of_object(self, kind: Kind, key: Key) -> None:
        for listener in self.on_object:
            listener(kind, key)

    def _tell_of_standing(self, pods: Collection[Pod]) -> None:
        for listener in self.on_standing:
            for pod in pods:
                listener(pod.uid)

    def _stop_waiting(self, uid: str) -> None:
        if uid in self.assumed:
            self._unreserve(uid)
        self.queue.remove(uid)
        self.gated.pop(uid, None)
        if self.cluster.nominees.remove(uid):
            self.changes |= POD_CHANGED

    def _unreserve(self, uid: str) -> None:
        placement = self.assumed.pop(uid)
        for reservation in placement.reservations:
            self.changes |= int(reservation.change)
        try:
            self._verdicts.pop(uid).unreserve()
        except RuleError as error:
            log.error("While releasing %s: %s", placement.pod.key, error)

    def _disturb(self, nominees: Iterable[Pod]) -> None:
        """Their node has changed, or has a pod that did not leave them room, so they may have to plan again."""
        for nominee in nominees:
            if (entry := self.queue.entries.get(nominee.uid)) and (unit := entry.unit):
                unit.disturbed.add(nominee.uid)
                if unit.state == UNSCHEDULABLE:
                    self.queue.activate(unit, "NominatedNodeChanged", is_retry=True)

    def _wake_nominees(self, node_name: str) -> None:
        """Their turn has come once the last victim has gone, whatever their back-off."""
        nominees, row = self.cluster.nominees.on(node_name), self.cluster.nodes.row_of(node_name)
        if nominees and not any(
            pod.uid in self.being_evicted for pod in (() if row is None else self.cluster.load.pods_on(row))
        ):
            for nominee in nominees:
                if self.cluster.nominees.held_for(nominee.uid):  # It had no victims.
                    continue
                if (entry := self.queue.entries.get(nominee.uid)) and entry.unit and entry.unit.state != TAKEN:
                    self.queue.activate(entry.unit, "AssignedPodDelete")

    def _remove(self, kind: Kind, key: Key) -> None:
        self._uids.get(kind, {}).pop(key, None)
        if kind is NODE:
            self.cluster.remove_node(key[1])
            self.changes |= NODE_CHANGED
            self._disturb(self.cluster.nominees.on(key[1]))
        elif kind.store:
            self.changes |= self.cluster.put_object(kind.store(self.cluster), key, None, kind.change)
        self._tell_of_object(kind, key)
