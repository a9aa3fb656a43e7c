"""Write to PodGroups how their gangs stand. A status only moves forwards, so two writers cannot undo each other."""

import asyncio
import logging
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from predicates.kinds import KINDS, Kind
from predicates.model.meta import format_time
from predicates.model.pod_groups import SCHEDULED_CONDITIONS, PodGroup
from predicates.snapshot.stores import Key, Store
from scheduler.core.engine import Engine
from scheduler.core.gangs.membership import Gang, Gangs
from scheduler.core.gangs.needs import pod_group
from scheduler.documents.text import printable
from scheduler.kube.access import Need
from scheduler.kube.client import MERGE_PATCH, Client
from scheduler.kube.errors import ApiError, RequestError
from scheduler.kube.writes import MAX_MESSAGE_CHARS

log = logging.getLogger(__name__)

_RESOURCES = [each for each in KINDS if each.kind == "PodGroup"]
_VOLCANO = next(each for each in _RESOURCES if each.key == "VolcanoPodGroup")

# Berth schedules without these. Volcano's older CRD has no status subresource.
NEEDS = (*(Need("patch", each, "status") for each in _RESOURCES), Need("patch", _VOLCANO))

_PERIOD_SECONDS = 1.0
_REWRITE_SECONDS = 10.0  # Between two writes that differ only in their message.
_AFTER_FAILURE_SECONDS = 30.0
_WRITE_SECONDS = 10.0
_WRITERS = 8
_APPLY = "application/apply-patch+yaml"
_PENDING, _ADMITTED, _STARTED = "Pending", "Inqueue", "Running"
_ORDER = ("", _PENDING, _ADMITTED, "Scheduling", _STARTED)  # Any other phase is somebody else's, and is left alone.


class _Status(NamedTuple):
    resource: Kind
    key: Key
    group: PodGroup
    phase: str
    message: str = ""  # Only the native kind has a place for it.


class _Written(NamedTuple):
    phase: str
    message: str
    since: str  # When it entered that phase.
    rests_until: float
    has_failed: bool = False


class GroupStatus:
    def __init__(self, engine: Engine, client: Client, *, volcano: bool) -> None:
        self._engine, self._client, self._volcano = engine, client, volcano
        stores = {kind.key: kind.store(engine.cluster) for kind in KINDS if kind.kind == "PodGroup" and kind.store}
        self._stores: dict[Kind, Store[PodGroup]] = {each: stores[each.key] for each in _RESOURCES}
        self._written: dict[str, _Written] = {}  # By UID.
        self._writing: dict[str, str] = {}  # The namespace of each write under way, by UID.
        self._warned: set[tuple[Kind, int | None]] = set()

    async def run(self) -> None:
        """No write waits for another namespace's, which a webhook may hold up."""
        async with asyncio.TaskGroup() as tasks:
            while True:
                now, due = asyncio.get_running_loop().time(), dict[str, list[_Status]]()
                wanted = {status.group.uid: status for status in self._wanted()}
                self._written = {uid: each for uid, each in self._written.items() if uid in wanted}
                busy = set(self._writing.values())
                for uid, status in wanted.items():
                    if status.key[0] not in busy and self._is_due(status, self._written.get(uid), now):
                        due.setdefault(status.key[0], []).append(status)
                        self._writing[uid] = status.key[0]
                for statuses in due.values():
                    for first in range(min(_WRITERS, len(statuses))):
                        tasks.create_task(self._write_each(statuses[first::_WRITERS]), name="group status")
                await asyncio.sleep(_PERIOD_SECONDS)

    def _wanted(self) -> Iterator[_Status]:
        """A later one for the same group replaces an earlier."""
        if self._volcano:  # Operators create no pods before this, so there is no gang yet.
            for key, group in self._stores[_VOLCANO].items.items():
                if group.phase in ("", _PENDING):
                    yield _Status(_VOLCANO, key, group, _ADMITTED)
        gangs = self._engine.feature(Gangs)
        if gangs is None or not any(each.items for each in self._stores.values()):
            return
        for gang in gangs:
            if gang.scheduler_name in self._engine.profiles and (status := self._status_of(gang)):
                yield status

    def _status_of(self, gang: Gang) -> _Status | None:
        key, group = (gang.key.namespace, gang.key.name), pod_group(gang.key, self._engine.cluster)
        if not isinstance(group, PodGroup) or group.phase not in _ORDER[:-1]:
            return None
        resource = next(each for each, store in self._stores.items() if store.items.get(key) is group)
        if resource is _VOLCANO and not self._volcano:
            return None
        if gang.is_bound(self._engine.cluster):
            return _Status(resource, key, group, _STARTED)
        if gang.key.is_native:
            return _Status(resource, key, group, _PENDING, gang.message) if gang.refusal_stands else None
        return None if group.phase or resource is _VOLCANO else _Status(resource, key, group, _PENDING)

    @staticmethod
    def _is_due(status: _Status, last: _Written | None, now: float) -> bool:
        if last is None:
            return True
        if last.has_failed:
            return now >= last.rests_until
        if status.phase != last.phase:
            return _ORDER.index(status.phase) > _ORDER.index(last.phase)
        return status.message != last.message and now >= last.rests_until

    async def _write_each(self, statuses: list[_Status]) -> None:
        clock = asyncio.get_running_loop().time
        for status in statuses:
            uid, last = status.group.uid, self._written.get(status.group.uid)
            since = last.since if last and last.phase == status.phase else format_time(time.time())
            try:
                async with asyncio.timeout(_WRITE_SECONDS):
                    await self._write(status, since)
                self._written[uid] = _Written(status.phase, status.message, since, clock() + _REWRITE_SECONDS)
            except (RequestError, TimeoutError) as error:
                self._written[uid] = _Written(status.phase, "", since, clock() + _AFTER_FAILURE_SECONDS, True)
                sort = status.resource, error.status if isinstance(error, ApiError) else None
                if sort not in self._warned and sort[1] != 404:
                    self._warned.add(sort)
                    log.warning("Cannot write the status of %s %s/%s: %s", status.resource, *status.key, error)
            del self._writing[uid]

    async def _write(self, status: _Status, since: str) -> None:
        resource, path = status.resource, status.resource.path(*status.key, "status")
        if resource.api_version in SCHEDULED_CONDITIONS:
            # Applied and not merged, so that other conditions stay.
            await self._client.write(
                "PATCH", f"{path}?fieldManager=berth&force=true", _native(status, since), content_type=_APPLY
            )
            return
        patch = {"metadata": {"uid": status.group.uid}, "status": {"phase": status.phase}}
        try:
            await self._client.write("PATCH", path, patch, content_type=MERGE_PATCH)
        except ApiError as error:
            if error.status != 404 or resource is not _VOLCANO:
                raise
            await self._client.write("PATCH", resource.path(*status.key), patch, content_type=MERGE_PATCH)


def _native(status: _Status, since: str) -> dict[str, Any]:
    has_started = status.phase == _STARTED
    condition = {
        "type": SCHEDULED_CONDITIONS[status.resource.api_version],
        "status": str(has_started),
        "reason": "Scheduled" if has_started else "Unschedulable",
        "message": printable(status.message)[:MAX_MESSAGE_CHARS],
        "lastTransitionTime": since,
    }
    return {
        "apiVersion": status.resource.api_version,
        "kind": "PodGroup",
        "metadata": {"namespace": status.key[0], "name": status.key[1], "uid": status.group.uid},
        "status": {"conditions": [condition]},
    }
