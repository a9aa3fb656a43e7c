"""The nodes that join for a gang are held for it. As a rule, a node has 4 CPUs and a pod asks for 3."""

from functools import partial

import pytest

from predicates.model.meta import format_time
from scheduler.core.features import FEATURES
from scheduler.core.holds.feature import Holds
from scheduler.daemon.autoscaling.domains import PATIENCE_SECONDS
from scheduler.daemon.autoscaling.new_nodes import Joins, NewNodeHolds
from tests.autoscalers.support import IN_ONE_ZONE
from tests.autoscalers.test_needs import Cluster, gang
from tests.builders import HOSTNAME, node, pod
from tests.devices import builders as dra
from tests.quotas import support as quotas
from tests.quotas.support import jobs, model_node, quota

HELD = "new node(s) were held for gang default/train"


class Growing(Cluster):
    """Refusals are written to the pods' conditions, and the holds follow the placeholders, as in the daemon."""

    def __init__(self, *objects, hold_after=900):
        super().__init__(features=(*FEATURES, partial(Holds, hold_after)) if hold_after else FEATURES)
        self.is_synced = False
        joins = self.engine.add(partial(Joins, lambda: self.is_synced))
        self.holds = self.engine.add(partial(NewNodeHolds, self.engine, joins))
        self.apply(*objects)
        self.is_synced = True
        self.add()

    def add(self, *objects, after=5):
        """Add these, let time pass, and return the pods that start."""
        stamp = {"creationTimestamp": format_time(self.now)}
        self.apply(*(each | {"metadata": each["metadata"] | stamp} for each in objects))
        placed = self.run() | self.run(after=after)
        for name in placed:
            self.confirm(name)
        for name, refusal in self.refusals.items():
            if ("Pod", name) in self._objects:
                self.say(name, refusal.reason)
        self.holds.follow(each for request in self.requests() for each in request.placeholders or ())
        return placed

    def say(self, name, reason):
        condition = {"type": "PodScheduled", "status": "False", "reason": reason}
        self.apply(self.get(name) | {"status": {"conditions": [condition]}})


def lone(name="lone", **fields):
    return pod(name, **{"cpu": 3} | fields)


@pytest.mark.parametrize("annotations", [{}, IN_ONE_ZONE], ids=["it asks for itself", "placeholders ask"])
@pytest.mark.parametrize("is_older", [True, False], ids=["an older pod", "a younger pod"])
def test_a_gang_gets_the_nodes_that_join_one_by_one(annotations, is_older):
    units = [[lone()], gang(3, annotations)]
    cluster = Growing(*units[not is_older], *units[is_older])
    assert [cluster.add(node(f"n{index}", zone="a")) for index in range(2)] == [{}, {}]
    assert HELD in cluster.refusals["lone"].message
    assert sorted(cluster.add(node("n2", zone="a"))) == ["train-0", "train-1", "train-2"]
    assert cluster.add(node("n3", zone="a")) == {"lone": "n3"}


@pytest.mark.parametrize(("least", "first"), [(24, "vision"), (16, "speech")], ids=["guaranteed", "it borrows"])
def test_under_a_shared_max_no_node_is_bought_in_vain(least, first):
    tree = [
        quota("research", 32, 32, on="h100"),
        quota("vision", least, 24, on="h100", parent="research"),
        quota("speech", 8, 32, on="h100", parent="research"),
    ]
    cluster = Growing(node("cpu"), *tree, *quotas.gang("vision", 3, 8), *jobs("speech", 4, 8))
    started = [name.partition("-")[0] for index in range(4) for name in cluster.add(model_node(f"h100-{index}"))]
    assert (started[0], sorted(started), cluster.evicted) == (first, ["speech", "vision", "vision", "vision"], [])


def test_a_node_is_held_once_it_is_ready():
    cluster = Growing(*gang(2, {}), lone())
    assert cluster.add(node("n", taints={"node.kubernetes.io/not-ready": "NoSchedule"})) == {}
    assert cluster.add(node("n")) == {}


def test_a_node_is_held_once_its_devices_have_come():
    claims = [dra.claim(name, dra.option(1)) for name in ("train-0", "train-1", "lone")]
    members = [
        gang(2, {}, cpu=0, resourceClaims=[{"name": "gpu", "resourceClaimName": f"train-{index}"}])[index]
        for index in range(2)
    ]
    cluster = Growing(dra.device_class(), *claims, *members, dra.pod("lone"))
    assert cluster.add(node("a")) | cluster.add(dra.device_slice("a", dra.gpus(1))) == {}
    assert sorted(cluster.add(node("b"), dra.device_slice("b", dra.gpus(1)))) == ["train-0", "train-1"]


@pytest.mark.parametrize(
    ("annotations", "joins", "fields"),
    [
        pytest.param({}, node("new", cpu=2), {"cpu": 1}, id="no member fits there"),
        pytest.param(IN_ONE_ZONE, node("new", zone="b"), {}, id="the gang asks for another zone"),
        pytest.param({"berth/topology-required": HOSTNAME}, node("new"), {}, id="the gang needs a larger node"),
        pytest.param({}, node("new"), {"priority": 1}, id="the pod outranks the gang"),
    ],
)
def test_another_pod_gets_a_new_node_if(annotations, joins, fields):
    cluster = Growing(node("full", zone="a", cpu=0), *gang(3, annotations), lone(**fields))
    assert cluster.add(joins) == {"lone": "new"}


def test_no_node_is_held_for_a_launcher_that_has_room_already():
    launcher, workers = gang(3, {}, cpu=1)[0], gang(3, {}, cpu=8)[1:]
    assert Growing(node("old", cpu=1), launcher, *workers, lone()).add(node("new")) == {"lone": "new"}


def test_a_node_that_was_there_before_the_gang_is_not_held():
    cluster = Growing(node("listed"))
    cluster.add(node("joined"))
    cluster.add(*gang(3, {}))
    assert len(cluster.add(lone("one"), lone("two"))) == 2


def test_a_gang_that_lacks_a_member_holds_nothing():
    assert Growing(*gang(3, {}, count=2), lone()).add(node("new")) == {"lone": "new"}


def test_nothing_is_held_with_holds_off():
    assert Growing(*gang(3, {}), lone(), hold_after=0).add(node("new")) == {"lone": "new"}


@pytest.mark.parametrize(
    "end",
    [
        pytest.param(lambda cluster: cluster.add(after=PATIENCE_SECONDS), id="the other nodes never come"),
        pytest.param(lambda cluster: [cluster.delete(f"train-{index}") for index in range(3)], id="it is deleted"),
        pytest.param(lambda cluster: [cluster.say(f"train-{i}", "OverQuota") for i in range(3)], id="it stops asking"),
        pytest.param(lambda cluster: cluster.holds.end(), id="the autoscaler has gone"),
    ],
)
def test_the_hold_ends(end):
    cluster = Growing(*gang(3, {}), lone())
    assert cluster.add(node("new")) == {}
    end(cluster)
    cluster.run(after=1)
    assert [each.name for each in cluster.state.pods_on("new")] == ["lone"]


def test_two_gangs_start_in_turn_and_each_holds_its_own_zone():
    def in_zone(name, zone):
        return gang(2, {}, name=name, nodeSelector={"topology.kubernetes.io/zone": zone})

    cluster = Growing(*in_zone("first", "a"), *in_zone("second", "a"), *in_zone("other", "b"), lone())
    started = [cluster.add(node(f"{zone}{index}", zone=zone)) for index, zone in enumerate("abaaba")]
    assert [{name.partition("-")[0] for name in each} for each in started] == [
        set(),
        set(),
        {"first"},
        set(),
        {"other"},
        {"second"},
    ]
