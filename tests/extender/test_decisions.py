import numpy as np
import pytest

from predicates import Change, Reason, Rule, node_filter, node_score
from predicates.registry import DEFAULT_WEIGHTS
from predicates.rule import WrongAnnotation
from predicates.snapshot.arrays import row_list
from scheduler.core.settings import ProfileSettings
from scheduler.extender.approvals import APPROVAL_SECONDS
from scheduler.extender.decisions import UNSEEN, OutOfStep
from scheduler.extender.reservations import RESERVATION_SECONDS
from tests.builders import ZONE, claim, node, pod, replica, volume
from tests.extender.support import OfflineExtender
from tests.groups.support import GROUP, SIZE
from tests.quorum.support import QUORUM, database, example, layout, tidb_labels, zones

BY_NODE = {"berth/ha-policy": "quorum"}


def bound(member, node_name):
    return member | {"spec": member["spec"] | {"nodeName": node_name}}


def nominated(member, node_name):
    return member | {"status": {"nominatedNodeName": node_name}}


def with_rules(*objects, filters=(), scores=None):
    scores = scores or {}
    profile = ProfileSettings(
        filters=(*ProfileSettings().filters, *(rule.name for rule in filters)),
        weights={**DEFAULT_WEIGHTS, **{rule.name: weight for rule, weight in scores.items()}},
    )
    return OfflineExtender(*objects, profiles=[profile], user_rules={rule.name: rule for rule in (*filters, *scores)})


def test_kube_schedulers_own_rules_are_left_to_it():
    world, db = OfflineExtender(node("a1", zone="a", cpu=1, taints={"x": "NoSchedule"})), database(3)
    world.apply(db)
    unplaceable = {"cpu": 64, "resourceClaims": [{"name": "gpu"}]}
    assert world.passes(pod("plain", **unplaceable), ["a1", "unseen"]) == ["a1", "unseen"]
    assert world.passes(pod("member", owner=db, annotations=QUORUM, **unplaceable)) == ["a1"]


def test_a_gangs_member_passes_as_an_ordinary_pod():
    """A gang plugin of kube-scheduler's may be reading the same label."""
    member = pod("train-0", labels={GROUP: "train"}, annotations={SIZE: "3"})
    assert OfflineExtender(node("a"), member).passes(member) == ["a"]


@pytest.mark.parametrize("watched", [True, False], ids=["the watch leads", "the requests lead"])
def test_peers_that_pass_before_any_bind_shows_stay_under_the_cap(watched):
    db = database(5)
    members = [replica(db, n) for n in range(5)]
    world = OfflineExtender(*zones("ab", 2), db, *(members if watched else ()))
    passed = [world.passes(member) for member in members[:4]]
    assert sorted(passed) == [["a1", "a2"]] * 2 + [["b1", "b2"]] * 2
    last = world.filter(members[4])
    assert last.blocker == "HighAvailability"
    assert set(last.refused.values()) == {
        Reason(f"node(s) were in a {ZONE} at the quorum cap of 2 for 5 replicas (a=2 b=2)")
    }


def test_among_equal_domains_the_default_scores_choose():
    db = database(3, annotations=BY_NODE, cpu=1)
    world = OfflineExtender(*map(node, ("n1", "n2", "n3")), db, pod("x", on="n1", cpu=1), pod("y", on="n3", cpu=2))
    assert [world.passes(replica(db, n)) for n in range(3)] == [["n2"], ["n1"], ["n3"]]


def test_with_two_topology_keys_the_nodes_agree_on_both():
    split = '{"topologyKey": "pool", "pools": {"fixed": {"weight": 1}, "spot": {"weight": 1}}}'
    db = database(4, annotations=QUORUM | {"berth/split": split})
    nodes = [node(f"{z}-{pool}", zone=z, labels={"pool": pool}) for z in "abcd" for pool in ("fixed", "spot")]
    world = OfflineExtender(*nodes, db)
    passed = [name for n in range(4) for name in world.passes(replica(db, n))]
    assert (layout(passed), layout(name[2:] for name in passed)) == ([1, 1, 1, 1], [2, 2])


def test_a_narrowing_rule_narrows():
    cluster = example("tidb-cluster.yaml") | {"status": {"tidb": {"members": {"basic-tidb-0": {"node": "b1"}}}}}
    cluster["metadata"]["uid"] = "basic"
    world, tidb = OfflineExtender(*zones("abc"), cluster), pod("basic-tidb-0", labels=tidb_labels("tidb"))
    assert (world.passes(tidb), world.passes(tidb, ["a1", "c1"])) == (["b1"], ["a1", "c1"])


class TestReservation:
    @pytest.fixture(params=[True, False], ids=["watched", "unwatched"])
    def world(self, request):
        """db-0 has passed, and holds zone a."""
        db = database(3)
        self.first, self.second = replica(db, 0), replica(db, 1)
        world = OfflineExtender(*zones("ab", 2), db, *([self.first] if request.param else []))
        assert world.passes(self.first, ["a1", "a2"]) == ["a1", "a2"]
        return world

    def test_it_outlasts_an_update_that_shows_the_pod_unbound(self, world):
        world.apply(self.first)
        assert world.passes(self.second, ["a1"]) == []

    def test_the_bind_makes_it_last(self, world):
        world.apply(bound(self.first, "a2"))
        world.wait(RESERVATION_SECONDS)
        assert (world.passes(self.second, ["a1"]), world.extender.reservations.expired) == ([], 0)
        with pytest.raises(OutOfStep, match="already bound to node a2"):
            world.filter(self.first)

    def test_deletion_ends_it(self, world):
        world.apply(self.first)
        world.delete("db-0")
        assert world.passes(self.second, ["a1"]) == ["a1"]

    def test_the_pods_next_filter_replaces_it(self, world):
        assert world.passes(self.first, ["a2"]) == ["a2"]
        assert world.passes(self.first, ["b1"]) == ["b1"]
        assert world.passes(self.second) == ["a1", "a2"]

    def test_it_times_out(self, world):
        world.wait(RESERVATION_SECONDS - 1)
        assert world.passes(self.second, ["a1"]) == []
        world.wait(1)
        assert (world.passes(self.second, ["a1"]), world.extender.reservations.expired) == (["a1"], 1)


def test_a_reservation_waits_for_a_volume_to_be_provisioned():
    db = database(3)
    world = OfflineExtender(*zones("a"), db, claim("data"))
    world.passes(replica(db, 0, claims=["data"]))
    world.wait(599)
    assert world.passes(replica(db, 1)) == []


def test_a_nominee_keeps_its_domain_and_passes_on_its_node_alone():
    db = database(3)
    first = nominated(replica(db, 0), "a2")
    world = OfflineExtender(*zones("ab", 2), db, first)
    assert world.passes(replica(db, 1), ["a1"]) == []
    assert world.passes(first, ["a2"]) == ["a2"]
    world.wait(RESERVATION_SECONDS)
    assert world.passes(replica(db, 1), ["a1"]) == [], "the nomination outlives the reservation"


def test_a_filter_ahead_of_the_watch_does_not_guess():
    deployment = database(3, kind="Deployment")
    revision = database(3, "rev", kind="ReplicaSet", owner=deployment)
    world, member = OfflineExtender(), replica(revision, 0, claims=["data"])
    for missing, arrival in (
        ("ReplicaSet rev", revision),
        ("Deployment db", deployment),
        ("PersistentVolumeClaim data", claim("data", bound_to="disk")),
        ("PersistentVolume disk", volume("disk")),
        ("node a1", *zones("a")),
    ):
        with pytest.raises(OutOfStep, match=f"has not seen {missing} yet"):
            world.filter(member, ["a1", "b1"])
        world.apply(arrival)
    with pytest.raises(OutOfStep, match="node b1"):
        world.filter(member, ["a1", "b1"], patient=True)
    assert world.filter(member, ["a1", "b1"]).refused == {"b1": UNSEEN}


def test_a_wrong_annotation_is_every_nodes_reason():
    db = database(3, annotations={"berth/ha-policy": "most"})
    wrong = WrongAnnotation("annotation berth/ha-policy is 'most', but must be quorum or copies")
    assert OfflineExtender(*zones("ab"), db).filter(replica(db, 0)).refused == {"a1": wrong, "b1": wrong}


def test_an_exempt_member_passes_with_a_warning():
    db = database(3)
    disk = volume("disk", zone="a"), claim("data", bound_to="disk")
    result = OfflineExtender(*zones("ab"), db, *disk, replica(db, 0, on="a1")).filter(
        replica(db, 1, claims=["data"]), ["a1"]
    )
    assert (result.refused, len(result.warnings)) == ({}, 1)


def test_prioritize_is_the_weighted_mean_of_users_scores():
    @node_score(want=lambda pod: True)
    def likes_a(_, node):
        return 100 * (node.name == "a1")

    @node_score(want=lambda pod: True)
    def likes_all_but_c(_, node):
        return 100 * (node.name != "c1")

    world = with_rules(*zones("abc"), pod("load", on="a1", cpu=3), scores={likes_a: 4, likes_all_but_c: 1})
    assert world.prioritize(pod("p"), ["c1", "b1", "a1", "unseen"]) == {"a1": 10, "b1": 2, "c1": 0, "unseen": 0}


def test_prioritize_leaves_the_reservation_as_it_was():
    @node_score(want=lambda pod: True)
    def indifferent(_, node):
        return 50

    db = database(3)
    world, first = with_rules(*zones("a"), db, scores={indifferent: 1}), replica(db, 0)
    assert (world.passes(first), world.prioritize(first), world.passes(replica(db, 1))) == (["a1"], {"a1": 5}, [])


class TestPreempt:
    def test_nodes_that_our_rules_refuse_even_without_the_victims_are_vetoed(self):
        @node_filter(want=lambda pod: True, reason="node(s) were d1")
        def not_d1(_, node):
            return node.name != "d1"

        db = database(3)
        filler = [pod(f"on-{z}", on=f"{z}1") for z in "abcd"]
        peers = replica(db, 0, on="a1"), nominated(replica(db, 1), "b2")
        world = with_rules(*zones("abcd", 2), db, *filler, *peers, filters=[not_d1])
        assert world.preempt(replica(db, 2), **{f"{z}1": [f"on-{z}"] for z in "abcd"}, unseen=["on-a"]) == ["c1"]

    def test_a_rule_is_asked_about_the_node_without_its_victims(self):
        class Alone(Rule):
            reads = Change.NODE_PODS

            def want(self, pod, cluster):
                return True

            def filter(self, want, cluster, rows):
                shared = [bool(cluster.load.pods_on(row)) for row in row_list(rows)]
                return {Reason("node(s) were shared", preemption_may_help=True): np.array(shared, bool)}

        world = with_rules(*zones("ab"), *(pod(n, on=f"{n[0]}1") for n in ("a", "b", "b-too")), filters=[Alone])
        assert world.filter(pod("p")).refused["a1"].preemption_may_help
        assert world.preempt(pod("p"), a1=["a"], b1=["b"]) == ["a1"]

    def test_a_peer_is_no_victim(self):
        db = database(5, annotations=QUORUM | {"berth/ha-policy": "copies"})
        world = OfflineExtender(*zones("ab"), db, replica(db, 0, on="a1"), pod("other", on="b1"))
        assert world.preempt(replica(db, 1), a1=["db-0"], b1=["other"]) == ["b1"]

    def test_victims_together_leave_a_ready_majority(self):
        db = database(3)
        world = OfflineExtender(
            *zones("ab"), db, *(replica(db, n, on=f"{z}1", ready=True) for n, z in enumerate("aab"))
        )
        assert world.preempt(pod("high"), a1=["db-0", "db-1"], b1=["db-2"]) == ["b1"]

    @pytest.fixture
    def five(self):
        """Four of five members are Ready, so one may go."""
        db = database(5)
        members = [replica(db, n, on=f"{z}1", ready=n < 4) for n, z in enumerate("abcde")]
        return OfflineExtender(*zones("abcde"), db, *members, pod("first"), pod("second"))

    def test_victims_of_a_recent_answer_count_as_gone_before_the_watch_shows_it(self, five):
        first, second = five.get("first"), five.get("second")
        assert five.preempt(first, a1=["db-0"], b1=["db-1"]) == ["a1", "b1"]
        assert five.preempt(second, a1=["db-0"], c1=["db-2"]) == []
        five.apply(nominated(first, "a1"))
        assert five.preempt(second, a1=["db-0"], b1=["db-1"], c1=["db-2"]) == ["a1"]

    def test_an_answer_that_led_to_nothing_is_forgotten(self, five):
        first, second = five.get("first"), five.get("second")
        assert five.preempt(first, a1=["db-0"]) == ["a1"]
        assert five.preempt(first, b1=["db-1"]) == ["b1"]
        five.wait(APPROVAL_SECONDS)
        assert five.preempt(second, c1=["db-2"]) == ["c1"]

    def test_two_peers_do_not_make_room_in_one_domain(self):
        db = database(3)
        first, second = replica(db, 0), replica(db, 1)
        filler = [pod(f"on-{name}", on=name) for name in ("a1", "a2", "b1", "b2")]
        world = OfflineExtender(*zones("ab", 2), db, *filler, first, second)
        assert world.preempt(first, a1=["on-a1"], b1=["on-b1"]) == ["a1", "b1"]
        assert world.preempt(second, a2=["on-a2"], b2=["on-b2"]) == []
        world.apply(nominated(first, "b1"))
        assert world.preempt(second, a2=["on-a2"], b2=["on-b2"]) == ["a2"]

    def test_a_peer_does_not_take_the_domain_in_which_room_is_being_made(self):
        db = database(3)
        first = replica(db, 0)
        stranger = pod("stranger", labels={"berth/group": "other"}, annotations=QUORUM | {"berth/replicas": "3"})
        world = OfflineExtender(*zones("a", 2), db, pod("filler", on="a1"), first)
        assert world.preempt(first, a1=["filler"]) == ["a1"]
        assert world.passes(replica(db, 1), ["a2"]) == []
        assert world.passes(stranger, ["a2"]) == ["a2"]
        world.delete("db-0")
        assert world.passes(replica(db, 1), ["a2"]) == ["a2"]
