"""A small blocking client for setting the stage: plain dicts in and out, addressed by kind."""

import builtins
import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, urlencode

import orjson
import urllib3

from scheduler.kube.decoding import decode
from scheduler.sandbox.waiting import SandboxError

Object = dict[str, Any]
T = TypeVar("T")

_WORKERS = 8
_PATCH_TYPES = {"merge": "merge-patch", "strategic": "strategic-merge-patch"}


class ApiError(SandboxError):
    """A request failed. `status` is the HTTP status, or 0 if there was no answer."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@contextlib.contextmanager
def ignoring(*statuses: int) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status not in statuses:
            raise


def concurrently(work: Callable[[T], Object | None], items: Iterable[T]) -> list[Object]:
    """Apply `work` to every item on a few threads, and return the objects in order."""
    results: list[Object] = []
    remaining = iter(items)
    with ThreadPoolExecutor(_WORKERS) as pool:
        while batch := list(islice(remaining, 1000)):
            results += filter(None, pool.map(work, batch))
    return results


class _Resource(NamedTuple):
    api_version: str
    plural: str
    namespaced: bool


def _root(api_version: str) -> str:
    return "/api/v1" if api_version == "v1" else f"/apis/{api_version}"


class Api:
    """Calls that name no namespace use `self.namespace`. In `list` and `watch`, "" means all namespaces."""

    def __init__(self, url: str, ca_file: Path, token: str) -> None:
        self.url = url
        self.ca_file = ca_file
        self.token = token
        self.namespace = "default"
        self._pool = urllib3.PoolManager(maxsize=2 * _WORKERS, ca_certs=str(ca_file), retries=False, timeout=120)
        self._resources: dict[str, _Resource] = {}

    def close(self) -> None:
        self._pool.connection_from_url(self.url).close()

    def request(self, method: str, path: str, body: object = None, content_type: str = "application/json") -> Any:
        """Any request. Returns parsed JSON, or text if the answer is not JSON."""
        with self._open(method, path, body, content_type) as response:
            is_json = response.headers.get("Content-Type", "").startswith("application/json")
            return decode(response.data) if is_json else response.data.decode()

    def create(self, obj: Object) -> Object:
        """Create an object, with its `status` if it has one. `apiVersion` may be left out."""
        kind = obj["kind"]
        namespace = obj["metadata"].get("namespace")
        body = {"apiVersion": self._resource(kind).api_version, **obj}
        created: Object = self.request("POST", self.path(kind, namespace=namespace), body)
        name = created["metadata"]["name"]
        if kind == "Namespace":
            self.add_default_account(name)
        if obj.get("status") and kind != "Node":  # Only a Node keeps the status that it is created with.
            return self.patch(kind, name, {"status": obj["status"]}, namespace, subresource="status")
        return created

    def create_all(self, objects: Iterable[Object]) -> builtins.list[Object]:
        """Create many objects concurrently, so in no particular order."""
        return concurrently(self.create, objects)

    def add_default_account(self, namespace: str) -> None:
        """Admission refuses pods until this exists, and the controller that makes it may be off, or slower."""
        with ignoring(409):
            self.create({"kind": "ServiceAccount", "metadata": {"name": "default", "namespace": namespace}})

    def get(self, kind: str, name: str, namespace: str | None = None) -> Object:
        found: Object = self.request("GET", self.path(kind, name, namespace))
        return found

    def find(self, kind: str, name: str, namespace: str | None = None) -> Object | None:
        """Like `get`, but None if there is no such object."""
        with ignoring(404):
            return self.get(kind, name, namespace)
        return None

    def list(
        self, kind: str, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> builtins.list[Object]:
        query = urlencode({"labelSelector": labels, "fieldSelector": fields})
        listing = self.request("GET", f"{self.path(kind, namespace=namespace)}?{query}")
        return [{"apiVersion": listing["apiVersion"], "kind": kind, **item} for item in listing.get("items") or ()]

    def watch(
        self, kind: str, namespace: str | None = None, *, fields: str = "", since: str = "0", seconds: int = 100
    ) -> Iterator[tuple[str, Object]]:
        """Yield (event type, object) for `seconds`. From version "0", existing objects come first.

        An empty version would ask for the very latest state, which times out on an etcd older than 3.4.31.
        """
        query = urlencode({"watch": 1, "fieldSelector": fields, "resourceVersion": since, "timeoutSeconds": seconds})
        with self._open("GET", f"{self.path(kind, namespace=namespace)}?{query}") as response:
            for line in response:
                event = decode(line)
                if event["type"] == "ERROR":
                    raise ApiError(event["object"]["code"], f"watch of {kind}: {event['object']['message']}")
                yield event["type"], event["object"]

    def patch(
        self,
        kind: str,
        name: str,
        patch: object,
        namespace: str | None = None,
        *,
        subresource: str = "",
        style: str = "merge",
    ) -> Object:
        """`style` is merge or strategic, as in `kubectl patch --type`."""
        path = f"{self.path(kind, name, namespace)}/{subresource}".rstrip("/")
        patched: Object = self.request("PATCH", path, patch, f"application/{_PATCH_TYPES[style]}+json")
        return patched

    def delete(
        self, kind: str, name: str, namespace: str | None = None, *, grace_seconds: int | None = None, uid: str = ""
    ) -> None:
        """Start deleting an object, if it exists."""
        options = {
            "gracePeriodSeconds": grace_seconds,
            "propagationPolicy": "Background",
            "preconditions": {"uid": uid} if uid else None,
        }
        with ignoring(404):
            self.request("DELETE", self.path(kind, name, namespace), options)

    def purge(self, obj: Object) -> None:
        """Delete an object as the server returned it, with no grace period and past its finalizers."""
        kind, meta = obj["kind"], obj["metadata"]
        name, namespace = meta["name"], meta.get("namespace")
        self.delete(kind, name, namespace, grace_seconds=0)
        if meta.get("finalizers") and kind != "CustomResourceDefinition":  # That one's finalizer deletes its objects.
            with ignoring(404):
                self.patch(kind, name, {"metadata": {"finalizers": None}}, namespace)

    def path(self, kind: str, name: str = "", namespace: str | None = None) -> str:
        resource = self._resource(kind)
        namespace = self.namespace if namespace is None else namespace
        scope = f"/namespaces/{namespace}" if resource.namespaced and namespace else ""
        return f"{_root(resource.api_version)}{scope}/{resource.plural}/{quote(name)}".rstrip("/")

    def _resource(self, kind: str) -> _Resource:
        if kind not in self._resources:
            self._resources = dict(self._discover())
        if kind not in self._resources:
            raise ApiError(404, f"the API server has no kind {kind!r}")
        return self._resources[kind]

    def _discover(self) -> Mapping[str, _Resource]:
        # A group lists its preferred version first.
        versions = [
            each["groupVersion"] for group in self.request("GET", "/apis")["groups"] for each in group["versions"]
        ]
        found: dict[str, _Resource] = {}
        for version in ("v1", *versions):  # The core group first: Event is in two.
            with ignoring(404):  # A custom resource's group may be going away.
                for entry in self.request("GET", _root(version))["resources"]:
                    if "/" not in entry["name"]:
                        found.setdefault(entry["kind"], _Resource(version, entry["name"], entry["namespaced"]))
        return found

    @contextlib.contextmanager
    def _open(
        self, method: str, path: str, body: object = None, content_type: str = "application/json"
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": content_type}
        payload = None if body is None else orjson.dumps(body)
        try:
            with self._pool.request(method, self.url + path, payload, headers=headers, preload_content=False) as reply:
                if reply.status >= 400:
                    text = reply.data.decode(errors="replace")
                    message = orjson.loads(text).get("message", text) if text.startswith("{") else text
                    raise ApiError(reply.status, f"{method} {path}: {reply.status} {message}")
                yield reply
        except urllib3.exceptions.HTTPError as error:
            raise ApiError(0, f"{method} {path}: {error}") from error
