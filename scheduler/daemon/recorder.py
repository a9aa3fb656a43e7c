"""Turn each outcome into its condition, events, metrics and log line."""

import logging
import time

from scheduler.core.actions import SCHEDULER_ERROR, Placement, Refuse
from scheduler.core.state import ClusterState
from scheduler.daemon.conditions import Conditions
from scheduler.daemon.metrics import Metrics
from scheduler.kube.events import Event, EventSink, Subject
from scheduler.service.informers import now

log = logging.getLogger(__name__)

_MAX_ATTEMPTS_LABEL = 15


class Recorder:
    """Times are on the monotonic clock."""

    def __init__(self, state: ClusterState, conditions: Conditions, events: EventSink, metrics: Metrics) -> None:
        self._state, self._conditions, self._events, self._metrics = state, conditions, events, metrics

    def bound(self, placement: Placement, decided_at: float) -> None:
        pod, metrics, subject = placement.pod, self._metrics, Subject.of(placement.pod)
        note = f"Successfully assigned {pod.key} to {placement.node_name}"
        log.debug("%s", note)
        self._events.emit(Event(subject, "Normal", "Scheduled", "Binding", note, pod.scheduler_name))
        for warning in placement.warnings:
            log.warning("%s: %s", pod.key, warning)
            metrics.placement_warnings().inc()
            self._events.emit(Event(subject, "Warning", "PlacedOverCap", "Binding", warning, pod.scheduler_name))
        self._attempted("scheduled", pod.scheduler_name, decided_at)
        metrics.pod_attempts().observe(placement.attempts)
        attempts = str(placement.attempts) if placement.attempts < _MAX_ATTEMPTS_LABEL else f"{_MAX_ATTEMPTS_LABEL}+"
        metrics.pod_seconds(attempts).observe(now() - placement.queued_at)

    def bind_failed(self, placement: Placement, decided_at: float, problem: str) -> None:
        if placement.pod.uid in self._state.queue.entries:
            self.refused(Refuse(placement.pod, SCHEDULER_ERROR, problem), decided_at)

    def refused(self, refusal: Refuse, decided_at: float) -> None:
        failed = refusal.reason == SCHEDULER_ERROR
        log.log(logging.WARNING if failed else logging.DEBUG, "%s stays pending: %s", refusal.pod.key, refusal.message)
        self._attempted("error" if failed else "unschedulable", refusal.pod.scheduler_name, decided_at)
        if refusal.tried_preemption:
            self._metrics.preemptions().inc()
        if refusal.own_rule:
            self._metrics.own_refusals(refusal.own_rule).inc()
        self._conditions.report(refusal)

    def timed(self, placement: Placement, stage: str, started: float, *, succeeded: bool) -> None:
        series = self._metrics.stage_seconds(stage, "Success" if succeeded else "Error", placement.pod.scheduler_name)
        series.observe(time.monotonic() - started)

    def _attempted(self, result: str, profile: str, decided_at: float) -> None:
        self._metrics.attempts(result, profile).inc()
        self._metrics.attempt_seconds(result, profile).observe(time.monotonic() - decided_at)
