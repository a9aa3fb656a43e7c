"""Being stopped, or deposed, in the middle of something."""

import asyncio
import gc
import socket
import weakref

import pytest
import uvloop

from scheduler.errors import BerthError
from scheduler.service import informers
from scheduler.service.garbage import collect_now_and_then
from scheduler.service.process import _report_loop_error
from tests import builders as build
from tests.faults.replicas import BINDS, lease_holder


async def test_stopping_during_a_catch_up_releases_the_lease(box, proxy, replica):
    hung = proxy.when("PATCH", "/status").hang()
    box.api.create(build.pod("p"))
    await replica.until(lambda: hung.hits)
    await replica.stop()
    assert lease_holder(box) == ""


async def test_stopping_in_the_middle_of_a_gangs_trial_binds_none_of_it(box, proxy, replica, monkeypatch):
    monkeypatch.setattr(informers, "SLICE_SECONDS", 0.0001)
    gang = {"labels": {"scheduling.x-k8s.io/pod-group": "job"}, "annotations": {"berth/gang-size": "40"}}
    await replica.sees(box.api.create(build.node("n1")))
    box.api.create_all(build.pod(f"p{n}", **gang) for n in range(40))
    async with asyncio.timeout(30):
        while not replica.cluster.placed:  # noqa: ASYNC110 - Only a look at every turn can catch a paused step.
            await asyncio.sleep(0)
    await replica.stop()
    assert (replica.cluster.placed, proxy.seen("POST", BINDS), lease_holder(box)) == ({}, [], "")


async def test_losing_the_lease_amid_failing_writes_is_one_plain_error(box, proxy, replica):
    api = box.api
    api.create(build.priority_class("high", 9))
    api.create_all([build.storage_class("local"), build.volume("disk", host="n1"), build.claim("data")])
    await replica.sees(api.create(build.node("n1", cpu=1)), api.create(build.pod("victim", cpu=1, on="n1")))
    failing = [
        proxy.when("POST", BINDS).answer(503),
        proxy.when("PATCH", "/persistentvolumes/").answer(503),
        proxy.when("PATCH", "/victim/status").answer(503),
        proxy.when("PATCH", "/high/status").answer(503),
    ]
    api.create_all([build.pod("plain"), build.pod("stateful", claims=["data"])])
    await replica.until(lambda: failing[0].hits)
    api.create(build.pod("high", cpu=1, priorityClassName="high"))
    await replica.until(lambda: all(rule.hits for rule in failing))

    api.patch("Lease", "berth", {"spec": {"holderIdentity": "rival"}})
    error = await replica.failure()
    assert (type(error), str(error)) == (BerthError, "lost the Lease, and stopped writing: rival took the Lease")
    assert lease_holder(box) == "rival"


def test_only_a_write_to_a_closed_socket_is_spared_a_traceback(caplog):
    async def write_after_a_cancelled_connect(ours):
        running, made = asyncio.get_running_loop(), asyncio.Future()

        class Cancelling(asyncio.Protocol):
            def connection_made(self, transport):
                made.set_result(transport)
                connecting.cancel()

        connecting = asyncio.create_task(running.create_connection(Cancelling, sock=ours))
        await asyncio.wait([connecting])
        with pytest.raises(RuntimeError) as closed:
            made.result().write(b"late")
        for error in (closed.value, RuntimeError("another fault")):
            _report_loop_error(running, {"message": str(error), "exception": error, "transport": made.result()})

    ours, theirs = socket.socketpair()
    with theirs:
        uvloop.run(write_after_a_cancelled_connect(ours))
    errors = [record.getMessage() for record in caplog.records if record.levelname == "ERROR"]
    assert [each.splitlines()[0] for each in errors] == ["another fault"]


async def test_a_cycle_that_was_set_aside_is_freed_within_a_day():
    def cycle():
        pass

    cycle.itself, alive = cycle, weakref.ref(cycle)
    gc.freeze()
    del cycle
    collect_now_and_then()
    assert alive()
    collect_now_and_then(24 * 60)
    assert not alive()
