"""Nodes that are only API objects."""

from collections.abc import Iterable, Mapping

from scheduler.sandbox.api import Object


def stand_in_node(
    name: str,
    *,
    cpu: str | int = 4,
    memory: str = "16Gi",
    pods: int = 110,
    zone: str | None = None,
    labels: Mapping[str, str] | None = None,
    taints: Iterable[Object] = (),
    resources: Mapping[str, str] | None = None,
) -> Object:
    """A Ready node with the labels that a kubelet would give it. `resources` adds to what is allocatable."""
    allocatable = {"cpu": str(cpu), "memory": memory, "pods": str(pods), **(resources or {})}
    all_labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}
    if zone is not None:
        all_labels["topology.kubernetes.io/zone"] = zone
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {**all_labels, **(labels or {})}},
        "spec": {"taints": list(taints)},
        "status": {
            "capacity": dict(allocatable),
            "allocatable": allocatable,
            "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
        },
    }
