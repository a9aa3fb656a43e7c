"""Jobs under team quotas, from the first create to the last bind: Berth alone, or Kueue with kube-scheduler.

Ten teams are each guaranteed a tenth of a pool, and submit Jobs of two one-GPU pods that just fill it. For `reclaim`,
a team with no guarantee has filled the pool first, so that each Job must evict one of that team's.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks import clusters
from benchmarks.clusters import GPU, GPUS_PER_NODE, Size
from benchmarks.contenders import QPS, Berth, Start
from benchmarks.latency import place_one
from benchmarks.observer import Observer, current_version
from benchmarks.operators import start_kueue
from benchmarks.placements import check_room
from benchmarks.throughput import Figures
from scheduler.errors import BerthError
from scheduler.sandbox import Api, Object, Sandbox, wait_until

TEAMS = [f"team-{index}" for index in range(10)]
BORROWER = "borrower"
PODS_PER_JOB = 2
PATIENCE_SECONDS = 300
BOUND = "spec.nodeName!="
# As in the configuration that Kueue is released with.
KUEUE_WORKERS = {
    "Job.batch": 5,
    "Workload.kueue.x-k8s.io": 10,
    "LocalQueue.kueue.x-k8s.io": 5,
    "ClusterQueue.kueue.x-k8s.io": 5,
}


def jobs_size(size: Size) -> Size:
    """Five nodes hold two Jobs of each team."""
    nodes = 5 * max(1, min(size.nodes, 75) // 5)
    return Size(nodes, nodes * GPUS_PER_NODE)


def submit_jobs(start: Start, box: Sandbox, size: Size, *, reclaim: bool) -> Figures:
    box.api.create_all(clusters.node(index, gpus=GPUS_PER_NODE) for index in range(size.nodes))
    guarantees = dict.fromkeys(TEAMS, size.pods // len(TEAMS)) | {BORROWER: 0}
    for team in guarantees:
        clusters.add_namespace(box.api, team)
    if start is Berth:
        clusters.add_quotas(box, {team: {"min": {GPU: str(gpus)}} for team, gpus in guarantees.items()})
    else:
        _add_kueue(box, guarantees)
    scheduler = start(box, False)
    place_one(box, scheduler, "first")
    if reclaim:
        _time_jobs(box.api, [BORROWER], size.pods)
        with Observer(box, scheduler.process.pid) as observer:
            observer.wait_for_events("")
    seconds = _time_jobs(box.api, TEAMS, size.pods)
    check_room([pod for pod in box.api.list("Pod", "", fields=BOUND) if "deletionTimestamp" not in pod["metadata"]])
    return {"jobs_per_second": size.pods / PODS_PER_JOB / seconds, "last_bind_seconds": seconds}


def _add_kueue(box: Sandbox, guarantees: dict[str, int]) -> None:
    """Each team has a ClusterQueue in one cohort, and may take back what it has lent."""

    def is_active(team: str) -> bool:
        conditions = box.api.get("LocalQueue", "queue", team).get("status", {}).get("conditions", ())
        return any(each["type"] == "Active" and each["status"] == "True" for each in conditions)

    start_kueue(box, clientConnection={"qps": QPS, "burst": QPS}, controller={"groupKindConcurrency": KUEUE_WORKERS})
    box.api.create({"kind": "ResourceFlavor", "metadata": {"name": "any"}})
    for team, gpus in guarantees.items():
        quotas = {GPU: gpus, "cpu": 10_000, "memory": "10Ti"}  # Kueue admits nothing that has no quota.
        flavor = {"name": "any", "resources": [{"name": name, "nominalQuota": most} for name, most in quotas.items()]}
        spec = {
            "cohortName": "pool",
            "namespaceSelector": {},
            "preemption": {"reclaimWithinCohort": "Any"},
            "resourceGroups": [{"coveredResources": list(quotas), "flavors": [flavor]}],
        }
        box.api.create({"kind": "ClusterQueue", "metadata": {"name": team}, "spec": spec})
        metadata = {"name": "queue", "namespace": team}
        box.api.create({"kind": "LocalQueue", "metadata": metadata, "spec": {"clusterQueue": team}})
    for team in guarantees:
        wait_until(partial(is_active, team), f"Kueue to accept the queue of {team}")


def _job(name: str, team: str) -> Object:
    """Each side ignores the other's labels. No kubelet runs, so an evicted pod must go at once."""
    pod = clusters.pod(name, gpus=1, restartPolicy="Never", terminationGracePeriodSeconds=0)
    gang = {"labels": {"scheduling.x-k8s.io/pod-group": name}, "annotations": {"berth/gang-size": str(PODS_PER_JOB)}}
    template = {"metadata": gang, "spec": pod["spec"]}
    return {
        "kind": "Job",
        "metadata": {"name": name, "namespace": team, "labels": {"kueue.x-k8s.io/queue-name": "queue"}},
        "spec": {"parallelism": PODS_PER_JOB, "completions": PODS_PER_JOB, "template": template},
    }


def _time_jobs(api: Api, teams: list[str], pods: int) -> float:
    """Create Jobs for the teams in turn, and return the seconds until a watch has shown all of their pods bound."""
    jobs = [_job(f"job-{index:04}", teams[index % len(teams)]) for index in range(pods // PODS_PER_JOB)]
    changes = api.watch("Pod", "", fields=BOUND, since=current_version(api), seconds=PATIENCE_SECONDS)
    began, bound = time.monotonic(), 0
    with ThreadPoolExecutor(1) as thread:
        creating = thread.submit(api.create_all, jobs)
        for change, pod in changes:
            if pod["metadata"]["namespace"] in teams:
                bound += {"ADDED": 1, "DELETED": -1}.get(change, 0)
            if bound == pods:
                return time.monotonic() - began
        creating.result()
    raise BerthError(f"only {bound} of {pods} pods were bound in {PATIENCE_SECONDS} s")
