"""Gather, node by node, what the rules say to one pod."""

from collections import defaultdict

import numpy as np

from predicates.evaluation.pipeline import Verdict
from predicates.evaluation.results import Result
from predicates.rule import RuleError
from predicates.snapshot.arrays import Rows, row_array, row_count, row_list
from predicates.snapshot.cluster import Snapshot
from scheduler.core.findings import Evidence, NodeRefusals


def gather(verdict: Verdict) -> Evidence:
    """Collect each node's refusals and scores for one pod, for `explain` to show."""
    names = verdict.cluster.nodes.names

    def named(rows: Rows) -> tuple[str, ...]:
        return tuple([names[row] for row in row_list(rows)])

    feasible = narrowed = verdict.feasible()
    diagnosis, passed_over, scores = verdict.diagnose(), {}, {}
    if row_count(feasible):
        for rule, kept in verdict.narrowings(feasible):
            passed_over[rule], narrowed = named(np.setdiff1d(row_array(narrowed), row_array(kept))), kept
        columns = {rule: column.tolist() for rule, column in verdict.scores(narrowed).items()}
        for index, name in enumerate(named(narrowed)):
            scores[name] = {rule: column[index] for rule, column in columns.items()}
    reasons: dict[str, tuple[str, ...]] = defaultdict(tuple)
    for _, reason, mask in diagnosis.entries:
        for name in named(np.flatnonzero(mask)):
            reasons[name] += (reason.text,)
    return Evidence(NodeRefusals.of(diagnosis), named(feasible), scores, passed_over, dict(reasons))


def detail_of(result: Result, cluster: Snapshot, row: int) -> str | None:
    """Return the figures behind one rule's refusal of a node, or the error that the rule raised."""
    try:
        return result.stage.rule.detail(result.want, cluster, row)
    except Exception as error:
        return str(RuleError(result.stage.rule, error))
