"""Quorum workloads and the clusters that they run on."""

from collections import Counter
from pathlib import Path

import yaml

from tests.builders import ZONE, node, workload

QUORUM = {"berth/ha-policy": "quorum", "berth/ha-topology-key": ZONE}
COPIES = QUORUM | {"berth/ha-policy": "copies"}


def example(name):
    return yaml.safe_load((Path(__file__).parents[2] / "examples" / name).read_text())


def zones(letters, per_zone=1, **fields):
    """Nodes a1, a2, b1 and so on: a node's first letter is its zone."""
    return [node(f"{zone}{n}", zone=zone, **fields) for zone in letters for n in range(1, per_zone + 1)]


def database(replicas, name="db", *, kind="StatefulSet", annotations=QUORUM, **fields):
    return workload(kind, name, replicas, annotations=annotations, **fields)


def layout(node_names):
    """Members per zone, most first."""
    return sorted(Counter(name[0] for name in node_names).values(), reverse=True)


def tidb_labels(component):
    return {
        "app.kubernetes.io/managed-by": "tidb-operator",
        "app.kubernetes.io/instance": "basic",
        "app.kubernetes.io/component": component,
    }
