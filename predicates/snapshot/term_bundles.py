"""The affinity terms of a placed pod that has very many, summed up so that they cost other pods no more than a few."""

from collections.abc import Hashable

from predicates.model.constraints import AffinityTerm
from predicates.model.sharing import Labels
from predicates.snapshot.node_counts import DenseCounts, NodeCounts

MAX_SEPARATE_TERMS = 8

_MAX_SUMS = 1024


class TermBundle:
    def __init__(self, terms: tuple[AffinityTerm, ...], dense: DenseCounts) -> None:
        self.carriers = NodeCounts(dense)
        self._terms, self._nodes = terms, dense.nodes
        self._namespaces = frozenset(name for term in terms for name in term.namespaces)
        self._selects_namespaces = any(term.namespace_selector is not None for term in terms)
        self._named: dict[str, set[str]] = {}  # The labels that any selector asks about, and the values that it names.
        for term in terms:
            for selector in filter(None, (term.selector, term.namespace_selector)):
                for need in selector.requirements:
                    self._named.setdefault(need.key, set()).update(need.values)
        self._sums: dict[Hashable, list[tuple[AffinityTerm, int]]] = {}

    def selecting(self, namespace: str, namespace_labels: Labels, labels: Labels) -> list[tuple[AffinityTerm, int]]:
        """Of the terms that select this pod: one for each kind and topology key, with the weight of all like it."""
        named = namespace in self._namespaces
        if not (named or self._selects_namespaces):
            return []
        key = (named and namespace, self._seen(namespace_labels), self._seen(labels), self._nodes.label_keys_version)
        if key not in self._sums:
            if len(self._sums) >= _MAX_SUMS:
                self._sums.clear()
            sums: dict[Hashable, tuple[AffinityTerm, int]] = {}
            for term in self._terms:
                if (
                    self._nodes.any_has(term.topology_key)
                    and covers(term, namespace, namespace_labels)
                    and term.selector.matches(labels)
                ):
                    kind = (term.attracts, term.weight is None, term.topology_key)
                    first, weight = sums.get(kind, (term, 0))
                    sums[kind] = (first, weight + weight_of(term))
            self._sums[key] = list(sums.values())
        return self._sums[key]

    def _seen(self, labels: Labels) -> Hashable:
        """Equal for labels that no selector tells apart, such as those of a StatefulSet's pods."""
        named = self._named
        return frozenset((key, value if value in named[key] else None) for key, value in labels.items() if key in named)


def covers(term: AffinityTerm, namespace: str, namespace_labels: Labels) -> bool:
    selector = term.namespace_selector
    return namespace in term.namespaces or (selector is not None and selector.matches(namespace_labels))


def weight_of(term: AffinityTerm) -> int:
    """A required term counts as one."""
    return 1 if term.weight is None else term.weight
