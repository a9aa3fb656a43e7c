from collections import Counter
from datetime import datetime

from scheduler.sandbox import Sandbox, wait_until
from tests.builders import claim, node, obj, storage_class, volume
from tests.groups.support import GROUP, SIZE, member, members
from tests.live import Service, install_crd, placements, wait_bound, wait_pending
from tests.quorum.support import example


def test_two_gangs_of_four_with_room_for_six(box):
    box.api.create_all([node("n1", cpu=3), node("n2", cpu=3)])
    Service(box)
    box.api.create_all([each for pair in zip(members("a", 4), members("b", 4), strict=True) for each in pair])
    wait_until(lambda: len(placements(box)) >= 4, "one gang to start")
    (first,) = {name[0] for name in placements(box)}
    second = "b" if first == "a" else "a"
    for index in range(4):
        wait_pending(box, f"{second}-{index}", f"gang {second} needs 4 members: 4 exist and 2 fit.")
    assert len(placements(box)) == 4
    for index in range(2):
        box.api.delete("Pod", f"{first}-{index}")
    for index in range(4):
        wait_bound(box, f"{second}-{index}")


def test_pod_group_kinds_that_are_installed_after_the_start(box):
    box.api.create(node("n1"))
    Service(box)
    volcano = member("b", 0)
    volcano["metadata"] |= {"labels": {}, "annotations": {"scheduling.k8s.io/group-name": "b"}}
    box.api.create_all([member("a", 0), volcano])
    for name, group, version in (("a", "scheduling.x-k8s.io", "v1alpha1"), ("b", "scheduling.volcano.sh", "v1beta1")):
        wait_pending(box, f"{name}-0", "its size is unknown")
        install_crd(box, group, version, "PodGroup")
        path = f"/apis/{group}/{version}/namespaces/{box.namespace}/podgroups"
        box.api.request("POST", path, obj(f"{group}/{version}", "PodGroup", name, spec={"minMember": 1}))
    assert (wait_bound(box, "a-0"), wait_bound(box, "b-0")) == ("n1", "n1")


def test_no_member_is_bound_until_every_volume_is(box):
    box.api.create_all([node("n1"), storage_class("slow", provisioner="disk.example.com")])
    box.api.create(claim("data", storage_class="slow"))
    Service(box)
    box.api.create_all([member("a", 0, 2), member("a", 1, 2, claims=["data"])])
    selected = "volume.kubernetes.io/selected-node"
    wait_until(lambda: selected in box.api.get("PersistentVolumeClaim", "data")["metadata"].get("annotations", {}))
    box.api.create(member("later", 0, 1))
    wait_bound(box, "later-0")
    assert placements(box).keys() == {"later-0"}
    reference = {
        key: box.api.get("PersistentVolumeClaim", "data")["metadata"][key] for key in ("namespace", "name", "uid")
    }
    box.api.create(volume("made", host="n1", storage_class="slow", claimRef=reference) | {"status": None})
    assert (wait_bound(box, "a-0"), wait_bound(box, "a-1")) == ("n1", "n1")


def test_an_indexed_job_of_a_thousand_is_placed_under_one_unbroken_lease():
    job = example("gang-job.yaml")
    job["spec"] |= {"completions": 1000, "parallelism": 1000}
    job["spec"]["template"]["metadata"]["annotations"][SIZE] = "1000"
    # No kubelet: marking each pod Running would take longer than all the rest.
    with Sandbox(controllers=True) as box:
        box.api.create_all(node(f"n{index}", cpu=50) for index in range(20))
        timing = {"lease-duration": "8s", "renew-deadline": "6s", "retry-period": "500ms"}
        berth = Service(box, *(f"--leader-elect-{name}={value}" for name, value in timing.items()))
        leases = [wait_until(lambda: box.api.find("Lease", "berth"), "the Lease")["spec"]]
        box.api.create(job)

        def is_placed():
            berth.process.check_running()
            leases.append(box.api.get("Lease", "berth")["spec"])
            return berth.metric("scheduler_schedule_attempts_total", result="scheduled") >= 1000

        wait_until(is_placed, "the gang to be bound", timeout=240, interval=0.3)
        assert Counter(placements(box, labels=f"{GROUP}=training").values()) == {f"n{i}": 50 for i in range(20)}
    assert len({(lease["holderIdentity"], lease["acquireTime"]) for lease in leases}) == 1
    assert datetime.fromisoformat(leases[-1]["renewTime"]) > datetime.fromisoformat(leases[0]["renewTime"])


def test_a_split_holds_under_the_real_controllers(box):
    def settled(replicas):
        def pools():
            pods = box.api.list("Pod", labels="app=web")
            images = {pod["spec"]["containers"][0]["image"] for pod in pods}
            is_ready = all(p["status"]["phase"] == "Running" and "deletionTimestamp" not in p["metadata"] for p in pods)
            done = len(pods) == replicas and is_ready and images == {image}
            return done and Counter(pod["spec"]["nodeName"] for pod in pods)

        return wait_until(pools, f"{replicas} replicas of {image}", timeout=90, interval=0.2)

    def scale(replicas):
        box.api.patch("Deployment", "web", {"spec": {"replicas": replicas}}, subresource="scale")
        return settled(replicas)

    box.api.create_all(node(pool, labels={"pool": pool}) for pool in ("fixed", "spot"))
    Service(box)
    image = box.api.create(example("split-deployment.yaml"))["spec"]["template"]["spec"]["containers"][0]["image"]
    assert settled(12) == {"fixed": 3, "spot": 9}
    image = "nginx:1.28"
    update = {"spec": {"template": {"spec": {"containers": [{"name": "web", "image": image}]}}}}
    box.api.patch("Deployment", "web", update, style="strategic")
    assert settled(12) == {"fixed": 3, "spot": 9}
    assert scale(4) == {"fixed": 1, "spot": 3}
    assert scale(12) == {"fixed": 3, "spot": 9}
    box.api.create(member("filler", 0, 1, cpu="3100m", nodeSelector={"pool": "spot"}))
    wait_bound(box, "filler-0")
    assert scale(16) == {"fixed": 7, "spot": 9}
