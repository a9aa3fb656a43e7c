"""Ask an autoscaler for nodes on behalf of the pods whose need it would misjudge.

Exactly one of a pod and its placeholder says `Unschedulable`, or the autoscaler would buy for both. The pod says
`WaitingForNodes` from its first refusal, and goes back to asking for itself if no placeholder can be made.
"""

import asyncio
import logging
from collections.abc import Collection
from contextlib import suppress
from functools import partial

from attrs import evolve

from scheduler.core.actions import UNSCHEDULABLE, Placement, Refuse
from scheduler.daemon.autoscaling.needs import Needs, Progress, Request, request_of
from scheduler.daemon.autoscaling.new_nodes import WAITING_FOR_NODES, Joins, NewNodeHolds, NewNodes
from scheduler.daemon.autoscaling.placeholders import Placeholders
from scheduler.daemon.autoscaling.presence import KARPENTER, Presence
from scheduler.daemon.autoscaling.translation import OWN_RULES
from scheduler.daemon.between_steps import in_slices
from scheduler.daemon.writer import Writer
from scheduler.documents.text import printable
from scheduler.kube.errors import RequestError
from scheduler.kube.events import Event, Subject
from scheduler.service.informers import Informers, now

log = logging.getLogger(__name__)

_PERIOD_SECONDS = 2.0
_LEAST_PAUSE_SECONDS = 0.2
_PAUSE_FACTOR = 20  # It pauses for so many times as long as the requests took to work out.
_EVENTS_SECONDS = 5.0
_RETRY_SECONDS = 60.0  # After the server has refused a placeholder.
_FIRST_DECISIONS_SECONDS = 10.0


class Asking:
    def __init__(
        self, informers: Informers, writer: Writer, needs: Needs, placeholders: Placeholders, presence: Presence
    ) -> None:
        self._informers, self._engine, self._writer = informers, informers.engine, writer
        self._needs, self._placeholders, self._presence = needs, placeholders, presence
        self._joins = self._engine.add(partial(Joins, lambda: not informers.stale))
        self._holds: NewNodeHolds | None = None
        self._waiting: dict[str, Refuse] = {}  # The latest refusal of each pod that it asks for, by UID.
        self._on_their_own: set[str] = set()  # Those for which no placeholder can be made.
        self._refused_until: dict[str, float] = {}  # By request.
        self._told: dict[str, str] = {}  # What each request's event said.
        self._events_due = 0.0
        self._is_taking_over = True
        self._due = asyncio.Event()

    def begin(self) -> None:
        """Take over the refusals from now on, and those that pods have already. Call it between steps."""
        self._writer.conditions.reword, self._writer.binder.before_bind = self._reword, self._before_bind
        self._holds = self._engine.add(partial(NewNodeHolds, self._engine, self._joins))
        for pod in self._engine.pending():
            if pod.unscheduled and pod.unscheduled[0] in (UNSCHEDULABLE, WAITING_FOR_NODES):
                refusal = Refuse(pod, UNSCHEDULABLE, pod.unscheduled[1], pod.nominated_node)
                if self._reword(refusal).reason != pod.unscheduled[0]:
                    self._writer.conditions.report(refusal)

    def end(self) -> None:
        """Have every pod ask for itself again."""
        self._writer.conditions.reword = self._writer.binder.before_bind = None
        if self._holds:
            self._holds.end()
            self._holds = None
        for refusal in self._waiting.values():
            self._writer.conditions.report(refusal)
        self._waiting.clear()
        self._due.set()

    async def run(self) -> None:
        """Keep the placeholders up to date until cancelled. The first pass also clears an earlier leader's."""
        with suppress(RequestError):
            await self._placeholders.refresh()
        deadline = now() + _FIRST_DECISIONS_SECONDS
        while self._engine.has_active_pods and now() < deadline:  # A hold has yet to be taken over.
            await self._informers.changed.wait(_LEAST_PAUSE_SECONDS)
        while True:
            self._due.clear()
            await self._informers.synced()
            try:
                pause = await self._pass()
            except RequestError as error:
                log.debug("Cannot read the placeholders: %s", error)
                pause = _PERIOD_SECONDS
            self._is_taking_over = False
            await asyncio.sleep(pause)
            with suppress(TimeoutError):
                async with asyncio.timeout(_PERIOD_SECONDS if self._waiting or self._placeholders.may_exist else None):
                    await self._due.wait()

    def _reword(self, refusal: Refuse) -> Refuse:
        """Note a refusal, and change its reason if a placeholder is to ask in the pod's place."""
        uid = refusal.pod.uid
        if refusal.own_rule == NewNodes.name:  # An autoscaler counts the gang too, and so does buy for this pod.
            refusal = evolve(refusal, own_rule=None)
        if self._waiting.get(uid) is not refusal:
            if refusal.reason != UNSCHEDULABLE or not self._needs.is_misjudged(refusal.pod):
                if self._waiting.pop(uid, None):
                    self._due.set()
                return refusal
            if uid not in self._waiting:
                self._due.set()
            # What each node said is large, and is not needed to write the condition again.
            self._waiting[uid] = evolve(refusal, refusals=None, node_reasons=())
        if refusal.nominated_node or uid in self._on_their_own:  # No autoscaler buys for a nominated pod.
            return refusal
        own_rule = None if refusal.own_rule in OWN_RULES else refusal.own_rule
        return evolve(refusal, reason=WAITING_FOR_NODES, own_rule=own_rule)

    async def _before_bind(self, placement: Placement) -> None:
        """Withdraw a placeholder before its pod takes the room, or the autoscaler would buy that room again."""
        # Until its first pass, a new leader does not know which pods the last one had made placeholders for.
        if self._waiting.pop(placement.pod.uid, None) or self._is_taking_over:
            key, _ = request_of(placement.pod, self._engine.cluster)
            nodes = self._engine.cluster.nodes
            row = nodes.row_of(placement.node_name)
            await self._placeholders.withdraw_one(key, None if row is None else nodes[row])
            self._due.set()

    async def _pass(self) -> float:
        """Work out the requests and apply them. Return for how long to pause."""
        engine, placeholders = self._engine, self._placeholders
        await placeholders.refresh()
        searches, refused = placeholders.searches(), set[str]()
        if searches and now() >= self._events_due:
            self._events_due = now() + _EVENTS_SECONDS
            refused = await placeholders.refused([key for key, search in searches.items() if not search.is_backing_off])
        self._informers.submit(lambda: None)  # This moves the engine's clock.
        self._waiting = {uid: refusal for uid, refusal in self._waiting.items() if engine.unbound(uid)}
        pods = [pod for uid in self._waiting if not engine.assumed(uid) and (pod := engine.unbound(uid))]
        work = self._needs.requests(
            pods, Progress(searches, refused), counts_nominees=KARPENTER not in self._presence.found
        )
        requests, seconds = await in_slices(self._informers, work) if pods else ([], 0.0)
        if self._holds:
            wanted = [each for request in requests for each in request.placeholders or ()]
            self._informers.submit(partial(self._holds.follow, wanted))
        self._refused_until = {key: until for key, until in self._refused_until.items() if until > now()}
        current = [each for each in requests if each.key not in self._refused_until]
        for each in current:
            if any(pod.uid not in self._waiting or engine.assumed(pod.uid) for pod in each.pods):
                placeholders.outdate(each.key)
        if refusals := await placeholders.apply(current):
            self._refused_until |= dict.fromkeys(refusals, now() + _RETRY_SECONDS)
            await placeholders.apply(each for each in current if each.key not in refusals)
        self._tell(requests, refusals)
        alone = (each for each in requests if each.placeholders is None or each.key in self._refused_until)
        self._let_ask({pod.uid for request in alone for pod in request.pods})
        return max(_LEAST_PAUSE_SECONDS, _PAUSE_FACTOR * seconds)

    def _let_ask(self, uids: set[str]) -> None:
        """Have these pods, and no others, ask for themselves."""
        changed, self._on_their_own = uids ^ self._on_their_own, uids
        for refusal in filter(None, map(self._waiting.get, changed)):
            self._writer.conditions.report(refusal)

    def _tell(self, requests: Collection[Request], refusals: dict[str, RequestError]) -> None:
        """Give the first pod of each request an event when it is made, moves to another domain, or is refused."""
        told, namespace = {}, self._placeholders.namespace
        for request in requests:
            if error := refusals.get(request.key):
                kind, reason = "Warning", "PlaceholderRefused"
                note = f"Cannot create a placeholder pod for {request.subject} in namespace {namespace}: {error}"
            elif request.placeholders and request.key not in self._refused_until:
                kind, reason, where = "Normal", "AskedForNodes", request.where and f" in {request.where}"
                note = f"Placeholder pods in namespace {namespace} ask for room for {request.subject}{where}"
            else:
                continue
            told[request.key] = note
            if note != self._told.get(request.key):
                log.log(logging.WARNING if error else logging.INFO, "%s", printable(note))
                pod = request.pods[0]
                self._writer.events.emit(Event(Subject.of(pod), kind, reason, "Scheduling", note, pod.scheduler_name))
        self._told = told
