"""What any long-running command needs from its process: a loop, signals, short pauses, and permissions."""

import asyncio
import gc
import logging
import signal
from collections.abc import Callable, Coroutine, Iterable
from typing import Any

from prometheus_client import disable_created_metrics

from scheduler.daemon.garbage import collect_now_and_then, keep_collections_short
from scheduler.errors import BerthError
from scheduler.kube.access import Need, may_be_starting, missing_permissions
from scheduler.kube.client import Client
from scheduler.kube.errors import ApiError, Unreachable

log = logging.getLogger(__name__)

_DOUBT_SECONDS = 0.5
_MAX_DOUBTS = 20  # A gateway may hide the server's readiness for good.


def run_service(service: Callable[[asyncio.Event], Coroutine[Any, Any, None]]) -> None:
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
        with asyncio.Runner(loop_factory=_new_loop) as runner:
            runner.run(main())
    except ExceptionGroup as group:
        expected, unexpected = group.split(BerthError)
        if unexpected or not expected:
            raise
        raise first_error(expected) from None
    finally:
        gc.freeze()  # Or the interpreter spends seconds on a last collection of a large snapshot.


def first_error(group: BaseException) -> BaseException:
    while isinstance(group, BaseExceptionGroup):
        group = group.exceptions[0]
    return group


async def require_permissions(client: Client, needs: Iterable[Need]) -> None:
    """Wait for the API server, and fail if it would refuse anything that we are going to ask."""
    needs, delay, doubts = list(needs), 0.25, 0
    while True:
        # A server that is starting denies everything until it has read its roles.
        believed = doubts >= _MAX_DOUBTS or not await may_be_starting(client)
        try:
            denial = await _denial(client, needs)
        except (ApiError, Unreachable) as error:
            log.warning("Cannot reach the API server, trying again in %.1fs: %s", delay, error)
            await asyncio.sleep(delay)
            delay = min(2 * delay, 8)
            continue
        if denial is None:
            return
        if believed:
            raise BerthError(denial)
        if not doubts:
            log.warning("The API server is not ready, so asking again about: %s", denial)
        doubts += 1
        await asyncio.sleep(_DOUBT_SECONDS)


async def _denial(client: Client, needs: list[Need]) -> str | None:
    try:
        missing = await missing_permissions(client, needs)
    except ApiError as error:
        if error.status == 429:
            raise
        return f"{client.connection.server} refused Berth's credentials: {error}"
    return f"missing permission to {'; '.join(missing)}" if missing else None


def _new_loop() -> asyncio.AbstractEventLoop:
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()


def _report_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """uvloop's TLS layer may write to a socket that has just closed. Its request fails, and is reported, anyway."""
    transport = context.get("transport")
    if isinstance(context.get("exception"), RuntimeError) and transport is not None and transport.is_closing():
        log.debug("A connection closed while in use: %s", context["exception"])
    else:
        loop.default_exception_handler(context)
