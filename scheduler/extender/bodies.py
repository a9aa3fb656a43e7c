"""Reading request bodies, within a limit for each and one for all that are held at once."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from scheduler.extender.parts import MalformedRequest, TooLarge

MAX_BODY_MIB = 256  # 5,000 whole nodes of 50 KiB each.
MAX_HELD_MIB = 2 * MAX_BODY_MIB
_SMALL_BYTES = 1 << 20  # A pod and 5,000 names. No other caller can crowd these out.


class Busy(Exception):
    """Other requests hold the memory that this one needs."""


class Bodies:
    def __init__(self) -> None:
        self._held = 0

    @asynccontextmanager
    async def read(self, request: web.Request) -> AsyncIterator[bytearray]:
        """The body, decompressed, which counts as held until the block ends."""
        body = bytearray()
        try:
            _check_size(request.content_length or 0)
            async for chunk in request.content.iter_any():
                body += chunk
                self._held += len(chunk)
                _check_size(len(body))
                if len(body) > _SMALL_BYTES and self._held > MAX_HELD_MIB << 20:
                    raise Busy(f"the bodies being read are over the limit of {MAX_HELD_MIB} MiB together")
            yield body
        except (web.RequestPayloadError, ConnectionError) as error:
            raise MalformedRequest("the body is cut short, or is not encoded as its headers say") from error
        finally:
            self._held -= len(body)


def _check_size(size: int) -> None:
    if size > MAX_BODY_MIB << 20:
        raise TooLarge(f"the body is over the limit of {MAX_BODY_MIB} MiB")
