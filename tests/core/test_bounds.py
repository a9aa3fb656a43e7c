"""No object makes later decisions slow or keeps memory, and n replicas cost about n. Work is counted in calls."""

import cProfile
import gc
import pstats
import tracemalloc
from random import Random

import numpy as np
import pytest

from predicates.rules import volume_binding
from predicates.snapshot import pods as pod_index
from predicates.snapshot.journal import Journal
from predicates.snapshot.resources import Resources
from tests.builders import (
    HOSTNAME,
    PREFERRED,
    REQUIRED,
    ZONE,
    claim,
    node,
    pod,
    replica,
    storage_class,
    volume,
    workload,
)
from tests.offline import Offline


def calls(work):
    with cProfile.Profile() as profile:
        work()
    return pstats.Stats(profile).total_calls


def nodes(count):
    return [node(f"n{i}", zone=f"z{i % 3}") for i in range(count)]


def placing(cluster, pods):
    cluster.apply(*pods)
    placed = {}
    cost = calls(lambda: placed.update(cluster.run()))
    assert len(placed) == len(pods)
    return cost


def with_policy(count, kind, **labels):
    owner = workload(kind, "db", count, labels=labels, annotations={"berth/ha-policy": "copies"})
    return [owner], [replica(owner, i) for i in range(count)]


def with_volumes(count, *sizes):
    names = [[f"c{i}-{k}" for k in range(len(sizes))] for i in range(count)]
    objects = [storage_class("local")]
    for i, own in enumerate(names):
        objects += [claim(name, size=size) for name, size in zip(own, sizes, strict=True)]
        objects += [volume(f"v-{name}", host=f"n{i % (count // 2)}") for name in own]
    return objects, [pod(f"p{i}", claims=own) for i, own in enumerate(names)]


@pytest.mark.parametrize(
    "build",
    [
        lambda count: with_policy(count, "ReplicaSet"),
        lambda count: with_policy(count, "StatefulSet", **{"berth/group": "db"}),
        lambda count: with_volumes(count, "1Gi"),
        lambda count: with_volumes(count, "1Gi", "2Gi"),
    ],
)
def test_four_times_the_replicas_cost_four_times_as_much(build):
    def cost(count):
        objects, pods = build(count)
        return placing(Offline(*nodes(count // 2), *objects), pods)

    assert cost(160) < 4.4 * cost(40)


def test_surplus_members_share_one_check():
    owner = workload("ReplicaSet", "db", 50, annotations={"berth/ha-policy": "copies"})
    cluster = Offline(*nodes(2), owner, *(replica(owner, i) for i in range(50)))
    assert len(cluster.run()) == 2
    assert len(cluster.queue.groups) == 1


def wide_term(i, key=HOSTNAME, operator="NotIn"):
    selector = {"matchExpressions": [{"key": "app", "operator": operator, "values": [f"a{i}"]}]}
    return {"labelSelector": selector, "namespaceSelector": {}, "topologyKey": key}


def preferring(terms):
    return {"podAntiAffinity": {PREFERRED: [{"weight": 1, "podAffinityTerm": term} for term in terms]}}


@pytest.mark.parametrize(
    "spec",
    [
        {"on": "n0", "affinity": preferring(wide_term(i) for i in range(1000))},
        {"on": "n0", "affinity": {"podAntiAffinity": {REQUIRED: [wide_term(i, f"k{i}") for i in range(1000)]}}},
        {"affinity": preferring(wide_term(i) for i in range(1000))},
        {"on": "n0", "tolerations": [{"key": f"k{i}", "operator": "Exists"} for i in range(1000)]},
        {"on": "n0", "claims": [f"c{i}" for i in range(1000)]},
    ],
)
def test_one_huge_pod_does_not_slow_the_others(spec):
    def cost(*others):
        cluster = Offline(*nodes(10), *others)
        cluster.run()
        batches = [[pod(f"p{k}-{i}", labels={"app": f"p{k}-{i}"}) for i in range(60)] for k in range(2)]
        return [placing(cluster, batch) for batch in batches][-1]

    assert cost(pod("huge", namespace="other", **spec)) < 2 * cost()


def test_bundled_terms_give_what_separate_ones_do(monkeypatch):
    def answers(seed):
        random = Random(seed)

        def term():
            return wide_term(
                random.randrange(3), random.choice([HOSTNAME, ZONE, "none"]), random.choice(["In", "NotIn"])
            )

        def side(required):
            preferred = [{"weight": random.randint(1, 100), "podAffinityTerm": term()} for _ in range(6)]
            return {REQUIRED: [term() for _ in range(required)], PREFERRED: preferred}

        placed = [
            pod(f"r{i}", on=f"n{i}", affinity={"podAffinity": side(2), "podAntiAffinity": side(1)}) for i in (0, 1)
        ]
        cluster = Offline(*nodes(6), *placed, *(pod(f"p{i}", labels={"app": f"a{i}"}) for i in range(5)))
        return [cluster.explain(f"p{i}").evidence for i in range(5)]

    bundled = [answers(seed) for seed in range(10)]
    monkeypatch.setattr(pod_index, "MAX_SEPARATE_TERMS", 1000)
    assert bundled == [answers(seed) for seed in range(10)]


@pytest.mark.parametrize("seed", range(15))
def test_counting_volumes_agrees_with_choosing_them(seed):
    random = Random(seed)
    objects = [volume(f"v{i}", host=f"n{random.randrange(5)}", size=f"{random.randint(1, 3)}Gi") for i in range(20)]
    cluster = Offline(*nodes(5), storage_class("local"), *objects)
    snapshot = cluster.engine.cluster
    for i in range(5):
        names = [f"c{i}-{k}" for k in range(random.randint(1, 3))]
        cluster.apply(*(claim(name, size=f"{random.randint(1, 3)}Gi") for name in names))
        cluster.delete(f"v{i}", "PersistentVolume")
        fitting = cluster.fits(pod(f"p{i}", claims=names))
        snapshot.nodes._memo.clear()
        claims = sorted((snapshot.storage.claims.get(name, "default") for name in names), key=lambda c: c.size_bytes)
        chosen = volume_binding._choose_volumes(tuple(claims), snapshot, snapshot.nodes.rows)
        assert fitting == [f"n{row}" for row in range(5) if all(row in volumes for volumes in chosen.values())]
        cluster.apply(pod(f"p{i}", claims=names))
        cluster.run()


@pytest.mark.parametrize("on", [None, "n0"])
def test_made_up_resources_keep_no_columns(on):
    cluster = Offline(*nodes(1100), pod("first"))
    cluster.run()
    requests = {f"example.com/r{i}": "1" for i in range(500)}
    tracemalloc.start()
    cluster.apply(pod("greedy", on=on, containers=[{"name": "app", "resources": {"requests": requests}}]))
    cluster.run()
    gc.collect()
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 500 * 1500  # A column has 16 kB here.


def test_a_journal_keeps_nothing_until_it_has_a_reader():
    journal = Journal()
    journal.note("unread")
    assert journal.since(0) is None
    first = journal.follow()
    journal.note("a")
    second = journal.follow()
    journal.note("b")
    assert (journal.since(first), journal.since(second)) == (["b", "a"], ["b"])


def test_sparse_amounts_add_up_and_go():
    random, amounts, expected = Random(0), Resources(), np.zeros(300, np.int64)
    amounts.make_room(300)
    steps = [(random.randrange(300), random.randint(1, 9)) for _ in range(40)]
    for times in (1, -1):
        for row, amount in steps:
            amounts.add({"gpu": amount}, row, times)
            expected[row] += times * amount
            assert (amounts["gpu"][:300] == expected).all()
        assert ("gpu" in amounts) == (times == 1)
