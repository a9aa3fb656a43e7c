"""Whether a node will still take the pod that is nominated to it."""

from predicates.evaluation.pipeline import Verdict
from predicates.evaluation.results import Stage
from predicates.rule import Reason, blaming


def objections(verdict: Verdict, row: int) -> set[tuple[Stage, Reason]]:
    """What every filter says against one node as it stands. This reads no cache, so it is right in a what-if."""
    found = set()
    for result in verdict.filters:
        with blaming(rule := result.stage.rule):
            refusals = rule.filter(result.want, verdict.cluster, slice(row, row + 1))
        found |= {(result.stage, reason) for reason, mask in refusals.items() if mask[0]}
    return found


def is_lasting(stage: Stage, reason: Reason) -> bool:
    """False for a want of company, which the rest of the pod's unit may supply."""
    return not (stage.spans_nodes and stage.reads_pods) or reason.preemption_may_help
