"""What a queue's waiting pods are told: their place, their start, and whether they ask for a node."""

import math
from collections import Counter
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from scheduler.analysis.estimates import EXPECTED_RUNTIME, estimate
from scheduler.analysis.queues import quota_status
from scheduler.core.engine import Engine
from scheduler.core.quotas.asking import TURN_SECONDS
from scheduler.core.work import finish
from scheduler.daemon import waiting
from tests.quotas.support import Pool, gang, gpu_node, job, jobs, quota


def lasting(seconds):
    return {"annotations": {EXPECTED_RUNTIME: f"{seconds}s"}}


def running(pool, team, gpus, **fields):
    started = datetime.fromtimestamp(pool.now, UTC).isoformat()
    pod = job(team, gpus, nodeName="n", status={"phase": "Running", "startTime": started}, **fields)
    pod["metadata"]["creationTimestamp"] = started
    pool.apply(pod)


def waits(pool):
    """By name, in seconds from now."""
    pods = pool.engine.pending()
    found = finish(estimate(Engine, pool.engine.contents(), [pod.uid for pod in pods], pool.now))
    assert found.is_complete
    return {pod.name: found.starts.get(pod.uid, math.inf) - pool.now for pod in pods}


def test_an_estimate_follows_the_ends_the_order_and_the_max():
    pool = Pool(gpu_node("n", 16), quota("a", 0, 8))
    running(pool, "a", 4, **lasting(600))
    running(pool, "a", 4, activeDeadlineSeconds=1170)  # And 30 s of grace.
    pool.apply(job("a", 8, name="second", **lasting(60)), job("a", 8, name="first", priority=0, **lasting(900)))
    pool.apply(job("a", 4, name="small", **lasting(100)))
    pool.step()
    assert waits(pool) == pytest.approx({"small": 600, "second": 1200, "first": 1260}, rel=0.02)
    assert pool.use() == {"a": 8}


@pytest.mark.parametrize("fields", [{}, lasting("soon"), lasting(-5)])
def test_there_is_no_estimate_behind_work_whose_end_is_unknown_or_past(fields):
    pool = Pool(gpu_node("n"), quota("a", 8))
    running(pool, "a", 4, **lasting(600))
    running(pool, "a", 4, **fields)
    pool.apply(job("a", 8, name="large"), job("a", 4, name="small", **lasting(60)))
    assert waits(pool) == pytest.approx({"large": math.inf, "small": 600}, rel=0.02)


def test_an_estimate_counts_on_reclaim_and_on_a_borrowers_wait():
    pool = Pool(gpu_node("n"), quota("a", 0), quota("b", 2), quota("c", 0))
    for _ in range(8):
        running(pool, "a", 1, **lasting(86400))
    pool.apply(job("b", 2, name="guaranteed"), job("c", 1, name="borrower"))
    found = waits(pool)
    assert found["guaranteed"] < 15
    assert 900 <= found["borrower"] <= 1100


class Leader:
    """The daemon's part, without its tasks."""

    def __init__(self, pool, monkeypatch):
        self.pool, self.written, self.events = pool, [], []
        monkeypatch.setattr(waiting, "now", lambda: pool.now)
        informers, sink = SimpleNamespace(engine=pool.engine), SimpleNamespace(emit=self.events.append)
        self.waiting = waiting.Waiting(informers, sink, self.written.append)
        pool.step()
        for refusal in pool.refusals.values():
            self.waiting.report(refusal)

    def review(self, after):
        self.pool.step(after)
        finish(self.waiting.review())
        return {each.pod.name: each for each in self.written if self.pool.engine.unbound(each.pod.uid)}


def asking(told):
    return sorted(name for name, each in told.items() if each.reason == "Unschedulable")


def test_only_what_a_max_leaves_asks_for_nodes_and_the_right_passes_on(monkeypatch):
    tree = quota("dept", None, 16), quota("a", 0, parent="dept"), quota("b", 0, parent="dept")
    pool = Pool(*tree, *(job(team, 8, name=f"{team}{index}") for team in "ab" for index in range(2)))
    leader = Leader(pool, monkeypatch)
    assert Counter(each.reason for each in leader.written) == {"Unschedulable": 2, "OverQuota": 2}
    first = asking(leader.review(3))
    assert asking(leader.review(60)) == first
    second = asking(leader.review(TURN_SECONDS))
    assert sorted(first + second) == ["a0", "a1", "b0", "b1"]
    pool.delete(second[0])
    told = leader.review(3)
    assert len(asking(told)) == 2
    assert any("would use up the max of queue dept" in each.message for each in told.values())


def test_a_gang_asks_as_a_whole_or_not_at_all(monkeypatch):
    pool = Pool(quota("a", 0, 16), job("a", 8, name="lone"), *gang("a", 2, 8))
    pool.step()
    pool.step(after=5)
    assert asking(Leader(pool, monkeypatch).review(3)) == ["lone"]


def test_a_message_gives_the_place_and_is_rewritten_at_most_once_a_minute(monkeypatch):
    pool = Pool(gpu_node("n", 0), quota("a", 0), *(job("a", name=f"p{index}") for index in range(30)), job("other"))
    leader = Leader(pool, monkeypatch)
    told = leader.review(20)
    assert told["p2"].message.endswith("It is number 3 in queue a.")
    assert told["p28"].message.endswith("It is about number 30 in queue a.")
    assert not any("queue" in each.message for each in told.values() if each.pod.namespace == "other")
    pool.delete("p0")
    leader.waiting._estimator.covered = {pod.uid for pod in pool.engine.pending()}
    assert "number 3 in" in leader.review(30)["p2"].message
    assert "number 2 in" in leader.review(30)["p2"].message
    assert sum("number" in each.message for each in leader.written if each.pod.name == "p28") == 2


def test_resource_seconds_count_what_ran_and_not_what_was_held():
    pool = Pool(gpu_node("n"), quota("a", 0), quota("b", 8), job("a", 8, name="borrower"))
    pool.step()
    pool.apply(*jobs("b", 1, 4))
    assert pool.step(after=100) == ["borrower"]
    pool.step(after=30)
    pool.delete("borrower")
    pool.step()
    seconds = {name: amount for name, _, amount in quota_status(pool.engine).resource_seconds(pool.now + 10)}
    assert seconds == pytest.approx({"a": 8 * 130, "b": 4 * 10}, abs=1)


@pytest.mark.parametrize(("submitted", "wait"), [(2, 600), (3, 1000)])
def test_a_stream_of_work_that_goes_first_is_expected_to_go_on(submitted, wait):
    pool = Pool(gpu_node("n", submitted), quota("a", 2 * submitted), quota("b", 0))
    for _ in range(submitted):
        running(pool, "a", 1, **lasting(600))
    pool.apply(job("b", name="borrower"))
    assert waits(pool) == pytest.approx({"borrower": wait}, rel=0.02)


def test_guaranteed_work_asks_before_a_siblings_older_borrower_and_any_quota_with_room_will_do(monkeypatch):
    tree = quota("dept", 16, 16), quota("a", 8, parent="dept"), quota("b", 8, parent="dept")
    models = quota("c", 8, 8, on="h100"), quota("c", 0, on="a100")
    pool = Pool(*tree, *models, job("a", 16, name="borrower"), *(job("c", 8, name=f"c{index}") for index in range(3)))
    leader = Leader(pool, monkeypatch)
    pool.apply(job("b", 8, name="guaranteed"))
    pool.step()
    leader.waiting.report(pool.refusals["guaranteed"])
    assert asking(leader.review(3)) == ["c0", "c1", "c2", "guaranteed"]
    pool.delete("guaranteed")
    assert "borrower" not in asking(leader.review(3))
    assert "borrower" in asking(leader.review(60))


def test_a_new_leader_keeps_what_the_last_one_said_until_it_knows_better(monkeypatch):
    said = "It is number 2 in queue a. It should start at about 2027-01-02 16:40 UTC."
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": f"No room. {said}"}
    pool = Pool(quota("a", 0), job("a", name="p", status={"conditions": [condition]}))
    assert Leader(pool, monkeypatch).review(20)["p"].message.endswith(said)
