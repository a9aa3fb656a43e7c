"""Runs that time many pods: a backlog, a stream, and the API server's own ceiling."""

import asyncio
import contextlib
import itertools
import os
import ssl
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import orjson

from benchmarks import clusters
from benchmarks.clusters import STUCK, Size
from benchmarks.contenders import Berth, Contender, Start
from benchmarks.observer import Observer, latest, revision_of, wait_for_pods, wait_until_refused
from benchmarks.placements import verify
from scheduler.errors import BerthError
from scheduler.sandbox import Object, Sandbox

Figures = dict[str, float]

CHURN_SECONDS = 0.1
BLIND_BINDERS = 64


def drain(start: Start, box: Sandbox, size: Size, *, from_first_write: bool = False) -> Figures:
    """Start the scheduler on a waiting backlog. Evictions precede binds, so preemption needs `from_first_write`."""
    last = latest(box.api.list("Pod"))
    started, scheduler = time.monotonic(), start(box, False)
    with Observer(box, scheduler.process.pid) as observer:
        wait_for_pods(box.api, scheduler.process, "default", last)
        observer.wait_for_events("default")
    return _figures(box, size, scheduler, observer, None if from_first_write else started)


def stream(start: Start, box: Sandbox, size: Size) -> Figures:
    """Once every stuck pod has been refused, create pods as fast as the API takes them, while nodes come and go."""
    pods = clusters.replicas(box.api, size.pods)
    scheduler = start(box, False)
    wait_until_refused(box, scheduler.process, STUCK)
    with Observer(box, scheduler.process.pid) as observer:
        with _node_churn(box, size):
            wait_for_pods(box.api, scheduler.process, "default", latest(box.api.create_all(pods)))
        observer.wait_for_events("default")
    return _figures(box, size, scheduler, observer, started=None)


@contextlib.contextmanager
def _node_churn(box: Sandbox, size: Size) -> Iterator[None]:
    """Add and delete a node in turn. It is too small for any pod, so that none is left on it."""
    done = threading.Event()

    def churn() -> None:
        for index in itertools.count(size.nodes):
            node = clusters.node(index)
            node["status"]["allocatable"]["cpu"] = "50m"
            box.api.create(node)
            done.wait(CHURN_SECONDS)
            box.api.delete("Node", node["metadata"]["name"])
            if done.wait(CHURN_SECONDS):
                return

    with ThreadPoolExecutor(1) as thread:
        churning = thread.submit(churn)
        try:
            yield
        finally:
            done.set()
        churning.result()


def missing_events(scheduler: Contender, events: list[Object], binds: int) -> int:
    """Return how many of the binds have no event. For Berth, any lost event fails the run."""
    missing = binds - len({event["involvedObject"]["uid"] for event in events if event["reason"] == "Scheduled"})
    if isinstance(scheduler, Berth) and ((dropped := scheduler.metric("berth_events_dropped_total")) or missing):
        raise BerthError(f"Berth dropped {dropped:g} events, and {missing} pods have no Scheduled event")
    return missing


def _figures(box: Sandbox, size: Size, scheduler: Contender, observer: Observer, started: float | None) -> Figures:
    """With the time at which the scheduler `started`, rates run from its first bind; without, from its first write."""
    peak_mib = scheduler.peak_mib()
    events = box.api.list("Event")
    missing = missing_events(scheduler, events, size.pods)
    scheduler.process.end()
    pods = box.api.list("Pod", "")
    verify(box.api, pods, size.pods)

    binds = sorted(revision_of(pod) for pod in pods if pod["metadata"]["namespace"] == "default")
    synced = observer.before_first_write()
    began = synced if started is None else observer.at(binds[0])
    finished = observer.at(max([binds[-1], *map(revision_of, events)]))
    start_up = {} if started is None else {"first_bind_seconds": began.seconds - started}
    return start_up | {
        "pods_per_second": (size.pods - 1) / (observer.at(binds[-1]).seconds - began.seconds),
        "last_event_seconds": finished.seconds - began.seconds,
        "cpu_ms_per_pod": 1000 * (finished.cpu_seconds - synced.cpu_seconds) / size.pods,
        "total_cpu_ms_per_pod": 1000 * finished.cpu_seconds / size.pods,
        "peak_mib": peak_mib,
        "missing_events": missing,
    }


def bind_blindly(box: Sandbox, size: Size) -> Figures:
    """Bind the backlog round robin, with no watch, decision or event."""
    backlog = enumerate(pod["metadata"]["name"] for pod in box.api.list("Pod"))

    async def binder(session: aiohttp.ClientSession) -> None:
        for index, name in backlog:
            binding = {"metadata": {"name": name}, "target": {"name": clusters.node_name(index % size.nodes)}}
            async with session.post(f"{box.api.path('Pod', name)}/binding", data=orjson.dumps(binding)) as reply:
                body = await reply.text()
                if not reply.ok:
                    raise BerthError(f"cannot bind {name}: {body}")

    async def bind_all() -> None:
        connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=box.ca_file))
        headers = {"Authorization": f"Bearer {box.token}", "Content-Type": "application/json"}
        async with aiohttp.ClientSession(box.url, connector=connector, headers=headers) as session:
            await asyncio.gather(*(binder(session) for _ in range(BLIND_BINDERS)))

    with Observer(box, os.getpid()) as observer:
        asyncio.run(bind_all())
    pods = box.api.list("Pod")
    verify(box.api, pods, size.pods)
    binds = sorted(map(revision_of, pods))
    return {"pods_per_second": (size.pods - 1) / (observer.at(binds[-1]).seconds - observer.at(binds[0]).seconds)}
