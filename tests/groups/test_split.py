from collections import Counter
from datetime import UTC, datetime

import pytest

from predicates.planner import parse_preferences, plan
from scheduler.analysis.simulation import simulate
from tests.builders import node, pod, replica, workload
from tests.groups.support import COST, ONE_TO_THREE, split
from tests.offline import Offline

WITH_MINIMUM = {"fixed": {"minReplicas": 2, "weight": 1}, "spot": {"weight": 3}}


def pools(**cpus):
    """One node for each pool, and named after it."""
    return Offline(*(node(name, cpu=cpu, labels={"pool": name}) for name, cpu in cpus.items()))


def deploy(world, replicas, annotations, *, pods=None, revision="web-1", deployment=None):
    deployment = deployment or workload("Deployment", "web", replicas)
    owner = workload("ReplicaSet", revision, pods or replicas, annotations=annotations, owner=deployment, cpu=1)
    made = [replica(owner, index) for index in range(pods or replicas)]
    for each in made:
        each["metadata"]["creationTimestamp"] = datetime.fromtimestamp(world.now, UTC).isoformat()
    world.apply(deployment, owner, *made)
    return owner


def spread(world, **options):
    return Counter(world.run(**options).values())


@pytest.mark.parametrize(
    ("preferences", "cpus", "expected"),
    [
        pytest.param(ONE_TO_THREE, {"fixed": 20, "spot": 20, "other": 20}, {"fixed": 3, "spot": 9}, id="weights"),
        pytest.param(WITH_MINIMUM, {"fixed": 20, "spot": 20}, {"fixed": 4, "spot": 8}, id="minimum, then weights"),
        pytest.param(ONE_TO_THREE, {"fixed": 20, "spot": 5}, {"fixed": 7, "spot": 5}, id="a full pool spills"),
        pytest.param(ONE_TO_THREE, {"fixed": 20}, {"fixed": 12}, id="a pool with no nodes spills"),
        pytest.param(WITH_MINIMUM, {"fixed": 1, "spot": 20}, {"fixed": 1, "spot": 10}, id="a minimum never spills"),
        pytest.param(
            ONE_TO_THREE | {"fixed": {"weight": 1, "maxReplicas": 4}},
            {"fixed": 20, "spot": 5},
            {"fixed": 4, "spot": 5},
            id="a spill stops at the maximum",
        ),
        pytest.param(
            {"a": {"weight": 2}, "*": {"weight": 1}}, {"a": 20, "b": 20, "c": 20}, {"a": 6, "b": 3, "c": 3}, id="star"
        ),
        pytest.param({"a": {"weight": 1}, "b": {}}, {"a": 10, "b": 20}, {"a": 10, "b": 2}, id="no weight: spill only"),
    ],
)
def test_twelve_replicas(preferences, cpus, expected):
    world = pools(**cpus)
    deploy(world, 12, split(preferences))
    assert spread(world) == expected


def test_star_leaves_out_nodes_without_the_label():
    world = pools(a=1)
    world.apply(node("bare"))
    deploy(world, 2, split({"*": {"weight": 1}}))
    assert spread(world) == {"a": 1}
    assert "1 node(s) were in no pool of berth/split" in world.refusals["web-1-1"].message


def test_a_replica_owed_to_a_minimum_says_so_and_goes_there_when_it_can():
    world = pools(fixed=1, spot=20)
    deploy(world, 4, split(WITH_MINIMUM))
    world.run()
    (refusal,) = world.refusals.values()
    assert "pool=spot, but the remaining replicas are owed to the minReplicas of fixed" in refusal.message
    world.apply(node("more", labels={"pool": "fixed"}))
    assert spread(world, after=1) == {"more": 1}


def test_spill_after_gives_an_autoscaler_time():
    world = pools(fixed=20, spot=5)
    deploy(world, 12, split(spillAfter="2m"))
    assert spread(world) == {"fixed": 3, "spot": 5}
    assert all("its share of 3 until spillAfter has passed" in each.message for each in world.refusals.values())
    world.apply(node("added", cpu=1, labels={"pool": "spot"}))
    assert spread(world, after=119) == {"added": 1}
    assert spread(world, after=2) == {"fixed": 3}


def test_simulate_and_explain_follow_the_split():
    world = pools(fixed=20, spot=5)
    deploy(world, 12, split(spillAfter="2m"))
    assert world.explain("web-1-0").node_name == "spot"
    assert Counter(simulate(world.engine, world.now).placed.values()) == {"fixed": 7, "spot": 5}


def test_each_revision_is_counted_by_itself_against_the_deployments_total():
    world = pools(fixed=20, spot=20)
    deploy(world, 12, split(spillAfter="1h"))
    world.run()
    deployment = world.get("web", "Deployment")
    owner = deploy(world, 12, split(spillAfter="1h"), pods=4, revision="web-2", deployment=deployment)
    assert spread(world) == {"fixed": 1, "spot": 3}
    world.apply(*(replica(owner, index) for index in range(4, 12)))
    assert spread(world) == {"fixed": 2, "spot": 6}


@pytest.mark.parametrize("preferences", [ONE_TO_THREE, WITH_MINIMUM, {"fixed": {"weight": 2}, "*": {"weight": 5}}])
def test_deletion_costs_keep_the_split_at_every_size(preferences):
    world = pools(fixed=40, spot=40)
    deploy(world, 40, split(preferences))
    placed = world.run()
    last_to_go = sorted(placed, key=lambda name: -int(world.placement(name).annotations[COST]))
    for size in range(41):
        expected = plan(size, parse_preferences(preferences, "pools"), ["fixed", "spot"]).replicas
        assert Counter(placed[name] for name in last_to_go[:size]) == Counter(expected)


@pytest.mark.parametrize("weights", [(1, 1, 1), (1, 2, 3), (1, 1, 1, 1, 1), (5, 1, 1, 3)])
def test_over_many_pools_deletion_costs_keep_the_ratio_wherever_it_can_be_exact(weights):
    by_pool = dict(zip("abcde", weights, strict=False))
    world = pools(**dict.fromkeys(by_pool, 40))
    deploy(world, 4 * sum(weights), split({name: {"weight": weight} for name, weight in by_pool.items()}))
    placed = world.run()
    last_to_go = sorted(placed, key=lambda name: -int(world.placement(name).annotations[COST]))
    for times in range(1, 5):
        left = Counter(placed[name] for name in last_to_go[: times * sum(weights)])
        assert left == {name: times * weight for name, weight in by_pool.items()}


def test_spilled_replicas_are_the_first_to_go():
    world = pools(fixed=20, spot=3)
    deploy(world, 8, split())
    placed = world.run()
    last_to_go = sorted(placed, key=lambda name: -int(world.placement(name).annotations[COST]))
    assert Counter(placed[name] for name in last_to_go[:4]) == {"fixed": 1, "spot": 3}


@pytest.mark.parametrize("terminating", [False, True])
def test_a_replacement_takes_the_pool_and_cost_of_the_lost_replica(terminating):
    world = pools(fixed=20, spot=20)
    owner = deploy(world, 12, split())
    lost = next(name for name, pool in world.run().items() if pool == "fixed")
    cost = world.placement(lost).annotations[COST]
    world.confirm(lost)
    if terminating:
        old = world.get(lost)
        world.apply(old | {"metadata": old["metadata"] | {"deletionTimestamp": "2026-01-01T00:00:00Z"}})
    else:
        world.delete(lost)
    world.apply(replica(owner, "new"))
    assert world.run() == {"web-1-new": "fixed"}
    assert world.placement("web-1-new").annotations[COST] == cost


def test_a_deletion_cost_of_the_users_is_kept():
    world = pools(spot=4)
    deploy(world, 1, split() | {COST: "7"})
    world.run()
    assert not world.placement("web-1-0").annotations


def test_pods_without_a_controller_name_their_peers_and_their_number():
    world = pools(fixed=20, spot=20)
    annotations = split() | {"berth/replicas": "4"}
    world.apply(*(pod(f"p{index}", labels={"berth/group": "g"}, annotations=annotations) for index in range(4)))
    world.apply(pod("alone", annotations=split()))
    assert spread(world) == {"fixed": 1, "spot": 3}
    assert "needs the label berth/group and the annotation berth/replicas" in world.refusals["alone"].message


@pytest.mark.parametrize(
    ("annotations", "complaint"),
    [
        ({"berth/split": "{pools"}, "it is not JSON"),
        ({"berth/split": "[]"}, "it must be a JSON object"),
        (split(topologyKey=None), "topologyKey must be a node label's key"),
        (split(spillafter="1m"), "'spillafter' is not one of"),
        (split(spillAfter="soon"), "spillAfter: "),
        (split(spillAfter=120), "spillAfter: "),
        (split(spillAfter="-1m"), "spillAfter must not be negative"),
        (split({}), "pools must map each name"),
        (split({"spot": 3}), "pools.spot must be an object"),
        (split({"spot": {"weight": -1}}), "pools.spot.weight must be a whole number"),
        (split({"spot": {"weight": 1.5}}), "pools.spot.weight must be a whole number"),
        (split({"spot": {"weight": True}}), "pools.spot.weight must be a whole number"),
        (split({"spot": {"min": 1}}), "pools.spot.min is not one of"),
        (split({"spot": {"minReplicas": 3, "maxReplicas": 2}}), "pools.spot.minReplicas (3) is over its maxReplicas"),
    ],
)
def test_a_malformed_annotation_names_the_field_and_stops_only_its_workload(annotations, complaint):
    world = pools(spot=4)
    deploy(world, 1, annotations)
    world.apply(pod("other"))
    assert world.run() == {"other": "spot"}
    assert f"annotation berth/split is wrong: {complaint}" in world.refusals["web-1-0"].message
