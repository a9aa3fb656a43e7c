"""Upper bounds on how many pods fit, from columns alone. They rule work out, and never place anything."""

from collections import Counter
from collections.abc import Hashable
from itertools import islice

import numpy as np

from predicates.evaluation.pipeline import Verdict
from predicates.model.pods import Pod
from predicates.rule import Requested, RuleError, blaming
from predicates.snapshot.arrays import Rows, row_count
from scheduler.core.actions import Work
from scheduler.core.parts import Parts

_MOST_PIECES = 4


def most_that_fit(parts: Parts, pods: list[Pod], *, preempting: bool) -> Work[int]:
    """Pods of one template are counted together, by the rules that see no more than that."""
    cluster, total = parts.state.cluster, 0
    examples: dict[Hashable, Pod] = {}
    sizes = Counter[Hashable]()
    for pod in pods:
        key = pod.template, pod.claims, pod.scheduler_name, pod.priority, pod.may_preempt
        examples.setdefault(key, pod)
        sizes[key] += 1
    for shape, pod in examples.items():
        requested: Requested = cluster.load.requested
        if preempting and parts.preemption.is_possible(pod):
            requested = (yield from parts.preemption.reclaimable(pod)).remaining
        verdict = parts.judge(pod)
        if verdict.rejection:
            total += sizes[shape] if verdict.rejection[0].sees_labels else 0
            continue
        allowed = np.ones(len(cluster.nodes), bool)
        for result in verdict.filters:
            if not (result.stage.reads_pods or result.stage.sees_labels):
                with blaming(result.stage.rule):
                    result.refresh_filter(cluster)
                if result.refused is not None:
                    allowed &= ~result.refused
        total += _copies(verdict, np.flatnonzero(allowed), requested, sizes[shape])
        yield None
    return total


def nodes_to_start_on(parts: Parts, pods: list[Pod]) -> int:
    """How many nodes would take the first of these pods now, or 0 if those could not take them all.

    Another pod waits for the answer, so it is also 0 if it would take a long search.
    """
    try:
        verdict = parts.judge(pods[0])
        if next(islice(verdict.pieces(), _MOST_PIECES, None), None) is not None:
            return 0
        rows = verdict.feasible()
    except RuleError:
        return 0
    return row_count(rows) if _copies(verdict, rows, verdict.cluster.load.requested, len(pods)) == len(pods) else 0


def _copies(verdict: Verdict, rows: Rows, requested: Requested, most: int) -> int:
    copies = np.full(row_count(rows), most)
    for result in verdict.filters:
        if result.stage.sees_labels:  # What it says of one pod may not hold for the others.
            continue
        if (limit := result.stage.rule.copies(result.want, verdict.cluster, rows, requested)) is not None:
            np.minimum(copies, limit, out=copies)
    return min(most, int(copies.sum()))
