"""Never guess: a pod that needs something Berth lacks stays Pending and says so."""

from predicates.model.pods import Pod
from predicates.rule import Reason, Rule, Sees
from predicates.snapshot.cluster import Snapshot


class SupportedFeatures(Rule[None]):
    sees = Sees.TEMPLATE
    RESOURCE_CLAIMS = Reason("pod has spec.resourceClaims, and Berth does not implement dynamic resource allocation")

    def want(self, pod: Pod, cluster: Snapshot) -> Reason | None:
        return self.RESOURCE_CLAIMS if pod.template.has_resource_claims else None
