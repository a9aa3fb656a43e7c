"""The daemon, `explain`, `simulate` and the extender give one answer.

Pods arrive one at a time on a random cluster. The daemon's engine and the extender's follow it from change to change,
while `explain` and `simulate` read it afresh, as they do in use.
"""

from collections import Counter
from random import Random

import pytest

from predicates.model.pods import parse_pod
from predicates.registry import UPSTREAM_FILTERS
from scheduler.analysis.explanation import explain_each
from scheduler.analysis.loading import fill
from scheduler.analysis.simulation import simulate
from scheduler.core.actions import Bind, Evict
from scheduler.core.engine import Engine, every_pod
from scheduler.core.inputs import BindFailed
from scheduler.core.settings import ProfileSettings
from scheduler.extender.decisions import OUTDONE, Extender
from scheduler.manifests.admission import admit
from tests.core.churn import POLICIES
from tests.differential.generator import random_cluster
from tests.differential.preemption import crowded_cluster, priority_classes, start_time
from tests.offline import due_actions, observe

PODS = 25


class Paths:
    def __init__(self, objects, seed):
        self.objects = {}
        self.daemon, self.followed = Engine(seed=seed), Engine(serves=every_pod)
        self.extender = Extender(self.followed)
        self.upstream = Engine([ProfileSettings(filters=UPSTREAM_FILTERS)])  # Stands in for the extender's caller.
        self.seen = Counter()
        for obj in objects:
            self.observe("apply", obj)

    def observe(self, verb, obj):
        key = obj["kind"], f"{obj['metadata'].get('namespace')}/{obj['metadata']['name']}"
        self.objects[key] = obj
        if verb == "delete":
            del self.objects[key]
        for engine in (self.daemon, self.followed, self.upstream):
            observe(engine, verb, obj)

    def afresh(self):
        engine = Engine()
        fill(engine, self.objects.values())
        return engine

    def arrive(self, obj, minute):
        self.observe("apply", obj)
        fresh = self.afresh()
        (pod,), now = fresh.pending(), fresh.cluster.now
        (explanation,) = explain_each(fresh, [pod])
        totals = {name: sum(scores.values()) for name, scores in explanation.evidence.scores.items()}
        best = {name for name, total in totals.items() if total == max(totals.values())}
        simulation = simulate(self.afresh(), now)
        first, *others = due_actions(self.daemon, now)
        self.ask_extender(obj, explanation, best, first, now)

        if isinstance(first, Bind):
            self.seen["placed"] += 1
            assert {first.placements[0].node_name, explanation.node_name, simulation.placed[pod.key]} <= best
            assert not simulation.preempted
            self.finish(obj, first.placements[0], minute)
            return
        assert not best
        assert (first.reason, first.message) == (explanation.refusal.reason, explanation.message)
        if victims := [victim for action in others if isinstance(action, Evict) for victim in action.victims]:
            self.seen["preempted"] += 1
            assert first.nominated_node == explanation.preemption.node_name == simulation.placed[pod.key]
            assert keys(victims) == keys(explanation.preemption.victims) == keys(simulation.preempted)
            for key in keys(victims):
                self.observe("delete", self.objects["Pod", key])
            (bind,) = due_actions(self.daemon, now)
            assert bind.placements[0].node_name == first.nominated_node
            self.finish(obj, bind.placements[0], minute)
        else:
            self.seen["refused"] += 1
            assert explanation.preemption is None
            assert simulation.unschedulable[pod.key].message == first.message
            self.observe("delete", obj)

    def ask_extender(self, obj, explanation, best, action, now):
        pod = parse_pod(obj)
        (upstream,) = explain_each(self.upstream, [pod])
        if not (offered := upstream.evidence.feasible):
            return
        self.extender.advance(now)
        refused = self.extender.filter(pod, offered).refused
        unfit = {name for name, reason in refused.items() if reason is not OUTDONE}
        assert unfit == set(offered) - set(explanation.evidence.feasible)
        self.seen["narrowed by the extender"] += bool(refused)
        if isinstance(action, Bind):
            assert best - refused.keys()  # It keeps one domain, which among equals need not be the daemon's.
            assert not self.extender.filter(pod, [action.placements[0].node_name]).refused
        self.extender.reservations.release(pod.uid)

    def finish(self, obj, placement, minute):
        if placement.reservations:  # Nothing here would write them, so the other paths would not learn of them.
            self.daemon.report(BindFailed([placement]))
            self.observe("delete", obj)
            return
        metadata = obj["metadata"] | {"annotations": obj["metadata"].get("annotations", {}) | placement.annotations}
        spec, status = obj["spec"] | {"nodeName": placement.node_name}, {"startTime": start_time(minute)}
        self.observe("apply", obj | {"metadata": metadata, "spec": spec, "status": status})


def keys(pods):
    return [pod.key for pod in pods]


def play(generate, seed):
    random, objects = Random(seed), admit([*priority_classes(), *generate(seed, PODS)])
    policies = {obj["metadata"]["name"]: random.choice([*POLICIES, {}]) for obj in objects}
    for obj in objects:
        if obj["kind"] == "Pod" and (owners := obj["metadata"].get("ownerReferences")):
            obj["metadata"]["annotations"] = policies[owners[0]["name"]]
    pending = [obj for obj in objects if obj["kind"] == "Pod" and not obj["spec"].get("nodeName")]
    paths = Paths([obj for obj in objects if obj not in pending], seed)
    for minute, obj in enumerate(pending, 1):
        paths.arrive(obj, minute)
    return paths.seen


@pytest.mark.parametrize(
    ("generate", "cases"),
    [
        pytest.param(random_cluster, ["placed", "refused", "narrowed by the extender"], id="with room"),
        pytest.param(crowded_cluster, ["placed", "refused", "preempted"], id="crowded"),
    ],
)
def test_the_four_paths_agree(generate, cases):
    seen = sum((play(generate, seed) for seed in range(5)), Counter())
    assert min(seen[case] for case in cases) >= 5, seen
