"""Write a pod's allocations to its claims, and take them back if the pod is not bound after all.

The API server would accept one device in two claims, so four things see to it that none is given twice:

- A device stays in use from before its allocation is sent until the watch shows a later version of the claim.
- Before its first write, a leader waits for its watch to catch up, and fences what an earlier leader may have sent.
- Each allocation is checked against the snapshot once more just before it is sent.
- The bind waits until the watch shows the allocation, and so every earlier one. If another scheduler has given out the
  same device by then, ours is taken back.
"""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import aclosing, suppress
from functools import partial
from itertools import count
from uuid import uuid4
from weakref import WeakKeyDictionary, WeakValueDictionary

from attrs import evolve

from predicates.devices.conflicts import overdrawn, rivals_of
from predicates.devices.rule import binding_timeout
from predicates.kinds import DEVICE_CLAIM
from predicates.model.device_claims import DeviceClaim, Readiness
from predicates.model.pods import Pod
from predicates.snapshot.devices import DeviceReservation
from scheduler.core.actions import Placement
from scheduler.daemon.prebind.pre_binder import PreBinder, PreBindError, why_void
from scheduler.kube import claim_writes, writes
from scheduler.kube.client import Client
from scheduler.kube.errors import ApiError, OutcomeUnknown, RequestError
from scheduler.kube.listing import list_pages
from scheduler.kube.retry import pauses
from scheduler.kube.slots import SharedSlots
from scheduler.service.informers import Informers

log = logging.getLogger(__name__)

_ATTEMPTS = 5
_PODS_AT_ONCE = 64  # In one namespace, so that a pod's bind follows its own writes and not the whole backlog's.
_OBSERVE_SECONDS = 5.0
_POLL_SECONDS = 0.1  # It reads only the snapshot.


class _DeviceError(PreBindError):
    def __init__(self, problem: object) -> None:
        super().__init__(f'running PreBind plugin "DynamicResources": {problem}')


class DeviceBinder(PreBinder[DeviceReservation]):
    def __init__(self, informers: Informers, client: Client) -> None:
        super().__init__(informers, client)
        self._devices = informers.engine.cluster.devices
        self._watch = informers.reflector_of(DEVICE_CLAIM)
        self._caught_up, self._catching_up = False, asyncio.Lock()
        # For each reservation that has had a write, its claim.
        self._written: WeakKeyDictionary[DeviceReservation, DeviceClaim] = WeakKeyDictionary()
        self._turns = SharedSlots(2 * _PODS_AT_ONCE)
        self._locks = WeakValueDictionary[str, asyncio.Lock]()  # By claim, for pods that share one.

    def may_wait(self, reserved: Sequence[DeviceReservation]) -> bool:
        return any(each.allocation.readiness is not Readiness.READY for each in reserved)

    async def prepare(self, placement: Placement, reserved: Sequence[DeviceReservation]) -> None:
        self.writing += 1
        try:
            await self._catch_up()
            async with self._turns.slot(placement.pod.namespace):
                claims = [await self._write(placement, each) for each in reserved]
            await self._until_seen(max(int(each.resource_version) for each in claims))
        except RequestError as error:
            raise _DeviceError(error) from error
        finally:
            self.writing -= 1
        if waiting := [each for each in claims if each.allocation and each.allocation.readiness is not Readiness.READY]:
            await self._until_attached(placement, reserved, waiting)

    def confirm(self, placement: Placement, reserved: Sequence[DeviceReservation]) -> None:
        for reservation in reserved:
            claim = self._devices.by_uid.get(self._written.get(reservation, reservation.claim).uid)
            if claim and (rivals := rivals_of(claim, self._devices)):
                self._written[reservation] = claim  # Even if an earlier leader wrote it, it is to be taken back.
                device, others = min(rivals.items())
                raise _DeviceError(f"device {device} was also given to claim {others[0].key}")

    async def undo(self, placement: Placement, reserved: Sequence[DeviceReservation]) -> None:
        """kube-scheduler leaves the allocation, which ties the next attempt to the node and can outlive the pod."""
        for claim in [self._written[each] for each in reserved if each in self._written]:
            delays = pauses()
            for attempt in count(1):
                try:
                    async with self._lock(claim):
                        await self._take_back(placement.pod, claim)
                    break
                except RequestError as error:
                    log.warning("Cannot take back claim %s from %s: %s", claim.key, placement.pod.key, error)
                    if attempt >= _ATTEMPTS and not self._devices.is_being_written(claim.uid):
                        break  # The claim shows what is in use, and the next attempt will start from that.
                    await asyncio.sleep(next(delays))

    async def withdraw(self, pods: Sequence[Pod], reservation: DeviceReservation) -> None:
        claim = reservation.claim
        try:
            async with self._lock(claim):
                # An earlier leader may have got as far as the bind.
                current = [await writes.write_sync_token(self.client, pod, _token()) for pod in pods]
                if all(each and not each["spec"].get("nodeName") for each in current):
                    await (claim_writes.delete if claim.extended else claim_writes.deallocate)(self.client, claim)
        except RequestError as error:
            log.warning("Cannot deallocate claim %s of the pending pod %s: %s", claim.key, pods[0].key, error)

    async def _catch_up(self) -> None:
        async with self._catching_up:
            if self._caught_up:
                return
            newest = 0
            async with aclosing(list_pages(self.client, DEVICE_CLAIM)) as pages:
                async for page in pages:
                    newest = max([newest, *(int(each["metadata"]["resourceVersion"]) for each in page)])
            await self._until_seen(newest)
            # An allocation follows the finalizer, so these are the only claims to which one can be on its way.
            for claim in await self.informers.between_steps(lambda: list(self._devices.by_uid.values())):
                if claim.protected and not claim.allocation:
                    try:
                        fenced = await claim_writes.fence(self.client, claim, _token())
                        newest = int(fenced.resource_version) if fenced else newest
                    except ApiError as error:
                        if error.status in (409, 429):
                            raise
                        log.warning("Cannot write to claim %s: %s", claim.key, error)  # Nor could an earlier leader.
            await self._until_seen(newest)
            self._caught_up = True

    async def _write(self, placement: Placement, reservation: DeviceReservation) -> DeviceClaim:
        await self.informers.between_steps(partial(self._check_assumed, placement))
        if reservation.claim.name:
            return await self._reserve(placement, reservation, reservation.claim)
        claim = await claim_writes.create_extended(self.client, reservation.claim, placement.pod)
        self._written[reservation] = claim
        await self._until_seen(int(claim.resource_version))
        claim = await self._reserve(placement, reservation, claim)
        if not await claim_writes.name_extended(self.client, claim, placement.pod, reservation.mappings):
            raise _DeviceError("the API server does not let a DeviceClass serve extended resources")
        return claim

    async def _reserve(self, placement: Placement, reservation: DeviceReservation, known: DeviceClaim) -> DeviceClaim:
        pod, delays = placement.pod, pauses()
        async with self._lock(known):
            claim = await self.informers.between_steps(partial(self._devices.by_uid.get, known.uid))
            in_doubt = self._devices.is_being_written(known.uid)
            attempts = iter(range(_ATTEMPTS, 0, -1))
            while True:
                claim = _usable(claim, known, reservation)
                try:
                    if not (claim.allocation or claim.protected):
                        claim = await claim_writes.protect(self.client, claim)
                    if pod.uid not in claim.consumers:
                        self._written[reservation] = claim
                    if not claim.allocation:
                        await self.informers.between_steps(partial(self._begin_write, placement, reservation, claim))
                    # Sent even if the claim seems to be reserved already, since only its version can prove that.
                    return await claim_writes.reserve(self.client, claim, pod, reservation)
                except RequestError as error:
                    in_doubt = in_doubt or isinstance(error, OutcomeUnknown)
                    conflict = isinstance(error, ApiError) and error.status == 409
                    if not (in_doubt or conflict):
                        await self.informers.between_steps(partial(self._devices.end_write, claim.uid))
                    if not (conflict or isinstance(error, OutcomeUnknown)) or next(attempts) == 1:
                        raise _DeviceError(f"add allocation and reservation to claim {claim.key}: {error}") from error
                    if conflict:
                        claim = await claim_writes.read(self.client, claim)
                    else:
                        await asyncio.sleep(next(delays))  # The version makes a repeat harmless.

    async def _take_back(self, pod: Pod, known: DeviceClaim) -> None:
        in_doubt = self._devices.is_being_written(known.uid)
        claim = await (
            claim_writes.fence(self.client, known, _token()) if in_doubt else claim_writes.read(self.client, known)
        )
        if claim and claim.extended:
            await claim_writes.delete(self.client, claim)
        elif claim and claim.consumers == {pod.uid} and claim.protected:
            await claim_writes.deallocate(self.client, claim)
        elif claim and pod.uid in claim.consumers:
            await claim_writes.unreserve(self.client, claim, pod)

    async def _until_attached(
        self, placement: Placement, reserved: Sequence[DeviceReservation], claims: list[DeviceClaim]
    ) -> None:
        """Wait for the drivers to set the binding conditions."""

        def is_ready(written: DeviceClaim) -> bool:
            self._check_assumed(placement)
            self.confirm(placement, reserved)
            claim = self._devices.by_uid.get(written.uid)
            if claim is None or claim.allocation is None:
                raise _DeviceError(f"claim {written.key} was deallocated in the meantime")
            if claim.allocation.readiness is Readiness.FAILED:
                raise _DeviceError(f"claim {claim.name} binding failed")
            return claim.allocation.readiness is Readiness.READY

        args = self.informers.engine.profile_of(placement.pod).args.get("DynamicResources", {})
        try:
            async with asyncio.timeout(binding_timeout(args)):
                while True:
                    if await self.informers.between_steps(lambda: all([*map(is_ready, claims)])):
                        return
                    await asyncio.sleep(_POLL_SECONDS)
        except TimeoutError:
            raise _DeviceError("device binding timeout") from None

    def _begin_write(self, placement: Placement, reservation: DeviceReservation, claim: DeviceClaim) -> None:
        self._check_assumed(placement)
        if not self._watch.fresh:
            raise _DeviceError(f"the watch of {DEVICE_CLAIM} is broken, so it is not known which devices are free")
        held = self._devices.is_being_written(claim.uid)  # Since an earlier try, which was checked.
        if not held and (taken := overdrawn(reservation.allocation, self._devices, lambda _: True)):
            raise _DeviceError(f"device {min(taken)} was given to another claim in the meantime")
        self._devices.begin_write(evolve(reservation, claim=claim), placement.pod.uid)

    def _check_assumed(self, placement: Placement) -> None:
        if problem := why_void(placement, self.informers.engine):
            raise _DeviceError(problem)

    async def _until_seen(self, version: int) -> None:
        """A watch that does not bring a change that the server has made is dead, or as good as."""
        for _ in range(2):
            with suppress(TimeoutError):
                async with asyncio.timeout(_OBSERVE_SECONDS):
                    while self._devices.latest_version < version:
                        await self.informers.changed.wait()
                    return
            self._watch.restart()
        raise _DeviceError(f"the watch of {DEVICE_CLAIM} is behind, so it is not known which devices are free")

    def _lock(self, claim: DeviceClaim) -> asyncio.Lock:
        return self._locks.setdefault(claim.uid, asyncio.Lock())


def _usable(claim: DeviceClaim | None, known: DeviceClaim, reservation: DeviceReservation) -> DeviceClaim:
    if claim is None or claim.terminating:
        raise _DeviceError(f"claim {known.key} got deleted in the meantime")
    if claim.allocation and claim.allocation.devices != reservation.allocation.devices:
        raise _DeviceError(f"claim {claim.key} got allocated elsewhere in the meantime")
    if not claim.allocation and reservation.document is None:
        raise _DeviceError(f"claim {claim.key} was deallocated in the meantime")
    return claim


def _token() -> str:
    return uuid4().hex
