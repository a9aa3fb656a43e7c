"""Volume sources that predate CSI: which of them exclude each other, and which CSI driver attaches them."""

from attrs import frozen

from predicates.model.sharing import Json

# Volume source -> the field that identifies a disk, its in-tree provisioner, and the driver that took over.
_MIGRATED = {
    "awsElasticBlockStore": ("volumeID", "kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    "gcePersistentDisk": ("pdName", "kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    "azureDisk": ("diskURI", "kubernetes.io/azure-disk", "disk.csi.azure.com"),
    "cinder": ("volumeID", "kubernetes.io/cinder", "cinder.csi.openstack.org"),
    "portworxVolume": ("volumeID", "kubernetes.io/portworx-volume", "pxd.portworx.com"),
}
DRIVER_OF_PROVISIONER = {provisioner: driver for _, provisioner, driver in _MIGRATED.values()}
DISK_SOURCES = frozenset({*_MIGRATED, "iscsi", "rbd"})


@frozen(cache_hash=True)
class Attachable:
    """A volume that takes one of a CSI driver's attachment slots."""

    driver: str
    handle: str


@frozen(cache_hash=True)
class Disk:
    """An in-line disk. Two pods on one node may share it only if both uses are shareable."""

    identity: tuple[str, ...]
    shareable: bool


def parse_attachable(source: Json) -> Attachable | None:
    if csi := source.get("csi"):
        return Attachable(csi["driver"], csi["volumeHandle"]) if "volumeHandle" in csi else None
    for name, (field, _, driver) in _MIGRATED.items():
        if name in source:
            handle = source[name].get(field, "")
            # An EBS volume may be spelt aws://zone/vol-1 or vol-1.
            return Attachable(driver, handle.rpartition("/")[2] if name == "awsElasticBlockStore" else handle)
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
