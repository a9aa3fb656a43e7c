import pytest

from scheduler.core.queue.pending import MAX_UNSCHEDULABLE_SECONDS
from tests.builders import attracts, claim, node, pod, storage_class, volume
from tests.offline import Offline


def test_higher_priority_goes_first_and_then_the_older():
    pods = pod("first", cpu=2), pod("second", cpu=2), pod("urgent", cpu=2, priority=5)
    assert list(Offline(node("n1"), *pods).run()) == ["urgent", "first"]


@pytest.mark.parametrize(
    "fields", [{"schedulerName": "other"}, {"schedulingGates": [{"name": "wait"}]}, {"terminating": True}], ids=str
)
def test_pods_that_are_left_alone(fields):
    cluster = Offline(node("n1"), pod("p", **fields))
    assert (cluster.run(), cluster.refusals) == ({}, {})


def test_a_pod_is_placed_once_its_gate_is_lifted():
    gated = pod("p", schedulingGates=[{"name": "wait"}])
    cluster = Offline(node("n1"), gated)
    cluster.apply(gated | {"spec": gated["spec"] | {"schedulingGates": []}})
    assert (cluster.run(), cluster.state.gated) == ({"p": "n1"}, {})


def test_a_first_node_a_toleration_and_a_companion_each_wake_a_pod_at_once():
    cluster = Offline(pod("plain"))
    cluster.run()
    assert cluster.refusals["plain"].message == "no nodes available to schedule pods"
    cluster.apply(node("n1", taints={"t": "NoSchedule"}))
    assert cluster.run(after=0.01) == {}
    plain = cluster.get("plain")
    cluster.apply(plain | {"spec": plain["spec"] | {"tolerations": [{"operator": "Exists"}]}})
    assert cluster.run(after=2) == {"plain": "n1"}
    cluster.apply(node("n2"), pod("follower", affinity=attracts({"app": "db"})))
    assert cluster.run(after=0.01) == {}
    cluster.apply(pod("db", labels={"app": "db"}))
    assert cluster.run(after=0.01) | cluster.run(after=0.01) == {"db": "n2", "follower": "n2"}


def test_changes_that_cannot_help_cause_no_attempt_until_the_backstop():
    stuck = pod("stuck", cpu=9)
    cluster = Offline(node("n1"), stuck)
    cluster.run()
    entry = cluster.queue.entries[stuck["metadata"]["uid"]]
    echo = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no"}]}
    cluster.apply(node("n2"), stuck | {"status": echo}, pod("other", on="n1"))
    cluster.delete("other")
    cluster.run(after=60)
    assert entry.attempts == 1
    cluster.run(after=MAX_UNSCHEDULABLE_SECONDS)
    assert entry.attempts == 2


def test_failed_binds_back_off_by_doubling():
    cluster = Offline(node("n1"), pod("p"))
    cluster.run()
    for delay in (1, 2, 4, 8, 10, 10):
        cluster.forget("p")
        assert cluster.run(after=delay - 0.25) == {}
        assert cluster.run(after=0.25) == {"p": "n1"}


def test_a_standby_keeps_nothing_of_pods_that_others_bind():
    cluster = Offline(node("n1"))
    for index in range(2000):
        cluster.apply(pod(f"p{index}"))
        cluster.delete(f"p{index}")
    assert sum(map(len, cluster.queue.turns._lanes.values())) < 300


@pytest.mark.parametrize(
    ("needs", "arrival"),
    [
        pytest.param({"claims": ["data"]}, volume("disk", host="n1"), id="a disk"),
        pytest.param(
            {"affinity": attracts({"app": "db"})},
            pod("db", labels={"app": "db"}, on="n1", priority=9),
            id="a companion",
        ),
    ],
)
def test_a_preemptor_is_woken_by_what_a_full_node_also_lacked(needs, arrival):
    cluster = Offline(node("n1"), storage_class("local"), claim("data"), pod("filler", cpu=4, on="n1"))
    cluster.apply(pod("high", cpu=4, priority=5, **needs))
    cluster.run()
    assert cluster.evicted == []
    cluster.apply(arrival)
    cluster.run(after=2)
    assert cluster.evicted == ["filler"]


def test_a_pod_that_never_preempts_does_not_keep_its_like_asleep():
    cluster = Offline(node("n1"), pod("equal", cpu=2, on="n1", priority=5), pod("filler", cpu=2, on="n1"))
    cluster.apply(pod("meek", cpu=4, priority=5, preemptionPolicy="Never"), pod("high", cpu=4, priority=5))
    cluster.run()
    cluster.delete("equal")
    cluster.run(after=2)
    assert cluster.evicted == ["filler"]
