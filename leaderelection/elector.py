"""Run one candidate against a store: watch, claim, renew, release."""

import asyncio
import logging
import sys
import time
from collections.abc import Callable
from contextlib import aclosing, suppress
from datetime import UTC, datetime
from typing import Any

from leaderelection.candidate import Candidate
from leaderelection.store import Lease, LeaseConflict, LeaseStore, LeaseStoreError
from leaderelection.timing import Timing

log = logging.getLogger(__name__)

RELEASE_SECONDS = 2.0


class LeadershipLost(Exception):
    """This replica does not lead, and must start no write."""


def _now() -> float:
    """A monotonic clock that also runs while the machine is suspended, which `time.monotonic` does not."""
    if sys.platform == "linux":
        return time.clock_gettime(time.CLOCK_BOOTTIME)
    if sys.platform == "darwin":
        return time.clock_gettime(time.CLOCK_MONOTONIC)
    return time.monotonic()


class Elector:
    """Leads at most once. `identity` must be unique to the process. `on_change` is given each new `holder`."""

    def __init__(
        self, store: LeaseStore, identity: str, timing: Timing, on_change: Callable[[str], object] | None = None
    ) -> None:
        self.identity = identity
        self._store = store
        self._timing = timing
        self._on_change = on_change
        self._candidate = Candidate(identity, timing)
        self._announced = ""
        self._decided = asyncio.Event()
        self._news = asyncio.Event()
        self._renewals: list[asyncio.Future[None]] = []  # Asked for, and not yet made.
        self._campaign: asyncio.Task[None] | None = None

    @property
    def leading(self) -> bool:
        """Judged by the clock at each call, so it is right even straight after a freeze."""
        return self._candidate.leading(_now())

    @property
    def holder(self) -> str:
        """Who leads as far as we know, or "". It is our own identity only while we lead."""
        holder = self._candidate.holder
        return self.identity if self.leading else "" if holder == self.identity else holder

    def check(self) -> None:
        """Raise LeadershipLost unless we lead. Call it just before each write."""
        if not self._candidate.leading(_now()):
            raise LeadershipLost(self._candidate.finished or "this replica does not hold the Lease")

    async def acquired(self) -> None:
        """Wait until we lead. Raises LeadershipLost if the election is over for us."""
        await self._decided.wait()
        self.check()

    async def renew(self) -> None:
        """Renew ahead of time, and wait until a write that began after this call is stored. Raises LeadershipLost."""
        self.check()
        self._renewals.append(renewal := asyncio.get_running_loop().create_future())
        self._news.set()
        await renewal
        self.check()

    async def run(self) -> None:
        """Stand by, then lead. Raises LeadershipLost, or returns after `release`. Cancelling releases nothing."""
        if self._candidate.finished:
            return
        self._campaign = asyncio.create_task(self._stand_by_then_lead(), name="election")
        try:
            await self._campaign
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
        finally:
            self._decided.set()
            self._answer(len(self._renewals))

    async def release(self) -> bool:
        """Stop leading and free the Lease if it is still ours; say whether we did. Finish all writes first."""
        self._candidate.resign()
        self._decided.set()
        if self._campaign is not None:
            self._campaign.cancel()
            await asyncio.wait([self._campaign])
        self._announce()
        if not self._candidate.has_claimed:
            return False
        problem = "no answer in time"
        with suppress(TimeoutError):
            async with asyncio.timeout(RELEASE_SECONDS):
                while True:
                    try:
                        return await self._vacate()
                    except LeaseStoreError as error:  # A conflict may be our own last renewal, landing late.
                        problem = str(error)
                        await asyncio.sleep(0.05)
        log.warning("Cannot release the Lease, so the next leader must wait for it to expire: %s", problem)
        return False

    async def _vacate(self) -> bool:
        self._observe(await self._store.get())
        spec = self._candidate.vacancy(datetime.now(UTC))
        if spec is not None:
            await self._write(spec)
        return spec is not None

    async def _stand_by_then_lead(self) -> None:
        tasks = [
            asyncio.create_task(self._stand_by(), name="election: claim"),
            asyncio.create_task(self._watch(), name="election: watch"),
            asyncio.create_task(self._poll(), name="election: poll"),
        ]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        for task in done:
            task.result()
        await self._lead()

    async def _stand_by(self) -> None:
        """Claim the Lease the moment it is free. Reads run beside this, so one that hangs delays nothing."""
        while self._candidate.deadline is None:
            self._news.clear()
            wait = self._candidate.free_at - _now()
            if wait <= 0:
                if await self._try_claim(self._standby_timeout, read_first=False):
                    continue
                wait = self._timing.retry_period
            with suppress(TimeoutError):
                async with asyncio.timeout(min(wait, self._timing.retry_period)):
                    await self._news.wait()

    async def _watch(self) -> None:
        level = logging.WARNING
        while True:
            try:
                async with aclosing(self._store.watch()) as changes:
                    async for lease in changes:
                        level = logging.WARNING
                        if lease is None or not self._candidate.is_behind(lease):
                            self._observe(lease)
            except LeaseStoreError as error:
                log.log(level, "Cannot watch the Lease, so a handover must wait for a poll: %s", error)
                level = logging.DEBUG  # One warning for each outage.
                await asyncio.sleep(self._timing.retry_period / 2)
            else:
                await asyncio.sleep(0.1)

    async def _poll(self) -> None:
        while True:
            known = self._candidate.lease
            try:
                async with asyncio.timeout(self._standby_timeout):
                    lease = await self._store.get()
            except (LeaseStoreError, TimeoutError) as error:
                log.warning("Cannot read the Lease: %s", str(error) or "no answer in time")
            else:
                if self._candidate.lease is known:  # Otherwise the watch overtook this read.
                    self._observe(lease)
            await asyncio.sleep(self._timing.retry_period)

    async def _lead(self) -> None:
        timing = self._timing
        # Short enough that a renewal which hangs leaves time for another.
        timeout = max((timing.renew_deadline - timing.retry_period) / 2, timing.renew_deadline / 4)
        renewed = True
        while self.leading:
            since_renewal = timing.renew_deadline - self._time_left()
            pause = timing.retry_period - since_renewal if renewed else timing.retry_period / 8
            self._news.clear()
            if not (renewed and self._renewals):
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(pause, self._time_left())):
                        await self._news.wait()
            if self.leading:
                asked = len(self._renewals)
                renewed = await self._try_claim(min(timeout, self._time_left()), read_first=not renewed)
                self._answer(asked if renewed else 0)
        self._announce()
        self.check()

    def _answer(self, count: int) -> None:
        for renewal in self._renewals[:count]:
            if not renewal.done():
                renewal.set_result(None)
        del self._renewals[:count]

    async def _try_claim(self, timeout: float, *, read_first: bool) -> bool:
        try:
            async with asyncio.timeout(timeout):
                if read_first:
                    with suppress(LeaseStoreError):  # A server that throttles us may still let the write through.
                        self._observe(await self._store.get())
                if (spec := self._candidate.claim(_now(), datetime.now(UTC))) is None:
                    return False
                await self._write(spec)
        except LeaseConflict:
            log.debug("The Lease changed since it was read")
        except (LeaseStoreError, TimeoutError) as error:
            log.warning("Cannot write the Lease: %s", str(error) or "no answer in time")
        else:
            return True
        return False

    async def _write(self, spec: dict[str, Any]) -> None:
        lease = self._candidate.lease
        self._observe(await (self._store.update(lease | {"spec": spec}) if lease else self._store.create(spec)))

    def _observe(self, lease: Lease | None) -> None:
        before = (self._candidate.lease, self._candidate.free_at)
        self._candidate.observe(lease, _now())
        if before != (lease, self._candidate.free_at):
            self._news.set()
        if self.leading:
            self._decided.set()
        self._announce()

    def _announce(self) -> None:
        if (holder := self.holder) != self._announced:
            self._announced = holder
            if self._on_change is not None:
                self._on_change(holder)

    def _time_left(self) -> float:
        return (self._candidate.deadline or 0) - _now()

    @property
    def _standby_timeout(self) -> float:
        return max(self._timing.renew_deadline / 2, 1)  # As in client-go.
