"""Starting each scheduler on equal terms, and reading what its process uses."""

import re
import sys
from collections.abc import Callable
from pathlib import Path

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.clusters import SCHEDULER_NAME
from scheduler.errors import BerthError
from scheduler.sandbox import Object, Process, Sandbox, free_port

QPS = 5000
LEASE = "benchmark"  # In the default namespace.


class Contender:
    """A running scheduler."""

    name: str
    process: Process

    def is_standing_by(self) -> bool:
        """Whether it has read the cluster and is after the Lease."""
        raise NotImplementedError

    def peak_mib(self) -> float:
        self.process.check_running()
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) / 1024


class KubeScheduler(Contender):
    name = "kube-scheduler"

    def __init__(
        self, box: Sandbox, elect: bool, kubeconfig: Path | None = None, election: Object | None = None
    ) -> None:
        lease = {"resourceName": LEASE, "resourceNamespace": "default", **(election or {})}
        self.process = box.start_kube_scheduler(
            {
                "clientConnection": {"kubeconfig": str(kubeconfig or box.kubeconfig), "qps": QPS, "burst": QPS},
                "leaderElection": {"leaderElect": elect, **lease},
                "profiles": [{"schedulerName": SCHEDULER_NAME}],
            }
        )

    def is_standing_by(self) -> bool:
        self.process.check_running()
        return "attempting to acquire leader lease" in self.process.log().lower()


class Berth(Contender):
    name = "berth"

    def __init__(
        self, box: Sandbox, elect: bool, kubeconfig: Path | None = None, more_flags: Object | None = None
    ) -> None:
        self._port = free_port()
        flags = {
            "kubeconfig": kubeconfig or box.kubeconfig,
            "scheduler-name": SCHEDULER_NAME,
            "kube-api-qps": QPS,
            "kube-api-burst": QPS,
            "listen-address": f"127.0.0.1:{self._port}",
            "leader-elect": str(elect).lower(),
            "leader-elect-resource-name": LEASE,
            "leader-elect-resource-namespace": "default",
            **(more_flags or {}),
        }
        arguments = [f"--{flag}={value}" for flag, value in flags.items()]
        self.process = box.spawn([sys.executable, "-m", "scheduler", "run", *arguments], "berth")

    def is_standing_by(self) -> bool:
        return self._get("/readyz") is not None

    def metric(self, name: str) -> float:
        """The sum over all of a metric's labels."""
        families = list(text_string_to_metric_families(self._get("/metrics") or ""))
        if not any(name in (family.name, f"{family.name}_total") for family in families):
            raise BerthError(f"Berth's /metrics has no {name}")
        return sum(sample.value for family in families for sample in family.samples if sample.name == name)

    def _get(self, path: str) -> str | None:
        self.process.check_running()
        try:
            with urllib3.HTTPConnectionPool("127.0.0.1", self._port, retries=False, timeout=30) as pool:
                reply = pool.request("GET", path)
        except urllib3.exceptions.HTTPError:
            return None
        return reply.data.decode() if reply.status == 200 else None


Start = Callable[[Sandbox, bool], Contender]
CONTENDERS: dict[str, Start] = {Berth.name: Berth, KubeScheduler.name: KubeScheduler}
