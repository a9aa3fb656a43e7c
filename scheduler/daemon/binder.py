"""Carry out placements, many at a time.

    volumes -> bind -+-> bound
                     +-> refused, or certainly not applied: release the room
                     +-> no answer: the room stays taken, and the same bind is sent again

A bind without an answer may land at any time until the pod gets a new version. So its room is released only after
we have seen the pod unbound at a later version, which we bring about ourselves if need be.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Protocol

from predicates.model.pods import parse_pod
from scheduler.core.actions import Bind, Placement
from scheduler.core.engine import Engine
from scheduler.core.state import same_wants
from scheduler.daemon.prebind.volumes import VolumeError, bind_volumes
from scheduler.kube import writes
from scheduler.kube.client import Client
from scheduler.kube.errors import ApiError, OutcomeUnknown, Unreachable
from scheduler.service.informers import Informers, Signal, now

log = logging.getLogger(__name__)

_ATTEMPTS = 5
_SILENCE_SECONDS = 5.0


class Outcomes(Protocol):
    def bound(self, placement: Placement, decided_at: float) -> None: ...

    def bind_failed(self, placement: Placement, decided_at: float, problem: str) -> None: ...

    def timed(self, placement: Placement, stage: str, started: float, *, succeeded: bool) -> None: ...


class Binder:
    def __init__(
        self,
        engine: Engine,
        informers: Informers,
        client: Client,
        outcomes: Outcomes,
        next_token: Callable[[], str],
        tasks: asyncio.TaskGroup,
    ) -> None:
        self.in_flight = 0  # Binds whose outcome is not known yet. Waits for volumes do not count.
        self.finished = Signal()
        self._engine, self._informers, self._client = engine, informers, client
        self._outcomes, self._next_token, self._tasks = outcomes, next_token, tasks
        self._preparing: set[asyncio.Task[None]] = set()
        self._unobserved: deque[tuple[float, Placement]] = deque()

    def start(self, action: Bind, decided_at: float) -> None:
        if any(placement.promises for placement in action.placements):
            task = self._tasks.create_task(self._prepare(action, decided_at), name="bind volumes")
            self._preparing.add(task)
            task.add_done_callback(self._preparing.discard)
        else:
            self._send(action, decided_at)

    async def drain(self) -> None:
        """Give up the pods that still wait for volumes, and finish every bind that was started."""
        for task in self._preparing:
            task.cancel()
        while self.in_flight:
            await self.finished.wait()

    async def check_observed(self) -> None:
        """A bind that succeeded must show in the watch, so silence after one means that the watch is dead."""
        while True:
            await asyncio.sleep(1)
            while self._unobserved and not self._is_assumed(self._unobserved[0][1]):
                self._unobserved.popleft()
            quiet = asyncio.get_running_loop().time() - self._informers.pods.last_heard
            if self._unobserved and min(quiet, time.monotonic() - self._unobserved[0][0]) > _SILENCE_SECONDS:
                self._informers.pods.restart()

    def _is_assumed(self, placement: Placement) -> bool:
        return self._engine.state.assumed.get(placement.pod.uid) is placement

    def _send(self, action: Bind, decided_at: float) -> None:
        for placement in action.placements:
            self.in_flight += 1
            self._tasks.create_task(self._finish(placement, decided_at), name="bind")

    async def _prepare(self, action: Bind, decided_at: float) -> None:
        started, problem = time.monotonic(), None
        try:
            async with asyncio.TaskGroup() as members:
                for placement in action.placements:
                    timeout = self._engine.profile_of(placement.pod).volume_timeout_seconds
                    members.create_task(bind_volumes(placement, self._informers, self._client, timeout), name="volumes")
        except* VolumeError as errors:
            problem = f'running PreBind plugin "VolumeBinding": binding volumes: {errors.exceptions[0]}'
        self._outcomes.timed(action.placements[0], "PreBind", started, succeeded=problem is None)
        if problem is None and not all(map(self._is_assumed, action.placements)):
            problem = "a member of its gang was deleted while volumes were being bound"
        if problem is None:
            self._send(action, decided_at)
        else:
            self._release(action.placements, decided_at, problem)

    async def _finish(self, placement: Placement, decided_at: float) -> None:
        started = time.monotonic()
        outcome = await self._bind(placement)
        self._outcomes.timed(placement, "Bind", started, succeeded=outcome is True)
        if isinstance(outcome, str):
            self._release((placement,), decided_at, f"binding to {placement.node_name} failed: {outcome}")
        else:
            self._unobserved.append((time.monotonic(), placement))
            if outcome:
                self._outcomes.bound(placement, decided_at)
        # Not in a `finally`: a bind that was cut short is still unsettled, and must keep the Lease from release.
        self.in_flight -= 1
        self.finished.send()

    def _release(self, placements: tuple[Placement, ...], decided_at: float, problem: str) -> None:
        self._informers.submit(partial(self._engine.state.forget, placements, now()))
        for placement in placements:
            self._informers.submit(partial(self._outcomes.bind_failed, placement, decided_at, problem))

    async def _bind(self, placement: Placement) -> bool | str:
        """True: bound. False: deleted or bound elsewhere, as the watch will tell. Text: why it failed for good."""
        entry = self._engine.queue.entries.get(placement.pod.uid)
        if entry is None:
            return False
        pod, in_doubt, problem = entry.pod, False, ""
        for attempt in range(_ATTEMPTS):
            if pod.terminating or not same_wants(placement.pod, pod):
                problem = "the pod changed after the decision"
                break
            if self._engine.cluster.nodes.row_of(placement.node_name) is None:
                problem = "the node was deleted"
                break
            try:
                await writes.bind(self._client, pod, placement.node_name, placement.annotations)
                return True
            except (OutcomeUnknown, Unreachable) as error:
                in_doubt, problem = in_doubt or isinstance(error, OutcomeUnknown), str(error)
                if not in_doubt:
                    break
                await asyncio.sleep(0.1 * 2**attempt)
                continue
            except ApiError as error:
                problem = str(error)
                if error.status != 409:
                    break
            # The pod has moved on: by our own earlier attempt, by another bind, or by any write at all.
            try:
                current = await writes.read_pod(self._client, pod)
            except (ApiError, Unreachable):
                break
            if current is None or current["spec"].get("nodeName"):
                return current is not None and current["spec"]["nodeName"] == placement.node_name
            if current["metadata"]["resourceVersion"] == pod.resource_version:
                break
            pod, in_doubt = parse_pod(current), False
        return await self._fence(placement, problem) if in_doubt else problem

    async def _fence(self, placement: Placement, problem: str) -> bool | str:
        """Write to the pod, after which no earlier bind can land, and see whether one already has."""
        delay = 0.1
        while self._is_assumed(placement):
            try:
                current = await writes.write_sync_token(self._client, placement.pod, self._next_token())
            except (ApiError, Unreachable, OutcomeUnknown) as error:
                log.warning("The bind of %s is in doubt, so its room stays taken: %s", placement.pod.key, error)
                await asyncio.sleep(delay := min(2 * delay, 2))
            else:
                node_name = current["spec"].get("nodeName") if current else ""
                return problem if current and not node_name else node_name == placement.node_name
        seen = self._engine.cluster.placed.get(placement.pod.uid)
        return seen is not None and seen.node_name == placement.node_name
