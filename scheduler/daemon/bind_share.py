"""Limit the binds under way, without letting one namespace's slow or failing binds hold up the others'.

Deciding stops while enough prompt binds are under way. A namespace with an overdue bind is counted apart, and only its
own pods are deferred.
"""

import asyncio
import time

from scheduler.core.actions import Placement
from scheduler.service.informers import Informers, Signal

_OVERDUE_SECONDS = 0.3  # Far longer than a bind usually takes, so a webhook is likely to be delaying it.
_FAILURE_SECONDS = 2.0  # A failed bind goes on counting, or binds that fail at once would use up the client's rate.
_POLL_SECONDS = 0.05
_FEWEST = 4


class BindShare:
    def __init__(self, informers: Informers, most: int) -> None:
        self._informers, self._most = informers, most
        self._started: dict[str, dict[Placement, float]] = {}  # By namespace, oldest first.
        self._total = 0
        self._paused: set[str] = set()
        self._ended = Signal()

    @property
    def has_room(self) -> bool:
        return (self._total < self._most and not self._paused) or self._prompt() < self._most

    async def room(self) -> None:
        """Decisions made in a batch find the processor's caches warm, so wait for more than one free place."""
        while self._prompt() > self._most // 2:
            await self._ended.wait(_POLL_SECONDS)

    def begin(self, placement: Placement) -> None:
        self._started.setdefault(placement.pod.namespace, {})[placement] = time.monotonic()
        self._total += 1

    def end(self, placement: Placement, *, failed: bool = False) -> None:
        if failed:
            asyncio.get_running_loop().call_later(_FAILURE_SECONDS, self.end, placement)
            return
        binds = self._started[placement.pod.namespace]
        del binds[placement]
        if not binds:
            del self._started[placement.pod.namespace]
        self._total -= 1
        if self._paused:
            self._prompt()
        self._ended.send()

    def _prompt(self) -> int:
        """Pause the overdue namespaces that have their share, and count the binds of those that are not overdue."""
        overdue_from = time.monotonic() - _OVERDUE_SECONDS
        overdue = {
            name: len(binds) for name, binds in self._started.items() if next(iter(binds.values())) < overdue_from
        }
        share = max(_FEWEST, self._most // max(1, len(overdue)))
        paused = {name for name, count in overdue.items() if count >= (share // 2 if name in self._paused else share)}
        if paused != self._paused:
            self._paused = paused
            self._informers.engine.pause(paused)
            self._informers.changed.send()
        return self._total - sum(overdue.values())
