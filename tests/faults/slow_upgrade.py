"""A rolling upgrade from the last release, and the way back. It needs the repository's history."""

import json
import subprocess
import sys
from functools import partial
from random import Random

import pytest

from scheduler import __version__
from scheduler.sandbox import wait_until
from scheduler.sandbox.fleet import sandboxes
from tests import builders as build
from tests.deploy.support import CHART, ROOT, helm
from tests.faults.backlog import CPUS, ZONES
from tests.faults.catalogue import strike
from tests.faults.replicas import PATIENT_LEASE, Deployment, check_log
from tests.federation.support import SLOW_START, Fleet
from tests.groups.support import GROUP, members
from tests.holds.test_live import ENDS, explained, nominations
from tests.live import BERTH, Service, berth, install_crd, placements, wait_pending
from tests.quotas.support import containers, gpu_node, quota

RELEASE, COMMIT = "0.2.0", "664e6f6"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    subprocess.run(f"git archive {COMMIT} | tar -x -C {folder}", shell=True, cwd=ROOT, check=True)
    return folder


@pytest.fixture(scope="module")
def released(source):
    pins = (source / "requirements-dev.txt").read_text().splitlines()
    present = {line.partition("==")[0] for line in (ROOT / "requirements-dev.txt").read_text().splitlines()}
    if dropped := [pin for pin in pins if pin.partition("==")[0] not in present]:
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", f"--target={source}"]
        subprocess.run([*pip, *dropped], check=True)
    program = ["env", f"PYTHONPATH={source}", sys.executable, "-P", "-m", "scheduler"]
    assert subprocess.check_output([*program, "--version"], text=True) == f"berth {RELEASE}\n"
    return program


def hand_over(old, new):
    new.wait_for_log("Standing by")
    assert old.process.stop(60) == 0
    new.wait_for_log("Became the leader")


def test_each_replica_is_replaced_in_mid_backlog_and_then_put_back(box, released):
    def is_new(replica):
        return list(replica.process.args[: len(released)]) != released

    box.api.create_all(build.node(name, cpu=CPUS, zone=zone) for name, zone in ZONES.items())
    handovers = []
    with Deployment(box, *PATIENT_LEASE, "--kube-api-qps=100", program=released) as deployment:
        for seed, program in enumerate((BERTH, BERTH, released, released)):
            leader, standby = deployment.roles()
            handovers.append((is_new(leader), is_new(standby)))
            leader.program = program
            strike("sigterm", box, deployment, Random(seed))
        assert deployment.lost_leases == 0
    assert handovers == [(False, False), (False, True), (True, True), (True, False)]


def test_a_hold_keeps_its_nodes_and_its_gang_starts(box, released):
    box.api.create_all(build.node(f"n{index}") for index in range(4))
    box.api.create_all(build.pod(f"job-{index}", cpu=2, on=f"n{index // 2}", **ENDS) for index in range(8))
    box.api.create_all(members("train", 3, cpu=4))
    old = Service(box, *PATIENT_LEASE, "--hold-after=1s", program=released)
    held = wait_until(lambda: len(found := nominations(box)) == 3 and found, "the hold to be published")
    assert explained(box, "train-0").startswith(f"Held for gang {box.namespace}/train: n")
    jobs = sorted(name for name, node in placements(box).items() if node in held.values())
    box.api.delete("Pod", jobs.pop(), grace_seconds=0)
    box.api.create(build.pod("kept-out", cpu=2))
    wait_pending(box, "kept-out", "held for gang")

    hand_over(old, new := Service(box, *PATIENT_LEASE, "--hold-after=1s"))
    box.api.create(build.pod("also-kept-out", cpu=2))
    wait_pending(box, "also-kept-out", "held for gang")
    assert (nominations(box), new.metric("berth_held_nodes")) == (held, 3)
    for name in jobs:
        box.api.delete("Pod", name, grace_seconds=0)
    wait_until(lambda: len(placements(box, labels=GROUP)) == 3, "the gang to start")
    assert set(placements(box, labels=GROUP).values()) == set(held.values())
    assert not {"kept-out", "also-kept-out"} & placements(box).keys()
    check_log(new.process)


def test_a_quota_means_the_same_before_and_after(box, released):
    def queue():
        done = berth("queues", "-o=json", "--kubeconfig", box.kubeconfig)
        (found,) = json.loads(done.stdout)["queues"]
        return found["weight"], found["minRuntimeSeconds"], found["problem"]

    def used():
        return box.api.get("ElasticQuota", box.namespace).get("status", {}).get("used")

    install_crd(box, "scheduling.x-k8s.io", "v1alpha1", "ElasticQuota", subresources={"status": {}})
    box.api.create_all([gpu_node("n1"), quota(box.namespace, 1, 2, weight=2.5, min_runtime="10m")])
    old = Service(box, *PATIENT_LEASE, "--queues", program=released)
    box.api.create_all(build.pod(f"job-{index}", containers=containers(1)) for index in range(3))
    wait_until(lambda: (used() or {}).get("nvidia.com/gpu") == "2", "the quota to be used up")
    running = placements(box)
    assert queue() == (2.5, 600, None)

    hand_over(old, Service(box, *PATIENT_LEASE, "--queues"))
    box.api.create(build.pod("late", containers=containers(1)))
    assert wait_pending(box, "late")["reason"] == "OverQuota"
    assert (placements(box), used()["nvidia.com/gpu"], queue()) == (running, "2", (2.5, 600, None))


def test_a_failover_stands_until_its_cluster_is_back(released, tmp_path, monkeypatch):
    with sandboxes("ABC") as boxes:
        fleet = Fleet(boxes, tmp_path)
        fleet.deploy("web", spec=SLOW_START)
        fleet.prefer("web", 12)
        with monkeypatch.context() as patch:
            patch.setattr("tests.federation.support.Service", partial(Service, program=released))
            old = fleet.start("--failover-after=1s", "--recover-after=1s")
        fleet.wait("web", (4, 4, 4))
        fleet.down.add("B")
        fleet.b.kill_api_server()
        fleet.wait("web", (6, None, 6))

        # It would not itself fail B over within the hour, so only the stored state can tell it that this was done.
        hand_over(old, new := fleet.start("--failover-after=1h", "--recover-after=1s"))
        fleet.prefer("web", 14)
        fleet.wait("web", (7, None, 7))
        fleet.b.start_api_server()
        fleet.down.clear()
        with fleet.keeping("web", 14):
            fleet.wait("web", (5, 4, 5), (5, 5, 4), (4, 5, 5))
        check_log(new.process)


def test_helm_upgrades_a_release_with_its_values_and_rolls_it_back(box, source):
    def run(*arguments):
        done = helm(*arguments, f"--namespace={box.namespace}", kubeconfig=box.kubeconfig)
        assert done.returncode == 0, done.stderr
        (container,) = box.api.get("Deployment", "berth")["spec"]["template"]["spec"]["containers"]
        return container["image"], [flag for flag in container["args"] if flag.startswith("--hold-after")]

    values = f"--values={source}/examples/shared-gpu-pool-values.yaml", "--set=image.repository=mine,holdAfter=5m"
    assert run("install", "berth", source / "deploy/chart", *values) == (f"mine:{RELEASE}", ["--hold-after=5m"])
    assert run("upgrade", "berth", CHART, "--reset-then-reuse-values") == (f"mine:{__version__}", ["--hold-after=5m"])
    assert run("rollback", "berth") == (f"mine:{RELEASE}", ["--hold-after=5m"])
