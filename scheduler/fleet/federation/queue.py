"""Keys that wait until they are due. A key is in the queue once, at the earliest time that was asked for."""

import asyncio
import heapq
import time
from collections.abc import Hashable, Iterator
from contextlib import suppress

from scheduler.kube.retry import pauses

# Hundreds of workloads may be refused for days, which calls for longer pauses than one request's: from 1 s to 20 s.
_PAUSE_FACTOR = 10


class DelayedQueue:
    def __init__(self) -> None:
        self._due: dict[str, float] = {}
        self._heap: list[tuple[float, str]] = []  # It also holds times that an earlier one has replaced.
        self._pauses: dict[str, dict[Hashable, Iterator[float]]] = {}
        self._added = asyncio.Event()

    def add(self, key: str, delay: float = 0.0) -> None:
        due = time.monotonic() + delay
        if due < self._due.get(key, float("inf")):
            self._due[key] = due
            heapq.heappush(self._heap, (due, key))
            if len(self._heap) > 2 * len(self._due) + 64:
                self._heap = sorted((when, each) for each, when in self._due.items())
            self._added.set()

    def back_off(self, key: str, cause: Hashable) -> float:
        """Add the key after a pause that grows with each failure of one cause, and return the pause."""
        pause = _PAUSE_FACTOR * next(self._pauses.setdefault(key, {}).setdefault(cause, pauses()))
        self.add(key, pause)
        return pause

    def succeeded(self, key: str, cause: Hashable) -> None:
        self._pauses.get(key, {}).pop(cause, None)

    def forget(self, key: str) -> None:
        self._due.pop(key, None)
        self._pauses.pop(key, None)

    async def get(self) -> str:
        while True:
            while self._heap and self._due.get(self._heap[0][1]) != self._heap[0][0]:
                heapq.heappop(self._heap)
            wait = self._heap[0][0] - time.monotonic() if self._heap else None
            if wait is not None and wait <= 0:
                _, key = heapq.heappop(self._heap)
                del self._due[key]
                return key
            self._added.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    await self._added.wait()
