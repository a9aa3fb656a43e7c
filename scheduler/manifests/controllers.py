"""What each workload controller would still create. Nothing is built until `Shortfall.pods` is read."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import count, islice, repeat

from attrs import field, frozen

from predicates.model.nodes import parse_node
from predicates.model.pod_groups import gang_named_by
from scheduler.core.gangs.needs import SIZE
from scheduler.manifests import daemon_nodes
from scheduler.manifests.kinds import KINDS, GroupKind
from scheduler.manifests.objects import (
    Key,
    Object,
    annotations_of,
    controller_of,
    controller_reference,
    is_active,
    key_for,
    kind_of,
    labels_of,
    made_up_suffix,
    made_up_uid,
    with_fields,
)
from scheduler.manifests.pod_index import PodIndex
from scheduler.manifests.templates import TEMPLATE_HASH, same_template

REVISION = "controller-revision-hash"
COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
_POD_GROUP_APIS = [group for group, kind in KINDS if kind == "PodGroup"]
_JOB_ENDINGS = ("Complete", "Failed", "SuccessCriteriaMet", "FailureTarget")


@frozen
class NewPod:
    """How one pod differs from its template."""

    name: str  # A name that ends in a dash is to be generated from.
    labels: dict[str, str] = field(factory=dict)
    annotations: dict[str, str] = field(factory=dict)
    node: str | None = None


@frozen
class Shortfall:
    owner: Object  # For a Deployment this is a ReplicaSet, new or scaled up.
    template: Object
    count: int
    pods: Iterable[NewPod]


class OwnerIndex:
    """Who owns what in the input."""

    def __init__(self, state: dict[Key, Object]) -> None:
        self.state = state
        self.nodes = [parse_node(obj) for obj in state.values() if obj["kind"] == "Node"]
        self._owned: dict[tuple[str, str], list[Object]] = defaultdict(list)
        self._stranded: dict[tuple[str, str], list[Object]] = defaultdict(list)
        orphans = []
        for (_, kind, namespace, _), obj in state.items():
            if owner := controller_of(obj):
                self._owned[kind, owner["uid"]].append(obj)
                if kind == "Pod" and key_for("ReplicaSet", namespace, owner["name"]) not in state:
                    suffix = f"-{labels_of(obj).get(TEMPLATE_HASH)}"
                    if kind_of(owner) == ("apps", "ReplicaSet") and owner["name"].endswith(suffix):
                        self._stranded[namespace, owner["name"].removesuffix(suffix)].append(obj)
            elif kind == "Pod":
                orphans.append(obj)
        self._orphans = PodIndex(orphans)

    @cached_property
    def in_gangs(self) -> dict[tuple[str, str], list[Object]]:
        """The pods and the workloads of each gang, by its namespace and name."""
        found = defaultdict(list)
        for key, obj in self.state.items():
            if key[1] == "Pod" or key[:2] in CONTROLLERS:
                found[key[2], gang_named_by(obj["spec"].get("template", obj))].append(obj)
        return found

    def owned(self, kind: str, owner: Object) -> list[Object]:
        return self._owned.get((kind, owner["metadata"]["uid"]), [])

    def pods(self, owner: Object) -> list[Object]:
        """Its own pods, and the ownerless ones that it would adopt."""
        selector = owner["spec"].get("selector", {})
        if owner["kind"] == "ReplicationController":
            selector = {"matchLabels": selector}
        adopted = self._orphans.select(owner["metadata"]["namespace"], selector) if any(selector.values()) else []
        return self.owned("Pod", owner) + adopted

    def without_replica_set(self, deployment: Object) -> list[Object]:
        """Its pods whose ReplicaSet was left out of the input, known by that ReplicaSet's name."""
        return self._stranded.get((deployment["metadata"]["namespace"], deployment["metadata"]["name"]), [])


def _replica_set(owner: Object, owners: OwnerIndex) -> Shortfall | None:
    parent = controller_of(owner)
    if parent and kind_of(parent) == ("apps", "Deployment"):
        deployment = owners.state.get(key_for("Deployment", owner["metadata"]["namespace"], parent["name"]))
        if deployment and deployment["metadata"]["uid"] == parent["uid"]:
            return None
    missing = owner["spec"]["replicas"] - sum(map(is_active, owners.pods(owner)))
    return alike(owner, owner["spec"]["template"], missing)


def _deployment(deployment: Object, owners: OwnerIndex) -> Shortfall:
    pods = [pod for each in owners.owned("ReplicaSet", deployment) for pod in owners.owned("Pod", each)]
    missing = deployment["spec"]["replicas"] - sum(map(is_active, pods + owners.without_replica_set(deployment)))
    owner, template = current_replica_set(deployment, owners)
    owner = with_fields(owner, "spec", replicas=sum(map(is_active, owners.owned("Pod", owner))) + missing)
    return alike(owner, template, missing)


def current_replica_set(deployment: Object, owners: OwnerIndex) -> tuple[Object, Object]:
    """The ReplicaSet that the Deployment's template has or would get, and the template of its pods."""
    template = deployment["spec"]["template"]
    current = [
        each for each in owners.owned("ReplicaSet", deployment) if same_template(template, each["spec"]["template"])
    ]
    owner = max(current, key=lambda each: each["spec"]["replicas"]) if current else _new_replica_set(deployment, owners)
    return owner, _with_labels(template, labels_of(owner["spec"]["template"]))


def _new_replica_set(deployment: Object, owners: OwnerIndex) -> Object:
    metadata, spec = deployment["metadata"], deployment["spec"]
    for collisions in count():
        digest = _template_hash(deployment, collisions)
        key = key_for("ReplicaSet", metadata["namespace"], f"{metadata['name']}-{digest}")
        if key not in owners.state:
            break
    template = _with_labels(spec["template"], {TEMPLATE_HASH: digest})
    return {
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "metadata": {
            "name": key[3],
            "namespace": key[2],
            "uid": made_up_uid(*key),
            "labels": labels_of(template),
            "ownerReferences": [controller_reference(deployment)],
        },
        "spec": {
            "selector": with_fields(spec["selector"], "matchLabels", **{TEMPLATE_HASH: digest}),
            "template": template,
        },
        "status": {},
    }


def _stateful_set(owner: Object, owners: OwnerIndex) -> Shortfall:
    name, ordinals = owner["metadata"]["name"], ordinals_of(owner)

    def is_missing(ordinal: int) -> bool:
        pod = owners.state.get(key_for("Pod", owner["metadata"]["namespace"], f"{name}-{ordinal}"))
        return pod is None or not is_active(pod)

    # Only a range longer than the input needs no count, and that spares walking a huge one.
    missing = len(ordinals) if len(ordinals) > len(owners.state) else sum(map(is_missing, ordinals))
    members = (member(name, ordinal) for ordinal in ordinals if is_missing(ordinal))
    if missing > 1 and starts_in_order(owner) and _stops_at(len(ordinals) - missing + 1, owner, owners):
        return Shortfall(owner, revision_template(owner), 1, islice(members, 1))
    return Shortfall(owner, revision_template(owner), missing, members)


def ordinals_of(stateful_set: Object) -> range:
    start = stateful_set["spec"].get("ordinals", {}).get("start", 0)
    return range(start, start + stateful_set["spec"]["replicas"])


def starts_in_order(workload: Object) -> bool:
    return kind_of(workload) == ("apps", "StatefulSet") and workload["spec"].get("podManagementPolicy") != "Parallel"


def _stops_at(count: int, owner: Object, owners: OwnerIndex) -> bool:
    """Whether a StatefulSet's gang needs more pods than this before any is Ready, and nothing else supplies them."""
    template, namespace = owner["spec"]["template"], owner["metadata"]["namespace"]
    if gang_size(template, namespace, owners.state) <= count:
        return False
    own = {id(obj) for obj in (owner, *owners.pods(owner))}
    return all(id(obj) in own for obj in owners.in_gangs[namespace, gang_named_by(template)])


def pod_groups_of(template: Object, namespace: str, state: Mapping[Key, Object]) -> list[Object]:
    """The PodGroups that a pod or a template names."""
    keys = [(group, "PodGroup", namespace, gang_named_by(template)) for group in _POD_GROUP_APIS]
    return [state[key] for key in keys if key in state]


def gang_size(template: Object, namespace: str, state: Mapping[Key, Object]) -> int:
    """The size that its gang's annotation or PodGroup gives, or 0 if that is unknown."""
    if gang_named_by(template) and (stated := annotations_of(template).get(SIZE, "")).isdecimal():
        return int(stated[:9])
    spec = next(iter(pod_groups_of(template, namespace, state)), {}).get("spec", {})
    return int(spec.get("minMember") or spec.get("schedulingPolicy", {}).get("gang", {}).get("minCount", 0))


def member(name: str, ordinal: int) -> NewPod:
    pod = f"{name}-{ordinal}"
    return NewPod(pod, {"statefulset.kubernetes.io/pod-name": pod, "apps.kubernetes.io/pod-index": str(ordinal)})


def revision_template(owner: Object) -> Object:
    revision = owner.get("status", {}).get("updateRevision") or f"{owner['metadata']['name']}-{_template_hash(owner)}"
    return _with_labels(owner["spec"]["template"], {REVISION: revision})


def _job(job: Object, owners: OwnerIndex) -> Shortfall | None:
    spec, status = job["spec"], job.get("status", {})
    conditions = status.get("conditions") or ()
    ended = any(each.get("type") in _JOB_ENDINGS and each.get("status") == "True" for each in conditions)
    if ended or spec.get("suspend"):
        return None
    pods = owners.pods(job)
    active = [pod for pod in pods if is_active(pod)]
    succeeded = [pod for pod in pods if pod.get("status", {}).get("phase") == "Succeeded"]
    done = max(status.get("succeeded", 0), len(succeeded))
    # With no completion count, the first success says that the work has run out.
    left = spec["completions"] - done if "completions" in spec else 0 if done else spec["parallelism"]
    missing = min(spec["parallelism"], left) - len(active)
    if spec.get("completionMode") != "Indexed":
        return alike(job, spec["template"], missing)

    def indexed(index: int) -> NewPod:
        mark = {COMPLETION_INDEX: str(index)}
        return NewPod(f"{job['metadata']['name']}-{index}-", mark, mark)

    taken = [annotations_of(pod).get(COMPLETION_INDEX, "") for pod in active + succeeded]
    taken += [part for field in ("completedIndexes", "failedIndexes") for part in status.get(field, "").split(",")]
    free = _free_indexes(taken, spec.get("completions", spec["parallelism"]))
    return Shortfall(job, spec["template"], missing, map(indexed, islice(free, max(0, missing))))


def _free_indexes(taken: list[str], total: int) -> Iterator[int]:
    """The indexes below `total` outside entries such as 4 and 7-9."""
    bounds = [entry.split("-") for entry in taken]
    spans = [(int(ends[0]), int(ends[-1])) for ends in bounds if all(end.isdecimal() and len(end) < 11 for end in ends)]
    position = 0
    for first, last in [*sorted(spans), (total, total)]:
        yield from range(position, min(first, total))
        position = max(position, last + 1)


def daemon_template(owner: Object) -> Object:
    template = _with_labels(owner["spec"]["template"], {REVISION: _template_hash(owner)})
    return template | {"spec": daemon_nodes.with_daemon_tolerations(template["spec"])}


def _daemon_set(owner: Object, owners: OwnerIndex) -> Shortfall:
    template = daemon_template(owner)
    covered = {daemon_nodes.pinned_node(pod["spec"]) for pod in owners.pods(owner) if is_active(pod)}
    nodes = [name for name in daemon_nodes.eligible(template["spec"], owners.nodes) if name not in covered]
    return Shortfall(owner, template, len(nodes), (NewPod(f"{owner['metadata']['name']}-", node=n) for n in nodes))


def alike(owner: Object, template: Object, missing: int) -> Shortfall:
    return Shortfall(owner, template, missing, repeat(NewPod(f"{owner['metadata']['name']}-"), missing))


def _with_labels(template: Object, labels: dict[str, str]) -> Object:
    return with_fields(template, "metadata", labels=labels | labels_of(template))


def _template_hash(owner: Object, collisions: int = 0) -> str:
    # In pieces, since a template that names one text many times is far larger as JSON than in memory.
    return made_up_suffix(json.JSONEncoder(sort_keys=True).iterencode([owner["spec"]["template"], collisions]), 10)


CONTROLLERS: dict[GroupKind, Callable[[Object, OwnerIndex], Shortfall | None]] = {
    ("apps", "Deployment"): _deployment,
    ("apps", "ReplicaSet"): _replica_set,
    ("", "ReplicationController"): _replica_set,
    ("apps", "StatefulSet"): _stateful_set,
    ("batch", "Job"): _job,
    ("apps", "DaemonSet"): _daemon_set,
}
