"""The image runs as the chart's pod under a real kubelet, which admits every pod that it binds."""

from pathlib import Path

import psutil
import pytest

from predicates.model.quantity import parse_millis, parse_whole
from scheduler.sandbox import Sandbox, wait_until
from tests import builders as build
from tests.deploy.support import CHART, ROOT, helm
from tests.groups.support import members
from tests.live import log_tail, wait_pending
from tests.node.real_node import BERTH_IMAGE, MAX_PODS, NODE, SHELL_IMAGE, container_log, start_node

HOME = "berth"
WIDGET, WIDGETS = "example.com/widget", 4
PATIENCE = 120


def chart_values():
    repository, tag = BERTH_IMAGE.split(":")
    return {
        "image": {"repository": repository, "tag": tag, "pullPolicy": "Never"},
        "replicas": 0,
        "profiles": [{"schedulerName": "berth", "plugins": {"multiPoint": {"enabled": [{"name": "MinDriver"}]}}}],
        "rules": {"files": {"min_driver.py": (ROOT / "examples/rules/min_driver.py").read_text()}},
    }


def install(box):
    """The chart as it is, but for the network: pods have none of their own here, and Services lead nowhere."""
    box.api.create({"kind": "Namespace", "metadata": {"name": HOME}})
    authority = {"ca.crt": box.ca_file.read_text()}
    box.api.create(build.obj("v1", "ConfigMap", "kube-root-ca.crt", namespace=HOME, data=authority))
    done = helm("install", "berth", CHART, f"--namespace={HOME}", values=chart_values(), kubeconfig=box.kubeconfig)
    assert done.returncode == 0, done.stderr
    server = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(box.port)}
    container = {"name": "berth", "env": [{"name": name, "value": value} for name, value in server.items()]}
    spec = {"replicas": 1, "template": {"spec": {"hostNetwork": True, "containers": [container]}}}
    box.api.patch("Deployment", "berth", {"spec": spec}, HOME, style="strategic")


def is_ready(pod):
    return any((each["type"], each["status"]) == ("Ready", "True") for each in pod["status"].get("conditions", ()))


def leader(box):
    def leading():
        pods = box.api.list("Pod", HOME)
        return len(pods) == 1 and is_ready(pods[0]) and "Scheduling pods" in container_log(pods[0]) and pods[0]

    return wait_until(leading, "Berth's pod to be Ready and to lead", timeout=PATIENCE, interval=0.2)


@pytest.fixture(scope="module")
def cluster():
    with Sandbox(controllers=True) as box:
        try:
            box.start_kube_scheduler()
            install(box)
            start_node(box)
            widgets = {"capacity": {WIDGET: str(WIDGETS)}}
            box.api.patch("Node", NODE, {"status": widgets}, subresource="status")
            box.api.create(build.priority_class("urgent", 1000))
            leader(box)
            wait_until(lambda: WIDGET in allocatable(box), "the kubelet to count its widgets", timeout=PATIENCE)
            yield box
        finally:
            print(*map(log_tail, box.end_spawned()), sep="\n")


@pytest.fixture
def box(cluster):
    yield cluster
    print(*(container_log(each)[-4000:] for each in cluster.api.list("Pod", HOME)))
    cluster.api.request("DELETE", cluster.api.path("Pod"), {"gracePeriodSeconds": 1})
    wait_until(lambda: not cluster.api.list("Pod"), "the kubelet to stop the pods", timeout=PATIENCE)


def allocatable(box):
    return box.api.get("Node", NODE)["status"]["allocatable"]


def room(box):
    """What Berth's own pod leaves: millicores, and bytes of memory."""
    has, used = allocatable(box), leader(box)["spec"]["containers"][0]["resources"]["requests"]
    return parse_millis(has["cpu"]) - parse_millis(used["cpu"]), parse_whole(has["memory"]) - parse_whole(
        used["memory"]
    )


def shell(name="app", *, widgets=0, seconds=None, **requests):
    """Its process ignores SIGTERM, so it keeps its room for the whole grace period."""
    container = build.container(name, image=SHELL_IMAGE, imagePullPolicy="Never", **requests)
    if widgets:
        container["resources"]["limits"] = {WIDGET: str(widgets)}
    return container | ({} if seconds is None else {"command": ["/busybox", "sleep", str(seconds)]})


def spec(*containers, **fields):
    plain = {"automountServiceAccountToken": False, "terminationGracePeriodSeconds": 3, "restartPolicy": "Never"}
    return {"containers": list(containers), **plain, **fields}


def pod(name, *containers, **fields):
    return build.pod(name, **spec(*containers, **fields))


def wait_phase(box, pods, phase="Running"):
    names = {each["metadata"]["name"] for each in pods}

    def reached():
        statuses = {each["metadata"]["name"]: each["status"] for each in box.api.list("Pod")}
        assert [statuses[name] for name in names if statuses[name]["phase"] == "Failed"] == []
        return all(statuses[name]["phase"] == phase for name in names)

    wait_until(reached, f"{sorted(names)} to be {phase}", timeout=PATIENCE, interval=0.2)


def run(box, *pods, phase="Running"):
    wait_phase(box, box.api.create_all(pods), phase)


def check_full(box, resource, container):
    """Berth refuses one more, and so does the kubelet when it is given that pod with no scheduler."""
    box.api.create(pod("asked", container))
    wait_pending(box, "asked", "Too many pods" if resource == "pods" else f"Insufficient {resource}")
    box.api.delete("Pod", "asked")
    box.api.create(pod("forced", container, on=NODE))
    refusal = wait_until(lambda: box.api.get("Pod", "forced")["status"].get("reason"), "a refusal", timeout=PATIENCE)
    assert refusal == f"OutOf{resource}"
    box.api.purge(box.api.get("Pod", "forced"))


def test_the_pod_is_confined_and_runs_the_charts_rules(box):
    (process,) = (each for each in psutil.process_iter() if each.name() == "berth")
    assert process.uids().effective == 65532
    status = Path(f"/proc/{process.pid}/status").read_text()
    assert {"CapEff:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"} <= set(status.splitlines())
    mounts = (line.split() for line in Path(f"/proc/{process.pid}/mounts").read_text().splitlines())
    assert [options[:2] for _, path, _, options, *_ in mounts if path == "/"] == ["ro"]
    box.api.create(pod("picky", shell(), annotations={"example.com/min-driver": "1"}))
    wait_pending(box, "picky", "too old a GPU driver")


def test_a_node_filled_exactly_admits_every_pod(box):
    cpu, memory = room(box)
    box.api.create(
        build.obj("node.k8s.io/v1", "RuntimeClass", "heavy", handler="runc", overhead={"podFixed": {"cpu": "30m"}})
    )
    sidecar, setup = shell("sidecar", cpu="20m", restartPolicy="Always"), shell("setup", cpu="100m", seconds=0)
    run(
        box,
        pod("sidecar-first", shell(cpu="10m"), initContainers=[sidecar, setup]),  # 120m
        pod("sidecar-last", shell(cpu="10m"), initContainers=[setup, sidecar]),  # 100m
        pod("overhead", shell(cpu="10m"), runtimeClassName="heavy"),  # 40m
        pod("two", shell("a", cpu="15m", memory="1.5Mi", widgets=1), shell("b", cpu="25m", memory="1M")),  # 40m
        pod("rest", shell(cpu=f"{cpu - 300}m", memory=memory - 3 * 2**19 - 10**6, widgets=WIDGETS - 1)),
    )
    check_full(box, "cpu", shell(cpu="1m"))
    check_full(box, "memory", shell(memory=1))
    check_full(box, WIDGET, shell(widgets=1))
    run(box, *(pod(f"small-{number}", shell()) for number in range(MAX_PODS - 6)))
    check_full(box, "pods", shell())


def test_each_pod_of_a_backlog_takes_the_room_of_one_that_has_just_ended(box):
    half = shell(cpu=f"{room(box)[0] // 2}m", widgets=WIDGETS // 2, seconds=0)
    run(box, *(pod(f"job-{number}", half) for number in range(8)), phase="Succeeded")


@pytest.mark.parametrize("size", [1, 2], ids=["a pod", "a gang"])
def test_a_preemptor_is_admitted_once_its_victims_have_stopped(box, size):
    cpu = room(box)[0]
    shares = [cpu // 4] * 3 + [cpu - cpu // 4 * 3]
    run(box, *(pod(f"victim-{number}", shell(cpu=f"{share}m", widgets=1)) for number, share in enumerate(shares)))
    urgent = spec(shell(cpu=f"{cpu // 4 * 2 // size}m", widgets=2 // size), priorityClassName="urgent")
    run(box, *(members("urgent", size, cpu=None, **urgent) if size > 1 else [build.pod("urgent", **urgent)]))
    staying = [each for each in box.api.list("Pod") if "deletionTimestamp" not in each["metadata"]]
    assert [each["status"]["phase"] for each in staying] == ["Running"] * (2 + size)
    check_full(box, WIDGET, shell(widgets=1))


def test_a_deleted_pod_releases_the_lease_and_its_successor_binds(box):
    old = leader(box)
    assert old["status"]["containerStatuses"][0]["restartCount"] == 0
    assert "forbidden" not in container_log(old)
    since = old["metadata"]["resourceVersion"]
    box.api.delete("Pod", old["metadata"]["name"], HOME)
    events = box.api.watch("Pod", HOME, fields=f"metadata.name={old['metadata']['name']}", since=since)
    last = next(each for event, each in events if event == "DELETED")
    assert last["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 0
    changes = box.api.watch("Lease", HOME, fields="metadata.name=berth", since=since)
    assert any(not lease["spec"].get("holderIdentity") for _, lease in changes)
    leader(box)
    run(box, pod("after", shell()))
