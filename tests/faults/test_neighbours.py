"""One namespace's writes hang or fail, and another's pods are bound all the same."""

import pytest

from scheduler.sandbox import wait_until
from tests.builders import node, obj, pod
from tests.live import Service, wait_bound, wait_pending


@pytest.mark.parametrize("fault", ["hang", "deny"])
def test_a_namespace_whose_writes_go_wrong_holds_up_no_other(box, proxy, fault):
    slow = f"{box.namespace}-slow"
    box.api.create_all([obj("v1", "Namespace", slow), node("n1", pods=999)])
    wait_until(lambda: box.api.find("ServiceAccount", "default", slow), "the namespace's account")
    rules = [proxy.when(method, f"/namespaces/{slow}/pods/") for method in ("POST", "PATCH")]
    binds, _ = [rule.hang() if fault == "hang" else rule.answer(403) for rule in rules]
    box.api.create_all(pod(f"p{index}", namespace=slow, cpu=9 if index < 20 else None) for index in range(80))
    box.api.create(pod("first"))
    berth = Service(box, "--kube-api-qps=100", kubeconfig=box.kubeconfig_for(url=proxy.url))
    wait_bound(box, "first")
    wait_until(lambda: berth.metric("berth_limited", namespace=slow, work="binds"), "its binds to be limited")
    berth.wait_for_log(f"Limiting the binds of namespace {slow}")
    box.api.create_all([pod("bystander"), pod("too-big", cpu=9)])
    wait_bound(box, "bystander")
    wait_pending(box, "too-big", "Insufficient cpu")
    assert binds.hits
    if fault == "hang":  # None has timed out yet, so the others did not wait for that.
        assert berth.metric("scheduler_schedule_attempts_total", result="error") == 0
        assert berth.metric("berth_binds_in_flight") >= 25
