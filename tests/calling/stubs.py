"""Extenders on loopback, each a few functions from a request to its reply."""

import json
import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.builders import CONFIG_HEADER, container, pod
from tests.live import Service

HANG = object()


class Stubs:
    """A verb's function returns a reply, a bare status, or HANG to say nothing until the test ends."""

    def __init__(self, tls: ssl.SSLContext | None = None):
        self.calls = []  # The extender's name, the verb and the request.
        self.config = []
        self._verbs, self._ended = {}, threading.Event()
        stubs = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                reply = stubs._reply(self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                status, body = (reply, b"") if isinstance(reply, int) else (200, json.dumps(reply).encode())
                with suppress(OSError):
                    self.send_response(status)
                    self.send_header("Content-Length", str(len(body)))
                    self.end_headers()
                    self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._ended.set()
        self._server.shutdown()
        self._server.server_close()

    def add(self, name, **fields):
        """It manages `example.com/NAME`. Functions are its verbs, and other keywords go to its configuration."""
        entry = {
            "urlPrefix": f"{self.url}/{name}/",
            "weight": 1,
            "nodeCacheCapable": True,
            "managedResources": [{"name": f"example.com/{name}", "ignoredByScheduler": True}],
        }
        for key, value in fields.items():
            if callable(value):
                self._verbs[name, key] = value
                entry[f"{key}Verb"] = key
            else:
                entry[key] = value
        self.config.append(entry)

    def about(self, pod_name):
        return [call for call in list(self.calls) if name_of(call[2]) == pod_name]

    def _reply(self, path, request):
        _, name, verb = path.split("/")
        self.calls.append((name, verb, request))
        reply = self._verbs[name, verb](request)
        if reply is HANG:
            self._ended.wait()
            return 500
        return reply


def name_of(request):
    return request.get("PodName") or request["Pod"]["metadata"]["name"]


def offered(request):
    return sorted(request["NodeNames"] or [node["metadata"]["name"] for node in request["Nodes"]["items"]])


def keeps(*names, **reply):
    return lambda request: {"NodeNames": [name for name in offered(request) if name in names], **reply}


def scoring(**scores):
    return lambda _: [{"Host": name, "Score": score} for name, score in scores.items()]


def needing(name, *extenders, cpu=None, **fields):
    """A pod that these extenders manage."""
    app, amounts = container(cpu=cpu), {f"example.com/{each}": "1" for each in extenders}
    app["resources"] = {"requests": app["resources"]["requests"] | amounts, "limits": amounts}
    return pod(name, containers=[app], **fields)


def start_berth(box, extenders, *flags, **config):
    path = box.directory / f"extenders-{box.namespace}.json"
    path.write_text(json.dumps(CONFIG_HEADER | {"extenders": extenders} | config))
    return Service(box, "--config", path, *flags)


def bind_through(box, request):
    target = {"kind": "Node", "name": request["Node"]}
    binding = {"apiVersion": "v1", "kind": "Binding", "metadata": {"name": request["PodName"]}, "target": target}
    box.api.request("POST", box.api.path("Pod", request["PodName"], request["PodNamespace"]) + "/binding", binding)
    return {"Error": ""}
