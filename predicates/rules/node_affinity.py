"""`nodeSelector` and node affinity, and the affinity that a profile adds to every pod."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from predicates.model.constraints import ANYWHERE, NodePreference, parse_node_preference
from predicates.model.pods import Pod
from predicates.model.selectors import NODE_NAME, NodeSelector, label_in
from predicates.model.sharing import NONE
from predicates.rule import NOT_NAMED, Reason, Refusals, Rule, Sees
from predicates.rules.blame import refuse
from predicates.rules.scaling import share_of_highest
from predicates.snapshot.arrays import Ints, Mask, Rows, row_count
from predicates.snapshot.cluster import Snapshot
from predicates.snapshot.nodes import NodeTable


def acceptable(preference: NodePreference, nodes: NodeTable, rows: Rows) -> Mask:
    mask = nodes.matching(preference.selector, rows)
    return mask if preference.required is None else mask & nodes.matching_any(preference.required, rows)


def _named_nodes(required: NodeSelector | None) -> set[str] | None:
    """The only nodes that can match, if every term names some, as a DaemonSet's pods do."""
    names: set[str] = set()
    for term in required or ():
        lists = [need.values for need in term.requirements if need.key == NODE_NAME and need.operator == "In"]
        if not lists:
            return None
        names |= frozenset.intersection(*lists)
    return names if required else None


class NodeAffinity(Rule[NodePreference]):
    sees = Sees.TEMPLATE
    REFUSAL = Reason("node(s) didn't match Pod's node affinity/selector")
    ENFORCED = Reason("node(s) didn't match scheduler-enforced node affinity")
    CONFLICT = Reason("pod affinity terms conflict")

    def __init__(self, args: Mapping[str, Any] = NONE) -> None:
        super().__init__(args)
        self._added = parse_node_preference(None, args.get("addedAffinity"))

    def want(self, pod: Pod, cluster: Snapshot) -> NodePreference | Reason | None:
        preference = pod.template.node_preference
        if preference is ANYWHERE and self._added is ANYWHERE:
            return None
        return self.CONFLICT if _named_nodes(preference.required) == set() else preference

    def filter(self, want: NodePreference, cluster: Snapshot, rows: Rows) -> Refusals:
        refusals: dict[Reason, Mask] = {}
        if self._added.required is not None:
            refuse(refusals, self.ENFORCED, ~acceptable(self._added, cluster.nodes, rows))
        refuse(refusals, self.REFUSAL, ~acceptable(want, cluster.nodes, rows))
        if names := _named_nodes(want.required):
            refusals[NOT_NAMED] = ~cluster.nodes.matching(label_in(NODE_NAME, names), rows)
        return refusals

    def score(self, want: NodePreference, cluster: Snapshot, rows: Rows) -> Ints | None:
        preferred = want.preferred + self._added.preferred
        if not preferred:
            return None
        total = np.zeros(row_count(rows), np.int64)
        for weight, term in preferred:
            total += weight * cluster.nodes.matching(term, rows)
        return total

    def normalize(self, scores: Ints) -> Ints:
        return share_of_highest(scores)

    def detail(self, want: NodePreference, cluster: Snapshot, row: int) -> str:
        node = cluster.nodes[row]
        choices = [(want.selector,), want.required, self._added.required]
        terms = next(terms for terms in choices if terms is not None and not node.matches(terms))
        unmet = [
            sorted(str(need) for need in term.requirements if not need.accepts(node.label(need.key))) for term in terms
        ]
        nearest = min(unmet, key=len) if unmet else ["any term"]
        return f"does not match {' and '.join(nearest)}"
