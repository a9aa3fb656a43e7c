"""Valid input that cannot be what its writer meant gets a warning, and still an answer."""

import pytest

from tests.builders import node, obj, pod, replica, workload
from tests.groups.support import member

QUORUM = {"berth/ha-policy": "quorum"}
DB = workload("StatefulSet", "db", 3, annotations=QUORUM)


def annotated(owner):
    return owner | {"metadata": owner["metadata"] | {"annotations": QUORUM}}


@pytest.mark.parametrize("command", ["explain", "simulate", "audit"])
@pytest.mark.parametrize(
    ("objects", "warning"),
    [
        (
            [obj("v1", "Node", name, status={"capacity": {"cpu": 4}}) for name in "ab"],
            "Node a, Node b: status.allocatable has no pods, so no pod fits; a kubelet would give `pods: 110`",
        ),
        (
            [annotated(workload("StatefulSet", "db", 3))],
            "StatefulSet default/db: the annotation berth/ha-policy has no effect here; "
            "put it under spec.template.metadata",
        ),
        (
            [workload("Deployment", "web", 3, labels=QUORUM)],
            "Deployment default/web: berth/ha-policy has no effect as a label; make it an annotation",
        ),
        (
            [pod("p", annotations={"berth/group": "g"})],
            "Pod default/p: berth/group has no effect as an annotation; make it a label",
        ),
        (
            [replica(DB, 0)],
            "Pod default/db-0: its StatefulSet is not in the input, so its number of replicas is unknown",
        ),
        (
            [workload("Deployment", "web", 3, annotations={"berth/gang-size": "3"})],
            "Deployment default/web: berth/gang-size has no effect on a pod that is in no gang; "
            "give the pod the label scheduling.x-k8s.io/pod-group",
        ),
        (
            [pod("p", annotations={"berth/topology-require": "rack"})],
            "Pod default/p: Berth does not read the annotation berth/topology-require; "
            "did you mean berth/topology-required?",
        ),
    ],
    ids=[
        "no pod slots",
        "not on the template",
        "label for annotation",
        "annotation for label",
        "no controller",
        "no gang",
        "misspelt",
    ],
)
def test_one_warning_names_the_objects(berth, command, objects, warning):
    result = berth(command, [node("n"), *objects], "-o=json")
    assert (result.status, result.err) == (0, f"berth: warning: {warning}\n")
    assert result.json


@pytest.mark.parametrize(
    "objects",
    [
        pytest.param([annotated(DB), replica(DB, 0)], id="on both the workload and its template"),
        pytest.param([replica(DB, 0, annotations=QUORUM | {"berth/replicas": "3"})], id="replicas are stated"),
        pytest.param([replica(workload("ReplicaSet", "web", 1), 0)], id="an ordinary pod without its controller"),
        pytest.param([pod("p", status={"conditions": [{"type": "Ready"}, {}]})], id="conditions left half empty"),
        pytest.param([pod("p", annotations={"berth/term": "1", "berth/mine": "x"})], id="other annotations"),
        pytest.param([member("a", 0, 1)], id="a gang"),
    ],
)
def test_harmless_input_gets_none(berth, objects):
    result = berth("simulate", [node("n"), *objects])
    assert (result.status, result.err) == (0, "")
