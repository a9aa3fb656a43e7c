"""Which node autoscalers the cluster has. With none, Berth makes no placeholder and marks no pod."""

import asyncio
import logging
import time
from contextlib import suppress

from scheduler.kube.client import Client
from scheduler.kube.errors import RequestError
from scheduler.kube.watch import open_watch
from scheduler.service.informers import Signal

log = logging.getLogger(__name__)

CLUSTER_AUTOSCALER = "cluster-autoscaler"
KARPENTER = "karpenter"
AUTO = "auto"
NO_AUTOSCALER = "none"
CHOICES = (AUTO, CLUSTER_AUTOSCALER, KARPENTER, NO_AUTOSCALER)

_CONFIG_MAPS = "/api/v1/configmaps"
# With this version the server answers from its cache, and does not read every ConfigMap from etcd.
_STATUS = {"fieldSelector": "metadata.name=cluster-autoscaler-status", "resourceVersion": "0"}
_PERIOD_SECONDS = 10.0  # Karpenter's API comes before its controller, which then needs a NodePool too.
_TIMEOUT_SECONDS = 2.0
_REMEMBER_SECONDS = 600.0  # Cluster Autoscaler deletes its ConfigMap whenever it restarts.


class Presence:
    def __init__(self, client: Client, choice: str) -> None:
        self._client, self._choice = client, choice
        self.found = frozenset({choice} - {AUTO, NO_AUTOSCALER})
        self._seen_at: dict[str, float] = {}
        self.has_looked = asyncio.Event()
        self.changed = Signal()

    async def run(self) -> None:
        """Look for each autoscaler now and then, unless the user has said which there is."""
        while self._choice == AUTO:
            has_status, has_api = await asyncio.gather(
                self._has(_CONFIG_MAPS, _STATUS, "items"), self._has("/apis/karpenter.sh", {}, "versions")
            )
            self._note({CLUSTER_AUTOSCALER: has_status, KARPENTER: has_api})
            self.has_looked.set()
            await asyncio.gather(asyncio.sleep(_PERIOD_SECONDS), self._watch_for_status())
        self.has_looked.set()

    async def _watch_for_status(self) -> None:
        """Notice Cluster Autoscaler as it starts, since it buys for the pods' old reasons within seconds."""
        if CLUSTER_AUTOSCALER not in self.found:
            with suppress(TimeoutError, RequestError):
                async with asyncio.timeout(_PERIOD_SECONDS), open_watch(self._client, _CONFIG_MAPS, _STATUS) as watch:
                    while not (watch.ended or CLUSTER_AUTOSCALER in self.found):
                        self._note({CLUSTER_AUTOSCALER: any(await watch.read())})

    def _note(self, is_seen: dict[str, bool]) -> None:
        """Record which autoscalers have just been seen, and forget those that have long been gone."""
        now = time.monotonic()
        self._seen_at |= {name: now for name in is_seen if is_seen[name]}
        found = frozenset(name for name, moment in self._seen_at.items() if now - moment < _REMEMBER_SECONDS)
        if found != self.found:
            log.info("Working beside %s", " and ".join(sorted(found)) or "no autoscaler")
            self.found = found
            self.changed.send()

    async def _has(self, path: str, query: dict[str, str], field: str) -> bool:
        """Return whether the server has anything in this field at this path."""
        try:
            return bool((await self._client.get(path, query, timeout=_TIMEOUT_SECONDS)).get(field))
        except RequestError:
            return False
