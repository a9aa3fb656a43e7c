"""The leader looks for repairs and carries them out, a few at a time and each one move at a time.

    found -> every eviction tried as a dry run -> for each move: the view is shown to be current -> the rest is proven
    again -> the destination is held -> evicted -> the old pod has gone, and its replacement is Ready there

A repair that no longer holds is dropped. One that goes otherwise than proven also rests its workloads.
"""

import asyncio
import logging
from collections.abc import Callable, Collection, Hashable
from contextlib import ExitStack, suppress
from functools import partial
from uuid import uuid4

import prometheus_client
from attrs import evolve

from predicates.model.pods import Pod
from scheduler.core.findings import EvictionRule
from scheduler.core.rebalance.eligibility import workload_key
from scheduler.core.rebalance.planner import Planner
from scheduler.core.rebalance.plans import EMPTY, Move, Obstacle, Repair
from scheduler.core.rebalance.steering import PendingMove, Steering
from scheduler.core.work import Work
from scheduler.daemon.between_steps import in_slices
from scheduler.daemon.decision_log.lines import DecisionLog
from scheduler.daemon.metrics import Metrics
from scheduler.kube import writes
from scheduler.kube.client import Client
from scheduler.kube.errors import ApiError, OutcomeUnknown, RequestError
from scheduler.kube.events import Event, EventSink, Subject
from scheduler.service.informers import Informers, Signal, now

log = logging.getLogger(__name__)

_CONCURRENT = 4
_PERIOD_SECONDS = 5.0
_SEARCH_BACKOFF = 20  # After a search that found nothing, it rests for so many times as long as that took.
_POLL_SECONDS = 0.1
_OBSERVE_SECONDS = 15.0  # For the watch to show a write.
_MOVE_SECONDS = 600.0  # For a budget to allow a move, and again for the move to end.
_START_SECONDS = 60.0  # For the pods that gain to be placed.
_SHORT_BACKOFF_SECONDS = 10.0
_LONG_BACKOFF_SECONDS = 1800.0  # So that a move which went wrong does not keep restarting its workload.
_KEEP_EMPTY_SECONDS = 900.0  # Long enough for an autoscaler to remove the emptied node.
_EMPTY_AGAIN_SECONDS = 3600.0  # So that a node which nothing removes is not emptied over and over.


class _Outdated(Exception):
    """The repair cannot go on, although nothing has gone wrong."""


class _Surprise(Exception):
    """A move went otherwise than it was proven to."""


class Rebalancer:
    def __init__(
        self,
        informers: Informers,
        client: Client,
        events: EventSink,
        metrics: Metrics,
        goals: Collection[str],
        moves_per_minute: float,
        records: DecisionLog | None = None,
    ) -> None:
        """`client` must be guarded by the Lease."""
        engine = self._engine = informers.engine
        self._informers, self._cluster, self._client, self._events = informers, engine.cluster, client, events
        self._goals, self._interval, self._records = goals, 60 / moves_per_minute, records
        self._planner, self._steering = engine.add(Planner), engine.add(Steering)
        self._evictions = metrics.evictions
        self._busy: list[set[Hashable]] = []  # What each repair under way concerns.
        self._backing_off: dict[Hashable, float] = {}  # Until when.
        self._emptied: dict[str, float] = {}  # Until when pods are kept off each node.
        self._next_move_at, self._ended = 0.0, Signal()
        self._moves = prometheus_client.Counter(
            "berth_rebalance_moves",
            "Moves that were made, or that went otherwise than proven.",
            ["goal", "result"],
            registry=metrics.registry,
        )
        for goal in goals:
            for result in ("done", "failed"):
                self._moves.labels(goal, result)
        metrics.read_gauge("berth_rebalance_holds", "Pods for which a repair holds room.", self._steering.count)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as repairs:
            pause = _PERIOD_SECONDS
            while True:
                await self._ended.wait(pause)
                pause = _PERIOD_SECONDS
                self._backing_off = {key: until for key, until in self._backing_off.items() if until > now()}
                self._keep_off()
                if self._informers.stale or len(self._busy) >= _CONCURRENT:
                    continue
                search = self._planner.next_repair(self._goals, set(self._backing_off).union(*self._busy))
                repair, seconds = await in_slices(self._informers, search)
                if repair:
                    self._busy.append(concerns := self._concerns(repair))
                    repairs.create_task(self._repair(repair, concerns), name="repair")
                pause = self._interval if repair else max(_PERIOD_SECONDS, _SEARCH_BACKOFF * seconds)

    def _concerns(self, repair: Repair) -> set[Hashable]:
        workloads = [workload_key(move.pod, self._cluster) for move in repair.moves]
        nodes = [name for move in repair.moves for name in (move.pod.node_name, move.target)]
        return {*workloads, *nodes, *(pod.uid for pod, _ in repair.beneficiaries)}

    async def _repair(self, repair: Repair, concerns: set[Hashable]) -> None:
        try:
            for move in repair.moves:
                if not await self._evict(repair, move, dry_run=True):
                    raise _Outdated(f"a disruption budget does not allow {move.pod.key} to go now")
            with ExitStack() as holds:
                await self._make_moves(repair, holds)
        except _Outdated as reason:
            log.info("Stopped rebalancing for %s: %s", repair.subject, reason)
            self._back_off(concerns, _SHORT_BACKOFF_SECONDS)
        except _Surprise as reason:
            log.warning("Stopped rebalancing for %s, for half an hour: %s", repair.subject, reason)
            self._moves.labels(repair.goal, "failed").inc()
            self._back_off(concerns, _LONG_BACKOFF_SECONDS)
        finally:
            self._busy.remove(concerns)
            self._ended.send()

    async def _make_moves(self, repair: Repair, holds: ExitStack) -> None:
        holds.callback(self._informers.submit, partial(self._steering.release_beneficiaries, repair))
        if repair.goal == EMPTY:
            self._keep_off(repair.subject, float("inf"))
            holds.callback(self._keep_off, repair.subject, 0)
        deadline = now() + _MOVE_SECONDS
        while repair.moves:
            await self._await_turn()
            await self._catch_up(repair.moves[0].pod)
            repair, hold = await self._informers.run_work(self._begin(repair))
            try:
                if is_evicted := await self._evict(repair, hold.move, dry_run=False):
                    await self._see_through(repair, hold)
            except _Surprise as reason:
                self._record("move_failed", repair, hold.move, problem=str(reason))
                raise
            finally:
                self._informers.submit(partial(self._steering.release, hold))
            if is_evicted:
                repair, deadline = evolve(repair, moves=repair.moves[1:]), now() + _MOVE_SECONDS
            elif now() > deadline:
                raise _Outdated(f"a disruption budget has kept {hold.move.pod.key} for too long")
            else:
                log.debug("Waiting for a disruption budget to let %s go", hold.move.pod.key)
                await asyncio.sleep(_PERIOD_SECONDS)
        if not await self._until(
            lambda: not any(map(self._waits, (pod for pod, _ in repair.beneficiaries))), _START_SECONDS
        ):
            raise _Surprise("it has not started in the room that was made for it")
        if repair.goal == EMPTY:
            holds.pop_all()
            self._keep_off(repair.subject, _KEEP_EMPTY_SECONDS)

    def _begin(self, repair: Repair) -> Work[tuple[Repair, PendingMove]]:
        """Nothing is decided between the proof and the holds."""
        self._engine.advance(now())
        if isinstance(proven := (yield from self._planner.prove(repair)), Obstacle):
            raise _Outdated(proven.why)
        self._steering.hold_beneficiaries(proven)
        return proven, self._steering.hold(proven.moves[0])

    async def _await_turn(self) -> None:
        turn = max(now(), self._next_move_at)
        self._next_move_at = turn + self._interval
        await asyncio.sleep(turn - now())

    async def _catch_up(self, pod: Pod) -> None:
        """A quiet watch may be a dead one, and would hide that another member is down."""
        token = str(uuid4())

        def is_seen() -> bool:
            return (seen := self._cluster.placed.get(pod.uid)) is None or seen.annotations.get(writes.TERM) == token

        try:
            await writes.write_sync_token(self._client, pod, token)
        except RequestError as error:
            raise _Outdated(f"cannot write to {pod.key}: {error}") from error
        if not await self._until(is_seen, _OBSERVE_SECONDS) or self._informers.stale:
            raise _Outdated("the view of the cluster is not current")

    async def _evict(self, repair: Repair, move: Move, *, dry_run: bool) -> bool:
        """False if a budget says to wait."""
        pod = move.pod
        request = asyncio.ensure_future(writes.request_eviction(self._client, pod, dry_run=dry_run))
        try:
            await asyncio.shield(request)
        except asyncio.CancelledError:
            with suppress(RequestError):  # The next leader must find the pod either going or staying.
                await request
                if not dry_run:
                    self._record("moving", repair, move)
            raise
        except ApiError as error:
            if error.status == 429:
                return False
            raise (_Outdated if writes.is_gone(error) else _Surprise)(f"cannot evict {pod.key}: {error}") from error
        except RequestError as error:
            if dry_run or not isinstance(error, OutcomeUnknown):
                raise _Outdated(f"cannot evict {pod.key}: {error}") from error
            if not await self._until(partial(self._is_going, pod), _OBSERVE_SECONDS):
                raise _Surprise(f"cannot tell whether {pod.key} was evicted: {error}") from error
        return True

    async def _see_through(self, repair: Repair, hold: PendingMove) -> None:
        pod, target, placed = hold.move.pod, hold.move.target, self._cluster.placed
        note = f"Moving from {pod.node_name} to {target}: {repair.reason}"
        log.info("%s: %s", pod.key, note)
        self._record("moving", repair, hold.move)
        self._evictions(pod.namespace, EvictionRule.MOVE.value).inc()
        self._events.emit(Event(Subject.of(pod), "Normal", "Rebalancing", "Evicting", note, pod.scheduler_name))
        if repair.goal == EMPTY:
            self._back_off({repair.subject}, _EMPTY_AGAIN_SECONDS)

        def has_ended() -> bool:
            new = placed.get(hold.replacement)
            return new is not None and (new.node_name != target or (new.ready and pod.uid not in placed))

        if not await self._until(has_ended, _MOVE_SECONDS):
            raise _Surprise(f"{pod.key} has not been replaced by a Ready pod in {_MOVE_SECONDS / 60:g} minutes")
        if (new := placed[hold.replacement]).node_name != target:
            raise _Surprise(f"{new.key} went to {new.node_name}, and not to {target}")
        self._moves.labels(repair.goal, "done").inc()
        self._record("moved", repair, hold.move, replacement=new.key)

    def _record(self, result: str, repair: Repair, move: Move, **outcome: str) -> None:
        if self._records:
            self._records.move(result, repair, move, **outcome)

    def _is_going(self, pod: Pod) -> bool:
        return (seen := self._cluster.placed.get(pod.uid)) is None or seen.terminating

    def _waits(self, pod: Pod) -> bool:
        return self._engine.unbound(pod.uid) is not None

    async def _until(self, holds: Callable[[], bool], seconds: float) -> bool:
        deadline = now() + seconds
        while True:
            if (has_come := await self._informers.between_steps(holds)) or now() > deadline:
                return has_come
            await asyncio.sleep(_POLL_SECONDS)

    def _back_off(self, keys: Collection[Hashable], seconds: float) -> None:
        self._backing_off |= {key: max(now() + seconds, self._backing_off.get(key, 0.0)) for key in keys}

    def _keep_off(self, node_name: str | None = None, seconds: float = 0.0) -> None:
        """Keep pods off a node for so long, and no longer off those whose time is up."""
        self._emptied |= {node_name: now() + seconds} if node_name else {}
        self._emptied = {name: until for name, until in self._emptied.items() if until > now()}
        if (names := frozenset(self._emptied)) != self._cluster.emptied or node_name:
            self._informers.submit(partial(self._cluster.keep_off, names))
