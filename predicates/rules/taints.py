"""Keep a pod off nodes whose taints it does not tolerate, and away from those that would rather not have it."""

from predicates.model.nodes import Taint, Tolerations
from predicates.model.pods import Pod
from predicates.rule import MAX_SCORE, Reason, Refusals, Rule, Sees
from predicates.rules.scaling import share_of_highest
from predicates.snapshot.arrays import Ints, Mask, Rows
from predicates.snapshot.cluster import Snapshot
from predicates.snapshot.nodes import NodeTable


def barred(tolerations: Tolerations, nodes: NodeTable, rows: Rows) -> Mask:
    return nodes.taints.where(lambda taints: tolerations.barred_by(taints or ()), rows)


class TaintToleration(Rule[Tolerations]):
    sees = Sees.TEMPLATE
    REFUSAL = Reason("node(s) had untolerated taint(s)")

    def want(self, pod: Pod, cluster: Snapshot) -> Tolerations:
        return pod.template.tolerations

    def filter(self, want: Tolerations, cluster: Snapshot, rows: Rows) -> Refusals:
        return {self.REFUSAL: barred(want, cluster.nodes, rows)}

    def score(self, want: Tolerations, cluster: Snapshot, rows: Rows) -> Ints:
        def objections(taints: tuple[Taint, ...] | None) -> int:
            return sum(not taint.is_hard and not want.tolerate(taint) for taint in taints or ())

        return cluster.nodes.taints.map(objections, rows)

    def normalize(self, scores: Ints) -> Ints:
        return MAX_SCORE - share_of_highest(scores)

    def detail(self, want: Tolerations, cluster: Snapshot, row: int) -> str:
        taints = [str(taint) for taint in cluster.nodes[row].taints if taint.is_hard and not want.tolerate(taint)]
        return f"has the taint {' and '.join(taints)}"
