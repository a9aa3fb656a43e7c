"""Turn a waiting pod into a placeholder that needs the same of a node. This does no I/O."""

from collections import Counter
from collections.abc import Hashable

import numpy as np
from attrs import evolve

from predicates.evaluation.pipeline import Verdict
from predicates.groups.disks import NOWHERE, disks_of
from predicates.groups.high_availability import QuorumMember, members_by_domain
from predicates.groups.pool_split import SplitShare
from predicates.model.constraints import AffinityTerm
from predicates.model.nodes import HOSTNAME
from predicates.model.pods import Pod
from predicates.model.selectors import equal_to
from predicates.planner import ANY_TARGET
from predicates.rules.pod_affinity import InterPodAffinity
from predicates.rules.spread import PodTopologySpread
from predicates.rules.volume_binding import NO_PROVISIONER
from predicates.rules.volume_zone import ZONE_LABELS
from predicates.snapshot.arrays import Ints
from predicates.snapshot.pods import PodQuery
from scheduler.core.parts import Parts
from scheduler.daemon.autoscaling.specs import Placeholder

REQUEST = "berth/request"

_LAYER = "berth/request-layer"
# The rules whose refusals a placeholder restates: Berth's own, and then all.
OWN_RULES = ("NodePool", "QueueNodes", "NewNodes", "HighAvailability", "PoolSplit")
_STATED = (
    *("NodeUnschedulable", "TaintToleration", "NodeAffinity", "NodePorts", "NodeResourcesFit", "VolumeZone"),
    *("PodTopologySpread", "InterPodAffinity", "DynamicResources"),
    *OWN_RULES,
)


class Unstatable(Exception):
    """A placeholder would not need what the pod needs."""


class Translation:
    """Makes one request's placeholders in turn. Each counts against a quorum's or a split's limits for the next."""

    def __init__(self, key: str, parts: Parts) -> None:
        self._own, self._parts, self._cluster = {REQUEST: key}, parts, parts.state.cluster
        self._made = Counter[Hashable]()  # By the rule's want, or what stands for it.
        self._in_pools: dict[PodQuery, Ints] = {}
        self._shared: dict[PodQuery, dict[str, str]] = {}  # The labels that all of those pods have.

    def of(self, pod: Pod) -> Placeholder:
        """Make the pod's placeholder, or raise if it could not say all that the pod needs."""
        verdict = self._parts.judge(pod)
        if verdict.rejection:
            raise Unstatable
        placeholder = Placeholder(pod, pod.requests, dict(self._own))
        placeholder.require_any((pod.template.node_preference.selector,))
        placeholder.require_any(pod.template.node_preference.required)
        self._add_volumes(placeholder)
        self._add_devices(placeholder)
        self._add_affinity(placeholder)
        if not self._made[pod.template]:
            verdict.feasible()
            _check_refusals(verdict, placeholder)
            self._avoid_skewed(placeholder, verdict)
        self._made[pod.template] += 1
        for constraint in pod.template.spread:
            if constraint.hard and constraint.selector.matches(pod.labels):
                placeholder.spread.append(evolve(constraint, selector=equal_to(self._own)))
        for result in verdict.filters:
            if isinstance(result.want, QuorumMember):
                self._add_quorum(placeholder, result.want)
            elif isinstance(result.want, SplitShare):
                self._add_split(placeholder, result.want)
        return placeholder

    def _add_volumes(self, placeholder: Placeholder) -> None:
        """Keep it to the nodes that reach the pod's volumes, or on which those can be provisioned."""
        pod, storage = placeholder.pod, self._cluster.storage
        for claim in filter(None, (storage.claims.get(use.name, pod.namespace) for use in pod.claims)):
            if volume := storage.volumes.get(claim.volume_name):
                placeholder.require_any(volume.affinity)
            elif (kind := storage.classes.get(claim.class_name)) and kind.provisioner not in NO_PROVISIONER:
                placeholder.require_any(kind.topologies)
            else:
                raise Unstatable
        for key, zones in disks_of(pod, self._cluster).zones:
            placeholder.require(ZONE_LABELS[key], "In", zones)

    def _add_devices(self, placeholder: Placeholder) -> None:
        """Give it a copy of each claim that needs devices, and keep it near those that are allocated already."""
        pod = placeholder.pod
        for claim in (self._cluster.devices.claims.get(use.name, pod.namespace) for use in pod.device_claims):
            if claim and claim.allocation:
                placeholder.require_any(claim.allocation.nodes)
            elif claim and claim.stored and not self._made[claim.uid]:  # Copies of a shared one would ask for more.
                self._made[claim.uid] += 1
                devices = claim.stored["spec"].get("devices") or {}
                placeholder.claims.append({"devices": {key: devices.get(key) for key in ("requests", "constraints")}})
            else:
                raise Unstatable

    def _add_affinity(self, placeholder: Placeholder) -> None:
        """Copy the pod's required affinity to other pods, and restate that which holds between its like."""
        pod = placeholder.pod
        for term in (each for each in pod.template.affinity_terms if each.weight is None):
            selects_itself = term.selector.matches(pod.labels) and (
                pod.namespace in term.namespaces or term.namespace_selector is not None
            )
            namespaces = None if term.namespace_selector is not None else term.namespaces
            if not (selects_itself and term.attracts):
                placeholder.terms.append(term)
                if selects_itself:
                    placeholder.relate(term.topology_key, self._own, attracts=False)
            elif self._cluster.pods.select(PodQuery(namespaces, term.selector)):
                placeholder.terms.append(term)
            else:  # The first of its kind may go anywhere.
                placeholder.relate(term.topology_key, self._own, attracts=True)

    def _avoid_skewed(self, placeholder: Placeholder, verdict: Verdict) -> None:
        """Keep it out of the domains that a spread constraint closes, whose pods it cannot count itself."""
        pod, nodes = placeholder.pod, self._cluster.nodes
        masks = (each.refusals.get(PodTopologySpread.SKEWED) for each in verdict.filters)
        if (refused := next((mask for mask in masks if mask is not None), None)) is None:
            return
        for constraint in (each for each in pod.template.spread if each.hard):
            column = nodes.label(constraint.topology_key)
            codes = column.codes[nodes.rows]
            closed = [str(column.values[code]) for code in np.setdiff1d(codes[refused], codes[~refused]) if code]
            counted = PodQuery(frozenset({pod.namespace}), constraint.selector)
            self._avoid(placeholder, constraint.topology_key, closed, counted)

    def _add_quorum(self, placeholder: Placeholder, want: QuorumMember) -> None:
        """Keep it out of the domains that are at their cap, and apart from so many others that none goes over."""
        group, key = want.group, want.group.topology_key
        if not group.required or want.disks.domain(key, self._cluster) != NOWHERE:
            return
        held, cap = members_by_domain(want, self._cluster)
        full = [name for name, count in held.items() if count >= cap]
        self._avoid(placeholder, key, full, group.peers)
        # A domain gets at most one placeholder of each layer.
        layers = cap - max((count for count in held.values() if count < cap), default=0)
        placeholder.relate(key, self._own | {_LAYER: str(self._made[group] % layers)}, attracts=False)
        self._made[group] += 1

    def _add_split(self, placeholder: Placeholder, want: SplitShare) -> None:
        """Keep it to the pool whose turn is next, or if the pod may spill to any that is under its maximum."""
        pools, key = want.pools(self._cluster), want.split.topology_key
        if want.peers not in self._in_pools:
            self._in_pools[want.peers] = want.tally(self._cluster)[0]
        counts, turns = self._in_pools[want.peers], pools.turns
        is_open = counts < turns.maximum
        if (counts < turns.minimum).any() or (want.spills_at is not None and is_open.any()):
            pool = turns.next_of(np.flatnonzero(is_open), counts)
            counts[pool] += 1
            placeholder.require(key, "In", [pools.name(pool)])
            return
        if ANY_TARGET in want.split.pools:
            closed = [pools.name(pool) for pool in np.flatnonzero(~is_open).tolist()]
            self._avoid(placeholder, key, closed, want.peers)
        elif is_open.any():
            placeholder.require(key, "In", [pools.name(pool) for pool in np.flatnonzero(is_open).tolist()])
        else:
            placeholder.require_any(())
        counts[is_open] += 1

    def _avoid(self, placeholder: Placeholder, key: str, values: list[str], others: PodQuery) -> None:
        """Keep it out of these domains. Karpenter ignores a pod that names hosts, so there it avoids those pods."""
        if key != HOSTNAME:
            placeholder.require(key, "Exists")
            if values:
                placeholder.require(key, "NotIn", values)
        elif values:
            pod = placeholder.pod
            if others not in self._shared:
                labels = (each.labels.items() for each in self._cluster.pods.select(others))
                self._shared[others] = dict(set(pod.labels.items()).intersection(*labels))
            shared = self._shared[others]
            placeholder.terms.append(AffinityTerm(False, None, key, equal_to(shared), frozenset({pod.namespace}), None))


def _check_refusals(verdict: Verdict, placeholder: Placeholder) -> None:
    """Raise if the placeholder would fit on a node that refuses its pod, since it would then buy nothing."""
    nodes = verdict.cluster.nodes
    fits, refused = nodes.matching_any(placeholder.nodes, nodes.rows), np.zeros(len(nodes), bool)
    for result in verdict.filters:
        for reason, mask in result.refusals.items():
            if result.stage.rule.name in _STATED and reason != InterPodAffinity.REPELLED:
                fits &= ~mask
            else:
                refused |= mask
    if (fits & refused).any():
        raise Unstatable
