"""One extender's connection. Errors are worded as kube-scheduler's, since they become pods' messages."""

import asyncio
import ssl
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import aiohttp
import orjson
from yarl import URL

from scheduler.core.settings import ExtenderSettings
from scheduler.errors import InputError
from scheduler.kube.client import JSON
from scheduler.kube.credentials import tls_context
from scheduler.kube.pool import TRANSPORT_ERRORS, Pool, Request, Route, describe

_context = lru_cache(maxsize=32)(tls_context)


class CallError(Exception):
    """The extender gave no usable answer. With `in_doubt` it got the request, and may yet act on it."""

    def __init__(self, message: str, *, in_doubt: bool = False) -> None:
        super().__init__(message)
        self.in_doubt = in_doubt


def tls_of(extender: ExtenderSettings) -> ssl.SSLContext:
    """Files are read each time, so that a renewed certificate is used. Raises InputError."""
    tls = extender.tls
    try:
        pems = [
            Path(pem).read_bytes() if isinstance(pem, str) else pem for pem in (tls.authority, tls.certificate, tls.key)
        ]
        if tls.authority and not pems[0]:  # It would be taken as absent, and the system's roots trusted.
            raise InputError(f"{tls.authority!r} is empty")
        return _context(*pems, verify=tls.verify)
    except (OSError, InputError) as error:
        raise InputError(f"the tlsConfig of extender {extender.url}: {error}") from error


class ExtenderClient:
    """`guard` raises to forbid a call. Every verb is guarded, since a filter may write."""

    def __init__(self, extender: ExtenderSettings, pool: Pool, guard: Callable[[], object] | None) -> None:
        self._extender, self._pool, self._guard = extender, pool, guard

    async def post(self, verb: str, arguments: object) -> object:
        """Raises CallError, or whatever the guard raises. A call is never repeated."""
        extender = self._extender
        url = f"{extender.url.rstrip('/')}/{verb}"
        try:
            address = URL(url)
        except ValueError as error:
            raise CallError(f'Post "{url}": {error}') from error
        request = Request("POST", address.raw_path_qs, orjson.dumps(arguments), self._guard)
        try:
            async with asyncio.timeout(extender.timeout_seconds):
                with await self._pool.send(self._route(address.origin()), request) as reply:
                    if reply.status != 200:
                        raise CallError(f"failed {verb} with extender at URL {url}, code {reply.status}")
                    return orjson.loads(await reply.content.read())
        except InputError as error:
            raise CallError(str(error)) from error
        except orjson.JSONDecodeError as error:
            raise CallError(f"the reply of the extender at URL {url} is not JSON: {error}") from error
        except TRANSPORT_ERRORS as error:
            if error is request.veto:
                raise
            raise CallError(f'Post "{url}": {_as_go_says(error)}', in_doubt=request.is_sent) from error

    def _route(self, server: URL) -> Route:
        headers = (("Content-Type", JSON),)
        if server.scheme != "https":
            return Route(server, headers)
        return Route(server, headers, tls_of(self._extender), self._extender.tls.server_name or None)


def _as_go_says(error: BaseException) -> str:
    if isinstance(error, TimeoutError):
        return "context deadline exceeded (Client.Timeout exceeded while awaiting headers)"
    if isinstance(error, aiohttp.ClientConnectorError) and isinstance(error.os_error, ConnectionRefusedError):
        return f"dial tcp {error.host}:{error.port}: connect: connection refused"
    return "EOF" if isinstance(error, aiohttp.ServerDisconnectedError) else describe(error)
