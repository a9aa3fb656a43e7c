"""A gang's trials and messages cost in proportion to its size. Work is counted, not timed."""

import pytest

from predicates import Change, Rule
from scheduler.core.actions import Bind, Refuse
from tests.builders import node, pod
from tests.devices import builders as dra
from tests.groups.support import fillers, member, members
from tests.offline import Offline, due_actions, with_rule


class Meter:
    """Runs the engine as the daemon does, and counts its work."""

    def __init__(self, world):
        self.world, self.refusals, self.bound = world, 0, 0

    def run(self, after):
        world = self.world
        world.now += after
        for action in due_actions(world.engine, world.now):
            self.refusals += isinstance(action, Refuse)
            self.bound += len(action.placements) if isinstance(action, Bind) else 0

    @property
    def moves(self):
        return self.world.queue.arrivals.total()


@pytest.mark.parametrize(("size", "cpu", "bound"), [(400, 400, 400), (10, 5, 0)], ids=["short of members", "no room"])
@pytest.mark.parametrize("gap", [0.002, 0.045])
def test_work_stays_in_proportion_while_members_arrive(size, cpu, bound, gap):
    meter = Meter(Offline(node("n1", cpu=cpu, pods=500)))
    for each in members("a", size, 400):
        meter.world.apply(each)
        meter.run(gap)
    assert meter.bound == bound
    assert meter.refusals <= 2 * 400
    assert meter.moves <= 30 * 400  # Looking at every member on each arrival would be 200 * 400.


def test_a_large_gang_on_a_busy_cluster_is_tried_and_told_seldom():
    meter = Meter(Offline(node("n1", cpu=100, pods=500), *members("a", 200)))
    for turn in range(200):
        meter.world.apply(pod(f"busy-{turn}", on="n1", cpu=1 + turn % 7))
        meter.run(0.01)
        meter.world.delete(f"busy-{turn}")
        meter.run(0.01)
    assert meter.refusals == 200
    assert meter.moves <= 10 * 200
    meter.world.apply(node("n2", cpu=100))
    meter.run(1)
    assert meter.bound == 200


def test_work_stays_in_proportion_while_a_large_gangs_victims_leave():
    asked = []

    class Counting(Rule):
        reads = Change.NODE_PODS

        def want(self, pod, cluster):
            return True

        def filter(self, want, cluster, rows):
            asked.append(rows)
            return {}

    world = with_rule(Counting, *(node(f"n{index}", cpu=1) for index in range(60)), *members("a", 60, priority=9))
    world.apply(*(filler for index in range(60) for filler in fillers(1, f"n{index}")))
    world.run()
    for victim in world.evicted[30:]:
        world.delete(victim)
    asked.clear()
    assert world.run(after=1) == {}
    assert len(asked) <= 5 * 60


def new(pod):
    """Created as the test's clock starts."""
    pod["metadata"]["creationTimestamp"] = "1970-01-01T00:16:40Z"
    return pod


@pytest.mark.parametrize("comes", [True, False])
def test_a_gang_is_not_refused_while_its_controller_creates_it(comes):
    world = Offline(node("n1"))
    for index in range(2):
        world.apply(new(member("a", index, 3)))
        assert (world.run(after=0.5), world.refusals) == ({}, {})
    if comes:
        world.apply(new(member("a", 2, 3)))
        assert len(world.run()) == 3
    else:
        world.run(after=2)
        assert [each.message for each in world.refusals.values()] == ["gang a needs 3 members: 2 exist."] * 2


@pytest.mark.parametrize("comes", [True, False])
def test_a_gang_is_not_refused_while_its_claims_are_created(comes):
    waiting = new(member("a", 0, 1, resourceClaims=dra.from_template("t")))
    world = Offline(node("n1"), dra.device_class(), dra.device_slice("n1", dra.gpus(1)), waiting)
    assert (world.run(), world.refusals) == ({}, {})
    if comes:
        claim = dra.claim("c", dra.option())
        owner = {
            "apiVersion": "v1",
            "kind": "Pod",
            "name": "a-0",
            "uid": waiting["metadata"]["uid"],
            "controller": True,
        }
        claim["metadata"]["ownerReferences"] = [owner]
        world.apply(claim, waiting | {"status": {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": "c"}]}})
        assert world.run(after=0.1) == {"a-0": "n1"}
    else:
        world.run(after=3)
        assert "ResourceClaim not created yet" in world.refusals["a-0"].message


def test_a_new_gang_that_lacks_room_is_told_at_once():
    world = Offline(node("n1", cpu=1), *map(new, members("a", 2)))
    world.run()
    assert "2 exist and 1 fit" in world.refusals["a-0"].message


def test_a_member_that_replaces_the_only_waiting_one_does_not_keep_the_engine_busy():
    world = Offline(node("n1", cpu=2), member("a", 0, 3, on="n1"), member("a", 1, 3))
    assert world.run() == {}
    world.delete("a-1")
    world.apply(member("a", 2, 3))
    assert world.run() == {}
    assert world.refusals["a-2"].message == "gang a needs 3 members: 2 exist."
