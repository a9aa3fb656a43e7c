"""`berth demo --federation`: a failover on three control planes. Whatever it reports is read back from them."""

import shlex
import time
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path

import yaml

from scheduler.cli.demo_replica import BERTH
from scheduler.cli.demo_text import heading, say, stay_up
from scheduler.sandbox import Process, Sandbox, stand_in_node, wait_until
from scheduler.sandbox.fleet import sandboxes, write_kubeconfig

_HOME, _FAILING = "east", "west"
CLUSTERS = (_HOME, _FAILING, "edge")
_TOTAL = 9
_FAILOVER_SECONDS = 5
_WAIT_SECONDS = 180


def show_federation(*, keep: bool) -> None:
    heading("Starting three real Kubernetes control planes on 127.0.0.1")
    with sandboxes(CLUSTERS) as boxes:
        name = _deploy(boxes)
        home = boxes[_HOME]
        kubeconfig, preference = write_kubeconfig(home.directory / "fleet.json", boxes), home.directory / "web.yaml"
        spec = {"totalReplicas": _TOTAL, "clusters": {"*": {"weight": 1}}}
        preference.write_text(
            yaml.safe_dump({"kind": "ReplicaSchedulingPreference", "metadata": {"name": name}, "spec": spec})
        )

        heading(f"`berth federate` spreads {_TOTAL} replicas evenly")
        flags = [f"--context={each}" for each in CLUSTERS] + [f"--home-context={_HOME}", f"--kubeconfig={kubeconfig}"]
        flags += [f"--failover-after={_FAILOVER_SECONDS}s", "--recover-after=3s", "--listen-address=127.0.0.1:0"]
        watcher = _Watcher(name, home.spawn([*BERTH, "federate", "-f", preference, *flags], "federate"))
        watcher.show(boxes)

        heading("Somebody scales edge by hand")
        boxes["edge"].api.patch("Deployment", name, {"spec": {"replicas": 1}})
        watcher.show(boxes)

        heading(f"The API server of {_FAILING} hangs, and after {_FAILOVER_SECONDS} s out of reach it is failed over")
        boxes[_FAILING].pause_api_server()
        watcher.show({each: box for each, box in boxes.items() if each != _FAILING})

        heading(f"{_FAILING} comes back, and once it has stayed for a while the added replicas go")
        boxes[_FAILING].start_api_server()
        watcher.show(boxes)
        if keep:
            _stay(kubeconfig, preference, watcher.process)
    heading("Done. The control planes are stopped and their files are removed.")


def _deploy(boxes: Mapping[str, Sandbox]) -> str:
    deployment = yaml.safe_load(files("scheduler.cli").joinpath("demo_workloads", "web.yaml").read_bytes())
    deployment["spec"]["replicas"] = 0
    for box in boxes.values():
        box.spawn([*BERTH, "run", f"--kubeconfig={box.kubeconfig}", "--listen-address=127.0.0.1:0"], "berth")
        box.api.create_all([*(stand_in_node(f"node-{zone}", cpu=8, zone=zone) for zone in "abc"), deployment])
    name = str(deployment["metadata"]["name"])
    say(f"{', '.join(boxes)} each have three stand-in nodes, a scheduler, and the Deployment {name} with no replicas.")
    return name


class _Watcher:
    def __init__(self, name: str, process: Process) -> None:
        self._name, self.process, self._lines_shown = name, process, 0

    def show(self, boxes: Mapping[str, Sandbox]) -> None:
        """Wait until these clusters run the total between them, and say what Berth did."""
        started = time.monotonic()

        def ready() -> dict[str, int] | None:
            self.process.check_running()
            found = {name: box.api.get("Deployment", self._name) for name, box in boxes.items()}
            counts = {name: each["status"].get("readyReplicas", 0) for name, each in found.items()}
            at_rest = all(counts[name] == each["spec"]["replicas"] for name, each in found.items())
            return counts if at_rest and sum(counts.values()) == _TOTAL else None

        counts = wait_until(ready, f"{_TOTAL} Ready replicas", timeout=_WAIT_SECONDS, interval=0.2)
        lines = self.process.log().splitlines()
        for line in lines[self._lines_shown :]:
            if (message := line.split(" ", 2)[-1]).startswith(("Scaled", "Cluster")):
                say(message, first="    ", rest="      ")
        self._lines_shown = len(lines)
        figures = ", ".join(f"{count} in {name}" for name, count in counts.items())
        say(f"Ready after {time.monotonic() - started:.0f} s: {figures}.")


def _stay(kubeconfig: Path, preference: Path, federate: Process) -> None:
    commands = [
        f"kubectl --context {_FAILING} describe deployments",
        f"$EDITOR {shlex.quote(str(preference))}",
        f"tail -f {shlex.quote(str(federate.log_path))}",
    ]
    stay_up("The clusters stay up until Ctrl-C. In another terminal:", kubeconfig, commands)
