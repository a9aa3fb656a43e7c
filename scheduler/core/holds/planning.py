"""Choose the nodes on which a unit could start soonest.

The departures that would help it are put in order of time. Its own decider is then asked, in trials, for the fewest of
them after which it starts, so a hold obeys whatever a placement does.
"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from attrs import frozen

from predicates.model.pods import Pod, can_end
from predicates.snapshot.arrays import Mask
from predicates.snapshot.changes import POD_CHANGED
from predicates.snapshot.nominees import NodeHold
from scheduler.core.holds.blockers import Blockers, ends_by, find_blockers
from scheduler.core.holds.messages import name_of
from scheduler.core.nominations import Purpose
from scheduler.core.parts import Parts
from scheduler.core.planning.bounds import FreeRoom, Sums, amounts, refusals_without
from scheduler.core.queue.units import Unit
from scheduler.core.state import ClusterState
from scheduler.core.work import MAY_SET_ASIDE, Work, in_one_go

_MAX_SHAPES = 4  # That are counted. The trials heed them all.
_MAX_DEPARTURES = 20_000  # In one trial, which cannot yield while it is rolled back.


class _Departure(NamedTuple):
    """Pods of one node whose ending, after that of its earlier steps, makes room for more members."""

    is_guess: bool  # It frees nothing that is counted, but perhaps a port or a device.
    at: float
    depth: int  # How many pods must have ended there.
    is_new: bool  # The node is not held for the unit already.
    gain: int
    pods: list[Pod]


@frozen
class HoldPlan:
    nodes: Mapping[str, str]  # By pod UID.
    blockers: Blockers
    usable: Collection[str]  # The nodes that could take some member, once they had emptied.
    shapes: list[Pod]  # A member for each of the commonest requests.
    is_overtaken: bool  # Pods that are younger than the unit are running on the usable nodes.


class HoldPlanner:
    def __init__(self, parts: Parts) -> None:
        self._parts, self._cluster = parts, parts.state.cluster
        self._ending = Sums(can_end, self._cluster)
        self.steps_taken = 0  # A measure of all the work done.

    def plan(self, unit: Unit) -> Work[HoldPlan | None]:
        """Choose the nodes on which the unit could start soonest, or return None if it never could."""
        cluster, pods, gang_of = self._cluster, unit.pods, self._parts.gangs.gang_of
        gang = gang_of(pods[0])
        usable = yield from self._usable(pods)
        examples = {pod.requests: pod for pod in pods}
        shapes = [examples[shape] for shape, _ in Counter(pod.requests for pod in pods).most_common(_MAX_SHAPES)]
        held, steps, room = {cluster.nominees.node_of(pod.uid) for pod in pods}, list[_Departure](), 0
        for name in usable:
            if (row := cluster.nodes.row_of(name)) is not None:
                node = _Node(FreeRoom(cluster, row), shapes, len(pods))
                room += node.fitting()
                here = [pod for pod in cluster.load.pods_on(row) if can_end(pod)]
                if gang:  # It would have more members to place, were its own to end.
                    here = [pod for pod in here if pod.namespace != pods[0].namespace or gang_of(pod) != gang]
                steps += node.departures(here, cluster.now, is_new=name not in held)
                self.steps_taken += 1 + len(here)
                yield MAY_SET_ASIDE
        steps.sort(key=lambda step: step[:4])
        del steps[bisect_left(list(accumulate(len(step.pods) for step in steps)), _MAX_DEPARTURES) :]
        needed = len(self._parts.gangs.essential(pods))
        guess = bisect_left(list(accumulate((step.gain for step in steps), initial=room)), needed)
        if not usable or not (nodes := (yield from self._soonest(unit, steps, min(guess, len(steps))))):
            return None
        members = [pod.placed_on(nodes[pod.uid]) for pod in unit.pods if pod.uid in nodes]
        blockers = yield from find_blockers(self._parts, members)
        since = min((pod.created or 0.0 for pod in pods), default=0.0)
        is_overtaken = any((pod.created or math.inf) >= since for step in steps for pod in step.pods)
        return HoldPlan(nodes, blockers, frozenset(usable), shapes, is_overtaken)

    def _usable(self, pods: list[Pod]) -> Work[list[str]]:
        """Return the names of the nodes that might take some member, once their pods had ended."""
        examples = {(pod.template, pod.claims, pod.scheduler_name): pod for pod in pods}
        for pod in examples.values():
            yield from self._parts.judge_in_pieces(pod)
        yield from in_one_go(self._ending.refresh())
        usable = np.zeros(len(self._cluster.nodes), bool)
        for pod in examples.values():
            usable |= self._could_take(pod)
            self.steps_taken += 1
            yield None
        return [self._cluster.nodes[row].name for row in np.flatnonzero(usable).tolist()]

    def _could_take(self, pod: Pod) -> Mask:
        """Return the nodes that might take the pod once every pod there had ended that can."""
        preempts = self._parts.preemption.is_possible(pod)
        verdict = self._parts.judge(pod)
        allowed = np.full(len(self._cluster.nodes), not verdict.rejection)
        if not verdict.rejection:
            verdict.feasible()
            for refusals in refusals_without(verdict, self._ending):
                for reason, mask in refusals.items():
                    if not (preempts and reason.preemption_may_help):
                        allowed &= ~mask
        return allowed

    def _soonest(self, unit: Unit, steps: list[_Departure], guess: int) -> Work[Mapping[str, str]]:
        """Return the unit's nodes after the fewest of these departures that let it start. The guess is tried first."""
        best: Mapping[str, str] = {}
        too_few, enough, count, stride = -1, len(steps) + 1, guess, 1
        while enough - too_few > 1:
            if nodes := (yield from self._nodes_after(unit, steps[:count])):
                best, enough, count = nodes, count, count - stride
            else:
                too_few, count = count, min(count + stride, len(steps))
            stride *= 4
            if not too_few < count < enough:
                count = (too_few + enough) // 2
        return best

    def _nodes_after(self, unit: Unit, steps: list[_Departure]) -> Work[Mapping[str, str]]:
        """Return by UID the nodes that the unit would get after these departures."""
        with self._parts.trial() as trial:
            for step in steps:
                trial.evict(step.pods)
                self.steps_taken += len(step.pods)
                yield None
            plan = yield from self._parts.plan(unit.pods)
        self.steps_taken += len(unit.entries)
        yield MAY_SET_ASIDE
        return plan.nodes


class _Node:
    """How many of a unit's members one node could take, as its pods end."""

    def __init__(self, free: FreeRoom, shapes: list[Pod], most: int) -> None:
        self._free, self._shapes, self._most = free, shapes, most

    def fitting(self) -> int:
        """Return how many members of all shapes fit by their requests."""
        return sum(min(self._free.fitting(pod), self._most) for pod in self._shapes)

    def departures(self, pods: list[Pod], now: float, *, is_new: bool) -> Iterator[_Departure]:
        """Let these pods end, the soonest and then the largest first, and yield each batch that makes room."""
        lacking = {name: amounts(pod)[name] for pod in self._shapes for name in self._free.lacking(pod)}

        def order(pod: Pod) -> tuple[float, float]:
            return ends_by(pod, now), -sum(pod.requests.get(name, 0) / amount for name, amount in lacking.items())

        leaving, before = [], self.fitting()
        for depth, pod in enumerate(sorted(pods, key=order), 1):
            leaving.append(pod)
            self._free.add(pod, -1)
            if (gain := self.fitting() - before) or depth == len(pods):
                yield _Departure(not gain, ends_by(pod, now), depth, is_new, gain, leaving)
                leaving, before = [], before + gain


def hold_for(unit: Unit, nodes: Mapping[str, str], until: float, parts: Parts) -> NodeHold:
    """Describe to the snapshot a hold of these nodes for the unit."""
    pod = max(unit.pods, key=lambda each: each.priority)
    name = name_of(unit, parts.gangs)
    # The hold counts on pods that have yet to end, and must not meanwhile take the room that others have evicted for.
    nominees = (each.uid for name in set(nodes.values()) for each in parts.state.cluster.nominees.on(name))
    waived = {*unit.entries, *(uid for uid in nominees if parts.state.nominations.node_of(uid, Purpose.PREEMPTION))}
    return NodeHold(name, pod, nodes, until, waived, lambda other: parts.preemption.policy.outranks(other, pod))


def replace_hold(state: ClusterState, new: NodeHold | None) -> list[str]:
    """Put this hold in the snapshot and nominate its pods. Return the UIDs of the waiting pods whose node changes."""
    old = state.cluster.nominees.hold
    before, after = (old.nodes if old else {}), (new.nodes if new else {})
    state.cluster.nominees.put_hold(new)
    if before != after:
        state.changes |= POD_CHANGED
    if old and new and new.until > old.until:
        for node_name in after.values():
            state.room_freed(node_name)
    changed = []
    for uid in {**before, **after}:
        entry = state.queue.entries.get(uid)
        if entry and entry.unit:
            state.nominations.put(entry.pod, Purpose.LONG_WAIT, after.get(uid, ""))
            if before.get(uid) != after.get(uid):
                changed.append(uid)
    return changed
