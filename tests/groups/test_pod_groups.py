"""What each kind of PodGroup says of its gang."""

from collections import Counter

import pytest

from scheduler.core.gangs.needs import GangKey, needs_of
from tests.builders import node, obj, pod
from tests.groups.support import VOLCANO, member
from tests.offline import Offline

ALPHA, BETA = "scheduling.k8s.io/v1alpha2", "scheduling.k8s.io/v1beta1"


def native(size, api_version=BETA, **spec):
    policy = {"gang": {"minCount": size}} if size else {"basic": {}}
    return obj(api_version, "PodGroup", "a", spec={"schedulingPolicy": policy, **spec})


def native_member(index, **fields):
    return pod(f"n-{index}", cpu=1, schedulingGroup={"podGroupName": "a"}, **fields)


def needs(group, *stated):
    key = GangKey("default", "a", group["apiVersion"] in (ALPHA, BETA))
    return needs_of(key, stated, Offline(group).engine.cluster)


@pytest.mark.parametrize("api_version", [ALPHA, BETA])
def test_a_native_gang_waits_for_its_group_and_then_for_its_members(api_version):
    world = Offline(node("n1"), native_member(0, annotations={"berth/gang-size": "1"}), member("a", 0, 2))
    assert world.run() == {}
    assert "spec.schedulingGroup names does not exist" in world.refusals["n-0"].message
    world.delete("n-0")
    world.apply(native(2, api_version), native_member(0))
    assert world.run(after=1) == {}  # The gang of the same name by label is another one.
    world.apply(native_member(1))
    assert world.run(after=1).keys() == {"n-0", "n-1"}


def test_the_basic_policy_is_no_gang():
    world = Offline(node("n1", cpu=1), native_member(0), native_member(1), native(0))
    assert len(world.run()) == 1


def test_a_nested_group_waits_and_says_why():
    world = Offline(node("n1"), native(1, parentCompositePodGroupName="job"), native_member(0))
    assert world.run() == {}
    assert "is part of CompositePodGroup job" in world.refusals["n-0"].message


@pytest.mark.parametrize(
    ("mode", "annotated", "whole"),
    [
        (None, None, False),
        (None, "all", True),
        ("Pod", "all", False),
        ("PodGroup", "single", True),
        ({"single": {}}, None, False),
        ({"all": {}}, None, True),
    ],
)
def test_the_disruption_mode(mode, annotated, whole):
    stated = [("berth/gang-disruption", annotated)] if annotated else []
    assert needs(native(2, disruptionMode=mode), *stated).goes_whole is whole


def test_the_topology_key_and_the_resources_are_read():
    assert needs(native(2, schedulingConstraints={"topology": [{"key": "rack"}]})).group.topology_key == "rack"
    group = obj(VOLCANO, "PodGroup", "a", spec={"minMember": 1, "minResources": {"cpu": 3, "memory": "1Ki"}})
    assert needs(group).group.resources == {"cpu": 3000, "memory": 1024}


@pytest.mark.parametrize(("size", "met"), [(3, False), (2, True)])
def test_tasks_have_minimums_only_if_the_size_covers_them(size, met):
    group = obj(VOLCANO, "PodGroup", "a", spec={"minMember": size, "minTaskMember": {"ps": 1, "worker": 2}})
    assert needs(group).are_met_by(Counter(worker=3)) is met
    assert needs(group).are_met_by(Counter(worker=2, ps=1))
