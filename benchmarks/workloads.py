"""Each workload: what it starts from, how it is run, and what Berth aims for."""

from collections.abc import Callable
from functools import partial

from attrs import frozen

from benchmarks import clusters
from benchmarks.clusters import Size
from benchmarks.contenders import KubeScheduler, Start
from benchmarks.devices import capped, load_devices
from benchmarks.full_pool import fill_gaps, load_full_pool, pool_size
from benchmarks.latency import handover, lone_pods
from benchmarks.quota_jobs import jobs_size, submit_jobs
from benchmarks.residents import load_residents
from benchmarks.scale import first_bind, scale
from benchmarks.throughput import Figures, drain, stream
from scheduler.sandbox import Api, Sandbox

CEILING = "ceiling"
KUBE = KubeScheduler.name


@frozen
class Target:
    """A bound on Berth's figure: on its ratio to that of `versus`, or with no `versus` on the figure itself.

    `versus` is kube-scheduler, the ceiling, or another workload of Berth's.
    """

    figure: str
    at_least: float | None = None
    at_most: float | None = None
    versus: str | None = None


@frozen
class Workload:
    title: str
    run: Callable[[Start, Sandbox, Size], Figures]
    targets: tuple[Target, ...]
    load: Callable[[Sandbox, Size], None] | None = None  # What it adds to the nodes.
    own_nodes: bool = False
    repeats: bool = True
    berth_only: bool = False
    beside_kueue: bool = False  # kube-scheduler has Kueue in front of it, and the Job controller runs for both.
    sized: Callable[[Size], Size] = lambda size: size  # From the size that was asked for.


def _through_api(load: Callable[[Api, Size], None]) -> Callable[[Sandbox, Size], None]:
    return lambda box, size: load(box.api, size)


def _replicas(rules: clusters.Rules) -> Callable[[Sandbox, Size], None]:
    return _through_api(partial(clusters.load_replicas, rules))


def _faster(times: float) -> Target:
    return Target("pods_per_second", at_least=times, versus=KUBE)


def _quota_jobs(title: str, *, reclaim: bool) -> Workload:
    target = Target("jobs_per_second", at_least=4, versus=KUBE)
    run = partial(submit_jobs, reclaim=reclaim)
    return Workload(title, run, (target,), own_nodes=True, beside_kueue=True, sized=jobs_size)


CHEAP_WITH_START_UP = Target("total_cpu_ms_per_pod", at_most=0.3, versus=KUBE)
HALF_THE_CPU = Target("cpu_ms_per_pod", at_most=0.5, versus=KUBE)
NEAR_THE_CEILING = Target("pods_per_second", at_least=0.8, versus=CEILING)
NEAR_PLAIN = Target("pods_per_second", at_least=0.8, versus="plain")
NO_LATER = Target("first_bind_seconds", at_most=1, versus=KUBE)
PLAIN_TARGETS = (_faster(2), NEAR_THE_CEILING, HALF_THE_CPU)
TOPOLOGY_TARGETS = (_faster(5), NEAR_THE_CEILING, HALF_THE_CPU)

WORKLOADS = {
    "plain": Workload(
        "plain replicas",
        drain,
        (*PLAIN_TARGETS, Target("first_bind_seconds", at_most=1.5)),
        _replicas(clusters.no_rules),
    ),
    "job-pods": Workload(
        "plain, with no default spread", drain, (CHEAP_WITH_START_UP,), _through_api(clusters.load_job_pods)
    ),
    "different": Workload(
        "all different, no owner",
        drain,
        (*PLAIN_TARGETS, CHEAP_WITH_START_UP),
        _through_api(clusters.load_different),
    ),
    "spread": Workload("zone and host spread", drain, TOPOLOGY_TARGETS, _replicas(clusters.spread)),
    "anti-affinity": Workload("host anti-affinity", drain, TOPOLOGY_TARGETS, _replicas(clusters.anti_affinity)),
    "volumes": Workload("bound volumes", drain, (_faster(1.5),), _through_api(clusters.load_volumes)),
    "devices": Workload(
        "a device claim each", drain, (_faster(5),), _through_api(load_devices), own_nodes=True, sized=capped
    ),
    "gangs": Workload("in gangs of 8", drain, (NEAR_PLAIN,), _through_api(clusters.load_gangs), berth_only=True),
    "queues": Workload("under a quota", drain, (NEAR_PLAIN,), clusters.load_queues, berth_only=True),
    "preemption": Workload(
        "preemption on full nodes",
        partial(drain, from_first_write=True),
        (_faster(1.5),),
        _through_api(clusters.load_full_nodes),
        own_nodes=True,
    ),
    "stream": Workload("stream behind stuck pods", stream, (_faster(1.5),), _through_api(clusters.load_stuck)),
    "full-pool": Workload(
        "a gap in a full pool, until filled",
        fill_gaps,
        (
            Target("median_ms", at_most=0.5, versus=KUBE),
            Target("p99_ms", at_most=0.5, versus=KUBE),
            Target("cpu_ms_per_ending", at_most=0.1, versus=KUBE),
        ),
        _through_api(load_full_pool),
        own_nodes=True,
        sized=pool_size,
    ),
    "kueue-fit": _quota_jobs("Jobs under quotas beside Kueue, all fit", reclaim=False),
    "kueue-reclaim": _quota_jobs("Jobs under quotas beside Kueue, with reclaim", reclaim=True),
    "latency": Workload(
        "a lone pod, create to bound",
        lone_pods,
        (Target("median_ms", at_most=1, versus=KUBE), Target("p99_ms", at_most=1, versus=KUBE)),
    ),
    "handover": Workload(
        "signal to the standby's first bind",
        handover,
        (Target("sigterm_seconds", at_most=1), Target("sigkill_seconds", at_most=16)),
    ),
    "start": Workload("4 realistic pods a node", first_bind, (NO_LATER,), partial(load_residents, per_node=4)),
    "scale": Workload(
        "30 realistic pods a node",
        scale,
        (
            Target("peak_mib", at_most=1, versus=KUBE),
            Target("peak_mib", at_most=350),
            NO_LATER,
            Target("longest_stall_ms", at_most=500),
            Target("lease_kept", at_least=1),
        ),
        load_residents,
        repeats=False,  # A run takes minutes.
    ),
}
