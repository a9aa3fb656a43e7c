"""One namespace's failing work gets a bounded share of the time. The clock is the test's own, and counts work."""

from functools import partial
from itertools import count

import pytest

from predicates.devices.selection import Budget
from predicates.evaluation.pipeline import Verdict
from predicates.model.sharing import forget_all
from scheduler.core.actions import Bind, Evict
from scheduler.core.eviction.preemption import Preemption
from scheduler.core.eviction.victims import VictimJudge
from scheduler.core.features import FEATURES
from scheduler.core.holds.feature import Holds
from scheduler.core.work import finish
from tests.builders import ZONE, node, pod, repels, replica, workload
from tests.devices import builders as devices
from tests.groups.support import GROUP
from tests.offline import Offline
from tests.quotas.support import quota


class Timed(Offline):
    """Judging a pod takes 0.5 ms, a what-if on one node 1 ms, and a step for devices 0.05 ms. The rest is free."""

    def __init__(self, monkeypatch, *objects, **options):
        super().__init__(*objects, clock=lambda: self.now, **options)
        self.longest_step = 0.0
        self.placed, self.searches, self._serial = {}, 0, count()
        for method, seconds in (("__init__", 0.0005), ("refusal_at", 0.001)):
            monkeypatch.setattr(Verdict, method, self._costing(getattr(Verdict, method), seconds))
        search, spend = Preemption.search, Budget.spend

        def spent(budget, steps):
            self.now += 0.00005 * steps
            spend(budget, steps)

        def counted(*arguments, **options):
            self.searches += 1
            return search(*arguments, **options)

        monkeypatch.setattr(Preemption, "search", counted)
        monkeypatch.setattr(Budget, "spend", spent)

    def _costing(self, function, seconds):
        def timed(*arguments):
            self.now += seconds
            return function(*arguments)

        return timed

    def until(self, done, seconds):
        """Run with churn: an unrelated pod ends every 0.2 s. Return how long it took, or None."""
        start = churned = self.now
        while self.now < start + seconds:
            if done():
                return self.now - start
            if self.now >= churned:
                churned += 0.2
                self.apply(pod("churn", namespace="other", on="n0"))
                self.delete("churn")
            self.engine.advance(self.now)
            due = self.engine.next_step_at()
            self.now = max(self.now, min(churned, due if due is not None else churned))
            decision = finish(self.engine.step(began := self.now))
            self.longest_step = max(self.longest_step, self.now - began)
            for action in decision.actions if decision else ():
                if isinstance(action, Bind):
                    self.placed |= {each.pod.name: each.node_name for each in action.placements}
                elif isinstance(action, Evict):
                    self.evicted += [victim.name for victim in action.victims]
        return None

    def bystanders(self, number, seconds, **spec):
        """How long so many tiny pods of another namespace take to be placed."""
        names = [f"bystander-{next(self._serial)}" for _ in range(number)]
        self.apply(*(pod(name, namespace="quiet", nodeSelector={"spare": "yes"}, **spec) for name in names))
        return self.until(lambda: names[-1] in self.placed, seconds)


def nodes(number, cpu=1):
    spare = node("spare", cpu="100m", pods=9999, zone="z", labels={"spare": "yes"})
    return [spare, *(node(f"n{index}", cpu=cpu, zone="z", labels={"pair": str(index // 2)}) for index in range(number))]


def fillers(number, **spec):
    return [pod(f"filler-{index}", namespace="other", on=f"n{index}", **{"cpu": 1} | spec) for index in range(number)]


def gang(name, size, present=None, **spec):
    marks = {"labels": {GROUP: name, "app": name}, "annotations": {"berth/gang-size": str(size)}, "namespace": "noisy"}
    return [pod(f"{name}-{index}", **marks, **{"cpu": 1} | spec) for index in range(present or size)]


def waiting_gangs():
    """Counts cannot rule these out, since it is anti-affinity that leaves each one pair of nodes short."""
    return [
        *nodes(14, cpu=2),
        *(p for g in range(60) for p in gang(f"g{g}", 8, priority=9, affinity=repels({"app": f"g{g}"}, "pair"))),
    ]


def partly_bound_gangs():
    bound = [p for g in range(60) for p in gang(f"g{g}", 2, 1, cpu=0, on="n0")]
    missing = [gang(f"g{g}", 2)[1] for g in range(60)]
    return [*nodes(1), *fillers(1), *bound, *missing]


def preempting_gang():
    return [*nodes(60), *fillers(60), *gang("big", 31, priority=9, affinity=repels({"app": "big"}, "pair"))]


def surplus_replicas(owners=1, size=40):
    """Each node has a victim, whose eviction would not help."""
    sets = [
        workload(
            "ReplicaSet", f"web{each}", 99, labels={"is": "web"}, priority=9, affinity=repels({"is": "web"}), cpu="200m"
        )
        for each in range(owners)
    ]
    running = [replica(sets[0], f"on{index}", namespace="noisy", on=f"n{index}") for index in range(size)]
    waiting = [replica(sets[index % owners], index, namespace="noisy") for index in range(60)]
    return [*nodes(size), *fillers(size, cpu="100m"), *running, *waiting]


def surplus_of_many_owners(size=40):
    return surplus_replicas(60, size)


def surplus_copies():
    marks = {"annotations": {"berth/ha-policy": "copies", "berth/replicas": "3", "berth/ha-topology-key": ZONE}}
    members = [
        pod(f"m{i}", namespace="noisy", priority=9, labels={"berth/group": "db", "i": str(i)}, cpu="200m", **marks)
        for i in range(200)
    ]
    return [*nodes(3), *members]


NOISE = [waiting_gangs, partly_bound_gangs, preempting_gang, surplus_replicas, surplus_of_many_owners, surplus_copies]


@pytest.mark.parametrize("noise", NOISE)
def test_others_are_placed_at_once_and_at_over_half_their_rate_and_the_noisy_pods_once_there_is_room(
    noise, monkeypatch
):
    world = Timed(monkeypatch, *noise())
    for _ in range(3):
        assert world.bystanders(1, 5) < 0.5
        world.until(lambda: False, 0.5)
    assert world.bystanders(1500, 5) < 2 * 1500 * 0.0005
    noisy = {each.name for each in world.engine.pending()}
    world.apply(*(node(f"new{index}", cpu=60, zone=f"z{index}") for index in range(2)))
    assert world.until(lambda: noisy & world.placed.keys() or world.evicted, 5) is not None


def test_many_noisy_namespaces_share_one_share(monkeypatch):
    objects = surplus_of_many_owners()
    for index, each in enumerate(objects[-60:]):
        each["metadata"]["namespace"] = f"noisy-{index}"
        each["spec"]["affinity"]["podAntiAffinity"] = {
            key: [terms[0] | {"namespaces": ["noisy"]}]
            for key, terms in each["spec"]["affinity"]["podAntiAffinity"].items()
        }
    world = Timed(monkeypatch, *objects)
    assert world.bystanders(1, 5) < 0.5
    world.until(lambda: False, 2)
    assert world.bystanders(1, 5) < 0.5
    assert world.bystanders(2000, 9) < 2 * 2000 * 0.0005


def test_a_namespaces_new_pods_pass_its_own_stuck_ones(monkeypatch):
    world = Timed(monkeypatch, *surplus_of_many_owners())
    world.until(lambda: False, 4)
    world.apply(pod("own", namespace="noisy"))
    assert world.until(lambda: "own" in world.placed, 5) < 0.5
    assert ("noisy", "retries") in world.engine.status().limited
    assert world.engine.status().unproductive_seconds["noisy"] > 1


def test_siblings_share_a_failed_search(monkeypatch):
    world = Timed(monkeypatch, *surplus_replicas())
    world.until(lambda: False, 5)
    assert 1 <= world.searches <= 4


def test_siblings_that_began_their_searches_together_share_the_first_failure(monkeypatch):
    world = Timed(monkeypatch, *surplus_replicas(size=500))  # A search takes 0.5 s, and there are 60 pods.
    assert world.until(lambda: world.engine.status().waiting["unschedulable"] == 60, 3) is not None


def test_a_search_that_is_set_aside_ends_once_its_pod_fits(monkeypatch):
    world = Timed(monkeypatch, *surplus_of_many_owners(size=500))
    world.until(lambda: False, 1)
    world.apply(*(node(f"new{index}") for index in range(60)))
    assert world.until(lambda: len(world.placed) == 60, 1) is not None


def test_counts_refuse_a_gang_that_is_one_too_large_without_a_search(monkeypatch):
    world = Timed(monkeypatch, *nodes(60), *fillers(60), *gang("big", 61, priority=9))
    world.until(lambda: False, 2)
    assert (world.searches, world.evicted) == (0, [])


def test_a_search_that_is_set_aside_ends_with_a_plan_that_holds_on_the_changed_cluster(monkeypatch):
    world = Timed(monkeypatch, *nodes(32), *fillers(32), *gang("big", 30, priority=9, affinity=repels({"app": "big"})))
    assert world.bystanders(1, 5) < 0.5
    assert (world.evicted, len(world.engine.cluster.placed)) == ([], 33)  # Nothing of the trial shows meanwhile.
    world.delete("n31", "Node")
    world.delete("filler-31")
    world.apply(pod("vip", namespace="other", on="n30", cpu=1, priority=99))
    world.delete("filler-30")
    assert world.until(lambda: world.evicted, 60) is not None
    assert sorted(world.evicted) == sorted(f"filler-{index}" for index in range(30))
    for victim in world.evicted:
        world.delete(victim)
    assert world.until(lambda: "big-0" in world.placed, 5) is not None


def test_a_search_is_dropped_with_its_pod(monkeypatch):
    world = Timed(monkeypatch, *nodes(32), *fillers(32), *gang("big", 30, priority=9, affinity=repels({"app": "big"})))
    world.bystanders(1, 5)
    world.delete("big-3")
    world.until(lambda: False, 3)
    assert (world.evicted, len(world.engine.cluster.placed), world.nominations()) == ([], 33, {})


def test_a_limited_namespace_still_gets_contested_room_by_priority(monkeypatch):
    def stuck(index):
        return pod(f"high-{index}", namespace="noisy", cpu=f"{600 + index}m", priority=9, preemptionPolicy="Never")

    monkeypatch.setattr("scheduler.core.engine.REVIEW_SECONDS", 0.0)  # So that its checks use up its share.
    world = Timed(monkeypatch, *nodes(1), *fillers(1), *map(stuck, range(400)), pod("low", namespace="quiet", cpu=1))
    world.until(lambda: False, 1.1)
    assert ("noisy", "checks") in world.engine.status().limited
    world.delete("filler-0")
    world.until(lambda: world.placed, 5)
    assert [name[:4] for name in world.placed] == ["high"]


def test_a_paused_namespace_waits_and_no_other_does(monkeypatch):
    world = Timed(monkeypatch, *nodes(9), pod("slow", namespace="noisy"), pod("prompt", namespace="quiet"))
    world.engine.pause({"noisy"})
    world.until(lambda: False, 1)
    assert list(world.placed) == ["prompt"]
    world.engine.pause(())
    assert world.until(lambda: "slow" in world.placed, 1) < 0.01


def gpus_of(index):
    gpus = [devices.device(f"gpu-{each}", attributes={"uuid": f"{index}-{each}"}) for each in range(8)]
    return devices.device_slice(f"n{index}", gpus)


def asking_for_one_of_node(index, name, **fields):
    """Its selector must be run on every device, since no two agree in what it reads."""
    selector = f'device.attributes["{devices.DRIVER}"].uuid.startsWith("{index}-") && "{name}" != ""'
    claim, asking = devices.asking(name, devices.option(1, selector), namespace="noisy", priority=9, **fields)
    claim["metadata"]["namespace"] = "noisy"
    return claim, asking


@pytest.mark.parametrize("marks", [{}, {"labels": {GROUP: "g"}, "annotations": {"berth/gang-size": "2"}}])
def test_a_search_for_devices_is_set_aside_in_attempts_checks_and_holds_and_still_ends(marks, monkeypatch):
    forget_all()
    asking = [each for name in "ab" for each in asking_for_one_of_node(399, name, **marks)]
    objects = *nodes(400), devices.device_class(), *map(gpus_of, range(200)), *asking
    world = Timed(monkeypatch, *objects, features=[*FEATURES, partial(Holds, 1.0)])
    assert world.bystanders(1, 5) < 0.5
    world.delete("n7", "Node")  # Rows move under the search.
    assert world.until(lambda: world.engine.status().waiting["unschedulable"] == 2, 30) is not None
    world.apply(*map(gpus_of, range(200, 400)))
    assert world.until(lambda: world.placed.get("a") == world.placed.get("b") == "n399", 60) is not None
    assert world.longest_step < 0.3 < 1 < world.engine.status().unproductive_seconds["noisy"]


def at_its_max(size, members):
    running = [pod(f"low-{index}", namespace="noisy", on=f"n{index}", cpu=1) for index in range(size)]
    waiting = gang("big", members, priority=9, affinity=repels({"app": "big"}))
    return [quota("noisy", most={"cpu": size}), *running, *waiting]


def test_a_team_that_makes_way_within_its_max_is_set_aside_and_still_does(monkeypatch):
    world = Timed(monkeypatch, *nodes(300), *at_its_max(300, 200))
    assert world.bystanders(1, 5) < 0.1
    world.delete("low-0")
    assert world.until(lambda: world.evicted, 60) is not None
    assert len(set(world.evicted) - {"low-0"}) == len(world.evicted) == 199


def test_making_way_is_given_up_once_the_max_is_raised(monkeypatch):
    world = Timed(monkeypatch, *nodes(300), *at_its_max(300, 200))
    world.bystanders(1, 5)
    world.apply(quota("noisy", most={"cpu": 500}), *(node(f"new{index}") for index in range(200)))
    assert world.until(lambda: "big-0" in world.placed, 60) is not None
    assert world.evicted == []


def test_making_way_for_quota_alone_asks_the_guards_a_few_times_and_not_once_a_victim(monkeypatch):
    asked, assess = [], VictimJudge.assess
    monkeypatch.setattr(VictimJudge, "assess", lambda *each: asked.append(1) or assess(*each))
    world = Offline(*nodes(300, cpu=2), *at_its_max(300, 200))
    world.run()
    assert len(set(world.evicted)) == len(world.evicted) == 200
    assert len(asked) < 40
