"""The run at Kubernetes' size limit: memory, and whether Berth's loop and Lease survive a relist."""

import time

from benchmarks.clusters import Size
from benchmarks.contenders import LEASE, Berth, Contender, Start
from benchmarks.latency import place_one
from benchmarks.observer import PATIENCE_SECONDS
from benchmarks.relist import RelistProxy
from benchmarks.throughput import Figures
from scheduler.sandbox import Sandbox, wait_until


def scale(start: Start, box: Sandbox, size: Size) -> Figures:
    if start is Berth:
        return _through_a_relist(box)
    began = time.monotonic()
    return _first_bind(box, start(box, True), began)


def _first_bind(box: Sandbox, scheduler: Contender, began: float) -> Figures:
    place_one(box, scheduler, "first")
    return {"first_bind_seconds": time.monotonic() - began, "peak_mib": scheduler.peak_mib()}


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
        began = time.monotonic()
        berth = Berth(box, True, box.kubeconfig_for(url=proxy.url))
        figures = _first_bind(box, berth, began)
        before, began = term(), time.monotonic()
        proxy.expire()
        wait_until(has_relisted, "Berth to list the pods again", timeout=PATIENCE_SECONDS)
        figures["relist_seconds"] = time.monotonic() - began
        place_one(box, berth, "second")
        figures |= {
            "peak_mib": berth.peak_mib(),
            "longest_stall_ms": 1000 * berth.metric("berth_loop_stall_seconds_max"),
            "lease_kept": float(term() == before and berth.metric("leader_election_master_status") == 1),
        }
        berth.process.end()
    return figures
