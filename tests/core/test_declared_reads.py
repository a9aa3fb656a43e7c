"""A rule that reads what it did not declare would be served stale results, and its pods would not be woken."""

from collections import defaultdict

import pytest

from predicates import Rule
from predicates.evaluation.view import DECLARATIONS, is_declared
from predicates.registry import BUILT_IN
from predicates.rule import Reason, Sees
from predicates.snapshot.arrays import row_count
from scheduler.core.engine import Engine, every_pod
from tests.core.churn import objects
from tests.offline import observe

PLACEMENT = {"nodes", "load", "pods", "nominees", "now"}
POD_FIELDS = {
    # A pod's key appears only in the refusal of an ephemeral claim, whose name already makes the class its own.
    Sees.TEMPLATE: {"namespace", "owner", "template", "requests", "claims", "key"},
    Sees.LABELS: {"namespace", "owner", "template", "requests", "claims", "labels"},
}


class Spy:
    def __init__(self, target, seen):
        self.__dict__.update(target=target, seen=seen)

    def __getattr__(self, name):
        self.seen.add(name)
        return getattr(self.target, name)


@pytest.fixture(scope="module")
def engines():
    built = [Engine(serves=every_pod) for _ in range(4)]
    for seed, engine in enumerate(built):
        for obj in objects(seed, 40):
            observe(engine, "apply", obj)
    return built


def undeclared(rule, engines):
    seen, refuses = defaultdict(set), False
    for engine in engines:
        cluster = Spy(engine.cluster, seen["judging"])
        for entry in engine._queue.entries.values():
            want = rule.want(Spy(entry.pod, seen["pod"]), Spy(engine.cluster, seen["want"]))
            refuses |= isinstance(want, Reason)
            if want is None or isinstance(want, Reason):
                continue
            whole = rule.filter(want, cluster, engine.cluster.nodes.rows)
            rule.score(want, cluster, engine.cluster.nodes.rows)
            row = row_count(engine.cluster.nodes.rows) - 1
            alone = rule.filter(want, cluster, slice(row, row + 1))
            assert {reason for reason in whole if whole[reason][row]} == {
                reason for reason in alone if alone[reason][0]
            }
    # A want that is extracted for every pod is never stale, and a rule that cannot refuse has no pod to wake.
    only_scores = type(rule).filter is Rule.filter and not refuses
    read = seen["judging"] if rule.sees is Sees.POD and only_scores else seen["want"] | seen["judging"]
    faults = {name for name in read if name in DECLARATIONS and not is_declared(name, rule.reads)}
    if rule.sees in POD_FIELDS:  # Its want is kept for the class, and extracted again only when objects change.
        faults |= seen["want"] & PLACEMENT | seen["pod"] - POD_FIELDS[rule.sees]
    return faults


@pytest.mark.parametrize("name", BUILT_IN)
def test_rules_read_only_what_they_declare(name, engines):
    assert undeclared(BUILT_IN[name](), engines) == set()


def test_the_check_catches_a_rule_that_cheats(engines):
    class Cheat(Rule):
        sees = Sees.TEMPLATE

        def want(self, pod, cluster):
            return pod.name

        def score(self, want, cluster, rows):
            return cluster.load.requested("cpu", rows)

    assert undeclared(Cheat(), engines) == {"load", "name"}
