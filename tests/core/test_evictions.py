"""Who may evict whom, on cases with one right answer. The whole-system simulation holds the rules at random."""

import pytest

from scheduler.core.inputs import EvictionFailed
from scheduler.core.work import finish
from tests.builders import attracts, claim, node, obj, pod, stamp, storage_class, volume
from tests.groups.support import GROUP, members
from tests.offline import Offline, due_actions
from tests.quotas.support import Pool, gang, gpu_node, job, jobs, quota
from tests.rebalance.support import Cluster, gpus, running

QUORUM = {"annotations": {"berth/ha-policy": "quorum", "berth/replicas": "3"}, "labels": {"berth/group": "db"}}


def rules(pool):
    return sorted({str(cause.rule) for each in pool.evictions for cause in each.causes.values()})


def since(seconds):
    return {"status": {"phase": "Running", "startTime": stamp(seconds)}}


def test_priority_takes_another_queues_borrowing_and_not_its_guaranteed_work():
    theirs = [job("a", name="covered", on="n1", **since(1)), job("a", name="borrowed", on="n1", **since(2))]
    pool = Pool(gpu_node("n1", 2), quota("a", 1), *theirs, *jobs("outside", 2, priority=9))
    assert (pool.settle(), pool.evicted, rules(pool)) == ({"a": 1, "outside": 1}, ["borrowed"], ["priority"])
    assert any("Priority does not evict another queue's guaranteed work." in text for _, text in pool.messages())


def test_a_system_critical_pod_takes_guaranteed_work():
    pool = Pool(gpu_node("n1", 1), quota("a", 1), job("a", on="n1"), job("system", priority=2_000_000_000))
    assert pool.settle() == {"system": 1}


def test_a_quota_for_gpus_leaves_priority_for_cpus_alone():
    pool = Pool(gpu_node("n1"), quota("a", 8), job("a", 0, name="etl", cpu=64, on="n1"))
    pool.apply(job("db", 0, cpu=64, priority=9))
    assert pool.step() == ["etl"]


@pytest.mark.parametrize(("priority", "evicts"), [(-1, True), (0, True), (1, False)])
def test_a_guarantee_takes_outside_work_of_no_higher_priority(priority, evicts):
    pool = Pool(gpu_node("n1", 1), quota("a", 1), job("outside", on="n1", priority=priority), job("a"))
    assert bool(pool.step()) is evicts


def test_a_borrower_never_takes_outside_work_or_a_higher_priority():
    running = [*jobs("outside", 2, on="n1"), *jobs("b", 2, on="n1", priority=1)]
    pool = Pool(gpu_node("n1", 4), quota("a", 0), quota("b", 0), *running, job("a"))
    assert (pool.settle_after_waiting(), pool.evicted) == ({"outside": 2, "b": 2}, [])


@pytest.mark.parametrize("low_on", ["n1", "n2"])
@pytest.mark.parametrize("most", [None, 8])
def test_a_teams_own_lower_priority_does_not_keep_it_from_its_guarantee(low_on, most):
    borrowed = 4 if low_on == "n1" else 8
    running = [job("a", 4, name="low", on=low_on), job("b", borrowed, name="borrowed", on="n1", priority=9)]
    pool = Pool(gpu_node("n1"), gpu_node("n2", 4), quota("a", 8, most), quota("b", 0), *running)
    pool.apply(job("a", 8, priority=5))
    assert sorted(pool.step()) == ["borrowed", "low"]


def test_a_gang_within_its_guarantee_is_not_evicted_because_its_team_borrows_elsewhere():
    nodes = [gpu_node("n1"), gpu_node("n2"), gpu_node("other", 1, taints={"model": "NoSchedule"})]
    members = [each | since(1) for name in ("n1", "n2") for each in gang("a", 2, 8, number=1, name="g", on=name)]
    pool = Pool(*nodes, quota("a", 16), quota("b", 1), *members, job("a", on="other", **since(2)), job("b"))
    assert (pool.settle(), pool.evicted) == ({"a": 17}, [])


@pytest.mark.parametrize(("allowed", "use"), [(1, {"a": 1, "b": 2}), (0, {"b": 3})])
def test_a_lower_share_waits_before_it_takes_and_never_breaks_a_budget(allowed, use):
    spec, status = {"selector": {"matchLabels": {"app": "x"}}}, {"disruptionsAllowed": allowed}
    budget = obj("policy/v1", "PodDisruptionBudget", "x", namespace="b", spec=spec, status=status)
    pool = Pool(gpu_node("n1", 3), quota("a", 0), quota("b", 0), budget, *jobs("b", 3, on="n1", labels={"app": "x"}))
    pool.apply(job("a"))
    assert pool.settle() == {"b": 3}
    assert pool.settle_after_waiting() == use
    assert rules(pool) == ["share"] * allowed


def test_a_quorum_joins_a_team_at_its_min_and_nobody_is_evicted():
    nodes = [gpu_node(f"n{index}") for index in range(3)]
    pool = Pool(*nodes, quota("a", 4), *jobs("a", 4, on="n0"), *jobs("a", 3, priority=9, **QUORUM))
    assert (pool.settle(), pool.evicted) == ({"a": 7}, [])


def test_of_equal_victims_the_one_that_has_done_least_work_goes():
    running = [job("a", 4, name="large", on="n1", **since(900)), job("a", 1, name="small", on="n2", **since(700))]
    pool = Pool(gpu_node("n1", 4), gpu_node("n2", 1), quota("a", 0), quota("b", 1), *running, job("b"))
    assert pool.step() == ["small"]


def test_guaranteed_work_is_decided_before_a_higher_priority_that_would_borrow():
    pool = Pool(gpu_node("n1", 1), quota("a", 0), quota("b", 1), job("a", priority=9), job("b"))
    assert (pool.settle(), pool.evicted) == ({"b": 1}, [])


def short_gang():
    """A gang of three that has lost a node."""
    first, second, third = members("g", 3, cpu=4)
    bound = [each | {"spec": each["spec"] | {"nodeName": name}} for each, name in ((first, "n1"), (second, "n2"))]
    return Pool(node("n1"), node("n2"), *bound, third)


@pytest.mark.parametrize(("priority", "evicted"), [(0, ["g-0", "g-1"]), (-1, [])])
def test_a_broken_gang_gives_way_after_five_minutes_to_no_lower_priority(priority, evicted):
    pool = short_gang()
    pool.apply(pod("other", cpu=4, priority=priority))
    assert pool.step() + pool.step(after=299) == []
    assert sorted(pool.step(after=1) + pool.step(after=10)) == evicted
    assert rules(pool) == ["broken_gang"] * bool(evicted)


def test_a_broken_gang_goes_before_a_lower_priority():
    pool = short_gang()
    pool.apply(node("n3"), pod("low", cpu=4, on="n3", priority=-5, schedulerName="other"))
    pool.apply(pool.get("g-2") | {"spec": pool.get("g-2")["spec"] | {"preemptionPolicy": "Never"}})
    pool.step()
    pool.step(after=300)
    pool.apply(pod("other", cpu=4))
    assert sorted(pool.step()) == ["g-0", "g-1"]


def test_a_gang_whose_missing_members_may_have_finished_is_left_alone():
    pool = short_gang()
    pool.delete("g-2")
    pool.apply(pod("other", cpu=4))
    assert pool.step() + pool.step(after=3600) + pool.step(after=11) == []


def test_a_gang_whose_members_bind_is_always_refused_gives_way():
    world = Offline(node("n1", cpu=2), *members("g", 2))
    world.run()
    world.confirm("g-0")
    world.apply(pod("other", cpu=2))
    while not world.evicted and world.now < 2000:
        if world.engine.assumed(world.get("g-1")["metadata"]["uid"]):
            world.forget("g-1")
        world.run(after=0.25)
    assert (world.evicted, 1300 <= world.now < 1330) == (["g-0"], True)


def test_a_pod_that_owns_others_is_no_extra():
    marks = {"labels": {GROUP: "spark"}, "annotations": {"berth/gang-size": "1"}}
    driver = pod("driver", cpu=2, on="n1", **marks)
    executors = [pod(f"executor-{index}", cpu=1, on=f"n{1 + index // 2}", owner=driver, **marks) for index in range(4)]
    world = Offline(node("n1"), node("n2", cpu=2), driver, *executors, pod("urgent", cpu=2, priority=9))
    world.run()
    assert len(world.evicted) == 2
    assert "driver" not in world.evicted
    world.apply(pod("large", cpu=4, priority=10))
    world.run(after=1)
    assert set(world.evicted) == {"driver", *(f"executor-{index}" for index in range(4))}


def test_replacements_do_not_join_a_gang_that_is_being_evicted():
    world = Offline(node("n1", cpu=3), node("n2", cpu=1), *members("g", 2, 3, on="n1"), pod("p", cpu=3, priority=9))
    world.run()
    world.delete(world.evicted[0])
    world.apply(members("g", 2, 4)[3])
    assert (len(world.evicted), world.run(after=5)) == (3, {})


@pytest.mark.parametrize(
    ("mark", "evicted"), [("{},share,whole", ["g-0", "g-1"]), ("{},share", ["g-0"]), ("a-copy,share,whole", [])]
)
def test_a_new_leader_finishes_the_eviction_that_a_mark_began(mark, evicted):
    first, second = members("g", 2, on="n1")
    first["metadata"]["annotations"]["berth/evicting"] = mark.format(first["metadata"]["uid"])
    pool = Pool(node("n1"), first, second)
    assert sorted(pool.step()) == evicted
    assert rules(pool) == ["share"][: len(evicted)]


def test_an_eviction_that_failed_after_its_mark_is_tried_again():
    world = Offline(node("n1", cpu=2), *members("g", 2, on="n1"), pod("p", cpu=1, priority=9))
    _, eviction = due_actions(world.engine, world.now)
    for victim in eviction.victims:
        marked = world.get(victim.name)
        marked["metadata"]["annotations"]["berth/evicting"] = f"{victim.uid},gang,whole"
        world.apply(marked)
    world.engine.report(EvictionFailed(eviction, eviction.victims))
    world.run(after=9)
    assert world.evicted == []
    world.run(after=1)
    assert sorted(world.evicted) == ["g-0", "g-1"]


@pytest.mark.parametrize(("least", "moves"), [(8, 0), (0, 1)], ids=["guaranteed", "borrowing"])
def test_a_move_for_another_team_needs_the_right_to_evict(least, moves):
    theirs = [each for name in ("n1", "n2") for each in running(f"on-{name}", name, **gpus(4))]
    limits = [quota("default", {"example.com/gpu": least}), quota("b", {"example.com/gpu": 8})]
    nodes = [node(name, extra={"example.com/gpu": "8"}) for name in ("n1", "n2")]
    cluster = Cluster(*nodes, *limits, *theirs, pod("big", namespace="b", preemptionPolicy="Never", **gpus(8)))
    assert len(cluster.moves()) == moves


def test_a_pod_is_not_moved_from_one_that_requires_it():
    app = pod("app", cpu=1, on="n1", affinity=attracts({"app": "cache"}))
    others = [*running("cache", "n1", cpu=2), pod("fixed", cpu=2, on="n2"), pod("big", cpu=3)]
    assert "is needed where it is, by the required affinity of default/app" in (
        Cluster(node("n1"), node("n2"), app, *others).why_not()
    )
    assert len(Cluster(node("n1"), node("n2"), pod("app", cpu=1, on="n1"), *others).moves()) == 1


@pytest.mark.parametrize(("mode", "moves"), [("ReadWriteOnce", 0), ("ReadWriteMany", 1)])
def test_a_pod_is_not_moved_from_one_that_shares_its_volume(mode, moves):
    storage = [storage_class("local"), volume("disk"), claim("data", bound_to="disk", mode=mode)]
    users = [pod("reader", cpu=1, on="n1", claims=["data"]), *running("writer", "n1", cpu=2, claims=["data"])]
    cluster = Cluster(node("n1"), node("n2"), *storage, *users, pod("fixed", cpu=2, on="n2"), pod("big", cpu=3))
    assert len(cluster.moves()) == moves


def test_no_move_puts_all_of_a_workloads_replicas_on_one_node():
    cluster = Cluster(*(node(f"n{index}") for index in range(3)), *running("web", "n0", "n1", "n2", cpu="500m"))
    assert len(cluster.moves("empty")) == 1


def test_a_workloads_only_replica_moves_only_if_it_says_that_this_is_safe():
    def cluster(is_safe):
        alone = running("web", "n1", cpu=2, is_safe=is_safe)
        return Cluster(node("n1"), node("n2"), *alone, pod("fixed", cpu=2, on="n2"), pod("big", cpu=4))

    assert len(cluster(is_safe=True).moves()) == 1
    assert cluster(is_safe=False).moves() == []


@pytest.mark.parametrize("size", [1, 2])
def test_a_queue_at_its_max_uses_the_room_of_its_own_victims_and_spares_a_bystander(size):
    nodes = [gpu_node(f"n{index}") for index in range(2 * size)]
    old = [job("a", 8, name=f"old-{index}", on=f"n{index}", **since(0)) for index in range(size)]
    others = [job("b", 8, on=f"n{size + index}", **since(3000)) for index in range(size)]
    urgent = gang("a", size, 8, priority=9) if size > 1 else [job("a", 8, priority=9)]
    pool = Pool(*nodes, quota("a", 0, 8 * size), *old, *others, *urgent)
    pool.now += 3600
    assert pool.settle() == {"a": 8 * size, "b": 8 * size}
    assert sorted(pool.evicted) == [f"old-{index}" for index in range(size)]


def test_a_namespace_with_no_quota_ranks_by_its_share_like_a_borrower():
    nodes = [gpu_node(f"n{index}") for index in range(4)]
    outside = [job("misc", 8, on=f"n{index}", **since(0)) for index in range(3)]
    pool = Pool(*nodes, quota("a", 8), quota("b", 0), *outside, job("b", 8, on="n3", **since(3000)), job("a", 8))
    pool.now += 3600
    assert pool.settle() == {"a": 8, "b": 8, "misc": 16}


def test_a_quorum_cannot_borrow_a_device_that_its_quota_leaves_out():
    pool = Pool(*(gpu_node(f"n{index}") for index in range(3)), quota("ml", 24), quota("a", {"cpu": 9}))
    pool.apply(*jobs("a", 3, 8, **QUORUM))
    assert pool.settle() == {}
    assert {reason for reason, _ in pool.messages()} == {"OverQuota"}


def test_work_that_is_not_preemptible_fits_the_guarantee_and_is_not_reclaimed():
    fixed = {"annotations": {"berth/preemptible": "false"}}
    pool = Pool(gpu_node("n1"), gpu_node("n2"), quota("a", 8), quota("b", 8), job("a", 8, name="older"))
    pool.settle()
    pool.apply(job("a", 8, name="fixed", **fixed), job("a", 8, name="beyond", **fixed))
    assert pool.settle() == {"a": 16}
    pool.apply(job("b", 8))
    assert pool.settle() == {"a": 8, "b": 8}
    assert pool.evicted == ["older"]
    assert pool.refusals["beyond"].reason == "OverQuota"


def test_a_preemptible_annotation_that_is_misspelt_is_named():
    pool = Pool(gpu_node("n1"), quota("a", 8), job("a", annotations={"berth/preemptible": "no"}))
    assert pool.settle() == {}
    message = "annotation berth/preemptible is 'no', but must be true or false."
    assert pool.messages() == {("InvalidAnnotation", message)}


def test_among_equal_victims_the_same_question_gets_the_same_answer():
    equals = [pod(f"old-{index}", cpu=1, on="n") for index in (2, 0, 3, 1)]
    cluster = Offline(node("n"), *equals, pod("new", cpu=1, priority=10))
    waiting = cluster.engine.pending()[0]
    for turn in range(3):
        cluster.apply(node("n", labels={"turn": str(turn)}))  # So that no answer is remembered.
        _, eviction = finish(cluster.engine.dry_run(waiting)).actions
        assert [each.name for each in eviction.victims] == ["old-3"]
