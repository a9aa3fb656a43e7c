"""A tidb pod returns to its last node when that fits, so that load balancers need no change."""

from predicates.groups.tidb import tidb_cluster, tidb_component, unreadable_cluster
from predicates.model.pods import Pod
from predicates.model.selectors import NODE_NAME, label_in
from predicates.rule import Reason, Rule
from predicates.snapshot.arrays import Mask, Rows
from predicates.snapshot.changes import Change
from predicates.snapshot.cluster import Snapshot


class StableScheduling(Rule[str]):
    reads = Change.NODE | Change.WORKLOADS

    def want(self, pod: Pod, cluster: Snapshot) -> str | Reason | None:
        if tidb_component(pod) != "tidb":
            return None
        operated = tidb_cluster(pod, cluster)
        return unreadable_cluster(pod, cluster) or (operated.last_nodes.get(pod.name) if operated else None)

    def narrow(self, want: str, cluster: Snapshot, feasible: Rows) -> Mask:
        return cluster.nodes.matching(label_in(NODE_NAME, [want]), feasible)
