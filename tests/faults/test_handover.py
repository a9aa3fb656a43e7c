import math
import signal

from scheduler.sandbox import wait_until
from tests import builders as build
from tests.faults.replicas import BINDS, POD_LIST, SHORT_LEASE, Deployment, last_words, lease_holder
from tests.live import Service, placements, wait_bound, wait_pending


def test_a_leader_frozen_past_its_lease_writes_nothing_when_it_wakes(box):
    box.api.create(build.node("n1"))
    with Deployment(box, *SHORT_LEASE) as deployment:
        leader, standby = deployment.roles()
        box.api.create(build.pod("first"))
        wait_bound(box, "first")  # So the leader has caught up, and has nothing else to do before it binds.
        wait_until(lambda: len(leader.proxy.seen("POST", "/events")) == 2, "the leader to be idle")
        leader.process.send_signal(signal.SIGSTOP)
        held = standby.proxy.when("POST", BINDS).hold()
        box.api.create_all(build.pod(f"p{n}") for n in range(20))
        wait_until(lambda: len(held.hits) == 20, "the standby to take over")
        successor, known = lease_holder(box), len(leader.proxy.requests)

        leader.process.send_signal(signal.SIGCONT)
        assert leader.process.wait(30) == 1
        assert [r.path for r in leader.proxy.requests[known:] if r.method != "GET" and "/leases" not in r.path] == []
        assert last_words(leader.process) == (
            "berth: lost the Lease, and stopped writing: the Lease was not renewed within 3s"
        )
        assert (lease_holder(box), list(placements(box))) == (successor, ["first"])
        held.release()
        wait_until(lambda: len(placements(box)) == 21, "the new leader's binds")


def test_a_lagging_standby_waits_for_its_predecessors_binds_on_a_quiet_cluster(box):
    box.api.create(build.node("n1", cpu=1))
    with Deployment(box) as deployment:
        leader, standby = deployment.roles()
        held = leader.proxy.when("POST", BINDS).hold()
        box.api.create(build.pod("winner", cpu=1))
        wait_until(lambda: held.hits, "the leader's bind")
        # Left to itself, the standby would put this one first.
        box.api.create(build.priority_class("high", 9, preemptionPolicy="Never"))
        box.api.create(build.pod("loser", cpu=1, priorityClassName="high"))
        wait_until(lambda: standby.metric("scheduler_pending_pods") == 2, "the standby to see both pods")
        standby.proxy.lag_watches(math.inf, POD_LIST)
        held.release()
        assert leader.process.stop(30) == 0

        wait_until(lambda: any(r.status for r in standby.proxy.seen("PATCH", "/status")), "the catch-up to begin")
        assert standby.metric("scheduler_pending_pods", queue="active") == 2
        standby.proxy.lag_watches(0, POD_LIST)
        wait_until(lambda: standby.metric("scheduler_pending_pods", queue="unschedulable") == 1, "a decision")
        wait_pending(box, "loser", "Insufficient cpu")
        assert (placements(box), standby.proxy.seen("POST", BINDS)) == ({"winner": "n1"}, [])


def test_sigterm_finishes_the_binds_in_flight_and_then_releases(box, proxy):
    box.api.create(build.node("n1"))
    box.api.create_all(build.pod(f"p{n}") for n in range(10))
    held = proxy.when("POST", BINDS).hold()
    leader = Service(box, "--kube-api-qps=16", kubeconfig=proxy.kubeconfig)  # Which allows four binds at a time.
    wait_until(lambda: len(held.hits) == 4, "binds to be in flight")
    leader.process.terminate()
    leader.wait_for_log("Stopping")
    assert leader.metric("berth_binds_in_flight") == 4
    assert lease_holder(box)

    held.release()
    assert leader.process.wait(30) == 0
    assert (len(placements(box)), lease_holder(box)) == (4, "")
    assert "Released the Lease" in last_words(leader.process)
