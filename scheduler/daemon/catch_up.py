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
from scheduler.kube.errors import RequestError
from scheduler.service.informers import Informers

log = logging.getLogger(__name__)

OBSERVE_SECONDS = 5.0
_RETRY_SECONDS = 0.2
_PATIENCE_SECONDS = 0.5


class CatchUp:
    def __init__(self, informers: Informers, client: Client, identity: str) -> None:
        self._informers, self._client = informers, client
        self._tokens = (f"{identity}/{number}" for number in count(1))
        self._proven_for: int | None = None
        self._tried: set[str] = set()  # The namespaces in which a write has failed since the last proof.

    @property
    def due(self) -> bool:
        """Before the first decision, and again after each break in the watch."""
        return self._proven_for != self._informers.pods.interruptions

    def next_token(self) -> str:
        return next(self._tokens)

    async def attempt(self) -> None:
        informers, token, observed = self._informers, self.next_token(), asyncio.Event()
        waiting = [pod for pod in informers.engine.pending() if not pod.gated]
        if not waiting:
            await informers.changed.wait(_RETRY_SECONDS)
            return
        # Any will do. Another namespace, and chance, get past pods that a webhook keeps us from writing to.
        if not (untried := [pod for pod in waiting if pod.namespace not in self._tried]):
            self._tried.clear()
        pod, interruptions = random.choice(untried or waiting), informers.pods.interruptions
        self._tried.add(pod.namespace)
        has_others = any(each.namespace not in self._tried for each in waiting)

        def on_pod(obj: dict[str, Any]) -> None:
            if (obj["metadata"].get("annotations") or {}).get(writes.TERM) == token:
                observed.set()

        informers.on_pod = on_pod
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS if has_others else None):
                written = await writes.write_sync_token(self._client, pod, token)
            if written is None:
                await self._expect(lambda: informers.engine.unbound(pod.uid) is None)  # Its deletion proves less.
            elif await self._expect(observed.is_set):
                self._proven_for = interruptions
                self._tried.clear()
        except (RequestError, TimeoutError) as error:
            problem = str(error) or f"a write to {pod.key} is slow"
            log.warning("Cannot check that the view of pods is current, so no decision is made yet: %s", problem)
            await asyncio.sleep(0 if has_others else 1)
        finally:
            informers.on_pod = None

    async def _expect(self, arrived: Callable[[], bool]) -> bool:
        """Wait for a change that the server has made. A watch that does not bring it is dead, or as good as."""
        try:
            async with asyncio.timeout(OBSERVE_SECONDS):
                while not arrived():
                    await self._informers.changed.wait()
        except TimeoutError:
            self._informers.pods.restart()
        return arrived()
