"""A placeholder's spec: what a waiting pod needs of a node, in the words that kube-scheduler's rules read.

A placeholder lives in Berth's namespace and has none of the pod's labels, which would let a Service select it or a
controller adopt it. So a rule by which pods of one request keep apart is restated on labels of its own.
"""

from collections.abc import Iterable, Mapping

from attrs import define, field

from predicates.model.constraints import REQUIRED, AffinityTerm, SpreadConstraint
from predicates.model.pods import ANY_ADDRESS, PLACEHOLDER_SCHEDULER, Pod
from predicates.model.quantity import exact_quantity
from predicates.model.selectors import EVERYTHING, NODE_NAME, NOTHING, NodeSelector, Requirement, Selector, equal_to
from scheduler.kube.writes import Object

_IMAGE = "registry.k8s.io/pause:3.10"  # It is never pulled.


@define
class Placeholder:
    """One placeholder, to which constraints are added."""

    pod: Pod  # The one that it stands for.
    requests: Mapping[str, int]
    labels: dict[str, str] = field(factory=dict)
    nodes: NodeSelector = (EVERYTHING,)
    terms: list[AffinityTerm] = field(factory=list)
    spread: list[SpreadConstraint] = field(factory=list)
    claims: list[Object] = field(factory=list)  # The specs of the ResourceClaims that are to be made for it.

    def require_any(self, alternatives: NodeSelector | None) -> None:
        """Keep it to the nodes that match one of these selectors, if any are given."""
        if alternatives is not None:
            self.nodes = tuple(dict.fromkeys(old & new for old in self.nodes for new in alternatives if new != NOTHING))

    def require(self, key: str, operator: str, values: Iterable[str] = ()) -> None:
        """Keep it to the nodes whose label meets this requirement."""
        self.require_any((Selector(frozenset({Requirement(key, operator, frozenset(values))})),))

    def relate(self, key: str, labels: Mapping[str, str], *, attracts: bool) -> None:
        """Give it these labels, and keep it with the placeholders that have them too, or apart from those."""
        self.labels |= labels
        self.terms.append(AffinityTerm(attracts, None, key, equal_to(labels), frozenset(), None))

    def spec(self) -> Object:
        """Return the pod's spec, which the restricted Pod Security level admits unless it has host ports."""
        template = self.pod.template
        amounts = {name: exact_quantity(name, value) for name, value in self.requests.items() if value}
        container = {
            "name": "placeholder",
            "image": _IMAGE,
            "resources": {"requests": amounts, "limits": amounts},
            "ports": [
                {"containerPort": port.number, "hostPort": port.number, "protocol": port.protocol}
                | ({} if port.address == ANY_ADDRESS else {"hostIP": port.address})
                for port in template.ports
            ],
            "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        }
        tolerations = sorted((each.key, each.operator, each.value, each.effect) for each in template.tolerations.items)
        return {
            "schedulerName": PLACEHOLDER_SCHEDULER,
            "automountServiceAccountToken": False,
            "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [container],
            "tolerations": [
                dict(zip(("key", "operator", "value", "effect"), each, strict=True)) for each in tolerations
            ],
            "affinity": self._affinity(),
            "topologySpreadConstraints": [_spread(each) for each in self.spread],
        }

    def _affinity(self) -> Object:
        affinity: Object = {}
        if EVERYTHING not in self.nodes:
            affinity["nodeAffinity"] = {REQUIRED: {"nodeSelectorTerms": [_node_term(each) for each in self.nodes]}}
        for side, attracts in (("podAffinity", True), ("podAntiAffinity", False)):
            if terms := [_pod_term(each) for each in dict.fromkeys(self.terms) if each.attracts == attracts]:
                affinity[side] = {REQUIRED: terms}
        return affinity


def _expressions(selector: Selector) -> list[Object]:
    """Write out a selector's requirements in a fixed order, since a placeholder is named by its content."""
    ordered = sorted((each.key, each.operator, sorted(each.values)) for each in selector.requirements)
    return [{"key": key, "operator": operator, "values": values} for key, operator, values in ordered]


def _node_term(selector: Selector) -> Object:
    expressions = _expressions(selector)
    fields = [each | {"key": "metadata.name"} for each in expressions if each["key"] == NODE_NAME]
    labels = [each for each in expressions if each["key"] != NODE_NAME]
    return {"matchExpressions": labels} | ({"matchFields": fields} if fields else {})


def _pod_term(term: AffinityTerm) -> Object:
    written = {
        "topologyKey": term.topology_key,
        "labelSelector": None if term.selector == NOTHING else {"matchExpressions": _expressions(term.selector)},
        "namespaces": sorted(term.namespaces),
    }
    if term.namespace_selector is not None:
        written["namespaceSelector"] = {"matchExpressions": _expressions(term.namespace_selector)}
    return written


def _spread(constraint: SpreadConstraint) -> Object:
    return {
        "topologyKey": constraint.topology_key,
        "maxSkew": constraint.max_skew,
        "minDomains": constraint.min_domains,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchExpressions": _expressions(constraint.selector)},
        "nodeAffinityPolicy": "Honor" if constraint.honors_affinity else "Ignore",
        "nodeTaintsPolicy": "Honor" if constraint.honors_taints else "Ignore",
    }
