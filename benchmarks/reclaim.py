"""What quotas add to evicting, and how the cost of contested work grows with its size. There is no API server.

Each case runs until its backlog is placed, and victims go at once. Parsing is not timed.
"""

import argparse
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from statistics import median

from benchmarks import clusters, gpu_pool
from benchmarks.clusters import GPUS_PER_NODE
from predicates.model.sharing import NONE
from scheduler.core.engine import Engine
from scheduler.core.gangs.needs import DISRUPTION, PREFERRED, REQUIRED
from scheduler.errors import BerthError
from scheduler.sandbox import Object

MOST_WITH_QUOTAS = 2.0
MOST_GROWTH = 12.0  # For ten times the nodes and ten times the backlog.

Case = Callable[[int, bool], Iterator[Object]]  # Given the number of nodes, and whether there are quotas.

_STEP_SECONDS = 0.001


def _taking(
    nodes: int, quotas: bool, *, gang: int = 0, notes: Mapping[str, str] = NONE, from_gang: bool = False
) -> Iterator[Object]:
    """One team fills the pool, and another takes a GPU for each node: by its guarantee, or else by priority."""
    gpus = nodes * GPUS_PER_NODE
    if quotas:
        yield from (gpu_pool.quota(name, gpus // 2) for name in ("lender", "claimant"))
    for index in range(gpus):
        pod = clusters.pod(f"old-{index}", "lender", gpus=1, nodeName=clusters.node_name(index // GPUS_PER_NODE))
        yield gpu_pool.in_gang(pod, "old", gpus // 2, {DISRUPTION: "single"}) if from_gang else pod
    for index in range(nodes - nodes % (gang or 1)):
        pod = clusters.pod(f"new-{index}", "claimant", gpus=1, priority=0 if quotas else 10)
        yield gpu_pool.in_gang(pod, f"new-{index // gang}", gang, notes) if gang else pod


def _elastic(nodes: int, quotas: bool) -> Iterator[Object]:
    """A gang of 8 with extras that fill the pool. Under the quota, nearly all of them borrow."""
    if quotas:
        yield gpu_pool.quota("default", GPUS_PER_NODE)
    for index in range(2 * nodes):
        yield gpu_pool.in_gang(clusters.pod(f"new-{index}", gpus=GPUS_PER_NODE // 2), "new", 8, {PREFERRED: "rack"})


def _shapes(nodes: int, quotas: bool) -> Iterator[Object]:
    """Pods to be packed, of which no two ask for the same."""
    for index in range(2 * nodes):
        yield clusters.pod(f"new-{index}", gpus=(1, 2, 4)[index % 3], cpu_millis=500 + index, memory_mib=1024 + index)


_SMALL_GANGS = partial(_taking, gang=4)
WITH_QUOTAS: dict[str, Case] = {
    "lone pods reclaim": _taking,
    "gangs of 4 reclaim": _SMALL_GANGS,
    "lone pods reclaim from one large gang": partial(_taking, from_gang=True),
    "an elastic gang starts": _elastic,
}
GROWTH: dict[str, tuple[Case, bool]] = {
    "gangs of 4 reclaim": (_SMALL_GANGS, True),
    "gangs of 4 preempt within a rack": (partial(_SMALL_GANGS, notes={REQUIRED: "rack"}), False),
    "packing, with all shapes different": (_shapes, False),
}


def seconds_to_place(case: Case, nodes: int, quotas: bool) -> float:
    engine, now = Engine(seed=0), 0.0
    gpu_pool.observe(engine, [*map(gpu_pool.node, range(nodes)), *case(nodes, quotas)])
    waiting = len(engine.pending())
    with gpu_pool.timed() as seconds:
        while waiting:
            if (due := engine.next_step_at()) is None or due > 3600:
                raise BerthError(f"{waiting} pods were not placed")
            now = max(due, now + _STEP_SECONDS)
            waiting -= sum(len(each.placements) for each in gpu_pool.step(engine, now))
    return seconds[0]


def _compare(name: str, sides: list[Callable[[], float]], runs: int, most: float) -> bool:
    """Print both sides' CPU seconds and their ratio, and return whether that meets the target."""
    first, second = zip(*([side() for side in sides] for _ in range(runs)), strict=True)
    cells = "".join(f"{median(each):8.2f} ({min(each):.2f}-{max(each):.2f})" for each in (first, second))
    ratio: float = median(second) / median(first)
    print(f"{name:40}{cells}{ratio:7.1f}x  <= {most:g}x: {'met' if ratio <= most else 'MISSED'}", flush=True)
    return ratio <= most


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.reclaim", description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000, help="a tenth as many are timed too (default: 1000)")
    parser.add_argument("--runs", type=int, default=3, help="runs to take the median of (default: 3)")
    args = parser.parse_args()
    if args.runs < 1 or args.nodes < 100:
        parser.error("give at least 1 run and 100 nodes")
    met = []
    print(f"{'CPU seconds':40}{'with no quotas':>20}{'with quotas':>20}")
    for name, case in WITH_QUOTAS.items():
        sides = [partial(seconds_to_place, case, args.nodes, quotas) for quotas in (False, True)]
        met.append(_compare(name, list(sides), args.runs, MOST_WITH_QUOTAS))
    print(f"{'CPU seconds, by nodes':40}{args.nodes // 10:>20,}{args.nodes:>20,}")
    for name, (case, quotas) in GROWTH.items():
        sides = [partial(seconds_to_place, case, nodes, quotas) for nodes in (args.nodes // 10, args.nodes)]
        met.append(_compare(name, list(sides), args.runs, MOST_GROWTH))
    return int(not all(met))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BerthError as error:
        sys.exit(str(error))
