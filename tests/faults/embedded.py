"""A replica inside the test's own event loop, where its state can be read."""

import asyncio
import time

from leaderelection import Timing
from scheduler.core.engine import Engine
from scheduler.daemon.replica import Election, Settings, run_replica
from scheduler.kube.credentials import connect
from tests.kube.support import until


class Embedded:
    async def start(self, kubeconfig, **options):
        self.engine = Engine(backoff_seconds=(0.1, 0.2), clock=time.perf_counter, **options)
        self.state, self.cluster = self.engine._state, self.engine.cluster
        connection = await connect(str(kubeconfig), None, None)
        election = Election(connection.namespace, "berth", Timing(300, 200, 0.5))
        self._stop, self._failure_expected = asyncio.Event(), False
        settings = Settings(("127.0.0.1", 0), None, 1, election)
        self.task = asyncio.create_task(run_replica(self.engine, connection, settings, self._stop))

    def begin_stopping(self):
        self._stop.set()

    async def stop(self):
        self.begin_stopping()
        if not self._failure_expected:
            await asyncio.wait_for(self.task, 60)

    async def failure(self):
        self._failure_expected = True
        await asyncio.wait([self.task], timeout=60)
        return self.task.exception()

    async def until(self, condition, seconds=30):
        """Fails at once if the replica does."""
        return await until(lambda: (self.task.done() and self.task.result()) or condition(), seconds)

    async def sees(self, *objects):
        """Wait until these nodes and pods are in the state."""

        def is_known(obj):
            meta = obj["metadata"]
            if obj["kind"] == "Node":
                return self.cluster.nodes.row_of(meta["name"]) is not None
            return meta["uid"] in self.cluster.placed or meta["uid"] in self.engine._queue.entries

        await self.until(lambda: all(map(is_known, objects)))
