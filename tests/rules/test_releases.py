"""What Kubernetes 1.35 to 1.37 added or changed. No such control plane is packaged, so figures follow its source."""

import pytest

from predicates.model.nodes import Taint, Toleration
from predicates.model.pods import parse_pod
from predicates.model.releases import parse_release
from tests.builders import container, node, pod, spread
from tests.offline import Offline

INFEASIBLE = {"conditions": [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]}


def at(release, *objects, **options):
    cluster = Offline(**options)
    cluster.engine.cluster.release = release
    cluster.apply(*objects)
    return cluster


def scores(cluster, waiting, rule):
    cluster.apply(waiting)
    by_node = cluster.explain(waiting["metadata"]["name"]).evidence.scores
    return {name: each.get(rule, 0) for name, each in by_node.items()}


def with_status(obj, **fields):
    return obj | {"status": obj["status"] | fields}


def held(actual=None, allocated=None, **fields):
    if actual:
        fields["resources"] = {"requests": {"cpu": str(actual)}}
    return fields | ({"allocatedResources": {"cpu": str(allocated)}} if allocated else {})


def cpus(raw, release):
    return parse_pod(raw | {"metadata": raw["metadata"] | {"namespace": "default"}}, release).requests["cpu"] / 1000


@pytest.mark.parametrize(("text", "release"), [("1.36", 36), ("v1.35.2", 35), ("v1.37.0-eks-1", 37), ("1.36+", 36)])
def test_versions(text, release):
    assert parse_release(text) == release


@pytest.mark.parametrize("text", ["", "36", "2.1", "1.x", "latest", "1.36x"])
def test_wrong_versions(text):
    with pytest.raises(ValueError, match="not a Kubernetes version"):
        parse_release(text)


def test_a_pod_that_is_shrinking_at_pod_level_keeps_its_room():
    shrinking = pod("old", on="n1", resources={"requests": {"cpu": "1"}}, status=held(3, 3))
    cluster = Offline(node("n1", cpu=4), shrinking, pod("p", cpu=2))
    assert cluster.run() == {}
    assert "1 Insufficient cpu" in cluster.refusals["p"].message
    cluster.apply(shrinking | {"status": held(1, 1)})
    assert cluster.run(after=0.01) == {"p": "n1"}


@pytest.mark.parametrize("release", [34, 37])
@pytest.mark.parametrize(
    ("status", "cost"),
    [
        pytest.param(held(1, 1), 2, id="growing"),
        pytest.param(held(1, 3), 3, id="allocated"),
        pytest.param(held(1, 1) | INFEASIBLE, 1, id="infeasible"),
        pytest.param(held(allocated=3), 2, id="no status.resources"),
    ],
)
def test_pod_level_resize(status, cost, release):
    assert cpus(pod("p", on="n1", resources={"requests": {"cpu": "2"}}, status=status), release) == cost


@pytest.mark.parametrize(
    ("status", "before", "since"),
    [
        pytest.param({"containerStatuses": [held(2, 2, name="a"), held(1, 1, name="b")]}, 4, 3, id="a swap"),
        pytest.param({"containerStatuses": [held(allocated=5, name="a")]}, 3, 7, id="only allocated"),
        pytest.param({"initContainerStatuses": [held(9, 9, name="init")]}, 3, 9, id="a plain init container"),
        pytest.param({"containerStatuses": [held(8, 8, name="a")]} | held(4, 5), 10, 5, id="the pod's own totals"),
        pytest.param({"containerStatuses": [held(1, 1, name="b")]} | INFEASIBLE, 2, 1, id="infeasible"),
    ],
)
def test_from_1_37_a_resize_costs_the_largest_total(status, before, since):
    containers = [container("a", cpu=1), container("b", cpu=2)]
    resized = pod("p", on="n1", containers=containers, initContainers=[container("init", cpu=1)], status=status)
    assert (cpus(resized, 36), cpus(resized, 37)) == (before, since)


@pytest.mark.parametrize(("release", "expected"), [(35, {"empty": 87, "used": 75}), (36, {"empty": 68, "used": 81})])
def test_balance(release, expected):
    nodes = [node(name, cpu=4, memory="8Gi") for name in expected]
    cluster = at(release, *nodes, pod("old", on="used", memory="6Gi"))
    assert scores(cluster, pod("p", cpu=1), "NodeResourcesBalancedAllocation") == expected


@pytest.mark.parametrize(("release", "score"), [(35, 0), (36, 48), (37, 24)])
def test_images_mounted_as_volumes(release, score):
    holder = with_status(node("n1"), images=[{"names": ["model:latest"], "sizeBytes": 1000 * 2**20}])
    mounting = pod("p", volumes=[{"name": "v", "image": {"reference": "model"}}])
    assert scores(at(release, holder, node("n2")), mounting, "ImageLocality") == {"n1": score, "n2": 0}


@pytest.mark.parametrize(
    ("operator", "bound", "value", "tolerated"),
    [
        ("Gt", "900", "950", True),
        ("Gt", "950", "950", False),
        ("Lt", "951", "950", True),
        ("Lt", "950", "950", False),
        ("Gt", "-5", "0", True),
        ("Gt", "0", str(2**63 - 1), True),
        ("Gt", "0", str(2**63), False),
        *(("Gt", "-5", value, False) for value in ("+1", "01", "-0", "", "1.5", "high")),
        ("Gt", "09", "950", False),
    ],
)
def test_comparing_tolerations(operator, bound, value, tolerated):
    assert Toleration("sla", operator, bound, "").tolerates(Taint("sla", value, "NoSchedule")) is tolerated


def test_comparing_tolerations_hold_in_the_filter_the_score_and_a_spread():
    def rated(name, value, effect):
        return node(name, zone=name) | {"spec": {"taints": [{"key": "sla", "value": value, "effect": effect}]}}

    tolerant = {"tolerations": [{"key": "sla", "operator": "Gt", "value": "900"}], "labels": {"app": "a"}}
    hard = Offline(rated("good", "950", "NoSchedule"), rated("poor", "900", "NoSchedule"))
    assert hard.fits(pod("p", **tolerant)) == ["good"]
    soft = Offline(rated("good", "950", "PreferNoSchedule"), rated("poor", "900", "PreferNoSchedule"))
    assert scores(soft, pod("p", **tolerant), "TaintToleration") == {"good": 300, "poor": 0}
    hard.apply(node("plain", zone="plain"), pod("first", on="plain", labels={"app": "a"}))
    constraint = spread({"app": "a"}, nodeTaintsPolicy="Honor")
    assert hard.fits(pod("p", topologySpreadConstraints=[constraint], **tolerant)) == ["good"]
