"""One cluster's Deployments and ReplicaSets, with their pods and autoscalers."""

from collections.abc import Callable, Hashable, Iterable
from zlib import crc32

import orjson
from attrs import field, frozen

from predicates.kinds import KINDS, Kind
from predicates.model.meta import Owner, parse_owner
from predicates.model.pods import Pod
from predicates.model.sharing import Json
from scheduler.core.holds.messages import HOLDING
from scheduler.fleet.federation.inputs import Reading
from scheduler.fleet.federation.preferences import Target
from scheduler.manifests.objects import Object, annotations_of, labels_of
from scheduler.manifests.templates import TEMPLATE_HASH

AUTOSCALER = Kind("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers")
SCALABLE = {each.kind: each for each in KINDS if each.kind in ("Deployment", "ReplicaSet")}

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


@frozen
class Autoscaler:
    """A HorizontalPodAutoscaler."""

    target: Target  # What it scales.
    name: str
    uid: str
    version: str = field(eq=False)  # Its status changes with every new metric, which calls for no decision.
    owner: Owner | None
    minimum: int
    maximum: int


@frozen
class Setting:
    """The field through which Berth sets a workload's replicas in one cluster, as it was read."""

    workload: Scalable
    autoscaler: Autoscaler | None  # With one, the field is its `minReplicas`.

    @classmethod
    def of(cls, workload: Scalable, autoscaler: Autoscaler | None) -> "Setting":
        # An autoscaler does nothing for a workload that has no replicas, so that has to be started by its `scale`.
        is_idle = autoscaler and autoscaler.minimum and not workload.replicas
        return cls(workload, None if is_idle else autoscaler)

    @property
    def replicas(self) -> int:
        return self.autoscaler.minimum if self.autoscaler else self.workload.replicas

    @property
    def version(self) -> str:
        return (self.autoscaler or self.workload).version

    @property
    def kind(self) -> Kind:
        return AUTOSCALER if self.autoscaler else SCALABLE[self.workload.target.kind]

    def change_to(self, replicas: int) -> str:
        change = f"from {self.replicas} to {replicas}"
        return f"{change} by the minReplicas of {self.autoscaler.name}" if self.autoscaler else change


def parse_autoscaler(raw: Json) -> Autoscaler:
    metadata, spec = raw["metadata"], raw["spec"]
    return Autoscaler(
        Target(spec["scaleTargetRef"]["kind"], metadata["namespace"], spec["scaleTargetRef"]["name"]),
        metadata["name"],
        metadata["uid"],
        metadata["resourceVersion"],
        parse_owner(metadata),
        spec.get("minReplicas", 1),
        spec["maxReplicas"],
    )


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
        self._on_change = on_change
        self._owned: dict[Hashable, set[str]] = {}  # The UIDs of an owner's pods or ReplicaSets.
        self._autoscalers: dict[str, Autoscaler] = {}  # By UID.
        self._autoscaled: dict[Hashable, set[str]] = {}  # The UIDs of a workload's autoscalers.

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
        old, new = self._autoscalers.pop(uid, None), parse_autoscaler(raw) if raw else None
        if new:
            self._autoscalers[uid] = new
        _move(self._autoscaled, uid, old and old.target, new and new.target)
        if new != old:
            for each in filter(None, (old, new)):
                self._on_change(each.target)

    def autoscalers_of(self, target: Target) -> list[Autoscaler]:
        return [self._autoscalers[uid] for uid in self._autoscaled.get(target, ())]

    def revisions(self, workload: Scalable) -> list[Scalable]:
        """The ReplicaSets that own its pods."""
        if workload.target.kind == "ReplicaSet":
            return [workload]
        return [self.by_uid[uid] for uid in self._owned.get(workload.uid, ()) if uid in self.by_uid]

    def pods_of(self, workload: Scalable) -> list[Pod]:
        uids = (uid for revision in self.revisions(workload) for uid in self._owned.get(revision.uid, ()))
        return [self.pods[uid] for uid in uids if uid in self.pods]

    def _link(self, uid: str, old: Scalable | Pod | None, new: Scalable | Pod | None) -> None:
        _move(self._owned, uid, old and old.owner and old.owner.uid, new and new.owner and new.owner.uid)


def _move(index: dict[Hashable, set[str]], uid: str, old: Hashable, new: Hashable) -> None:
    """Move a UID from one key of an index to another. None stands for no key."""
    if old:
        index[old].discard(uid)
        if not index[old]:
            del index[old]
    if new:
        index.setdefault(new, set()).add(uid)


def has_room(pod: Pod) -> bool:
    """Whether the pod has a node, or victims are leaving one for it. A held node may take days to empty."""
    is_held = pod.unscheduled is not None and pod.unscheduled[1].endswith(HOLDING)
    return bool(pod.node_name or (pod.nominated_node and not is_held)) and not pod.terminating


def oldest_unschedulable(pods: Iterable[Pod]) -> Pod | None:
    """Of those that a scheduler has refused."""
    refused = (pod for pod in pods if pod.unscheduled and not (pod.gated or pod.terminating or has_room(pod)))
    return min(refused, key=lambda pod: pod.created or 0, default=None)


def read(setting: Setting, revisions: list[Scalable], pods: list[Pod], patience: float, now: float) -> Reading:
    """Count a workload's pods. One that has been unschedulable for `patience` seconds shows the cluster's limit."""
    workload, live = setting.workload, [pod for pod in pods if not pod.terminating]
    bound, ready = sum(map(has_room, live)), sum(pod.ready for pod in live)
    refused = oldest_unschedulable(pods)
    limit, limit_at = None, (refused.created or 0) + patience if refused else None
    if not workload.rolling and bound < workload.replicas:
        if limit_at is not None and limit_at <= now:
            limit = bound
        elif workload.failure and len(live) < workload.replicas:
            limit = len(live)
    available = min(ready, workload.available, workload.replicas)
    return Reading(
        setting.replicas,
        bound,
        ready_at_least=min(available, setting.replicas),
        ready_at_most=max(ready, workload.ready),
        limit=limit,
        template=crc32(workload.template),
        rolling=workload.rolling,
        mixed=workload.rolling and sum(each.replicas > 0 for each in revisions) != 1,
        leaving=len(live) < len(pods),
        lagging=workload.lagging,
        limit_at=limit_at,
        autoscaled=workload.replicas if setting.autoscaler else 0,
        available=available,
    )
