"""How long the engine takes to decide one gang, with no API server. Parsing is not timed; building indexes is."""

import argparse
import sys
from collections.abc import Iterator, Mapping
from itertools import chain
from statistics import median

from attrs import frozen

from benchmarks import clusters, gpu_pool
from benchmarks.clusters import GPUS_PER_NODE
from predicates.model.pod_groups import GROUP_LABEL
from scheduler.core.actions import Bind, Evict, Refuse
from scheduler.core.engine import Engine
from scheduler.core.gangs.needs import DISRUPTION, PREFERRED, REQUIRED, SIZE
from scheduler.core.work import finish
from scheduler.errors import BerthError
from scheduler.sandbox import Object

FREE_SECONDS, PREEMPTING_SECONDS = 1.0, 5.0
MOST_GROWTH = 12.0  # For ten times the members.

_CLOSE = {REQUIRED: clusters.ZONE, PREFERRED: "rack"}


@frozen
class Case:
    member_gpus: tuple[int, ...] = (GPUS_PER_NODE,)  # The members take these in turn.
    annotations: Mapping[str, str] = {}
    repels: bool = False
    residents_per_node: int = 0  # They take all its GPUs, at a lower priority.
    resident_gang_size: int = 0
    resident_disruption: str = "all"


CASES = {
    "alike": Case(),
    "three sizes": Case((8, 4, 1)),
    "anti-affinity": Case((1,), repels=True),
    "zone required, rack preferred": Case(annotations=_CLOSE),
    "preempting 1 pod a node": Case(residents_per_node=1),
    "preempting 8 pods a node": Case(residents_per_node=8),
    "preempting, three sizes": Case((8, 4, 1), residents_per_node=4),
    "preempting in one zone": Case(annotations=_CLOSE, residents_per_node=4),
    "preempting gangs of 10": Case(residents_per_node=1, resident_gang_size=10),
    "preempting elastic gangs of 1,000": Case(
        residents_per_node=1, resident_gang_size=1000, resident_disruption="single"
    ),
}


def _residents(case: Case, nodes: int) -> Iterator[Object]:
    for index in range(nodes * case.residents_per_node):
        pod = clusters.pod(
            f"old-{index}", gpus=GPUS_PER_NODE // case.residents_per_node, nodeName=clusters.node_name(index % nodes)
        )
        if size := case.resident_gang_size:
            gpu_pool.in_gang(pod, f"old-{index // size}", size, {DISRUPTION: case.resident_disruption})
        yield pod


def _members(case: Case, size: int) -> Iterator[Object]:
    """As an indexed Job makes them, each with a label of its own."""
    rules = clusters.anti_affinity({"matchLabels": {GROUP_LABEL: "train"}}) if case.repels else {}
    for index in range(size):
        pod = clusters.pod(f"train-{index}", gpus=case.member_gpus[index % len(case.member_gpus)], priority=10, **rules)
        pod["metadata"]["labels"] = {GROUP_LABEL: "train", "batch.kubernetes.io/job-completion-index": str(index)}
        pod["metadata"]["annotations"] = {SIZE: str(size), **case.annotations}
        yield pod


def load(case: Case, nodes: int, members: int) -> Engine:
    engine = Engine(seed=0)
    gpu_pool.observe(engine, chain(map(gpu_pool.node, range(nodes)), _residents(case, nodes), _members(case, members)))
    return engine


def seconds_to_decide(engine: Engine) -> float:
    """Until every member is assumed, or has a node on which its victims are chosen."""
    members = len(engine.pending())
    with gpu_pool.timed() as seconds:
        decision = finish(engine.step(0))
    actions = decision.actions if decision else ()
    placed = sum(len(each.placements) for each in actions if isinstance(each, Bind))
    if any(isinstance(each, Evict) for each in actions):
        placed = sum(bool(each.nominated_node) for each in actions if isinstance(each, Refuse))
    if placed != members:
        raise BerthError(f"only {placed} of {members} members were given a node")
    return seconds[0]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gangs", description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000, help="default: 5000")
    parser.add_argument("--members", type=int, default=1000, help="a tenth as many are timed too (default: 1000)")
    parser.add_argument("--runs", type=int, default=3, help="runs to take the median of (default: 3)")
    args = parser.parse_args()
    if args.runs < 1 or not 10 <= args.members <= args.nodes // clusters.ZONES:
        parser.error(
            "give at least 1 run, and from 10 members to as many as a zone has nodes, which is a third of them"
        )
    sizes, missed = (args.members // 10, args.members), False
    print(f"{'CPU seconds, by members':36}{sizes[0]:>20,}{sizes[1]:>20,}{'growth':>8}  target")
    for name, case in CASES.items():
        runs = [[seconds_to_decide(load(case, args.nodes, n)) for _ in range(args.runs)] for n in sizes]
        few, many = map(median, runs)
        cells = "".join(f"{median(each):8.2f} ({min(each):.2f}-{max(each):.2f})" for each in runs)
        most = PREEMPTING_SECONDS if case.residents_per_node else FREE_SECONDS
        is_met = many < most and many <= MOST_GROWTH * few
        missed |= not is_met
        verdict = f"< {most:g} s, <= {MOST_GROWTH:g}x: {'met' if is_met else 'MISSED'}"
        print(f"{name:36}{cells}{many / few:7.1f}x  {verdict}", flush=True)
    return int(missed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BerthError as error:
        sys.exit(str(error))
