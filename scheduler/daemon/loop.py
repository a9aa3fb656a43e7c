"""The scheduling loop: decide synchronously, and leave the writes to run behind."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Protocol

from scheduler.core.actions import Decision
from scheduler.kube.reflector import SLICE_SECONDS
from scheduler.service.informers import Informers, now

# Told of each decision, and of when it began on the monotonic clock. It must not wait.
Listener = Callable[[Decision, float], None]


class Effects(Protocol):
    """Everything that the loop writes."""

    @property
    def ready(self) -> bool:
        """Whether another decision may be made."""

    async def catch_up(self) -> None:
        """Work towards being ready."""

    def carry_out(self, decision: Decision, started: float) -> None:
        """Start the decision's writes, without waiting for them."""

    async def drain(self) -> None:
        """Once the loop has been cancelled: return when the outcome of every write that matters is known."""


class Loop:
    def __init__(self, informers: Informers, effects: Effects, listeners: Sequence[Listener] = ()) -> None:
        self._engine, self._informers, self._effects, self._listeners = informers.engine, informers, effects, listeners

    async def run(self) -> None:
        """Decide until cancelled."""
        engine, informers = self._engine, self._informers
        slice_end = 0.0
        while True:
            due, moment = engine.next_step_at(), now()
            if informers.stale or due is None or informers.paused:  # Other work may have the engine.
                await informers.changed.wait()
            elif due > moment:
                await informers.changed.wait(due - moment)
            elif not self._effects.ready:
                await self._effects.catch_up()
            elif time.monotonic() >= slice_end:
                await asyncio.sleep(0)
                slice_end = time.monotonic() + SLICE_SECONDS
            else:
                await self._step(moment)

    async def _step(self, moment: float) -> None:
        started = time.monotonic()
        try:
            if decision := await self._informers.drive(self._engine.step(moment)):
                self._effects.carry_out(decision, started)
                for listener in self._listeners:
                    listener(decision, started)
        finally:
            if self._informers.paused:
                await self._informers.resume()
