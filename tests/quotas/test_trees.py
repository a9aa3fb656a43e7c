"""Queues that span namespaces, and that nest."""

import pytest

from scheduler.analysis.queues import queues_report
from tests.quotas.support import GPU, Pool, gang, gpu_node, job, jobs, joined, quota


def nodes(gpus):
    return [gpu_node(f"n{index}", 4) for index in range(gpus // 4)]


def organisation():
    return [quota("research", 8), quota("a", 4, parent="research"), quota("b", 4, parent="research"), quota("rival", 8)]


def test_namespaces_that_join_a_queue_share_its_limits_and_its_priorities():
    pool = Pool(*nodes(16), quota("a", 2, 4), joined("dev", "a"), *jobs("a", 3), *jobs("dev", 3))
    assert sum(pool.settle().values()) == 4
    pool.apply(*jobs("dev", 4, priority=10))
    assert pool.settle() == {"dev": 4}
    (row,) = queues_report(pool.engine, "dev")["queues"]
    assert (row["namespace"], row["joinedBy"], row["used"]) == ("a", ["dev"], {GPU: 4})


def test_a_label_that_comes_and_goes_moves_the_running_pods():
    pool = Pool(*nodes(16), quota("a", 2, 4), *jobs("dev", 4))
    pool.settle()
    pool.apply(joined("dev", "a"), job("a"))
    assert pool.settle() == {"dev": 4}
    pool.apply(joined("dev", "dev"))
    assert pool.settle() == {"dev": 4, "a": 1}


def test_a_departments_idle_guarantee_goes_to_its_own_team_before_a_rival():
    pool = Pool(*nodes(16), *organisation(), *jobs("rival", 16), *jobs("a", 16))
    assert pool.settle() == {"a": 8, "rival": 8}
    assert not pool.evicted


def test_a_team_reclaims_its_departments_guarantee_and_gives_its_siblings_part_back():
    pool = Pool(*nodes(16), *organisation(), *jobs("rival", 16, priority=100))
    pool.settle()
    pool.apply(*jobs("a", 16))
    assert pool.settle() == {"a": 8, "rival": 8}
    assert "Queue research stays within its guarantee" in pool.evictions[-1].cause.why
    pool.apply(*jobs("b", 16))
    assert pool.settle_after_waiting() == {"a": 4, "b": 4, "rival": 8}
    assert len(pool.evicted) == 12


def test_a_rivals_priority_does_not_take_what_a_parent_guarantees_but_a_siblings_does():
    tree = quota("research", 8), quota("a", 0, parent="research"), quota("b", 0, parent="research"), quota("rival", 0)
    pool = Pool(*nodes(8), *tree, *jobs("a", 8))
    pool.settle()
    pool.apply(job("rival", priority=100))
    assert pool.settle() == {"a": 8}
    pool.apply(job("b", priority=1))
    assert pool.settle() == {"a": 7, "b": 1}


def test_a_guarantee_takes_from_a_rival_before_a_sibling_that_would_only_reclaim_in_turn():
    tree = quota("research", 8), quota("a", 0, parent="research"), quota("b", 4, parent="research"), quota("rival", 0)
    pool = Pool(*nodes(8), *tree, *jobs("a", 4), *jobs("rival", 4, priority=5))
    pool.settle()
    pool.apply(*jobs("b", 2))
    assert pool.settle() == {"a": 4, "b": 2, "rival": 2}
    assert len(pool.evicted) == 2


def test_a_parents_max_bounds_its_children_together_and_does_not_void_their_guarantees():
    tree = quota("research", 8, 8), quota("a", 4, parent="research"), quota("b", 4, parent="research")
    pool = Pool(*nodes(32), *tree, *jobs("a", 12))
    assert pool.settle() == {"a": 8}
    said = f"queue research, which queue a is part of, uses 8 {GPU} of its max of 8, and this pod needs 1."
    assert pool.messages() == {("OverQuota", said)}
    pool.apply(*gang("b", 3))
    assert pool.settle() == {"a": 5, "b": 3}


def test_every_ceiling_that_a_pod_would_pass_is_named():
    pool = Pool(*nodes(8), quota("research", 0, 2), quota("a", 0, 1, parent="research"), job("a", 3))
    pool.settle()
    ((_, message),) = pool.messages()
    assert "of its max of 1, and this pod needs 3; queue research, which queue a is part of, uses 0" in message


def test_shares_are_equal_between_departments_however_many_teams_they_have():
    teams = [quota(name, 0, parent="large") for name in "abc"] + [quota("d", 0, parent="small")]
    pool = Pool(*nodes(24), quota("large", 0), quota("small", 0), *teams, *(j for t in "abcd" for j in jobs(t, 24)))
    assert pool.settle() == {"a": 4, "b": 4, "c": 4, "d": 12}


def test_a_parents_own_pods_have_what_its_children_leave_of_its_guarantee():
    pool = Pool(*nodes(8), quota("research", 8), quota("a", 6, parent="research"), *jobs("a", 8, priority=5))
    pool.settle()
    pool.apply(*jobs("research", 8))
    assert pool.settle() == {"a": 6, "research": 2}
    rows = queues_report(pool.engine)["queues"]
    assert [(row["namespace"], row["depth"], row["used"][GPU], len(row["waiting"])) for row in rows] == [
        ("research", 0, 8, 6),
        ("a", 1, 6, 2),
    ]


def test_a_guarantee_holds_through_many_levels():
    chain = [quota(f"level{depth}", 4, parent=f"level{depth - 1}" if depth else None) for depth in range(10)]
    pool = Pool(*nodes(8), *chain, quota("rival", 0), *jobs("rival", 8, priority=9))
    pool.settle()
    pool.apply(*jobs("level9", 8))
    assert pool.settle() == {"level9": 4, "rival": 4}


@pytest.mark.parametrize(
    ("objects", "stopped", "problem"),
    [
        ([quota("a", 1, parent="b"), quota("b", 1, parent="a")], "ab", "the parents of queues form a cycle: a, b, a"),
        ([quota("a", 1, parent="a")], "a", "form a cycle: a, a"),
        ([quota("a", 1, parent="gone"), quota("b", 1, parent="a")], "ab", "has the berth/parent 'gone', but that"),
        (
            [quota("a", 3), quota("b", 2, parent="a"), quota("c", 2, parent="a")],
            "abc",
            f"the children of ElasticQuota a/a are guaranteed 4 {GPU}, which exceeds its min of 3",
        ),
        ([quota("a", None, 1), quota("b", 2, parent="a")], "ab", "which exceeds its max of 1"),
        ([joined("a", "gone")], "a", "namespace a has the label berth/queue=gone, but that namespace has no Elastic"),
        ([joined("a", "d"), quota("a", 1)], "a", "but also an ElasticQuota of its own"),
    ],
)
def test_a_wrong_tree_is_named_and_stops_only_the_queues_concerned(objects, stopped, problem):
    pool = Pool(*nodes(8), quota("d", 1), *objects, *(job(name) for name in "abcd"))
    assert set(pool.settle()) == set("abcd") - set(stopped)
    assert {reason for reason, _ in pool.messages()} == {"InvalidQuota"}
    assert problem in queues_report(pool.engine)["problems"][0]


def test_mending_the_tree_starts_its_pods():
    pool = Pool(*nodes(8), quota("a", 1, parent="research"), job("a"))
    assert pool.settle() == {}
    pool.apply(quota("research", None, 4))
    assert pool.settle() == {"a": 1}


# The examples of Kueue's and KAI's manuals, as docs/migrating.md translates them.


def test_kueues_cohort_with_a_quota_of_its_own_lends_it_to_a_member_that_has_none():
    pool = Pool(*nodes(16), quota("cohort", 12, 12), quota("member", 0, parent="cohort"), *jobs("member", 16))
    assert pool.settle() == {"member": 12}


def test_kueues_weighted_cohorts_get_three_quarters_and_one():
    orgs = quota("important", 0, weight=0.75, parent="root"), quota("regular", 0, weight=0.25, parent="root")
    teams = quota("a", 0, parent="important"), quota("b", 0, parent="regular")
    pool = Pool(*nodes(16), quota("root", 16), *orgs, *teams, *jobs("b", 16))
    pool.settle()
    pool.apply(*jobs("a", 16))
    assert pool.settle_after_waiting() == {"a": 12, "b": 4}


@pytest.mark.parametrize(("most", "alone"), [(None, 21), (10, 10)])
def test_kueues_borrowing_example_with_and_without_a_limit(most, alone):
    tree = quota("ab", 21, 21), quota("a", 9, most, parent="ab"), quota("b", 12, parent="ab")
    pool = Pool(*nodes(32), *tree, *jobs("a", 30))
    assert pool.settle() == {"a": alone}
    pool.apply(*jobs("b", 30))
    assert pool.settle_after_waiting() == {"a": 9, "b": 12}


def test_kais_division_gives_quotas_first_and_the_rest_by_weight_at_each_level():
    departments = quota("one", 8, weight=3), quota("two", 8)
    teams = quota("a", 4, weight=2, parent="one"), quota("b", 4, parent="one"), quota("c", 8, parent="two")
    pool = Pool(*nodes(32), *departments, *teams, *jobs("c", 32))
    pool.settle()
    pool.apply(*jobs("a", 32), *jobs("b", 32))
    assert pool.settle_after_waiting() == {"a": 12, "b": 8, "c": 12}
