"""A loopback proxy that puts faults between a client and the sandbox's real API server.

    with Proxy(box) as proxy:                               # give the client proxy.kubeconfig
        proxy.when("POST", "/binding", times=1).drop_reply()
        held = proxy.when("PUT", "/leases/").hold()         # later: held.release()
        proxy.cut_watches("/pods")
        proxy.seen("POST", "/binding")

A path is a regular expression, searched for in the decoded path and query. The proxy runs in its own thread, so it
serves sync and async tests alike.
"""

import asyncio
import math
import re
import ssl
import threading
import time
from collections import deque
from dataclasses import dataclass
from functools import partial
from urllib.parse import unquote

import aiohttp
import orjson
from aiohttp import web
from yarl import URL

_HOP_HEADERS = {"host", "connection", "content-length", "transfer-encoding", "accept-encoding", "date"}
_CUT, _END = object(), object()


@dataclass
class Request:
    """`time` is monotonic. `status` is the real server's, whatever the client was told."""

    method: str
    path: str
    headers: dict[str, str]
    body: bytes
    time: float
    is_watch: bool
    status: int | None = None

    def json(self):
        return orjson.loads(self.body)

    def matches(self, method, path, watch):
        return method in (None, self.method) and watch in (None, self.is_watch) and bool(re.search(path, self.path))


class Rule:
    """Does nothing until it is given a fault. `hits` lists the requests that it took."""

    def __init__(self, loop, method, path, watch, times, skip, token):
        self.hits = []
        self.fault = None
        self._loop = loop
        self._pattern = (method, path, watch)
        self._left = times
        self._skip = skip
        self._token = token
        self._strays = []
        self._replies = True
        self._released = asyncio.Event()

    def hold(self):
        """Forward on `release`, even if the client has given up."""

        async def fault(forward):
            await self._released.wait()
            response = await forward()
            return response if self._replies else None

        return self._set(fault)

    def stray(self):
        """Answer 504 at once, as a gateway that gives up would, and still forward on `release`."""

        async def late(forward):
            await self._released.wait()
            await forward()

        async def fault(forward):
            self._strays.append(asyncio.create_task(late(forward)))
            return web.json_response(_status(504, "injected timeout"), status=504)

        return self._set(fault)

    def delay_reply(self, seconds):
        """Forward at once, and answer late. Not for watches."""

        async def fault(forward):
            response = await forward()
            await asyncio.sleep(seconds)
            return response

        return self._set(fault)

    def shorten_pages(self, limit):
        """Have the server cut a list into pages this small."""
        return self._set(lambda forward: forward(limit=limit))

    def hang(self):
        """Neither forward nor answer."""
        return self._set(lambda forward: asyncio.Event().wait())

    def cut(self):
        """Close the connection without forwarding."""
        return self._set(lambda forward: asyncio.sleep(0))

    def drop_reply(self, *, hang=False):
        """Forward, then close the connection, or with `hang` leave it open and silent. Not for watches."""

        async def fault(forward):
            await forward()
            if hang:
                await asyncio.Event().wait()

        return self._set(fault)

    def answer(self, status, *, message="injected fault", retry_after=None, body=None):
        """Answer in the server's place: with a Status, or with `body` as it is."""

        async def fault(forward):
            return web.Response(
                status=status,
                body=orjson.dumps(_status(status, message)) if body is None else body,
                content_type="application/json" if body is None else "text/html",
                headers={} if retry_after is None else {"Retry-After": str(retry_after)},
            )

        return self._set(fault)

    def error_event(self, status=410, message="too old resource version"):
        """Answer a watch with 200 and one ERROR event."""
        return self.answer(200, body=_error_event(status, message))

    def release(self, *, reply=True):
        """Forward what is held, and take no more. Without `reply`, the client's connection is then cut."""
        self._replies = self._replies and reply
        self.remove()
        self._loop.call_soon_threadsafe(self._released.set)

    def remove(self):
        self._left = 0

    def takes(self, request):
        if not (self.fault and self._left > 0 and request.matches(*self._pattern)):
            return False
        if self._token and request.headers.get("Authorization") != f"Bearer {self._token}":
            return False
        if self._skip:
            self._skip -= 1
            return False
        self._left -= 1
        self.hits.append(request)
        return True

    def _set(self, fault):
        self.fault = fault
        return self


class _Watch:
    """What an open watch has yet to deliver: lines, and then _CUT or _END."""

    def __init__(self, request):
        self.request = request
        self.silent = False
        self._pending = deque()
        self._arrived = asyncio.Event()

    def put(self, item):
        self._pending.append((time.monotonic(), item))
        self._arrived.set()

    def finish(self, *items):
        """Deliver these at once, in place of whatever is pending."""
        self._pending = deque((None, item) for item in items)
        self._arrived.set()

    async def take(self, lag):
        while True:
            if not self._pending:
                self._arrived.clear()
                await self._arrived.wait()
            came = self._pending[0][0]
            if came is None or (not self.silent and time.monotonic() >= came + lag(self.request)):
                return self._pending.popleft()[1]
            await asyncio.sleep(0.01)


class Proxy:
    """Serves HTTPS with the API server's own certificate. Credentials pass through."""

    def __init__(self, box):
        self.requests = []
        self._box = box
        self._rules = []
        self._lags = {}
        self._watches = set()

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="proxy", daemon=True)
        self._thread.start()
        self.port = self._call(self._start())
        self.url = f"https://127.0.0.1:{self.port}"
        self.kubeconfig = self._box.kubeconfig_for(url=self.url)
        return self

    def __exit__(self, *exception):
        self._call(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def when(self, method=None, path="", *, watch=None, times=math.inf, skip=0, token=None):
        """A rule for `times` matching requests, after the first `skip`. The oldest matching rule wins."""
        self._rules.append(rule := Rule(self._loop, method, path, watch, times, skip, token))
        return rule

    def seen(self, method=None, path="", *, watch=None):
        return [request for request in list(self.requests) if request.matches(method, path, watch)]

    def heal(self):
        """Remove every rule and lag, and forward what is held. What hangs or was silenced stays so."""
        rules, self._rules, self._lags = self._rules, [], {}
        for rule in rules:
            rule.release()

    def lag_watches(self, seconds, path=""):
        """Deliver events late, on open and future watches. `math.inf` holds them until the lag is set to 0."""
        self._lags = self._lags | {path: seconds}

    # These act on the watches that are open now, and return how many there were.

    def open_watches(self, path=""):
        return self._each_watch(path, lambda watch: None)

    def silence_watches(self, path=""):
        """Keep the connection open, and deliver nothing more."""
        return self._each_watch(path, lambda watch: setattr(watch, "silent", True))

    def cut_watches(self, path=""):
        return self._each_watch(path, lambda watch: watch.finish(_CUT))

    def end_watches(self, path=""):
        """End them cleanly, as the server does at its timeout."""
        return self._each_watch(path, lambda watch: watch.finish(_END))

    def expire_watches(self, path=""):
        """Lose the undelivered events, and end with an ERROR 410 event."""
        return self._each_watch(path, lambda watch: watch.finish(_error_event(410, "too old resource version"), _END))

    def _each_watch(self, path, act):
        async def each():
            watches = [watch for watch in self._watches if watch.request.matches(None, path, None)]
            for watch in watches:
                act(watch)
            return len(watches)

        return self._call(each())

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(30)

    async def _start(self):
        self._work = set()
        self._upstream = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=ssl.create_default_context(cafile=self._box.ca_file)),
            timeout=aiohttp.ClientTimeout(total=None),
            headers={"Accept-Encoding": "identity"},
            read_bufsize=8 << 20,
        )
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(self._box.ca_file, self._box.ca_file.with_suffix(".key"))
        self._server = web.Server(self._serve, handler_cancellation=True, access_log=None)
        self._listener = await self._loop.create_server(self._server, "127.0.0.1", 0, ssl=tls, backlog=1024)
        return self._listener.sockets[0].getsockname()[1]

    async def _stop(self):
        # A socket that was just accepted has no transport yet, and nothing would close it.
        self._loop.remove_reader(self._listener.sockets[0])
        await asyncio.sleep(0)
        self._listener.close()
        for connection in self._server.connections:
            if connection.transport:
                connection.transport.abort()
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        await self._upstream.close()
        await asyncio.sleep(0.01)  # Transports close in callbacks.

    async def _serve(self, incoming):
        request = Request(
            incoming.method,
            unquote(incoming.raw_path),
            dict(incoming.headers),
            await incoming.content.read(),
            time.monotonic(),
            is_watch=incoming.query.get("watch") in ("true", "1"),
        )
        self.requests.append(request)
        fault = next((rule.fault for rule in self._rules if rule.takes(request)), lambda forward: forward())
        work = asyncio.ensure_future(fault(partial(self._forward, incoming, request)))
        self._work.add(work)
        work.add_done_callback(self._work.discard)
        # A write outlives the client that sent it, as it would in a real network.
        response = await (work if request.method == "GET" else asyncio.shield(work))
        if response is None:
            if incoming.transport:
                incoming.transport.abort()
            raise asyncio.CancelledError
        return response

    async def _forward(self, incoming, request, **query):
        """The real server's response, or None if the client's connection is to be cut."""
        url = URL(self._box.url + incoming.rel_url.raw_path_qs, encoded=True)
        if query:
            url = url.update_query(query)
        try:
            async with self._upstream.request(
                request.method, url, headers=_end_to_end(incoming.headers), data=request.body or None
            ) as reply:
                request.status = reply.status
                if request.is_watch and reply.status == 200:
                    return await self._relay(incoming, _Watch(request), reply)
                return web.Response(status=reply.status, headers=_end_to_end(reply.headers), body=await reply.read())
        except (aiohttp.ClientError, OSError):
            return None

    async def _relay(self, incoming, watch, reply):
        async def collect():
            is_json = reply.content_type == "application/json"  # Protobuf has no lines.
            try:
                async for line in reply.content if is_json else reply.content.iter_any():
                    watch.put(line)
                watch.put(_END)
            except aiohttp.ClientError:
                watch.put(_CUT)

        collector = asyncio.create_task(collect())
        self._watches.add(watch)
        try:
            response = web.StreamResponse(headers=_end_to_end(reply.headers))
            await response.prepare(incoming)
            while True:
                item = await watch.take(self._lag)
                if item is _CUT or item is _END:
                    return response if item is _END else None
                await response.write(item)
        finally:
            self._watches.discard(watch)
            collector.cancel()
            reply.close()

    def _lag(self, request):
        return max((seconds for path, seconds in self._lags.items() if request.matches(None, path, None)), default=0)


def _end_to_end(headers):
    return [(name, value) for name, value in headers.items() if name.lower() not in _HOP_HEADERS]


def _status(code, message):
    reason = {410: "Expired", 429: "TooManyRequests", 403: "Forbidden", 409: "Conflict"}.get(code, "")
    return {
        "kind": "Status",
        "apiVersion": "v1",
        "status": "Failure",
        "code": code,
        "reason": reason,
        "message": message,
    }


def _error_event(code, message):
    return orjson.dumps({"type": "ERROR", "object": _status(code, message)}) + b"\n"
