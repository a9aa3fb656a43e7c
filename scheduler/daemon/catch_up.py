"""Prove that the pod watch has delivered every bind made so far, by anyone.

We write to one of our pending pods and wait to see that write come back. A relist would take too long, and waiting
for a fresh read's version would hang on a quiet cluster.
"""

import asyncio
import logging
import random
from collections.abc import Callable
from itertools import count
from typing import Any

from scheduler.kube import writes
from scheduler.kube.client import Client
from scheduler.kube.errors import ApiError, OutcomeUnknown, Unreachable
from scheduler.service.informers import View

log = logging.getLogger(__name__)

ECHO_SECONDS = 5.0
_RETRY_SECONDS = 0.2


class CatchUp:
    def __init__(self, view: View, client: Client, identity: str) -> None:
        self._view, self._client = view, client
        self._terms = (f"{identity}/{number}" for number in count(1))
        self._proven_for: int | None = None

    @property
    def due(self) -> bool:
        """Before the first decision, and again after each break in the watch."""
        return self._proven_for != self._view.pods.interruptions

    def next_term(self) -> str:
        return next(self._terms)

    async def attempt(self) -> None:
        view, term, echoed = self._view, self.next_term(), asyncio.Event()
        # Any will do, and choosing by chance gets past a pod that cannot be written to.
        waiting = [entry.pod for uid, entry in view.ledger.queue.entries.items() if uid not in view.ledger.assumed]
        if not waiting:
            await view.changed.wait(_RETRY_SECONDS)
            return
        pod, interruptions = random.choice(waiting), view.pods.interruptions

        def on_pod(obj: dict[str, Any]) -> None:
            if (obj["metadata"].get("annotations") or {}).get(writes.TERM) == term:
                echoed.set()

        view.on_pod = on_pod
        try:
            if await writes.mark(self._client, pod, term) is None:
                await self._expect(lambda: pod.uid not in view.ledger.queue.entries)  # Its deletion proves less.
            elif await self._expect(echoed.is_set):
                self._proven_for = interruptions
        except (ApiError, Unreachable, OutcomeUnknown) as error:
            log.warning("Cannot check that the view of pods is current, so no decision is made yet: %s", error)
            await asyncio.sleep(1)
        finally:
            view.on_pod = None

    async def _expect(self, arrived: Callable[[], bool]) -> bool:
        """Wait for a change that the server has made. A watch that does not bring it is dead, or as good as."""
        try:
            async with asyncio.timeout(ECHO_SECONDS):
                while not arrived():
                    await self._view.changed.wait()
        except TimeoutError:
            self._view.pods.restart()
        return arrived()
