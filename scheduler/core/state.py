"""Keep the snapshot and the queue in step with what the API server reports.

A pod of ours is pending, then assumed, then bound. An assumed pod leaves the snapshot only on evidence: its
deletion, or a call to `forget` by whoever knows that no bind can still land.
"""

import logging
import math
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import assert_never

from predicates.evaluation.pipeline import Verdict
from predicates.kinds import NODE, POD, Kind
from predicates.model.nodes import Node
from predicates.model.pods import Pod
from predicates.rule import RuleError
from predicates.snapshot.changes import NODE_CHANGED, POD_ARRIVED, POD_CHANGED, Change
from predicates.snapshot.cluster import Snapshot, same_wants
from predicates.snapshot.stores import Key
from scheduler.core.actions import Evict, Placement
from scheduler.core.eviction.policy import Marks
from scheduler.core.feature import PENDING, PLACED, SUCCEEDED, Feature, Features, PodState
from scheduler.core.gaps import met_on
from scheduler.core.inputs import Delete, Observation, Put, Relisted, Unreadable
from scheduler.core.nominations import Nominations, Purpose
from scheduler.core.queue.pending import SchedulingQueue
from scheduler.core.queue.units import TAKEN, UNSCHEDULABLE, Entry

log = logging.getLogger(__name__)


_POD_ADDED = int(Change.ALL_PODS) | POD_ARRIVED


class ClusterState:
    def __init__(
        self, queue: SchedulingQueue, is_ours: Callable[[Pod], bool], unit_key: Callable[[Pod], Hashable]
    ) -> None:
        self.cluster = Snapshot()
        self.queue, self.cluster.unbound = queue, queue.entries
        self.features = Features()
        self.nominations = Nominations(self.cluster.nominees, self.nomination_changed, self.room_freed)
        self.assumed: dict[str, Placement] = {}
        self.gated: dict[str, Pod] = {}
        self.marks = Marks()
        self.wakes_at = math.inf  # When a feature next needs a step, although no unit may be due.
        self.is_behind = False  # Some feature has noted a change, and must catch up before the next step.
        self.changes = 0  # What has happened since the queue was last told.
        self.changes_due = math.inf  # When the mere passing of time next makes a pod a possible victim.
        self._is_ours, self._unit_key = is_ours, unit_key
        self._verdicts: dict[str, Verdict] = {}  # Of assumed pods, to undo their reservations.
        self._unbound_victims: set[str] = set()  # The assumed pods that are being evicted, and whose binds failed.
        self._uids: dict[Kind, dict[Key, str]] = {}  # For every kind but pods.

    def observe(self, change: Observation) -> None:
        """Apply a watch's change to the snapshot and the queue."""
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

    def contents(self) -> Iterator[Put]:
        """Return what would give another engine the same cluster and the same waiting pods. No trial may be open."""
        cluster = self.cluster
        stores = [
            (kind, dict(kind.store(cluster).items), dict(uids)) for kind, uids in self._uids.items() if kind.store
        ]
        pods = [*cluster.placed.values(), *(entry.pod for entry in self.queue.entries.values() if entry.unit)]
        return chain(
            [Put(NODE, ("", node.name), "", node) for node in cluster.nodes],
            (Put(kind, key, uid, items.get(key)) for kind, items, uids in stores for key, uid in uids.items()),
            (Put(POD, (pod.namespace, pod.name), pod.uid, pod) for pod in pods),
        )

    def remove_pod(self, uid: str) -> None:
        """Forget a pod, and wake those that waited for its room."""
        self._stop_waiting(uid)
        for feature in self.features[Feature.pod_removed]:
            feature.pod_removed(uid)
        self.marks.being_evicted.discard(uid)
        if pod := self.cluster.placed.get(uid):
            self.cluster.remove_pod(uid)
            self.room_freed(pod.node_name)
            self._wake_nominees(pod.node_name)

    def assume(self, placement: Placement, verdict: Verdict) -> None:
        """Record a pod that has just been put in the snapshot."""
        pod, nominees = placement.pod, self.cluster.nominees
        self.assumed[pod.uid], self._verdicts[pod.uid] = placement, verdict
        self.queue.leave(self.queue.entries[pod.uid])
        if (nominated := self.nominations.drop(pod.uid)) not in ("", placement.node_name):
            self.room_freed(nominated)
        if nominees.by_node:
            self.disturb(each for each in nominees.on(placement.node_name) if not nominees.bars(each, pod))
        self._tell_of_pod(pod, PLACED)
        self.changes |= _POD_ADDED

    def forget(self, placements: Collection[Placement]) -> None:
        """Release placements whose binds did not happen and no longer can, and queue their pods again."""
        failed = [each for each in placements if self.assumed.get(each.pod.uid) is each]
        # A victim stays where it is until it is deleted or spared, or it would start again only to be evicted.
        self._unbound_victims |= {each.pod.uid for each in failed} & self.marks.being_evicted
        released = [each for each in failed if each.pod.uid not in self._unbound_victims]
        for placement in released:
            uid = placement.pod.uid
            self._unreserve(uid)
            self.cluster.remove_pod(uid)
            self.room_freed(placement.node_name)
            self._tell_of_pod(self.queue.entries[uid].pod, PENDING)
        for placement in released:
            entry = self.queue.entries[placement.pod.uid]
            if entry.pod.terminating:
                self.remove_pod(entry.pod.uid)
                continue
            unit = self.queue.join(entry, self._unit_key(entry.pod))
            unit.failed_at = self.cluster.now
            self.queue.back_off(unit, "ScheduleAttemptFailure")
            for feature in self.features[Feature.bind_failed]:
                feature.bind_failed(placement)

    def requeue(self, entry: Entry) -> None:
        """Move a pending pod to the unit that it belongs to now, and make that active."""
        self.queue.activate(self.queue.join(entry, self._unit_key(entry.pod)), "UnitChanged")

    def read_nomination(self, pod: Pod) -> None:
        """Take the pod's nominated node from its status."""
        if pod.nominated_node or self.cluster.nominees.by_node:
            self.nominations.update(pod)
            self.nominations.put(pod, Purpose.STATUS, pod.nominated_node)

    def unbound(self, uid: str) -> Pod | None:
        """Return the latest copy of a pod of ours that is pending or assumed."""
        entry = self.queue.entries.get(uid)
        return entry.pod if entry else None

    def pods_on(self, node_name: str) -> Collection[Pod]:
        """Return the pods on this node, which are none if it has gone."""
        row = self.cluster.nodes.row_of(node_name)
        return () if row is None else self.cluster.load.pods_on(row)

    def wake_at(self, moment: float) -> None:
        """Have the engine take a step by then."""
        self.wakes_at = min(self.wakes_at, moment)

    def room_freed(self, node_name: str) -> None:
        """Have the waiting pods checked that this node may now have room for."""
        self.changes |= POD_CHANGED
        self.queue.backlog.open(node_name, partial(met_on, self.cluster, node_name))

    def is_leaving(self, pod: Pod) -> bool:
        """Return whether the pod is terminating, or has been chosen as a victim."""
        return pod.terminating or pod.uid in self.marks.being_evicted

    def spare(self, victims: Collection[Pod]) -> None:
        """Record that these victims are staying after all, and have whoever counted on their room plan again."""
        self.marks.being_evicted.difference_update(pod.uid for pod in victims)
        for pod in victims:
            self.nomination_changed(pod.uid)
            self.disturb(self.cluster.nominees.on(pod.node_name))
        unbound = [pod.uid for pod in victims if pod.uid in self._unbound_victims]
        self._unbound_victims.difference_update(unbound)
        self.forget([self.assumed[uid] for uid in unbound])

    def expect(self, eviction: Evict) -> None:
        """Record that victims are about to leave, and for whom."""
        self.marks.being_evicted.update(victim.uid for victim in eviction.victims)
        for pod in eviction.victims:
            self.nomination_changed(pod.uid)
        if (claimant := eviction.claimant) is None:
            return
        nominees, entries = self.cluster.nominees, self.queue.entries
        own_unit = entries[claimant.uid].unit if claimant.uid in entries else None
        # Lesser nominees may no longer fit there, and must not go on waiting for it.
        for nominee in list(nominees.on(nominees.node_of(claimant.uid))):
            entry = entries.get(nominee.uid)
            if entry and entry.unit and entry.unit is not own_unit and not nominees.bars(nominee, claimant):
                self.nominations.put(entry.pod, Purpose.PREEMPTION, "")
                self.nominations.put(entry.pod, Purpose.STATUS, "")
                entry.unit.disturbed.add(nominee.uid)
                self.queue.activate(entry.unit, "NominationCleared")

    def _put(self, change: Put) -> None:
        """Store a new or changed object, and tell the features."""
        kind, key, uid, value = change
        if isinstance(value, Pod):
            self._put_pod(value)
        elif kind is not POD:
            self._uids.setdefault(kind, {})[key] = uid
            if isinstance(value, Node):
                if self.cluster.put_node(value):
                    self.changes |= NODE_CHANGED
                    self.disturb(self.cluster.nominees.on(value.name))
            elif kind.store and value is not None:
                self.changes |= self.cluster.put_object(kind.store(self.cluster), key, value, kind.change)
            self._tell_of_object(kind, key)

    def _retain(self, kind: Kind, uids: Collection[str]) -> None:
        """Remove the objects of this kind that a complete list lacks."""
        if kind is not POD:
            for key in [key for key, uid in self._uids.get(kind, {}).items() if uid not in uids]:
                self._remove(kind, key)
            return
        known = chain(self.cluster.placed, self.queue.entries, self.gated, self.nominations.from_status())
        recorded = (each.known_pods() for each in self.features[Feature.known_pods])
        for uid in [uid for uid in chain(known, *recorded) if uid not in uids]:
            self.remove_pod(uid)

    def _put_pod(self, pod: Pod) -> None:
        """Store a pod as finished, bound, assumed, gated or pending."""
        if pod.finished:
            self.remove_pod(pod.uid)
            if pod.phase == "Succeeded":
                self._tell_of_pod(pod, SUCCEEDED)
        elif pod.node_name:
            self._put_bound(pod)
        elif pod.uid in self.assumed:
            self.queue.entries[pod.uid].pod = pod  # Still unbound is no evidence: the bind may be on its way.
        elif pod.terminating:
            self.remove_pod(pod.uid)
        elif not self._is_ours(pod):
            self.read_nomination(pod)  # Room that another scheduler made is not ours to take.
        elif pod.gated:
            self.gated[pod.uid] = pod
        else:
            self._put_pending(pod)

    def _put_bound(self, pod: Pod) -> None:
        """Store a pod that has a node, and note what that may change for waiting pods."""
        old = self.cluster.placed.get(pod.uid)
        if old is None or pod.uid in self.assumed:
            self._stop_waiting(pod.uid)
        self.cluster.put_pod(pod)
        self._tell_of_pod(pod, PLACED)
        if old is None:
            self.disturb(self.cluster.nominees.on(pod.node_name))
            # A member that is Ready may be what its quorum lacked to spare a victim.
            self.changes |= POD_CHANGED if pod.ready else _POD_ADDED
        elif old.ready != pod.ready or not same_wants(old, pod):
            self.changes |= POD_CHANGED
            if (old.node_name, old.requests) != (pod.node_name, pod.requests):
                self.room_freed(old.node_name)

    def _put_pending(self, pod: Pod) -> None:
        """Queue a pending pod of ours, or update its copy and retry it if it now wants something else."""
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
        if entry.attempts:  # Once we have decided about a pod our memory leads, and its status only follows.
            self.nominations.update(pod)
        else:
            self.read_nomination(pod)
        self._tell_of_pod(pod, PENDING)  # Last, since a feature may nominate it.

    def _tell_of_pod(self, pod: Pod, state: PodState) -> None:
        for feature in self.features[Feature.pod_changed]:
            feature.pod_changed(pod, state)

    def nomination_changed(self, uid: str, changes: int = 0) -> None:
        """Tell the features that a pod's nomination, or its being a victim, has changed."""
        self.changes |= changes
        for feature in self.features[Feature.nomination_changed]:
            feature.nomination_changed(uid)

    def _tell_of_object(self, kind: Kind, key: Key) -> None:
        for feature in self.features[Feature.object_changed]:
            feature.object_changed(kind, key)

    def _stop_waiting(self, uid: str) -> None:
        """Take a pod out of the queue, with its reservations and nominations."""
        if uid in self.assumed:
            self._unreserve(uid)
        self.queue.remove(uid)
        self.gated.pop(uid, None)
        if nominated := self.nominations.drop(uid):
            self.room_freed(nominated)

    def _unreserve(self, uid: str) -> None:
        """Release the volumes and devices that were reserved for an assumed pod."""
        placement = self.assumed.pop(uid)
        self._unbound_victims.discard(uid)
        for reservation in placement.reservations:
            self.changes |= int(reservation.change)
        try:
            self._verdicts.pop(uid).unreserve()
        except RuleError as error:
            log.error("While releasing %s: %s", placement.pod.key, error)

    def disturb(self, nominees: Iterable[Pod]) -> None:
        """Have these nominees check that their node will still take them."""
        for nominee in nominees:
            if (entry := self.queue.entries.get(nominee.uid)) and (unit := entry.unit):
                unit.disturbed.add(nominee.uid)
                if unit.state == UNSCHEDULABLE:
                    self.queue.activate(unit, "NominatedNodeChanged", is_retry=True)

    def _wake_nominees(self, node_name: str) -> None:
        """Retry the node's nominees at once, whatever their back-off, if its last victim has gone. Else check them."""
        if not (nominees := self.cluster.nominees.on(node_name)):
            return
        marks = self.marks
        has_victims = any(
            pod.uid in marks.being_evicted and pod.uid not in marks.overdue for pod in self.pods_on(node_name)
        )
        for nominee in nominees:
            unit = entry.unit if (entry := self.queue.entries.get(nominee.uid)) else None
            if not unit or unit.state == TAKEN or self.cluster.nominees.held_for(nominee.uid):  # A hold has no victims.
                continue
            if not has_victims:
                self.queue.activate(unit, "AssignedPodDelete")
            elif unit.group:
                self.queue.check_again(unit.group)

    def _remove(self, kind: Kind, key: Key) -> None:
        """Forget an object that is not a pod, and tell the features."""
        self._uids.get(kind, {}).pop(key, None)
        if kind is NODE:
            self.cluster.remove_node(key[1])
            self.changes |= NODE_CHANGED
            self.disturb(self.cluster.nominees.on(key[1]))
        elif kind.store:
            self.changes |= self.cluster.put_object(kind.store(self.cluster), key, None, kind.change)
        self._tell_of_object(kind, key)
