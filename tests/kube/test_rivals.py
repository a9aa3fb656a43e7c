"""Daemons that share a scheduler name but not a Lease."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from leaderelection import Elector, Timing
from scheduler.kube import rivals as marks
from scheduler.kube.lease import KubeLeaseStore
from scheduler.kube.rivals import Rivals
from scheduler.sandbox import wait_until
from tests import builders as build
from tests.kube.support import account, client_for, running, until
from tests.live import Service, wait_bound

PATIENT = Timing(600, 400, 0.1)


@pytest.fixture
async def start(box, monkeypatch):
    """Start a daemon's election. It gains `turn`, a task that ends when it may serve."""
    async with AsyncExitStack() as stack:

        async def start(lease, names=("berth",), *, namespace=None, inside=False, timing=PATIENT, **access):
            monkeypatch.setattr(marks, "in_cluster", lambda: inside)
            client = await stack.enter_async_context(client_for(box.kubeconfig_for(namespace=namespace, **access)))
            store = KubeLeaseStore(client, client.connection.namespace, lease)
            elector = Elector(store, f"{lease}-{id(store)}", timing)
            elector.rivals = Rivals(client, store, elector, names, timing.retry_period) if names else None

            async def turn():
                await elector.acquired()
                if elector.rivals:
                    await elector.rivals.wait_for_turn()

            elector.task = await stack.enter_async_context(running(elector.run()))
            elector.turn = await stack.enter_async_context(running(turn()))
            return elector

        yield start


async def serves(daemon):
    await asyncio.wait_for(asyncio.shield(daemon.turn), 20)
    return daemon


async def stands_by(box, daemon, lease, namespace=None):
    def state():
        return (box.api.find("Lease", lease, namespace) or {}).get("metadata", {}).get("labels", {}).get(marks.STATE)

    await until(lambda: daemon.turn.done() or state() == marks.STANDING_BY)
    assert not daemon.turn.done()


async def test_the_later_daemon_stands_by_through_a_rollout_and_takes_over_at_the_end(box, start, caplog):
    old = await serves(await start("a", ("berth", "gpu")))
    await serves(await start("unrelated", ("other",)))
    later = await start("b", ("gpu",), namespace="default")
    await stands_by(box, later, "b", "default")
    await until(lambda: f"the holder of the Lease {box.namespace}/a serves schedulerName gpu" in caplog.text)

    # A replica that knows nothing of the marks keeps them, so it is still deferred to.
    for names in (None, ("berth", "gpu")):
        new = await start("a", names)
        await until(lambda new=new: new.holder)
        await old.release()
        old = await serves(new)
        await asyncio.sleep(0.3)
        assert not later.turn.done()
    await old.release()
    await serves(later)


@pytest.mark.parametrize("deleted", [False, True])
async def test_a_rival_that_dies_is_waited_out(box, start, deleted):
    first = await serves(await start("a", timing=Timing(3, 2.5, 0.1)))
    later = await start("b")
    await stands_by(box, later, "b")
    first.task.cancel()
    if deleted:
        box.api.delete("Lease", "a")
    await serves(later)
    assert not first.leading


async def test_a_lease_abandoned_long_ago_delays_nothing(box, start, monkeypatch):
    (await serves(await start("a"))).task.cancel()
    monkeypatch.setattr(marks, "_CLOCK_SKEW_SECONDS", -601)
    await serves(await start("b"))


async def test_of_those_that_claim_at_once_one_serves_at_a_time(box, proxy, start):
    lists = proxy.when("GET", "labelSelector").hold()
    waiting = [await start(name, url=proxy.url) for name in "abc"]
    await until(lambda: len(lists.hits) == 3)
    lists.release()
    while waiting:
        await until(lambda: any(each.turn.done() for each in waiting))
        await asyncio.sleep(0.3)
        (serving,) = (each for each in waiting if each.turn.done())
        await (await serves(serving)).release()
        waiting.remove(serving)


async def test_a_daemon_in_the_cluster_ignores_other_namespaces_so_one_outside_gives_way(box, start):
    outside = await serves(await start("a", namespace="default"))
    async with running(outside.rivals.displaced()) as displaced:
        await stands_by(box, await start("polite", namespace="kube-public"), "polite", "kube-public")
        assert not displaced.done()
        await serves(await start("b", inside=True))
        assert f"{box.namespace}/b" in await asyncio.wait_for(displaced, 20)
    await stands_by(box, await start("c", inside=True), "c")


@pytest.mark.parametrize("may_list_here", [False, True])
async def test_a_daemon_looks_wherever_it_may(box, start, caplog, may_list_here):
    await serves(await start("a"))
    verbs = ["create", "get", "update", "watch"] + ["list"] * may_list_here
    rules = [{"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": verbs}]
    later = await start("b", token=account(box, "later", rules))
    await (stands_by(box, later, "b") if may_list_here else serves(later))
    assert "Not allowed to list Leases in other namespaces" in caplog.text
    assert (f"Not allowed to list Leases in namespace {box.namespace}" in caplog.text) != may_list_here


def test_only_one_of_two_daemons_binds(box, proxy, monkeypatch):
    box.api.create(build.node("n1"))
    first = Service(box, "--leader-elect-resource-namespace=default")
    first.wait_for_log("Scheduling pods")
    later = Service(box, "--leader-elect-retry-period=200ms", kubeconfig=proxy.kubeconfig)
    later.wait_for_log("Standing by: the holder of the Lease default/berth serves schedulerName berth")
    box.api.create(build.pod("one"))
    wait_bound(box, "one")
    assert later.metric("leader_election_master_status") == 0
    assert not proxy.seen("POST", "/pods/") + proxy.seen("PATCH")

    assert first.process.stop(20) == 0
    box.api.create(build.pod("two"))
    wait_bound(box, "two")
    assert later.metric("leader_election_master_status") == 1

    wait_until(lambda: proxy.open_watches("labelSelector"), "the watch of other Leases")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    Service(box, kubeconfig=box.kubeconfig_for(namespace="default"))
    assert later.process.wait(30) == 1
    assert "default/berth serves schedulerName berth" in later.process.log().splitlines()[-1]
