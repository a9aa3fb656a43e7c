"""Losing a cluster, and losing the leader."""

from tests.federation.support import EVEN, SLOW_START


def test_a_cluster_that_hangs_and_one_that_is_killed_fail_over_and_come_back(fleet):
    a, b = fleet.a, fleet.b
    for name, total, clusters in (
        ("big", 50, EVEN | {"C": {"weight": 1, "maxReplicas": 20}}),
        ("web", 9, EVEN),
        ("grows", 9, EVEN),
    ):
        fleet.deploy(name, spec=SLOW_START)
        fleet.prefer(name, total, clusters)
    first = fleet.start()
    even = fleet.wait("big", (16, 17, 17), (17, 16, 17), (17, 17, 16))
    fleet.wait("web", (3, 3, 3))
    fleet.wait("grows", (3, 3, 3))

    with fleet.keeping("web", 9), fleet.keeping("big", 50):
        fleet.down.add("B")
        b.pause_api_server()
        fleet.prefer("grows", 12)  # Before the hang is noticed, so B is sent a write that is never answered.
        fleet.wait("grows", (4, None, 5), (5, None, 4), ready=False)
        assert first.get("/readyz")[1].startswith("cluster B is out of reach")
        assert fleet.replicas("web") == (3, None, 3)

        first.process.stop()
        second = fleet.start("--failover-after=2s", "--recover-after=1s")
        fleet.wait("web", (4, None, 5), (5, None, 4), ready=False)
        fleet.wait("big", (30, None, 20), ready=False)
        fleet.wait_note(a, "web", "Scaled", "because B is failed over")

        fleet.down.add("A")
        a.kill_api_server()
        fleet.wait("web", (None, None, 9), ready=False)
        fleet.wait_note(fleet.c, "big", "ReplicasUnplaced", "30 of 50 replicas have no place")
        assert fleet.replicas("big") == (None, None, 20)
        assert second.metric("berth_federation_cluster_failed_over") == 2

        b.start_api_server()
        a.start_api_server()
        fleet.down.clear()
        fleet.wait("web", (3, 3, 3))
        fleet.wait("big", even)
        fleet.wait("grows", (4, 3, 5), (5, 3, 4))


def test_a_new_leader_finishes_a_move_and_remembers_the_rest(fleet):
    fleet.deploy("web", (9, 0, 0), spec={"minReadySeconds": 3})
    fleet.prefer("web", 9)
    fleet.deploy("uneven", (5, 0, 4))
    fleet.prefer("uneven", 9)
    leader = fleet.start()
    leader.wait_for_log("Keeping 2 workload")
    fleet.wait("web", (9, 0, 0))
    standby = fleet.start()
    standby.wait_for_log("Standing by")

    with fleet.keeping("web", 9):
        fleet.prefer("web", 9, rebalance=True)
        assert fleet.wait("web", (9, 3, 3), ready=False)
        leader.process.end()
        fleet.b.api.patch("Deployment", "uneven", {"spec": {"replicas": 3}})
        fleet.wait("web", (3, 3, 3))
    fleet.wait("uneven", (5, 0, 4))
    standby.wait_for_log("web in A from 9 to [3-8], because of its preference")
