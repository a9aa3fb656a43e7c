"""Placed pods, indexed so that no decision scans them.

Pods with the same namespace, labels and owner form a cohort, and selectors are matched against cohorts. A query's
counts are built on first use, kept up as pods come and go, and dropped once nothing asks for it.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from attrs import frozen

from predicates.model.constraints import AffinityTerm
from predicates.model.pods import Pod
from predicates.model.selectors import Selector
from predicates.model.sharing import Labels
from predicates.snapshot.node_counts import DenseCounts, NodeCounts
from predicates.snapshot.selection import Selection
from predicates.snapshot.selector_index import MANY, SelectorIndex
from predicates.snapshot.term_bundles import MAX_SEPARATE_TERMS, TermBundle

# Selects by the controller's UID as though it were a label. No label can have this key.
OWNER = "\0owner"

_MAX_QUERIES = 32768
_MAX_UPKEEP = 50_000  # Steps spent on pods that very many queries look at, before the unused queries are dropped.

_CohortKey = tuple[str, Labels, str, bool]


@frozen(cache_hash=True)
class PodQuery:
    namespaces: frozenset[str] | None  # None: every namespace.
    selector: Selector
    live_only: bool = False  # Leave out terminating pods.

    def selects(self, namespace: str, labels: Mapping[str, str]) -> bool:
        return (self.namespaces is None or namespace in self.namespaces) and self.selector.matches(labels)

    def selects_pod(self, pod: Pod) -> bool:
        labels = {**pod.labels, OWNER: pod.owner.uid} if pod.owner else pod.labels
        return not (self.live_only and pod.terminating) and self.selects(pod.namespace, labels)


class _Cohort:
    __slots__ = ("counts", "labels", "namespace", "rows", "terminating")

    def __init__(self, key: _CohortKey) -> None:
        self.namespace, labels, owner, self.terminating = key
        self.labels: Mapping[str, str] = {**labels, OWNER: owner} if owner else labels
        self.rows: dict[str, int] = {}  # By pod UID.
        self.counts: dict[NodeCounts, None] = {}


def _cohort_key(pod: Pod) -> _CohortKey:
    return pod.namespace, pod.labels, pod.owner.uid if pod.owner else "", pod.terminating


class PodIndex:
    def __init__(self, dense: DenseCounts) -> None:
        self._dense = dense
        self._pods: dict[str, Pod] = {}
        self._cohorts: dict[_CohortKey, _Cohort] = {}
        # (label, value) -> namespace -> cohorts. Every cohort is also filed under ("", "").
        self._by_label: dict[tuple[str, str], dict[str, dict[_Cohort, None]]] = {}
        self._counts: dict[PodQuery, NodeCounts] = {}
        self._queries: SelectorIndex[PodQuery] = SelectorIndex()
        self._asked: set[NodeCounts] = set()
        self._selections: dict[NodeCounts, Selection] = {}
        self.bundles: dict[tuple[AffinityTerm, ...], TermBundle] = {}
        self._carriers: dict[AffinityTerm, NodeCounts] = {}
        self._terms: SelectorIndex[AffinityTerm] = SelectorIndex()
        self._last_terms: tuple[str, Labels, list[tuple[AffinityTerm, NodeCounts]]] | None = None
        self._claims: Counter[tuple[str, str]] = Counter()
        self._priorities: Counter[int] = Counter()

    def __contains__(self, uid: str) -> bool:
        return uid in self._pods

    def __iter__(self) -> Iterator[Pod]:
        return iter(self._pods.values())

    def select(self, query: PodQuery) -> list[Pod]:
        return [self._pods[uid] for cohort in self._matching(query) for uid in cohort.rows]

    def count(self, query: PodQuery) -> NodeCounts:
        counts = self._counts.get(query)
        if counts is None:
            if len(self._counts) >= _MAX_QUERIES:
                self.drop_unused()
            counts = self._counts[query] = NodeCounts(self._dense)
            self._queries.add(query, query.namespaces, query.selector)
            for cohort in self._matching(query):
                cohort.counts[counts] = None
                for row in cohort.rows.values():
                    counts.add(row, 1)
        self._asked.add(counts)
        return counts

    def selection(self, query: PodQuery) -> Selection:
        counts = self.count(query)
        if counts not in self._selections:
            self._selections[counts] = Selection(self.select(query))
        return self._selections[counts]

    def terms_selecting(self, namespace: str, labels: Labels) -> list[tuple[AffinityTerm, NodeCounts]]:
        """Placed pods' affinity terms that select these labels, and where their carriers are.

        A term's namespace selector is left to the caller, and so are the terms in `bundles`.
        """
        last = self._last_terms
        if last is None or last[0] != namespace or last[1] is not labels:
            found = [(term, self._carriers[term]) for term in self._terms.matching(namespace, labels)]
            last = self._last_terms = (namespace, labels, found)
        return last[2]

    def uses_claim(self, namespace: str, name: str) -> bool:
        return (namespace, name) in self._claims

    def any_below(self, priority: int) -> bool:
        return any(other < priority for other in self._priorities)

    def add(self, pod: Pod, row: int) -> None:
        self._pods[pod.uid] = pod
        key = _cohort_key(pod)
        cohort = self._cohorts.get(key) or self._open(key)
        cohort.rows[pod.uid] = row
        self._count(pod, cohort, row, 1)
        if self._queries.excess > _MAX_UPKEEP:
            self.drop_unused()

    def remove(self, pod: Pod) -> None:
        del self._pods[pod.uid]
        key = _cohort_key(pod)
        cohort = self._cohorts[key]
        self._count(pod, cohort, cohort.rows.pop(pod.uid), -1)
        if not cohort.rows:
            self._close(key)

    def refresh(self, pod: Pod) -> None:
        """Swap in a newer copy that is indexed the same."""
        self._pods[pod.uid] = pod

    def drop_unused(self) -> None:
        """Forget the counts that nothing has asked for since the last call."""
        for query, counts in list(self._counts.items()):
            if counts not in self._asked:
                del self._counts[query]
                self._queries.remove(query)
                self._selections.pop(counts, None)
                for cohort in self._matching(query):
                    del cohort.counts[counts]
        self._asked.clear()
        self._queries.excess = 0

    def _count(self, pod: Pod, cohort: _Cohort, row: int, step: int) -> None:
        if cohort.counts:
            for counts in cohort.counts:
                counts.add(row, step)
                if selection := self._selections.get(counts):
                    (selection.add if step > 0 else selection.remove)(pod)
            if len(cohort.counts) > MANY:
                self._queries.excess += len(cohort.counts)
        if terms := pod.template.affinity_terms:
            self._count_terms(terms, row, step)
        for claim in pod.claims:
            self._claims[pod.namespace, claim.name] += step
            if not self._claims[pod.namespace, claim.name]:
                del self._claims[pod.namespace, claim.name]
        self._priorities[pod.priority] += step
        if not self._priorities[pod.priority]:
            del self._priorities[pod.priority]

    def _count_terms(self, terms: tuple[AffinityTerm, ...], row: int, step: int) -> None:
        if len(terms) <= MAX_SEPARATE_TERMS and all(len(term.selector.requirements) <= MANY for term in terms):
            for term in terms:
                self._count_term(term, row, step)
            return
        bundle = self.bundles.get(terms) or self.bundles.setdefault(terms, TermBundle(terms, self._dense))
        bundle.carriers.add(row, step)
        if not bundle.carriers.by_row:
            del self.bundles[terms]

    def _count_term(self, term: AffinityTerm, row: int, step: int) -> None:
        counts = self._carriers.get(term)
        if counts is None:
            counts = self._carriers[term] = NodeCounts(self._dense)
            self._terms.add(term, term.namespaces if term.namespace_selector is None else None, term.selector)
            self._last_terms = None
        counts.add(row, step)
        if not counts.by_row:
            del self._carriers[term]
            self._terms.remove(term)
            self._last_terms = None

    def _open(self, key: _CohortKey) -> _Cohort:
        cohort = self._cohorts[key] = _Cohort(key)
        for pair in (("", ""), *cohort.labels.items()):
            self._by_label.setdefault(pair, {}).setdefault(cohort.namespace, {})[cohort] = None
        cohort.counts = {
            self._counts[query]: None
            for query in self._queries.matching(cohort.namespace, cohort.labels)
            if not (query.live_only and cohort.terminating)
        }
        return cohort

    def _close(self, key: _CohortKey) -> None:
        cohort = self._cohorts.pop(key)
        for pair in (("", ""), *cohort.labels.items()):
            by_namespace = self._by_label[pair]
            del by_namespace[cohort.namespace][cohort]
            if not by_namespace[cohort.namespace]:
                del by_namespace[cohort.namespace]
                if not by_namespace:
                    del self._by_label[pair]

    def _matching(self, query: PodQuery) -> list[_Cohort]:
        def buckets(key: str, values: Iterable[str]) -> list[dict[_Cohort, None]]:
            filed = [self._by_label[key, value] for value in values if (key, value) in self._by_label]
            if query.namespaces is None:
                return [bucket for by_namespace in filed for bucket in by_namespace.values()]
            return [by_namespace[name] for by_namespace in filed for name in query.namespaces if name in by_namespace]

        choices = [buckets(need.key, need.values) for need in query.selector.requirements if need.operator == "In"]
        smallest = min(choices or [buckets("", [""])], key=lambda choice: sum(map(len, choice)))
        return [
            cohort
            for bucket in smallest
            for cohort in bucket
            if not (query.live_only and cohort.terminating) and query.selector.matches(cohort.labels)
        ]
