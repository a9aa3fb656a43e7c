from scheduler.sandbox import wait_until
from tests.builders import claim, node, pod, storage_class, volume, workload
from tests.live import Service, placements, wait_bound, wait_pending

SELECTED = "volume.kubernetes.io/selected-node"


def disk(name, host, **fields):
    """Without a status, which is the volume controller's to set."""
    return {key: value for key, value in volume(name, host=host, **fields).items() if key != "status"}


def selected_node(box, name):
    return box.api.get("PersistentVolumeClaim", name)["metadata"].get("annotations", {}).get(SELECTED)


def provision(box, name):
    """What a CSI provisioner does once the claim names a node."""
    host = wait_until(lambda: selected_node(box, name), "the selected node")
    uid = box.api.get("PersistentVolumeClaim", name)["metadata"]["uid"]
    reference = {"namespace": box.namespace, "name": name, "uid": uid}
    box.api.create(disk(f"for-{name}", host, storage_class="dynamic", claimRef=reference))
    return host


def test_a_stateful_set_lands_on_local_disks_and_stays_with_them(box):
    box.api.create_all(
        [*map(node, ("n1", "n2", "n3", "n4")), storage_class("local"), disk("d1", "n1"), disk("d2", "n2")]
    )
    Service(box)
    template = {"metadata": {"name": "data"}, "spec": claim("data")["spec"]}
    box.api.create(workload("StatefulSet", "db", 2, spec={"volumeClaimTemplates": [template]}))
    homes = {name: wait_bound(box, name) for name in ("db-0", "db-1")}
    assert sorted(homes.values()) == ["n1", "n2"]
    for name, home in homes.items():
        assert box.api.get("PersistentVolumeClaim", f"data-{name}")["spec"]["volumeName"] == f"d{home[1]}"

    first = box.api.get("Pod", "db-0")["metadata"]["uid"]
    box.api.delete("Pod", "db-0")
    wait_until(lambda: (box.api.find("Pod", "db-0") or {}).get("metadata", {}).get("uid", first) != first, "a new db-0")
    assert wait_bound(box, "db-0") == homes["db-0"]
    assert "nominatedNodeName" not in box.api.get("Pod", "db-0")["status"]  # Its claim was bound already.

    box.api.patch("StatefulSet", "db", {"spec": {"replicas": 3}})
    wait_pending(box, "db-2", "4 node(s) didn't find available persistent volumes to bind")
    box.api.create(disk("d4", "n4"))
    assert wait_bound(box, "db-2") == "n4"


def test_a_pod_waits_for_its_provisioner_and_holds_up_nobody(box):
    box.api.create_all([node("n1"), node("n2"), storage_class("dynamic", provisioner="disk.example.com")])
    Service(box)
    box.api.create_all([claim("c", storage_class="dynamic"), pod("p", claims=["c"])])
    chosen = wait_until(lambda: selected_node(box, "c"), "the selected node")
    assert box.api.get("Pod", "p")["status"]["nominatedNodeName"] == chosen
    box.api.create(pod("other"))
    wait_bound(box, "other")
    assert "p" not in placements(box)

    # A provisioner that fails removes the annotation, and the pod is scheduled afresh.
    box.api.patch("PersistentVolumeClaim", "c", {"metadata": {"annotations": {SELECTED: None}}})
    assert wait_pending(box, "p", 'provisioning failed for PVC "c"')["reason"] == "SchedulerError"
    assert provision(box, "c") == wait_bound(box, "p")


def test_the_wait_ends_when_the_selected_node_is_deleted(box):
    box.api.create_all([node("n1"), node("n2"), storage_class("dynamic", provisioner="disk.example.com")])
    berth = Service(box)
    box.api.create_all([claim("c", storage_class="dynamic"), pod("p", claims=["c"])])
    chosen = wait_until(lambda: selected_node(box, "c"), "the selected node")
    box.api.delete("Node", chosen)
    berth.wait_for_log(f'node "{chosen}" was deleted')
    wait_pending(box, "p", "1 node(s) didn't find available persistent volumes to bind")
    assert "nominatedNodeName" not in box.api.get("Pod", "p")["status"]
