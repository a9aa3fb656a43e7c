"""An admission webhook on loopback that allows everything, slowly."""

import contextlib
import json
import socket
import ssl
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from scheduler.sandbox import Sandbox

DELAY_SECONDS = 8


class Webhook(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, box: Sandbox) -> None:
        """It borrows the sandbox's certificate, which is for 127.0.0.1."""
        super().__init__(("127.0.0.1", 0), _Handler)
        self._tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._tls.load_cert_chain(box.ca_file, box.ca_file.with_suffix(".key"))
        self.called, self.mended = threading.Event(), threading.Event()

    def finish_request(self, request: object, client_address: tuple[str, int]) -> None:
        assert isinstance(request, socket.socket)
        # The API server hangs up when its own client does.
        with contextlib.suppress(OSError), self._tls.wrap_socket(request, server_side=True) as connection:
            super().finish_request(connection, client_address)

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        threading.Thread(target=self.serve_forever, name="webhook").start()
        with self:
            try:
                yield
            finally:
                self.mended.set()
                self.shutdown()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Webhook

    def do_POST(self) -> None:
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        self.server.called.set()
        if not request.get("dryRun"):
            self.server.mended.wait(DELAY_SECONDS)
        body = json.dumps(review | {"response": {"uid": request["uid"], "allowed": True}}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments: object) -> None:
        pass
