"""Which pool a node is in, by the labels that clouds and installers use."""

from predicates.model.nodes import Node

POOL_LABELS = (
    "karpenter.sh/nodepool",
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "kubernetes.azure.com/agentpool",
    "doks.digitalocean.com/node-pool",
    "kops.k8s.io/instancegroup",
    "agentpool",
    "node-pool",
    "nodepool",
    "pool",
)


def pool_of(node: Node) -> str | None:
    return next((node.labels[key] for key in POOL_LABELS if key in node.labels), None)
