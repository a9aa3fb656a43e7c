"""Why a pod waits, as the smallest change that would let it start. `explain`, the page and its export all ask here."""

import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping
from enum import StrEnum
from itertools import islice
from typing import TYPE_CHECKING, Any

from attrs import evolve, frozen

from predicates.model.nodes import Node
from predicates.model.pods import Pod
from predicates.model.selectors import EVERYTHING, NODE_NAME, label_in
from predicates.model.sharing import FrozenMap
from predicates.rule import RuleError
from predicates.rules.unschedulable import CORDON
from predicates.snapshot.arrays import row_count
from scheduler.analysis.changes import ADMITTING, Change, Kind, lift_gates, mend, tolerating
from scheduler.analysis.explanation import Explanation, explain_each
from scheduler.analysis.gang_causes import gang_changes
from scheduler.analysis.misses import Misses, kind_of_taint
from scheduler.analysis.queues import quota_status
from scheduler.core.actions import OVER_QUOTA, SCHEDULER_ERROR, UNSCHEDULABLE, Refuse
from scheduler.core.engine import Engine
from scheduler.core.gangs.membership import Gang, Gangs
from scheduler.core.messages import as_clause

if TYPE_CHECKING:
    from scheduler.kube.leaders import Leaders

_MOST_TRIED = 16  # Nodes, where a change has to be tried out.
_MOST_SEARCHES = 4  # For victims.
_MOST_MISSES = 3
_MOST_REASONS = 8
_FIELDS = {"NodePorts": "ports", "PodTopologySpread": "spread", "InterPodAffinity": "affinity_terms"}  # By rule.


class Result(StrEnum):
    STUCK = "stuck"
    WAITS = "waits"
    PREEMPTS = "preempts"
    FITS = "fits"


@frozen
class Cause:
    result: Result
    title: str  # Pods with the same trouble share it.
    changes: tuple[Change, ...] = ()  # All of them are needed. There are none if it will start as things are.

    def as_json(self) -> dict[str, Any]:
        return {"result": self.result, "title": self.title, "changes": [each.as_json() for each in self.changes]}


class Causes:
    """For an engine that does not change meanwhile."""

    def __init__(
        self,
        engine: Engine,
        leaders: "Leaders | None" = None,
        missing: Collection[str] = (),
        drained: Collection[str] = (),
    ) -> None:
        """`missing` holds the UIDs of the pods that a workload has yet to create. `drained` is as for `Misses`."""
        self._engine, self._cluster, self._leaders, self._missing = engine, engine.cluster, leaders, missing
        self._drained = drained
        self._gangs = engine.feature(Gangs)
        self._of_gangs: dict[Gang, list[Change]] = {}
        self._gated: dict[Hashable, list[Pod]] = defaultdict(list)  # By the gang that they will join.
        for pod in engine.pending():
            if pod.gated and self._gangs:
                self._gated[self._gangs.key_of(pod)].append(pod)

    def of(self, answer: Explanation) -> Cause:
        pod, refusal = answer.pod, answer.refusal
        changes = [self._serve(pod)] if self._is_abandoned(answer) else []
        if answer.node_name or refusal is None:
            cause = Cause(Result.FITS, "Fits now")
        elif answer.preemption:
            cause = Cause(Result.PREEMPTS, "Fits after preemption")
        elif not pod.gated and (refusal.nominated_node or self._cluster.nominees.node_of(pod.uid)):
            cause = Cause(Result.WAITS, "Waits for room that is held for it")
        else:
            with self._cluster.trial():
                self._cluster.remove_pod(pod.uid)
                changes += self._changes(evolve(answer, pod=pod.placed_on("")), is_bound=bool(pod.node_name))
        if not changes:
            return cause
        result = Result.WAITS if changes[0].kind is Kind.GATE else Result.STUCK
        return Cause(result, changes[0].title, tuple(changes))

    def nearest(self, answer: Explanation) -> dict[str, list[tuple[str, str]]]:
        """By the reason in the pod's message, the few nodes that came nearest, each with all that is against it.

        The reason of the very nearest comes first. Nodes that could never serve the pod are named only if none could.
        """
        found: dict[str, list[tuple[str, str]]] = {}
        if answer.evidence is None or answer.evidence.refusals.rejection:
            return found
        with self._cluster.trial():
            self._cluster.remove_pod(answer.pod.uid)
            misses = Misses(self._engine.judge(answer.pod.placed_on("")))
            for row in misses.order:
                name = self._cluster.nodes[row].name
                most = _MOST_MISSES if misses.could_serve(row) == misses.could_serve(misses.order[0]) else 0
                for reason in answer.evidence.reasons.get(name, ()):
                    is_shown = reason in found or len(found) < _MOST_REASONS
                    if is_shown and len(shown := found.setdefault(reason, [])) < most:
                        shown.append((name, misses.detail(row)))
        return found

    def _is_abandoned(self, answer: Explanation) -> bool:
        """Whether it waits for want of a scheduler. One that was refused, and would be again, waits for that reason."""
        pod, leaders, name = answer.pod, self._leaders, answer.pod.scheduler_name
        if not leaders or leaders.of(name) or leaders.doubt(name) or name == "default-scheduler":
            return False
        is_waiting = not (pod.node_name or pod.gated or pod.uid in self._missing)
        return is_waiting and bool(answer.node_name or not pod.unscheduled)

    def _serve(self, pod: Pod) -> Change:
        name = pod.scheduler_name
        text = f"Correct its schedulerName, or start a scheduler named {name}."
        return Change(Kind.SCHEDULER, name, f"No Berth leader serves schedulerName {name}", text)

    def _changes(self, answer: Explanation, *, is_bound: bool = False) -> list[Change]:
        """For a pod that can neither start nor preempt."""
        pod, refusal = answer.pod, answer.refusal
        assert refusal is not None
        if pod.gated:
            return [lift_gates([pod]), *self._behind_gates(pod)]
        if refusal.reason == SCHEDULER_ERROR:
            return [mend(refusal.summary, "it")]
        if not len(self._cluster.nodes):
            return [Change(Kind.SIZE, "", "There are no nodes", "Give nodes with -f, or read a cluster's with --live.")]
        # An admission asks no node, and so gives neither the nodes' reasons nor a gang's headline.
        is_denied = refusal.refusals is None and not refusal.headline and refusal.reason != UNSCHEDULABLE
        changes = [self._meet_denial(refusal)] if is_denied else []
        gang = self._gangs.of(pod.uid) if self._gangs and not is_bound and self._engine.unit_key(pod) else None
        try:
            if gang and gang not in self._of_gangs:
                self._of_gangs[gang] = gang_changes(
                    self._engine, gang, self._gated[gang.key], self._drained, is_denied=is_denied
                )
            rest = self._of_gangs[gang] if gang else self._of_pod(pod)
            changes += [each for each in rest if not (is_denied and each.kind is Kind.QUOTA)]
        except RuleError as error:
            changes.append(mend(str(error), "it"))
        if is_denied and changes[-1].kind is Kind.ROOM and self._has_lower(pod, changes[-1].nodes[0]):
            changes[-1] = evolve(changes[-1], text=f"{changes[-1].text} Once it is admitted, it may preempt there.")
        return changes or [mend(refusal.summary, "it")]

    def _meet_denial(self, refusal: Refuse) -> Change:
        title = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", refusal.reason).capitalize()
        kind = Kind.QUOTA if refusal.reason.endswith("Quota") else Kind.POD
        advice = "Mend this"
        if refusal.reason == OVER_QUOTA:
            advice = "Raise the quota, or let the queue's other work end"
            if (status := quota_status(self._engine)) and status.is_too_large(refusal.pod):
                title, advice = "It needs more than its whole quota", "Raise the quota, or ask for less"
        return Change(kind, refusal.reason, title, f"{advice}: {as_clause(refusal.summary)}.")

    def _behind_gates(self, pod: Pod) -> list[Change]:
        """What would stop a lone pod next. A gated pod is in no gang yet, so a member cannot be tried."""
        if self._gangs and self._gangs.key_of(pod):
            return []
        (answer,) = explain_each(self._engine, [evolve(pod, gated=False)], evidence=False)
        return [] if answer.node_name or answer.preemption else self._changes(answer)

    def _of_pod(self, pod: Pod) -> list[Change]:
        """The changes that the nearest node needs, or none if some node has nothing against the pod."""
        verdict = self._engine.judge(pod)
        if verdict.rejection:
            return [mend(verdict.rejection[1].text, "it")]
        if row_count(verdict.feasible()):
            return []
        misses = Misses(verdict, drained=self._drained)
        best = misses.changes(misses.order[0])
        spreads = any(each.hard for each in pod.template.spread)
        if len(best) == 1 and not (spreads and best[0].kind in ADMITTING):
            return best
        near = {row: misses.changes(row) for row in misses.order[:_MOST_TRIED] if misses.could_serve(row)}
        if spreads and near:
            near = {row: self._recounted(pod, row, changes) for row, changes in near.items()}
            best = min(near.values(), key=len)
        return best if len(best) == 1 else self._lets_it_preempt(pod, near) or best

    def _recounted(self, pod: Pod, row: int, changes: list[Change]) -> list[Change]:
        """To let a pod onto a node can alter what its spread counts, so do that and ask the node again."""
        if not (made := [each for each in changes if each.kind in ADMITTING]):
            return changes
        for change in made:
            pod = _after(change, pod, self._cluster.nodes[row])
        return made + Misses(self._engine.judge(pod)).changes(row)

    def _lets_it_preempt(self, pod: Pod, near: Mapping[int, list[Change]]) -> list[Change]:
        """One of a node's changes, if evictions would then see to the others."""
        trials = (
            (change, changed)
            for row, changes in near.items()
            if self._has_lower(pod, self._cluster.nodes[row].name)
            for change in changes
            if all(other is change or other.kind in (Kind.ROOM, Kind.RULE) for other in changes)
            if (changed := _after(change, pod, self._cluster.nodes[row])) is not pod
        )
        for change, changed in islice(trials, _MOST_SEARCHES):
            (answer,) = explain_each(self._engine, [changed], evidence=False)
            if answer.preemption and answer.preemption.node_name in change.nodes:
                return [change]
        return []

    def _has_lower(self, pod: Pod, node_name: str) -> bool:
        row = self._cluster.nodes.row_of(node_name)
        others = () if row is None else self._cluster.load.pods_on(row)
        return pod.may_preempt and any(other.priority < pod.priority for other in others)


def _after(change: Change, pod: Pod, node: Node) -> Pod:
    """A copy of the pod to which the change is as good as made, or the pod itself if it is not that sort of change."""
    template = pod.template
    if change.kind in (Kind.CORDON, Kind.NOT_READY, Kind.TAINT):
        taints = [each for each in (*node.taints, CORDON) if kind_of_taint(each) is change.kind]
        return tolerating(pod, [each for each in taints if change.subject in ("", str(each))])
    if change.kind is Kind.SELECTOR:
        preference = template.node_preference
        terms = [preference.selector & term for term in preference.required or [EVERYTHING]]
        preference = evolve(preference, selector=EVERYTHING, required=(*terms, label_in(NODE_NAME, [node.name])))
        return evolve(pod, template=evolve(template, node_preference=preference))
    if change.most:
        requests = evolve(template.requests, actual=FrozenMap({**pod.requests, change.subject: change.most}))
        return evolve(pod, template=evolve(template, requests=requests))
    if field := _FIELDS.get(change.subject):
        emptied: dict[str, Any] = {field: ()}
        return evolve(pod, template=evolve(template, **emptied))
    return pod
