from random import Random

import pytest

from predicates import Snapshot
from predicates.rules.balanced import NodeResourcesBalancedAllocation
from predicates.rules.resources import NodeResourcesFit
from predicates.testing import make_node, make_pod
from scheduler.core.settings import ProfileSettings
from tests.builders import container, node, pod
from tests.offline import Offline

SIDECAR = container("side", cpu=2, restartPolicy="Always")
INIT = container("init", cpu=3)


def test_a_resident_costs_its_init_container_for_life():
    resident = pod("old", on="n1", cpu=1, initContainers=[container("init", cpu=6)])
    cluster = Offline(node("n1", cpu=8), resident)
    assert (cluster.fits(pod("p", cpu=4)), cluster.fits(pod("p", cpu=2))) == ([], ["n1"])


@pytest.mark.parametrize(
    ("inits", "fits"),
    [
        pytest.param([SIDECAR, INIT], [], id="sidecar first adds up"),
        pytest.param([INIT, SIDECAR], ["n1"], id="last does not"),
    ],
)
def test_sidecars(inits, fits):
    assert Offline(node("n1", cpu=4)).fits(pod("p", cpu=1, initContainers=inits)) == fits


@pytest.mark.parametrize(
    ("spec", "fits"),
    [
        pytest.param({"resources": {"requests": {"cpu": "3"}}}, [], id="counted"),
        pytest.param({"resources": {"requests": {"cpu": "2"}}, "cpu": 1}, ["n1"], id="replaces the containers'"),
        pytest.param({"resources": {"requests": {"cpu": "2"}}, "overhead": {"cpu": "1m"}}, [], id="overhead is on top"),
        pytest.param({"resources": {"requests": {"cpu": "1"}}, "memory": "17Gi"}, [], id="others are the containers'"),
    ],
)
def test_pod_level_requests(spec, fits):
    assert Offline(node("n1", cpu=2)).fits(pod("p", **spec)) == fits


def resizing(actual, allocated, conditions=()):
    state = {"name": "app", "resources": {"requests": {"cpu": actual}}, "allocatedResources": {"cpu": allocated}}
    return {"containerStatuses": [state], "conditions": list(conditions)}


def test_a_resize_costs_the_largest_figure_and_wakes_pods_when_it_drops():
    resident = pod("old", on="n1", cpu=1, status=resizing("2", "3"))
    cluster = Offline(node("n1", cpu=4), resident, pod("p", cpu=2))
    assert cluster.run() == {}
    cluster.apply(resident | {"status": resizing("1", "1")})
    assert cluster.run(after=0.01) == {"p": "n1"}


def test_an_infeasible_resize_does_not_cost_its_spec():
    status = resizing("1", "1", [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}])
    assert Offline(node("n1", cpu=4), pod("old", on="n1", cpu=9, status=status)).fits(pod("p", cpu=3)) == ["n1"]


@pytest.mark.parametrize("end", ["deleted", "Succeeded", "Failed"])
def test_a_pod_first_seen_terminating_holds_its_room(end):
    leaving = pod("old", on="n1", cpu=4, terminating=True)
    cluster = Offline(node("n1", cpu=4), leaving, pod("p", cpu=4))
    assert cluster.run() == {}
    cluster.delete("old") if end == "deleted" else cluster.apply(leaving | {"status": {"phase": end}})
    assert cluster.run(after=0.01) == {"p": "n1"}


def scores(strategy):
    profile = ProfileSettings(args={"NodeResourcesFit": {"scoringStrategy": strategy}})
    nodes = node("small", cpu=2, memory="4Gi"), node("large", cpu=8, memory="4Gi")
    cluster = Offline(*nodes, pod("p", cpu=1, memory="1Gi"), profiles=[profile])
    return [each["NodeResourcesFit"] for each in cluster.explain("p").evidence.scores.values()]


def test_scoring_strategies():
    falling = {"shape": [{"utilization": 10, "score": 10}, {"utilization": 70, "score": 2}]}
    assert scores({"type": "LeastAllocated"}) == [62, 81]
    assert scores({"type": "MostAllocated", "resources": [{"name": "cpu", "weight": 3}, {"name": "memory"}]}) == [
        43,
        15,
    ]
    assert scores({"type": "RequestedToCapacityRatio", "requestedToCapacityRatio": falling}) == [64, 89]


def test_ignored_resources_are_not_checked():
    wants = pod("p", containers=[container(resources={"requests": {"example.com/token": "1"}})])
    profile = ProfileSettings(args={"NodeResourcesFit": {"ignoredResourceGroups": ["example.com"]}})
    assert (Offline(node("n1")).fits(wants), Offline(node("n1"), profiles=[profile]).fits(wants)) == ([], ["n1"])


THREE = [{"name": "cpu", "weight": 3}, {"name": "memory"}, {"name": "example.com/gpu", "weight": 2}]
RATIO = {"shape": [{"utilization": 10, "score": 0}, {"utilization": 70, "score": 9}]}


@pytest.mark.parametrize(
    "rule",
    [
        NodeResourcesFit(),
        NodeResourcesFit({"scoringStrategy": {"type": "MostAllocated", "resources": THREE}}),
        NodeResourcesFit({"scoringStrategy": {"type": "RequestedToCapacityRatio", "requestedToCapacityRatio": RATIO}}),
        NodeResourcesBalancedAllocation(),
        NodeResourcesBalancedAllocation({"resources": THREE}),
    ],
)
@pytest.mark.parametrize("least", [0, 1], ids=["some nodes lack a resource", "none does"])
def test_one_row_given_by_number_is_judged_as_in_the_whole_column(rule, least):
    random, cluster = Random(least), Snapshot()

    def amounts(low, high):
        return {each["name"]: random.randint(low, high) for each in THREE}

    for index in range(200):
        cluster.put_node(make_node(f"n{index}", allocatable=amounts(least, 13)))
        cluster.put_pod(make_pod(on=f"n{index}", requests=amounts(0, 7)))
    want = rule.want(make_pod(requests=amounts(1, 3)), cluster)
    refusals = rule.filter(want, cluster, cluster.nodes.rows)
    assert rule.elementwise
    assert [rule.score(want, cluster, row) for row in range(200)] == list(rule.score(want, cluster, cluster.nodes.rows))
    for row in range(200):
        alone = rule.filter(want, cluster, row)
        assert {reason for reason in alone if alone[reason]} == {reason for reason in refusals if refusals[reason][row]}
