from tests.builders import claim, node, obj, pod, storage_class, volume
from tests.offline import Offline

SELECTED = "volume.kubernetes.io/selected-node"
DYNAMIC = storage_class("dynamic", provisioner="disk.example.com")


def limit(node_name, count):
    drivers = [{"name": "disk.example.com", "nodeID": node_name, "allocatable": {"count": count}}]
    return obj("storage.k8s.io/v1", "CSINode", node_name, spec={"drivers": drivers})


def disks(*names):
    return [each for name in names for each in (volume(name), claim(name, bound_to=name))]


def reserved(cluster, name):
    return [(each.claim.name, each.volume and each.volume.name) for each in cluster.placement(name).reservations]


def test_a_waiting_claim_is_reserved_the_node_and_an_immediate_one_blocks():
    cluster = Offline(node("n1"), DYNAMIC, storage_class("now", mode="Immediate"))
    cluster.apply(claim("waits", storage_class="dynamic"), claim("eager", storage_class="now"))
    cluster.apply(pod("a", claims=["waits"]), pod("b", claims=["eager"]))
    assert cluster.run() == {"a": "n1"}
    assert reserved(cluster, "a") == [("waits", None)]
    assert "pod has unbound immediate PersistentVolumeClaims" in cluster.refusals["b"].message


def test_each_claim_gets_the_smallest_free_volume_and_a_failed_bind_frees_it():
    volumes = [
        volume(name, host="n1", size=size) for name, size in (("large", "9Gi"), ("small", "2Gi"), ("tiny", "1Mi"))
    ]
    cluster = Offline(node("n1"), node("n2"), storage_class("local"), *volumes)
    cluster.apply(*map(claim, "abc"), *(pod(name, claims=[name]) for name in "abc"))
    assert cluster.run() == {"a": "n1", "b": "n1"}
    assert (reserved(cluster, "a"), reserved(cluster, "b")) == ([("a", "small")], [("b", "large")])
    cluster.forget("a")
    assert cluster.run(after=0.01) == {"c": "n1"}
    assert reserved(cluster, "c") == [("c", "small")]


def test_pods_that_share_a_waiting_claim_follow_its_reservation():
    nodes = [node(f"n{i}") for i in range(5)]
    cluster = Offline(
        *nodes, DYNAMIC, claim("c", storage_class="dynamic"), *(pod(name, claims=["c"]) for name in "abc")
    )
    assert len(set(cluster.run().values())) == 1


def test_a_selected_node_binds_the_pod_to_it_until_the_annotation_goes():
    chosen = claim("c", storage_class="dynamic", annotations={SELECTED: "n1"})
    cluster = Offline(
        node("n1"), node("n2"), DYNAMIC, chosen, pod("full", on="n1", cpu=4), pod("p", cpu=1, claims=["c"])
    )
    assert cluster.run() == {}
    cluster.delete("n1", "Node")
    assert cluster.run(after=20) == {}
    assert "1 node(s) didn't find available persistent volumes to bind" in cluster.refusals["p"].message
    cluster.apply(chosen | {"metadata": chosen["metadata"] | {"annotations": {}}})
    assert cluster.run(after=0.01) == {"p": "n2"}


def test_a_volume_that_is_still_attached_keeps_its_slot():
    spec = {"attacher": "disk.example.com", "nodeName": "n1", "source": {"persistentVolumeName": "old"}}
    attachment = obj("storage.k8s.io/v1", "VolumeAttachment", "left", spec=spec)
    cluster = Offline(node("n1"), limit("n1", 1), *disks("old", "new"), attachment, pod("p", claims=["new"]))
    assert cluster.run() == {}
    assert "1 node(s) exceed max volume count" in cluster.refusals["p"].message
    cluster.delete("left", "VolumeAttachment")
    assert cluster.run(after=0.01) == {"p": "n1"}


def test_a_shared_volume_takes_one_slot():
    pods = pod("a", claims=["x"]), pod("b", claims=["x"]), pod("c", claims=["y"])
    assert Offline(node("n1"), limit("n1", 1), *disks("x", "y"), *pods).run() == {"a": "n1", "b": "n1"}


def test_a_driver_with_no_published_limit_has_none():
    assert len(Offline(node("n1"), *disks(*"abc"), *(pod(name, claims=[name]) for name in "abc")).run()) == 3


def test_read_write_once_pod_holds_across_nodes_and_can_be_preempted():
    cluster = Offline(node("n1"), node("n2"), volume("v"), claim("c", bound_to="v", mode="ReadWriteOncePod"))
    cluster.apply(pod("holder", claims=["c"]), pod("rival", claims=["c"]))
    assert list(cluster.run()) == ["holder"]
    assert (
        "2 node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod" in cluster.refusals["rival"].message
    )
    cluster.apply(pod("urgent", claims=["c"], priority=9))
    cluster.run()
    assert cluster.evicted == ["holder"]


def test_the_message_follows_a_claim_as_it_comes_binds_and_is_replaced():
    cluster = Offline(node("a", zone="a"), node("b", zone="b"), volume("in-a", zone="a"), volume("in-b", zone="b"))
    cluster.apply(pod("p", claims=["c"], cpu=99))
    cluster.run()
    assert 'persistentvolumeclaim "c" not found' in cluster.refusals["p"].message
    unbound = claim("c", storage_class="")
    cluster.apply(unbound)
    cluster.run(after=10)
    assert "unbound immediate" in cluster.refusals["p"].message
    assert cluster.fits(pod("q", claims=["c"])) == []
    bound = claim("c", bound_to="in-a")
    bound["metadata"]["uid"] = unbound["metadata"]["uid"]
    cluster.apply(bound)
    assert cluster.fits(pod("q", claims=["c"])) == ["a"]
    cluster.apply(claim("c", bound_to="in-b"))
    assert cluster.fits(pod("q", claims=["c"])) == ["b"]
