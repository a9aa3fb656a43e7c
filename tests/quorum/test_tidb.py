from itertools import permutations

import pytest

from tests.builders import node, pod, replica, workload
from tests.offline import Offline
from tests.quorum.support import example, layout, tidb_labels, zones

BEFORE, FAILED_AT, AFTER = (f"2026-01-0{day}T00:00:00Z" for day in (1, 2, 3))


def tidb_cluster(status=None, annotations=None, **replicas):
    cluster = example("tidb-cluster.yaml")
    cluster["metadata"]["uid"] = "basic"
    cluster["metadata"]["annotations"] |= annotations or {}
    for name, count in replicas.items():
        cluster["spec"][name]["replicas"] = count
    return cluster | {"status": status or {}}


def component(name, replicas):
    return workload("StatefulSet", f"basic-{name}", replicas, labels=tidb_labels(name), cpu=1)


def member(owner, ordinal, created=BEFORE, **fields):
    built = replica(owner, ordinal, **fields)
    built["metadata"]["creationTimestamp"] = created
    return built


def failed_pd(deleted=True):
    failure = {"podName": "basic-pd-0", "memberDeleted": deleted, "createdAt": FAILED_AT}
    return tidb_cluster({"pd": {"failureMembers": {"basic-pd-0": failure}}})


@pytest.mark.parametrize(("name", "expected"), [("pd", [1, 1, 1]), ("tikv", [2, 1, 1])])
def test_pd_is_a_quorum_and_tikv_holds_copies(name, expected):
    owner = component(name, 4)
    world = Offline(*zones("abc", 2), tidb_cluster(**{name: 4}), owner, *(member(owner, n) for n in range(4)))
    assert layout(world.run().values()) == expected


def test_without_a_tidbcluster_the_statefulset_gives_the_size_and_nodes_are_the_domains():
    pd = component("pd", 5)
    world = Offline(*zones("a", 2), pd, *(member(pd, n) for n in range(5)))
    assert sorted(world.run().values()) == ["a1", "a1", "a2", "a2"]


@pytest.mark.parametrize("order", list(permutations([0, 3])), ids=["original first", "replacement first"])
@pytest.mark.parametrize(("letters", "expected"), [("abc", [0]), ("abcd", [0, 3])], ids=["3 zones", "4 zones"])
def test_on_pd_failover_the_original_ordinal_wins_the_free_zone(order, letters, expected):
    pd = component("pd", 4)
    world = Offline(*zones(letters, 2), failed_pd(), pd, member(pd, 1, on="b1"), member(pd, 2, on="c1"))
    placed = {}
    for ordinal in order:
        world.apply(member(pd, ordinal, AFTER))
        placed |= world.run(after=1)
    assert sorted(placed) == [f"basic-pd-{n}" for n in expected]
    assert layout(["b1", "c1", *placed.values()]) == [1] * len(letters)


def test_the_replacement_says_whom_it_yields_to_while_the_failed_pod_lingers():
    pd = component("pd", 4)
    world = Offline(*zones("abc"), failed_pd(), pd, *(member(pd, n, on=f"{z}1") for n, z in enumerate("abc")))
    world.apply(member(pd, 3, AFTER))
    assert world.run() == {}
    assert "1 node(s) were kept for the recreated member basic-pd-0" in world.refusals["basic-pd-3"].message


def test_a_failed_store_leaves_its_zone_to_its_replacement():
    status = {"tikv": {"failureStores": {"7": {"podName": "basic-tikv-0", "createdAt": FAILED_AT}}}}
    tikv = component("tikv", 4)
    stores = [member(tikv, n, on=f"{z}1") for n, z in enumerate("abc")]
    assert Offline(*zones("abc", 2), tidb_cluster(status), tikv, *stores).fits(member(tikv, 3)) == ["a1", "a2"]


def test_a_deleted_slot_does_not_count():
    pd, cluster = component("pd", 3), tidb_cluster(annotations={"pd.tidb.pingcap.com/delete-slots": "[1]"})
    world = Offline(*zones("abc"), cluster, pd, *(member(pd, n, on=f"{z}1") for n, z in enumerate("abc")))
    assert world.fits(member(pd, 3)) == ["b1"]


@pytest.mark.parametrize(("taken", "expected"), [(3, "small"), (4, "large")], ids=["it fits", "it is full"])
def test_a_tidb_pod_returns_to_its_node_if_that_fits(taken, expected):
    tidb, cluster = component("tidb", 2), tidb_cluster({"tidb": {"members": {"basic-tidb-0": {"node": "small"}}}})
    world = Offline(node("small"), node("large", cpu=64), pod("other", on="small", cpu=taken), cluster, tidb)
    world.apply(member(tidb, 0))
    assert world.run() == {"basic-tidb-0": expected}
