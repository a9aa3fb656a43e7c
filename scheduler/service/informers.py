"""Feed the engine from the watches, and know whether what it holds can be trusted.

A required kind that is out of step stops every decision. An optional one stops only the pods that need it.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from predicates.kinds import ELASTIC_QUOTA, KINDS, NODE, POD, Kind
from predicates.model.elastic_quotas import ElasticQuota
from predicates.snapshot.stores import Key
from scheduler.core.engine import Engine
from scheduler.core.inputs import Delete, Observation, Outcome, Put, Relisted, Unreadable
from scheduler.core.work import T, Work
from scheduler.kube.access import Need
from scheduler.kube.client import Client
from scheduler.kube.errors import RequestError
from scheduler.kube.formats import partial_format
from scheduler.kube.parsing import delete_of, put_of, unreadable
from scheduler.kube.reflector import SLICE_SECONDS, Reflector, Sink
from scheduler.kube.version import read_release
from scheduler.kube.watch import Silent

NEEDS = tuple(Need(verb, resource) for resource in KINDS if not resource.optional for verb in ("list", "watch"))

_PERIOD_SECONDS = 180.0
_FIRST_LIST_SECONDS = 0.5  # How much longer than for the required kinds a start waits for an optional one.
FIRST_QUOTAS_SECONDS = 10.0  # The same for ElasticQuotas, which a first leader cannot know from the Lease.
_UNREAD_QUOTA = "(unread)"  # No real quota can have this name.
_EPOCH = time.time() - time.monotonic()


def now() -> float:
    """Seconds since the epoch, on a clock that a step of the wall clock does not move."""
    return _EPOCH + time.monotonic()


class Signal:
    """Wakes whoever is waiting at the moment. Waiters check their own condition, so a spurious wake is harmless."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def send(self) -> None:
        self._event.set()
        self._event.clear()

    async def wait(self, timeout: float | None = None) -> None:
        if timeout is None:  # The usual case, and a deadline costs more than the wait.
            await self._event.wait()
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._event.wait()


class _Sink:
    """Passes one kind's changes to the other sinks, and then to the engine if decisions read that kind."""

    def __init__(self, informers: "Informers", kind: Kind) -> None:
        self._informers = informers
        self._kind = kind
        self._is_for_engine = kind in KINDS
        self._activity = -1
        self.others: list[Sink] = []

    def is_wanted(self) -> bool:
        """Whether to look for an absent kind again: a pod may be waiting for it, or something is being installed."""
        before, self._activity = self._activity, self._informers.activity
        return before != self._activity or any(self._informers.engine.status().waiting.values())

    def apply(self, obj: dict[str, Any]) -> None:
        self._informers.activity += self._kind is not NODE
        if self._informers.on_pod and self._kind is POD:
            self._informers.on_pod(obj)
        for sink in self.others:
            sink.apply(obj)
        self._submit(put_of(self._kind, obj, self._informers.engine.cluster.release))

    def delete(self, obj: dict[str, Any]) -> None:
        for sink in self.others:
            sink.delete(obj)
        self._submit(delete_of(self._kind, obj))

    def retain(self, uids: set[str]) -> None:
        for sink in self.others:
            sink.retain(uids)
        self._submit(Relisted(self._kind, uids))

    def _submit(self, change: Observation) -> None:
        if self._is_for_engine:
            self._informers.submit(partial(self._informers.observe, change))


class Informers:
    """The one way to change the engine. While a decision is under way, changes queue up behind it in order."""

    def __init__(
        self,
        client: Client,
        engine: Engine,
        observe: Callable[[Observation], None] | None = None,
        kinds: Iterable[Kind] = KINDS,
    ) -> None:
        """Follow `kinds`. `observe` gets the changes to objects in the engine's place, and must pass them on."""
        self.engine = engine
        self.observe = observe or engine.observe
        self.changed = Signal()
        self.on_pod: Callable[[dict[str, Any]], None] | None = None
        self.on_state: Callable[[], object] = lambda: None  # Called when a kind falls out of step, or is back.
        self.activity = 0  # Changes heard of. Nodes change even in an idle cluster, so theirs do not count.
        self.unreadable: dict[Kind, Unreadable] = {}  # What the engine was last told of each.
        self._client = client
        self._sinks = {kind: _Sink(self, kind) for kind in kinds if kind.key not in engine.unread_kinds}
        self.stale = [kind.plural for kind in self._sinks]
        # The optional kinds that have yet to be read, each with the latest reason.
        self._awaited = {
            kind: RequestError("the API server has not answered yet") for kind in self._sinks if kind.optional
        }
        self.reflectors = [
            Reflector(client, kind, sink, self._on_state, sink.is_wanted, partial(self._on_failure, kind))
            for kind, sink in self._sinks.items()
        ]
        self.pods = self.reflector_of(POD)
        self._held: deque[Callable[[], object]] | None = None
        self._assumed_quotas: list[Key] = []

    @property
    def paused(self) -> bool:
        return self._held is not None

    def reflector_of(self, kind: Kind) -> Reflector:
        return next(each for each in self.reflectors if each.resource is kind)

    async def run(self) -> None:
        """Keep the engine in step with the cluster, and tidy, until cancelled."""
        release = await self._follow_release(None)  # First, since it decides how pods are read.
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.every_few_minutes(self.engine.tidy), name="tidy")
            for reflector in self.reflectors:
                if not self._sinks[reflector.resource].others:
                    reflector.form = partial_format(reflector.resource.key)
                tasks.create_task(reflector.run(), name=f"watch {reflector.resource}")
            while not all(each.fresh or each.resource.optional for each in self.reflectors):
                await self.changed.wait()
            await asyncio.sleep(_FIRST_LIST_SECONDS)
            for resource in [each for each in self._awaited if each is not ELASTIC_QUOTA]:
                self._go_on_without(resource, self._awaited[resource])
            await asyncio.sleep(FIRST_QUOTAS_SECONDS - _FIRST_LIST_SECONDS)
            if error := self._awaited.get(ELASTIC_QUOTA):
                self._go_on_without(ELASTIC_QUOTA, error)
            while True:  # The control plane is upgraded under a running scheduler.
                await asyncio.sleep(_PERIOD_SECONDS)
                release = await self._follow_release(release)

    async def _follow_release(self, known: int | None) -> int:
        release = await read_release(self._client, known)
        self.submit(partial(self.engine.follow, release))
        return release

    def assume_quotas(self, namespaces: Iterable[str]) -> None:
        """Put in a stand-in for each namespace's quota, so that its pods wait until the quotas can be read."""
        for namespace in set(namespaces).difference(self.engine.cluster.workloads.elastic_quotas.groups):
            self._assumed_quotas.append(key := (namespace, _UNREAD_QUOTA))
            self.submit(partial(self.engine.observe, Put(ELASTIC_QUOTA, key, "", ElasticQuota(*key))))

    def why_stale(self) -> str | None:
        return f"not in step with the API server: {', '.join(self.stale)}" if self.stale else None

    async def synced(self) -> None:
        while self.stale:
            await self.changed.wait()

    async def every_few_minutes(self, task: Callable[[], object]) -> None:
        """Run a task on the engine, never in the middle of a decision."""
        while True:
            await asyncio.sleep(_PERIOD_SECONDS)
            self.submit(task)

    def also_tell(self, kind: Kind, sink: Sink) -> None:
        """Have one kind's whole objects sent there as well. Call it before `run`."""
        self._sinks[kind].others.append(sink)

    def submit(self, change: Callable[[], object]) -> None:
        if self._held is None:
            self.engine.advance(now())  # A pod's wait is timed from here.
            change()
            self.changed.send()
        else:
            self._held.append(change)

    def report(self, outcome: Outcome) -> None:
        self.submit(partial(self.engine.report, outcome))

    async def between_steps(self, function: Callable[[], T]) -> T:
        """Call a function when no step is under way, so that the snapshot is in no trial, and return its result."""
        if not self.paused:
            return function()
        outcome: asyncio.Future[T] = asyncio.Future()

        def call() -> None:
            if not outcome.cancelled():
                try:
                    outcome.set_result(function())
                except Exception as error:
                    outcome.set_exception(error)

        self.submit(call)
        return await outcome

    async def run_work(self, work: Work[T]) -> T:
        """Wait until no step is under way, run the work as a step is run, and let in the changes that waited."""
        while self.paused:
            await self.changed.wait()
        try:
            return await self.drive(work)
        finally:
            if self.paused:
                await self.resume()

    async def drive(self, work: Work[T]) -> T:
        """Run the engine's work to its end. The Lease and the probes get their turns, while changes wait."""
        slice_end = time.monotonic() + SLICE_SECONDS
        try:
            while True:
                next(work)
                if time.monotonic() >= slice_end:
                    self._pause()
                    await asyncio.sleep(0)
                    slice_end = time.monotonic() + SLICE_SECONDS
        except StopIteration as done:
            result: T = done.value
            return result
        finally:
            work.close()

    def _pause(self) -> None:
        if self._held is None:
            self._held = deque()

    async def resume(self) -> None:
        """After `drive`, whether or not it was cancelled: let in the changes that waited."""
        slice_end = time.monotonic() + 4 * SLICE_SECONDS  # Longer than a watch's, so that the queue does drain.
        while self._held:
            self._held.popleft()()
            if time.monotonic() > slice_end:
                await asyncio.sleep(0)
                slice_end = time.monotonic() + 4 * SLICE_SECONDS
        self._held = None
        self.changed.send()

    def _on_failure(self, resource: Kind, error: RequestError) -> None:
        if resource is ELASTIC_QUOTA and resource in self._awaited:
            self._awaited[resource] = error
        elif resource.optional:
            self._go_on_without(resource, error)
        elif isinstance(error, Silent):  # The long watches may have gone the same way, and would show it much later.
            for reflector in self.reflectors:
                reflector.restart()

    def _go_on_without(self, resource: Kind, error: RequestError) -> None:
        self._awaited.pop(resource, None)
        if (change := unreadable(resource, error)) != self.unreadable.get(resource):
            self.unreadable[resource] = change
            self.submit(partial(self.engine.observe, change))
            self._on_state()

    def _on_state(self) -> None:
        self.stale = []
        for reflector in self.reflectors:
            resource = reflector.resource
            if not reflector.fresh:
                if resource not in self.unreadable:
                    self.stale.append(str(resource))
            elif resource.optional:
                self._awaited.pop(resource, None)
                while resource is ELASTIC_QUOTA and self._assumed_quotas:
                    self.submit(partial(self.engine.observe, Delete(resource, self._assumed_quotas.pop(), "")))
                if self.unreadable.pop(resource, None):
                    self.submit(partial(self.engine.observe, Unreadable(resource, "")))
        self.on_state()
        self.changed.send()
