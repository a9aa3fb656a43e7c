"""The only writes to a member: a workload's `scale` or its autoscaler's `minReplicas`, and Events on the workload.

A scale names the version that it was decided from. Until the watch shows a later version, no other is sent.
"""

import logging
import time
from collections.abc import Callable

from attrs import define, evolve

from scheduler.fleet.federation.inputs import Reading
from scheduler.fleet.federation.member import ANSWER_SECONDS, Member
from scheduler.fleet.federation.queue import DelayedQueue
from scheduler.fleet.federation.workloads import Scalable, Setting
from scheduler.kube.client import MERGE_PATCH, Client
from scheduler.kube.errors import ApiError, OutcomeUnknown, RequestError
from scheduler.kube.events import Event, EventSink, Subject

log = logging.getLogger(__name__)

_WATCH_SECONDS = 10.0  # How long a watch may take to show a version that the server has.
_CONFLICT_SECONDS = 0.5
_DOUBT_SECONDS = 75.0  # An API server gives up on a request after a minute.


async def write_replicas(
    client: Client, setting: Setting, replicas: int, *, any_version: bool = False, dry_run: bool = False
) -> None:
    """Set the replicas of the very object that was read, and unless `any_version` only if it is unchanged."""
    _, namespace, name = setting.workload.target
    if setting.autoscaler:
        path, spec = setting.kind.path(namespace, setting.autoscaler.name), {"minReplicas": replicas}
    else:
        path, spec = setting.kind.path(namespace, name, "scale"), {"replicas": replicas}
    if dry_run:
        path += "?dryRun=All"
    uid = (setting.autoscaler or setting.workload).uid
    patch = {"metadata": {"uid": uid} if any_version else {"resourceVersion": setting.version}, "spec": spec}
    await client.write("PATCH", path, patch, content_type=MERGE_PATCH, timeout=ANSWER_SECONDS)


@define
class _Write:
    version: str
    replicas: int
    lowest: int  # The least that it, or an earlier one with no known outcome, may have set.
    lowest_until: float = float("inf")
    busy_until: float = float("inf")
    applied: bool = False
    superseded: bool = False  # The server has a later version, through this write or another.
    failed: bool = False


class Scaler:
    def __init__(
        self, member: Member, client: Client, events: EventSink, queue: DelayedQueue, count: Callable[[str], object]
    ) -> None:
        """`count` is given the cause of each scale, or "error"."""
        self._member, self._client, self._events, self._queue, self._count = member, client, events, queue, count
        self._writes: dict[str, _Write] = {}

    def corrected(self, key: str, setting: Setting, reading: Reading) -> Reading:
        """The reading, allowing for a write that the watch does not show yet."""
        write = self._writes.get(key)
        if write is None or write.version != setting.version:
            self._writes.pop(key, None)
            return reading
        if (doubt := write.lowest_until - time.monotonic()) > 0:
            reading = evolve(reading, ready_at_least=min(reading.ready_at_least, write.lowest))
            self._queue.add(key, doubt)
        return evolve(reading, replicas=write.replicas if write.applied else reading.replicas, refusing=write.failed)

    def begin(self, key: str, setting: Setting, replicas: int) -> bool:
        """Return whether `send` is to follow."""
        last, lowest = self._writes.get(key), replicas
        if last:
            if (wait := last.busy_until - time.monotonic()) > 0:
                self._queue.add(key, wait)
                return False
            if last.superseded:
                self._member.doubt_watch(setting.kind)
            if time.monotonic() < last.lowest_until:
                lowest = min(lowest, last.lowest)
        self._writes[key] = _Write(setting.version, replicas, lowest, failed=bool(last and last.failed))
        return True

    async def send(self, key: str, setting: Setting, replicas: int, cause: str, why: str) -> None:
        write, name = self._writes.get(key) or _Write("", 0, 0), self._member.name
        workload = setting.workload
        try:
            await write_replicas(self._client, setting, replicas)
        except RequestError as error:
            if not isinstance(error, ApiError) or error.status not in (404, 409):
                in_doubt = isinstance(error, OutcomeUnknown) or write.lowest < replicas
                write.failed, write.lowest_until = True, time.monotonic() + (_DOUBT_SECONDS if in_doubt else 0)
                write.busy_until = time.monotonic() + self._queue.back_off(key, name)
                self._queue.add(key)  # The other clusters no longer wait for this one.
                self._count("error")
                log.warning("Cannot scale %s in %s to %d: %s", workload.target, name, replicas, error)
                if isinstance(error, ApiError):
                    self.report(workload, "Warning", "FailedScale", f"Cannot scale to {replicas}: {error}")
                return
            self._queue.add(key, _CONFLICT_SECONDS)  # A change to an autoscaler's status alone brings no decision.
        else:
            write.applied = True
            self._queue.succeeded(key, name)
            self._count(cause)
            change = f"{setting.change_to(replicas)}, because {why}"
            log.info("Scaled %s in %s %s", workload.target, name, change)
            self.report(workload, "Normal", "Scaled", f"Scaled {change}")
        write.superseded, write.failed, write.busy_until = True, False, time.monotonic() + _WATCH_SECONDS
        self._queue.add(key, _WATCH_SECONDS)

    def report(self, workload: Scalable, kind: str, reason: str, note: str) -> None:
        subject = Subject("apps/v1", *workload.target, workload.uid)
        self._events.emit(Event(subject, kind, reason, "Scaling", note, "berth/federate"))

    def forget(self, key: str) -> None:
        self._writes.pop(key, None)
