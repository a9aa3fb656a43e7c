"""HTTP requests on aiohttp's connections, proxies and parser, without its session.

The session hands a body to the socket from a task of its own, and repeats a PUT or DELETE whose connection dropped.
A write here must follow its check of the Lease at once, and go out at most once. This also takes a quarter less CPU.
"""

import asyncio
import socket
import ssl
import string
import time
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple, Self
from urllib.parse import quote
from weakref import WeakKeyDictionary

import aiohttp
from aiohttp.connector import Connection
from aiohttp.http import RawResponseMessage
from attrs import define, field
from yarl import URL

from scheduler import __version__

CONNECT_TIMEOUT_SECONDS = 10.0
# aiohttp takes turns among its connections, so none that a peak opened ever falls idle, and each keeps TLS buffers the
# size of its largest burst. One that is this old is closed after its next reply.
CONNECTION_SECONDS = 30.0
TRANSPORT_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)

_CONNECT_TIMEOUT = aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT_SECONDS)
# A peer that has vanished is noticed in 30 s, however long its watch was to last. macOS has its own name for the first.
_KEEPALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPALIVE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}


class Route(NamedTuple):
    """What many requests have in common. The headers' values must be printable."""

    server: URL
    headers: tuple[tuple[str, str], ...]
    tls: ssl.SSLContext | None = None
    tls_server_name: str | None = None
    proxy: URL | None = None


@define
class Request:
    """`target` is the encoded path and query. `guard` raises to forbid the request, just before its bytes leave."""

    method: str
    target: str
    body: bytes | None = None
    guard: Callable[[], object] | None = None
    is_sent: bool = field(default=False, init=False)
    veto: Exception | None = field(default=None, init=False)  # What the guard raised, which may be of any type.

    def ask_guard(self) -> None:
        try:
            if self.guard:
                self.guard()
        except Exception as veto:
            self.veto = veto
            raise


class Reply:
    """A reply whose body is yet to be read. Use it in a `with` block, which gives its connection back."""

    def __init__(self, connection: Connection, head: RawResponseMessage, content: aiohttp.StreamReader) -> None:
        self._connection = connection
        self.status = head.code
        self.reason = head.reason
        self.headers = head.headers
        self.content = content

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.content.at_eof():
            self._connection.release()
        else:
            _abort(self._connection)


class Pool:
    """Connections that are kept for reuse. Make it in a running loop, and close it."""

    def __init__(self, idle_seconds: float = 15.0) -> None:
        self._connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=idle_seconds, socket_factory=_socket)
        self._template_of = lru_cache(maxsize=32)(_template)
        self._first_used = WeakKeyDictionary[object, float]()

    async def close(self) -> None:
        await self._connector.close()

    async def send(self, route: Route, request: Request) -> Reply:
        """Raises one of TRANSPORT_ERRORS, or whatever the guard raises. The caller sets the deadline."""
        try:
            return await self._send_once(route, request)
        except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError):
            if request.method != "GET" or not request.is_sent:
                raise
        return await self._send_once(route, request)  # The server may just have closed a connection that was idle.

    async def _send_once(self, route: Route, request: Request) -> Reply:
        template = self._template_of(route)
        connection = await self._connector.connect(template, [], _CONNECT_TIMEOUT)
        try:
            protocol, transport = connection.protocol, connection.transport
            if protocol is None or transport is None or transport.is_closing():
                raise aiohttp.ServerDisconnectedError
            now = time.monotonic()
            if now - self._first_used.setdefault(protocol, now) > CONNECTION_SECONDS:
                protocol.force_close()
            protocol.set_response_params(read_until_eof=True)
            message = _encode(template, request)
            request.ask_guard()
            request.is_sent = True
            transport.write(message)
            head, content = await protocol.read()
            while head.code < 200:  # An interim reply, such as 100 Continue.
                head, content = await protocol.read()
        except BaseException:
            _abort(connection)
            raise
        return Reply(connection, head, content)


def _template(route: Route) -> aiohttp.ClientRequest:
    """The connector finds its way by this, and adds a proxy's credentials to its headers where they belong there."""
    return aiohttp.ClientRequest(
        "GET",
        route.server,
        headers=(("User-Agent", f"berth/{__version__}"), *route.headers),
        ssl=route.tls or True,
        server_hostname=route.tls_server_name,
        proxy=route.proxy,
        loop=asyncio.get_running_loop(),
    )


def _encode(template: aiohttp.ClientRequest, request: Request) -> bytes:
    target = quote(request.target, safe=string.punctuation)  # No blank or line break can end the line.
    if template.proxy and not template.is_ssl():
        target = f"{template.url.origin()}{target}"
    lines = [f"{request.method} {target} HTTP/1.1", *map(": ".join, template.headers.items())]
    if request.body is not None:
        lines.append(f"Content-Length: {len(request.body)}")
    return "\r\n".join(lines).encode() + b"\r\n\r\n" + (request.body or b"")


def _abort(connection: Connection) -> None:
    """We give up on a reply mostly when the peer is silent, and a polite TLS close would wait for it."""
    if connection.transport is not None:
        connection.transport.abort()
    connection.close()


def _socket(address: aiohttp.AddrInfoType) -> socket.socket:
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):
            made.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return made


def describe(error: BaseException) -> str:
    """A transport failure in one line."""
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, aiohttp.ServerDisconnectedError):
        return "the connection was cut before the reply"
    if isinstance(error, aiohttp.ClientHttpProxyError):  # Its own text holds the proxy's URL, password included.
        return f"the proxy answered {error.status} {error.message}"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return str(error.certificate_error)
    if isinstance(error, aiohttp.ClientConnectorError):
        cause = "connection refused" if isinstance(error.os_error, ConnectionRefusedError) else error.os_error
        return f"cannot connect to {error.host}:{error.port}: {str(cause) or 'connection closed'}"
    return " ".join(str(error).split()) or type(error).__name__
