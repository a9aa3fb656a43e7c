"""One `berth run` on the demo's sandbox, seen from outside: through its log and its HTTP endpoints."""

import re
import sys
from urllib.request import ProxyHandler, build_opener

from prometheus_client.parser import text_string_to_metric_families

from scheduler.sandbox import Sandbox, SandboxError, wait_until

BERTH = (sys.executable, "-P", "-m", "scheduler")  # -P: a `scheduler.py` here must not be taken for Berth.
_DIRECT = build_opener(ProxyHandler({}))  # The environment's proxy cannot reach our loopback.
_START_SECONDS = 120


class Replica:
    def __init__(self, box: Sandbox, number: int) -> None:
        self.name = f"replica {number}"
        flags = [f"--kubeconfig={box.kubeconfig}", "--listen-address=127.0.0.1:0", "-v=2"]
        self.process = box.spawn([*BERTH, "run", *flags], "berth")

    @property
    def url(self) -> str:
        return self._logged(r"Listening on (\S+)")

    def wait_for_election(self) -> None:
        self._logged("(Became the leader|Standing by)")

    def leads(self) -> bool:
        return self._metric("leader_election_master_status") == 1

    def pods_bound(self) -> int:
        return int(self._metric("scheduler_schedule_attempts_total", result="scheduled"))

    def _logged(self, pattern: str) -> str:
        def found() -> re.Match[str] | None:
            self.process.check_running()
            return re.search(pattern, self.process.log())

        return wait_until(found, f"{self.name} to start", timeout=_START_SECONDS)[1]

    def _metric(self, name: str, **labels: str) -> float:
        try:
            with _DIRECT.open(f"{self.url}/metrics", timeout=30) as reply:
                families = text_string_to_metric_families(reply.read().decode())
        except OSError as error:
            raise SandboxError(f"{self.name} does not answer: {error}") from error
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())
