"""Garbage collection that neither stalls the loop nor lets cycles pile up."""

import asyncio
import ctypes
import gc
import time

_SLOW_COLLECTION_SECONDS = 0.04
_COLLECTION_INTERVAL_SECONDS = 60.0
_THAW_EVERY = 24 * 60  # Collections. A thaw walks the whole snapshot.


def collect_now_and_then(turn: int = 1) -> None:
    """Collections follow growth, so on a steady cluster the cycles that exceptions leave would pile up for hours."""
    if turn % _THAW_EVERY == 0:
        gc.unfreeze()  # A cycle that was in use when it was set aside would otherwise stay for good.
    gc.collect()
    # Each connection has a large buffer that it barely uses. As they come and go, glibc would keep every page of them.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    asyncio.get_running_loop().call_later(_COLLECTION_INTERVAL_SECONDS, collect_now_and_then, turn + 1)


def keep_collections_short() -> None:
    """Once a full collection gets slow, set aside what survived it, so that no later one walks the whole snapshot.

    Objects set aside are still freed by reference counting, and the snapshot's have no cycles.
    """
    started = 0.0

    def on_collection(phase: str, info: dict[str, int]) -> None:
        nonlocal started
        if phase == "start":
            started = time.process_time()
        elif info["generation"] == 2 and time.process_time() - started > _SLOW_COLLECTION_SECONDS:
            gc.freeze()

    gc.freeze()
    gc.set_threshold(20_000, 2, 2)
    gc.callbacks.append(on_collection)
