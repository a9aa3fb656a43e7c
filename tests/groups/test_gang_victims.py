import pytest

from tests.builders import ZONE, attracts, node, obj, pod
from tests.groups.support import GROUP, member, members
from tests.offline import Offline


def running(gang, size, nodes, annotations=None, **fields):
    pods = [member(gang, index, size, on=name, **fields) for index, name in enumerate(nodes)]
    for each in pods:
        each["metadata"]["annotations"] |= annotations or {}
    return pods


def victims(cpus, *pods, **claimant):
    nodes = [node(f"n{index}", cpu=cpu, zone="z") for index, cpu in enumerate(cpus)]
    world = Offline(*nodes, *pods, pod("p", **{"cpu": 1, "priority": 9} | claimant))
    world.run()
    return sorted(world.evicted)


def test_a_gang_goes_whole_on_every_node():
    assert victims([1, 1, 1], *running("a", 3, ["n0", "n1", "n2"])) == ["a-0", "a-1", "a-2"]


def test_an_elastic_gang_loses_one_member():
    assert len(victims([1, 1], *running("a", 2, ["n0", "n1"], {"berth/gang-disruption": "single"}))) == 1


@pytest.mark.parametrize(("cpu", "lost"), [(1, 1), (2, 2), (3, 4)])
def test_only_the_extras_that_are_needed_go_first(cpu, lost):
    assert len(victims([4], *running("a", 2, ["n0"] * 4), cpu=cpu)) == lost


def test_a_gang_stays_if_one_member_is_no_lawful_victim():
    world = Offline(node("n0", cpu=1), node("n1", cpu=1), member("a", 0, 2, on="n0"), pod("p", cpu=1, priority=9))
    world.apply(member("a", 1, 2, on="n1", priority=99))
    world.run()
    assert world.evicted == []
    assert "1 node(s) had victims whose gang cannot be evicted whole" in world.refusals["p"].message


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("small_on", ["n0", "n2"])
def test_the_smaller_gang_goes(order, small_on):
    pods = [*running("large", 4, ["n0", "n1", "n1", "n1"]), *running("small", 2, [small_on, "n3"])]
    cpus = [1 + (small_on == "n0"), 3, int(small_on == "n2"), 1]
    assert victims(cpus, *pods[::order]) == ["small-0", "small-1"]


def test_a_pod_is_spared_if_the_whole_gang_leaves_enough_room():
    assert victims([3], *running("a", 2, ["n0", "n0"]), pod("plain", on="n0", cpu=1), cpu=2) == ["a-0", "a-1"]


def test_a_budget_on_another_node_counts():
    spec = {"selector": {"matchLabels": {"kept": "yes"}}}
    budget = obj("policy/v1", "PodDisruptionBudget", "b", spec=spec, status={"disruptionsAllowed": 0})
    guarded = [member("a", 0, 2, on="n0"), member("a", 1, 2, on="n1", labels={"kept": "yes"})]
    assert victims([1, 1, 3], budget, *guarded, *running("b", 3, ["n2"] * 3)) == ["b-0", "b-1", "b-2"]


def test_the_claimants_companion_is_not_taken_with_its_gang():
    assert victims([1, 1], *running("a", 2, ["n0", "n1"]), affinity=attracts({GROUP: "a"}, ZONE)) == []


@pytest.mark.parametrize(("claimants", "lost"), [(1, 1), (2, 2), (3, 4)])
def test_the_members_of_a_gang_that_preempts_share_the_victims_extras(claimants, lost):
    names = [f"n{index}" for index in range(4)]
    world = Offline(*(node(name, cpu=1) for name in names), *running("a", 2, names))
    world.apply(*members("b", claimants, priority=9))
    world.run()
    assert len(world.evicted) == len(set(world.evicted)) == lost


def test_a_wrong_mode_is_named():
    world = Offline(node("n0"), *running("a", 1, [None], {"berth/gang-disruption": "some"}))
    world.run()
    assert "berth/gang-disruption is 'some', but must be all or single" in world.refusals["a-0"].message
