"""Consistent lists, a page at a time."""

from collections.abc import AsyncGenerator
from typing import Any

from scheduler.kube.client import Client
from scheduler.kube.errors import ApiError, Unreachable
from scheduler.kube.resources import Resource

PAGE_SIZE = 500


async def versioned_pages(client: Client, resource: Resource) -> AsyncGenerator[tuple[list[dict[str, Any]], str], None]:
    """Each page's objects, and the version to watch from. If the list expires on the way, raises ApiError 410."""
    # No resourceVersion: a cached list may be stale, and a stale start overfills nodes.
    params: dict[str, str | int] = {**resource.selection, "limit": PAGE_SIZE}
    type_fields = {"kind": resource.kind, "apiVersion": resource.api_version}  # Items of a list come without them.
    while True:
        page = await client.get(resource.path(), params)
        metadata = page.get("metadata") or {}
        if "items" not in page or not metadata.get("resourceVersion"):
            raise Unreachable(f"GET {client.connection.server}{resource.path()}: the reply is not a list")
        items = page["items"] or []
        for obj in items:
            obj.update(type_fields)
        yield items, metadata["resourceVersion"]
        if not metadata.get("continue"):
            return
        params["continue"] = metadata["continue"]


def is_absent(resource: Resource, error: Exception) -> bool:
    return resource.optional and isinstance(error, ApiError) and error.status in (403, 404)
