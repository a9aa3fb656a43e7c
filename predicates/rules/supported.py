"""Never guess: in a profile without DynamicResources, a pod that needs it stays Pending and says so."""

from predicates.model.pods import Pod
from predicates.rule import Reason, Refusals, Rule, Sees
from predicates.snapshot.arrays import Rows
from predicates.snapshot.changes import Change
from predicates.snapshot.cluster import Snapshot


class SupportedFeatures(Rule[frozenset[str]]):
    reads = Change.NODE | Change.ALL_DEVICES
    sees = Sees.TEMPLATE
    RESOURCE_CLAIMS = Reason("pod has spec.resourceClaims, and DynamicResources is off in its profile")

    def want(self, pod: Pod, cluster: Snapshot) -> frozenset[str] | Reason | None:
        if pod.template.has_resource_claims:
            return self.RESOURCE_CLAIMS
        # NodeResourcesFit leaves these to DynamicResources on the nodes that have none.
        asked = frozenset([each.resource for each in pod.template.extended_requests])
        return asked.intersection(cluster.devices.classes.served) or None

    def filter(self, want: frozenset[str], cluster: Snapshot, rows: Rows) -> Refusals:
        return {Reason(f"Insufficient {name}"): cluster.nodes.allocatable(name, rows) == 0 for name in want}
