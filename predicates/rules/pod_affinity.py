"""Inter-pod affinity and anti-affinity: the pod's own terms, and those of the pods already placed."""

from collections.abc import Iterator, Mapping
from functools import reduce
from operator import and_, or_
from typing import Any, NamedTuple

import numpy as np
from attrs import frozen

from predicates.model.constraints import AffinityTerm
from predicates.model.pods import Pod
from predicates.model.sharing import NONE, Labels, remembered
from predicates.rule import ANY_NUMBER, MAX_SCORE, Reason, Refusals, Requested, Rule, Sees
from predicates.rules.blame import refuse
from predicates.snapshot.arrays import Ints, Mask, Rows, row_count
from predicates.snapshot.changes import Change
from predicates.snapshot.cluster import Snapshot
from predicates.snapshot.node_counts import NodeCounts
from predicates.snapshot.pods import PodQuery
from predicates.snapshot.term_bundles import covers, weight_of


@frozen(cache_hash=True)
class _OwnTerms:
    companions: PodQuery | None  # One pod must satisfy all the required affinity terms together.
    companion_keys: tuple[str, ...]
    rivals: tuple[tuple[PodQuery, str], ...]
    weighted: tuple[tuple[PodQuery, str, int], ...]


_NO_TERMS = _OwnTerms(None, (), (), ())


class Affinity(NamedTuple):
    """Every pod has one, since a placed pod's terms may select a pod that has none of its own."""

    namespace: str
    labels: Labels
    own: _OwnTerms


class InterPodAffinity(Rule[Affinity]):
    reads = Change.ALL_NODES | Change.ALL_PODS | Change.NAMESPACES
    sees = Sees.LABELS
    LONELY = Reason("node(s) didn't match pod affinity rules")
    REPELS = Reason("node(s) didn't match pod anti-affinity rules", preemption_may_help=True)
    REPELLED = Reason("node(s) didn't satisfy existing pods anti-affinity rules", preemption_may_help=True)

    def __init__(self, args: Mapping[str, Any] = NONE) -> None:
        super().__init__(args)
        self._hard_weight = args.get("hardPodAffinityWeight", 1)
        self._own_terms_only = bool(args.get("ignorePreferredTermsOfExistingPods"))

    def want(self, pod: Pod, cluster: Snapshot) -> Affinity:
        resolved = tuple([(term, _namespaces(term, cluster)) for term in pod.template.affinity_terms])
        return Affinity(pod.namespace, pod.labels, _own_terms(resolved) if resolved else _NO_TERMS)

    def filter(self, want: Affinity, cluster: Snapshot, rows: Rows) -> Refusals:
        refusals: dict[Reason, Mask] = {}
        if want.own is _NO_TERMS and not (
            cluster.pods.bundles or cluster.pods.terms_selecting(want.namespace, want.labels)
        ):
            return refusals
        if want.own.companions:
            refusals[self.LONELY] = _lonely(want, want.own.companions, cluster, rows)
        rivals = [(cluster.pods.count(query), key) for query, key in want.own.rivals]
        for reason, sources in ((self.REPELS, rivals), (self.REPELLED, _repellers(want, cluster))):
            for counts, key in sources:
                refuse(refusals, reason, _near(counts, key, cluster, rows))
        return refusals

    def score(self, want: Affinity, cluster: Snapshot, rows: Rows) -> Ints | None:
        if self._own_terms_only and not want.own.weighted:
            return None
        sources = [(cluster.pods.count(query), key, weight) for query, key, weight in want.own.weighted]
        for term, carriers, weight in _terms_on(want, cluster):
            if factor := (self._hard_weight * term.attracts if term.weight is None else 1 if term.attracts else -1):
                sources.append((carriers, term.topology_key, factor * weight))
        if not sources:
            return None
        total = np.zeros(row_count(rows), np.int64)
        for counts, key, weight in sources:
            column = cluster.nodes.label(key)
            by_domain = counts.per_domain(column) * weight
            by_domain[0] = 0
            total += by_domain.take(column.codes[rows])
        return total

    def normalize(self, scores: Ints) -> Ints:
        lowest, highest = int(scores[scores.argmin()]), int(scores[scores.argmax()])
        return (MAX_SCORE * ((scores - lowest) / max(highest - lowest, 1))).astype(np.int64)

    def copies(self, want: Affinity, cluster: Snapshot, rows: Rows, requested: Requested) -> Ints | None:
        """A pod that repels its like is alone on any node that is in a domain."""
        keys = [key for query, key in want.own.rivals if query.selects(want.namespace, want.labels)]
        if not keys:
            return None
        return np.where(reduce(or_, [cluster.nodes.label(key).codes[rows] > 0 for key in keys]), 1, ANY_NUMBER)

    def idle(self, want: Affinity, cluster: Snapshot) -> bool:
        return not (want.own.companions or want.own.rivals or _repellers(want, cluster))

    def nominees_in_play(self, want: Affinity, cluster: Snapshot) -> Iterator[Pod]:
        for query in filter(None, (want.own.companions, *(query for query, _ in want.own.rivals))):
            yield from cluster.nominees.matching(query)
        for term, carriers in cluster.nominees.by_term.items():
            if _forbids(term) and term.selector.matches(want.labels):
                yield from carriers.values()

    def detail(self, want: Affinity, cluster: Snapshot, row: int) -> str | None:
        node, own = cluster.nodes[row], want.own
        if own.companions and _lonely(want, own.companions, cluster, slice(row, row + 1))[0]:
            return f"has no pod matching {own.companions.selector} in its {' and '.join(own.companion_keys)}"

        def neighbours(counts: NodeCounts, key: str) -> list[Pod]:
            places = [
                place
                for place in counts.by_row
                if key in node.labels and cluster.nodes[place].label(key) == node.labels[key]
            ]
            return [pod for place in places for pod in cluster.load.pods_on(place)]

        for query, key in own.rivals:
            for pod in neighbours(cluster.pods.count(query), key):
                if query.selects(pod.namespace, pod.labels):
                    return f"shares its {key} with {pod.key}, which this pod repels"
        for term, carriers, _ in _terms_on(want, cluster):
            for pod in neighbours(carriers, term.topology_key) if _forbids(term) else ():
                if term in pod.template.affinity_terms:
                    return f"shares its {term.topology_key} with {pod.key}, which repels this pod"
        return None


def _namespaces(term: AffinityTerm, cluster: Snapshot) -> frozenset[str] | None:
    selector = term.namespace_selector
    if selector is None:
        return term.namespaces
    # Upstream 1.34 also tries the pod's own selector on no labels at all, so a purely negative one means everywhere.
    if selector.matches({}):
        return None
    return term.namespaces | {
        name for (_, name), labels in cluster.namespaces.items.items() if selector.matches(labels)
    }


@remembered
def _own_terms(resolved: tuple[tuple[AffinityTerm, frozenset[str] | None], ...]) -> _OwnTerms:
    required = [(term, namespaces) for term, namespaces in resolved if term.attracts and term.weight is None]
    companions = None
    if required:
        limits = [namespaces for _, namespaces in required if namespaces is not None]
        selector = reduce(and_, [term.selector for term, _ in required])
        companions = PodQuery(frozenset.intersection(*limits) if limits else None, selector)
    queries = [(term, PodQuery(namespaces, term.selector)) for term, namespaces in resolved]
    return _OwnTerms(
        companions,
        tuple(term.topology_key for term, _ in required),
        tuple((query, term.topology_key) for term, query in queries if _forbids(term)),
        tuple((query, term.topology_key, _signed(term)) for term, query in queries if term.weight is not None),
    )


def _forbids(term: AffinityTerm) -> bool:
    return term.weight is None and not term.attracts


def _signed(term: AffinityTerm) -> int:
    return (term.weight or 0) * (1 if term.attracts else -1)


def _terms_on(want: Affinity, cluster: Snapshot) -> list[tuple[AffinityTerm, NodeCounts, int]]:
    """Placed pods' terms that select this pod, where their carriers are, and their weights."""
    separate, bundles = cluster.pods.terms_selecting(want.namespace, want.labels), cluster.pods.bundles
    if not (separate or bundles):
        return []
    namespace, its_labels = want.namespace, cluster.namespaces.get(want.namespace) or NONE
    found = [(term, carriers, weight_of(term)) for term, carriers in separate if covers(term, namespace, its_labels)]
    for bundle in bundles.values():
        sums = bundle.selecting(namespace, its_labels, want.labels)
        found += [(term, bundle.carriers, weight) for term, weight in sums]
    return found


def _repellers(want: Affinity, cluster: Snapshot) -> list[tuple[NodeCounts, str]]:
    return [(carriers, term.topology_key) for term, carriers, _ in _terms_on(want, cluster) if _forbids(term)]


def _near(counts: NodeCounts, key: str, cluster: Snapshot, rows: Rows) -> Mask:
    """The nodes whose domain holds a counted pod. A node without the label is in no domain."""
    column = cluster.nodes.label(key)
    occupied = counts.per_domain(column) > 0
    occupied[0] = False
    return occupied.take(column.codes[rows])


def _lonely(want: Affinity, companions: PodQuery, cluster: Snapshot, rows: Rows) -> Mask:
    counts, keys = cluster.pods.count(companions), want.own.companion_keys
    columns = [cluster.nodes.label(key) for key in keys]
    none_yet = not any(np.count_nonzero(counts.per_domain(column)[1:]) for column in columns)
    if none_yet and companions.selects(want.namespace, want.labels):
        # The first of a group that wants its own company may start anywhere that the rest can join it.
        unmet: list[Mask] = [column.codes[rows] == 0 for column in columns]
    else:
        unmet = [~_near(counts, key, cluster, rows) for key in keys]
    return reduce(or_, unmet)
