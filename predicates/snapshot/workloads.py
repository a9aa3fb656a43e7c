"""Controllers and the other objects that group pods."""

from predicates.model.elastic_quotas import ElasticQuota
from predicates.model.meta import Owner
from predicates.model.pod_groups import PodGroup
from predicates.model.pods import Pod
from predicates.model.resource_quotas import ResourceQuota
from predicates.model.selectors import equal_to
from predicates.model.workloads import WORKLOAD_KINDS, Service, TidbCluster, Workload
from predicates.snapshot.stores import GroupedStore, SelectingStore, Store


class Workloads:
    def __init__(self) -> None:
        self.controllers: dict[str, GroupedStore[Workload]] = {
            kind: GroupedStore(lambda workload: workload.owner and workload.owner.uid) for kind in WORKLOAD_KINDS
        }
        self.elastic_quotas: GroupedStore[ElasticQuota] = GroupedStore(lambda quota: quota.namespace)
        self.resource_quotas: GroupedStore[ResourceQuota] = GroupedStore(lambda quota: quota.namespace)
        self.services: SelectingStore[Service] = SelectingStore(lambda service: equal_to(service.selector))
        self.pod_groups: Store[PodGroup] = Store()
        self.volcano_pod_groups: Store[PodGroup] = Store()
        self.native_pod_groups: Store[PodGroup] = Store()
        self.alpha_pod_groups: Store[PodGroup] = Store()  # The native kind as Kubernetes 1.36 serves it.
        self.tidb_clusters: Store[TidbCluster] = Store()

    def named(self, namespace: str, owner: Owner | None) -> Workload | None:
        """The controller that a reference names, whatever its UID."""
        if owner is None or WORKLOAD_KINDS.get(owner.kind) != owner.api_version:
            return None
        return self.controllers[owner.kind].get(owner.name, namespace)

    def find(self, namespace: str, owner: Owner | None) -> Workload | None:
        workload = self.named(namespace, owner)
        return workload if workload and owner and workload.uid == owner.uid else None

    def top_owner(self, pod: Pod) -> Owner | None:
        """The pod's controller or, where that is one revision of something, the something."""
        workload = self.find(pod.namespace, pod.owner)
        return workload.owner if workload and workload.kind == "ReplicaSet" and workload.owner else pod.owner

    def revisions(self, top: Owner) -> set[str]:
        """The UIDs that the pods of a top-level workload have as their controller."""
        return {top.uid, *(workload.uid for workload in self.controllers["ReplicaSet"].group(top.uid))}
