"""Keep an estimate of when the waiting pods will start, from a trial on a second engine."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Collection, Iterator
from itertools import chain

from scheduler.analysis.estimates import Estimates, estimate, says_its_end, wrong_runtime
from scheduler.core.actions import INVALID_ANNOTATION
from scheduler.core.engine import Engine
from scheduler.core.inputs import Put
from scheduler.daemon.between_steps import FREE_SECONDS, SHARE_OF_TIME, paced
from scheduler.kube.events import Event, EventSink, Subject
from scheduler.service.informers import Informers, now

log = logging.getLogger(__name__)

_PERIOD_SECONDS = 1.5
_RENEW_SECONDS = 60.0


class Estimator:
    def __init__(self, informers: Informers, events: EventSink) -> None:
        self._informers, self._engine, self._events = informers, informers.engine, events
        self._warned: set[str] = set()  # The pods whose expected run time cannot be read.
        self.latest = Estimates()
        self.covered: set[str] = set()  # The UIDs that the latest estimate was asked about.

    async def run(self, make_engine: Callable[[], Engine], waiting: Callable[[], Collection[str]]) -> None:
        """Until cancelled, estimate again when `waiting` gives a new UID, and otherwise once a minute."""
        estimated_at = -math.inf
        while True:
            await asyncio.sleep(_PERIOD_SECONDS)
            wanted, started = set(waiting()), time.monotonic()
            if wanted and (wanted - self.covered or started >= estimated_at + _RENEW_SECONDS):
                self.latest = await self._estimate(make_engine, wanted)
                self.covered = wanted
                estimated_at = started
                await asyncio.sleep(min(time.monotonic() - started, FREE_SECONDS) / SHARE_OF_TIME)

    async def _estimate(self, make_engine: Callable[[], Engine], wanted: set[str]) -> Estimates:
        if (contents := await self._informers.between_steps(self._contents)) is None:
            return Estimates(is_complete=True)
        try:
            return await paced(estimate(make_engine, contents, wanted, now()))
        except Exception:  # An estimate is not worth the leader's life.
            log.exception("Cannot estimate when waiting pods will start")
            return Estimates()

    def _contents(self) -> Iterator[Put] | None:
        """Return what the trial begins with, or None if no pod says when it ends."""
        pods = list(filter(says_its_end, chain(self._engine.cluster.placed.values(), self._engine.pending())))
        wrong = {pod.uid: (pod, problem) for pod in pods if (problem := wrong_runtime(pod))}
        for pod, problem in (wrong[uid] for uid in wrong.keys() - self._warned):
            self._events.emit(
                Event(Subject.of(pod), "Warning", INVALID_ANNOTATION, "Scheduling", problem, pod.scheduler_name)
            )
        self._warned = set(wrong)
        return self._engine.contents() if pods else None
