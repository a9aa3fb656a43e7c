"""Topology spread constraints, and the soft ones that pods of a Service or a controller get by default."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from attrs import frozen

from predicates.model.constraints import NodePreference, SpreadConstraint, parse_spread
from predicates.model.nodes import HOSTNAME, ZONE, Tolerations
from predicates.model.pods import Pod
from predicates.model.selectors import EVERYTHING, Selector, equal_to
from predicates.model.sharing import NONE, remembered
from predicates.model.workloads import REPLACING_KINDS
from predicates.rule import MAX_SCORE, Reason, Refusals, Rule, Sees
from predicates.rules.blame import refuse
from predicates.rules.node_affinity import acceptable
from predicates.rules.taints import barred
from predicates.snapshot.arrays import Ints, Mask, Rows, at_rows, row_array, row_count
from predicates.snapshot.changes import Change
from predicates.snapshot.cluster import Snapshot
from predicates.snapshot.nodes import Column, NodeTable
from predicates.snapshot.pods import PodQuery

_SYSTEM_DEFAULTS = (SpreadConstraint(HOSTNAME, 3, False, EVERYTHING), SpreadConstraint(ZONE, 5, False, EVERYTHING))
_IGNORED = -1
_SAMPLE = 64


@frozen(cache_hash=True)
class _Scope:
    """Which nodes a constraint counts."""

    topology_key: str
    required_keys: tuple[str, ...]
    preference: NodePreference | None
    tolerations: Tolerations | None


@frozen
class _Domains:
    column: Column[str]
    eligible: Mask | None  # None: every node.
    unlabelled: Mask | None  # The nodes that lack one of the required keys.
    codes: Ints  # The domains with an eligible node.
    distinct: int  # How many domains all the nodes make.
    everywhere: bool  # Every node has the label.


@frozen(cache_hash=True)
class _Constraint:
    scope: _Scope
    peers: PodQuery
    max_skew: int
    min_domains: int
    counts_itself: bool


@frozen(cache_hash=True)
class Spread:
    hard: tuple[_Constraint, ...]
    soft: tuple[_Constraint, ...]


class PodTopologySpread(Rule[Spread]):
    reads = Change.ALL_NODES | Change.ALL_PODS | Change.WORKLOADS
    sees = Sees.LABELS
    SKEWED = Reason("node(s) didn't match pod topology spread constraints", preemption_may_help=True)
    UNLABELLED = Reason(f"{SKEWED.text} (missing required label)")

    def __init__(self, args: Mapping[str, Any] = NONE) -> None:
        super().__init__(args)
        listed = args.get("defaultingType") == "List"
        self._defaults = parse_spread(args.get("defaultConstraints"), {}) if listed else _SYSTEM_DEFAULTS

    def want(self, pod: Pod, cluster: Snapshot) -> Spread | None:
        template = pod.template
        constraints = template.spread or self._defaults
        selectors = [constraint.selector for constraint in template.spread]
        if not selectors:
            default = _default_selector(pod, cluster)
            if not default.requirements or not constraints:
                return None
            selectors = [default] * len(constraints)
        selected = tuple([(selector, selector.matches(pod.labels)) for selector in selectors])
        return _spread(pod.namespace, constraints, selected, template.node_preference, template.tolerations)

    def filter(self, want: Spread, cluster: Snapshot, rows: Rows) -> Refusals:
        refusals: dict[Reason, Mask] = {}
        for constraint in want.hard:
            domains = _domains(constraint.scope, cluster.nodes)
            counts, codes = _counts(constraint, domains, cluster), domains.column.codes[rows]
            if domains.unlabelled is not None:
                refuse(refusals, self.UNLABELLED, codes == 0)
            refuse(refusals, self.SKEWED, (counts > _most_allowed(constraint, domains, counts)).take(codes))
        return refusals

    def score(self, want: Spread, cluster: Snapshot, rows: Rows) -> Ints | None:
        if not want.soft:
            return None
        scope = want.soft[0].scope
        unlabelled = _domains(scope, cluster.nodes).unlabelled if scope.required_keys else None
        if unlabelled is None:
            return _crowding(want.soft, cluster, rows)
        scores, kept = np.full(row_count(rows), _IGNORED), ~unlabelled[rows]
        scores[kept] = _crowding(want.soft, cluster, row_array(rows)[kept])
        return scores

    def normalize(self, scores: Ints) -> Ints:
        lowest, highest = int(scores[scores.argmin()]), int(scores[scores.argmax()])
        if lowest == _IGNORED:
            result, kept = np.zeros(len(scores), np.int64), scores != _IGNORED
            if highest != _IGNORED:
                result[kept] = self.normalize(scores[kept])
            return result
        if highest == 0:
            return scores + MAX_SCORE
        if highest < len(scores):  # Fewer distinct scores than nodes: work each out once.
            table = np.arange(MAX_SCORE * (highest + lowest), MAX_SCORE * (lowest - 1), -MAX_SCORE) // highest
            return table.take(scores, mode="clip")
        return MAX_SCORE * (highest + lowest - scores) // highest

    def idle(self, want: Spread, cluster: Snapshot) -> bool:
        return not want.hard

    def nominees_in_play(self, want: Spread, cluster: Snapshot) -> list[Pod]:
        return [pod for constraint in want.hard for pod in cluster.nominees.matching(constraint.peers)]

    def detail(self, want: Spread, cluster: Snapshot, row: int) -> str | None:
        for constraint in want.hard:
            key, domains = constraint.scope.topology_key, _domains(constraint.scope, cluster.nodes)
            counts, code = _counts(constraint, domains, cluster), domains.column.codes[row]
            if code == 0:
                return f"has no label {key}"
            if counts[code] > (most := _most_allowed(constraint, domains, counts)):
                place = f"{key}={domains.column.values[code]}"
                return f"is in {place}, which has {counts[code]} matching pod(s); maxSkew allows {most} before this one"
        return None


def _default_selector(pod: Pod, cluster: Snapshot) -> Selector:
    selector = EVERYTHING
    for service in cluster.workloads.services.selecting(pod.namespace, pod.labels):
        selector &= equal_to(service.selector)
    owner = cluster.workloads.named(pod.namespace, pod.owner)
    if owner and owner.kind in REPLACING_KINDS:
        return owner.selector if selector is EVERYTHING else selector & owner.selector
    return selector


_scope = remembered(_Scope)  # Shared, so that a lookup finds it by identity.


@remembered
def _peers(namespace: str, selector: Selector) -> PodQuery:
    """Shared, so that a lookup finds it by identity and need not compare selectors."""
    return PodQuery(frozenset({namespace}), selector, live_only=True)


@remembered
def _spread(
    namespace: str,
    constraints: tuple[SpreadConstraint, ...],
    selected: tuple[tuple[Selector, bool], ...],
    preference: NodePreference,
    tolerations: Tolerations,
) -> Spread:
    def resolve(hard: bool) -> tuple[_Constraint, ...]:
        # The system's defaults still spread over hosts on a cluster that has no zones.
        keys = () if constraints is _SYSTEM_DEFAULTS else tuple(c.topology_key for c in constraints if c.hard == hard)
        return tuple(
            _Constraint(
                _scope(
                    c.topology_key,
                    keys,
                    preference if c.honors_affinity else None,
                    tolerations if c.honors_taints else None,
                ),
                _peers(namespace, selector),
                c.max_skew,
                c.min_domains,
                counts_itself,
            )
            for c, (selector, counts_itself) in zip(constraints, selected, strict=True)
            if c.hard == hard
        )

    return Spread(resolve(True), resolve(False))


def _domains(scope: _Scope, nodes: NodeTable) -> _Domains:
    def survey() -> _Domains:
        unlabelled = np.zeros(len(nodes), bool)
        for key in scope.required_keys:
            unlabelled |= nodes.label(key).codes[nodes.rows] == 0
        eligible = ~unlabelled
        if scope.preference:
            eligible &= acceptable(scope.preference, nodes, nodes.rows)
        if scope.tolerations:
            eligible &= ~barred(scope.tolerations, nodes, nodes.rows)
        column = nodes.label(scope.topology_key)
        codes = column.codes[nodes.rows]
        return _Domains(
            column,
            None if eligible.all() else eligible,
            unlabelled if unlabelled.any() else None,
            np.flatnonzero(np.bincount(codes[eligible])),
            _distinct(column, codes),
            bool(codes.all()),
        )

    return nodes.memo(scope, survey)


def _distinct(column: Column[str], codes: Ints) -> int:
    """Upstream takes a missing label and an empty one for the same domain."""
    present = np.zeros(len(column.values), bool)
    present[codes] = True
    return int(np.count_nonzero(present)) - bool(present[0] and "" in column.code_of and present[column.code_of[""]])


def _counts(constraint: _Constraint, domains: _Domains, cluster: Snapshot) -> Ints:
    """Matching pods on eligible nodes, by domain."""
    return cluster.pods.count(constraint.peers).per_domain(domains.column, domains.eligible)


def _most_allowed(constraint: _Constraint, domains: _Domains, counts: Ints) -> int:
    """How many matching pods a domain may already hold."""
    fewest = 0
    if len(domains.codes) >= constraint.min_domains:
        eligible = counts.take(domains.codes)
        fewest = int(eligible[eligible.argmin()])
    return fewest + constraint.max_skew - constraint.counts_itself


def _crowding(constraints: tuple[_Constraint, ...], cluster: Snapshot, rows: Rows) -> Ints:
    """Higher is worse. The floating-point steps are upstream's, in its order, so that rounding agrees."""
    size, parts = row_count(rows), []
    for constraint in constraints:
        domains = _domains(constraint.scope, cluster.nodes)
        column = domains.column
        if constraint.scope.topology_key == HOSTNAME:
            part = at_rows(cluster.pods.count(constraint.peers).per_node(), rows).astype(float)
            part *= math.log(size + 2)
            if constraint.max_skew > 1:
                part += constraint.max_skew - 1.0
            if not domains.everywhere:
                part[column.codes[rows] == 0] = 0
        else:
            counts, codes = _counts(constraint, domains, cluster).astype(float), at_rows(column.codes, rows)
            if "" in column.code_of:
                counts[column.code_of[""]] += counts[0]
            distinct = domains.distinct
            # With few domains, as with zones, the first nodes nearly always show them all.
            if size < len(cluster.nodes) and _distinct(column, codes[:_SAMPLE]) < distinct:
                distinct = _distinct(column, codes)
            by_domain = counts * math.log(distinct + 2) + (constraint.max_skew - 1.0)
            by_domain[0] = 0
            part = by_domain.take(codes, mode="clip")  # Every code is in range, and "clip" checks faster.
        parts.append(part)
    total = parts[0]
    for part in parts[1:]:
        total += part
    total += 0.5  # Go rounds halves up, which np.round does not.
    rounded: Ints = total.astype(np.int64)
    return rounded
