import asyncio
import socket
import time

import pytest

from predicates.kinds import NODE, POD
from scheduler.kube.access import Need, missing_permissions
from scheduler.kube.client import MERGE_PATCH
from scheduler.kube.errors import ApiError, OutcomeUnknown, Unreachable
from scheduler.kube.resources import DEPLOYMENT, LEASE
from tests import builders as build
from tests.kube.kubeconfigs import config_for
from tests.kube.support import account, client_for, until
from tests.proxy import Proxy


def create(client, name="n", **options):
    return client.write("POST", NODE.path(), {"metadata": {"name": name}}, **options)


class Guard:
    error = None

    def __call__(self):
        if self.error:
            raise self.error


async def test_writes_reads_and_refusals(client):
    await create(client)
    await client.write("PATCH", NODE.path(name="n"), {"metadata": {"labels": {"a": "b"}}}, content_type=MERGE_PATCH)
    listed = await client.get(NODE.path(), {"labelSelector": "a in (b)"})
    assert [node["metadata"]["name"] for node in listed["items"]] == ["n"]
    with pytest.raises(ApiError) as refused:
        await create(client)
    assert (refused.value.status, refused.value.reason) == (409, "AlreadyExists")
    assert refused.value.message == 'nodes "n" already exists'
    await client.write("DELETE", NODE.path(name="n"), None)
    with pytest.raises(ApiError, match="404 NotFound"):
        await client.get(NODE.path(name="n"))


@pytest.mark.parametrize(
    "fault",
    [
        pytest.param(lambda rule: rule.hang(), id="no answer"),
        pytest.param(lambda rule: rule.drop_reply(), id="lost reply"),
        pytest.param(lambda rule: rule.answer(503, retry_after=0), id="5xx"),
        pytest.param(lambda rule: rule.answer(502, body=b"<html>\nBad gateway"), id="5xx from a load balancer"),
        pytest.param(lambda rule: rule.answer(200, body=b"<html>"), id="not JSON"),
    ],
)
async def test_a_fault_leaves_a_write_unknown_and_unrepeated_and_fails_a_read(proxy, client, fault):
    node = await create(client)
    rule = fault(proxy.when())
    for method in ("PUT", "POST", "DELETE"):
        with pytest.raises(OutcomeUnknown) as failure:
            await client.write(method, NODE.path(name="n"), node, timeout=0.3)
        assert "\n" not in str(failure.value)
    await until(lambda: len(rule.hits) >= 3)
    assert [request.method for request in rule.hits] == ["PUT", "POST", "DELETE"]
    with pytest.raises(Unreachable):
        await client.get(NODE.path(), timeout=0.3)


async def test_a_write_that_never_connected_is_certainly_not_applied(box):
    with Proxy(box) as gone:
        pass
    async with client_for(gone.kubeconfig) as client:
        with pytest.raises(Unreachable, match="connection refused"):
            await create(client)


async def test_a_held_write_lands_after_the_client_gave_up(box, proxy, client):
    await client.get("/version")
    held = proxy.when("POST").hold()
    with pytest.raises(OutcomeUnknown):
        await create(client, timeout=0.2)
    assert box.api.find("Node", "n") is None
    held.release()
    await until(lambda: box.api.find("Node", "n"))


async def test_retry_after_is_obeyed_within_bounds(proxy, client):
    proxy.when("POST", times=1).answer(429, retry_after=1)
    await create(client)
    first, second = proxy.seen("POST")
    assert second.time - first.time >= 0.99
    for retry_after, attempts in [(None, 1), (3600, 1), (0, 11)]:
        rule = proxy.when("POST").answer(429, retry_after=retry_after)
        with pytest.raises(ApiError, match="429"):
            await create(client)
        assert len(rule.hits) == attempts
        rule.remove()


async def test_a_read_obeys_retry_after_on_a_server_error_unless_the_client_is_impatient(proxy, client):
    proxy.when(times=1).answer(503, retry_after=1)
    await client.get(NODE.path())
    first, second = proxy.requests
    assert second.time - first.time >= 0.99
    rule = proxy.when().answer(429, retry_after=1)
    async with client_for(proxy.kubeconfig, patient=False) as impatient:
        with pytest.raises(ApiError) as refused:
            await impatient.get(NODE.path())
    assert (len(rule.hits), refused.value.retry_after) == (1, 1)


@pytest.mark.parametrize(("disabled", "encoding"), [(False, "gzip"), (True, None)])
async def test_a_large_list_is_compressed_unless_that_is_disabled(box, tmp_path, disabled, encoding):
    box.api.create(build.pod("p", annotations={"large": "x" * 200_000}))
    async with client_for(config_for(box, tmp_path, disable_compression=disabled)) as client:
        response, _ = await client._request("GET", POD.path(), 60)
        assert response.headers.get("Content-Encoding") == encoding
        assert len((await client.get(POD.path()))["items"][0]["metadata"]["annotations"]["large"]) == 200_000


async def test_the_kernel_probes_an_idle_connection(client):
    async with client.stream(NODE.path(), {"watch": "true", "resourceVersion": "0"}) as content:
        connection = content._protocol.transport.get_extra_info("socket")
        assert connection.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL) == 5


async def test_connections_that_a_peak_opened_are_closed_under_steady_use(client, monkeypatch):
    await asyncio.gather(*(client.get("/version") for _ in range(8)))
    (pool,) = client._pool._connector._conns.values()
    transports = [protocol.transport for protocol, _ in pool]
    for _ in transports:
        await client.get("/version")
    assert [transport.is_closing() for transport in transports] == [False] * 8
    monkeypatch.setattr("scheduler.kube.pool.CONNECTION_SECONDS", 0)
    for _ in transports:
        await client.get("/version")
    assert [transport.is_closing() for transport in transports] == [True] * 8
    assert await client.get("/version")


async def test_the_rate_limit_spaces_what_exceeds_the_burst(proxy):
    async with client_for(proxy.kubeconfig, qps=20, burst=5) as client:
        started = time.monotonic()
        await asyncio.gather(*(client.get("/version") for _ in range(11)))
    assert proxy.requests[-1].time - started >= 0.29


@pytest.mark.parametrize("wait", ["rate limit", "pool", "Retry-After"])
async def test_the_guard_is_asked_after_every_wait(proxy, wait):
    guard = Guard()
    options = {"rate limit": {"qps": 1, "burst": 1}, "pool": {"connections": 1}}.get(wait, {})
    rule = proxy.when("POST")
    rule.answer(429, retry_after=1) if wait == "Retry-After" else rule.hold()
    async with client_for(proxy.kubeconfig, guard=guard, **options) as client:
        writes = [asyncio.create_task(create(client, name)) for name in ("a" if wait == "Retry-After" else "ab")]
        await until(lambda: rule.hits)
        guard.error = TimeoutError("of a kind that the client translates when it is its own")
        rule.release()
        outcomes = await asyncio.gather(*writes, return_exceptions=True)
        assert outcomes[-1] is guard.error
        assert await client.get("/version")
    assert len(proxy.seen("POST")) == 1


async def test_the_guard_is_asked_after_connecting_and_a_veto_sends_no_byte(box):
    guard, received = Guard(), asyncio.Queue()

    async def record(reader, writer):
        received.put_nowait(await reader.read())
        writer.close()

    async with await asyncio.start_server(record, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with client_for(box.kubeconfig_for(url=url), guard=guard) as client:
            write = asyncio.create_task(create(client))
            await asyncio.sleep(0)  # The write runs up to its first wait, which is for the connection.
            guard.error = RuntimeError("no longer leading")
            with pytest.raises(RuntimeError, match="no longer leading"):
                await write
            assert await received.get() == b""


async def test_missing_permissions_are_named(box):
    token = account(box, "few", [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}])
    allowed = Need("get", POD, namespace=box.namespace)
    needs = [allowed, Need("create", POD, "binding"), Need("list", DEPLOYMENT), Need("get", LEASE, "", "ns", "berth")]
    async with client_for(box.kubeconfig_for(token=token)) as client:
        assert await missing_permissions(client, needs) == [
            "create pods/binding",
            "list deployments.apps",
            "get leases.coordination.k8s.io named berth in namespace ns",
        ]
