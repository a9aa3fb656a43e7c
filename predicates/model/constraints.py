"""Where a pod asks to be: node affinity, inter-pod affinity and topology spread."""

from collections.abc import Mapping
from typing import Any

from attrs import frozen

from predicates.model.selectors import (
    EVERYTHING,
    NodeSelector,
    Selector,
    equal_to,
    parse_node_selector,
    parse_node_term,
    parse_selector,
)
from predicates.model.sharing import Json, shared

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


@frozen(cache_hash=True)
class NodePreference:
    selector: Selector = EVERYTHING  # spec.nodeSelector
    required: NodeSelector | None = None
    preferred: tuple[tuple[int, Selector], ...] = ()


@frozen(cache_hash=True)
class AffinityTerm:
    attracts: bool
    weight: int | None  # None for a required term.
    topology_key: str
    selector: Selector
    namespaces: frozenset[str]
    namespace_selector: Selector | None


@frozen(cache_hash=True)
class SpreadConstraint:
    topology_key: str
    max_skew: int
    hard: bool
    selector: Selector
    min_domains: int = 1
    honors_affinity: bool = True
    honors_taints: bool = False


ANYWHERE = NodePreference()


def parse_node_preference(node_selector: Json | None, affinity: Json | None) -> NodePreference:
    return _node_preference((node_selector, affinity)) if node_selector or affinity else ANYWHERE


@shared
def _node_preference(raw: list[Any]) -> NodePreference:
    affinity = raw[1] or {}
    required = affinity.get(REQUIRED)
    return NodePreference(
        equal_to(raw[0] or {}),
        None if required is None else parse_node_selector(required),
        tuple(
            (item["weight"], parse_node_term(item.get("preference") or {})) for item in affinity.get(PREFERRED) or ()
        ),
    )


def parse_affinity_terms(affinity: Json, namespace: str) -> tuple[AffinityTerm, ...]:
    attract, repel = affinity.get("podAffinity"), affinity.get("podAntiAffinity")
    return _affinity_terms((attract, repel, namespace)) if attract or repel else ()


@shared
def _affinity_terms(raw: list[Any]) -> tuple[AffinityTerm, ...]:
    def term(item: Json, attracts: bool, weight: int | None) -> AffinityTerm:
        by_label = item.get("namespaceSelector")
        return AffinityTerm(
            attracts,
            weight,
            item["topologyKey"],
            parse_selector(item.get("labelSelector")),  # The API server has already merged matchLabelKeys.
            frozenset(item.get("namespaces") or ([raw[2]] if by_label is None else ())),
            None if by_label is None else parse_selector(by_label),
        )

    terms = []
    for attracts, side in ((True, raw[0] or {}), (False, raw[1] or {})):
        terms += [term(item, attracts, None) for item in side.get(REQUIRED) or ()]
        terms += [term(item["podAffinityTerm"], attracts, item["weight"]) for item in side.get(PREFERRED) or ()]
    return tuple(terms)


def parse_spread(raw: list[Json] | None, labels: Mapping[str, str]) -> tuple[SpreadConstraint, ...]:
    if not raw:
        return ()
    # API servers before 1.34 leave matchLabelKeys to the scheduler. Merging it twice changes nothing.
    return _spread(
        [(item, {key: labels[key] for key in item.get("matchLabelKeys") or () if key in labels}) for item in raw]
    )


@shared
def _spread(raw: list[Any]) -> tuple[SpreadConstraint, ...]:
    return tuple(
        SpreadConstraint(
            item["topologyKey"],
            item["maxSkew"],
            item["whenUnsatisfiable"] == "DoNotSchedule",
            parse_selector(item.get("labelSelector")) & equal_to(own_labels),
            item.get("minDomains") or 1,
            item.get("nodeAffinityPolicy") != "Ignore",
            item.get("nodeTaintsPolicy") == "Honor",
        )
        for item, own_labels in raw
    )
