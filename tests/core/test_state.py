from predicates.kinds import NODE, POD
from scheduler.core.inputs import Relisted
from tests.builders import node, pod
from tests.offline import Offline


def uids(*objects):
    return {each["metadata"]["uid"] for each in objects}


def test_a_namesake_found_by_a_relist_is_a_new_pod():
    cluster = Offline(node("n1"), pod("web-0", on="n1", cpu=4))
    cluster.apply(recreated := pod("web-0", cpu=4))
    cluster.engine.observe(Relisted(POD, uids(recreated)))
    assert cluster.run() == {"web-0": "n1"}


def test_an_assumed_pod_never_expires_and_an_unbound_copy_is_no_evidence():
    cluster = Offline(node("n1"), pod("a", cpu=4), pod("b", cpu=4))
    assert cluster.run() == {"a": "n1"}
    cluster.apply(cluster.get("a"))
    cluster.engine.observe(Relisted(POD, uids(cluster.get("a"), cluster.get("b"))))
    assert cluster.run(after=86400) == {}


def test_a_pod_bound_elsewhere_by_someone_else_frees_the_assumed_room():
    cluster = Offline(node("n1"), pod("a", cpu=4), pod("b", cpu=4))
    cluster.run()
    cluster.apply(cluster.get("a") | {"spec": cluster.get("a")["spec"] | {"nodeName": "n2"}})
    assert cluster.run(after=0.01) == {"b": "n1"}


def test_a_pod_counts_before_its_node_arrives_and_after_it_returns():
    cluster = Offline(pod("resident", on="n1", cpu=4, schedulerName="default-scheduler"), node("n1"), node("n2", cpu=1))
    assert cluster.fits(pod("p", cpu=1)) == ["n2"]
    cluster.delete("n1", "Node")
    assert cluster.fits(pod("p", cpu=1)) == ["n2"]
    cluster.apply(node("n1"))
    assert cluster.fits(pod("p", cpu=1)) == ["n2"]


def test_a_relist_drops_nodes_that_went_but_not_their_namesakes():
    cluster = Offline(node("gone"), node("again"))
    cluster.apply(again := node("again"))
    cluster.engine.observe(Relisted(NODE, uids(again)))
    assert cluster.fits(pod("p")) == ["again"]


def test_room_that_another_scheduler_made_is_left_to_its_nominee():
    nominee = pod("theirs", cpu=4, priority=5, schedulerName="default-scheduler", status={"nominatedNodeName": "n1"})
    cluster = Offline(node("n1"), nominee, pod("p", cpu=1))
    assert cluster.run() == {}
    cluster.delete("theirs")
    assert cluster.run(after=0.01) == {"p": "n1"}
