"""Whether a node will still take the pod that is nominated to it."""

from collections.abc import Collection

from predicates.evaluation.pipeline import Verdict
from predicates.evaluation.results import Stage
from predicates.model.pods import Pod
from predicates.rule import Reason, blaming


def objections(verdict: Verdict, row: int) -> set[tuple[Stage, Reason]]:
    """What every filter says against one node as it stands. This reads no cache, so it is right in a what-if."""
    found = set()
    for result in verdict.filters:
        with blaming(rule := result.stage.rule):
            refusals = rule.filter(result.want, verdict.cluster, slice(row, row + 1))
        found |= {(result.stage, reason) for reason, mask in refusals.items() if mask[0]}
    return found


def is_lost(verdict: Verdict, row: int, leaving: Collection[Pod]) -> bool:
    """Whether the node would refuse its nominee even once these pods had left it.

    A want of company does not count, since the rest of the pod's unit may supply that.
    """
    cluster, pod = verdict.cluster, verdict.pod
    others = [each for each in cluster.nominees.on(cluster.nodes[row].name) if each.uid != pod.uid]
    with cluster.what_if(row, add=[each for each in others if each.priority >= pod.priority], remove=leaving):
        return bool(verdict.rejection) or any(
            reason.preemption_may_help or not (stage.spans_nodes and stage.reads_pods)
            for stage, reason in objections(verdict, row)
        )
