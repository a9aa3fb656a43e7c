import tracemalloc
from collections import Counter
from cProfile import Profile

import pytest

from predicates.groups.pools import parse_split
from predicates.planner import parse_preferences, plan
from scheduler.analysis.simulation import simulate
from tests.builders import node, pod, replica, stamp, workload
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
        each["metadata"]["creationTimestamp"] = stamp(world.now)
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
    assert len(world.refusals) == 4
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
        expected = plan(size, parse_preferences(preferences, "pools"), ["fixed", "spot"], method="even").replicas
        assert Counter(placed[name] for name in last_to_go[:size]) == Counter(expected)


@pytest.mark.parametrize("weights", [(1, 1, 1), (1, 2, 3), (1, 1, 1, 1, 1), (5, 1, 1, 3)])
def test_over_many_pools_the_split_holds_at_every_size_on_the_way_up_and_down(weights):
    by_pool = dict(zip("abcde", weights, strict=False))
    world = pools(**dict.fromkeys(by_pool, 40))
    wishes = {name: {"weight": weight, "minReplicas": weight % 3} for name, weight in by_pool.items()}
    deploy(world, 30, split(wishes))
    placed = world.run()
    last_to_go = sorted(placed, key=lambda name: -int(world.placement(name).annotations[COST]))
    assert last_to_go == list(placed)
    for size in range(31):
        expected = plan(size, parse_preferences(wishes, ""), by_pool, tie_key="default/web", method="even").replicas
        assert Counter(placed[name] for name in last_to_go[:size]) == Counter(expected)


def test_workloads_differ_in_which_pool_gets_the_odd_replica():
    world = pools(blue=99, green=99)
    for index in range(24):
        deployment = workload("Deployment", f"svc{index}", 1)
        deploy(world, 1, split({"*": {"weight": 1}}), revision=f"svc{index}-1", deployment=deployment)
    assert spread(world)["blue"] in range(6, 19)


@pytest.mark.parametrize(("together", "expected"), [(False, {"fixed": 2, "spot": 2}), (True, {"spot": 4})])
def test_a_maximum_can_count_every_revision(together, expected):
    world = pools(fixed=20, spot=20)
    annotations = split({"fixed": {"weight": 9, "maxReplicas": 2}, "spot": {"weight": 1}}, maxAcrossRevisions=together)
    deploy(world, 4, annotations)
    old = [name for name, pool in world.run().items() if pool == "fixed"]
    owner = deploy(world, 4, annotations, revision="web-2", deployment=world.get("web", "Deployment"))
    assert spread(world) == expected
    world.delete(old[0])
    world.apply(replica(owner, "next"))
    assert spread(world) == {"fixed" if together else "spot": 1}


def test_costs_that_the_first_release_set_stay_in_order():
    world = pools(a=20, b=20, c=20)
    owner = deploy(world, 9, split({"*": {"weight": 1}}), pods=3)
    for pool, costs in {"a": (-1, -4), "b": (-2, -4), "c": (-3, -5)}.items():
        for cost in costs:
            old = replica(owner, f"{pool}{cost}", on=pool)
            old["metadata"]["annotations"] = old["metadata"]["annotations"] | {COST: str(cost)}
            world.apply(old)
    placed = world.run()
    assert sorted(placed.values()) == ["a", "b", "c"]
    assert sorted(world.placement(name).annotations[COST] for name in placed) == ["-7", "-8", "-9"]


def calls_to_place(nodes, replicas, wishes):
    """Calls stand in for time, which a test cannot measure well."""
    world = pools(**{f"n{index}": 999 for index in range(nodes)})
    deploy(world, 1, split(wishes), revision="warm", deployment=workload("Deployment", "warm", 1))
    world.run()
    deploy(world, replicas, split(wishes, spillAfter="1m"))
    with Profile() as profile:
        assert len(world.run()) == replicas
    return sum(entry.callcount for entry in profile.getstats())


def test_a_decision_makes_no_call_for_each_pool_or_peer():
    wishes = {"*": {"weight": 1, "maxReplicas": 500}}
    assert calls_to_place(1000, 20, wishes) < 1.5 * calls_to_place(10, 20, wishes)
    assert calls_to_place(4, 400, wishes) < 4.2 * calls_to_place(4, 100, wishes)


@pytest.mark.parametrize("names", [["*"], [f"n{index}" for index in range(100)]], ids=["star", "named"])
def test_many_full_pools_give_one_reason(names):
    world = pools(**{f"n{index}": 4 for index in range(100)})
    deploy(world, 101, split({name: {"weight": 1, "maxReplicas": 1} for name in names}))
    assert len(spread(world)) == 100
    (refusal,) = world.refusals.values()
    assert "available: 100 node(s) were in a pool of berth/split, which has its maxReplicas." in refusal.message


def test_the_largest_figures_give_valid_costs():
    world, most = pools(a=2, b=2), 2**31 - 1
    wishes = {"a": {"weight": 1}, "b": {"weight": most - 1}, "c": {"weight": most, "minReplicas": 10**8}}
    deploy(world, 4, split(wishes, spillAfter="1s") | {"berth/replicas": "999999999"})
    placed = world.run() | world.run(after=2)
    assert list(placed.values()) == ["b", "b", "a", "a"]
    assert all(-(2**31) < int(world.placement(name).annotations[COST]) < 0 for name in placed)


def test_long_annotations_are_not_kept():
    tracemalloc.start()
    for index in range(200):
        parse_split(split({f"pool-{index}": {}})["berth/split"] + " " * 200_000)
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 5 * 2**20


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
        (split(maxAcrossRevisions="yes"), "maxAcrossRevisions must be true or false"),
        (split(dict.fromkeys(range(5001))), "pools has over 5000 entries"),
        ({"berth/split": '{"topologyKey": ' + "[" * 1020 + "]" * 1020 + "}"}, ""),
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
