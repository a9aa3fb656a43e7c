"""The three kinds that are called PodGroup: the scheduler plugins', Volcano's and Kubernetes' own."""

from attrs import field, frozen

from predicates.model.quantity import amount, parse_millis
from predicates.model.sharing import NONE, FrozenMap, Json

GROUP_LABEL = "scheduling.x-k8s.io/pod-group"
VOLCANO_ANNOTATION = "scheduling.k8s.io/group-name"
SCHEDULED_CONDITIONS = {
    "scheduling.k8s.io/v1alpha2": "PodGroupScheduled",
    "scheduling.k8s.io/v1beta1": "PodGroupInitiallyScheduled",
}


@frozen
class PodGroup:
    size: int
    tasks: FrozenMap[int] = NONE  # How many members each of Volcano's tasks needs.
    resources: FrozenMap[int] = NONE  # What the whole job needs, with the pods that it has yet to create.
    topology_key: str = ""
    goes_whole: bool | None = None  # Whether preemption takes all of it or single members, if it says.
    parent: str = ""  # The composite group that it is part of.
    # For whoever writes its status. A change in these concerns no decision.
    uid: str = field(default="", eq=False)
    phase: str = field(default="", eq=False)  # The native kind has none, and is given Running once it is scheduled.


def gang_named_by(template: Json) -> str:
    """The name of the gang that a raw pod or pod template is in, if any."""
    metadata, native = template.get("metadata") or {}, (template.get("spec") or {}).get("schedulingGroup") or {}
    labels, annotations = metadata.get("labels") or {}, metadata.get("annotations") or {}
    return native.get("podGroupName") or labels.get(GROUP_LABEL) or annotations.get(VOLCANO_ANNOTATION) or ""


def parse_pod_group(raw: Json) -> PodGroup:
    spec = raw.get("spec") or {}
    tasks = {name: int(count) for name, count in (spec.get("minTaskMember") or {}).items() if int(count) > 0}
    if sum(tasks.values()) > (size := int(spec.get("minMember", 1))):
        tasks = {}  # As in Volcano, whose jobs give each task's replicas as its minimum whatever their own is.
    resources = {name: amount(name, parse_millis(str(text))) for name, text in (spec.get("minResources") or {}).items()}
    return PodGroup(
        size,
        FrozenMap(tasks),
        FrozenMap(resources),
        uid=raw["metadata"]["uid"],
        phase=(raw.get("status") or {}).get("phase") or "",
    )


def parse_native_pod_group(raw: Json) -> PodGroup:
    """The `basic` policy is no gang, so its size is 0. The disruption mode is a word in 1.36 and a union from 1.37."""
    spec = raw["spec"]
    gang, mode = spec["schedulingPolicy"].get("gang"), spec.get("disruptionMode")
    topology = (spec.get("schedulingConstraints") or {}).get("topology")
    met = {
        each.get("type") for each in (raw.get("status") or {}).get("conditions") or () if each.get("status") == "True"
    }
    return PodGroup(
        int(gang["minCount"]) if gang else 0,
        topology_key=topology[0]["key"] if topology else "",
        goes_whole=(mode == "PodGroup" if isinstance(mode, str) else "all" in mode) if mode else None,
        parent=spec.get("parentCompositePodGroupName") or "",
        uid=raw["metadata"]["uid"],
        phase="" if met.isdisjoint(SCHEDULED_CONDITIONS.values()) else "Running",
    )
