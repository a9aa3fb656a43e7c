"""The kinds of object that Berth reads, and where the API serves them."""

from urllib.parse import quote

from attrs import Factory, field, frozen


@frozen
class Resource:
    """One kind of object. An optional one may be absent from the cluster, or forbidden to us."""

    kind: str
    group: str
    version: str
    plural: str
    namespaced: bool = True
    optional: bool = False
    field_selector: str = ""
    key: str = field(default=Factory(lambda self: self.kind, takes_self=True))  # Unique, which the kind is not.

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    @property
    def selection(self) -> dict[str, str]:
        """The query that narrows a list or a watch to the objects we need."""
        return {"fieldSelector": self.field_selector} if self.field_selector else {}

    def path(self, namespace: str | None = None, name: str | None = None, subresource: str | None = None) -> str:
        """The encoded URL path. Without a namespace, a collection spans all namespaces."""
        path = f"/apis/{self.group}/{self.version}" if self.group else f"/api/{self.version}"
        if namespace and self.namespaced:
            path += f"/namespaces/{quote(namespace, safe='')}"
        path += f"/{self.plural}"
        if name:
            path += f"/{quote(name, safe='')}"
        return f"{path}/{subresource}" if subresource else path

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural


# Succeeded pods hold no room, but they still count towards their gang.
POD = Resource("Pod", "", "v1", "pods", field_selector="status.phase!=Failed")
NODE = Resource("Node", "", "v1", "nodes", namespaced=False)
CLAIM = Resource("PersistentVolumeClaim", "", "v1", "persistentvolumeclaims")
VOLUME = Resource("PersistentVolume", "", "v1", "persistentvolumes", namespaced=False)
DEPLOYMENT = Resource("Deployment", "apps", "v1", "deployments")

WATCHED = (
    POD,
    NODE,
    Resource("Namespace", "", "v1", "namespaces", namespaced=False),
    Resource("Service", "", "v1", "services"),
    Resource("ReplicationController", "", "v1", "replicationcontrollers"),
    Resource("ReplicaSet", "apps", "v1", "replicasets"),
    Resource("StatefulSet", "apps", "v1", "statefulsets"),
    DEPLOYMENT,
    Resource("Job", "batch", "v1", "jobs"),
    CLAIM,
    VOLUME,
    Resource("StorageClass", "storage.k8s.io", "v1", "storageclasses", namespaced=False),
    Resource("CSINode", "storage.k8s.io", "v1", "csinodes", namespaced=False),
    Resource("CSIDriver", "storage.k8s.io", "v1", "csidrivers", namespaced=False),
    Resource("CSIStorageCapacity", "storage.k8s.io", "v1", "csistoragecapacities"),
    Resource("VolumeAttachment", "storage.k8s.io", "v1", "volumeattachments", namespaced=False),
    Resource("PodDisruptionBudget", "policy", "v1", "poddisruptionbudgets"),
    Resource("TidbCluster", "pingcap.com", "v1alpha1", "tidbclusters", optional=True),
    Resource("PodGroup", "scheduling.x-k8s.io", "v1alpha1", "podgroups", optional=True),
    Resource("PodGroup", "scheduling.volcano.sh", "v1beta1", "podgroups", optional=True, key="VolcanoPodGroup"),
)

PRIORITY_CLASS = Resource("PriorityClass", "scheduling.k8s.io", "v1", "priorityclasses", namespaced=False)
DAEMON_SET = Resource("DaemonSet", "apps", "v1", "daemonsets")
RUNTIME_CLASS = Resource("RuntimeClass", "node.k8s.io", "v1", "runtimeclasses", namespaced=False)
LIMIT_RANGE = Resource("LimitRange", "", "v1", "limitranges")
LEASE = Resource("Lease", "coordination.k8s.io", "v1", "leases")
