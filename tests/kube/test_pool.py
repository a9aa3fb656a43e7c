"""The bytes that the pool sends, and the replies that it must understand."""

import asyncio
from contextlib import asynccontextmanager

import aiohttp
import pytest
from yarl import URL

from scheduler.kube.pool import TRANSPORT_ERRORS, Pool, Request, Route

OK = b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\nok"


@asynccontextmanager
async def serving(*replies):
    """Yield a pool, an address that answers each connection with the next reply, and the heads of its requests."""
    heads, remaining, pool = [], iter(replies), Pool()

    async def answer(reader, writer):
        heads.append((await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n"))
        writer.write(next(remaining))
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        try:
            yield pool, URL(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"), heads
        finally:
            await pool.close()


async def body_of(pool, route, request):
    with await pool.send(route, request) as reply:
        return await reply.content.read()


@pytest.mark.parametrize(
    "reply",
    [
        pytest.param(OK, id="with a length"),
        pytest.param(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n", id="in chunks"),
        pytest.param(b"HTTP/1.0 200 OK\r\n\r\nok", id="ended by the close"),
        pytest.param(b"HTTP/1.1 100 Continue\r\n\r\n" + OK, id="after an interim one"),
    ],
)
async def test_a_reply_is_read_whole(reply):
    async with serving(reply) as (pool, url, _):
        assert await body_of(pool, Route(url, ()), Request("GET", "/")) == b"ok"


@pytest.mark.parametrize(
    "reply", [pytest.param(OK[:-1], id="cut short"), pytest.param(b"SSH-2.0\r\n\r\n", id="no HTTP")]
)
async def test_a_broken_reply_is_a_transport_error(reply):
    async with serving(reply) as (pool, url, _):
        with pytest.raises(TRANSPORT_ERRORS):
            await body_of(pool, Route(url, ()), Request("GET", "/"))


async def test_only_a_read_is_sent_again_when_its_connection_drops():
    async with serving(b"", OK, b"") as (pool, url, heads):
        assert await body_of(pool, Route(url, ()), Request("GET", "/")) == b"ok"
        with pytest.raises(aiohttp.ServerDisconnectedError):
            await pool.send(Route(url, ()), Request("PUT", "/", b""))
    assert [head[0] for head in heads] == ["GET / HTTP/1.1", "GET / HTTP/1.1", "PUT / HTTP/1.1"]


async def test_a_target_stays_on_its_line_and_a_header_may_repeat():
    async with serving(OK) as (pool, url, heads):
        await body_of(pool, Route(url, (("Group", "a"), ("Group", "é"))), Request("GET", "/a%2Fb c\r\n?d=é"))
    assert heads[0][0] == "GET /a%2Fb%20c%0D%0A?d=%C3%A9 HTTP/1.1"
    assert [line for line in heads[0] if line.startswith("Group")] == ["Group: a", "Group: é"]


async def test_a_proxy_gets_the_whole_address_and_its_own_credentials():
    async with serving(OK) as (pool, url, heads):
        route = Route(URL("http://me:mine@127.0.0.1:1"), (), proxy=url.with_user("you").with_password("yours"))
        await body_of(pool, route, Request("GET", "/version"))
    assert heads[0][0] == "GET http://127.0.0.1:1/version HTTP/1.1"
    wanted = {"Host: 127.0.0.1:1", "Authorization: Basic bWU6bWluZQ==", "Proxy-Authorization: Basic eW91OnlvdXJz"}
    assert wanted <= set(heads[0])
