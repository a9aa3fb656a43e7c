"""What a server would accept in a file, but its writer cannot have meant."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from predicates.groups.peers import GROUP, POLICY, REPLICAS
from predicates.groups.pools import SPLIT
from scheduler.manifests.controllers import CONTROLLERS
from scheduler.manifests.objects import (
    Key,
    Object,
    annotations_of,
    controller_of,
    describe,
    key_for,
    key_of,
    kind_of,
    labels_of,
)

_PREFIX = "berth/"


def input_warnings(given: list[Object], admitted: list[Object]) -> dict[str, list[str]]:
    """Each doubt about the objects from files, with the names of those that it concerns."""
    state, found = {key_of(obj): obj for obj in admitted}, defaultdict(list)
    for obj in given:
        for doubt in _doubts(state[key_of(obj)], state):
            found[doubt].append(describe(obj))
    return found


def _doubts(obj: Object, known: Collection[Key]) -> Iterator[str]:
    if obj["kind"] == "Node" and "pods" not in obj["status"]["allocatable"]:
        yield "status.allocatable has no pods, so no pod fits; a kubelet would give `pods: 110`"
    elif obj["kind"] == "Pod":
        yield from _swapped(obj)
        if kind := _absent_owner(obj, known):
            yield f"its {kind} is not in the input, so its number of replicas is unknown"
    elif kind_of(obj) in CONTROLLERS:
        template = obj["spec"]["template"]
        yield from _swapped(template)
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


def _absent_owner(pod: Object, known: Collection[Key]) -> str | None:
    """The kind of a controller that the pod's rules need, as a dump of nodes and pods alone lacks."""
    annotations, owner = annotations_of(pod), controller_of(pod)
    if not owner or REPLICAS in annotations or not (POLICY in annotations or SPLIT in annotations):
        return None
    key = key_for(owner["kind"], pod["metadata"]["namespace"], owner["name"], owner["apiVersion"])
    return key[1] if key[:2] in CONTROLLERS and key not in known else None
