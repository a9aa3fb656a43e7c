import sys

import pytest

from scheduler.sandbox import HOLD_TERMINATING, Api, ApiError, Sandbox, stand_in_node, wait_until

CONTAINERS = [{"name": "app", "image": "app"}]


def pod(name, node=None, **metadata):
    return {"kind": "Pod", "metadata": {"name": name, **metadata}, "spec": {"nodeName": node, "containers": CONTAINERS}}


def deployment(name, replicas):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": {"containers": CONTAINERS}}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return {"kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def readiness(box, name):
    conditions = box.api.get("Pod", name)["status"].get("conditions", [])
    return next((condition["status"] for condition in conditions if condition["type"] == "Ready"), None)


def test_a_deployment_becomes_available_under_kube_scheduler(box):
    box.api.create(stand_in_node("n1"))
    box.start_kube_scheduler()
    box.api.create(deployment("web", 3))
    wait_until(lambda: box.api.get("Deployment", "web")["status"].get("availableReplicas") == 3)
    assert [(p["spec"]["nodeName"], "startTime" in p["status"]) for p in box.api.list("Pod")] == [("n1", True)] * 3


def test_an_annotation_holds_a_deletion_back(box):
    box.api.create(pod("p", "n1", annotations={HOLD_TERMINATING: "true"}))
    wait_until(lambda: readiness(box, "p") == "True")

    box.api.delete("Pod", "p")
    box.api.create(pod("later", "n1"))
    wait_until(lambda: readiness(box, "later"))  # The kubelet works in order, so it has seen the deletion.
    assert "deletionTimestamp" in box.api.get("Pod", "p")["metadata"]
    box.api.patch("Pod", "p", {"metadata": {"annotations": {HOLD_TERMINATING: None}}})
    wait_until(lambda: box.api.find("Pod", "p") is None)


def test_a_service_account_may_do_only_what_rbac_grants(box):
    account = Api(box.url, box.ca_file, box.service_account_token("default"))
    try:
        with pytest.raises(ApiError, match=f"system:serviceaccount:{box.namespace}:default") as refusal:
            account.list("Node")
    finally:
        account.close()
    assert refusal.value.status == 403


def test_reset_leaves_nothing_of_the_last_user(box):
    before = box.namespace
    box.api.create_all(stand_in_node(f"n{index}") for index in range(20))
    box.api.create(deployment("web", 5))
    box.api.create(pod("stuck", "n1", namespace="default", finalizers=["example.com/keep"]))
    box.api.create({"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 10})
    sleeper = box.spawn([sys.executable, "-c", "import time; time.sleep(60)"])
    box.reset()
    assert box.namespace != before
    assert sleeper.poll() is not None
    assert box.api.list("Node") == box.api.list("Pod", "") == box.api.list("Deployment", "") == []
    assert box.api.find("PriorityClass", "high") is None
    assert box.api.find("ClusterRole", "system:kube-scheduler")


def test_objects_survive_a_restart_and_a_save(tmp_path):
    with Sandbox(kubelet=True) as first:
        first.api.create(stand_in_node("n1", cpu=7))
        first.kill_api_server()
        with pytest.raises(ApiError):
            first.api.list("Node")
        first.start_api_server()
        first.api.create(pod("p", "n1"))
        wait_until(lambda: readiness(first, "p") == "True")
        first.save(tmp_path / "state")
    with Sandbox(state=tmp_path / "state") as second:
        assert second.api.get("Node", "n1")["status"]["allocatable"]["cpu"] == "7"
        assert readiness(second, "p") == "True"


def test_the_kubelet_ignores_a_scheduler_py_in_the_current_folder(tmp_path, monkeypatch):
    (tmp_path / "scheduler.py").write_text("raise SystemExit('not Berth')")
    monkeypatch.chdir(tmp_path)
    with Sandbox(kubelet=True) as box:
        box.api.create(pod("p", "n1"))
        assert wait_until(lambda: readiness(box, "p")) == "True"
