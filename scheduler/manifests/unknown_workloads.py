"""Whether an object of a kind that Berth does not read looks as if it makes pods."""

from typing import Any

from scheduler.manifests.kinds import api_group
from scheduler.manifests.objects import Object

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


def seems_to_make_pods(obj: Object) -> bool:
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
