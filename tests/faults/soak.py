"""Churn every kind of object under a leader and a standby, and judge whether their memory stays flat.

No name is used twice, so whatever a replica keeps per pod, node, namespace, workload, label or claim shows as growth.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

from scheduler.sandbox import Sandbox, SandboxError, wait_until
from tests.faults.churn import Churn
from tests.faults.replicas import PATIENT_LEASE, counts_agree
from tests.live import Service

TICK_SECONDS = 1.0
ALLOWED_GROWTH = 0.03  # Over the second half of the run. The first is for caches and the allocator to fill.
FEATURES = (
    f"--config={Path(__file__).parents[2] / 'examples/gpu-packing.yaml'}",
    *("--hold-after=5s", "--rebalance=quorum,split,pending,empty", "--volcano-status"),
)


def resident_mib(replica):
    return replica.metric("process_resident_memory_bytes") / 2**20


def trend(samples):
    """Over the second half of (seconds, MiB) samples: the fitted MiB a minute, and the rise as a share of the size."""
    times, sizes = zip(*samples[len(samples) // 2 :], strict=True)
    if len(times) < 2:
        return 0.0, 0.0
    slope = statistics.linear_regression(times, sizes).slope
    return 60 * slope, slope * (times[-1] - times[0]) / statistics.mean(sizes)


def work_done(leader):
    return {
        "bound": leader.metric("scheduler_schedule_attempts_total", result="scheduled"),
        "refused": leader.metric("scheduler_schedule_attempts_total", result="unschedulable"),
        "victims": leader.metric("scheduler_preemption_victims_sum"),
        "moves": leader.metric("berth_rebalance_moves_total"),
    }


def start(box, role):
    return Service(box, *PATIENT_LEASE, *FEATURES, f"--decision-log={box.directory / role}.jsonl", "-v=0")


def soak(box, minutes):
    """Return what went wrong."""
    churn, leader = Churn(box), start(box, "leader")
    leader.wait_for_log("Became the leader")
    replicas = {"leader": leader, "standby": start(box, "standby")}
    samples = {role: [] for role in replicas}
    started, reports, holding = time.monotonic(), 0, 0
    while (elapsed := time.monotonic() - started) < 60 * minutes:
        churn.tick()
        if len(samples["leader"]) < elapsed / 10:
            holding += bool(leader.metric("berth_held_nodes"))
            for role, replica in replicas.items():
                replica.process.check_running()
                samples[role].append((elapsed, resident_mib(replica)))
        if elapsed >= 60 * reports:
            sizes = [f"{role} {resident_mib(replica):.1f} MiB" for role, replica in replicas.items()]
            counts = [f"{name} {number:.0f}" for name, number in work_done(leader).items()]
            print(f"{reports:3} min", *sizes, *counts, f"samples with a hold {holding}", sep="  ", flush=True)
            reports += 1
        time.sleep(max(0, TICK_SECONDS - (time.monotonic() - started - elapsed)))

    work = work_done(leader) | {"holds": holding}
    problems = [f"the churn brought about no {name}" for name, number in work.items() if not number]
    for role, replica in replicas.items():
        slope, rise = trend(samples[role])
        print(f"{role}: {samples[role][-1][1]:.1f} MiB at the end, {rise:+.1%} over the second half", end=", ")
        print(f"or {slope:+.3f} MiB a minute")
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
