"""Delete the victims of an eviction, beside the scheduling loop.

    every victim that must go together is marked -> each is deleted -> their workloads are told

Once a mark with the annotation may have landed, the eviction is owed. What is not done now, the engine asks for again.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import islice

from predicates.model.pods import Pod
from scheduler.core.actions import Evict
from scheduler.core.departures import EVICTING, eviction_mark, marked_rule
from scheduler.core.findings import EvictionRule
from scheduler.core.inputs import EvictionFailed
from scheduler.daemon.metrics import Metrics
from scheduler.kube import writes
from scheduler.kube.client import Client
from scheduler.kube.errors import ApiError, OutcomeUnknown, RequestError
from scheduler.kube.events import Event, EventSink, Subject
from scheduler.kube.retry import pauses
from scheduler.kube.slots import SharedSlots
from scheduler.service.informers import Informers

log = logging.getLogger(__name__)

_CONCURRENT = 16  # For the victims of one namespace.
_RETRIES = 10


class Evictor:
    def __init__(self, informers: Informers, client: Client, events: EventSink, metrics: Metrics) -> None:
        self.in_flight = 0
        self._stopping = False
        self._informers, self._cluster = informers, informers.engine.cluster
        self._client, self._events, self._metrics = client, events, metrics
        self._slots = SharedSlots(2 * _CONCURRENT)

    def stop(self) -> None:
        """Start on no further victim."""
        self._stopping = True

    async def evict(self, eviction: Evict) -> None:
        """Evict the least important victims first, and report those that were spared because a write failed."""
        victims = [pod for pod in reversed(eviction.victims) if pod.uid not in eviction.leaving]
        deleted: list[Pod] = []
        self.in_flight += 1
        try:
            async with self._slots.slot(eviction.victims[0].namespace):
                for together in [victims] if eviction.is_whole else [[pod] for pod in victims]:
                    if not (self._is_needed(eviction) and await self._evict_together(together, eviction, deleted)):
                        break
        finally:
            self.in_flight -= 1
            self._tell_workloads(deleted, eviction)
        gone = {pod.uid for pod in deleted}
        if spared := [pod for pod in victims if pod.uid not in gone]:
            self._informers.report(EvictionFailed(eviction, spared))

    def _is_needed(self, eviction: Evict) -> bool:
        """Return whether to go on. Without a nomination, the claimant has gone or has found room elsewhere."""
        claimant = eviction.claimant
        return not self._stopping and (
            claimant is None or bool(self._cluster.nominees.node_outside_trials(claimant.uid))
        )

    async def _evict_together(self, victims: list[Pod], eviction: Evict, deleted: list[Pod]) -> bool:
        """Mark all these victims and then delete them, adding each to `deleted`. Return whether all have gone."""
        is_owed = eviction.claimant is None
        for victim in (pod for pod in victims if not marked_rule(pod)):
            cause = eviction.causes[victim.uid]
            untracked = cause.rule is not EvictionRule.PRIORITY and self._costs_its_job(victim)
            is_binding = untracked or (eviction.is_whole and len(victims) > 1)
            annotations = (
                {EVICTING: eviction_mark(victim, cause.rule, with_gang=eviction.is_whole)} if is_binding else {}
            )
            why = f"{(eviction.claimant or victim).scheduler_name}: {cause.condition}"
            mark = partial(writes.mark_victim, self._client, victim, why, annotations, untracked=untracked)
            if not await self._write(mark, victim, is_owed=is_owed):
                return False
            is_owed |= is_binding
        before = len(deleted)
        for victim in victims:
            if await self._write(partial(writes.delete_victim, self._client, victim), victim, is_owed=is_owed):
                deleted.append(victim)
                self._record(victim, eviction)
        return len(deleted) - before == len(victims)

    async def _write(self, request: Callable[[], Awaitable[None]], victim: Pod, *, is_owed: bool) -> bool:
        """Make one write, and return whether it landed. It is tried again while it is owed, or may yet land."""
        delays, in_doubt = islice(pauses(), _RETRIES), False
        while True:
            try:
                await request()
                return True
            except RequestError as error:
                log.warning("Cannot preempt %s: %s", victim.key, error)
                in_doubt |= isinstance(error, OutcomeUnknown)  # Meanwhile it must count as lost to its quorum.
                is_passing = not isinstance(error, ApiError) or error.status == 429
                if not (in_doubt or (is_owed and is_passing)) or (delay := next(delays, None)) is None:
                    return False
            await asyncio.sleep(delay)

    def _costs_its_job(self, victim: Pod) -> bool:
        """Return whether the pod is a Job's that would count its deletion as a failure, unless it asks for that."""
        job = self._cluster.workloads.find(victim.namespace, victim.owner)
        return bool(victim.owner and victim.owner.kind == "Job" and not (job and job.counts_disruptions))

    def _record(self, victim: Pod, eviction: Evict) -> None:
        """Log and count a victim that was deleted, and give it its event."""
        claimant, cause = eviction.claimant, eviction.causes[victim.uid]
        log.info(
            "Preempted %s on %s for %s",
            victim.key,
            victim.node_name,
            claimant.key if claimant else "an earlier claimant",
        )
        self._metrics.evictions(victim.namespace, cause.rule.value).inc()
        note = f"{cause.event} on node {victim.node_name}"
        related = Subject.of(claimant) if claimant else None
        self._events.emit(
            Event(
                Subject.of(victim),
                "Normal",
                "Preempted",
                "Preempting",
                note,
                (claimant or victim).scheduler_name,
                related,
            )
        )

    def _tell_workloads(self, deleted: list[Pod], eviction: Evict) -> None:
        """Give each workload that lost pods one event, which outlives them."""
        losses = defaultdict[tuple[Subject, str], list[Pod]](list)
        for pod in deleted:
            if owner := self._cluster.workloads.top_owner(pod):
                subject = Subject(owner.api_version, owner.kind, pod.namespace, owner.name, owner.uid)
                losses[subject, eviction.causes[pod.uid].why].append(pod)
        for (subject, why), pods in losses.items():
            which = f"pod {pods[0].name}" if len(pods) == 1 else f"{len(pods)} pods"
            note = f"Evicted {which} by the rule {eviction.causes[pods[0].uid].rule}. {why}"
            controller = (eviction.claimant or pods[0]).scheduler_name
            # Without a related pod, the events of two like evictions would be merged, and show half the loss.
            related = Subject.of(pods[0])
            self._events.emit(Event(subject, "Warning", "Preempted", "Preempting", note, controller, related))
