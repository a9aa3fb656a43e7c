"""Unit-test a rule with no cluster: build a pod and some nodes, and ask what the rule makes of them.

The rule runs alone, through the scheduler's own pipeline and checks. Where it would fail a pod, these raise RuleError.
"""

from collections.abc import Iterable, Mapping
from itertools import count
from typing import Any

from predicates.evaluation.equivalence import EquivalenceCache
from predicates.evaluation.guarded import guarded
from predicates.evaluation.pipeline import Pipeline, Verdict
from predicates.evaluation.results import Stage
from predicates.model.nodes import HOSTNAME, Node, parse_node
from predicates.model.pods import Pod, parse_pod
from predicates.model.sharing import NONE
from predicates.rule import Rule, RuleError
from predicates.snapshot.arrays import row_count, row_list
from predicates.snapshot.cluster import Snapshot

__all__ = ["RuleError", "fits", "make_node", "make_pod", "refusals", "scores"]

Quantities = Mapping[str, str | float]  # As in a manifest: {"cpu": "500m", "memory": "1Gi"}.

_ALLOCATABLE: Quantities = {"cpu": 4, "memory": "16Gi", "pods": 110}
_uids = count(1)


def make_node(
    name: str,
    *,
    labels: Mapping[str, str] = NONE,
    annotations: Mapping[str, str] = NONE,
    allocatable: Quantities = NONE,
    spec: Mapping[str, Any] = NONE,
) -> Node:
    """A node with 4 CPUs, 16Gi and 110 pods, unless `allocatable` says otherwise. `spec` is as in a manifest."""
    return parse_node(
        {
            "metadata": {"name": name, "labels": {HOSTNAME: name, **labels}, "annotations": dict(annotations)},
            "spec": spec,
            "status": {"allocatable": _as_text({**_ALLOCATABLE, **allocatable})},
        }
    )


def make_pod(
    name: str = "pod",
    *,
    namespace: str = "default",
    labels: Mapping[str, str] = NONE,
    annotations: Mapping[str, str] = NONE,
    requests: Quantities = NONE,
    priority: int = 0,
    on: str = "",
    spec: Mapping[str, Any] = NONE,
) -> Pod:
    """A pod with one container. `on` names the node of a running pod, and `spec` adds fields as in a manifest."""
    identity = {"name": name, "namespace": namespace, "uid": f"uid-{next(_uids)}"}
    container = {"name": "app", "resources": {"requests": _as_text(requests)}}
    return parse_pod(
        {
            "metadata": {**identity, "labels": dict(labels), "annotations": dict(annotations)},
            "spec": {"containers": [container], "priority": priority, "nodeName": on, **spec},
        }
    )


def fits(
    rule: type[Rule[Any]],
    pod: Pod,
    nodes: Iterable[Node],
    *,
    running: Iterable[Pod] = (),
    args: Mapping[str, Any] = NONE,
) -> list[str]:
    """The names of the nodes that the rule leaves the pod, after its filter and its `narrow`."""
    verdict = _judge(rule, pod, nodes, running, args)
    rows = verdict.feasible()
    return [verdict.cluster.nodes[row].name for row in row_list(verdict.narrow(rows) if row_count(rows) else rows)]


def refusals(
    rule: type[Rule[Any]],
    pod: Pod,
    nodes: Iterable[Node],
    *,
    running: Iterable[Pod] = (),
    args: Mapping[str, Any] = NONE,
) -> dict[str, list[str]]:
    """The reasons of each node that the rule refuses, by node name."""
    verdict = _judge(rule, pod, nodes, running, args)
    verdict.feasible()
    reasons_at = verdict.diagnose().reasons_at
    return {node.name: reasons for row, node in enumerate(verdict.cluster.nodes) if (reasons := reasons_at(row))}


def scores(
    rule: type[Rule[Any]],
    pod: Pod,
    nodes: Iterable[Node],
    *,
    running: Iterable[Pod] = (),
    args: Mapping[str, Any] = NONE,
) -> dict[str, int]:
    """The score, from 0 to 100, of each node that fits. It is empty if the rule has no opinion."""
    verdict = _judge(rule, pod, nodes, running, args)
    if not row_count(rows := verdict.feasible()):
        return {}
    rows = verdict.narrow(rows)
    names = [verdict.cluster.nodes[row].name for row in row_list(rows)]
    column = verdict.scores(rows).get(rule.name)
    return {} if column is None else dict(zip(names, column.tolist(), strict=True))


def _judge(
    rule: type[Rule[Any]], pod: Pod, nodes: Iterable[Node], running: Iterable[Pod], args: Mapping[str, Any]
) -> Verdict:
    cluster = Snapshot()
    for node in nodes:
        if cluster.nodes.row_of(node.name) is not None:
            raise ValueError(f"two nodes are named {node.name}")
        cluster.put_node(node)
    for resident in running:
        if cluster.nodes.row_of(resident.node_name) is None:
            raise ValueError(f"running pod {resident.name} has on={resident.node_name!r}, which is none of the nodes")
        cluster.put_pod(resident)
    stage = Stage(guarded(rule, strict=True)(args), filters=True, weight=1)
    return Pipeline([stage], EquivalenceCache()).judge(pod, cluster)


def _as_text(quantities: Quantities) -> dict[str, str]:
    return {name: str(value) for name, value in quantities.items()}
