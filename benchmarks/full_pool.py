"""A full pool of GPUs with a backlog, in which pods keep ending: how long a gap stays open, and what each costs."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks import clusters
from benchmarks.clusters import GPUS_PER_NODE, Size
from benchmarks.contenders import Start
from benchmarks.observer import cpu_seconds, current_version, wait_until_refused
from benchmarks.throughput import Figures, missing_events
from scheduler.errors import BerthError
from scheduler.sandbox import Api, Object, Sandbox

NAMESPACES = 50
ENDINGS_PER_SECOND = 20
SETTLE_SECONDS = 3  # The CPU of work that follows the last bind counts too.
PATIENCE_SECONDS = 90
RUNNING = "spec.nodeName!=,status.phase!=Succeeded"


def pool_size(size: Size) -> Size:
    nodes = min(size.nodes, 1000)
    return Size(nodes, nodes * 6 // 5)


def load_full_pool(api: Api, size: Size) -> None:
    """No two waiting pods are alike, and any of them fits any gap."""
    for index in range(NAMESPACES):
        clusters.add_namespace(api, _namespace(index))
    api.create_all(clusters.node(index, gpus=GPUS_PER_NODE) for index in range(size.nodes))
    api.create_all(
        _gpu_pod(f"running-{index}-{slot}", index, 2000, 8192, nodeName=clusters.node_name(index))
        for index in range(size.nodes)
        for slot in range(GPUS_PER_NODE)
    )
    api.create_all(_gpu_pod(f"waiting-{index:06}", index, 500 + index, 1024 + 4 * index) for index in range(size.pods))


def _namespace(index: int) -> str:
    return f"team-{index % NAMESPACES}"


def _gpu_pod(name: str, index: int, cpu_millis: int, memory_mib: int, **spec: object) -> Object:
    return clusters.pod(name, _namespace(index), cpu_millis, memory_mib, gpus=1, **spec)


def fill_gaps(start: Start, box: Sandbox, size: Size) -> Figures:
    """Once the backlog has been refused, end pods on different nodes until a third of it has started."""
    nodes = random.Random(0).sample(range(size.nodes), size.pods // 3)
    scheduler = start(box, False)
    wait_until_refused(box, scheduler.process, "")
    cpu_before = cpu_seconds(scheduler.process.pid)
    with ThreadPoolExecutor(1) as thread:
        version = current_version(box.api)
        ending = thread.submit(_end_pods, box.api, nodes)
        waits = _time_gaps(box.api, version, len(nodes))
        ending.result()
    time.sleep(SETTLE_SECONDS)
    cpu = cpu_seconds(scheduler.process.pid) - cpu_before
    missing = missing_events(scheduler, box.api.list("Event", ""), len(nodes))
    median, p99 = np.percentile(waits, [50, 99])
    return {
        "median_ms": 1000 * float(median),
        "p99_ms": 1000 * float(p99),
        "cpu_ms_per_ending": 1000 * cpu / len(nodes),
        "missing_events": missing,
    }


def _end_pods(api: Api, nodes: list[int]) -> None:
    began = time.monotonic()
    for turn, node in enumerate(nodes, 1):
        time.sleep(max(0, began + turn / ENDINGS_PER_SECOND - time.monotonic()))
        ended = {"status": {"phase": "Succeeded"}}
        api.patch("Pod", f"running-{node}-0", ended, _namespace(node), subresource="status")


def _time_gaps(api: Api, version: str, count: int) -> list[float]:
    """Return the seconds from each ending to the next bind on its node, as one watch shows both."""
    opened: dict[str, float] = {}
    waits = []
    for change, pod in api.watch("Pod", "", fields=RUNNING, since=version, seconds=PATIENCE_SECONDS):
        node = pod["spec"]["nodeName"]
        if change == "DELETED":
            opened[node] = time.monotonic()
        elif change == "ADDED":
            if node not in opened:
                raise BerthError(f"{pod['metadata']['name']} was bound to {node}, which is full")
            waits.append(time.monotonic() - opened.pop(node))
            if len(waits) == count:
                return waits
    raise BerthError(f"only {len(waits)} of {count} gaps were filled in {PATIENCE_SECONDS} s")
