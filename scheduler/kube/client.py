"""Requests to the API server, each with a deadline and a failure that says whether it may have been applied."""

import asyncio
import socket
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from email.utils import mktime_tz, parsedate_tz
from typing import Any, ClassVar, Protocol, Self
from urllib.parse import urlencode
from weakref import WeakKeyDictionary

import aiohttp
import orjson
from aiohttp.abc import AbstractStreamWriter
from yarl import URL

from scheduler import __version__
from scheduler.kube.credentials import Connection, Credentials
from scheduler.kube.decoding import decode
from scheduler.kube.errors import ApiError, OutcomeUnknown, RequestError, Unreachable
from scheduler.kube.slots import SharedSlots

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_MERGE_PATCH = "application/strategic-merge-patch+json"

READ_TIMEOUT_SECONDS = 60.0
WRITE_TIMEOUT_SECONDS = 15.0
CONNECT_TIMEOUT_SECONDS = 10.0
# aiohttp takes turns among its connections, so none that a peak opened ever falls idle, and each keeps TLS buffers the
# size of its largest burst. One that is this old is closed after its next reply.
CONNECTION_SECONDS = 30.0
MAX_THROTTLED_RETRIES = 10  # As in client-go.
# A peer that has vanished is noticed in 30 s, however long its watch was to last. macOS has its own name for the first.
_KEEPALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPALIVE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}

TRANSPORT_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)


class Format(Protocol):
    """What to ask for in place of plain JSON, and how to read it."""

    accept: str

    def decode(self, content: bytes) -> Any: ...


class Client:
    """One pool of connections and one rate limit. Use it as an async context manager.

    `guard` raises to forbid a write. It runs after every wait, in the step that hands the bytes to the socket.
    A timeout bounds each attempt and the time spent obeying Retry-After, but not the wait for our own limits.
    A client that is not `patient` leaves Retry-After to its caller. In one that is `shared`, `connections` is what
    one namespace may use, and as many again are kept for the others.
    """

    def __init__(
        self,
        connection: Connection,
        *,
        qps: float | None = None,
        burst: int = 1,
        connections: int = 32,
        guard: Callable[[], object] | None = None,
        patient: bool = True,
        shared: bool = False,
    ) -> None:
        self.connection = connection
        self._patient = patient
        self._qps, self._limiter = qps, _RateLimiter(qps, burst) if qps else None
        self._slots = asyncio.Semaphore(connections)
        self._shared_slots = SharedSlots(2 * connections) if shared else None
        self._guard = guard

    def background_writes(self, most: int) -> int:
        """How many to start at once. Each books a turn of the rate limit, behind which a new bind would wait."""
        return min(most, max(2, int(self._qps / 10))) if self._qps else most

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, socket_factory=_socket),
            headers={"User-Agent": f"berth/{__version__}", "Accept": JSON, "Accept-Encoding": "identity"},
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_TIMEOUT_SECONDS),
            proxy=self.connection.proxy,
            response_class=_Response,
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def get(
        self,
        path: str,
        params: Mapping[str, str | int] | None = None,
        *,
        timeout: float = READ_TIMEOUT_SECONDS,
        form: Format | None = None,
    ) -> dict[str, Any]:
        """Raises ApiError or Unreachable."""
        _, content = await self._request("GET", self._url(path, params), timeout, form=form)
        if (reply := _decode(content, form)) is None:
            raise Unreachable(f"GET {self.connection.server}{path}: the reply is not a JSON object")
        return reply

    async def server_time(self, *, timeout: float = READ_TIMEOUT_SECONDS) -> float:
        """Whole seconds since the epoch by the server's clock, or by ours if it does not say."""
        response, _ = await self._request("GET", self._url("/version"), timeout)
        date = parsedate_tz(response.headers.get("Date", ""))
        return mktime_tz(date) if date else int(time.time())

    async def write(
        self,
        method: str,
        path: str,
        body: object,
        *,
        content_type: str = JSON,
        timeout: float = WRITE_TIMEOUT_SECONDS,
        form: Format | None = None,
    ) -> dict[str, Any]:
        """Raises ApiError, Unreachable, OutcomeUnknown or whatever the guard raises.

        `body` is a JSON value, or its bytes. A write that may have been applied is never sent again.
        """
        data = body if isinstance(body, bytes) else orjson.dumps({} if body is None else body)
        _, content = await self._request(method, self._url(path), timeout, data, content_type, form=form)
        if (reply := _decode(content, form)) is None:
            raise OutcomeUnknown(f"{method} {self.connection.server}{path}: the reply is not a JSON object")
        return reply

    @asynccontextmanager
    async def stream(self, path: str, params: Mapping[str, str | int]) -> AsyncIterator[aiohttp.StreamReader]:
        """A GET whose body is read as it comes, with no deadline. It does not count against `connections`.

        It is never retried, since its caller must know at once that it is seeing nothing.
        """
        response, _ = await self._request("GET", self._url(path, params), CONNECT_TIMEOUT_SECONDS, streaming=True)
        try:
            yield response.content
        finally:
            response.close()

    def _url(self, path: str, params: Mapping[str, str | int] | None = None) -> URL:
        return URL(self.connection.server + (f"{path}?{urlencode(params)}" if params else path), encoded=True)

    def _slot(self, url: URL) -> AbstractAsyncContextManager[None]:
        if self._shared_slots is None:
            return self._slots
        return self._shared_slots.slot(url.raw_path.partition("/namespaces/")[2].partition("/")[0])

    async def _request(
        self,
        method: str,
        url: URL,
        timeout: float,
        data: bytes | None = None,
        content_type: str = JSON,
        *,
        streaming: bool = False,
        form: Format | None = None,
    ) -> tuple[aiohttp.ClientResponse, bytes]:
        reloaded, retries, waited = False, 0, 0
        while True:
            if self._limiter and (delay := self._limiter.reserve()) > 0:
                await asyncio.sleep(delay)
            async with self._slot(url):
                credentials = await self.connection.credentials()
                body = None if data is None else GuardedBody(data, content_type, self._guard)
                response, content = await self._attempt(method, url, credentials, body, timeout, streaming, form)
            status = response.status
            if 200 <= status < 300:
                return response, content
            if status == 401 and not reloaded:
                reloaded = True
                self.connection.reject(credentials)
                continue
            error = _refusal(response, content, form, is_write=body is not None)
            pause = response.headers.get("Retry-After", "")
            if pause.isdecimal() and (status == 429 or (status >= 500 and body is None)):
                error.retry_after = int(pause[:9])
                retries, waited = retries + 1, waited + error.retry_after
                if self._patient and not streaming and retries <= MAX_THROTTLED_RETRIES and waited < timeout:
                    await asyncio.sleep(error.retry_after)
                    continue
            raise error

    async def _attempt(
        self,
        method: str,
        url: URL,
        credentials: Credentials,
        body: "GuardedBody | None",
        timeout: float,
        streaming: bool,
        form: Format | None,
    ) -> tuple[aiohttp.ClientResponse, bytes]:
        headers = credentials.headers
        if form:
            headers += (("Accept", form.accept),)
        if self.connection.compression and body is None and not streaming:  # A gateway might hold a watch back.
            headers += (("Accept-Encoding", "gzip"),)
        try:
            async with asyncio.timeout(timeout):
                response = await self._session.request(
                    method,
                    url,
                    data=body,
                    headers=headers,
                    ssl=credentials.tls,
                    server_hostname=self.connection.tls_server_name,
                    allow_redirects=False,
                )
                return response, b"" if streaming and response.status == 200 else await response.read()
        except TRANSPORT_ERRORS as error:
            if body is None or body.veto is None:
                kind = OutcomeUnknown if body is not None and body.sent else Unreachable
                raise kind(f"{method} {url.with_query(None)}: {describe(error)}") from error
        raise body.veto


def _socket(address: aiohttp.AddrInfoType) -> socket.socket:
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):
            made.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return made


class _Response(aiohttp.ClientResponse):
    _first_used: ClassVar[WeakKeyDictionary[object, float]] = WeakKeyDictionary()

    async def start(self, connection: aiohttp.connector.Connection) -> aiohttp.ClientResponse:
        now, protocol = time.monotonic(), connection.protocol
        if protocol is not None and now - self._first_used.setdefault(protocol, now) > CONNECTION_SECONDS:
            protocol.force_close()
        return await super().start(connection)

    def close(self) -> None:
        # We give up on a response mostly when the peer is silent, and a polite TLS close would wait for it.
        if self.connection is not None and self.connection.transport is not None:
            self.connection.transport.abort()
        super().close()


class GuardedBody(aiohttp.BytesPayload):
    """A body that asks the guard first, and goes out at most once.

    aiohttp holds the headers back to send them with the body, so nothing has left when `write` begins.
    """

    def __init__(self, data: bytes, content_type: str, guard: Callable[[], object] | None) -> None:
        super().__init__(data, content_type=content_type)
        self._guard = guard
        self.sent = False
        self.veto: Exception | None = None

    async def write(self, writer: AbstractStreamWriter) -> None:
        # aiohttp repeats a PUT or DELETE whose connection dropped, and a refusal of the copy would hide the first.
        if self.sent:
            raise _Withheld("the connection was cut before the reply")
        if self._guard is not None:
            try:
                self._guard()
            except Exception as veto:
                self.veto = veto
                raise _Withheld("the guard forbade the write") from veto
        self.sent = True
        await writer.write(self._value)

    async def write_with_length(self, writer: AbstractStreamWriter, content_length: int | None) -> None:
        await self.write(writer)


class _Withheld(Exception):
    """Makes aiohttp give up a request and close its connection."""


class _RateLimiter:
    """A token bucket, kept as the time at which it would be full again. First come, first served."""

    def __init__(self, qps: float, burst: int) -> None:
        self._interval = 1 / qps
        self._allowance = max(burst, 1) / qps
        self._full_at = 0.0

    def reserve(self) -> float:
        """Take a token, and return how long to wait before using it."""
        now = time.monotonic()
        self._full_at = max(self._full_at, now) + self._interval
        return self._full_at - self._allowance - now


def describe(error: BaseException) -> str:
    """A transport failure in one line."""
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error.__cause__, _Withheld):
        return str(error.__cause__)
    if isinstance(error, aiohttp.ClientHttpProxyError):  # Its own text holds the proxy's URL, password included.
        return f"the proxy answered {error.status} {error.message}"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return str(error.certificate_error)
    if isinstance(error, aiohttp.ClientConnectorError):
        cause = "connection refused" if isinstance(error.os_error, ConnectionRefusedError) else error.os_error
        return f"cannot connect to {error.host}:{error.port}: {str(cause) or 'connection closed'}"
    return " ".join(str(error).split()) or type(error).__name__


def _decode(content: bytes, form: Format | None = None) -> dict[str, Any] | None:
    try:
        reply = form.decode(content) if form else decode(content)
    except ValueError:
        return None
    return reply if isinstance(reply, dict) else None


def _refusal(response: aiohttp.ClientResponse, content: bytes, form: Format | None, *, is_write: bool) -> RequestError:
    status = _decode(content, form) or {}
    reason = str(status.get("reason") or (response.reason or "").replace(" ", ""))
    message = " ".join(str(status.get("message") or content[:200].decode(errors="replace")).split()) or "no message"
    if 400 <= response.status < 500:
        details = status.get("details")
        causes = (details.get("causes") if isinstance(details, dict) else None) or ()
        fields = tuple(cause["field"] for cause in causes if isinstance(cause, dict) and "field" in cause)
        return ApiError(response.status, reason, message, fields)
    kind = OutcomeUnknown if is_write and response.status >= 500 else Unreachable
    return kind(f"{response.method} {response.url.with_query(None)}: {message} ({response.status} {reason})")
