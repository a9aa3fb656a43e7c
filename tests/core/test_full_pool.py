"""On a full pool an ending costs the same for any backlog, and no waiting pod that could use its room is missed."""

from functools import partial
from itertools import count
from random import Random

import pytest

from predicates.evaluation.pipeline import Verdict
from scheduler.core.actions import Bind
from scheduler.core.eviction.victims import VictimJudge
from scheduler.core.features import FEATURES
from scheduler.core.holds.feature import Holds
from scheduler.core.queue.backlog import REVIEW_SECONDS, Backlog
from scheduler.core.work import finish
from tests.groups.support import GROUP
from tests.quotas.support import Pool, gang, gpu_node, job, jobs, model_node, quota


def calls(monkeypatch, owner, name):
    made, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: made.append(1) or original(*arguments))
    return made


def without_reviews(monkeypatch):
    monkeypatch.setattr(Backlog, "reviews", lambda backlog, now: ())
    monkeypatch.setattr(Backlog, "next_at", lambda backlog, now: now if backlog._must_offer else None)


def different(number, teams):
    return [job(teams[index % len(teams)], name=f"waits-{index}", cpu=f"{100 + index}m") for index in range(number)]


@pytest.mark.parametrize("has_quotas", [False, True])
def test_an_ending_is_filled_by_the_first_in_line_without_judging_the_others(monkeypatch, has_quotas):
    without_reviews(monkeypatch)
    teams = [f"team-{index}" for index in range(10)]
    running = [job(teams[index % 10], name=f"runs-{index}", on=f"n{index // 8}") for index in range(80)]
    quotas = [quota(team, 4) for team in teams] if has_quotas else []
    pool = Pool(*(gpu_node(f"n{index}") for index in range(10)), *quotas, *running, *different(300, teams))
    assert pool.run() == {}
    judged = calls(monkeypatch, Verdict, "__init__")
    pool.delete("runs-3")
    assert pool.run(after=1) == {"waits-3" if has_quotas else "waits-0": "n0"}
    assert len(judged) <= 3


def test_reviews_keep_to_their_pace_and_reach_a_small_namespace_behind_a_large_one(monkeypatch):
    lone = job("small", name="lone", cpu=1)
    pool = Pool(gpu_node("n"), job("a", 8, on="n"), job("a", 0, name="other", on="n"), clock=lambda: 0.0)
    pool.apply(*different(400, ["large"]), lone)
    pool.run()
    judged = calls(monkeypatch, Verdict, "__init__")
    pool.apply(job("a", 0, cpu=64, on="n"))
    pool.delete("other")
    pool.run(after=2)
    assert len(judged) < 100
    assert "Insufficient cpu" in pool.refusals["lone"].message
    for _ in range(400):
        pool.run(after=REVIEW_SECONDS)
    assert all("Insufficient cpu" in each.message for each in pool.refusals.values())


def test_a_team_that_falls_below_its_guarantee_reclaims_for_its_first_pod_without_a_review(monkeypatch):
    without_reviews(monkeypatch)
    own = [job("a", name=f"own-{index}", on=f"n{index}") for index in range(2)]
    borrowed = [each for index in range(2) for each in jobs("b", 7, on=f"n{index}")]
    waiting = [job("a", 2, name="low", cpu=1), job("a", 2, name="high", cpu=2, priority=1)]
    pool = Pool(gpu_node("n0"), gpu_node("n1"), quota("a", 2), quota("b", 2), *own, *borrowed)
    for each in (*own, *borrowed):
        pool.apply(each | {"spec": each["spec"] | {"priority": 5}})
    pool.apply(*waiting)
    assert pool.step() == []
    pool.delete("own-0")
    pool.delete("own-1")
    assert len(pool.step(after=11)) == 1
    assert list(pool.nominations()) == ["high"]


@pytest.mark.parametrize("seed", range(40))
def test_with_no_reviews_nothing_is_left_waiting_that_a_dry_run_would_start(monkeypatch, seed):
    without_reviews(monkeypatch)
    random, names = Random(seed), count()
    quotas = [quota(team, random.choice((0, 4, 8)), random.choice((10, 16, 99))) for team in "abc"] if seed % 2 else []
    nodes = [model_node(f"{model}-{index}") for model in "xy" for index in range(2)]
    pool = Pool(*nodes, *quotas, features=(*FEATURES, *([partial(Holds, 20)] if seed % 3 == 0 else [])))
    for _ in range(25):
        for _ in range(random.choice((1, 3))):
            fields = {"cpu": random.randrange(1, 30), "priority": random.choice((0, 0, 5)), "restartPolicy": "Never"}
            fields |= {"preemptionPolicy": "Never"} if seed % 4 < 2 else {}
            fields |= {"nodeSelector": {"model": random.choice("xy")}} if random.random() < 0.3 else {}
            team, gpus = random.choice("abc"), random.choice((1, 2, 4, 8))
            is_gang = random.random() < 0.2
            pool.apply(
                *gang(team, 2, gpus, name=f"g{next(names)}", **fields) if is_gang else jobs(team, 1, gpus, **fields)
            )
        placed = list(pool.engine.cluster.placed.values())
        for pod in random.sample(placed, min(len(placed), random.choice((0, 1, 2)))):
            for each in placed:
                is_with_it = each is pod or each.labels.get(GROUP, "") == pod.labels.get(GROUP)
                if is_with_it and each.uid in pool.engine.cluster.placed:
                    pool.delete(each.name)
        for _ in range(4):
            for victim in pool.step(after=1):
                pool.delete(victim)
        pool.step(after=1)
        for pod in pool.engine.pending():
            assert not isinstance(finish(pool.engine.dry_run(pod)).actions[0], Bind), pod.name


def lending_pool(nodes):
    running = [job("lender", name=f"old-{index}", on=f"n{index // 2}", gpus=4) for index in range(2 * nodes)]
    return Pool(*(gpu_node(f"n{index}") for index in range(nodes)), *running)


@pytest.mark.parametrize("size", [1, 2])
def test_like_claimants_do_not_ask_every_node_again_and_stop_at_the_lenders_guarantee(monkeypatch, size):
    pool = lending_pool(200)
    pool.apply(quota("lender", 8 * 200 - 4 * 40), quota("claimant", 8 * 200))
    searched = calls(monkeypatch, VictimJudge, "_search_node")
    pool.apply(
        *(
            each
            for _ in range(40 // size)
            for each in (gang("claimant", size, 4) if size > 1 else jobs("claimant", 1, 4))
        )
    )
    assert len(pool.step()) == 40
    assert len(searched) < 800  # It would be 100 for each claimant.
    pool.apply(*gang("claimant", size, 4) if size > 1 else jobs("claimant", 1, 4))
    assert pool.step(after=1) == []


def test_a_recalled_victim_is_spared_once_its_gang_has_no_extra_left():
    members = gang("lender", 148, 8, number=150, name="elastic")
    running = [each | {"spec": each["spec"] | {"nodeName": f"n{index}"}} for index, each in enumerate(members)]
    running += [job("lender", 8, name=f"lone-{index}", on=f"n{index}", priority=1) for index in range(150, 152)]
    pool = Pool(*(gpu_node(f"n{index}") for index in range(152)), *running)
    for _ in range(2):
        pool.apply(job("claimant", 8, priority=10))
        (victim,) = pool.step(after=1)
        pool.delete(victim)
    pool.apply(job("claimant", 8, priority=10))
    victims = pool.step(after=1)
    assert len(victims) in (1, 148)
    assert len(victims) == 148 or victims[0].startswith("lone")


def test_the_extras_of_an_elastic_gang_start_together_up_to_the_ceiling_when_nobody_else_waits(monkeypatch):
    members = gang("a", 2, number=200)
    for each in members:
        each["metadata"]["annotations"] = each["metadata"]["annotations"] | {"berth/topology-preferred": "model"}
    pool = Pool(*(model_node(f"x-{index}") for index in range(30)), quota("a", 50, 150), *members)
    steps = calls(monkeypatch, type(pool.engine), "step")
    assert len(pool.run()) == 150
    assert len(steps) < 12


def test_gangs_that_await_victims_are_not_planned_again_as_other_gangs_victims_leave(monkeypatch):
    pool = lending_pool(20)
    pool.apply(
        quota("lender", 0), quota("claimant", 160), *(each for _ in range(20) for each in gang("claimant", 2, 4))
    )
    victims = pool.step()
    pool.apply(*(each for _ in range(20) for each in gang("lender", 2, 4)))
    pool.step()
    attempts = calls(monkeypatch, type(pool.queue), "attempt")
    for victim in victims:
        pool.delete(victim)
        pool.step(after=0.1)
    assert pool.use() == {"claimant": 160}
    assert len(attempts) <= 40


def test_a_pod_with_the_longest_grace_period_only_waits():
    slow = job("a", name="slow", activeDeadlineSeconds=60, terminationGracePeriodSeconds=2**63 - 1)
    pool = Pool(gpu_node("n"), job("a", 8, name="old", on="n"), slow)
    assert pool.run() == {}
    pool.delete("old")
    assert pool.run(after=1) == {"slow": "n"}


def test_a_new_sibling_does_not_cost_its_group_the_review_that_it_was_owed(monkeypatch):
    lender, claimant = quota("b", 0, min_runtime="100s"), quota("a", 8)
    pool = Pool(gpu_node("n"), lender, claimant, job("b", 8, name="borrowed", on="n"), job("a", 8), clock=lambda: 0.0)
    assert pool.step() == []
    with monkeypatch.context() as slow:
        without_reviews(slow)
        assert pool.step(after=101) == []
        pool.apply(job("a", 8))
        pool.step(after=0.1)
    pool.step(after=11)
    assert pool.evicted == ["borrowed"]


def test_a_gang_of_a_lower_priority_goes_before_any_recalled_pod():
    running = [job("lender", 8, on=f"n{index}", priority=5) for index in range(110)]
    pool = Pool(*(gpu_node(f"n{index}") for index in range(110)), quota("lender", 0), *running)
    for _ in range(3):
        pool.apply(job("claimant", 8, priority=10))
        pool.delete(*pool.step(after=1))
    pool.step(after=1)
    for index in range(20):  # So many that every sample has one.
        pool.apply(gpu_node(f"g{index}"), *gang("lender", 2, 4, name=f"low-{index}", on=f"g{index}"))
    pool.apply(job("claimant", 8, priority=10))
    assert len(pool.step(after=1)) == 2


def test_a_nominee_starts_when_another_pod_leaves_room_before_its_victim_has_gone(monkeypatch):
    without_reviews(monkeypatch)
    running = job("a", 4, name="low", on="n"), job("a", 4, name="peer", on="n", priority=5)
    pool = Pool(gpu_node("n"), *running, job("a", 4, name="high", priority=5))
    assert pool.step() == ["low"]
    pool.delete("peer")
    assert pool.run(after=0.1) == {"high": "n"}


def test_passing_over_nodes_that_cost_more_gives_the_victims_of_a_full_search_with_fewer_assessments(monkeypatch):
    def search(seed, few_nodes):
        dice, teams = Random(seed), ["a", "b", "c"]
        running = [
            job(dice.choice(teams), 2, name=f"runs-{index}", on=f"n{index // 4}", priority=dice.randrange(3))
            for index in range(120)
        ]
        quotas = [quota(team, dice.randrange(50, 80)) for team in teams]
        pool = Pool(*(gpu_node(f"n{index}") for index in range(30)), *quotas, *running)
        with monkeypatch.context() as patched:
            patched.setattr("scheduler.core.eviction.preemption.FEW_NODES", few_nodes)
            assessed = calls(patched, VictimJudge, "assess")
            pool.apply(job("a", dice.choice([2, 4, 8]), name="urgent", priority=10))
            return pool.step(), len(assessed)

    short, full = (list(zip(*(search(seed, few) for seed in range(20)), strict=True)) for few in (1, 1000))
    assert short[0] == full[0]
    assert all(full[0])
    assert sum(short[1]) < 0.7 * sum(full[1])


@pytest.mark.parametrize("has_parents", [False, True])
def test_a_gang_that_cannot_start_does_not_cost_its_queue_the_turn(has_parents):
    quotas = [quota(team, 2, parent=f"{team}-dept" if has_parents else None) for team in "ab"]
    quotas += [quota("a-dept", 2), quota("b-dept", 2)] if has_parents else []
    running = job("a", 8, on="n0"), job("a", 2, on="n1"), job("b", 6, on="n1")
    pool = Pool(gpu_node("n0"), gpu_node("n1"), *quotas, *running, *gang("b", 3, 8), clock=lambda: 0.0)
    pool.apply(job("b", 8, name="lower-share", preemptionPolicy="Never"), job("a", 8))
    assert pool.run() == {}
    assert pool.run(after=30) == {}
    pool.apply(gpu_node("n2"))
    assert pool.run() == {"lower-share": "n2"}
