"""Tell the pods of a queue where they stand, since their owners may have no right to ask."""

import asyncio
import math
import re
from collections.abc import Callable
from datetime import UTC, datetime

from attrs import define, evolve

from predicates.model.pods import Pod
from scheduler.analysis.estimates import EXPECTED_RUNTIME
from scheduler.analysis.queues import quota_status
from scheduler.core.actions import OVER_QUOTA, UNSCHEDULABLE, Refuse
from scheduler.core.engine import Engine
from scheduler.core.work import Work
from scheduler.daemon.between_steps import paced
from scheduler.daemon.estimator import Estimator
from scheduler.kube.events import Event, EventSink, Subject
from scheduler.service.informers import Informers, now

REWRITE_SECONDS = 60.0

_PERIOD_SECONDS = 3.0
_EXACT_PLACES = 20  # A later place is rounded, or every start would rewrite every message.
_SAME_ESTIMATE = 0.1  # An estimate that moves by no more than this part of the wait is not news.
_STANDING = re.compile(r"It is (about )?number \d+ in queue \S+\.( It should start[^.]*\.| Its start is[^.]*\.)?")


@define
class _Told:
    refusal: Refuse  # The engine's latest.
    since: float
    standing: str = ""
    start: float = math.inf  # The estimate in those words.
    rewritten_at: float = -math.inf
    is_silenced: bool = False  # It was last told OverQuota in place of Unschedulable.


class Waiting:
    def __init__(self, informers: Informers, events: EventSink, write: Callable[[Refuse], None]) -> None:
        self._engine, self._events, self._write = informers.engine, events, write
        self._told: dict[str, _Told] = {}
        self._estimator = Estimator(informers, events)

    def report(self, refusal: Refuse) -> None:
        """Have a refusal written, with the pod's standing if it is in a queue."""
        pod, status = refusal.pod, quota_status(self._engine)
        if not (status and status.queue_of(pod.namespace)):
            self._told.pop(pod.uid, None)
            self._write(refusal)
            return
        if (told := self._told.get(pod.uid)) is None:
            said = _STANDING.search(pod.unscheduled[1]) if pod.unscheduled else None  # By an earlier leader.
            told = self._told[pod.uid] = _Told(refusal, now(), said[0] if said else "")
        told.refusal = evolve(refusal, refusals=None)  # Its masks are as long as the cluster is large.
        ceiling = status.asking.ceiling(pod, now()) if refusal.reason == UNSCHEDULABLE else None
        told.is_silenced = ceiling is not None
        sentences = [told.standing, refusal.remark]  # A hold's mark comes last.
        if ceiling:
            sentences.insert(
                0, f"It asks for no new node, since the pods before it would use up the max of queue {ceiling}."
            )
            refusal = evolve(refusal, reason=OVER_QUOTA, own_rule=None)
        self._write(evolve(refusal, remark=" ".join(filter(None, sentences))))

    async def run(self, make_engine: Callable[[], Engine] | None) -> None:
        """Keep the messages up to date until cancelled. The estimates need a way to make an empty engine."""
        async with asyncio.TaskGroup() as tasks:
            if make_engine:
                tasks.create_task(self._estimator.run(make_engine, lambda: self._told), name="estimates")
            while True:
                await asyncio.sleep(_PERIOD_SECONDS)
                await paced(self.review())

    def review(self) -> Work[None]:
        """Write again the refusals whose reason, place or estimate has changed."""
        self._told = {uid: each for uid, each in self._told.items() if self._is_waiting(uid)}
        yield from self._review_asking()
        yield from self._review_standings()

    def _is_waiting(self, uid: str) -> bool:
        return self._engine.unbound(uid) is not None and not self._engine.assumed(uid)

    def _review_asking(self) -> Work[None]:
        if (status := quota_status(self._engine)) is None:
            return
        lacking = [each for each in self._told.values() if each.refusal.reason == UNSCHEDULABLE]
        yield from status.asking.review([each.refusal.pod for each in lacking], now())
        for told in lacking:
            is_silenced = status.asking.ceiling(told.refusal.pod, now()) is not None
            if told.refusal.reason == UNSCHEDULABLE and told.is_silenced != is_silenced:
                self.report(told.refusal)
            yield None

    def _review_standings(self) -> Work[None]:
        if (status := quota_status(self._engine)) is None or not self._told:
            return
        owners: set[str] = set()
        for queue, units in status.in_order().items():
            for place, pods in enumerate(units, 1):
                changed = [self._told[pod.uid] for pod in pods if self._update(pod, queue, place)]
                for told in changed:
                    self.report(told.refusal)
                if (owner := pods[0].owner) and owner.uid not in owners:  # Its first unit speaks for a workload.
                    owners.add(owner.uid)
                    if changed:
                        subject = Subject(owner.api_version, owner.kind, pods[0].namespace, owner.name, owner.uid)
                        note = changed[0].standing
                        self._events.emit(
                            Event(subject, "Normal", "Queued", "Scheduling", note, pods[0].scheduler_name)
                        )
                yield None

    def _update(self, pod: Pod, queue: str, place: int) -> bool:
        """Word the pod's standing afresh if that is due, and return whether it has changed."""
        told, moment = self._told.get(pod.uid), now()
        if told is None or moment < told.rewritten_at + REWRITE_SECONDS:
            return False
        if pod.uid not in self._estimator.covered and (told.standing or moment < told.since + REWRITE_SECONDS / 4):
            return False  # Its estimate is about to come, and would then have to wait for a minute.
        start = self._estimator.latest.starts.get(pod.uid, math.inf)
        if abs(start - told.start) <= _SAME_ESTIMATE * (start - moment) < math.inf:
            start = told.start
        words = f"{_place(place)} in queue {queue}. {self._when(pod, start)}".strip()
        if words == told.standing:
            return False
        told.standing, told.start, told.rewritten_at = words, start, moment
        return True

    def _when(self, pod: Pod, start: float) -> str:
        if start < math.inf:
            minute = datetime.fromtimestamp(math.ceil(min(start, now() + 3e8) / 60) * 60, UTC)
            return f"It should start at about {minute:%Y-%m-%d %H:%M} UTC."
        if pod.uid in self._estimator.covered and self._estimator.latest.is_complete:
            return f"Its start is unknown: it waits for more than the work that has a deadline or a {EXPECTED_RUNTIME}."
        return "It is too far back for an estimate of its start." if pod.uid in self._estimator.covered else ""


def _place(place: int) -> str:
    if place <= _EXACT_PLACES:
        return f"It is number {place}"
    return f"It is about number {round(place, 1 - len(str(place)))}"
