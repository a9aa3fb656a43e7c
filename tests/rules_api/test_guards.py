"""What a user's rule may count on, and what happens when it is wrong."""

import asyncio
import sys
from collections import Counter

import numpy as np
import pytest

from predicates import Change, Note, Rule, node_filter, node_score
from tests.builders import node, pod
from tests.offline import with_rule
from tests.rules_api.support import NO, wish, wishing


@pytest.mark.parametrize("form", [node_filter(want=wish, reason="no"), node_score(want=wish)], ids=["filter", "score"])
def test_a_simple_rule_is_called_once_per_want_and_node_version(form):
    calls = Counter()

    @form
    def Counted(wanted, node):
        calls[wanted, node.name] += 1
        return True

    cluster = with_rule(Counted, node("n1"), node("n2"))
    cluster.apply(*(wishing(f"p{i}", "ab"[i % 2], cpu=f"{i + 1}m") for i in range(10)), pod("indifferent"))
    assert len(cluster.run()) == 11
    assert calls == {("a", "n1"): 1, ("a", "n2"): 1, ("b", "n1"): 1, ("b", "n2"): 1}

    calls.clear()
    heartbeat = node("n1")
    cluster.apply(heartbeat, node("n2", labels={"new": "label"}), node("n3"), wishing("later", "a"))
    assert list(cluster.run()) == ["later"]
    assert calls == {("a", "n2"): 1, ("a", "n3"): 1}


def simple(form, function):
    function.__name__ = "Faulty"
    return form(function)


def filtering(function):
    return simple(node_filter(want=wish, reason="no"), function)


def scoring(function):
    return simple(node_score(want=wish), function)


def array(**methods):
    usual = {"want": lambda self, pod, cluster: wish(pod), "filter": lambda *_: {}}
    return type("Faulty", (Rule,), usual | methods)


def cancelled(*_):
    raise asyncio.CancelledError


def wanting(function):
    return array(want=lambda self, pod, cluster: wish(pod) and function())


@pytest.mark.parametrize(
    ("rule", "saying"),
    [
        (filtering(lambda _, node: node.labels["absent"]), "KeyError: 'absent'"),
        (filtering(lambda *_: None), "returned None for node n1, not True or False"),
        (filtering(lambda *_: NO), "not True or False"),
        (scoring(lambda *_: 101), "returned 101 for node n1, not a number from 0 to 100"),
        (scoring(lambda *_: float("nan")), "returned nan"),
        (scoring(lambda *_: "7"), "returned '7'"),
        (wanting(lambda: 1 / 0), "ZeroDivisionError"),
        (wanting(lambda: sys.exit("no licence")), "it raised SystemExit('no licence')"),
        (filtering(lambda *_: sys.exit(0)), "it raised SystemExit(0)"),
        (array(filter=cancelled), "it raised CancelledError()"),
        (wanting(lambda: ["a"]), "a want must be hashable"),
        (array(filter=lambda *_: np.ones(2, bool)), "must return a dict from Reason"),
        (array(filter=lambda *_: {"no": np.ones(2, bool)}), "must return a dict from Reason"),
        (array(filter=lambda *_: {NO: True}), "one value for each of its 2 nodes"),
        (array(filter=lambda *_: {NO: [0, 1]}), "must return booleans"),
        (array(filter=lambda _, want, cluster, rows: {NO: cluster.load.requested("cpu", rows) > 0}), "NODE_PODS"),
        (array(want=lambda _, pod, cluster: wish(pod) and len(cluster.placed)), "must include Change.ALL_PODS"),
        (array(want=lambda _, pod, cluster: wish(pod) and cluster.remove_pod("x")), "cluster.remove_pod is not"),
        (array(want=lambda _, pod, cluster: wish(pod) and cluster.nodes.remove("n1")), "cluster.nodes.remove is not"),
        (array(want=lambda _, pod, cluster: wish(pod) and setattr(cluster, "now", 0)), "may not set cluster.now"),
        (array(reserve=lambda _, want, cluster, pod, row: cluster.load), "must include Change.NODE_PODS"),
        (array(narrow=lambda *_: [True]), "narrow must return one value"),
        (array(score=lambda *_: [0, 200]), "run from 0 to 200"),
        (array(score=lambda *_: [0, np.inf]), "finite numbers"),
        (array(score=lambda *_: [0, 1e300]), "finite numbers"),
        (array(score=lambda *_: ["a", "b"]), "must return numbers"),
        (array(reserve=lambda *_: {"a": "b"}), "reserve must return a Note"),
        (array(reserve=lambda *_: Note({"count": 1})), "a Note of strings"),
        (array(filter=lambda *_: {NO: [True, True]}, changes_at=lambda *_: float("nan")), "must return a time"),
    ],
)
def test_a_fault_fails_only_its_pod_and_names_the_rule(rule, saying):
    cluster = with_rule(rule, node("n1"), node("n2"), pod("before"), wishing("victim"), pod("after"))
    assert set(cluster.run()) == {"before", "after"}
    refusal = cluster.refusals["victim"]
    assert refusal.reason == "SchedulerError"
    assert refusal.message.startswith("rule Faulty failed: ")
    assert saying in refusal.message
    assert {pod.name for pod in cluster.engine.cluster.placed.values()} == {"before", "after"}


def test_arithmetic_in_place_leaves_the_snapshot_alone():
    class Careless(Rule):
        reads = Change.NODE_PODS

        def want(self, pod, cluster):
            return wish(pod)

        def filter(self, want, cluster, rows):
            free = cluster.nodes.allocatable("cpu", rows)
            free -= cluster.load.requested("cpu", rows)
            return {NO: free < 0}

    cluster = with_rule(Careless, node("n1", cpu=4), pod("resident", cpu=2, on="n1"), wishing("p", cpu=1))
    assert cluster.run() == {"p": "n1"}
    assert cluster.fits(pod("last", cpu=1)) == ["n1"]


def test_a_rules_own_helpers_may_have_any_name():
    rule = array(shortfall=lambda self: 2, filter=lambda self, *_: {NO: [self.shortfall() == 2, False]})
    cluster = with_rule(rule, node("n1"), node("n2"), wishing("p"))
    assert cluster.explain("p").node_name == "n2"
