"""Delete the victims of a preemption, beside the scheduling loop."""

import asyncio
import logging
from functools import partial

from predicates.model.pods import Pod
from scheduler.core.actions import Evict
from scheduler.core.engine import Engine
from scheduler.kube import writes
from scheduler.kube.client import Client
from scheduler.kube.errors import ApiError, OutcomeUnknown, Unreachable
from scheduler.kube.events import Event, EventSink, Subject
from scheduler.service.informers import Informers

log = logging.getLogger(__name__)

_CONCURRENT = 16
_MAX_RETRY_SECONDS = 5.0


class Evictor:
    def __init__(self, engine: Engine, informers: Informers, client: Client, events: EventSink) -> None:
        self.in_flight = 0
        self._stopping = False
        self._engine, self._informers, self._client, self._events = engine, informers, client, events
        self._slots = asyncio.Semaphore(_CONCURRENT)

    def stop(self) -> None:
        """Start on no further victim."""
        self._stopping = True

    async def evict(self, eviction: Evict) -> None:
        self.in_flight += 1
        try:
            async with self._slots:
                # The least important go first, and one that cannot be deleted spares the rest.
                remaining = list(eviction.victims)
                while remaining and await self._delete(remaining[-1], eviction.preemptor):
                    remaining.pop()
        finally:
            self.in_flight -= 1
        if remaining:
            self._informers.submit(partial(self._engine.eviction_failed, eviction, remaining))

    async def _delete(self, victim: Pod, preemptor: Pod) -> bool:
        cluster, in_doubt, delay = self._engine.cluster, False, 0.1
        while not victim.terminating:
            # While a delete may yet land, the victim must go on counting as lost to its quorum: see it through.
            if not in_doubt and (self._stopping or not cluster.nominees.node_of(preemptor.uid)):
                return False  # Without a nomination, the preemptor has gone or found room elsewhere.
            try:
                await writes.evict(self._client, victim, preemptor.scheduler_name)
            except (ApiError, Unreachable, OutcomeUnknown) as error:
                log.warning("Cannot preempt %s for %s: %s", victim.key, preemptor.key, error)
                in_doubt = in_doubt or isinstance(error, OutcomeUnknown)
                if not in_doubt or delay > _MAX_RETRY_SECONDS:
                    return False
                await asyncio.sleep(delay := 2 * delay)
                continue
            log.info("Preempted %s on %s for %s", victim.key, victim.node_name, preemptor.key)
            note = f"Preempted by pod {preemptor.uid} on node {victim.node_name}"
            related = Subject.of(preemptor)
            self._events.emit(
                Event(Subject.of(victim), "Normal", "Preempted", "Preempting", note, preemptor.scheduler_name, related)
            )
            break
        return True
