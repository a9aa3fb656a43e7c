"""What an ending costs the engine on a full pool with a backlog, under quotas, gangs and holds, with no API server.

The clock runs as fast as CPU is spent, and skips the time in which nothing is due. Each pod that ends or is evicted is
replaced by a new one that waits.
"""

import argparse
import math
import sys
import time
from collections.abc import Iterator
from functools import partial
from itertools import count
from random import Random
from statistics import median

from benchmarks import clusters, gpu_pool
from benchmarks.clusters import GPU, GPUS_PER_NODE
from predicates.model.pod_groups import GROUP_LABEL
from scheduler.core.engine import Engine
from scheduler.core.features import FEATURES
from scheduler.core.holds.feature import Holds
from scheduler.core.inputs import Delete
from scheduler.sandbox import Object

TEAMS = 50
ENDINGS_PER_SECOND = 100
MOST_IDLE = 0.01  # Of the GPUs. Beyond this, the engine is not filling the gaps as fast as they open.

_GPUS = (1, 1, 1, 1, 2, 2, 4, 8)
_START = 1_800_000_000.0
_HOLD_AFTER_SECONDS = 300.0
_WARM_UP_SECONDS = 20.0
_MOST_FIRST_TRY_SECONDS = 60.0  # Hundreds of pods that preempt take far longer.


class Pool:
    def __init__(self, nodes: int, waiting: int, seed: int, urgent: float) -> None:
        self._urgent = urgent
        self._random, self._numbers, self._gpus = Random(seed), count(), nodes * GPUS_PER_NODE
        self._engine = Engine(
            seed=seed, features=(*FEATURES, partial(Holds, _HOLD_AFTER_SECONDS)), clock=time.process_time
        )
        self._now = _START
        self._engine.advance(self._now)
        share = self._gpus // TEAMS
        # Every team borrows, and every fifth is near its ceiling.
        quotas = (gpu_pool.quota(f"team-{n}", share * 4 // 5, 2 * share if n % 5 else share) for n in range(TEAMS))
        gpu_pool.observe(self._engine, [*map(gpu_pool.node, range(nodes)), *quotas])
        for index in range(nodes):
            gpu_pool.observe(self._engine, self._residents(index))
        self._pods = len(self._engine.cluster.placed) + waiting
        self._refill()

    def warm_up(self) -> None:
        """Try the backlog once, and let the pool reach the state in which endings keep it."""
        while self._engine.has_active_pods and self._now < _START + _MOST_FIRST_TRY_SECONDS:
            self._work_until(self._now + 1)
        self.run(_WARM_UP_SECONDS)

    def run(self, seconds: float) -> tuple[float, float]:
        """Return the CPU seconds for each ending, and the mean share of the GPUs that was idle."""
        cluster, started, endings, idle = self._engine.cluster, self._now, 0, list[float]()
        running = list[str]()
        with gpu_pool.timed() as cpu:
            while endings < seconds * ENDINGS_PER_SECOND:
                self._work_until(started + endings / ENDINGS_PER_SECOND)
                idle.append(int(cluster.free(GPU, cluster.nodes.rows).sum()) / self._gpus)
                running = running or self._random.sample(list(cluster.placed), ENDINGS_PER_SECOND)
                if pod := cluster.placed.get(running.pop()):
                    for member in self._gang_of(pod.uid) if GROUP_LABEL in pod.labels else [pod.uid]:
                        self._engine.observe(Delete.of(cluster.placed[member]))
                        endings += 1
                    self._refill()
        return cpu[0] / endings, sum(idle) / len(idle)

    def _gang_of(self, uid: str) -> list[str]:
        members = (f"{uid.rpartition('-')[0]}-{index}" for index in range(GPUS_PER_NODE))
        return [each for each in members if each in self._engine.cluster.placed]

    def _work_until(self, moment: float) -> None:
        """Take every step that falls due until then, and at least one if any is due."""
        while (due := self._engine.next_step_at()) is not None and due <= max(moment, self._now):
            self._now, started = max(self._now, due), time.process_time()
            gpu_pool.step(self._engine, self._now)
            self._now = math.nextafter(self._now + time.process_time() - started, math.inf)
            if self._now > moment:
                break
        self._now = max(self._now, moment)
        self._engine.advance(self._now)

    def _residents(self, index: int) -> Iterator[Object]:
        free = GPUS_PER_NODE
        while free:
            gpus = self._random.choice([each for each in _GPUS if each <= free])
            free, number = free - gpus, next(self._numbers)
            yield self._pod(f"job-{number}", gpus, number % TEAMS, self._size(), nodeName=clusters.node_name(index))

    def _refill(self) -> None:
        """Add units until as many pods exist as at first. One in twenty is a gang."""
        random, cluster = self._random, self._engine.cluster
        while sum(self._engine.status().waiting.values()) + len(cluster.placed) < self._pods:
            name, team, gpus = f"job-{next(self._numbers)}", random.randrange(TEAMS), random.choice(_GPUS)
            make = partial(
                self._pod, gpus=gpus, team=team, size=self._size(), priority=10 * (random.random() < self._urgent)
            )
            size = random.choice((4, 8)) if random.random() < 0.05 else 0
            members = [gpu_pool.in_gang(make(f"{name}-{index}"), name, size) for index in range(size)]
            gpu_pool.observe(self._engine, members or [make(name)])

    def _size(self) -> tuple[int, int]:
        """Return the millicores and MiB for each GPU. Nearly every pod has its own."""
        return self._random.randrange(1000, 4000), self._random.randrange(2048, 16384)

    def _pod(self, name: str, gpus: int, team: int, size: tuple[int, int], **spec: object) -> Object:
        pod = clusters.pod(name, f"team-{team}", gpus * size[0], gpus * size[1], gpus, restartPolicy="Never", **spec)
        created = self._now - (2 * _HOLD_AFTER_SECONDS if self._now == _START else 0)
        pod["metadata"]["creationTimestamp"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(created))
        return pod


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.endings", description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000, help="default: 5000")
    parser.add_argument("--waiting", type=int, default=10_000, help="pods in the backlog (default: 10000)")
    parser.add_argument("--urgent", type=float, default=0, help="the share of units that may preempt (default: 0)")
    parser.add_argument("--seconds", type=float, default=30, help="of endings in each run (default: 30)")
    parser.add_argument("--runs", type=int, default=3, help="runs to take the median of (default: 3)")
    args = parser.parse_args()
    if args.runs < 1 or args.nodes < ENDINGS_PER_SECOND or args.seconds <= 0:
        parser.error(f"give at least 1 run, {ENDINGS_PER_SECOND} nodes and some seconds")
    costs, idle = list[float](), list[float]()
    for seed in range(args.runs):
        pool = Pool(args.nodes, args.waiting, seed, args.urgent)
        pool.warm_up()
        cost, share = pool.run(args.seconds)
        costs.append(1000 * cost)
        idle.append(100 * share)
    is_met = median(costs) < 1000 / ENDINGS_PER_SECOND and median(idle) < 100 * MOST_IDLE
    print(f"CPU for each ending: {median(costs):.2f} ms ({min(costs):.2f}-{max(costs):.2f})")
    print(f"GPUs idle: {median(idle):.2f}% ({min(idle):.2f}-{max(idle):.2f})")
    print(f"Keeps up with {ENDINGS_PER_SECOND} endings a second: {'met' if is_met else 'MISSED'}")
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
