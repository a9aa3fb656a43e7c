"""Keep a pod off nodes whose kubelet lacks a feature that it needs."""

from operator import attrgetter
from typing import NamedTuple

from predicates.model.pods import Pod
from predicates.model.releases import UNDECLARED_FEATURES
from predicates.rule import Reason, Refusals, Rule, Sees
from predicates.snapshot.arrays import Rows
from predicates.snapshot.changes import Change
from predicates.snapshot.cluster import Snapshot
from predicates.snapshot.nodes import NodeTable


class Features(NamedTuple):
    needed: frozenset[str]
    undeclared: frozenset[str]  # These count only where some node declares them after all.


class NodeDeclaredFeatures(Rule[Features]):
    reads = Change.NODE | Change.ALL_NODES
    sees = Sees.TEMPLATE
    REFUSAL = Reason("node(s) didn't match Pod's required features")

    def want(self, pod: Pod, cluster: Snapshot) -> Features | None:
        if not pod.template.features:
            return None
        return Features(frozenset(pod.template.features), UNDECLARED_FEATURES.get(cluster.release, frozenset()))

    def filter(self, want: Features, cluster: Snapshot, rows: Rows) -> Refusals:
        needed, column = _needed(want, cluster.nodes), cluster.nodes.column(("features",), attrgetter("features"))
        return {self.REFUSAL: column.where(lambda declared: not needed.issubset(declared or ()), rows)}

    def detail(self, want: Features, cluster: Snapshot, row: int) -> str:
        return f"does not declare {' or '.join(sorted(_needed(want, cluster.nodes) - cluster.nodes[row].features))}"


def _needed(want: Features, nodes: NodeTable) -> frozenset[str]:
    declared = nodes.memo("declared features", lambda: {feature for node in nodes for feature in node.features})
    return want.needed - (want.undeclared - declared)
