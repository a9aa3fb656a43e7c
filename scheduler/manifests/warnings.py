"""What a server would accept in a file, but its writer cannot have meant."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from predicates.groups.peers import GROUP, POLICY, REPLICAS
from predicates.groups.pools import SPLIT
from predicates.model.pod_groups import GROUP_LABEL, VOLCANO_ANNOTATION
from scheduler.core.gangs.needs import DISRUPTION, PREFERRED, SIZE
from scheduler.documents.annotations import meant_by
from scheduler.manifests.controllers import CONTROLLERS, OwnerIndex
from scheduler.manifests.device_checks import slice_doubts
from scheduler.manifests.objects import (
    Key,
    Object,
    annotations_of,
    controller_of,
    describe,
    is_active,
    is_stored,
    key_for,
    key_of,
    kind_of,
    labels_of,
)
from scheduler.manifests.reader import Files
from scheduler.manifests.rollouts import ROLLOUTS
from scheduler.manifests.templates import could_have_made

_PREFIX = "berth/"
_OF_GANGS = (SIZE, PREFERRED, DISRUPTION)  # A required topology with no gang stops its pod instead.


def input_warnings(files: Files, admitted: list[Object]) -> dict[str, list[str]]:
    """Each doubt about the objects from files, with the names of those that it concerns."""
    state, found = {key_of(obj): obj for obj in admitted}, defaultdict(list)
    given = files.objects
    for key, each in files.newer.items():
        if key in state:
            found[f"this may be newer than Berth, and is not acted on: {each.problem}"].append(describe(state[key]))
    for obj in given:
        for doubt in _doubts(state[key_of(obj)], state):
            found[doubt].append(describe(obj))
    for obj, doubt in slice_doubts([obj for obj in given if obj["kind"] == "ResourceSlice"], state):
        found[doubt].append(describe(obj))
    return found


def unsimulated(files: Files, admitted: list[Object]) -> Iterator[tuple[str, list[str]]]:
    """What a simulation leaves out of a dump, with the names of the objects that it concerns."""
    if files.skipped:
        yield "Berth does not act on these, so only the pods that exist already are simulated", files.skipped

    given, replaced = files.objects, files.replaced
    keys = [key_of(obj) for obj in given if kind_of(obj) in ROLLOUTS and is_stored(obj) and key_of(obj) not in replaced]
    owners = OwnerIndex({key_of(obj): obj for obj in admitted} if keys else {})
    if names := [describe(owners.state[key]) for key in keys if _unlike_its_pods(owners.state[key], owners)]:
        yield "the template differs from the pods; to roll a change out, give it in a file after the dump", names


def _unlike_its_pods(workload: Object, owners: OwnerIndex) -> bool:
    # A Deployment's ReplicaSets, where the input has them, say for certain.
    pods = owners.without_replica_set(workload) if workload["kind"] == "Deployment" else owners.pods(workload)
    pods = list(filter(is_active, pods))
    return bool(pods) and not any(could_have_made(workload["spec"]["template"], pod) for pod in pods)


def _doubts(obj: Object, known: Collection[Key]) -> Iterator[str]:
    if obj["kind"] == "Node" and "pods" not in obj["status"]["allocatable"]:
        yield "status.allocatable has no pods, so no pod fits; a kubelet would give `pods: 110`"
    elif obj["kind"] == "Pod":
        yield from _swapped(obj)
        yield from _unread(obj)
        if kind := _absent_owner(obj, known):
            yield f"its {kind} is not in the input, so its number of replicas is unknown"
    elif kind_of(obj) in CONTROLLERS:
        template = obj["spec"]["template"]
        yield from _swapped(template)
        yield from _unread(template)
        for key in annotations_of(obj):
            if key.startswith(_PREFIX) and key not in annotations_of(template):
                yield f"the annotation {key} has no effect here; put it under spec.template.metadata"


def _swapped(pod: Object) -> Iterator[str]:
    labels, annotations = labels_of(pod), annotations_of(pod)
    for key in labels:
        if key.startswith(_PREFIX) and key != GROUP and key not in annotations:
            yield f"{key} has no effect as a label; make it an annotation"
    if GROUP in annotations and GROUP not in labels:
        yield f"{GROUP} has no effect as an annotation; make it a label"


def _unread(pod: Object) -> Iterator[str]:
    annotations = annotations_of(pod)
    in_gang = GROUP_LABEL in labels_of(pod) or VOLCANO_ANNOTATION in annotations
    in_gang = in_gang or "schedulingGroup" in (pod.get("spec") or {})
    for key in (key for key in annotations if key.startswith("berth")):
        if key in _OF_GANGS and not in_gang:
            yield f"{key} has no effect on a pod that is in no gang; give the pod the label {GROUP_LABEL}"
        elif meant := meant_by(key):
            yield f"Berth does not read the annotation {key}; did you mean {meant}?"


def _absent_owner(pod: Object, known: Collection[Key]) -> str | None:
    """The kind of a controller that the pod's rules need, as a dump of nodes and pods alone lacks."""
    annotations, owner = annotations_of(pod), controller_of(pod)
    if not owner or REPLICAS in annotations or not (POLICY in annotations or SPLIT in annotations):
        return None
    key = key_for(owner["kind"], pod["metadata"]["namespace"], owner["name"], owner["apiVersion"])
    return key[1] if key[:2] in CONTROLLERS and key not in known else None
