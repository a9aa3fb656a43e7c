"""Consistent lists, a page at a time."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from scheduler.kube.client import Client, Format
from scheduler.kube.errors import ApiError, Unreachable
from scheduler.kube.resources import Resource

PAGE_SIZE = 500

Items = list[dict[str, Any]]


async def versioned_pages(
    client: Client, resource: Resource, form: Format | None = None
) -> AsyncGenerator[tuple[Items, str], None]:
    """Each page's objects, and the version to watch from. If the list expires on the way, raises ApiError 410."""
    fetch = asyncio.create_task(_page(client, resource, form, {}), name="list")
    try:
        while True:
            items, metadata = await fetch
            if token := metadata.get("continue"):  # The server writes the next page while we read this one.
                fetch = asyncio.create_task(_page(client, resource, form, {"continue": token}), name="list")
            yield items, metadata["resourceVersion"]
            if not token:
                return
    finally:
        fetch.cancel()
        await asyncio.gather(fetch, return_exceptions=True)


async def _page(
    client: Client, resource: Resource, form: Format | None, position: dict[str, str]
) -> tuple[Items, dict[str, Any]]:
    # No resourceVersion: a cached list may be stale, and a stale start overfills nodes.
    page = await client.get(resource.path(), {**resource.selection, "limit": PAGE_SIZE, **position}, form=form)
    metadata = page.get("metadata") or {}
    if "items" not in page or not metadata.get("resourceVersion"):
        raise Unreachable(f"GET {client.connection.server}{resource.path()}: the reply is not a list")
    items = page["items"] or []
    type_fields = {"kind": resource.kind, "apiVersion": resource.api_version}  # Items of a list come without them.
    for obj in items:
        obj.update(type_fields)
    return items, metadata


async def list_pages(client: Client, resource: Resource) -> AsyncGenerator[Items, None]:
    """Every object once, for a one-off reader. An optional resource that is absent or forbidden has none."""
    seen: set[str] = set()
    for restarts_left in (2, 1, 0):
        try:
            async with aclosing(versioned_pages(client, resource)) as pages:
                async for items, _ in pages:
                    unseen = [obj for obj in items if obj["metadata"]["uid"] not in seen]
                    seen.update(obj["metadata"]["uid"] for obj in unseen)
                    yield unseen
            return
        except ApiError as error:
            if is_absent(resource, error):
                return
            if error.status != 410 or not restarts_left:
                raise


def is_absent(resource: Resource, error: Exception) -> bool:
    return resource.optional and isinstance(error, ApiError) and error.status in (403, 404)
