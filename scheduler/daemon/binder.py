"""Carry out placements, many at a time.

    pre-binders -> bind -+-> bound
                         +-> refused, or certainly not applied: undo the pre-binders, and release the room
                         +-> no answer: the room stays taken, and the same bind is sent again

A bind without an answer may land at any time until the pod gets a new version. So its room is released only after
we have seen the pod unbound at a later version, which we bring about ourselves if need be.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from functools import partial
from typing import Any, Protocol

from predicates.model.pods import Pod, parse_pod
from predicates.rule import Withdrawal
from predicates.snapshot.cluster import same_wants
from scheduler.core.actions import Bind, Placement
from scheduler.core.inputs import BindFailed
from scheduler.daemon.bind_share import BindShare
from scheduler.daemon.extenders.binds import Binds
from scheduler.daemon.extenders.client import CallError
from scheduler.daemon.extenders.service import Extenders
from scheduler.daemon.prebind.pre_binder import PreBinder, PreBindError
from scheduler.kube import writes
from scheduler.kube.client import Client
from scheduler.kube.errors import ApiError, OutcomeUnknown, RequestError, Unreachable
from scheduler.kube.retry import pauses
from scheduler.service.informers import Informers, Signal

log = logging.getLogger(__name__)

_ATTEMPTS = 5
_SILENCE_SECONDS = 5.0


class _NotBound(Exception):
    """A bind has failed for good, and cannot land any more. The text says why."""


class Outcomes(Protocol):
    def bound(self, placement: Placement, decided_at: float) -> None: ...

    def bind_failed(self, placement: Placement, decided_at: float, problem: str) -> None: ...

    def timed(self, placement: Placement, stage: str, started: float, *, succeeded: bool) -> None: ...


class Binder:
    def __init__(
        self,
        informers: Informers,
        client: Client,
        pre_binders: Mapping[type, PreBinder[Any]],
        share: BindShare,
        outcomes: Outcomes,
        next_token: Callable[[], str],
        tasks: asyncio.TaskGroup,
        extenders: Extenders | None = None,
    ) -> None:
        self.in_flight = 0  # Binds whose outcome is not known yet. Pre-binders do not count.
        self._extenders = extenders
        self._delegated = 0  # Binds that an extender is making. A slow one must not use up the others' places.
        self.finished = Signal()
        self._engine, self._informers, self._client = informers.engine, informers, client
        self._pre_binders = pre_binders
        self._outcomes, self._next_token, self._tasks = outcomes, next_token, tasks
        self._share = share
        self._preparing: set[asyncio.Task[None]] = set()
        # Awaited before the first write that shows the pod's room as taken, and perhaps again before later ones.
        self.before_bind: Callable[[Placement], Awaitable[None]] | None = None
        self._unobserved: deque[tuple[float, Placement]] = deque()

    @property
    def is_busy(self) -> bool:
        return bool(self.in_flight) or any(each.writing for each in self._pre_binders.values())

    def start(self, action: Bind, decided_at: float) -> None:
        if any(placement.reservations for placement in action.placements):
            self._start_preparing(self._prepare(action, decided_at), "pre-bind")
        else:
            self._send(action, decided_at)

    def withdraw(self, withdrawal: Withdrawal) -> None:
        pods = [withdrawal.pod, *withdrawal.sharers]
        work = self._pre_binders[type(withdrawal.reservation)].withdraw(pods, withdrawal.reservation)
        self._start_preparing(work, "withdraw")

    def _start_preparing(self, work: Coroutine[Any, Any, None], name: str) -> None:
        task = self._tasks.create_task(work, name=name)
        self._preparing.add(task)
        task.add_done_callback(self._preparing.discard)

    async def drain(self) -> None:
        """Give up the pods that still wait for a pre-binder, and finish every bind that was started."""
        for task in self._preparing:
            task.cancel()
        while self.in_flight or self._delegated:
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
        return self._engine.assumed(placement.pod.uid) is placement

    def _send(self, action: Bind, decided_at: float) -> None:
        for placement in action.placements:
            if self._extenders and (binds := self._extenders.binder_of(placement.pod)):
                self._delegated += 1
                self._tasks.create_task(self._delegate(binds, placement, decided_at), name="bind by extender")
            else:
                self._begin(placement)
                self._tasks.create_task(self._finish(placement, decided_at), name="bind")

    def _begin(self, placement: Placement) -> None:
        self.in_flight += 1
        self._share.begin(placement)

    async def _delegate(self, binds: Binds, placement: Placement, decided_at: float) -> None:
        if self.before_bind:
            await self.before_bind(placement)
        started = time.monotonic()
        try:
            bound = await binds.bind(placement)
        except CallError as error:
            self._outcomes.timed(placement, "Bind", started, succeeded=False)
            await self._release((placement,), decided_at, str(error), in_doubt=error.in_doubt)
        else:
            if bound is None:
                self._begin(placement)
                await self._finish(placement, decided_at)
            else:
                self._settled(placement, decided_at, started, is_bound=bound)
        self._delegated -= 1
        self.finished.send()

    async def _prepare(self, action: Bind, decided_at: float) -> None:
        started, problem = time.monotonic(), None
        try:
            async with asyncio.TaskGroup() as members:
                for placement in action.placements:
                    members.create_task(self._prepare_pod(placement), name="pre-bind")
            await self._informers.between_steps(partial(self._confirm, action))
        except* PreBindError as errors:
            problem = str(errors.exceptions[0])
        self._outcomes.timed(action.placements[0], "PreBind", started, succeeded=problem is None)
        if problem is None and not all(map(self._is_assumed, action.placements)):
            problem = "a member of its gang was deleted before the binds began"
        if problem is None:
            self._send(action, decided_at)
        else:
            await self._release(action.placements, decided_at, problem)

    async def _prepare_pod(self, placement: Placement) -> None:
        if self.before_bind:
            await self.before_bind(placement)
        if any(pre_binder.may_wait(reserved) for pre_binder, reserved in self._reserved(placement)):
            # The wait can be long, and an autoscaler must not remove the node meanwhile. A refusal clears it.
            try:
                await writes.nominate(self._client, placement.pod, placement.node_name)
            except RequestError as error:
                log.warning("Cannot nominate %s to %s: %s", placement.pod.key, placement.node_name, error)
        for pre_binder, reserved in self._reserved(placement):
            await pre_binder.prepare(placement, reserved)

    def _confirm(self, action: Bind) -> None:
        for placement in action.placements:
            for pre_binder, reserved in self._reserved(placement):
                pre_binder.confirm(placement, reserved)

    def _reserved(self, placement: Placement) -> Iterator[tuple[PreBinder[Any], list[Any]]]:
        for kind, pre_binder in self._pre_binders.items():
            if reserved := [each for each in placement.reservations if type(each) is kind]:
                yield pre_binder, reserved

    async def _finish(self, placement: Placement, decided_at: float) -> None:
        if self.before_bind:
            await self.before_bind(placement)
        started = time.monotonic()
        has_failed = False
        try:
            is_bound = await self._bind(placement)
        except _NotBound as problem:
            has_failed = True
            self._outcomes.timed(placement, "Bind", started, succeeded=False)
            await self._release((placement,), decided_at, f"binding to {placement.node_name} failed: {problem}")
        else:
            self._settled(placement, decided_at, started, is_bound=is_bound)
        # Not in a `finally`: a bind that was cut short is still unsettled, and must keep the Lease from release.
        self.in_flight -= 1
        self._share.end(placement, failed=has_failed)
        self.finished.send()

    def _settled(self, placement: Placement, decided_at: float, started: float, *, is_bound: bool) -> None:
        """The pod is bound, here or elsewhere, or has gone. The watch must now show that."""
        self._outcomes.timed(placement, "Bind", started, succeeded=is_bound)
        self._unobserved.append((time.monotonic(), placement))
        if is_bound:
            self._outcomes.bound(placement, decided_at)

    async def _release(
        self, placements: tuple[Placement, ...], decided_at: float, problem: str, *, in_doubt: bool = False
    ) -> None:
        if not in_doubt:  # A pod that may yet be bound needs what was written for it.
            for placement in placements:
                for pre_binder, reserved in self._reserved(placement):
                    await pre_binder.undo(placement, reserved)
        self._informers.report(BindFailed(placements, in_doubt))
        for placement in placements:
            self._informers.submit(partial(self._outcomes.bind_failed, placement, decided_at, problem))

    async def _bind(self, placement: Placement) -> bool:
        """Return False if the pod was deleted or bound elsewhere, as the watch will tell. Raises _NotBound."""
        pod, in_doubt, problem = self._engine.unbound(placement.pod.uid), False, ""
        if pod is None:
            return False
        delays = pauses()
        for _ in range(_ATTEMPTS):
            if pod.terminating or not (same_wants(placement.pod, pod) or self._extenders_wrote(placement.pod, pod)):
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
                await asyncio.sleep(next(delays))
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
        if in_doubt:
            return await self._fence(placement, problem)
        raise _NotBound(problem)

    def _extenders_wrote(self, old: Pod, new: Pod) -> bool:
        return bool(self._extenders and self._extenders.may_write_to(old) and old.template == new.template)

    async def _fence(self, placement: Placement, problem: str) -> bool:
        """Write to the pod, after which no earlier bind can land, and see whether one already has."""
        delays = pauses()
        while self._is_assumed(placement):
            try:
                current = await writes.write_sync_token(self._client, placement.pod, self._next_token())
            except RequestError as error:
                log.warning("The bind of %s is in doubt, so its room stays taken: %s", placement.pod.key, error)
                await asyncio.sleep(next(delays))
            else:
                if current and not current["spec"].get("nodeName"):
                    raise _NotBound(problem)
                return current is not None and current["spec"]["nodeName"] == placement.node_name
        seen = self._engine.cluster.placed.get(placement.pod.uid)
        return seen is not None and seen.node_name == placement.node_name
