"""Requests to the API server, each with a deadline and a failure that says whether it may have been applied."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from email.utils import mktime_tz, parsedate_tz
from typing import Any, Protocol, Self
from urllib.parse import urlencode

import aiohttp
import orjson
from yarl import URL

from scheduler.kube.credentials import Connection
from scheduler.kube.decoding import decode
from scheduler.kube.errors import ApiError, OutcomeUnknown, RequestError, Unreachable
from scheduler.kube.pool import CONNECT_TIMEOUT_SECONDS, TRANSPORT_ERRORS, Pool, Reply, Request, Route, describe
from scheduler.kube.slots import SharedSlots

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_MERGE_PATCH = "application/strategic-merge-patch+json"

READ_TIMEOUT_SECONDS = 60.0
WRITE_TIMEOUT_SECONDS = 15.0
MAX_THROTTLED_RETRIES = 10  # As in client-go.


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
        self._server = URL(connection.server, encoded=True)
        self._prefix = self._server.raw_path.rstrip("/")
        self._patient = patient
        self._qps, self._limiter = qps, _RateLimiter(qps, burst) if qps else None
        self._slots = asyncio.Semaphore(connections)
        self._shared_slots = SharedSlots(2 * connections) if shared else None
        self._guard = guard

    def background_writes(self, most: int) -> int:
        """How many to start at once. Each books a turn of the rate limit, behind which a new bind would wait."""
        return min(most, max(2, int(self._qps / 10))) if self._qps else most

    async def __aenter__(self) -> Self:
        self._pool = Pool()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._pool.close()

    async def get(
        self,
        path: str,
        params: Mapping[str, str | int] | None = None,
        *,
        timeout: float = READ_TIMEOUT_SECONDS,
        form: Format | None = None,
    ) -> dict[str, Any]:
        """Raises ApiError or Unreachable."""
        _, content = await self._request("GET", _with_query(path, params), timeout, form=form)
        if (reply := _decode(content, form)) is None:
            raise Unreachable(f"GET {self.connection.server}{path}: the reply is not a JSON object")
        return reply

    async def server_time(self, *, timeout: float = READ_TIMEOUT_SECONDS) -> float:
        """Whole seconds since the epoch by the server's clock, or by ours if it does not say."""
        response, _ = await self._request("GET", "/version", timeout)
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
        _, content = await self._request(method, path, timeout, data, content_type, form=form)
        if (reply := _decode(content, form)) is None:
            raise OutcomeUnknown(f"{method} {self.connection.server}{path}: the reply is not a JSON object")
        return reply

    @asynccontextmanager
    async def stream(self, path: str, params: Mapping[str, str | int]) -> AsyncIterator[aiohttp.StreamReader]:
        """A GET whose body is read as it comes, with no deadline. It does not count against `connections`.

        It is never retried, since its caller must know at once that it is seeing nothing.
        """
        response, _ = await self._request("GET", _with_query(path, params), CONNECT_TIMEOUT_SECONDS, streaming=True)
        with response:
            yield response.content

    def _slot(self, path: str) -> AbstractAsyncContextManager[None]:
        if self._shared_slots is None:
            return self._slots
        return self._shared_slots.slot(path.partition("/namespaces/")[2].partition("/")[0])

    async def _request(
        self,
        method: str,
        path: str,
        timeout: float,
        body: bytes | None = None,
        content_type: str = JSON,
        *,
        streaming: bool = False,
        form: Format | None = None,
    ) -> tuple[Reply, bytes]:
        connection, is_write = self.connection, body is not None
        is_compressed = connection.compression and not is_write and not streaming  # A gateway might hold a watch back.
        headers: tuple[tuple[str, str], ...] = (
            ("Accept", form.accept if form else JSON),
            ("Accept-Encoding", "gzip" if is_compressed else "identity"),
        )
        if is_write:
            headers += (("Content-Type", content_type),)
        reloaded, retries, waited = False, 0, 0
        while True:
            if self._limiter and (delay := self._limiter.reserve()) > 0:
                await asyncio.sleep(delay)
            async with self._slot(path):
                credentials = await connection.credentials()
                tls, server_name = credentials.tls, connection.tls_server_name
                route = Route(self._server, headers + credentials.headers, tls, server_name, connection.proxy)
                request = Request(method, self._prefix + path, body, self._guard if is_write else None)
                response, content = await self._attempt(route, request, timeout, streaming)
            status = response.status
            if 200 <= status < 300:
                return response, content
            if status == 401 and not reloaded:
                reloaded = True
                connection.reject(credentials)
                continue
            error = _refusal(self._name(request), response, content, form, is_write=is_write)
            pause = response.headers.get("Retry-After", "")
            if pause.isdecimal() and (status == 429 or (status >= 500 and not is_write)):
                error.retry_after = int(pause[:9])
                retries, waited = retries + 1, waited + error.retry_after
                if self._patient and not streaming and retries <= MAX_THROTTLED_RETRIES and waited < timeout:
                    await asyncio.sleep(error.retry_after)
                    continue
            raise error

    async def _attempt(self, route: Route, request: Request, timeout: float, streaming: bool) -> tuple[Reply, bytes]:
        try:
            async with asyncio.timeout(timeout):
                reply = await self._pool.send(route, request)
                if streaming and reply.status == 200:
                    return reply, b""
                with reply:
                    return reply, await reply.content.read()
        except TRANSPORT_ERRORS as error:
            if error is request.veto:
                raise
            kind = OutcomeUnknown if request.body is not None and request.is_sent else Unreachable
            raise kind(f"{self._name(request)}: {describe(error)}") from error

    def _name(self, request: Request) -> str:
        return f"{request.method} {self._server.origin()}{request.target.partition('?')[0]}"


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


def _with_query(path: str, params: Mapping[str, str | int] | None) -> str:
    return f"{path}?{urlencode(params)}" if params else path


def _decode(content: bytes, form: Format | None = None) -> dict[str, Any] | None:
    try:
        reply = form.decode(content) if form else decode(content)
    except ValueError:
        return None
    return reply if isinstance(reply, dict) else None


def _refusal(name: str, response: Reply, content: bytes, form: Format | None, *, is_write: bool) -> RequestError:
    status = _decode(content, form) or {}
    reason = str(status.get("reason") or response.reason.replace(" ", ""))
    message = " ".join(str(status.get("message") or content[:200].decode(errors="replace")).split()) or "no message"
    if 400 <= response.status < 500:
        details = status.get("details")
        causes = (details.get("causes") if isinstance(details, dict) else None) or ()
        fields = tuple(cause["field"] for cause in causes if isinstance(cause, dict) and "field" in cause)
        return ApiError(response.status, reason, message, fields)
    kind = OutcomeUnknown if is_write and response.status >= 500 else Unreachable
    return kind(f"{name}: {message} ({response.status} {reason})")
