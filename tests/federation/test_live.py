"""The worked examples, on real control planes. The slower cases are in the `slow_` files."""

import base64
import gzip
import json
import re
import time

from scheduler.core.holds.messages import HOLDING
from scheduler.sandbox import wait_until
from scheduler.sandbox.fleet import write_kubeconfig
from tests import live
from tests.builders import CONFIG_HEADER, node, obj, pod, priority_class
from tests.federation.support import MANUAL, ROOT, SLOW_START, autoscaler, kill_nodes, revive_nodes, start_autoscaling
from tests.live import samples


def test_plans_follow_room_and_preferences_and_then_nothing_is_written(fleet):
    a, b, c = fleet.a, fleet.b, fleet.c
    for box in (a, c):
        box.api.create(node("fast", labels={"disk": "fast"}))
    fast = {"nodeSelector": {"disk": "fast"}}
    fleet.deploy("moves", spec=SLOW_START, **fast)
    fleet.prefer("moves", 9, rebalance=True)
    fleet.deploy("stays", (5, 0, 4), **fast)
    fleet.prefer("stays", 9)
    fleet.deploy("bare", kind="ReplicaSet")
    fleet.prefer("bare", 6, targetKind="FederatedReplicaSet")
    fleet.deploy("auto", (1, 1, 1))
    fleet.prefer("auto", 9)
    b.api.create(autoscaler("auto", 5, owner=b.api.create(obj("v1", "ConfigMap", "operator"))))
    for name in ("one", "two"):  # Each would fit in A alone.
        fleet.deploy(name, cpu=40)
        fleet.prefer(name, 2, {"A": {"weight": 9}, "B": {"weight": 1}})
    berth = fleet.start()

    fleet.wait("moves", (4, 0, 5), (5, 0, 4))
    fleet.wait("bare", (2, 2, 2), kind="ReplicaSet")
    assert {fleet.wait(name, (2, 0, 0), (0, 2, 0)) for name in ("one", "two")} == {(2, 0, 0), (0, 2, 0)}
    fleet.wait_note(a, "auto", "NotFederated", "the ConfigMap operator controls its HorizontalPodAutoscaler in B")
    with fleet.keeping("moves", 9):
        b.api.create(node("fast", labels={"disk": "fast"}))
        fleet.wait("moves", (3, 3, 3))
    fleet.wait_note(b, "moves", "Scaled", "from 0 to 3, because there is room now")
    assert (fleet.replicas("stays"), fleet.replicas("auto")) == ((5, 0, 4), (1, 1, 1))

    (fleet.folder / "stays.yaml").write_text("spec: {totalReplicas: many}")
    berth.wait_for_log("stays.yaml: spec.totalReplicas: must be a number.*stays in force")
    for box, replicas in ((b, 3), (a, 1)):
        box.api.patch("Deployment", "stays", {"spec": {"replicas": replicas}})
        fleet.wait("stays", (5, 0, 4))
    fleet.wait_note(a, "stays", "Scaled", "from 1 to 5, because something else had scaled it")

    wait_until(lambda: berth.metric("berth_federation_workloads", state="settled") == 5, "all to settle")
    time.sleep(4)  # For the last Events and counts.
    writes = fleet.writes()
    time.sleep(3)
    assert fleet.writes() == writes > 0
    assert berth.metric("berth_federation_scales_total", cause="drift") >= 2
    assert berth.metric("berth_federation_scales_total", cause="error") == 0
    served = {sample.name for sample in samples(berth.get("/metrics")[1]) if not sample.name.startswith("process_")}
    assert served == set(re.findall(r"`((?:berth|leader)_\w+)", MANUAL))
    monitoring = "".join(each.read_text() for each in (ROOT / "deploy/chart/monitoring").glob("federation-*"))
    assert served == set(re.findall(r"\b(?:berth|leader)_\w+", monitoring))
    assert (berth.get("/readyz")[0], "forbidden" in berth.process.log()) == (200, False)
    assert berth.process.stop() == 0
    assert not c.api.get("Lease", "berth-federate")["spec"].get("holderIdentity")


def test_unready_replicas_are_made_up_and_taken_back_unless_they_fail_everywhere(fleet):
    fleet.deploy("web", (5, 5, 5))
    fleet.prefer("web", 15)
    berth = fleet.start("--failover-after=3s", "--recover-after=1s")
    fleet.wait("web", (5, 5, 5))
    kill_nodes(fleet.a, "web")
    counts = fleet.wait("web", (5, 7, 8), (5, 8, 7), ready=False)
    fleet.wait_note(fleet.b, "web", "Scaled", "because replicas stay unready in A")
    fleet.wait_note(fleet.a, "web", "ReplicasUnready", "do not become Ready in A; A has 0 available of 5")
    wait_until(lambda: fleet.figures("web") == [(5, 0), (counts[1],) * 2, (counts[2],) * 2], "15 to be available")
    assert berth.metric("berth_federation_workloads", state="unready") == 1
    with fleet.keeping("web", 15):
        revive_nodes(fleet.a)
        fleet.wait("web", (5, 5, 5))

    for box in fleet.boxes.values():
        box.pause_kubelet()
    fleet.deploy("broken")
    fleet.prefer("broken", 6)
    for box in fleet.boxes.values():
        fleet.wait_note(box, "broken", "ReplicasUnready", "do not become Ready in A, B, C")
    time.sleep(1)
    assert fleet.figures("broken") == [(2, 0)] * 3


def test_a_cluster_that_loses_its_nodes_and_pods_at_once_gets_its_share_back(fleet):
    a = fleet.a
    fleet.deploy("web")
    fleet.prefer("web", 9)
    berth = fleet.start("--failover-after=4s", "--recover-after=1s")
    fleet.wait("web", (3, 3, 3))
    wait_until(lambda: berth.metric("berth_federation_workloads", state="settled") == 1, "it to settle")
    taint = {"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}
    a.api.patch("Node", "n1", {"spec": {"taints": [taint]}})
    for each in a.api.list("Pod", labels="app=web"):
        a.api.delete("Pod", each["metadata"]["name"], grace_seconds=0)
    fleet.wait("web", (3, 4, 5), (3, 5, 4), ready=False)
    revive_nodes(a)
    fleet.wait("web", (3, 3, 3))
    assert "web in A from 3" not in berth.process.log()


def test_the_total_is_dealt_over_autoscalers_minimums_and_their_replicas_are_left_alone(fleet):
    a, b = fleet.a, fleet.b
    fleet.deploy("web", (0, 10, 1))
    for box, maximum in ((a, 7), (b, 20)):
        start_autoscaling(box)
        box.api.create(autoscaler("web", maximum))
    fleet.prefer("web", 9)
    berth = fleet.start("--failover-after=1s", "--recover-after=1s")
    fleet.wait("web", (3, 10, 3))
    wait_until(lambda: fleet.minimums("web") == (3, 3, None), "the minimums to be the shares")
    fleet.wait_note(b, "web", "Scaled", "from 1 to 3 by the minReplicas of web")

    fleet.down.add("B")
    b.kill_api_server()
    fleet.wait("web", (7, None, 9))
    assert fleet.minimums("web") == (7, None, None)
    b.start_api_server()
    fleet.down.clear()
    wait_until(lambda: fleet.minimums("web") == (3, 3, None), "the minimums to fall again")
    assert fleet.wait("web", (7, 10, 3))  # It is for A's autoscaler to remove the others.
    assert "web in B from 10" not in berth.process.log()


def test_plan_counts_the_ready_replicas_that_a_raised_minimum_keeps(fleet):
    fleet.deploy("web", (5, 5, 5))
    for box in fleet.boxes.values():
        box.api.create(autoscaler("web", 10, 3))
    fleet.prefer("web", 9, {"B": {"weight": 1}, "C": {"weight": 1}}, rebalance=True)
    wait_until(lambda: fleet.figures("web") == [(5, 5)] * 3, "15 to be available")
    kubeconfig = write_kubeconfig(fleet.folder.parent / "admin", fleet.boxes, None)
    contexts = [f"--context={name}" for name in fleet.boxes]
    done = live.berth("plan", "-f", fleet.folder / "web.yaml", "--kubeconfig", kubeconfig, *contexts, "--apply")
    assert fleet.minimums("web") in ((1, 4, 5), (1, 5, 4)), done.stderr


def test_with_failover_it_does_not_make_the_first_member_its_home(fleet):
    flags = ["-f", fleet.folder, "--kubeconfig", fleet.kubeconfig, "--context=A", "--context=B", "--failover-after=5m"]
    done = live.berth("federate", *flags, "--listen-address=127.0.0.1:0")
    assert done.returncode == 2
    assert "--failover-after needs --home-context: the home would be A" in done.stderr
    assert not fleet.a.api.find("Lease", "berth-federate")


def test_capacity_includes_preemption_and_what_fits_nowhere_waits(fleet):
    a, b = fleet.a, fleet.b
    a.api.create(priority_class("placeholder", -10))
    placeholders = [pod(f"spare-{index}", on="n1", cpu=25, priorityClassName="placeholder") for index in range(4)]
    a.api.create_all(placeholders)
    fleet.deploy("web", cpu=20)
    fleet.prefer("web", 9)
    fleet.deploy("huge", (5, 0, 1), nodeSelector={"size": "huge"})
    fleet.prefer("huge", 6)
    berth = fleet.start("--unschedulable-after=2s")
    fleet.wait("web", (3, 3, 3))
    # Three must go. kube-scheduler chooses them, and on a busy machine it may take the fourth too.
    assert sum(a.api.find("Pod", each["metadata"]["name"]) is not None for each in placeholders) <= 1

    fleet.wait("huge", (2, 2, 2), ready=False)
    fleet.wait_note(a, "huge", "ReplicasUnplaced", "6 wait for room as pending pods")
    wait_until(lambda: berth.metric("berth_federation_workloads", state="short") == 1, "it to be short")
    assert [each["status"]["conditions"][0]["reason"] for each in b.api.list("Pod", labels="app=huge")] == [
        "Unschedulable"
    ] * 2
    b.api.create(node("huge", labels={"size": "huge"}))
    fleet.wait("huge", (0, 6, 0))


def test_a_rule_that_fails_fills_no_cluster_and_a_held_pod_has_no_room(fleet, tmp_path):
    b = fleet.b
    fleet.deploy("web", annotations={"example.com/min-driver": "latest"})
    fleet.prefer("web", 6)
    fleet.deploy("held", (0, 1, 0), cpu=60)
    wait_until(lambda: fleet.figures("held")[1] == (1, 1), "B to be too full for another")
    b.end_spawned()  # Its scheduler, for the test writes what Berth would under a hold.
    b.api.patch("Deployment", "held", {"spec": {"replicas": 2}})
    (pending,) = wait_until(lambda: b.api.list("Pod", labels="app=held", fields="spec.nodeName="), "a second pod")
    refusal = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": f"No room. {HOLDING}"}
    status = {"nominatedNodeName": "n1", "conditions": [refusal]}
    b.api.patch("Pod", pending["metadata"]["name"], {"status": status}, subresource="status")
    fleet.prefer("held", 2)
    config = tmp_path / "config.json"
    config.write_text(
        json.dumps(CONFIG_HEADER | {"profiles": [{"plugins": {"multiPoint": {"enabled": [{"name": "MinDriver"}]}}}]})
    )
    fleet.start("--config", config, "--plugins-dir", ROOT / "examples/rules")

    fleet.wait("web", (2, 2, 2), ready=False)
    fleet.wait_note(fleet.a, "web", "CapacityUnknown", "MinDriver")
    assert not fleet.notes(fleet.a, "web", "ReplicasUnplaced")
    fleet.wait("held", (1, 1, 0), (0, 1, 1))


def test_it_carries_on_from_the_state_that_0_2_0_saved(fleet):
    """That state has B failed over, and A running all 9 of a plan of 5 and 4."""
    text = (ROOT / "tests/interface/stored/federation-0.2.0.json").read_text()
    state = json.loads(text.replace('"a"', '"A"').replace('"b"', '"B"').replace("default", fleet.a.namespace))
    for part in ("preferences", "workloads"):
        (entry,) = state[part].values()
        entry["preference"]["rebalance"] = False
    packed = base64.b64encode(gzip.compress(json.dumps(state).encode())).decode()
    fleet.c.api.create(obj("v1", "ConfigMap", "berth-federate", binaryData={"state.json.gz": packed}))
    fleet.deploy("web", (9, 1, 0))  # With no state, this would become 8, 1, 0.
    fleet.prefer("web", 9)
    fleet.start("--recover-after=1s")
    fleet.wait("web", (5, 4, 0))
