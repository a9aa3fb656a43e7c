"""One watch request, read as events."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import aiohttp

from scheduler.kube.client import Client
from scheduler.kube.decoding import decode
from scheduler.kube.errors import ApiError, Unreachable
from scheduler.kube.pool import TRANSPORT_ERRORS, describe

WATCH_SECONDS = (300, 600)  # As in client-go.
# Bookmarks are not guaranteed, but the end of a watch is. Short watches let us tell a quiet one from a dead one.
SHORT_WATCH_SECONDS = (20, 30)
IDLE_SECONDS = 25.0  # Load balancers cut a connection that is idle for a little longer, which is no failure.
GRACE_SECONDS = 5.0
MAX_EVENT_BYTES = 64 << 20  # Far above what etcd stores; it only stops a stream that has no line ends.

Event = tuple[str, dict[str, Any]]
Decode = Callable[[bytes], Any]


class CannotResume(Unreachable):
    """Watching again from the same version would fail again."""


class Silent(Unreachable):
    """The connection is open, but the watch has not even ended when it should have."""


class Watch:
    """Lines are split here because aiohttp's `readline` fails on large objects."""

    def __init__(self, content: aiohttp.StreamReader, silence_seconds: float, decode: Decode) -> None:
        self._content, self._decode = content, decode
        self._silence_seconds = silence_seconds
        self._partial = bytearray()
        self._heard_at = time.monotonic()
        self.ended = False

    async def read(self) -> Iterator[Event]:
        """Wait for bytes, and return the events that they complete, parsed on demand. Safe to cancel."""
        try:
            async with asyncio.timeout(self._silence_seconds):
                chunk = await self._content.readany()
        except TimeoutError:
            raise Silent(f"the watch was silent for {time.monotonic() - self._heard_at:.0f}s") from None
        except TRANSPORT_ERRORS as error:
            if self._partial or time.monotonic() - self._heard_at < IDLE_SECONDS:
                raise Unreachable(f"the watch was cut: {describe(error)}") from error
            chunk = b""
        self._heard_at = time.monotonic()
        if not chunk:
            if self._partial:
                raise CannotResume("the watch ended with something that is not an event")
            self.ended = True
        *lines, rest = chunk.split(b"\n")
        if lines and self._partial:
            lines[0] = bytes(self._partial) + lines[0]
            self._partial.clear()
        self._partial += rest
        if len(self._partial) > MAX_EVENT_BYTES:
            raise CannotResume(f"the watch sent an event of over {MAX_EVENT_BYTES >> 20} MiB")
        return (_parse(line, self._decode) for line in lines if line)


@asynccontextmanager
async def open_watch(
    client: Client, path: str, params: Mapping[str, str | int], *, short: bool = False, decode: Decode = decode
) -> AsyncIterator[Watch]:
    """Opening and reading raise ApiError or Unreachable; so does an ERROR event, when its turn comes."""
    seconds = random.randint(*(SHORT_WATCH_SECONDS if short else WATCH_SECONDS))
    query = {**params, "watch": "true", "timeoutSeconds": seconds}
    async with client.stream(path, query) as content:
        yield Watch(content, seconds + GRACE_SECONDS, decode)


def _parse(line: bytes, decode: Decode) -> Event:
    try:
        event = decode(line)
        kind, obj = event["type"], event["object"]
        if kind != "ERROR":
            if not obj["metadata"]["resourceVersion"]:
                raise ValueError
            return kind, obj
        code, reason, message = int(obj.get("code", 500)), obj.get("reason", ""), obj.get("message", "")
    except (ValueError, KeyError, TypeError, AttributeError):
        raise CannotResume("the watch sent something that is not an event") from None
    if 400 <= code < 500:
        raise ApiError(code, reason, message)
    raise CannotResume(f"{message} ({code} {reason})")
