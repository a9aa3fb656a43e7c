"""One cluster's Deployments and ReplicaSets, with their pods and autoscalers."""

from collections.abc import Callable, Iterable
from zlib import crc32

import orjson
from attrs import frozen

from predicates.model.meta import Owner, parse_owner
from predicates.model.pods import Pod
from predicates.model.sharing import Json
from scheduler.fleet.federation.decision import Reading
from scheduler.fleet.federation.preferences import Target
from scheduler.manifests.objects import Object, annotations_of, labels_of
from scheduler.manifests.templates import TEMPLATE_HASH

_REVISION = "deployment.kubernetes.io/revision"


@frozen
class Scalable:
    """A Deployment or a ReplicaSet."""

    target: Target
    uid: str
    version: str
    owner: Owner | None
    replicas: int
    ready: int
    available: int
    rolling: bool
    lagging: bool
    failure: str  # Why its pods cannot be created, as under a full ResourceQuota.
    terminating: bool
    revision: int
    template_hash: str
    template: bytes  # As JSON, which takes a tenth of the memory. A Deployment's revisions keep none.


def parse_scalable(kind: str, raw: Json) -> Scalable:
    metadata, spec, status = raw["metadata"], raw["spec"], raw.get("status") or {}
    owner, revision = parse_owner(metadata), (metadata.get("annotations") or {}).get(_REVISION, "")
    conditions = {(each.get("type"), each.get("status")): each for each in status.get("conditions") or ()}
    failure = conditions.get(("ReplicaFailure", "True"))
    return Scalable(
        Target(kind, metadata["namespace"], metadata["name"]),
        metadata["uid"],
        metadata["resourceVersion"],
        owner,
        spec.get("replicas", 1),
        status.get("readyReplicas", 0),
        status.get("availableReplicas", 0),
        rolling=kind == "Deployment" and status.get("updatedReplicas", 0) < status.get("replicas", 0),
        lagging=status.get("observedGeneration", 0) < metadata.get("generation", 0),
        failure=failure.get("message") or "its pods cannot be created" if failure else "",
        terminating="deletionTimestamp" in metadata,
        revision=int(revision) if revision.isdecimal() and len(revision) < 19 else 0,
        template_hash=(metadata.get("labels") or {}).get(TEMPLATE_HASH, ""),
        template=b"" if owner and kind == "ReplicaSet" else _packed(spec.get("template") or {}),
    )


def _packed(template: Object) -> bytes:
    metadata = {"labels": labels_of(template), "annotations": annotations_of(template)}
    # A copy, since orjson's own bytes keep a far larger buffer.
    return bytes(memoryview(orjson.dumps({"metadata": metadata, "spec": template.get("spec") or {}})))


class Workloads:
    """`on_change` is given each workload that a change concerns."""

    def __init__(self, on_change: Callable[[Target], object]) -> None:
        self.named: dict[Target, Scalable] = {}
        self.by_uid: dict[str, Scalable] = {}
        self.pods: dict[str, Pod] = {}  # Those of ReplicaSets.
        self.autoscalers: dict[str, tuple[Target, str]] = {}  # By UID: what it scales, and its name.
        self._on_change = on_change
        self._owned: dict[str, set[str]] = {}  # The UIDs of an owner's pods or ReplicaSets.
        self._autoscaled: dict[Target, str] | None = None

    def put(self, uid: str, new: Scalable | None) -> None:
        old = self.by_uid.pop(uid, None)
        if old and self.named.get(old.target) is old:
            del self.named[old.target]
        if new:
            self.by_uid[uid] = self.named[new.target] = new
        self._link(uid, old, new)
        if changed := new or old:
            self._on_change(changed.target)
            if changed.owner and (top := self.by_uid.get(changed.owner.uid)):
                self._on_change(top.target)

    def put_pod(self, uid: str, new: Pod | None) -> Target | None:
        """Return the pod's workload."""
        old = self.pods.pop(uid, None)
        new = new if new and new.owner and new.owner.kind == "ReplicaSet" and not new.finished else None
        if new:
            self.pods[uid] = new
        self._link(uid, old, new)
        pod = new or old
        if not (pod and pod.owner and (workload := self.by_uid.get(pod.owner.uid))):
            return None
        target = (self.by_uid.get(workload.owner.uid, workload) if workload.owner else workload).target
        self._on_change(target)
        return target

    def put_autoscaler(self, uid: str, raw: Json | None) -> None:
        old, new = self.autoscalers.pop(uid, None), None
        if raw:
            scaled, metadata = raw["spec"]["scaleTargetRef"], raw["metadata"]
            target = Target(scaled["kind"], metadata["namespace"], scaled["name"])
            new = self.autoscalers[uid] = target, metadata["name"]
        if new != old:
            self._autoscaled = None
            for target, _ in filter(None, (old, new)):
                self._on_change(target)

    def autoscaler_of(self, target: Target) -> str | None:
        if self._autoscaled is None:
            self._autoscaled = dict(self.autoscalers.values())
        return self._autoscaled.get(target)

    def revisions(self, workload: Scalable) -> list[Scalable]:
        """The ReplicaSets that own its pods."""
        if workload.target.kind == "ReplicaSet":
            return [workload]
        return [self.by_uid[uid] for uid in self._owned.get(workload.uid, ()) if uid in self.by_uid]

    def pods_of(self, workload: Scalable) -> list[Pod]:
        uids = (uid for revision in self.revisions(workload) for uid in self._owned.get(revision.uid, ()))
        return [self.pods[uid] for uid in uids if uid in self.pods]

    def _link(self, uid: str, old: Scalable | Pod | None, new: Scalable | Pod | None) -> None:
        if old and old.owner:
            self._owned[old.owner.uid].discard(uid)
            if not self._owned[old.owner.uid]:
                del self._owned[old.owner.uid]
        if new and new.owner:
            self._owned.setdefault(new.owner.uid, set()).add(uid)


def has_room(pod: Pod) -> bool:
    return bool(pod.node_name or pod.nominated_node) and not pod.terminating


def oldest_unschedulable(pods: Iterable[Pod]) -> Pod | None:
    """Of those that a scheduler has refused."""
    refused = (pod for pod in pods if pod.unscheduled and not (pod.gated or pod.terminating or has_room(pod)))
    return min(refused, key=lambda pod: pod.created or 0, default=None)


def read(workload: Scalable, revisions: list[Scalable], pods: list[Pod], *, stuck: bool) -> Reading:
    live = [pod for pod in pods if not pod.terminating]
    bound, ready, limit = sum(map(has_room, live)), sum(pod.ready for pod in live), None
    if not workload.rolling and bound < workload.replicas:
        limit = bound if stuck else len(live) if workload.failure and len(live) < workload.replicas else None
    return Reading(
        workload.replicas,
        bound,
        ready_at_least=min(ready, workload.available, workload.replicas),
        ready_at_most=max(ready, workload.ready),
        limit=limit,
        template=crc32(workload.template),
        rolling=workload.rolling,
        mixed=workload.rolling and sum(each.replicas > 0 for each in revisions) != 1,
        leaving=len(live) < len(pods),
        lagging=workload.lagging,
    )
