"""Time `berth federate` from an edit of its preferences to the new replicas in three real control planes."""

import argparse
import re
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from statistics import median

import psutil
import yaml

from scheduler.errors import BerthError
from scheduler.sandbox import Object, Process, Sandbox, stand_in_node, wait_until
from scheduler.sandbox.fleet import sandboxes, write_kubeconfig

CLUSTERS = ("east", "west", "edge")
NODES = 50
TARGET_SECONDS, TARGET_MIB = 2, 300


def deployment(name: str) -> Object:
    container = {"name": "app", "image": "app", "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}}}
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}}
    spec = {"replicas": 0, "selector": {"matchLabels": {"app": name}}, "template": template}
    return {"kind": "Deployment", "metadata": {"name": name}, "spec": spec}


class Run:
    """Every preference is in one file, so each edit has all of them read again."""

    def __init__(self, boxes: Mapping[str, Sandbox], workloads: int) -> None:
        self._boxes, self._home = boxes, boxes[CLUSTERS[0]]
        self.each = {f"web-{index}": 1 for index in range(workloads)}  # Replicas in each cluster.
        self._file = self._home.directory / "preferences.yaml"
        for box in boxes.values():
            box.start_kube_scheduler({"clientConnection": {"qps": 1000, "burst": 1000}})
            box.api.create_all(stand_in_node(f"node-{index}", cpu=16, memory="64Gi") for index in range(NODES))
            box.api.create_all(map(deployment, self.each))

    def start(self) -> Process:
        self.write()
        kubeconfig = write_kubeconfig(self._home.directory / "fleet.json", self._boxes)
        flags = [f"--context={name}" for name in CLUSTERS] + [f"--home-context={CLUSTERS[0]}"]
        flags += [f"--kubeconfig={kubeconfig}", "--listen-address=127.0.0.1:0"]
        self._berth = self._home.spawn([sys.executable, "-m", "scheduler", "federate", "-f", self._file, *flags])
        return self._berth

    def write(self) -> float:
        documents = [
            {
                "kind": "ReplicaSchedulingPreference",
                "metadata": {"name": name},
                "spec": {"totalReplicas": len(CLUSTERS) * count, "clusters": {"*": {"weight": 1}}},
            }
            for name, count in self.each.items()
        ]
        self._file.write_text(yaml.dump_all(documents, Dumper=yaml.CSafeDumper))
        return time.monotonic()

    def edit(self, name: str, count: int) -> float:
        """Seconds until every cluster has the new figure."""
        self.each[name] = count
        written = self.write()
        for box in self._boxes.values():

            def is_scaled(box: Sandbox = box) -> bool:
                return bool(box.api.get("Deployment", name)["spec"]["replicas"] == count)

            wait_until(is_scaled, f"{name} to be scaled", interval=0.02)
        return time.monotonic() - written

    def wait_for_all(self, section: str, field: str) -> None:
        for box in self._boxes.values():

            def is_done(box: Sandbox = box) -> bool:
                self._berth.check_running()
                found = {each["metadata"]["name"]: each[section].get(field) for each in box.api.list("Deployment")}
                return found == self.each

            wait_until(is_done, f"every {section}.{field}", timeout=600, interval=2)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.federation", description=__doc__)
    parser.add_argument("--workloads", type=int, default=500, help="default: 500")
    parser.add_argument("--edits", type=int, default=20, help="edits to time, up and down in turn (default: 20)")
    args = parser.parse_args()
    if not 1 <= args.workloads <= 100 * NODES or args.edits < 1:
        parser.error(f"give 1 to {100 * NODES} workloads, and at least one edit")
    with sandboxes(CLUSTERS) as boxes:
        run = Run(boxes, args.workloads)
        started, berth = time.monotonic(), run.start()
        run.wait_for_all("spec", "replicas")
        print(f"start to all {args.workloads} workloads scaled from 0: {time.monotonic() - started:.0f} s", flush=True)
        run.wait_for_all("status", "availableReplicas")
        seconds, names = [], list(run.each)
        for index in range(args.edits):
            time.sleep(0.7)
            seconds.append(run.edit(names[index // 2 * 37 % len(names)], 1 if index % 2 else 3))
        time.sleep(2)
        process = psutil.Process(berth.pid)
        busy = sum(process.cpu_times()[:2])
        time.sleep(5)
        idle = (sum(process.cpu_times()[:2]) - busy) / 5
        peak = int(re.findall(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{berth.pid}/status").read_text())[0]) / 1024
    print(f"an edit reaches every cluster: median {median(seconds):.2f} s, slowest {max(seconds):.2f} s")
    print(f"peak memory: {peak:.0f} MiB; processor at rest: {idle:.1%} of a core")
    met = max(seconds) < TARGET_SECONDS and peak < TARGET_MIB
    print(f"under {TARGET_SECONDS} s and {TARGET_MIB} MiB: {'met' if met else 'MISSED'}")
    return int(not met)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BerthError as error:
        sys.exit(str(error))
