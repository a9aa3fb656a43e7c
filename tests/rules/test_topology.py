from collections import Counter

import pytest

from predicates.model.selectors import parse_selector_text
from scheduler.core.settings import ProfileSettings
from tests.builders import HOSTNAME, REQUIRED, ZONE, attracts, container, node, pod, repels, spread
from tests.offline import Offline

WEB = {"app": "web"}


def web(name, constraint=None, **fields):
    return pod(name, **({"labels": WEB, "topologySpreadConstraints": [constraint or spread(WEB)]} | fields))


def test_spread_skips_terminating_pods_and_other_namespaces():
    cluster = Offline(node("a", zone="a"), node("b", zone="b", cordoned=True), web("x", on="a"))
    cluster.apply(web("leaving", on="b", terminating=True), web("stranger", on="b", namespace="other"))
    assert cluster.fits(web("p")) == []
    cluster.apply(web("staying", on="b"))
    assert cluster.fits(web("p")) == ["a"]


@pytest.mark.parametrize(("policy", "placed"), [({}, 2), ({"nodeTaintsPolicy": "Honor"}, 4)])
def test_a_tainted_node_is_an_empty_domain_by_default(policy, placed):
    replicas = [web(f"p{i}", spread(WEB, HOSTNAME, **policy)) for i in range(4)]
    cluster = Offline(node("master", taints={"master": "NoSchedule"}), node("n1"), node("n2"), *replicas)
    assert len(cluster.run()) == placed


@pytest.mark.parametrize("selector", [WEB, WEB | {"hash": "new"}], ids=["left to us", "merged already"])
def test_match_label_keys_leave_out_the_old_revision(selector):
    old = [pod(f"old{i}", on="n1", labels=WEB | {"hash": "old"}) for i in range(2)]
    constraint = spread(selector, HOSTNAME, matchLabelKeys=["hash", "absent"])
    new = [web(f"new{i}", constraint, labels=WEB | {"hash": "new"}) for i in range(2)]
    assert sorted(Offline(node("n1"), node("n2"), *old, *new).run().values()) == ["n1", "n2"]


def test_too_few_domains_make_the_minimum_zero():
    cluster = Offline(node("a", zone="a"), node("b", zone="b"), web("x", on="a"), web("y", on="b"))
    assert cluster.fits(web("p", spread(WEB, minDomains=3))) == []
    assert cluster.fits(web("p", spread(WEB, minDomains=2))) == ["a", "b"]


@pytest.mark.parametrize(("selector", "fits"), [({}, ["b"]), (None, ["a", "b"])], ids=["empty", "absent"])
def test_an_empty_selector_counts_every_pod_and_an_absent_one_none(selector, fits):
    cluster = Offline(node("a", zone="a"), node("b", zone="b"), web("x", on="a"), web("y", on="a"))
    assert cluster.fits(web("p", spread(WEB) | {"labelSelector": selector})) == fits


def test_a_resident_repels_a_pod_with_no_terms_of_its_own():
    affinity = repels(WEB)
    affinity["podAntiAffinity"][REQUIRED] += repels({"app": "other"})["podAntiAffinity"][REQUIRED]
    cluster = Offline(node("n1"), node("n2"), pod("x", on="n1", affinity=affinity, schedulerName="default-scheduler"))
    assert (cluster.fits(pod("p", labels=WEB)), cluster.fits(pod("p"))) == (["n2"], ["n1", "n2"])


def test_the_first_of_a_self_affine_group_starts_where_the_rest_can_follow():
    cluster = Offline(node("n1", zone="a"), node("n2"), node("n3", zone="b"))
    assert cluster.fits(pod("stranger", affinity=attracts(WEB, ZONE))) == []
    cluster.apply(*(pod(f"p{i}", labels=WEB, affinity=attracts(WEB, ZONE)) for i in range(3)))
    assert list(cluster.run().values()) in (["n1"] * 3, ["n3"] * 3)


def test_an_assumed_pod_repels_before_its_bind_is_seen():
    cluster = Offline(node("n1"), *(pod(name, labels=WEB, affinity=repels(WEB)) for name in "ab"))
    assert cluster.run() == {"a": "n1"}


def port(address="", protocol="TCP", number=80):
    return {"containerPort": 80, "hostPort": number, "hostIP": address, "protocol": protocol}


@pytest.mark.parametrize(
    ("one", "other", "conflict"),
    [
        (port("10.0.0.1"), port("10.0.0.2"), False),
        (port("10.0.0.1"), port("10.0.0.1"), True),
        (port("10.0.0.1"), port(protocol="UDP"), False),
        (port("10.0.0.1"), port("0.0.0.0"), True),
        (port("10.0.0.1"), port(), True),
        (port(number=0), port(number=0), False),
    ],
)
def test_host_ports_in_either_order(one, other, conflict):
    for held, wanted in ((one, other), (other, one)):
        cluster = Offline(node("n1"), pod("x", on="n1", containers=[container(ports=[held])]))
        assert cluster.fits(pod("p", containers=[container(ports=[wanted])])) == ([] if conflict else ["n1"])


@pytest.mark.parametrize(("policy", "placed"), [({"restartPolicy": "Always"}, 1), ({}, 2)], ids=["sidecar", "plain"])
def test_only_a_sidecars_port_counts_among_init_containers(policy, placed):
    pods = [pod(name, initContainers=[container("init", ports=[port()], **policy)]) for name in "ab"]
    assert len(Offline(node("n1"), *pods).run()) == placed


def test_a_pool_limits_where_pods_go_but_not_which_are_counted():
    nodes = [node(f"{zone}-{pool}", zone=zone, labels={"pool": pool}) for zone in "ab" for pool in ("db", "other")]
    cluster = Offline(*nodes, web("x", on="a-other"), pool=parse_selector_text("pool=db"))
    assert cluster.fits(web("p")) == ["b-db"]
    assert cluster.fits(pod("p", affinity=attracts(WEB, ZONE))) == ["a-db"]


def test_a_profile_adds_affinity_and_default_constraints():
    zoned = {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "Exists"}]}]}}
    default = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    args = {
        "NodeAffinity": {"addedAffinity": zoned},
        "PodTopologySpread": {"defaultingType": "List", "defaultConstraints": [default]},
    }
    service = {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": "web", "uid": "s"},
        "spec": {"selector": WEB},
    }
    nodes = node("big", zone="a", cpu=99), node("small", zone="b", cpu=2), node("nowhere")
    cluster = Offline(
        *nodes, service, *(pod(f"p{i}", cpu=1, labels=WEB) for i in range(6)), profiles=[ProfileSettings(args=args)]
    )
    assert Counter(cluster.run().values()) == {"big": 3, "small": 2}
    assert "1 node(s) didn't match scheduler-enforced node affinity" in cluster.refusals["p5"].message
