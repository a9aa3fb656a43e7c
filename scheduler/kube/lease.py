"""The election's Lease, kept in the API server."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from typing import Any

from leaderelection import LeaseConflict, LeaseStoreError
from scheduler.kube.access import Need
from scheduler.kube.client import Client
from scheduler.kube.errors import ApiError, OutcomeUnknown, Unreachable
from scheduler.kube.resources import LEASE
from scheduler.kube.watch import open_watch


class KubeLeaseStore:
    """Give it a client of its own, with no guard, so that a renewal never queues behind binds."""

    def __init__(self, client: Client, namespace: str, name: str) -> None:
        self._client = client
        self._namespace = namespace
        self._name = name

    @property
    def needs(self) -> list[Need]:
        # RBAC cannot restrict `create` by name.
        named = [Need(verb, LEASE, namespace=self._namespace, name=self._name) for verb in ("get", "update", "watch")]
        return [Need("create", LEASE, namespace=self._namespace), *named]

    async def get(self) -> dict[str, Any] | None:
        with _translated():
            try:
                return await self._client.get(LEASE.path(self._namespace, self._name))
            except ApiError as error:
                if error.status == 404:
                    return None
                raise

    async def create(self, spec: dict[str, Any]) -> dict[str, Any]:
        lease = {"apiVersion": LEASE.api_version, "kind": LEASE.kind, "metadata": {"name": self._name}, "spec": spec}
        with _translated(409):
            return await self._client.write("POST", LEASE.path(self._namespace), lease)

    async def update(self, lease: dict[str, Any]) -> dict[str, Any]:
        with _translated(404, 409):
            return await self._client.write("PUT", LEASE.path(self._namespace, self._name), lease)

    async def watch(self) -> AsyncGenerator[dict[str, Any] | None, None]:
        # Version 0 opens with the server's cached state; with no version, or with bookmarks, 1.34 fails on an etcd
        # that cannot report its progress. The selector satisfies RBAC's resourceNames.
        selection = {"fieldSelector": f"metadata.name={self._name}", "resourceVersion": "0"}
        with _translated():
            async with open_watch(self._client, LEASE.path(self._namespace), selection) as watch:
                while not watch.ended:
                    for kind, lease in await watch.read():
                        yield None if kind == "DELETED" else lease


@contextmanager
def _translated(*conflicts: int) -> Iterator[None]:
    try:
        yield
    except (ApiError, Unreachable, OutcomeUnknown) as error:
        conflict = isinstance(error, ApiError) and error.status in conflicts
        raise (LeaseConflict if conflict else LeaseStoreError)(str(error)) from error
