"""Run long work beside the scheduling loop, so that a pod that can start meanwhile waits little for it."""

import asyncio
import time
from typing import cast

from scheduler.core.work import SetAside, T, Work
from scheduler.service.informers import Informers

# From a pod's ending to the bind that follows it takes about three turns of the event loop, and each has a slice.
SHORT_SLICE_SECONDS = 0.001
_SLICE_SECONDS = 0.01  # For work with trials, which must be withdrawn and restored each time that it is set aside.
_BUSY_PAUSE = 4  # While pods wait for a decision, the loop gets this many times as long as a slice took.
SHARE_OF_TIME = 0.1  # Of one core, for paced work.
FREE_SECONDS = 0.25  # So much paced work is done at full speed, so that a small cluster gets its answer at once.


async def in_slices(informers: Informers, work: Work[T], slice_seconds: float | None = None) -> tuple[T, float]:
    """Run work on the engine between the loop's steps. Changes wait for a slice as they do for a step.

    Return its result, and for how long it has run.
    """
    resumable = informers.engine.resumable(work, time.monotonic)
    seconds = 0.0
    while True:
        result = await informers.run_work(resumable.run(slice_seconds or _SLICE_SECONDS))
        seconds += resumable.seconds
        if not isinstance(result, SetAside):
            return result, seconds
        await asyncio.sleep(_BUSY_PAUSE * resumable.seconds if informers.engine.has_active_pods else 0)


async def paced(work: Work[T]) -> T:
    """Run work that needs no turn on the engine, with pauses that leave most of the time to the decisions."""
    spent = 0.0
    try:
        while True:
            started = time.perf_counter()
            while (taken := time.perf_counter() - started) < SHORT_SLICE_SECONDS:
                next(work)
            spent += taken
            await asyncio.sleep(taken / SHARE_OF_TIME - taken if spent > FREE_SECONDS else 0)
    except StopIteration as stop:
        return cast(T, stop.value)
    finally:
        work.close()
