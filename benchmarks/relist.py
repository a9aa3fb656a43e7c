"""A loopback proxy that can make its client list all pods again, without disturbing the API server."""

import asyncio
import contextlib
import ssl
import threading
from collections.abc import Iterator

import aiohttp
from aiohttp import web

from scheduler.sandbox import Sandbox, free_port

EXPIRED = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "reason": "Expired", "code": 410}


class RelistProxy:
    """After `expire`, watches of pods get 410 until the client has listed them. Then `relisted` is set."""

    def __init__(self, box: Sandbox) -> None:
        self._box = box
        self._port = free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        self.relisted = threading.Event()
        self._expired = False
        self._listing = False
        self._pod_watches: set[aiohttp.ClientResponse] = set()
        self._loop = asyncio.new_event_loop()

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        runner = self._loop.run_until_complete(self._start())
        thread = threading.Thread(target=self._loop.run_forever, name="proxy")
        thread.start()
        try:
            yield
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            thread.join()
            self._loop.run_until_complete(self._session.close())
            self._loop.run_until_complete(runner.cleanup())
            self._loop.close()

    def expire(self) -> None:
        def cut() -> None:
            self._expired = True
            for watch in list(self._pod_watches):
                watch.close()

        self._loop.call_soon_threadsafe(cut)

    async def _start(self) -> web.ServerRunner:
        connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=self._box.ca_file), limit=0)
        self._session = aiohttp.ClientSession(
            self._box.url,
            connector=connector,
            headers={"Authorization": f"Bearer {self._box.token}", "Accept-Encoding": "identity"},
            timeout=aiohttp.ClientTimeout(),
        )
        runner = web.ServerRunner(
            web.Server(self._forward, handler_cancellation=True, access_log=None), shutdown_timeout=1
        )
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", self._port).start()
        return runner

    async def _forward(self, request: web.BaseRequest) -> web.StreamResponse:
        is_pods, is_watch = request.path == "/api/v1/pods", "watch" in request.query
        if is_pods and self._expired:
            if not is_watch:
                self._listing |= "continue" in request.query or request.query.get("limit") != "1"  # Not a mere probe.
            elif self._listing:
                self._expired = False
                self.relisted.set()
            else:
                return web.json_response(EXPIRED, status=410)
        headers = {name: request.headers[name] for name in ("Content-Type", "Accept") if name in request.headers}
        body = await request.read()
        async with self._session.request(request.method, request.rel_url, data=body or None, headers=headers) as reply:
            response = web.StreamResponse(status=reply.status, headers={"Content-Type": reply.content_type})
            if is_pods and is_watch:
                self._pod_watches.add(reply)
            try:
                with contextlib.suppress(aiohttp.ClientError, ConnectionError):  # Either side may hang up.
                    await response.prepare(request)
                    async for chunk in reply.content.iter_any():
                        await response.write(chunk)
            finally:
                self._pod_watches.discard(reply)
            return response
