"""Feed the state from the watches, and know whether it can be trusted."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from scheduler.core.state import ClusterState
from scheduler.kube.access import Need
from scheduler.kube.client import Client
from scheduler.kube.reflector import SLICE_SECONDS, Reflector
from scheduler.kube.resources import POD, WATCHED

NEEDS = tuple(Need(verb, resource) for resource in WATCHED if not resource.optional for verb in ("list", "watch"))

_PERIOD_SECONDS = 180.0
_EPOCH = time.time() - time.monotonic()


def now() -> float:
    """Seconds since the epoch, on a clock that a step of the wall clock does not move."""
    return _EPOCH + time.monotonic()


class Signal:
    """Wakes whoever is waiting at the moment. Waiters check their own condition, so a spurious wake is harmless."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def send(self) -> None:
        self._event.set()
        self._event.clear()

    async def wait(self, timeout: float | None = None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._event.wait()


class _Sink:
    def __init__(self, informers: "Informers", kind: str) -> None:
        self._informers, self._kind, self._state = informers, kind, informers.state

    def apply(self, obj: dict[str, Any]) -> None:
        if self._informers.on_pod and self._kind == POD.key:
            self._informers.on_pod(obj)
        self._informers.submit(partial(self._state.apply, self._kind, obj))

    def delete(self, obj: dict[str, Any]) -> None:
        self._informers.submit(partial(self._state.delete, self._kind, obj))

    def retain(self, uids: set[str]) -> None:
        self._informers.submit(partial(self._state.retain, self._kind, uids))


class Informers:
    """The one way into the state. While a decision is under way, changes queue up behind it in order."""

    def __init__(self, client: Client, state: ClusterState) -> None:
        self.state = state
        self.changed = Signal()
        self.on_pod: Callable[[dict[str, Any]], None] | None = None
        self.stale = [resource.plural for resource in WATCHED]
        self.reflectors = [Reflector(client, each, _Sink(self, each.key), self._on_state) for each in WATCHED]
        self.pods = next(reflector for reflector in self.reflectors if reflector.resource is POD)
        self._held: deque[Callable[[], object]] | None = None

    @property
    def paused(self) -> bool:
        return self._held is not None

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for reflector in self.reflectors:
                tasks.create_task(reflector.run(), name=f"watch {reflector.resource}")

    async def synced(self) -> None:
        while self.stale:
            await self.changed.wait()

    async def every_few_minutes(self, task: Callable[[], object]) -> None:
        """Run a task on the state, never in the middle of a decision."""
        while True:
            await asyncio.sleep(_PERIOD_SECONDS)
            self.submit(task)

    def submit(self, change: Callable[[], object]) -> None:
        if self._held is None:
            self.state.cluster.now = now()  # A pod's wait is timed from here.
            change()
            self.changed.send()
        else:
            self._held.append(change)

    def pause(self) -> None:
        if self._held is None:
            self._held = deque()

    async def resume(self) -> None:
        slice_end = time.monotonic() + 4 * SLICE_SECONDS  # Longer than a watch's, so that the queue does drain.
        while self._held:
            self._held.popleft()()
            if time.monotonic() > slice_end:
                await asyncio.sleep(0)
                slice_end = time.monotonic() + 4 * SLICE_SECONDS
        self._held = None
        self.changed.send()

    def _on_state(self) -> None:
        self.stale = [str(reflector.resource) for reflector in self.reflectors if not reflector.fresh]
        self.changed.send()
