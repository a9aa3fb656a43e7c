from scheduler.sandbox import wait_until
from tests.builders import node, pod, workload
from tests.live import Service, placements, wait_bound, wait_pending


def events(box, name):
    return [each for each in box.api.list("Event") if each["involvedObject"]["name"] == name]


def test_a_deployment_is_one_class_and_each_pod_gets_its_event(box):
    box.api.create_all([node("n1"), node("n2")])
    berth = Service(box)
    box.api.create(pod("theirs", schedulerName="default-scheduler"))
    box.api.create(pod("gated", schedulingGates=[{"name": "example.com/wait"}]))
    box.api.create(workload("Deployment", "web", 6, cpu="100m"))
    wait_until(lambda: berth.metric("scheduler_schedule_attempts_total", result="scheduled") == 6, "six binds")
    assert berth.metric("berth_equivalence_cache_misses_total") == 1
    assert berth.metric("berth_equivalence_cache_hits_total") == 5
    assert berth.metric("scheduler_pending_pods", queue="gated") == 1
    bound = placements(box)
    assert set(bound.values()) == {"n1", "n2"}
    assert all(name.startswith("web-") for name in bound)
    for name, node_name in bound.items():
        (event,) = wait_until(lambda name=name: events(box, name), "the event")
        assert (event["type"], event["reason"], event["action"]) == ("Normal", "Scheduled", "Binding")
        assert event["message"] == f"Successfully assigned {box.namespace}/{name} to {node_name}"
    assert [berth.get(path) for path in ("/healthz", "/livez", "/readyz")] == [(200, "ok")] * 3
    assert berth.process.stop() == 0
    assert box.api.get("Lease", "berth")["spec"]["holderIdentity"] == ""


def test_a_pending_pod_says_why_as_autoscalers_expect_and_is_placed_when_a_node_comes(box):
    box.api.create(node("n1", cpu=1))
    Service(box, "--leader-elect=false", "--scheduler-name=berth", "--scheduler-name", "second")
    box.api.create(pod("p", cpu=2, schedulerName="second"))
    message = (
        "0/1 nodes are available: 1 Insufficient cpu. "
        "preemption: 0/1 nodes are available: 1 Preemption is not helpful for scheduling."
    )
    condition = wait_pending(box, "p")
    assert (condition["reason"], condition["message"]) == ("Unschedulable", message)
    assert "nominatedNodeName" not in box.api.get("Pod", "p")["status"]
    (event,) = wait_until(lambda: events(box, "p"), "the event")
    assert (event["type"], event["reason"], event["message"]) == ("Warning", "FailedScheduling", message)
    box.api.patch("Pod", "p", {"metadata": {"labels": {"try": "again"}}})
    wait_until(lambda: events(box, "p")[0].get("series", {}).get("count") == 2, "the repeat to become a series")
    box.api.create(node("n2"))
    assert wait_bound(box, "p") == "n2"
    assert box.api.list("Lease") == []


def test_the_old_lock_flags_work_and_warn(box):
    berth = Service(box, "--lock-object-name=old-name", f"--lock-object-namespace={box.namespace}")
    berth.wait_for_log("--lock-object-name is deprecated: use --leader-elect-resource-name")
    lease = wait_until(lambda: box.api.find("Lease", "old-name"), "the Lease")
    assert lease["spec"]["leaseDurationSeconds"] == 15
