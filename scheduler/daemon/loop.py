"""The scheduling loop: decide synchronously, and leave the writes to run behind."""

import asyncio
import time

from scheduler.core.actions import Action, Bind, Evict, Refuse
from scheduler.core.engine import Engine
from scheduler.core.queue.pending import ACTIVE
from scheduler.daemon.binder import Binder
from scheduler.daemon.catch_up import CatchUp
from scheduler.daemon.conditions import Conditions
from scheduler.daemon.evictor import Evictor
from scheduler.daemon.metrics import Metrics
from scheduler.daemon.recorder import Recorder
from scheduler.kube.client import Client
from scheduler.kube.events import EventSink
from scheduler.kube.reflector import SLICE_SECONDS
from scheduler.service.informers import Informers, now

_IDLE_POLL_SECONDS = 0.02


class Loop:
    def __init__(
        self,
        engine: Engine,
        informers: Informers,
        client: Client,
        metrics: Metrics,
        tasks: asyncio.TaskGroup,
        *,
        identity: str,
        max_binds: int,
    ) -> None:
        """`client` must be guarded by the Lease. Binds and evictions run in `tasks`."""
        self._engine, self._informers, self._metrics, self._tasks, self._max_binds = (
            engine,
            informers,
            metrics,
            tasks,
            max_binds,
        )
        self._stopping = False
        self._catch_up = CatchUp(informers, client, identity)
        self.events = EventSink(client, identity, self._give_way)
        self.conditions = Conditions(informers, client, self.events, self._give_way)
        self._recorder = Recorder(engine.state, self.conditions, self.events, metrics)
        self.binder = Binder(engine, informers, client, self._recorder, self._catch_up.next_token, tasks)
        self._evictor = Evictor(engine, informers, client, self.events)
        self._evictions: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        """Decide until cancelled."""
        engine, informers = self._engine, self._informers
        slice_end = 0.0
        while True:
            due, moment = engine.next_step_at(), now()
            if informers.stale or due is None:
                await informers.changed.wait()
            elif due > moment:
                await informers.changed.wait(due - moment)
            elif self._catch_up.due:
                await self._catch_up.attempt()
            elif self.binder.in_flight >= self._max_binds:
                # Decisions made in a batch find the processor's caches warm, so wait for more than one free place.
                while self.binder.in_flight > self._max_binds // 2:
                    await self.binder.finished.wait()
            elif time.monotonic() >= slice_end:
                await asyncio.sleep(0)
                slice_end = time.monotonic() + SLICE_SECONDS
            else:
                await self._step(moment, slice_end)

    async def wind_down(self) -> None:
        """After `run` is cancelled: return once the outcome of every bind and eviction is known."""
        self._stopping = True
        self._evictor.stop()
        await self.binder.drain()
        if self._evictions:
            await asyncio.wait(self._evictions)

    async def _step(self, moment: float, slice_end: float) -> None:
        started = time.monotonic()
        steps = self._engine.step(moment)
        try:
            for action in steps:
                if action is not None:
                    self._dispatch(action, started)
                elif time.monotonic() >= slice_end:
                    self._informers.pause()
                    await asyncio.sleep(0)
                    slice_end = time.monotonic() + SLICE_SECONDS
        finally:
            steps.close()
            if self._informers.paused:
                await self._informers.resume()

    def _dispatch(self, action: Action, started: float) -> None:
        if isinstance(action, Bind):
            self._recorder.timed(action.placements[0], "Filter", started, succeeded=True)
            self.binder.start(action, started)
        elif isinstance(action, Refuse):
            self._recorder.refused(action, started)
        elif isinstance(action, Evict):
            self._metrics.victims().observe(len(action.victims))
            task = self._tasks.create_task(self._evictor.evict(action), name="evict")
            self._evictions.add(task)
            task.add_done_callback(self._evictions.discard)

    async def _give_way(self, seconds: float) -> None:
        """Return when no pod is being placed, or after so many seconds."""
        deadline = time.monotonic() + seconds
        while not self._stopping and time.monotonic() < deadline:
            if not (self.binder.in_flight or self._evictor.in_flight or self._engine.queue.sizes[ACTIVE]):
                return
            await asyncio.sleep(_IDLE_POLL_SECONDS)
