"""Checks of a finished run, which share no code with either scheduler."""

from collections import Counter, defaultdict

from benchmarks.clusters import GPU, GPUS_PER_NODE, NODE_CPUS, ZONE
from benchmarks.devices import check_devices
from scheduler.errors import BerthError
from scheduler.sandbox import Api, Object

MAX_PODS_PER_NODE = 110


def verify(api: Api, pods: list[Object], expected: int) -> None:
    """Raise unless `expected` pods of the default namespace are bound, and no hard rule is broken."""
    zones = {node["metadata"]["name"]: node["metadata"]["labels"][ZONE] for node in api.list("Node")}
    timed = [pod for pod in pods if pod["metadata"]["namespace"] == "default"]
    if (placed := sum(pod["spec"].get("nodeName") in zones for pod in timed)) != expected:
        raise BerthError(f"{placed} of {expected} pods are on a node")
    check_room([pod for pod in pods if "nodeName" in pod["spec"]])
    _check_workloads(timed, zones)
    _check_disks(timed, zones, api.list("PersistentVolume"))
    if any("resourceClaims" in pod["spec"] for pod in timed):
        check_devices(timed, api.list("ResourceClaim"))


def check_room(bound: list[Object]) -> None:
    requests: defaultdict[str, list[int]] = defaultdict(list)
    gpus = Counter[str]()
    for pod in bound:
        node, resources = pod["spec"]["nodeName"], pod["spec"]["containers"][0]["resources"]
        cpu = resources["requests"]["cpu"]
        requests[node].append(int(cpu[:-1]) if cpu.endswith("m") else 1000 * int(cpu))
        gpus[node] += int(resources.get("limits", {}).get(GPU, 0))
    for node, millis in requests.items():
        if sum(millis) > 1000 * NODE_CPUS or len(millis) > MAX_PODS_PER_NODE:
            raise BerthError(f"{node} is overfull: {len(millis)} pods ask for {sum(millis)}m of CPU")
        if gpus[node] > GPUS_PER_NODE:
            raise BerthError(f"{node} is overfull: its pods ask for {gpus[node]} GPUs")


def _check_workloads(pods: list[Object], zones: dict[str, str]) -> None:
    workloads: defaultdict[str, list[Object]] = defaultdict(list)
    for pod in pods:
        workloads[pod["metadata"].get("labels", {}).get("app", "")].append(pod["spec"])
    for name, specs in workloads.items():
        nodes = [spec["nodeName"] for spec in specs]
        if "affinity" in specs[0] and len(set(nodes)) < len(nodes):
            raise BerthError(f"two pods of {name} share a node, against their anti-affinity")
        if "topologySpreadConstraints" in specs[0]:
            by_zone = Counter(zones[node] for node in nodes)
            counts = [by_zone[zone] for zone in set(zones.values())]
            if max(counts) - min(counts) > 1:
                raise BerthError(f"the pods of {name} are spread {sorted(counts)} over the zones")


def _check_disks(pods: list[Object], zones: dict[str, str], volumes: list[Object]) -> None:
    nodes = {pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in pods}
    for volume in volumes:
        name = volume["metadata"]["name"]  # Also its pod's.
        (term,) = volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"]
        if zones[nodes[name]] not in term["matchExpressions"][0]["values"]:
            raise BerthError(f"{name} is on {nodes[name]}, outside its disk's zone")
