"""Churn pods and nodes under a leader and a standby, and judge whether their memory stays flat.

No name is used twice, so whatever a replica keeps per pod, node, workload, label or claim shows as growth.
"""

import argparse
import statistics
import sys
import time
from collections import deque
from itertools import count

from scheduler.sandbox import Sandbox, SandboxError, wait_until
from tests import builders as build
from tests.faults.replicas import PATIENT_LEASE, counts_agree
from tests.live import Service

NODES = 20
WORKLOADS = 40
TICKS_PER_NODE = 3
TICK_SECONDS = 1.0
ALLOWED_GROWTH = 0.03  # Over the second half of the run. The first is for caches and the allocator to fill.


def workloads(serial):
    """The objects of one new workload. The kinds take turns."""
    name = f"w{serial}"
    own = {"app": name}

    def replicas(number=3, cpu="500m", **fields):
        return build.workload("ReplicaSet", name, number, cpu=cpu, memory=f"{1000 + serial}Ki", **fields)

    match serial % 9:
        case 0:
            return [replicas(topologySpreadConstraints=[build.spread(own)])]
        case 1:
            return [replicas(affinity=build.repels(own))]
        case 2:
            return [replicas(annotations={"berth/ha-policy": "quorum", "berth/ha-topology-key": build.ZONE})]
        case 3:
            return [replicas(labels={"scheduling.x-k8s.io/pod-group": name}, annotations={"berth/gang-size": "3"})]
        case 4:
            storage = [build.volume(name, zone=f"z{serial % 4}"), build.claim(name)]
            return [*storage, build.pod(name, cpu="500m", claims=[name], labels=own)]
        case 5:
            return [replicas(2, nodeSelector={f"absent-{serial}": "true"})]
        case 6:
            return [replicas(1, cpu="3900m", priorityClassName="urgent", nodeSelector={build.ZONE: "z0"})]
        case 7:
            return [build.workload("StatefulSet", name, 3, cpu="500m", labels={f"key-{serial}": name})]
        case _:
            return [replicas(5, affinity=build.attracts(own, build.ZONE))]


class Churn:
    def __init__(self, api):
        self._api = api
        self._nodes, self._workloads = deque(), deque()
        self._node_serials, self._serials = count(), count()
        api.create(build.storage_class("local"))
        api.create(build.priority_class("urgent", 1000))
        for _ in range(NODES):
            self._add_node()

    def tick(self):
        serial = next(self._serials)
        self._workloads.append([self._api.create(each) for each in workloads(serial)])
        if len(self._workloads) > WORKLOADS:
            for each in reversed(self._workloads.popleft()):
                self._api.delete(each["kind"], each["metadata"]["name"])
        if serial % TICKS_PER_NODE == 0:
            self._add_node()
            self._api.delete("Node", self._nodes.popleft())
        if serial % 30 == 0:
            self._api.request("DELETE", self._api.path("Event"))

    def _add_node(self):
        serial = next(self._node_serials)
        name = f"n{serial}"
        self._api.create(build.node(name, zone=f"z{serial % 4}", labels={f"rack-{serial}": name}))
        self._nodes.append(name)


def resident_mib(replica):
    return replica.metric("process_resident_memory_bytes") / 2**20


def growth(samples):
    """The fitted rise over the second half of (time, size) samples, as a share of the size."""
    times, sizes = zip(*samples[len(samples) // 2 :], strict=True)
    if len(times) < 2:
        return 0.0
    return statistics.linear_regression(times, sizes).slope * (times[-1] - times[0]) / statistics.mean(sizes)


def soak(box, minutes):
    """Return what went wrong."""
    churn, leader = Churn(box.api), Service(box, *PATIENT_LEASE, "-v=0")
    leader.wait_for_log("Became the leader")
    replicas = {"leader": leader, "standby": Service(box, *PATIENT_LEASE, "-v=0")}
    samples = {role: [] for role in replicas}
    started, reports = time.monotonic(), 0
    while (elapsed := time.monotonic() - started) < 60 * minutes:
        churn.tick()
        for role, replica in replicas.items():
            replica.process.check_running()
            if len(samples[role]) < elapsed / 10:
                samples[role].append((elapsed, resident_mib(replica)))
        if elapsed >= 60 * reports:
            sizes = "  ".join(f"{role} {resident_mib(replica):.1f} MiB" for role, replica in replicas.items())
            bound = leader.metric("scheduler_schedule_attempts_total", result="scheduled")
            refused = leader.metric("scheduler_schedule_attempts_total", result="unschedulable")
            victims = leader.metric("scheduler_preemption_victims_sum")
            print(
                f"{reports:3} min  {sizes}  bound {bound:.0f}  refused {refused:.0f}  victims {victims:.0f}", flush=True
            )
            reports += 1
        time.sleep(max(0, TICK_SECONDS - (time.monotonic() - started - elapsed)))

    problems = []
    for role, replica in replicas.items():
        rise = growth(samples[role])
        print(f"{role}: {samples[role][-1][1]:.1f} MiB at the end, {rise:+.1%} over the second half")
        if rise > ALLOWED_GROWTH:
            problems.append(f"the {role}'s memory grew by more than {ALLOWED_GROWTH:.0%}")
        try:
            wait_until(lambda replica=replica: counts_agree(box.api, replica), timeout=60, interval=1)
        except SandboxError:
            problems.append(f"the {role}'s counts of nodes and pods differ from a fresh list")
        if "Traceback" in (log := replica.process.log()):
            problems.append(f"the {role} logged: {log[log.index('Traceback') :][:2000]}")
    return problems


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=60, help="default: 60")
    minutes = parser.parse_args().minutes
    if not 0 < minutes <= 24 * 60:
        parser.error("--minutes must be above 0 and at most 1440")
    with Sandbox(controllers=True, kubelet=True) as box:
        problems = soak(box, minutes)
    print(*problems or ["Memory is flat, and both replicas' counts equal a fresh list."], sep="\n")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
