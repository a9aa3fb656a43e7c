"""Volume sources that predate CSI: which of them exclude each other, and which CSI driver attaches them."""

from attrs import frozen

from predicates.model.migration import IN_TREE
from predicates.model.sharing import Json

DISK_SOURCES = frozenset({*IN_TREE, "iscsi", "rbd"})


@frozen(cache_hash=True)
class Attachable:
    """A volume that takes one of a CSI driver's attachment slots."""

    driver: str
    handle: str
    plugin: str = ""  # The in-tree plugin, for a volume that is not written as a CSI one.


@frozen(cache_hash=True)
class Disk:
    """An in-line disk. Two pods on one node may share it only if both uses are shareable."""

    identity: tuple[str, ...]
    shareable: bool


def parse_attachable(source: Json) -> Attachable | None:
    if csi := source.get("csi"):
        return Attachable(csi["driver"], csi["volumeHandle"]) if "volumeHandle" in csi else None
    for name, plugin in IN_TREE.items():
        if name in source:
            handle = source[name].get(plugin.disk_field, "")
            # An EBS volume may be spelt aws://zone/vol-1 or vol-1.
            handle = handle.rpartition("/")[2] if name == "awsElasticBlockStore" else handle
            return Attachable(plugin.driver, handle, plugin.name)
    return None


def parse_disks(volume: Json) -> list[Disk]:
    if disk := volume.get("gcePersistentDisk"):
        return [Disk(("gce", disk["pdName"]), bool(disk.get("readOnly")))]
    if disk := volume.get("awsElasticBlockStore"):
        return [Disk(("aws", disk["volumeID"]), False)]
    if disk := volume.get("iscsi"):
        return [Disk(("iscsi", disk["iqn"]), bool(disk.get("readOnly")))]
    if disk := volume.get("rbd"):
        pool = disk.get("pool") or "rbd"
        return [Disk(("rbd", monitor, pool, disk["image"]), bool(disk.get("readOnly"))) for monitor in disk["monitors"]]
    return []
