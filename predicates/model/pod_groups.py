"""The three kinds that are called PodGroup: the scheduler plugins', Volcano's and Kubernetes' own."""

from attrs import field, frozen

from predicates.model.quantity import amount, parse_millis
from predicates.model.sharing import NONE, FrozenMap, Json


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
    phase: str = field(default="", eq=False)


def parse_pod_group(raw: Json) -> PodGroup:
    spec = raw.get("spec") or {}
    tasks = {name: int(count) for name, count in (spec.get("minTaskMember") or {}).items() if int(count) > 0}
    resources = {name: amount(name, parse_millis(str(text))) for name, text in (spec.get("minResources") or {}).items()}
    return PodGroup(
        int(spec.get("minMember", 1)),
        FrozenMap(tasks),
        FrozenMap(resources),
        uid=raw["metadata"]["uid"],
        phase=(raw.get("status") or {}).get("phase") or "",
    )
