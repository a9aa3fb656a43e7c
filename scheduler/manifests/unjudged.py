"""What a simulation cannot judge: kinds that make pods, and other schedulers' queues, gangs and topologies."""

from collections.abc import Iterator, Mapping
from typing import Any

from attrs import frozen

from scheduler.manifests.controllers import CONTROLLERS
from scheduler.manifests.jobs import refused_changes
from scheduler.manifests.kinds import api_group
from scheduler.manifests.objects import Key, Object, annotations_of, describe, is_stored, key_of, kind_of, labels_of

_SIGNS = frozenset(
    {
        *("containers", "container", "podTemplate", "podSpec", "image", "imageName"),
        *("replicas", "instances", "nodeSets", "numNodes"),
        *("runtimeRef", "pipelineRef", "taskRef", "workflowTemplateRef", "predictor"),
    }
)
# These speak of pods that something else makes.
_PASSIVE_KINDS = ("Policy", "Template", "Runtime", "Class", "Config", "Configuration", "Definition", "Task", "Pipeline")
_PASSIVE_GROUPS = (".k8s.io", "gatekeeper.sh", "kyverno.io")

# The kinds that Berth does not read in these API groups say when or where pods may start.
_FOREIGN_GROUPS = (
    *("scheduling.sigs.k8s.io", "scheduling.volcano.sh", "topology.volcano.sh", "kueue.x-k8s.io"),
    *("scheduling.koordinator.sh", "quota.koordinator.sh", "scheduling.run.ai", "kai.scheduler"),
)
# By the start of a label or an annotation.
_FOREIGN_MARKS = {
    "gang": (
        *("pod-group.scheduling.sigs.k8s.io", "gang.scheduling.koordinator.sh/name", "kueue.x-k8s.io/pod-group-name"),
        *("scheduling.volcano.sh/group-min-member", "yunikorn.apache.org/task-group-name"),
    ),
    "queue": (
        *("kueue.x-k8s.io/queue-name", "scheduling.volcano.sh/queue-name", "quota.scheduling.koordinator.sh/name"),
        *("yunikorn.apache.org/queue", "kai.scheduler/queue", "runai/queue"),
    ),
    "topology": (
        *("kueue.x-k8s.io/podset-required-topology", "kueue.x-k8s.io/podset-slice-required-topology"),
        *("topology.volcano.sh/network-topology-mode", "kai.scheduler/topology-required-placement"),
    ),
}
_FOREIGN_FIELDS = {
    ("batch.volcano.sh", "Job"): ("networkTopology", "partitionPolicy", "queue"),
    ("scheduling.volcano.sh", "PodGroup"): ("networkTopology", "subGroupPolicy", "queue"),
    ("scheduling.k8s.io", "PodGroup"): ("resourceClaims",),
}
_USUAL_QUEUE = "default"  # Volcano's, which has no limit unless it is given one.
_INSTANCE = "app.kubernetes.io/instance"
_MAKES_PODS = "it seems to make pods, but Berth does not know how, so they are not simulated"


@frozen
class Unjudged:
    subject: str
    name: str  # The kind, label, annotation or field.
    message: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.message}"


def doubt_about_unread(obj: Object) -> str | None:
    """Why it matters that Berth does not read an object of this kind, if it does."""
    if (group := api_group(obj.get("apiVersion") or "")) in _FOREIGN_GROUPS:
        return f"Berth does not read this kind of {group}, so it holds back no pod"
    if _seems_to_make_pods(obj):
        return _MAKES_PODS
    return None


def foreign_settings(obj: Object, subject: str) -> Iterator[Unjudged]:
    """What a pod, a workload or a PodGroup asks of another scheduler or of its queues."""
    for key, value in (labels_of(obj) | annotations_of(obj)).items():
        for what, starts in _FOREIGN_MARKS.items():
            if key.startswith(starts) and not (value == _USUAL_QUEUE and "volcano" in key):
                yield Unjudged(subject, key, f"Berth does not read {key}, so its {what} is not simulated")
    for field in _FOREIGN_FIELDS.get(kind_of(obj), ()):
        spec = obj.get("spec", {})
        parts = [spec, *spec.get("tasks", ())] if obj["kind"] == "Job" else [spec]
        if any(part.get(field) and part[field] != _USUAL_QUEUE for part in parts):
            yield Unjudged(subject, field, f"Berth does not read its {field}, so that is not simulated")


def unjudged_objects(given: list[Object], admitted: list[Object], replaced: Mapping[Key, Object]) -> Iterator[Unjudged]:
    """Among the new objects of the kinds that Berth reads."""
    running = None
    for obj in (obj for obj in given if obj["kind"] != "Pod" and not is_stored(obj)):
        yield from foreign_settings(obj, describe(obj))
        for field in refused_changes(obj, replaced.get(key_of(obj), obj)):
            text = f"its {field} is immutable and differs from the cluster's, so it runs only if that is deleted first"
            yield Unjudged(describe(obj), field, text)
        if obj["kind"] == "TidbCluster":
            running = running or {labels_of(each).get(_INSTANCE) for each in admitted if each["kind"] == "Pod"}
            if obj["metadata"]["name"] not in running:
                yield Unjudged(describe(obj), obj["kind"], _MAKES_PODS)
        elif kind_of(obj) in CONTROLLERS and obj["spec"]["template"]["spec"].get("nodeName"):
            text = "its template has a nodeName, so no scheduler checks that its pods fit"
            yield Unjudged(describe(obj), "nodeName", text)


def _seems_to_make_pods(obj: Object) -> bool:
    group = api_group(obj.get("apiVersion") or "")
    # Groups without a dot are Kubernetes' own, and all of its workloads are read.
    if (obj.get("apiVersion") and "." not in group) or group.endswith(_PASSIVE_GROUPS):
        return False
    if obj["kind"].endswith(_PASSIVE_KINDS):
        return False
    todo: list[Any] = [obj.get("spec")]
    while todo:
        value = todo.pop()
        if isinstance(value, list):
            todo += value
        elif isinstance(value, dict):
            resources = value.get("resources")
            if not _SIGNS.isdisjoint(value) or (isinstance(resources, dict) and _asks_for_compute(resources)):
                return True
            todo += value.values()
    return False


def _asks_for_compute(resources: Object) -> bool:
    amounts = (resources.get("requests"), resources.get("limits"))
    return any(isinstance(each, dict) and ("cpu" in each or "memory" in each) for each in amounts)
