"""The order, the limits and reclaim, on cases with one right answer."""

import pytest

from predicates.kinds import ELASTIC_QUOTA
from scheduler.analysis.queues import queues_report
from scheduler.core.eviction.policy import VictimPolicy
from scheduler.core.inputs import EvictionFailed, Unreadable
from tests import builders as build
from tests.quotas.support import GPU, Pool, gang, gpu_node, job, jobs, quota


def case(name, room, quotas, running, waiting, answer, evictions):
    return pytest.param(room, quotas, running, waiting, answer, evictions, id=name)


THIRDS = {"a": {"least": 3}, "b": {"least": 3}, "c": {"least": 3}}
ONE_TO_FOUR = {"a": {"least": 2, "weight": 1}, "b": {"least": 2, "weight": 4}}

# fmt: off
PEERS_CASES = [
    case("ElasticQuota's design", 10, {"a": {"least": 4, "most": 6}, "b": {"least": 6, "most": 8}},
         {"a": [1] * 6, "b": [1] * 3}, {"b": [1] * 5}, {"a": 4, "b": 6}, 2),
    case("Volcano's guide", 8, {"a": {"least": 2}, "b": {"least": 6}},
         {"a": [1] * 8}, {"b": [1] * 8}, {"a": 2, "b": 6}, 6),
    case("KAI: weights", 8, {"a": {"least": 2, "weight": 1}, "b": {"least": 2, "weight": 3}},
         {}, {"a": [1] * 6, "b": [1] * 6}, {"a": 3, "b": 5}, 0),
    case("KAI: weights with a remainder", 11, ONE_TO_FOUR, {}, {"a": [1] * 10, "b": [1] * 10}, {"a": 3, "b": 8}, 0),
    case("KAI: the same, if one team came first", 11, ONE_TO_FOUR, {"a": [1] * 10}, {"b": [1] * 10},
         {"a": 4, "b": 7}, 6),
    case("Kueue: a borrower evens the shares", 9, THIRDS, {"a": [1] * 3, "b": [1] * 5, "c": [1]}, {"a": [1]},
         {"a": 4, "b": 4, "c": 1}, 1),
    case("Kueue: a borrower does not swap the shares", 9, THIRDS, {"a": [1] * 3, "b": [1] * 5}, {"a": [2]},
         {"a": 3, "b": 5}, 0),
    case("Kueue: one huge job goes", 9, THIRDS, {"b": [9]}, {"a": [2]}, {"a": 2}, 1),
    case("Kueue: equal shares evict nobody", 9, THIRDS, {"a": [2], "b": [7]}, {"a": [5]}, {"a": 2, "b": 7}, 0),
    case("Volcano's loop", 8, {"a": {"least": 3}, "b": {"least": 5}}, {"a": [4], "b": [1]}, {"b": [4]}, {"b": 5}, 1),
    case("Kueue's loop", 300, {"a": {"least": 150}, "b": {"least": 150}, "c": {"least": 0}},
         {"a": [250], "c": [50]}, {"a": [50]}, {"a": 250, "c": 50}, 0),
]
# fmt: on


@pytest.mark.parametrize("as_gangs", [False, True], ids=["pods", "gangs"])
@pytest.mark.parametrize(("room", "quotas", "running", "waiting", "answer", "evictions"), PEERS_CASES)
def test_the_peers_cases(room, quotas, running, waiting, answer, evictions, as_gangs):
    def pods(sizes, **fields):
        units = [(team, size) for team in sizes for size in sizes[team]]
        return [pod for each in units for pod in (gang(*each, **fields) if as_gangs else [job(*each, **fields)])]

    limits = [quota(team, **fields) for team, fields in quotas.items()]
    pool = Pool(gpu_node("n1", room, pods=400), *limits, *pods(running, on="n1"), *pods(waiting))
    assert pool.settle_after_waiting() == answer
    assert len(pool.evictions) == evictions


def started(seconds):
    return {"phase": "Running", "startTime": f"1970-01-01T00:{seconds // 60:02}:{seconds % 60:02}Z"}


def test_victims_come_from_the_lowest_priority_then_the_highest_share_then_the_least_work_lost():
    theirs = [
        job("a", name="old", on="n1", status=started(1)),
        job("a", name="new", on="n2", status=started(2)),
        job("a", name="high", on="n2", priority=5, status=started(3)),
        job("b", name="lowest", on="n1", priority=-5, status=started(0)),
        job("b", name="lesser-share", on="n3", status=started(4)),
    ]
    pool = Pool(gpu_node("n1", 2), gpu_node("n2", 2), gpu_node("n3", 1), *theirs)
    pool.apply(quota("a", 0), quota("b", 0), quota("c", 3), *jobs("c", 3))
    pool.settle()
    assert pool.evicted == ["lowest", "new", "old"]


def test_a_node_yields_what_each_of_two_teams_has_borrowed():
    running = [*jobs("a", 4, on="n1"), *jobs("b", 4, on="n1")]
    pool = Pool(gpu_node("n1"), quota("a", 2), quota("b", 2), quota("c", 4), *running, job("c", 4))
    assert pool.settle() == {"a": 2, "b": 2, "c": 4}


def test_quota_is_not_freed_where_no_pod_fits():
    nodes = [gpu_node(f"n{index}") for index in range(4)]
    running = [job(team, size, on=f"n{index}") for index in range(4) for team, size in (("a", 2), ("b", 6))]
    pool = Pool(*nodes, quota("a", 0), quota("b", 24), quota("c", 8), *running, job("c", 8))
    assert (pool.settle(), pool.evicted) == ({"a": 8, "b": 24}, [])
    ((reason, message),) = pool.messages()
    assert reason == "Unschedulable"
    assert message.endswith(
        "Queue c is within its guarantee, but reclaiming what others have borrowed would make no room."
    )
    pool.apply(job("c", 2))  # The pod that cannot be placed keeps no quota, and blocks nobody.
    assert pool.settle() == {"a": 6, "b": 24, "c": 2}


def test_the_room_is_held_against_a_replacement_of_higher_priority():
    pool = Pool(gpu_node("n1", 2), quota("a", 0), quota("b", 2), *jobs("a", 2, on="n1", priority=100), job("b", 2))
    first, second = pool.step()
    pool.replace(first)
    pool.delete(first)
    pool.step(after=1)
    assert pool.use() == {"a": 1}
    pool.delete(second)
    assert (pool.settle(), len(pool.evicted)) == ({"b": 2}, 2)


def test_the_quota_is_held_for_a_claimant():
    pool = Pool(gpu_node("n1", 4), quota("a", 0), quota("b", 4, 4), job("a", 4, on="n1"), job("b", 4, name="claimant"))
    assert len(pool.step()) == 1
    pool.apply(gpu_node("small", 1), job("b", name="late"))
    pool.step()
    assert pool.refusals["late"].message == f"queue b uses 4 {GPU} of its max of 4, and this pod needs 1."
    assert pool.settle() == {"b": 4}


def test_claimants_share_the_room_that_one_victim_leaves():
    nodes = [gpu_node(name, 4) for name in ("n1", "n2")]
    pool = Pool(*nodes, quota("a", 0), quota("b", 4), job("a", 4, on="n1"), job("a", 4, on="n2"), *jobs("b", 4))
    assert (pool.settle(), len(pool.evicted)) == ({"a": 4, "b": 4}, 1)


def test_a_victim_that_cannot_be_deleted_may_be_chosen_again():
    pool = Pool(gpu_node("n1", 1), quota("a", 0), quota("b", 1), job("a", on="n1"), job("b"))
    pool.step()
    pool.engine.report(EvictionFailed(pool.evictions[0], pool.evictions[0].victims))
    assert queues_report(pool.engine, "b")["queues"][0]["used"] == {}
    pool.step(after=11)
    assert len(pool.evictions) == 2


@pytest.mark.parametrize(
    "fields",
    [
        pytest.param({"owner": build.obj("apps/v1", "DaemonSet", "agent")}, id="a DaemonSet's"),
        pytest.param({"annotations": {"kubernetes.io/config.mirror": "x"}}, id="a mirror"),
        pytest.param({"priority": 2_000_000_000}, id="system-critical"),
        pytest.param({"schedulerName": "default-scheduler"}, id="another scheduler's"),
        pytest.param({"annotations": {"berth/ha-policy": "quorum"}, "labels": {"berth/group": "db"}}, id="a quorum's"),
    ],
)
def test_pods_that_are_never_reclaimed(fields):
    pool = Pool(gpu_node("n1", 1), quota("b", 1), job("a", on="n1", **fields), job("b"))
    assert (pool.settle(), pool.evicted) == ({"a": 1}, [])


def test_a_claimant_that_never_preempts_reclaims_nothing():
    pool = Pool(gpu_node("n1", 1), quota("b", 1), job("a", on="n1"), job("b", preemptionPolicy="Never"))
    assert pool.settle() == {"a": 1}


def test_a_gang_is_not_told_that_reclaim_failed_unless_it_was_tried():
    pool = Pool(gpu_node("n1", 2), quota("b", 2), *jobs("a", 2, on="n1"), *gang("b", 1, preemptionPolicy="Never"))
    pool.apply(*gang("b", 1))
    assert len(pool.step() + pool.step(after=1)) == 1
    pool.apply(gpu_node("n2", 0))
    pool.step(after=61)
    assert [message for _, message in pool.messages() if "Queue b" in message] == []


def test_a_victim_must_hold_a_governed_resource_that_the_claimant_requests():
    running = [job("a", 0, cpu=64, on="n1"), job("a", 1, on="n2")]
    nodes = [gpu_node("n1", 2), gpu_node("n2", 1)]
    pool = Pool(*nodes, quota("b", 2), *running, job("b", 2, cpu=1), job("b", 0, cpu=65))
    assert (pool.settle(), pool.evicted) == ({"a": 1}, [])


def test_another_teams_quota_for_cpu_leaves_a_guarantee_of_gpus_whole():
    pool = Pool(gpu_node("n1", 2), quota("a", {"cpu": 1}), quota("b", 2), job("a", 2, cpu=2, on="n1"))
    pool.apply(job("b", 2, cpu=60))
    assert pool.settle() == {"b": 2}


def test_guarantees_of_different_resources_do_not_take_turns():
    pool = Pool(gpu_node("n1", 4), quota("a", {"cpu": 64}), quota("b", 4), job("a", 4, cpu=64, on="n1"))
    pool.apply(job("b", 4, cpu=64))
    assert (pool.settle(), len(pool.evicted)) == ({"b": 4}, 1)


def test_two_teams_small_and_large_jobs_do_not_take_turns():
    pool = Pool(gpu_node("n1"), gpu_node("kept", taints={"other": "NoSchedule"}), quota("a", 5), quota("b", 5))
    pool.apply(*(job(team, gpus, priority=gpus) for team in "ab" for gpus in (5, 8)))
    assert (pool.settle(), len(pool.evicted)) == ({"b": 5}, 1)


def test_a_disruption_budget_steers_reclaim():
    spec, status = {"selector": {"matchLabels": {"app": "x"}}}, {"disruptionsAllowed": 0}
    budget = build.obj("policy/v1", "PodDisruptionBudget", "x", namespace="a", spec=spec, status=status)
    running = [job("a", on="n1", labels={"app": "x"}), job("a", name="free", on="n1", priority=9)]
    pool = Pool(gpu_node("n1", 2), quota("a", 0), quota("b", 1), budget, *running, job("b"))
    assert pool.step() == ["free"]


@pytest.mark.parametrize("claimant", [[job("b")], gang("b", 1)], ids=["pod", "gang"])
def test_a_young_pod_is_reclaimed_when_its_minimum_run_time_ends(claimant):
    pool = Pool(gpu_node("n1", 1), quota("a", 0, min_runtime="100s"), quota("b", 1), job("a"))
    pool.step()
    pool.apply(*claimant)
    assert pool.step() == pool.step(after=99) == []
    assert "Pods of a have yet to have their berth/min-runtime" in pool.messages().pop()[1]
    assert pool.engine.next_step_at() == 1100
    assert len(pool.step(after=1) + pool.step(after=0.01)) == 1


def test_priority_preempts_inside_a_queue_and_not_across():
    running = [job("a", name="own", on="n1", priority=5), job("b", on="n1")]
    pool = Pool(
        gpu_node("n1", 2), quota("a", 1), quota("b", 1), *running, *jobs("a", 2, priority=9), job("c", priority=99)
    )
    assert (pool.settle(), pool.evicted) == ({"a": 1, "b": 1}, ["own"])


def test_namespaces_with_no_quota_go_by_priority_among_themselves():
    pool = Pool(gpu_node("n1", 3), quota("a", 1), job("y"), *jobs("x", 3, priority=5))
    assert (pool.settle(), pool.evicted) == ({"x": 3}, [])
    pool.apply(job("z", priority=6))
    assert pool.settle() == {"x": 2, "z": 1}


@pytest.mark.parametrize("urgent", [[job("a", 4, priority=9)], gang("a", 2, 2, priority=9)], ids=["pod", "gang"])
def test_a_team_at_its_max_makes_way_for_a_higher_priority(urgent):
    running = [job("a", 4, name="large", on="n1", status=started(1)), job("a", on="n1", status=started(2))]
    pool = Pool(gpu_node("n1"), gpu_node("n2"), quota("a", 0, 5), *running, *urgent)
    assert [pod.name for pod in pool.explain(urgent[0]["metadata"]["name"]).preemption.victims] == ["large"]
    assert pool.step() == ["large"]
    pool.replace("large")
    pool.step(after=20)
    assert pool.use() == {"a": 5}
    assert (pool.settle(), pool.evicted) == ({"a": 5}, ["large"])
    assert [pod.priority for pod in pool.engine.pending()] == [0]


def test_nobody_makes_way_for_a_unit_that_no_node_would_take():
    pool = Pool(gpu_node("n1"), quota("a", 0, 1), job("a", on="n1"), job("a", priority=9, nodeSelector={"no": "such"}))
    assert (pool.settle(), pool.evicted) == ({"a": 1}, [])


def test_waiting_for_quota_names_the_amounts_and_buys_no_node():
    pool = Pool(gpu_node("n1"), quota("a", 2, 4), job("a", 3, name="first"), *gang("a", 2))
    assert pool.settle() == {"a": 3}
    assert pool.messages() == {("OverQuota", f"queue a uses 3 {GPU} of its max of 4, and this gang's 2 pods need 2.")}
    pool.delete("first")
    assert pool.settle() == {"a": 2}


def test_a_departure_wakes_one_of_many_that_wait_for_quota():
    pool = Pool(gpu_node("n1"), quota("a", 0, 1), job("a", name="first"), *jobs("a", 50))
    pool.settle()
    pool.refusals.clear()
    pool.delete("first")
    assert (pool.settle(), pool.refusals) == ({"a": 1}, {})


def test_a_pod_that_a_quorum_protects_cannot_borrow():
    marks = {"annotations": {"berth/ha-policy": "quorum", "berth/replicas": "3"}, "labels": {"berth/group": "db"}}
    pool = Pool(*(gpu_node(f"n{index}") for index in range(3)), quota("a", 2, 8), *jobs("a", 3, **marks))
    assert pool.settle() == {"a": 2}
    assert f"uses 2 {GPU} of its min of 2, and this pod needs 1. A pod that is in" in pool.messages().pop()[1]


def test_a_gang_starts_with_as_many_extras_as_its_max_allows():
    assert Pool(gpu_node("n1"), quota("a", 0, 5), *gang("a", 3, number=8)).settle() == {"a": 5}


def test_a_gang_reclaims_for_its_size_and_not_for_its_extras():
    pool = Pool(gpu_node("n1", 4), quota("a", 2), quota("b", 2), *jobs("a", 4, on="n1"), *gang("b", 2, number=6))
    assert (pool.settle(), len(pool.evicted)) == ({"a": 2, "b": 2}, 2)


def test_a_gang_loses_its_extras_first_and_otherwise_goes_whole_with_its_launcher():
    members = [*gang("a", 3, 1, name="g", on="n1"), *gang("a", 3, 0, number=1, name="g", on="n2", priority=1)]
    pool = Pool(gpu_node("n1", 3), gpu_node("n2", 0), quota("a", 0), quota("b", 2), *members, job("b"))
    assert (pool.settle(), len(pool.evicted)) == ({"a": 2, "b": 1}, 1)
    pool.apply(job("b"))
    assert len(pool.step()) == 3


def test_a_gang_that_lost_a_member_goes_first():
    members = gang("a", 3, name="g")
    pool = Pool(gpu_node("n1", 3), quota("a", 0), quota("b", 1), *members)
    pool.settle()
    pool.apply(job("b", preemptionPolicy="Never"))
    pool.settle()
    pool.delete(members[0]["metadata"]["name"])
    pool.apply(*gang("a", 3, number=1, name="g"))
    assert pool.settle() == {"a": 3}


def test_a_victim_is_told_who_took_its_room_and_by_what_right():
    pool = Pool(gpu_node("n1", 4), quota("a", 1), quota("b", 1), *jobs("a", 4, on="n1"), *jobs("b", 2))
    pool.settle_after_waiting()
    assert [each.cause.event.partition(". Reclaimed for pod ")[0] for each in pool.evictions] == [
        f"Queue b stays within its guarantee, with 1 {GPU} (min 1), while queue a has 4 {GPU} (min 1)",
        f"Queue b will have a share of only 25.0%, with 2 {GPU} (min 1), while queue a has 3 {GPU} (min 1), "
        "a share of 50.0%",
    ]
    assert pool.evictions[0].cause.condition == "reclaiming borrowed room for queue b"


@pytest.mark.parametrize(
    ("wrong", "saying"),
    [
        ([quota("a", 5, 4)], f"ElasticQuota a/a is invalid: its min of {GPU}, 5, is above its max, 4"),
        ([quota("a", -1)], f"spec.min[{GPU}] is '-1', but must be a quantity of 0 or more"),
        ([quota("a", 1, "lots")], f"spec.max[{GPU}] is 'lots'"),
        ([quota("a", 1, weight=0)], "annotation berth/weight is '0', but must be a number above 0"),
        ([quota("a", 1, weight="nan")], "annotation berth/weight is 'nan'"),
        ([quota("a", 1, min_runtime=5)], "annotation berth/min-runtime is '5', but must be a duration"),
        (
            [quota("a", 1), quota("a", 2, name="more")],
            "namespace a has 2 ElasticQuotas (a, more), but may have only one",
        ),
    ],
)
def test_a_wrong_quota_stops_only_its_own_team(wrong, saying):
    pool = Pool(gpu_node("n1"), *wrong, quota("b", 2), *jobs("a", 8, on="n1"), job("a", name="new"), job("b"))
    is_guarantee_known = not any(word in saying for word in ("spec.min", "min-runtime", "2 ElasticQuotas"))
    assert pool.settle() == ({"a": 7, "b": 1} if is_guarantee_known else {"a": 8})
    assert (pool.refusals["new"].reason, saying in pool.refusals["new"].message) == ("InvalidQuota", True)
    assert saying in queues_report(pool.engine)["problems"][0]
    pool.apply(gpu_node("n2"))
    for each in wrong:
        pool.delete(each["metadata"]["name"], "ElasticQuota")
    assert pool.settle() == {"a": 9, "b": 1}


def test_guarantees_beyond_the_pool_are_reported_and_stop_nobody():
    pool = Pool(gpu_node("n1"), quota("a", 6), quota("b", {GPU: 6, "nvidia.com/gpus": 1}), *jobs("a", 6), *jobs("b", 6))
    assert (pool.settle(), pool.evicted) == ({"a": 6, "b": 2}, [])
    assert queues_report(pool.engine)["problems"] == [
        f"the guarantees of {GPU} add up to 12, but the pool has 8, so not all can be met",
        "the pool has no nvidia.com/gpus, which the quota of b lists",
    ]


def since(order):
    return {"status": started(order * 300)}


@pytest.mark.parametrize("least", [4, 0])
def test_the_work_that_borrowed_goes_before_an_older_job_that_the_guarantee_covers(least):
    old = job("a", 4, name="old", on="n1") | since(1)
    later = [each | since(2) for node in ("n2", "n3", "n4") for each in jobs("a", 4, on=node)]
    nodes = [gpu_node(f"n{index}", 4) for index in (1, 2, 3, 4)]
    pool = Pool(*nodes, quota("a", 4), quota("b", least), old, *later, job("b", 4))
    assert (pool.settle_after_waiting(), len(pool.evicted), "old" in pool.evicted) == ({"a": 12, "b": 4}, 4, False)


@pytest.mark.parametrize(("least", "evicted"), [(4, ["old"]), (0, [])])
def test_only_a_guarantee_takes_a_covered_job_and_only_if_nothing_else_makes_room(least, evicted):
    old = job("a", 4, name="old", on="large") | since(1)
    nodes = [gpu_node("large", 4), *(gpu_node(f"n{index}", 2) for index in range(6))]
    later = [job("a", 2, on=f"n{index}") | since(2) for index in range(6)]
    pool = Pool(*nodes, quota("a", 4), quota("b", least), old, *later, job("b", 4))
    pool.settle_after_waiting()
    assert pool.evicted == evicted


def test_a_resource_quotas_spelling_and_a_misspelt_annotation_are_pointed_out():
    wrong = quota("a", most={f"requests.{GPU}": 1})
    wrong["metadata"]["annotations"] = {"berth/wieght": "2", "berth/weight": "1", "other/note": "x"}
    pool = Pool(gpu_node("n1", 2), wrong, job("a"))
    assert pool.settle() == {"a": 1}
    assert queues_report(pool.engine)["problems"] == [
        "the quota of a has the annotation berth/wieght, but only "
        "berth/weight, berth/min-runtime, berth/parent and berth/node-selector have an effect",
        f"the pool has no requests.{GPU}, which the quota of a lists; "
        f"an ElasticQuota counts requests, and calls them {GPU}",
    ]


def test_quotas_that_were_never_read_are_said_not_to_be_enforced():
    pool = Pool(gpu_node("n1", 2))
    pool.engine.observe(Unreadable(ELASTIC_QUOTA, "they cannot be read"))
    assert queues_report(pool.engine)["problems"] == ["no max or guarantee is enforced, because they cannot be read"]


def test_quotas_that_cannot_be_read_stop_reclaim_and_the_teams_that_have_one():
    pool = Pool(gpu_node("n1", 2), quota("a", 2), job("x", on="n1"))
    pool.engine.observe(Unreadable(ELASTIC_QUOTA, "they cannot be read"))
    pool.apply(job("a"), *jobs("y", 2, priority=5))
    assert (pool.settle(), pool.evicted) == ({"x": 1, "y": 1}, [])
    assert ("InvalidQuota", "its quota is unknown: they cannot be read.") in pool.messages()
    pool.engine.observe(Unreadable(ELASTIC_QUOTA, ""))
    assert pool.settle() == {"a": 1, "y": 1}


def test_quotas_take_effect_when_they_come_and_leave_nothing_when_they_go():
    pool = Pool(gpu_node("n1", 4), *jobs("a", 4), *jobs("b", 4))
    parts = pool.engine._parts

    def joined():
        return pool.state.features.all, parts.preemption.guards, parts.preemption.policy, pool.queue.turns.order

    before = joined()
    assert (pool.settle(), type(parts.preemption.policy)) == ({"a": 4}, VictimPolicy)
    pool.apply(quota("b", 3, 3))
    assert pool.settle() == {"a": 1, "b": 3}
    pool.apply(quota("b", 4, 4))
    assert pool.settle() == {"b": 4}
    pool.delete("b", "ElasticQuota")
    assert joined() == before
    pool.apply(gpu_node("n2"))
    assert pool.settle() == {"a": 4, "b": 4}
