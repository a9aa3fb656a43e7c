"""`berth` as a real process on the sandbox, and what tests set up and wait for there."""

import json
import re
import subprocess
import sys
import urllib.error
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from scheduler.sandbox import wait_until
from scheduler.sandbox.custom_kinds import install_crd as install_crd

BERTH = [sys.executable, "-m", "scheduler"]
LOG_TAIL_LINES = 60


def berth(*arguments, **options):
    """Run a command to its end."""
    return subprocess.run(
        [*BERTH, *map(str, arguments)], capture_output=True, text=True, timeout=120, check=False, **options
    )


class Service:
    """`berth run` or `berth extender`, started and ready. The sandbox ends it after the test."""

    def __init__(self, box, *flags, command="run", kubeconfig=None, wait=True, program=BERTH):
        common = ["--kubeconfig", kubeconfig or box.kubeconfig, "--listen-address", "127.0.0.1:0", "-v=2"]
        self.process = box.spawn([*program, command, *map(str, [*common, *flags])], "berth")
        self.url = self.wait_for_log(r"Listening on (\S+)")[1]
        if wait:
            wait_until(lambda: self.process.check_running() or self.get("/readyz")[0] == 200, "berth to be ready")

    def wait_for_log(self, pattern):
        return wait_until(
            lambda: re.search(pattern, self.process.log()) or self.process.check_running(), f"the log line {pattern}"
        )

    def get(self, path):
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                self.url + path, timeout=10
            ) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read().decode()

    def metric(self, sample_name, /, **labels):
        return total(self.get("/metrics")[1], sample_name, **labels)


def total(page, sample_name, /, **labels):
    """The sum of the samples that have these labels."""
    # This is polled, and parsing every line would take more processor time than the process uses.
    lines = re.findall(rf"^{sample_name}[{{ ].*\n", page, re.MULTILINE)
    return sum(each.value for each in samples("".join(lines)) if labels.items() <= each.labels.items())


def samples(text):
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def log_tail(process):
    return "\n".join([f"--- {process.log_path.name}", *process.log().splitlines()[-LOG_TAIL_LINES:]])


def read_decisions(path):
    """The whole lines of a decision log, which may be in mid-write."""
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]]


def grant(box, name, rules):
    """The token of a new service account that may do this much, anywhere."""
    role = f"{box.namespace}-{name}"
    box.api.create({"kind": "ServiceAccount", "metadata": {"name": name}})
    box.api.create({"kind": "ClusterRole", "metadata": {"name": role}, "rules": rules})
    subjects = [{"kind": "ServiceAccount", "name": name, "namespace": box.namespace}]
    reference = {"kind": "ClusterRole", "name": role}
    box.api.create(
        {"kind": "ClusterRoleBinding", "metadata": {"name": role}, "subjects": subjects, "roleRef": reference}
    )
    return box.service_account_token(name)


def placements(box, **selection):
    """Each bound pod's node, by pod name."""
    return {
        p["metadata"]["name"]: p["spec"]["nodeName"]
        for p in box.api.list("Pod", **selection)
        if "nodeName" in p["spec"]
    }


def wait_bound(box, name):
    return wait_until(lambda: (box.api.find("Pod", name) or {}).get("spec", {}).get("nodeName"), f"{name} to be bound")


def wait_pending(box, name, saying=""):
    """Return the pod's PodScheduled=False condition once its message has these words."""

    def condition():
        conditions = (box.api.find("Pod", name) or {}).get("status", {}).get("conditions", [])
        return next(
            (c for c in conditions if (c["type"], c["status"]) == ("PodScheduled", "False") and saying in c["message"]),
            None,
        )

    return wait_until(condition, f"{name} to be pending with {saying!r}")
