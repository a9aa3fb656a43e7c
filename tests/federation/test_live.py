"""The worked examples, on real control planes. The slower cases are in the `slow_` files."""

import re
import time

from scheduler.sandbox import wait_until
from tests.builders import node, obj
from tests.federation.support import MANUAL, SLOW_START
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
    scaled = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "auto"}
    b.api.create(
        obj("autoscaling/v2", "HorizontalPodAutoscaler", "cpu", spec={"scaleTargetRef": scaled, "maxReplicas": 5})
    )
    for name in ("one", "two"):  # Each would fit in A alone.
        fleet.deploy(name, cpu=40)
        fleet.prefer(name, 2, {"A": {"weight": 9}, "B": {"weight": 1}})
    berth = fleet.start()

    fleet.wait("moves", (4, 0, 5), (5, 0, 4))
    fleet.wait("bare", (2, 2, 2), kind="ReplicaSet")
    assert {fleet.wait(name, (2, 0, 0), (0, 2, 0)) for name in ("one", "two")} == {(2, 0, 0), (0, 2, 0)}
    fleet.wait_note(a, "auto", "NotFederated", "the HorizontalPodAutoscaler cpu also scales it in B")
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
    time.sleep(1)  # For the last Events and counts.
    writes = fleet.writes()
    time.sleep(3)
    assert fleet.writes() == writes > 0
    assert berth.metric("berth_federation_scales_total", cause="drift") >= 2
    assert berth.metric("berth_federation_scales_total", cause="error") == 0
    served = {sample.name for sample in samples(berth.get("/metrics")[1]) if not sample.name.startswith("process_")}
    assert served == set(re.findall(r"`((?:berth|leader)_\w+)", MANUAL))
    assert (berth.get("/readyz")[0], "forbidden" in berth.process.log()) == (200, False)
    assert berth.process.stop() == 0
    assert not c.api.get("Lease", "berth-federate")["spec"].get("holderIdentity")
