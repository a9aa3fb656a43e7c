"""Runs on a cluster that is in use: the start, memory, and whether Berth's loop and Lease survive a relist."""

import time

from benchmarks import clusters
from benchmarks.clusters import Size
from benchmarks.contenders import LEASE, Berth, Start
from benchmarks.latency import place_one
from benchmarks.observer import PATIENCE_SECONDS, is_bound
from benchmarks.relist import RelistProxy
from benchmarks.throughput import Figures
from scheduler.sandbox import Sandbox, wait_until


def scale(start: Start, box: Sandbox, size: Size) -> Figures:
    figures = first_bind(start, box, size)
    return figures | _through_a_relist(box) if start is Berth else figures


def first_bind(start: Start, box: Sandbox, size: Size) -> Figures:
    box.api.create(clusters.pod("first"))
    began, scheduler = time.monotonic(), start(box, True)

    def has_bound() -> bool:
        scheduler.process.check_running()
        return is_bound(box.api.get("Pod", "first"))

    wait_until(has_bound, "the first bind", timeout=PATIENCE_SECONDS, interval=0.05)
    figures = {"first_bind_seconds": time.monotonic() - began, "peak_mib": scheduler.peak_mib()}
    scheduler.process.stop(30)
    return figures


def _through_a_relist(box: Sandbox) -> Figures:
    """Berth's peak memory includes the relist. kube-scheduler is spared one."""

    def term() -> list[object]:
        spec = box.api.get("Lease", LEASE)["spec"]
        return [spec.get(field) for field in ("holderIdentity", "acquireTime", "leaseTransitions")]

    def has_relisted() -> bool:
        berth.process.check_running()
        return proxy.relisted.is_set()

    proxy = RelistProxy(box)
    with proxy.serving():
        berth = Berth(box, True, box.kubeconfig_for(url=proxy.url))
        place_one(box, berth, "before")
        before, began = term(), time.monotonic()
        proxy.expire()
        wait_until(has_relisted, "Berth to list the pods again", timeout=PATIENCE_SECONDS)
        figures = {"relist_seconds": time.monotonic() - began}
        place_one(box, berth, "after")
        figures |= {
            "peak_mib": berth.peak_mib(),
            "longest_stall_ms": 1000 * berth.metric("berth_loop_stall_seconds_max"),
            "lease_kept": float(term() == before and berth.metric("leader_election_master_status") == 1),
        }
        berth.process.end()
    return figures
