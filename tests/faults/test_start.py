"""Starting without an API server or without permission, and what a replica says while it cannot see."""

from scheduler.sandbox import wait_until
from tests import builders as build
from tests.faults.replicas import BINDS
from tests.live import Service, berth, grant, wait_bound

_REVIEWS = "/selfsubjectaccessreviews"


def test_a_missing_permission_is_named_at_start(box):
    token = grant(
        box,
        "almost",
        [
            {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch", "patch", "update", "delete"]},
            {"apiGroups": ["*"], "resources": ["events", "leases"], "verbs": ["create"]},
        ],
    )
    result = berth("run", "--kubeconfig", box.kubeconfig_for(token=token), "--listen-address=127.0.0.1:0")
    assert (result.returncode, result.stderr.splitlines()[-1]) == (
        1,
        "berth: missing permission to create pods/binding",
    )
    assert box.api.find("Lease", "berth") is None


def test_a_replica_waits_for_the_api_server_and_decides_nothing_on_a_stale_view(box, proxy):
    box.api.create(build.node("n1"))
    down = proxy.when().cut()
    service = Service(box, kubeconfig=proxy.kubeconfig, wait=False)
    service.wait_for_log(r"(?s)(Cannot reach the API server, trying again.*){2}")
    assert (service.get("/livez")[0], service.get("/readyz")[0]) == (200, 503)

    # A server that is starting denies everything until it has read its roles, and is not ready meanwhile.
    starting = [proxy.when("GET", "/readyz").answer(500), proxy.when("POST", _REVIEWS).answer(403)]
    down.remove()
    service.wait_for_log("The API server is not ready, so asking again")
    for rule in reversed(starting):
        rule.remove()
    box.api.create(build.pod("first"))
    wait_bound(box, "first")

    blind = proxy.when("GET", "/nodes").answer(503)
    wait_until(lambda: proxy.cut_watches("/nodes"), "the watch of nodes")
    wait_until(lambda: service.get("/readyz") == (503, "not in step with the API server: nodes"), "/readyz to fail")
    box.api.patch("Node", "n1", {"spec": {"unschedulable": True}})
    box.api.create(build.node("n2"))
    box.api.create(build.pod("second"))
    wait_until(lambda: service.metric("scheduler_pending_pods", queue="active") == 1, "the pod to be seen")
    assert (service.metric("berth_view_stale"), service.get("/livez")[0], len(proxy.seen("POST", BINDS))) == (1, 200, 1)

    blind.remove()
    assert wait_bound(box, "second") == "n2"
    assert service.get("/readyz") == (200, "ok")
