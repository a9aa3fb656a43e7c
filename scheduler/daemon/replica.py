"""One replica's life: sync, stand by, lead, and hand over."""

import asyncio
import logging
import socket
import uuid
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from typing import TYPE_CHECKING, Any

from aiohttp import web
from attrs import field, frozen

from leaderelection import Elector, LeadershipLost, Timing
from scheduler.core.engine import Engine
from scheduler.core.settings import ExtenderSettings
from scheduler.daemon.announcement import Announcement
from scheduler.daemon.autoscaling.presence import NO_AUTOSCALER, Presence
from scheduler.daemon.autoscaling.service import Autoscaling
from scheduler.daemon.double_allocations import DoubleAllocations
from scheduler.daemon.drift import DriftMetrics
from scheduler.daemon.extenders.service import Extenders
from scheduler.daemon.group_status import GroupStatus
from scheduler.daemon.limits import log_limits
from scheduler.daemon.loop import Listener, Loop
from scheduler.daemon.metrics import Metrics
from scheduler.daemon.queues import QueueMetrics, QuotaStatus
from scheduler.daemon.writer import NEEDS as WRITE_NEEDS
from scheduler.daemon.writer import Writer
from scheduler.errors import BerthError
from scheduler.kube.access import require_permissions
from scheduler.kube.client import Client
from scheduler.kube.credentials import Connection
from scheduler.kube.events import Event, Subject
from scheduler.kube.lease import KubeLeaseStore
from scheduler.kube.resources import LEASE
from scheduler.kube.rivals import Rivals
from scheduler.kube.writes import EVICTION_NEEDS
from scheduler.service import informers as watches
from scheduler.service.informers import Informers
from scheduler.service.process import first_error
from scheduler.service.server import add_health_routes, serving

if TYPE_CHECKING:
    from scheduler.daemon.decision_log.lines import DecisionLog

log = logging.getLogger(__name__)

_WRITE_CONNECTIONS = 128  # etcd commits concurrent writes together, so each costs the control plane less.
_MAX_BINDS = 2 * _WRITE_CONNECTIONS
_DRAIN_SECONDS = 20.0  # Within a pod's default grace period.
_FLUSH_SECONDS = 0.2  # Events are worth only a little of the handover's time.


@frozen
class Election:
    namespace: str
    name: str
    timing: Timing


@frozen
class Settings:
    address: tuple[str, int]
    qps: float | None
    burst: int
    election: Election | None
    extenders: tuple[ExtenderSettings, ...] = ()
    published: object = None  # The configuration, for the Lease.
    decision_log: "DecisionLog | None" = None
    volcano_status: bool = field(default=False, kw_only=True)
    autoscaler: str = field(default=NO_AUTOSCALER, kw_only=True)
    make_engine: Callable[[], Engine] | None = field(default=None, kw_only=True)  # An empty one, for estimates.
    rebalance: tuple[str, ...] = ()  # Goals.
    moves_per_minute: float = 0.0


class _Stopped(Exception):
    """Ends the task group, and with it everything that is still running."""


async def run_replica(engine: Engine, connection: Connection, settings: Settings, stop: asyncio.Event) -> None:
    """Return after `stop` is set. Losing the Lease is an error: a new process starts from a clean slate."""
    try:
        async with AsyncExitStack() as stack:
            # Separate pools, so that neither a renewal nor a watch ever queues behind binds.
            reads = await stack.enter_async_context(Client(connection))
            lease_client = await stack.enter_async_context(Client(connection, connections=4, patient=False))
            replica = _Replica(engine, settings, reads, lease_client)
            guard = replica.elector.check if replica.elector else None
            writer = Client(
                connection,
                qps=settings.qps,
                burst=settings.burst,
                connections=_WRITE_CONNECTIONS,
                guard=guard,
                shared=True,
            )
            await stack.enter_async_context(writer)
            if settings.extenders:
                await stack.enter_async_context(replica.add_extenders(writer, guard))
            await stack.enter_async_context(serving(replica.app, settings.address))
            await stack.enter_async_context(replica.tasks)
            await replica.run(writer, stop)
            raise _Stopped
    except* _Stopped:
        pass
    except* LeadershipLost as lost:
        raise BerthError(f"lost the Lease, and stopped writing: {first_error(lost)}") from None


class _Replica:
    def __init__(self, engine: Engine, settings: Settings, reads: Client, lease_client: Client) -> None:
        self._engine, self._settings, self._reads = engine, settings, reads
        self._identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        self._informers = Informers(reads, engine)
        self._metrics = Metrics(self._informers)
        self._metrics.registry.register(QueueMetrics(engine))
        self._drift = DriftMetrics(self._informers)
        self._metrics.registry.register(self._drift)
        self._needs = [*watches.NEEDS, *WRITE_NEEDS, *(EVICTION_NEEDS if settings.rebalance else ())]
        self.tasks = asyncio.TaskGroup()  # The caller enters it.
        self._deciding: list[asyncio.Task[None]] = []  # These stop first.
        self._reporting: list[asyncio.Task[None]] = []  # These go on while the writes in flight drain.
        self._leading = False
        self._displaced_by = ""
        self.elector = self._rivals = None
        self._extenders: Extenders | None = None
        if election := settings.election:
            store = KubeLeaseStore(lease_client, election.namespace, election.name)
            self._announcement = Announcement(store, self._identity, settings.published, self._informers)
            self._needs += store.needs
            self.elector = Elector(store, self._identity, election.timing, self._on_new_holder)
            self._rivals = Rivals(lease_client, store, self.elector, engine.profiles, election.timing.retry_period)
        self._metrics.read_gauge(
            "leader_election_master_status",
            "1 while this replica may write.",
            lambda: self._leading and (not self.elector or self.elector.leading),
            name=election.name if election else next(iter(engine.profiles)),
        )
        self.app = web.Application()
        add_health_routes(self.app, self._metrics.registry, live=self._why_dead, ready=self._informers.why_stale)

    def add_extenders(self, client: Client, guard: Callable[[], object] | None) -> Extenders:
        self._extenders = Extenders(self._settings.extenders, self._informers, self._reads, client, guard)
        return self._extenders

    async def run(self, client: Client, stop: asyncio.Event) -> None:
        """`client` must be guarded by the Lease."""
        writer = self._make_writer(client)
        election, presence = self._settings.election, Presence(self._reads, self._settings.autoscaler)
        namespace = election.namespace if election else client.connection.namespace
        name = election.name if election else next(iter(self._engine.profiles))
        autoscaling = Autoscaling(self._informers, client, writer, self._metrics, presence, (namespace, name))
        listeners: list[Listener] = [writer.recorder.decided]
        if records := self._settings.decision_log:
            records.count_in(self._metrics)
            listeners.append(records.decided)
            writer.recorder.on_bind_failed = records.bind_failed
            self._start("tidy rankings", self._informers.every_few_minutes(records.rankings.drop_unused))

        async def lead() -> None:
            await self._sync(presence)
            # Only now, so that a replica which cannot decide yet never holds the Lease.
            await self._win_election(writer, stop)
            self._leading = True
            log.info("Scheduling pods with schedulerName %s", ", ".join(self._engine.profiles))
            self._start_leaders_tasks(client, writer, autoscaling)
            await Loop(self._informers, writer, listeners).run()

        self._start("limits", log_limits(self._engine))
        self._start("stalls", self._metrics.watch_loop())
        self._deciding.append(self._start("lead", lead()))
        await stop.wait()
        log.info("Stopping")
        for task in self._deciding:
            task.cancel()
        await asyncio.wait(self._deciding)
        await self._hand_over(writer)
        if self._displaced_by:
            raise BerthError(f"stopped, because {self._displaced_by}, and cannot see this daemon's Lease")

    def _start(self, name: str, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        return self.tasks.create_task(work, name=name)

    def _make_writer(self, client: Client) -> Writer:
        metrics = self._metrics
        # What is in flight must drain within a quarter of a second at the client's rate, for a quick handover.
        max_binds = max(4, min(_MAX_BINDS, int((self._settings.qps or 4 * _MAX_BINDS) / 4)))
        writer = Writer(
            self._informers,
            client,
            metrics,
            self.tasks,
            identity=self._identity,
            max_binds=max_binds,
            extenders=self._extenders,
        )
        metrics.read_counter("berth_events_dropped", "Events that were never written.", lambda: writer.events.dropped)
        metrics.read_gauge("berth_events_queued", "Events waiting to be written.", lambda: writer.events.backlog)
        metrics.read_gauge(
            "berth_binds_in_flight", "Binds whose outcome is not known.", lambda: writer.binder.in_flight
        )
        return writer

    async def _sync(self, presence: Presence) -> None:
        await require_permissions(self._reads, self._needs)
        self._start("watches", self._informers.run())
        self._start("autoscalers", presence.run())
        await self._informers.synced()
        await presence.has_looked.wait()  # Or the first refusals could buy the wrong nodes.
        cluster = self._engine.cluster
        log.info("Synced %d nodes and %d placed pods", len(cluster.nodes), len(cluster.placed))

    async def _win_election(self, writer: Writer, stop: asyncio.Event) -> None:
        if not (self.elector and self._rivals):
            return

        async def give_way(rivals: Rivals) -> None:
            self._displaced_by = await rivals.displaced()
            stop.set()

        self._start("announcement", self._announcement.run())  # First, so that the first claim carries it.
        self._start("election", self.elector.run())
        await self.elector.acquired()
        self._announcement.take_over()
        await self._rivals.wait_for_turn()
        self._start("rivals", give_way(self._rivals))
        writer.events.emit(self._leader_event("became leader"))

    def _start_leaders_tasks(self, client: Client, writer: Writer, autoscaling: Autoscaling) -> None:
        settings, informers, start = self._settings, self._informers, self._start
        self._reporting += [
            start("events", writer.events.run()),
            start("conditions", writer.conditions.run()),
            start("quota status", QuotaStatus(self._engine, client, writer.events).run()),
            start("waiting pods", writer.waiting.run(settings.make_engine)),
            start("group status", GroupStatus(self._engine, client, volcano=settings.volcano_status).run()),
            start("double allocations", DoubleAllocations(informers, writer.events, self._metrics).run()),
        ]
        start("observed binds", writer.binder.check_observed())
        autoscaling.follow_presence()
        self._deciding += [start("drift", self._drift.run()), start("autoscaling", autoscaling.run())]
        if goals := settings.rebalance:
            from scheduler.daemon.rebalancer import Rebalancer

            rate, records = settings.moves_per_minute, settings.decision_log
            rebalancer = Rebalancer(informers, client, writer.events, self._metrics, goals, rate, records)
            self._deciding.append(start("rebalance", rebalancer.run()))

    async def _hand_over(self, writer: Writer) -> None:
        try:
            async with asyncio.timeout(_DRAIN_SECONDS):
                await writer.drain()
        except TimeoutError:
            log.warning("A bind or an eviction is still in doubt, so the Lease is left to expire")
            return
        if self._leading:
            if self.elector:
                writer.events.emit(self._leader_event("stopped leading"))
            with suppress(TimeoutError):
                async with asyncio.timeout(_FLUSH_SECONDS):
                    await writer.events.flush()
        self._leading = False
        for task in self._reporting:
            task.cancel()
        # Their own tasks are cancelled a turn later, and a write of one after the release would pass for a lost Lease.
        await asyncio.gather(*self._reporting, return_exceptions=True)
        if self.elector:
            self._announcement.mark_quotas()
            if await self.elector.release():
                log.info("Released the Lease")

    def _leader_event(self, what: str) -> Event:
        election = self._settings.election
        assert election is not None
        lease = Subject(LEASE.api_version, LEASE.kind, election.namespace, election.name)
        return Event(
            lease, "Normal", "LeaderElection", "Leading", f"{self._identity} {what}", next(iter(self._engine.profiles))
        )

    def _on_new_holder(self, holder: str) -> None:
        if holder:
            self._metrics.leader_changes().inc()
        if holder == self._identity:
            log.info("Became the leader, as %s", holder)
        elif holder:
            log.info("Standing by: %s leads", holder)

    def _why_dead(self) -> str | None:
        return "the Lease has lapsed" if self._leading and self.elector and not self.elector.leading else None
