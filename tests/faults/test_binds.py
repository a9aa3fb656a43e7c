"""Races between binds, their replies and the watch, with the state in view."""

import asyncio
import math

import pytest

from predicates.model.nodes import parse_node
from predicates.model.pods import parse_pod
from scheduler.daemon import binder, catch_up
from scheduler.daemon import replica as replica_module
from tests import builders as build
from tests.faults.replicas import BINDS, POD_LIST, lease_holder
from tests.live import placements


@pytest.fixture
async def node(box, replica):
    """One CPU, under a leader that has caught up."""
    await replica.sees(box.api.create(build.node("n1", cpu=1)))
    box.api.purge(await settled(box, replica, box.api.create(build.pod("warm-up"))))
    await replica.until(lambda: not replica.cluster.placed)


async def settled(box, replica, pod):
    uid = pod["metadata"]["uid"]
    await replica.until(lambda: uid in replica.cluster.placed and uid not in replica.state.assumed)
    return box.api.get("Pod", pod["metadata"]["name"])


async def refused(box, replica, name):
    def message():
        conditions = box.api.get("Pod", name)["status"].get("conditions", ())
        return next((each["message"] for each in conditions if each.get("reason") == "Unschedulable"), None)

    return await replica.until(message)


async def test_rivals_stay_apart_while_replies_and_events_are_late(box, proxy, replica, node):
    proxy.when("POST", BINDS).delay_reply(0.5)
    proxy.lag_watches(0.3, POD_LIST)
    rival = {"app": "rival"}
    box.api.create_all(build.pod(name, labels=rival, affinity=build.repels(rival)) for name in "ab")
    (winner,) = await replica.until(lambda: placements(box))
    assert "anti-affinity" in await refused(box, replica, "b" if winner == "a" else "a")
    assert len(proxy.seen("POST", f"/[ab]{BINDS}")) == 1


async def test_a_late_bind_misses_a_namesake(box, proxy, replica, node):
    held = proxy.when("POST", BINDS, times=1).hold()
    old = box.api.create(build.pod("web-0", cpu=1))
    await replica.until(lambda: held.hits)
    proxy.lag_watches(math.inf, POD_LIST)
    box.api.purge(old)
    new = box.api.create(build.pod("web-0", cpu=2))
    held.release()
    assert await replica.until(lambda: held.hits[0].status) == 409
    proxy.expire_watches(POD_LIST)
    proxy.heal()

    assert "Insufficient cpu" in await refused(box, replica, "web-0")
    assert (list(replica.engine._queue.entries), replica.cluster.placed) == ([new["metadata"]["uid"]], {})
    assert placements(box) == {}


async def test_a_bind_whose_reply_is_lost_keeps_its_room(box, proxy, replica, node):
    held = proxy.when("POST", BINDS, times=1).hold()
    lost = proxy.when(None, "/pods/first").drop_reply()
    first = box.api.create(build.pod("first", cpu=1))
    await replica.until(lambda: held.hits)
    await replica.sees(box.api.create(build.pod("second", cpu=1)))
    await refused(box, replica, "second")
    proxy.lag_watches(math.inf, POD_LIST)
    held.release(reply=False)
    await replica.until(lambda: len(lost.hits) >= 2)
    assert list(replica.state.assumed) == [first["metadata"]["uid"]]

    proxy.heal()
    await settled(box, replica, first)
    assert (placements(box), proxy.seen("POST", f"/second{BINDS}")) == ({"first": "n1"}, [])


async def test_a_bind_that_was_given_up_can_no_longer_land(box, proxy, replica, node, monkeypatch):
    monkeypatch.setattr(binder, "_ATTEMPTS", 2)
    strays = proxy.when("POST", f"/first{BINDS}").stray()
    box.api.create(build.pod("first", cpu=1))
    await replica.until(lambda: strays.hits)
    await settled(box, replica, box.api.create(build.pod("second", cpu=1)))
    strays.release()
    await replica.until(lambda: all(hit.status for hit in strays.hits))
    assert ({hit.status for hit in strays.hits}, placements(box)) == ({409}, {"second": "n1"})


async def test_a_bind_that_does_not_echo_exposes_a_silent_watch(box, proxy, replica, node, monkeypatch):
    monkeypatch.setattr(binder, "_SILENCE_SECONDS", 0.2)
    held = proxy.when("POST", BINDS).hold()
    box.api.create(build.pod("first"))
    await replica.until(lambda: held.hits)
    assert proxy.silence_watches(POD_LIST)
    held.release()
    box.api.create(build.pod("unseen"))
    await replica.until(lambda: "unseen" in placements(box), seconds=15)  # Before any watch would time out.


async def test_a_catch_up_on_a_deleted_pod_exposes_a_silent_watch(box, proxy, replica, monkeypatch):
    monkeypatch.setattr(catch_up, "OBSERVE_SECONDS", 0.3)
    await replica.sees(box.api.create(build.node("n1")))
    held = proxy.when("PATCH", "/status").hold()
    gone = box.api.create(build.pod("gone"))
    await replica.until(lambda: held.hits)
    assert proxy.silence_watches(POD_LIST)
    box.api.purge(gone)
    held.release()
    box.api.create(build.pod("unseen"))
    await replica.until(lambda: "unseen" in placements(box), seconds=15)


async def test_the_lease_is_kept_while_a_bind_is_in_doubt(box, proxy, replica, node, monkeypatch, caplog):
    monkeypatch.setattr(replica_module, "_DRAIN_SECONDS", 0.5)
    strays = proxy.when(None, "/pods/p/").stray()
    box.api.create(build.pod("p"))
    await replica.until(lambda: strays.hits)
    holder = lease_holder(box)
    await replica.stop()
    assert lease_holder(box) == holder != ""
    assert "still in doubt, so the Lease is left to expire" in caplog.text


async def test_after_a_gap_the_ledger_equals_a_fresh_list(box, proxy, replica):
    api = box.api
    nodes = api.create_all(build.node(f"n{n}", cpu=2) for n in range(4))
    residents = api.create_all(build.pod(f"r{n}", cpu=1, on=f"n{n}") for n in range(4))
    await replica.sees(*nodes, *residents)
    held = proxy.when("POST", BINDS, skip=1).hold()
    await replica.sees(*api.create_all(build.pod(f"p{n}", cpu=1) for n in range(8)))
    await replica.until(lambda: len(held.hits) == 3)
    tasks = len(asyncio.all_tasks())

    proxy.lag_watches(math.inf)
    held.release(reply=False)
    for pod in residents[:2]:
        api.purge(pod)
    api.create(build.pod("r1", cpu="500m", on="n1"))
    api.patch("Pod", "r2", {"status": {"phase": "Failed"}}, subresource="status")
    api.patch("Pod", "r3", {"metadata": {"labels": {"changed": "yes"}}})
    for name in ("n0", "n3"):
        api.delete("Node", name)
    api.create(build.node("n3", cpu=3))
    proxy.when("GET", "limit=500").shorten_pages(3)
    proxy.expire_watches()
    proxy.lag_watches(0)

    def listed():
        pods = [parse_pod(pod) for pod in api.list("Pod", fields="status.phase!=Failed")]
        by_name = {node["metadata"]["name"]: parse_node(node) for node in api.list("Node")}
        return by_name, {p.uid: p for p in pods if p.node_name}, {p.uid: p for p in pods if not p.node_name}

    def kept():
        waiting = {uid: entry.pod for uid, entry in replica.engine._queue.entries.items()}
        return {node.name: node for node in replica.cluster.nodes}, replica.cluster.placed, waiting

    await replica.until(lambda: len(placements(box)) == 9 and kept() == listed())
    nodes = replica.cluster.nodes
    requested = dict(zip((node.name for node in nodes), replica.cluster.load.requested("cpu", nodes.rows), strict=True))
    assert (requested, replica.state.assumed) == ({"n1": 1500, "n2": 2000, "n3": 3000}, {})
    await replica.until(lambda: len(asyncio.all_tasks()) <= tasks)
