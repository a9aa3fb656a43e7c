"""What a release or a drain does wrong. That which was wrong before it, and is no part of it, does not count."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property

from attrs import frozen

from predicates.kinds import kind_of
from predicates.model.nodes import ZONE
from scheduler.analysis.audit import Audit, GroupAudit, audit
from scheduler.analysis.queues import quota_status
from scheduler.analysis.simulation import Simulation
from scheduler.core.engine import Engine
from scheduler.core.messages import counted
from scheduler.kube.parsing import put_of
from scheduler.manifests.control_plane import ControlPlane
from scheduler.manifests.objects import (
    Object,
    controller_of,
    controller_uid,
    describe,
    is_active,
    is_stored,
    key_for,
    key_of,
    name_of,
    uid_of,
    unready_uids,
    with_fields,
)
from scheduler.manifests.reader import Files
from scheduler.manifests.unjudged import Unjudged, foreign_settings

# A change to one of these can let a pod that waited already evict others.
_GIVE_RIGHTS = ("ElasticQuota", "PodGroup")


@frozen
class Failure:
    reason: str  # Pending, Down, NoScheduler, Budget, Quorum or Queue.
    subject: str  # The workload, the quorum or the queue.
    message: str
    pods: list[str]


class Gate:
    """Make it before the simulation, and ask it afterwards. Pods are given as namespace/name."""

    def __init__(self, engine: Engine, plane: ControlPlane, objects: list[Object], files: Files, drains: bool) -> None:
        self._engine, self._plane, self._files = engine, plane, files
        self._judges_all = files.release is None and not drains
        self._release = set(files.release or ())
        for obj in (obj for obj in objects if obj["kind"] == "HorizontalPodAutoscaler"):
            if key_of(obj) in self._release and (target := obj["spec"].get("scaleTargetRef")):
                self._release.add(key_for(target["kind"], obj["metadata"]["namespace"], target["name"]))
        pods = [obj for obj in objects if obj["kind"] == "Pod" and is_active(obj)]
        self._existing = set(map(uid_of, pods))
        self._running = {name_of(pod) for pod in pods if pod["spec"].get("nodeName")}
        self._waited = set(map(name_of, pods)) - self._running
        self._unready = unready_uids(pods)
        self._groups_before = self._audit_before(objects)
        self.outcome = Simulation()

    def failures(self, is_served: Callable[[str], bool]) -> list[Failure]:
        """`is_served` says whether some scheduler answers to a name."""
        pods: dict[tuple[str, str, str], list[str]] = defaultdict(list)
        for key, reason, text in self._troubles(is_served):
            pods[reason, self._workload(key), text].append(key)
        found = [
            Failure(reason, subject, text.replace("{pods}", counted(len(keys), "pod"), 1), keys)
            for (reason, subject, text), keys in pods.items()
        ]
        found += [Failure("Quorum", name, text, []) for name, text, declared in self._costs if declared]
        return [*found, *self._stopped_queues()]

    def warnings(self) -> list[str]:
        """A StatefulSet without a policy may be no quorum, so what it loses fails nothing."""
        return [f"{name}, if it is a quorum, {text}" for name, text, declared in self._costs if not declared]

    def unjudged(self) -> Iterator[Unjudged]:
        """The settings of other schedulers, and those of a later Kubernetes, on the pods that count."""
        newer = self._files.newer
        drained = {key.partition("/")[0] for key in self._plane.drain.evicted}
        unknown = dict.fromkeys(
            key for key in newer if key in self._release or (key[1] == "PodDisruptionBudget" and key[2] in drained)
        )
        seen = set()
        for key in (*self.outcome.placed, *self.outcome.unschedulable):
            pod = self._plane.pod(key)
            if (alike := controller_uid(pod)) not in seen and self._counts(key):
                seen.add(alike)
                if quota := self._files.unread_quotas.get(pod["metadata"]["namespace"]):
                    yield Unjudged(quota, "ElasticQuota", "it is another scheduler's, so it holds back no pod")
                unknown |= dict.fromkeys(filter(newer.get, map(key_of, self._plane.lineage(key))))
                for obj in (pod, *self._plane.gangs_of(pod)):
                    yield from foreign_settings(obj, self._workload(key) if obj is pod else describe(obj))

        text = "it has a setting that Berth does not know, which is not simulated"
        yield from (Unjudged(describe(each), each[1], text) for each in unknown)

    def _troubles(self, is_served: Callable[[str], bool]) -> Iterator[tuple[str, str, str]]:
        """Each pod that fails the gate, with the reason and the words for all such pods of a workload."""
        drain, lost = self._plane.drain, self._plane.lost
        for key, refusal in drain.blocked().items():
            yield key, "Budget", f"{{pods}} cannot be evicted: {refusal}"
        for key, why in (dict.fromkeys(drain.bare, "it has no controller") | lost).items():
            if key in self._evicted or self._is_new(key):
                yield key, "Down", f"{{pods}} would be evicted and not made again: {why}"
        # A replica that waited already may take an evicted one's place, which leaves its workload no worse off.
        stand_ins = Counter(self._workload(key) for key in self.outcome.placed if self._evicted and key in self._waited)
        for key in filter(self._counts, self.outcome.unschedulable):
            if key not in self._evicted:
                yield key, "Pending", "{pods} would stay pending"
            elif self._judges_all or self._is_new(key) or not stand_ins[workload := self._workload(key)]:
                yield key, "Down", "{pods} that ran would be evicted and not start again"
            else:
                stand_ins[workload] -= 1
        for key in self.outcome.placed:
            if not is_served(name := self._plane.pod(key)["spec"]["schedulerName"]) and self._counts(key):
                yield key, "NoScheduler", f"{{pods}} would wait for the scheduler {name}, which nobody serves"

    def _stopped_queues(self) -> Iterator[Failure]:
        """A wrong quota stops every later pod of its queue, although the release may have none."""
        namespaces = {key[2] for key in self._release if key[1] == "ElasticQuota"}
        status = quota_status(self._engine) if namespaces else None
        stopped = {team.namespace: team.problem for team in status.teams() if team.problem} if status else {}
        for name in sorted(namespaces & stopped.keys()):
            yield Failure("Queue", f"Queue {name}", f"would start no new pod: {stopped[name]}", [])

    def _counts(self, key: str) -> bool:
        """Whether the pod is part of the release, or was evicted by it or by the drain."""
        return self._judges_all or key in self._evicted or self._is_new(key) or self._replaces_evicted(key)

    def _is_new(self, key: str) -> bool:
        """Whether the release has the pod or its workload, or a new workload has yet to create it."""
        lineage = self._plane.lineage(key)
        if any(key_of(each) in self._release for each in lineage):
            return True
        return key not in self._running and uid_of(lineage[0]) not in self._existing and not is_stored(lineage[-1])

    def _replaces_evicted(self, key: str) -> bool:
        """A rollout that was under way replaces an evicted pod with one of another name."""
        pod, *owners = self._plane.lineage(key)
        return uid_of(pod) not in self._existing and any(uid_of(each) in self._disturbed for each in owners)

    @cached_property
    def _evicted(self) -> set[str]:
        """The running pods that were evicted by the drain, for a pod that counts, or by a right that is new."""
        evicted = set(self._plane.drain.evicted)
        gives_rights = any(key[1] in _GIVE_RIGHTS for key in self._release)
        for victim, claimant in zip(self.outcome.preempted, self.outcome.claimants, strict=True):
            ran = victim.key in self._running and not victim.terminating
            if ran and claimant and (gives_rights or claimant.key in evicted or self._is_new(claimant.key)):
                evicted.add(victim.key)
        return evicted

    @cached_property
    def _disturbed(self) -> set[str]:
        """The UIDs of the workloads that lose a pod in the middle of a rollout."""
        rolling = {uid_of(each.workload) for each in self._plane.rollouts}
        return rolling & {uid_of(each) for key in self._evicted if rolling for each in self._plane.lineage(key)}

    def _workload(self, key: str) -> str:
        top = self._plane.lineage(key)[-1]
        owner = controller_of(top)
        return f"{owner['kind']} {top['metadata']['namespace']}/{owner['name']}" if owner else describe(top)

    def _audit(self) -> Audit:
        return audit(self._engine.cluster, self._engine.pending(), self._unready)

    def _audit_before(self, objects: list[Object]) -> dict[tuple[str, str], GroupAudit]:
        """The engine has the release's workloads already, so it is shown their former sizes for a moment."""
        sizes = {key_of(each.workload): len(each.old) + len(each.new) for each in self._plane.rollouts}
        sizes |= {key: obj["spec"]["replicas"] for key, obj in self._files.replaced.items() if _has_replicas(obj)}
        resized = [obj for obj in objects if sizes and _has_replicas(obj) and key_of(obj) in sizes]
        self._show([with_fields(obj, "spec", replicas=sizes[key_of(obj)]) for obj in resized])
        groups = self._audit().groups
        self._show(resized)
        return {(each.namespace, each.name): each for each in groups}

    def _show(self, workloads: list[Object]) -> None:
        for obj in workloads:
            if kind := kind_of(obj):
                self._engine.observe(put_of(kind, obj, self._engine.cluster.release))

    @cached_property
    def _costs(self) -> list[tuple[str, str, bool]]:
        """Each group that has lost some safety, the words for that, and whether it has a policy."""
        costs = []
        for after in self._audit().at_risk if self._groups_before else ():
            if (before := self._groups_before.get((after.namespace, after.name))) and (text := _cost(before, after)):
                # It is a failure either way that members which ran do not start again.
                costs.append((f"{after.namespace}/{after.name}", text, bool(after.policy) or after.up < after.needed))
        return costs


def _has_replicas(obj: Object) -> bool:
    return obj["kind"] in ("StatefulSet", "Deployment", "ReplicaSet") and "replicas" in obj["spec"]


def _cost(before: GroupAudit, after: GroupAudit) -> str | None:
    """What a group could stand before, and no longer can."""
    stake = "its last copy" if after.policy == "copies" else "its majority"
    if after.up < after.needed:
        text = f"loses {stake}: {after.up} of {after.replicas} members are up, and it needs {after.needed}"
        return text if before.up >= before.needed else None
    safe = {each.key for each in before.exposures if each.survives}
    for each in reversed(after.exposures):  # The policy's own key first, and nodes last.
        if each.key in safe and each.fatal:
            domain = max(each.fatal, key=each.members.__getitem__)
            where = f"{'zone' if each.key == ZONE else each.key} {domain}"
            count = f"{each.members[domain]} of {after.replicas} members in {where}"
            if after.up < after.replicas:
                count = f"{after.up} of {after.replicas} members up"
            return f"ends with {count}, and would lose {stake} with {where}"
    return None
