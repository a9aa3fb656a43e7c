"""Answer a question in a child process.

The child sees the cluster as it was at the fork, at no cost in copying, and may change it as it likes. Meanwhile the
watches and other questions go on, and an answer that nobody waits for any more can be stopped at any point.

The parent must have no other thread, or a child could start with a lock that nobody is left to release.
"""

import asyncio
import gc
import logging
import os
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

import orjson

from scheduler.errors import BerthError, InputError

log = logging.getLogger(__name__)

_ANSWERED, _FAILED, _BAD_INPUT = 0, 1, 2


class ThreadlessLoop(asyncio.SelectorEventLoop):
    """Looks host names up in a child. asyncio would use a thread, and uvloop starts four even for an IP address."""

    async def getaddrinfo(self, host: Any, port: Any, **hints: int) -> list[Any]:
        def look_up() -> object:
            try:
                return {"found": socket.getaddrinfo(host, port, **hints)}
            except OSError as error:
                return {"error": error.args}

        try:
            reply = orjson.loads(await in_child(look_up))
        except BerthError as error:
            raise socket.gaierror(socket.EAI_AGAIN, str(error)) from error
        if "error" in reply:
            raise socket.gaierror(*reply["error"])
        return [(*kind, tuple(address)) for *kind, address in reply["found"]]


async def in_child(work: Callable[[], object]) -> bytes:
    """The work's result as JSON."""
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            if not (pid := os.fork()):
                ours.close()
                _answer(work, theirs)
        try:
            ours.setblocking(False)
            reply = bytearray()
            while chunk := await asyncio.get_running_loop().sock_recv(ours, 1 << 20):
                reply += chunk
        except BaseException:
            os.kill(pid, signal.SIGKILL)
            raise
        finally:
            _, status = os.waitpid(pid, 0)  # noqa: ASYNC222  It has closed its socket by exiting, or was killed.
    if (code := os.waitstatus_to_exitcode(status)) == _ANSWERED:
        return bytes(reply)
    if code < 0:
        raise BerthError(f"the work was ended by {signal.Signals(-code).name}, perhaps for want of memory")
    raise (InputError if code == _BAD_INPUT else BerthError)(reply.decode(errors="replace"))


def _answer(work: Callable[[], object], parent: socket.socket) -> NoReturn:
    code = _FAILED
    try:
        signal.set_wakeup_fd(-1)  # It leads to the parent's loop.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        gc.freeze()  # Or a collection would write to every shared page.
        try:
            reply, code = orjson.dumps(work()), _ANSWERED
        except BerthError as error:
            reply, code = str(error).encode(errors="replace"), _BAD_INPUT if isinstance(error, InputError) else _FAILED
        except Exception as error:
            log.exception("Cannot answer the page")
            reply = f"{type(error).__name__}: {error}".encode(errors="replace")
        with suppress(OSError):
            parent.sendall(reply)
    finally:
        os._exit(code)
