"""Replicas of `berth run`, each behind its own proxy, and restarted as a Deployment would restart them."""

import re
from contextlib import ExitStack, suppress
from http.client import HTTPException

import orjson

from scheduler.sandbox import wait_until
from tests.live import BERTH, Service, grant, total
from tests.proxy import Proxy

SHORT_LEASE = (
    "--leader-elect-lease-duration=4s",
    "--leader-elect-renew-deadline=3s",
    "--leader-elect-retry-period=300ms",
)
PATIENT_LEASE = ("--leader-elect-lease-duration=5m", "--leader-elect-renew-deadline=4m")
BINDS = "/binding"
POD_LIST = r"^/api/v1/pods\?"

_NO_ANSWER = (OSError, HTTPException)
# How Python and aiohttp report an uncaught exception, or a task, coroutine or connection that nobody owned.
_SLOPPINESS = re.compile(r"Traceback|Task was destroyed|never retrieved|never awaited|Unclosed|Exception ignored")


def check_log(process):
    log = process.log()
    found = _SLOPPINESS.search(log)
    assert not found, f"{process.log_path.name} has: {log[found.start() :][:3000]}"


def last_words(process):
    return process.log().splitlines()[-1]


def lease_holder(box):
    return (box.api.find("Lease", "berth") or {}).get("spec", {}).get("holderIdentity")


def counts_agree(api, *replicas):
    """Whether each replica's counts of nodes and pods equal a fresh list's, with no bind outstanding."""
    pods = api.list("Pod", "")
    bound = sum("nodeName" in pod["spec"] for pod in pods)
    listed = [len(api.list("Node")), bound, 0, len(pods) - bound]
    return all(_counts(replica) == listed for replica in replicas)


def _counts(replica):
    with suppress(*_NO_ANSWER):
        page = replica.get("/metrics")[1]
        cached = [total(page, "scheduler_cache_size", type=kind) for kind in ("nodes", "pods", "assumed_pods")]
        return [*cached, total(page, "scheduler_pending_pods")]
    return None


class Replica:
    """Its proxy and token file outlast its processes. It is no administrator, so RBAC is in play as in a cluster."""

    def __init__(self, box, proxy, name, flags, program):
        self.proxy, self.program = proxy, program
        self._box, self._name, self._flags = box, name, flags
        self._token_file = proxy.kubeconfig.with_suffix(".token")
        self._token_file.write_text(grant(box, name, [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]))
        config = orjson.loads(proxy.kubeconfig.read_bytes())
        config["users"][0]["user"] = {"tokenFile": str(self._token_file)}
        proxy.kubeconfig.write_bytes(orjson.dumps(config))
        self.start()

    def start(self):
        self.service = Service(
            self._box, *self._flags, kubeconfig=self.proxy.kubeconfig, wait=False, program=self.program
        )
        self.process = self.service.process

    def rotate_token(self):
        """Return the old one."""
        old, new = self._token_file.read_text(), self._token_file.with_suffix(".new")
        new.write_text(self._box.service_account_token(self._name))
        new.replace(self._token_file)
        return old

    def metric(self, name, /, **labels):
        """The sum of the samples that have these labels, or None while the process does not answer."""
        with suppress(*_NO_ANSWER):
            return self.service.metric(name, **labels)
        return None

    def get(self, path):
        return self.service.get(path)

    def is_ready(self):
        with suppress(*_NO_ANSWER):
            return self.get("/readyz")[0] == 200
        return False

    def leads(self):
        return self.metric("leader_election_master_status") == 1


class Deployment(ExitStack):
    """Two replicas. The first to start is the first leader."""

    def __init__(self, box, *flags, program=BERTH, poll_seconds=0.1):
        super().__init__()
        self.replicas = []
        self.lost_leases = 0
        self._box, self._flags, self._program = box, flags, program
        self._poll_seconds, self._signalled = poll_seconds, set()

    def __enter__(self):
        with ExitStack() as stack:
            for number in range(2):
                proxy = stack.enter_context(Proxy(self._box))
                self.replicas.append(
                    replica := Replica(self._box, proxy, f"berth-{number}", self._flags, self._program)
                )
                stack.callback(lambda replica=replica: replica.process.end())
                self.roles()
            self.push(stack.pop_all())
        return self

    def roles(self):
        """Wait until all are ready and one leads. The leader comes first."""

        def settled():
            leaders = [replica for replica in self.replicas if replica.leads()]
            if len(leaders) == 1 and all(replica.is_ready() for replica in self.replicas):
                return leaders + [replica for replica in self.replicas if replica not in leaders]
            return None

        return self.until(settled, "one leader, and every replica to be ready")

    def until(self, condition, what):
        """Wait, and meanwhile replace any replica that exits."""
        return wait_until(lambda: self._supervise() or condition(), what, timeout=90, interval=self._poll_seconds)

    def signal(self, replica, number):
        self._signalled.add(replica.process)
        replica.process.send_signal(number)

    def heal(self):
        for replica in self.replicas:
            replica.proxy.heal()

    def check_logs(self):
        for replica in self.replicas:
            check_log(replica.process)

    def _supervise(self):
        for replica in self.replicas:
            process = replica.process
            if process.poll() is None:
                continue
            check_log(process)
            if process.returncode == 1 and "lost the Lease" in last_words(process):
                self.lost_leases += 1
            else:
                expected = process in self._signalled and process.returncode in (0, -9)
                assert expected, f"a replica exited with status {process.returncode}: {last_words(process)}"
            replica.start()
