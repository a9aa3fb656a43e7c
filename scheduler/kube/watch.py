"""One watch request, read as events."""

import asyncio
import random
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
import orjson

from scheduler.kube.client import TRANSPORT_ERRORS, Client, describe
from scheduler.kube.errors import ApiError, Unreachable

# Bookmarks are not guaranteed, but the end of a watch is. Short watches let us tell a quiet one from a dead one.
WATCH_SECONDS = (20, 30)
GRACE_SECONDS = 5.0
MAX_EVENT_BYTES = 64 << 20  # Far above what etcd stores; it only stops a stream that has no line ends.

Event = tuple[str, dict[str, Any]]


class CannotResume(Unreachable):
    """Watching again from the same version would fail again."""


class Watch:
    """Lines are split here because aiohttp's `readline` fails on large objects."""

    def __init__(self, content: aiohttp.StreamReader, silence_seconds: float) -> None:
        self._content = content
        self._silence_seconds = silence_seconds
        self._partial = bytearray()
        self.ended = False

    async def read(self) -> Iterator[Event]:
        """Wait for bytes, and return the events that they complete, parsed on demand. Safe to cancel."""
        try:
            async with asyncio.timeout(self._silence_seconds):
                chunk = await self._content.readany()
        except TimeoutError:
            raise Unreachable(f"the watch was silent for {self._silence_seconds:g}s") from None
        except TRANSPORT_ERRORS as error:
            raise Unreachable(f"the watch was cut: {describe(error)}") from error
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
        return map(_parse, filter(None, lines))


@asynccontextmanager
async def open_watch(client: Client, path: str, params: Mapping[str, str | int]) -> AsyncIterator[Watch]:
    """Opening and reading raise ApiError or Unreachable; so does an ERROR event, when its turn comes."""
    seconds = random.randint(*WATCH_SECONDS)
    query = {**params, "watch": "true", "timeoutSeconds": seconds}
    async with client.stream(path, query) as content:
        yield Watch(content, seconds + GRACE_SECONDS)


def _parse(line: bytes) -> Event:
    try:
        event = orjson.loads(line)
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
