"""Claims, volumes, storage classes and what CSI drivers publish."""

from typing import Any

from attrs import field, frozen

from predicates.model.disks import Attachable, parse_attachable
from predicates.model.meta import parse_labels, parse_owner
from predicates.model.migration import Translation, translate
from predicates.model.quantity import parse_whole
from predicates.model.selectors import (
    EVERYTHING,
    NODE_NAME,
    NOTHING,
    NodeSelector,
    Requirement,
    Selector,
    parse_node_selector,
    parse_selector,
)
from predicates.model.sharing import FrozenMap, Json, Labels, shared

SELECTED_NODE = "volume.kubernetes.io/selected-node"
BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
BETA_CLASS = "volume.beta.kubernetes.io/storage-class"
MIGRATED_PLUGINS = "storage.alpha.kubernetes.io/migrated-plugins"


@frozen(cache_hash=True)
class Claim:
    namespace: str
    name: str
    uid: str
    resource_version: str = field(eq=False)
    class_name: str
    size_bytes: int
    access_modes: frozenset[str]
    volume_mode: str
    attributes_class: str
    selector: Selector
    volume_name: str
    bound: bool  # The volume controller has finished, which is more than having a volume name.
    lost: bool
    terminating: bool
    selected_node: str | None
    owner_uid: str | None


@frozen(cache_hash=True)
class ClaimRef:
    namespace: str
    name: str
    uid: str

    def names(self, claim: Claim) -> bool:
        return (self.namespace, self.name) == (claim.namespace, claim.name) and self.uid in ("", claim.uid)


@frozen(cache_hash=True)
class Volume:
    name: str
    resource_version: str = field(eq=False)
    labels: Labels
    class_name: str
    size_bytes: int
    access_modes: frozenset[str]
    volume_mode: str
    attributes_class: str
    affinity: NodeSelector | None
    claim_ref: ClaimRef | None
    available: bool
    terminating: bool
    attachable: Attachable | None
    translation: Translation | None  # For an in-tree volume whose affinity changes once it is bound.


@frozen(cache_hash=True)
class NodeDrivers:
    """A CSINode."""

    installed: frozenset[str]
    limits: FrozenMap[int]  # A driver that publishes none has no limit.
    migrated: frozenset[str]  # The in-tree plugins whose volumes the node hands to CSI drivers.


@frozen
class Driver:
    publishes_capacity: bool
    required_on_node: bool


@frozen(cache_hash=True)
class StorageClass:
    provisioner: str
    waits_for_consumer: bool
    topologies: NodeSelector | None


@frozen
class Capacity:
    class_name: str
    nodes: Selector
    largest_bytes: int
    total_bytes: int


@frozen
class Attachment:
    node_name: str
    driver: str
    volume_name: str


def _class_name(raw: Json) -> str:
    annotations = raw["metadata"].get("annotations") or {}
    return str(annotations.get(BETA_CLASS, raw["spec"].get("storageClassName") or ""))


def parse_claim(raw: Json) -> Claim:
    metadata, spec = raw["metadata"], raw["spec"]
    annotations, owner = metadata.get("annotations") or {}, parse_owner(metadata)
    return Claim(
        namespace=metadata["namespace"],
        name=metadata["name"],
        uid=metadata["uid"],
        resource_version=metadata.get("resourceVersion", ""),
        class_name=_class_name(raw),
        size_bytes=parse_whole(((spec.get("resources") or {}).get("requests") or {}).get("storage", "0")),
        access_modes=_modes(spec.get("accessModes")),
        volume_mode=spec.get("volumeMode") or "Filesystem",
        attributes_class=spec.get("volumeAttributesClassName") or "",
        selector=parse_selector(spec["selector"]) if spec.get("selector") else EVERYTHING,
        volume_name=spec.get("volumeName") or "",
        bound=bool(spec.get("volumeName")) and BIND_COMPLETED in annotations,
        lost=(raw.get("status") or {}).get("phase") == "Lost",
        terminating="deletionTimestamp" in metadata,
        selected_node=annotations.get(SELECTED_NODE),
        owner_uid=owner.uid if owner else None,
    )


def parse_volume(raw: Json) -> Volume:
    metadata, spec = raw["metadata"], raw["spec"]
    required, ref = (spec.get("nodeAffinity") or {}).get("required"), spec.get("claimRef")
    labels, affinity = parse_labels(metadata), None if required is None else _volume_affinity(required)
    return Volume(
        name=metadata["name"],
        resource_version=metadata.get("resourceVersion", ""),
        labels=labels,
        class_name=_class_name(raw),
        size_bytes=parse_whole((spec.get("capacity") or {}).get("storage", "0")),
        access_modes=_modes(spec.get("accessModes")),
        volume_mode=spec.get("volumeMode") or "Filesystem",
        attributes_class=spec.get("volumeAttributesClassName") or "",
        affinity=affinity,
        claim_ref=ClaimRef(ref.get("namespace", ""), ref.get("name", ""), ref.get("uid", "")) if ref else None,
        available=(raw.get("status") or {}).get("phase") == "Available",
        terminating="deletionTimestamp" in metadata,
        attachable=parse_attachable(spec),
        translation=translate(spec, affinity, labels),
    )


@shared
def _modes(raw: list[str] | None) -> frozenset[str]:
    return frozenset(raw or ())


@shared
def _volume_affinity(raw: Json) -> NodeSelector:
    # Upstream and the kubelet match a volume against labels alone, so matchFields always passes.
    return tuple(
        Selector(frozenset(need for need in term.requirements if need.key != NODE_NAME))
        for term in parse_node_selector(raw)
    )


def parse_storage_class(raw: Json) -> StorageClass:
    def topology(term: Json) -> Selector:
        items = term.get("matchLabelExpressions") or ()
        needs = frozenset(Requirement(item["key"], "In", frozenset(item.get("values") or ())) for item in items)
        return Selector(needs) if needs else NOTHING

    return StorageClass(
        raw.get("provisioner", ""),
        raw.get("volumeBindingMode") == "WaitForFirstConsumer",
        tuple(map(topology, raw.get("allowedTopologies") or ())) or None,
    )


def parse_node_drivers(raw: Json) -> NodeDrivers:
    drivers = (raw.get("spec") or {}).get("drivers") or ()
    counts = {driver["name"]: (driver.get("allocatable") or {}).get("count") for driver in drivers}
    migrated = (raw["metadata"].get("annotations") or {}).get(MIGRATED_PLUGINS, "")
    return _node_drivers((counts, migrated))


@shared
def _node_drivers(raw: list[Any]) -> NodeDrivers:
    limits = FrozenMap({name: count for name, count in raw[0].items() if count is not None})
    return NodeDrivers(frozenset(raw[0]), limits, frozenset(raw[1].split(",")))


def parse_driver(raw: Json) -> Driver:
    spec = raw.get("spec") or {}
    return Driver(bool(spec.get("storageCapacity")), bool(spec.get("preventPodSchedulingIfMissing")))


def parse_capacity(raw: Json) -> Capacity:
    largest = raw.get("maximumVolumeSize") or raw.get("capacity")
    return Capacity(
        raw["storageClassName"],
        parse_selector(raw.get("nodeTopology")),
        parse_whole(largest) if largest else -1,
        parse_whole(raw.get("capacity") or "0"),
    )


def parse_attachment(raw: Json) -> Attachment:
    spec = raw["spec"]
    return Attachment(spec["nodeName"], spec["attacher"], (spec.get("source") or {}).get("persistentVolumeName") or "")
