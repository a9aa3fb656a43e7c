"""Runs that time one pod: on an idle cluster, and across a change of leader."""

import random
import signal
import time

import numpy as np

from benchmarks import clusters
from benchmarks.clusters import Size
from benchmarks.contenders import LEASE, Contender, Start
from benchmarks.observer import is_bound, wait_for_pods
from benchmarks.placements import verify
from benchmarks.throughput import Figures
from scheduler.errors import BerthError
from scheduler.sandbox import Sandbox, wait_until

PAUSE_SECONDS = 0.02  # Lets the last pod's event be written, so that each pod really is alone.
RETRY_PERIOD_SECONDS = 2


def place_one(box: Sandbox, scheduler: Contender, name: str) -> None:
    """Untimed: shows that the scheduler has read the cluster and is deciding."""
    wait_for_pods(box.api, scheduler.process, "default", box.api.create(clusters.pod(name)))


def lease_holder(box: Sandbox) -> str:
    lease = box.api.find("Lease", LEASE)
    return str(lease["spec"].get("holderIdentity") or "") if lease else ""


def lone_pods(start: Start, box: Sandbox, size: Size) -> Figures:
    """From just before the request that creates a pod until a watch shows it bound."""
    place_one(box, start(box, False), "first")
    changes = box.api.watch("Pod", fields="spec.nodeName!=", seconds=600 + size.pods)
    next(changes)  # Opens the watch.
    milliseconds = []
    for name in (f"lone-{index}" for index in range(size.pods)):
        time.sleep(PAUSE_SECONDS)
        began = time.monotonic()
        box.api.create(clusters.pod(name))
        if not any(pod["metadata"]["name"] == name for _, pod in changes):
            raise BerthError(f"{name} was never bound")
        milliseconds.append(1000 * (time.monotonic() - began))
    verify(box.api, box.api.list("Pod"), size.pods + 1)
    median, p99 = np.percentile(milliseconds, [50, 99])
    return {"median_ms": float(median), "p99_ms": float(p99)}


def handover(start: Start, box: Sandbox, size: Size) -> Figures:
    """From a signal to the leader until the standby's first bind, with default Lease timing."""
    leader = start(box, True)
    place_one(box, leader, "first")
    figures = {}
    for ending in (signal.SIGTERM, signal.SIGKILL):
        standby = start(box, True)
        wait_until(standby.is_standing_by, "the standby to be ready", timeout=120)
        # Strike at any point in the cycles of renewing and polling.
        time.sleep(0.5 + random.uniform(0, RETRY_PERIOD_SECONDS))
        figures[f"{ending.name.lower()}_seconds"] = _time_handover(box, leader, ending)
        leader = standby
    return figures


def _time_handover(box: Sandbox, leader: Contender, ending: signal.Signals) -> float:
    holder, name = lease_holder(box), ending.name.lower()
    began = time.monotonic()
    leader.process.send_signal(ending)
    # A pod made any sooner might be bound by the old leader.
    wait_until(
        lambda: leader.process.poll() is not None or lease_holder(box) != holder, "the leader to go", interval=0.01
    )
    box.api.create(clusters.pod(name))
    wait_until(lambda: is_bound(box.api.get("Pod", name)), "the standby to bind", timeout=120, interval=0.01)
    return time.monotonic() - began
