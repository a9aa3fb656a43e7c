"""Serve the page and its answers. They are read with the user's credentials, so only that user may ask.

Every path begins with a secret. A cookie would not do, since a browser sends it to every port of the host.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from aiohttp import web
from yarl import URL

from scheduler.errors import BerthError, InputError
from scheduler.service.server import is_loopback, serving
from scheduler.ui.forking import in_child
from scheduler.ui.page import page
from scheduler.ui.questions import QUESTIONS, SLOW, Question
from scheduler.ui.sources import Source
from scheduler.ui.what_if import what_if

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",  # The page carries the rest, so that an export has it too.
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_QUICK_AT_ONCE, _SLOW_AT_ONCE = 4, 2


async def serve(source: Source, address: tuple[str, int], stop: asyncio.Event) -> None:
    """Return after `stop` is set."""
    root = f"/{secrets.token_hex(24)}/"
    async with serving(_Routes(source, root).app, address, path=root), asyncio.TaskGroup() as tasks:
        following = tasks.create_task(source.follow(), name="follow")
        await stop.wait()
        following.cancel()


class _Routes:
    def __init__(self, source: Source, root: str) -> None:
        self._source, self._html = source, page()
        self._quick, self._slow = asyncio.Semaphore(_QUICK_AT_ONCE), asyncio.Semaphore(_SLOW_AT_ONCE)
        self.app = web.Application(
            middlewares=[web.middleware(partial(_guard, root))], handler_args={"handler_cancellation": True}
        )
        self.app.router.add_get(root, self._page)
        self.app.router.add_get(f"{root}api/status", self._status)
        self.app.router.add_get(f"{root}api/what-if", self._what_if)
        for name, question in QUESTIONS.items():
            self.app.router.add_get(f"{root}api/{name}", partial(self._ask, question))

    async def _page(self, request: web.Request) -> web.Response:
        return web.Response(text=self._html, content_type="text/html")

    async def _status(self, request: web.Request) -> web.Response:
        return web.json_response(self._source.status())

    async def _ask(self, question: Question, request: web.Request) -> web.Response:
        async with self._slow if question in SLOW else self._quick:
            return _json(await in_child(partial(self._now, question, request.query)))

    def _now(self, question: Question, query: Mapping[str, str]) -> object:
        self._source.prepare()
        return question(self._source, query)

    async def _what_if(self, request: web.Request) -> web.Response:
        drain, add = (request.query.getall(name, list[str]()) for name in ("drain", "add"))
        async with self._slow:
            return _json(await in_child(partial(what_if, self._source, await self._source.objects(), drain, add)))


def _json(body: bytes) -> web.Response:
    return web.Response(body=body, content_type="application/json")


async def _guard(
    root: str, request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    response: web.StreamResponse
    if not _names_loopback(request.headers.get("Host", "")):  # Any site can point its own name at 127.0.0.1.
        response = web.Response(status=403, text="This page is served only as localhost or 127.0.0.1.")
    elif not secrets.compare_digest(request.path[: len(root)].encode(errors="replace"), root.encode()):
        response = web.Response(
            status=403, text="Open the whole address that berth ui printed. It is new at each start."
        )
    elif request.path != root and request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
        response = web.Response(status=403, text="Only Berth's own page may ask this.")
    else:
        try:
            response = await handler(request)
        except BerthError as error:
            response = web.json_response({"error": str(error)}, status=400 if isinstance(error, InputError) else 500)
    response.headers.update(_HEADERS)
    return response


def _names_loopback(header: str) -> bool:
    """Any port will do, since a tunnel may change it."""
    try:
        return is_loopback(URL.build(scheme="http", authority=header).host or "")
    except ValueError:
        return False
