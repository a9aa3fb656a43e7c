"""Where the API serves each kind of object."""

from urllib.parse import quote

from attrs import Factory, field, frozen

from predicates.kinds import KINDS, Kind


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


def _resource(kind: Kind) -> Resource:
    version = kind.api_version.rpartition("/")[2]
    return Resource(
        kind.kind, kind.group, version, kind.plural, kind.namespaced, kind.optional, kind.field_selector, kind.key
    )


WATCHED = tuple(map(_resource, KINDS))
_BY_KEY = {resource.key: resource for resource in WATCHED}

POD = _BY_KEY["Pod"]
NODE = _BY_KEY["Node"]
CLAIM = _BY_KEY["PersistentVolumeClaim"]
VOLUME = _BY_KEY["PersistentVolume"]
DEVICE_CLAIM = _BY_KEY["ResourceClaim"]
ELASTIC_QUOTA = _BY_KEY["ElasticQuota"]
DEPLOYMENT = _BY_KEY["Deployment"]
PRIORITY_CLASS = Resource("PriorityClass", "scheduling.k8s.io", "v1", "priorityclasses", namespaced=False)
DAEMON_SET = Resource("DaemonSet", "apps", "v1", "daemonsets")
RUNTIME_CLASS = Resource("RuntimeClass", "node.k8s.io", "v1", "runtimeclasses", namespaced=False)
LIMIT_RANGE = Resource("LimitRange", "", "v1", "limitranges")
RESOURCE_QUOTA = Resource("ResourceQuota", "", "v1", "resourcequotas")
CLAIM_TEMPLATE = Resource("ResourceClaimTemplate", "resource.k8s.io", "v1", "resourceclaimtemplates", optional=True)
LEASE = Resource("Lease", "coordination.k8s.io", "v1", "leases")
