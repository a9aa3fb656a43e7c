"""What any long-running command needs from its process: a loop, signals and short pauses."""

import asyncio
import gc
import logging
import signal
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import uvloop
from prometheus_client import disable_created_metrics

from scheduler.errors import BerthError
from scheduler.service.garbage import collect_now_and_then, keep_collections_short

log = logging.getLogger(__name__)

T = TypeVar("T")


def run_service(
    service: Callable[[asyncio.Event], Coroutine[Any, Any, None]],
    new_loop: Callable[[], asyncio.AbstractEventLoop] = uvloop.new_event_loop,
) -> None:
    """Run until the service returns. Its argument is set on SIGTERM or SIGINT."""

    async def main() -> None:
        asyncio.get_running_loop().set_exception_handler(_report_loop_error)
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        collect_now_and_then()
        await service(stop)

    disable_created_metrics()  # type: ignore[no-untyped-call]
    keep_collections_short()
    try:
        with asyncio.Runner(loop_factory=new_loop) as runner:
            runner.run(main())
    except ExceptionGroup as group:
        expected, unexpected = group.split(BerthError)
        if unexpected or not expected:
            raise
        raise first_error(expected) from None
    finally:
        gc.freeze()  # Or the interpreter spends seconds on a last collection of a large snapshot.


async def unless_stopped(stop: asyncio.Event, work: Coroutine[Any, Any, T]) -> T | None:
    """The work's result, or None if `stop` is set first, which cancels it."""
    working, waiting = asyncio.create_task(work), asyncio.create_task(stop.wait())
    try:
        await asyncio.wait([working, waiting], return_when=asyncio.FIRST_COMPLETED)
    finally:
        working.cancel()
        waiting.cancel()
        await asyncio.wait([working, waiting])
    return None if working.cancelled() else working.result()


def first_error(group: BaseException) -> BaseException:
    while isinstance(group, BaseExceptionGroup):
        group = group.exceptions[0]
    return group


def _report_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """uvloop's TLS layer may write to a socket that has just closed. Its request fails, and is reported, anyway."""
    # Only the text tells: a transport that was closed because its connect was cancelled denies `is_closing()`.
    if "transport" in context and "the handler is closed" in str(context.get("exception")):
        log.debug("A connection closed while in use: %s", context["exception"])
    else:
        loop.default_exception_handler(context)
