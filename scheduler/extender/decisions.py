"""The three verbs, without I/O. kube-scheduler has run its own rules, so only those that it lacks filter here."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from random import Random

import numpy as np
from attrs import frozen

from predicates.evaluation.pipeline import Pipeline, Verdict
from predicates.evaluation.results import Stage
from predicates.model.pods import Pod
from predicates.model.workloads import WORKLOAD_KINDS
from predicates.registry import PLUGINS
from predicates.rule import MAX_SCORE, Reason, blaming
from predicates.rules.supported import SupportedFeatures
from predicates.snapshot.arrays import Ints, Mask, row_array
from predicates.snapshot.changes import Change
from scheduler.core.engine import Engine
from scheduler.core.placement import choose
from scheduler.extender.approvals import Approvals, Arrival
from scheduler.extender.reservations import Reservations

MAX_PRIORITY = 10
UNSEEN = Reason("node(s) were not yet known to Berth")
CONTESTED = Reason("node(s) were in a domain where room is being made for another pod")
OUTDONE = Reason("node(s) were outside the domain that Berth chose")

_KUBE_SCHEDULERS = {SupportedFeatures.name, *(name for name, plugin in PLUGINS.items() if plugin.upstream)}


class OutOfStep(Exception):
    """kube-scheduler and the watch disagree about something on which the answer depends."""


@frozen
class Filtered:
    refused: dict[str, Reason]  # By node. The others pass.
    blocker: str | None = None  # The rule to blame, if no node passes.
    warnings: tuple[str, ...] = ()


class Extender:
    """The engine must take every pod for its own, so that it follows them all. It is never stepped."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._cluster = engine, engine.cluster
        self.reservations = Reservations(engine)
        self._random = Random()
        self._approvals = Approvals(engine)
        self._filters: dict[str, Pipeline] = {}
        self._scores: dict[str, Pipeline] = {}
        for name, profile in engine.profiles.items():
            own = [stage for stage in profile.pipeline.stages if stage.rule.name not in _KUBE_SCHEDULERS]
            # Choosing a domain takes the choice from kube-scheduler, so its scores have a say in it.
            advisers = [
                Stage(stage.rule, filters=False, weight=stage.weight)
                for stage in profile.pipeline.stages
                if stage.weight and stage not in own
            ]
            self._filters[name] = Pipeline(own + advisers, profile.pipeline.cache)
            self._scores[name] = Pipeline([stage for stage in own if stage.weight] + advisers, profile.pipeline.cache)

    @property
    def rules(self) -> set[str]:
        return {
            stage.rule.name for each in self._filters.values() for stage in each.stages if stage.rejects
        } - _KUBE_SCHEDULERS

    def advance(self, now: float) -> None:
        """Move the clock. Call it only while the watches are in step: a timeout must not outrun a bind."""
        self._engine.advance(now)
        self.reservations.expire()
        self._approvals.refresh()

    def filter(self, pod: Pod, names: Sequence[str], *, patient: bool = False) -> Filtered:
        """Where a rule counts pods by domain, pass one domain and reserve it.

        A node that the watch has not shown is refused, unless the caller is `patient` and would rather ask again.
        """
        verdict = self._judge(pod)
        if verdict is None:
            return Filtered({})
        rows = self._rows(names)
        refused = {name: UNSEEN for name in names if name not in rows}
        passes = np.zeros(len(self._cluster.nodes), bool)
        passes[verdict.feasible()] = True
        offered = np.fromiter(rows.values(), np.int64, len(rows))
        feasible = np.sort(offered[passes[offered]])
        if refused and (patient or not len(feasible)):
            raise OutOfStep(f"Berth has not seen node {next(iter(refused))} yet")
        reasons, blocker = _explain(verdict, {name: row for name, row in rows.items() if not passes[row]})
        refused |= reasons
        for row, rule in (contested := self._contested(verdict, feasible)).items():
            refused[self._cluster.nodes[row].name], blocker = CONTESTED, blocker or rule
        feasible = feasible[~np.isin(feasible, list(contested))]
        if not len(feasible):
            if failure := verdict.failure():
                raise failure
            return Filtered(refused, blocker)

        kept, warnings = row_array(verdict.narrow(feasible)), tuple[str, ...]()
        among = np.zeros(len(passes), bool)
        among[feasible] = True
        if (keys := _topology_keys(verdict)) and (best := choose(verdict, self._random, among)) is not None:
            kept = np.union1d(kept[self._alongside(best, kept, keys)], [best])
            warnings = self.reservations.reserve(verdict, best).warnings
        outdone = {self._cluster.nodes[row].name: OUTDONE for row in np.setdiff1d(feasible, kept).tolist()}
        return Filtered(refused | outdone, warnings=warnings)

    def prioritize(self, pod: Pod, names: Sequence[str]) -> dict[str, int]:
        """The weighted mean of users' scores, and of GpuPacking's for a pod that it packs, from 0 to 10."""
        pipeline, rows = self._scores[self._engine.profile_of(pod).name], self._rows(names)
        scores = dict.fromkeys(names, 0)
        if not rows:
            return scores
        feasible = np.sort(np.fromiter(rows.values(), np.int64, len(rows)))
        with self._cluster.trial():
            self._cluster.remove_pod(pod.uid)  # Its own reservation must not count against it.
            verdict = pipeline.judge(pod, self._cluster)
            if all(result.stage.rule.name in _KUBE_SCHEDULERS for result in verdict.results):
                return scores
            parts = verdict.scores(feasible)  # With kube-scheduler's, since packing breaks the ties of its spread.
        own = [stage for stage in pipeline.stages if stage.rule.name not in _KUBE_SCHEDULERS]
        most = MAX_SCORE * sum(stage.weight for stage in own if stage.rule.name in parts or not stage.replaces)
        if not most:
            return scores
        totals = sum((parts[name] for name in parts.keys() - _KUBE_SCHEDULERS), np.zeros(len(feasible), np.int64))
        for row, total in zip(feasible.tolist(), totals.tolist(), strict=True):
            scores[self._cluster.nodes[row].name] = (total * MAX_PRIORITY + most // 2) // most
        return scores

    def preempt(self, pod: Pod, victims: Mapping[str, list[str]]) -> list[str]:
        """Of kube-scheduler's candidates, given as victims' UIDs by node, the nodes where it may go ahead."""
        cluster, verdict = self._cluster, self._judge(pod)
        self._approvals.supersede(pod)
        uncertain, arrivals = self._approvals.victims(), self._approvals.arrivals(pod.uid)
        allowed = []
        for name, uids in victims.items():
            # A victim that the watch lacks is gone, or too new to be Ready. A new peer would have a reservation.
            leaving = [cluster.placed[uid] for uid in dict.fromkeys(uids) if uid in cluster.placed]
            # These victims are judged as if they were still there, and those of other answers as if they were not.
            if not (uids and self._engine.may_evict(pod, leaving, uncertain.difference(uids))):
                continue
            row = cluster.nodes.row_of(name)
            if verdict is None or (row is not None and not self._refuser(verdict, row, leaving, arrivals)):
                allowed.append(name)
        self._approvals.add(pod, {name: victims[name] for name in allowed})
        return allowed

    def _judge(self, pod: Pod) -> Verdict | None:
        """Begin a new attempt for the pod. None if no rule of ours applies to it."""
        self.reservations.release(pod.uid)
        verdict = self._filters[self._engine.profile_of(pod).name].judge(pod, self._cluster)
        stages = [result.stage for result in verdict.results if result.stage.filters]
        stages += [verdict.rejection[0]] if verdict.rejection else []
        if not stages:
            return None
        if bound := self._cluster.placed.get(pod.uid):
            raise OutOfStep(f"{pod.key} is already bound to node {bound.node_name}")
        if missing := self._unseen(pod, stages):
            raise OutOfStep(f"Berth has not seen {missing} yet")
        return verdict

    def _unseen(self, pod: Pod, stages: list[Stage]) -> str | None:
        """Something of the pod's that these rules read and that the watches have yet to deliver."""
        storage = self._cluster.storage
        owner = pod.owner if any(stage.reads & Change.WORKLOADS for stage in stages) else None
        while owner and WORKLOAD_KINDS.get(owner.kind) == owner.api_version:
            workload = self._cluster.workloads.find(pod.namespace, owner)
            if workload is None:
                return f"{owner.kind} {owner.name}"
            owner = workload.owner if owner is pod.owner and owner.kind == "ReplicaSet" else None
        for use in pod.claims if any(stage.reads & Change.STORAGE for stage in stages) else ():
            claim = storage.claims.get(use.name, pod.namespace)
            if claim is None:
                return f"PersistentVolumeClaim {use.name}"
            if claim.volume_name and not (claim.bound and storage.volumes.get(claim.volume_name)):
                return f"PersistentVolume {claim.volume_name}"
        return None

    def _contested(self, verdict: Verdict, feasible: Ints) -> dict[int, str]:
        """The feasible rows that a rule would refuse if recent preemptors landed in their domains, and that rule."""
        keys, arrivals = _topology_keys(verdict), self._approvals.arrivals(verdict.pod.uid)
        if not (keys and arrivals):
            return {}
        places = np.concatenate([rows for _, rows in arrivals])
        columns = [self._cluster.nodes.label(key).codes for key in keys]
        near = feasible[np.any([np.isin(codes[feasible], codes[places]) for codes in columns], axis=0)]
        by_domain: dict[tuple[int, ...], list[int]] = {}
        for row in near.tolist():
            by_domain.setdefault(tuple(codes[row] for codes in columns), []).append(row)
        contested: dict[int, str] = {}
        for rows in by_domain.values():
            if rule := self._refuser(verdict, rows[0], [], arrivals):
                contested |= dict.fromkeys(rows, rule)
        return contested

    def _refuser(self, verdict: Verdict, row: int, leaving: list[Pod], arrivals: list[Arrival]) -> str | None:
        """The rule that refuses a node once these victims have gone and every arrival that can has joined it."""
        cluster, keys = self._cluster, _topology_keys(verdict)
        with ExitStack() as stack:
            # A victim that is only reserved stands on our guess at its node, which may be another of its domain.
            for victim in leaving:
                if (place := cluster.nodes.row_of(victim.node_name)) is not None:
                    stack.enter_context(cluster.what_if(place, remove=[victim]))
            for other, places in arrivals:
                near = [place for key in keys for place in places[self._alongside(row, places, [key])].tolist()]
                if near:
                    arrival = other.placed_on(cluster.nodes[near[0]].name)
                    stack.enter_context(cluster.what_if(near[0], add=[arrival]))
            refusal = verdict.refusal_at(row)
        return refusal[0].rule.name if refusal else None

    def _rows(self, names: Iterable[str]) -> dict[str, int]:
        return {name: row for name in names if (row := self._cluster.nodes.row_of(name)) is not None}

    def _alongside(self, row: int, others: Ints, keys: Iterable[str]) -> Mask:
        """Which of the other nodes share all these domains with one node."""
        same = np.ones(len(others), bool)
        for key in keys:
            codes = self._cluster.nodes.label(key).codes
            same &= codes[others] == codes[row]
        return same


def _explain(verdict: Verdict, rows: Mapping[str, int]) -> tuple[dict[str, Reason], str | None]:
    """One reason for each of these refused nodes, and the first rule that refused any."""
    reasons: dict[str, Reason] = {}
    blocker = None
    for stage, reason, mask in verdict.diagnose().entries if rows else ():
        for name in [name for name, row in rows.items() if mask[row]]:
            blocker = blocker or stage.rule.name
            if first := reasons.get(name):
                reasons[name] = Reason(
                    f"{first.text}, {reason.text}", first.preemption_may_help and reason.preemption_may_help
                )
            else:
                reasons[name] = reason
    return reasons, blocker


def _topology_keys(verdict: Verdict) -> list[str]:
    keys = []
    for result in verdict.results:
        with blaming(rule := result.stage.rule):
            if result.stage.filters and (key := rule.topology_key(result.want)):
                keys.append(key)
    return keys
