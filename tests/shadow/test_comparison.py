"""Which of another scheduler's decisions are agreed, on a clock that the test moves."""

from itertools import permutations
from random import Random

import pytest

from predicates.kinds import kind_of
from scheduler.core.engine import Engine
from scheduler.core.shadow.comparison import BIND_SECONDS, REFUSAL_SECONDS, VOLUME_SECONDS, Comparison
from scheduler.kube.parsing import delete_of, put_of
from tests.builders import HOSTNAME, ZONE, attracts, claim, node, pod, repels, spread
from tests.offline import Offline

APP = {"app": "a"}
SPREAD = {"labels": APP, "topologySpreadConstraints": [spread(APP)]}
ZONES = [node(name, zone=name) for name in "xyz"]
REFUSED = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no"}]}


class Shadow:
    def __init__(self, *objects):
        self.engine, self.judgements, self.in_step, self.objects = Engine(), [], False, {}
        self.comparison = Comparison(self.engine, self.judgements.append, lambda: self.in_step)
        self.engine.advance(1000.0)
        self.apply(*objects)
        self.in_step = True

    def apply(self, *objects, change=put_of):
        for obj in objects:
            kind, self.objects[obj["metadata"]["name"]] = kind_of(obj), obj
            metadata = {"namespace": "default"} if kind.namespaced else {}
            self.comparison.observe(change(kind, obj | {"metadata": metadata | obj["metadata"]}))

    def delete(self, name):
        self.apply(self.objects[name], change=delete_of)

    def bind(self, **nodes):
        for name, node_name in nodes.items():
            self.apply(self.objects[name] | {"spec": self.objects[name]["spec"] | {"nodeName": node_name}})

    def refuse(self, name):
        self.apply(self.objects[name] | {"status": REFUSED})

    def after(self, seconds=BIND_SECONDS):
        self.engine.advance(self.engine.cluster.now + seconds)
        self.comparison.review()
        return {each.pod.name: each.result for each in self.judgements}

    def placed(self):
        return {each.name: each.node_name for each in self.engine.cluster.placed.values()}


def test_only_the_followed_schedulers_binds_are_judged():
    shadow = Shadow(node("n", cpu=1), pod("old", on="n", cpu=2), pod("p"), pod("theirs", schedulerName="other"))
    shadow.apply(pod("pinned", on="n", cpu=2))
    shadow.bind(p="n", theirs="n")
    assert shadow.after() == {"p": "agreed"}


def test_of_two_binds_that_exclude_each_other_one_is_reported_with_its_reason():
    shadow = Shadow(node("n", cpu=3), pod("p", cpu=2), pod("q", cpu=2))
    shadow.bind(p="n", q="n")
    assert shadow.after(1) == {"p": "agreed"}
    assert shadow.after() == {"p": "agreed", "q": "would_refuse"}
    last = shadow.judgements[-1]
    assert (last.rule, last.reason) == ("NodeResourcesFit", "Insufficient cpu (has 1 cpu free, needs 2)")
    assert shadow.placed() == {"p": "n", "q": "n"}


def test_a_bind_may_land_before_those_that_it_relied_on():
    shadow = Shadow(*ZONES, *(pod(name, **SPREAD) for name in "abcd"), pod("friend", affinity=attracts(APP)))
    shadow.bind(friend="y", a="x", b="x", c="y", d="z")
    assert list(shadow.after(0.1).values()) == ["agreed"] * 5


def test_a_bind_may_land_after_those_that_it_did_not_count():
    shadow = Shadow(*ZONES, pod("strict", **SPREAD), pod("loose", labels=APP))
    shadow.bind(loose="x", strict="x")
    assert shadow.after(0) == {"loose": "agreed", "strict": "agreed"}


@pytest.mark.parametrize("change", ["cordon", "node deleted", "friend deleted"])
def test_the_cluster_may_change_while_a_bind_is_on_its_way(change):
    shadow = Shadow(*ZONES, pod("friend", on="x", labels=APP), pod("p", affinity=attracts(APP)))
    if change == "cordon":
        shadow.apply(node("x", zone="x", cordoned=True))
    else:
        shadow.delete("x" if change == "node deleted" else "friend")
    shadow.after(60)
    shadow.apply(pod("late", affinity=attracts(APP)))
    before = shadow.placed(), {each.name: each for each in shadow.engine.cluster.nodes}
    shadow.bind(p="x", late="x")
    assert shadow.after() == {"p": "agreed", "late": "would_refuse"}
    after = shadow.placed(), {each.name: each for each in shadow.engine.cluster.nodes}
    assert after == (before[0] | {"p": "x", "late": "x"}, before[1])


def test_a_node_may_be_heard_of_after_its_first_bind_and_the_pod_may_be_gone_by_then():
    shadow = Shadow(pod("p"))
    shadow.bind(p="n")
    shadow.delete("p")
    shadow.apply(node("n"))
    assert (shadow.after(0.1), shadow.placed(), shadow.engine.pending()) == ({"p": "agreed"}, {}, [])


@pytest.mark.parametrize(("arrives", "result"), [(True, "agreed"), (False, "would_refuse")])
def test_a_pod_whose_volumes_are_being_bound_may_have_been_counted(arrives, result):
    shadow = Shadow(*ZONES, claim("data"), pod("slow", labels=APP, claims=["data"]), pod("p", affinity=attracts(APP)))
    shadow.after(1)
    shadow.bind(p="x")
    assert shadow.after(60) == {}
    if arrives:
        shadow.bind(slow="x")
    assert shadow.after(VOLUME_SECONDS)["p"] == result


def test_refusals():
    gang = {"labels": {"scheduling.x-k8s.io/pod-group": "g"}, "annotations": {"berth/gang-size": "2"}}
    shadow = Shadow(node("n"), pod("huge", cpu=9), pod("fits"), pod("retried"), pod("member", **gang))
    for name in ("huge", "fits", "retried", "member", "huge"):
        shadow.refuse(name)
    shadow.bind(retried="n")
    assert shadow.after() == {"huge": "agreed", "retried": "agreed"}
    assert shadow.after(REFUSAL_SECONDS) == {
        **dict.fromkeys(("huge", "retried", "member"), "agreed"),
        "fits": "would_place",
    }
    assert (len(shadow.judgements), shadow.comparison.skipped, shadow.comparison.in_doubt) == (4, 1, 0)


def test_a_refusal_may_count_pods_that_have_gone_or_are_yet_to_be_seen():
    shadow = Shadow(node("n"), pod("victim", on="n", cpu=4), *(pod(name, cpu=4) for name in "pqr"))
    shadow.delete("victim")
    shadow.refuse("p")
    assert shadow.after(60) == {"p": "agreed"}
    shadow.refuse("q")
    shadow.bind(r="n")
    assert shadow.after(1) == dict.fromkeys("pqr", "agreed")


def test_a_refusal_may_count_a_pod_whose_volumes_are_being_bound():
    shadow = Shadow(node("n"), claim("data"), pod("slow", cpu=4, claims=["data"]), pod("p", cpu=4))
    shadow.after(1)
    shadow.refuse("p")
    assert shadow.after(60) == {}
    shadow.bind(slow="n")
    assert shadow.after(1)["p"] == "agreed"


def test_nothing_is_judged_while_a_watch_is_broken():
    shadow = Shadow(node("n", cpu=1), pod("p", cpu=2), pod("q", cpu=2))
    shadow.bind(p="n")
    shadow.in_step = False
    shadow.bind(q="n")
    shadow.in_step = True
    assert (shadow.after(), shadow.comparison.skipped, shadow.placed()) == ({}, 2, {"p": "n", "q": "n"})


def random_pod(name, random):
    rules = [
        {},
        {"topologySpreadConstraints": [spread(APP)]},
        {"topologySpreadConstraints": [spread(APP, ZONE), spread(APP, HOSTNAME)]},
        {"affinity": repels(APP)},
        {"affinity": attracts(APP, ZONE)},
    ]
    return pod(name, cpu=random.choice([1, 2]), labels=random.choice([APP, APP, {}]), **random.choice(rules))


def passes_in_order(nodes, binds):
    offline = Offline(*nodes)
    for each, node_name in binds:
        if node_name not in offline.fits(each):
            return False
        offline.apply(each | {"spec": each["spec"] | {"nodeName": node_name}})
    return True


def test_against_trying_every_order():
    nodes, outcomes = [node(f"{zone}{index}", zone=zone) for zone in "xy" for index in (1, 2)], []
    for seed in range(150):
        random = Random(seed)
        binds = [(random_pod(f"p{index}", random), random.choice(nodes)["metadata"]["name"]) for index in range(4)]
        shadow = Shadow(*nodes, *(each for each, _ in binds))
        shadow.bind(**{each["metadata"]["name"]: node_name for each, node_name in binds})
        outcomes.append(any(passes_in_order(nodes, order) for order in permutations(binds)))
        assert (set(shadow.after().values()) == {"agreed"}) == outcomes[-1], seed
    assert 30 < sum(outcomes) < 120
