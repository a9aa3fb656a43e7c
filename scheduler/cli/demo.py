"""`berth demo`: the daemon at work on the sandbox. Whatever it reports is read back from the cluster."""

import os
import shlex
import signal
import sys
import time
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Sequence
from importlib.resources import files

import yaml

from predicates.model.nodes import ZONE
from predicates.model.pods import Pod, parse_pod
from scheduler.cli.demo_empty import keep_empty
from scheduler.cli.demo_federation import CLUSTERS, show_federation
from scheduler.cli.demo_replica import Replica
from scheduler.cli.demo_text import heading, say, stay_up
from scheduler.sandbox import Sandbox, SandboxError, stand_in_node, wait_until

_POOLS = ("fixed", "spot")
_ZONES = ("a", "b", "c")
_NODE_CPUS = 8
_WAIT_SECONDS = 120

# The files are links to examples/, which is how they reach a wheel.
_WORKLOADS = {
    "web.yaml": "A Deployment opts in with `schedulerName: berth`",
    "quorum-statefulset.yaml": "A quorum must keep its majority if any one zone fails",
    "gang-job.yaml": "A gang's pods start together or not at all",
    "split-deployment.yaml": "Replicas are split between the pools by weight",
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--keep", action="store_true", help="stay up afterwards, to be explored with kubectl")
    parser.add_argument("--empty", action="store_true", help="show nothing, and stay up with Berth and no nodes")
    parser.add_argument(
        "--federation", action="store_true", help="show `berth federate` on three control planes instead"
    )


def run(args: Namespace) -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # Unwind, as Ctrl-C does.
    if args.empty:
        keep_empty(CLUSTERS if args.federation else ["sandbox"])
        return
    if args.federation:
        show_federation(keep=args.keep)
        return
    heading("Starting a real Kubernetes control plane on 127.0.0.1")
    with Sandbox(controllers=True, kubelet=True) as box:
        replicas = [Replica(box, 1), Replica(box, 2)]
        _add_nodes(box)
        leader, standby = _elect(box, replicas)
        for name, title in _WORKLOADS.items():
            heading(f"{title} (examples/{name})")
            _show(box, _wait_running(box, *_apply(box, name)))
        _refuse(box)
        _hand_over(box, leader, standby)
        if args.keep:
            _stay(box, standby)
    heading("Done. The control plane is stopped and its files are removed.")
    if not args.keep:
        say("To explore it with kubectl, run `berth demo --keep`.")


def _add_nodes(box: Sandbox) -> None:
    nodes = box.api.create_all(
        stand_in_node(f"{pool}-{zone}", cpu=_NODE_CPUS, memory="32Gi", zone=zone, labels={"pool": pool})
        for pool in _POOLS
        for zone in _ZONES
    )
    version = box.api.request("GET", "/version")
    say(
        f"Kubernetes {version['major']}.{version['minor']} is up, with {len(nodes)} nodes of {_NODE_CPUS} CPUs in "
        f"{len(_ZONES)} zones and {len(_POOLS)} pools: {', '.join(node['metadata']['name'] for node in nodes)}. "
        "The nodes are stand-ins, so no container runs."
    )


def _elect(box: Sandbox, replicas: Sequence[Replica]) -> tuple[Replica, Replica]:
    heading("Two replicas of `berth run` elect a leader")
    for replica in replicas:
        replica.wait_for_election()
    leader = wait_until(lambda: next(filter(Replica.leads, replicas), None), "a leader", timeout=_WAIT_SECONDS)
    (standby,) = (replica for replica in replicas if not replica.leads())
    say(f"{leader.name} holds the Lease {box.namespace}/berth. {standby.name} stands by, and follows the cluster.")
    return leader, standby


def _refuse(box: Sandbox) -> None:
    heading("A pod that fits nowhere says why (examples/too-big.yaml)")
    _apply(box, "too-big.yaml")
    reason, message = wait_until(
        lambda: parse_pod(box.api.get("Pod", "too-big")).unscheduled, "too-big's reason", timeout=_WAIT_SECONDS
    )
    say(f"too-big is {reason}: {message}")


def _hand_over(box: Sandbox, leader: Replica, standby: Replica) -> None:
    heading("The leader is stopped, and the other carries on")
    say(f"Pods bound so far: {leader.pods_bound()} by {leader.name}, {standby.pods_bound()} by {standby.name}.")
    stopped_at = time.monotonic()
    leader.process.terminate()
    wait_until(standby.leads, f"{standby.name} to lead", timeout=_WAIT_SECONDS, interval=0.02)
    seconds = time.monotonic() - stopped_at
    wait_until(lambda: leader.process.poll() is not None, f"{leader.name} to exit", timeout=_WAIT_SECONDS)
    say(
        f"On SIGTERM {leader.name} exited with status {leader.process.returncode}, "
        f"and {standby.name} was leading after {seconds:.2f} s. Now frontend grows by {len(_ZONES)} pods:"
    )
    known = {pod.uid for pod in _pods(box)}
    replicas = box.api.get("Deployment", "frontend")["spec"]["replicas"]
    box.api.patch("Deployment", "frontend", {"spec": {"replicas": replicas + len(_ZONES)}})
    _show(box, _wait_running(box, known, len(_ZONES)))
    # A pod can be seen running a moment before its scheduler has counted the bind.
    wait_until(lambda: standby.pods_bound() >= len(_ZONES), f"{standby.name} to count its binds")
    say(f"{standby.name} has bound {standby.pods_bound()} pods.")


def _stay(box: Sandbox, leader: Replica) -> None:
    program = [sys.executable, "-m", "scheduler"] if sys.argv[0].endswith(".py") else [os.path.abspath(sys.argv[0])]
    commands = [
        "kubectl get pods -o wide",
        shlex.join([*program, "explain", "too-big"]),
        shlex.join([*program, "ui"]),
        f"curl {leader.url}/metrics",
        f"tail -f {shlex.quote(str(leader.process.log_path))}",
    ]
    stay_up("The cluster stays up until Ctrl-C. In another terminal:", box.kubeconfig, commands)


def _apply(box: Sandbox, name: str) -> tuple[set[str], int]:
    """Create a file's objects. Return the UIDs of the pods from before, and how many the file asks for."""
    known, wanted = {pod.uid for pod in _pods(box)}, 0
    for obj in filter(None, yaml.safe_load_all(files("scheduler.cli").joinpath("demo_workloads", name).read_bytes())):
        spec = box.api.create(obj).get("spec", {})
        wanted += spec.get("replicas") or spec.get("parallelism") or 0
    return known, wanted


def _pods(box: Sandbox) -> list[Pod]:
    return [parse_pod(raw) for raw in box.api.list("Pod", "")]


def _wait_running(box: Sandbox, known: set[str], wanted: int) -> list[Pod]:
    def running() -> list[Pod]:
        pods = [pod for pod in _pods(box) if pod.uid not in known and pod.ready]
        return pods if len(pods) >= wanted else []

    try:
        return wait_until(running, f"{wanted} pods to run", timeout=_WAIT_SECONDS)
    except SandboxError as error:
        stuck = [f"{pod.name}: {pod.unscheduled[1]}" for pod in _pods(box) if pod.uid not in known and pod.unscheduled]
        raise SandboxError("; ".join([str(error), *stuck[:1]])) from error


def _show(box: Sandbox, pods: Sequence[Pod]) -> None:
    zones: Counter[str] = Counter()
    pools: Counter[str] = Counter()
    for node in box.api.list("Node"):
        name, labels = node["metadata"]["name"], node["metadata"]["labels"]
        if residents := sorted(pod.name for pod in pods if pod.node_name == name):
            zones[labels[ZONE]] += len(residents)
            pools[labels["pool"]] += len(residents)
            place = f"    {name:<9}"
            say(", ".join(residents), first=place, rest=" " * len(place))
    by_zone = ", ".join(f"{zones[zone]} in {zone}" for zone in _ZONES)
    by_pool = ", ".join(f"{pools[pool]} on {pool}" for pool in _POOLS)
    say(f"{len(pods)} pods placed. By zone: {by_zone}. By pool: {by_pool}.")
