"""A backlog in which each pod has a claim of its own for one GPU, and the check of what each got."""

from benchmarks import clusters
from benchmarks.clusters import GPUS_PER_NODE, Size
from scheduler.errors import BerthError
from scheduler.sandbox import Api, Object

DRIVER = "gpu.example.com"


def capped(size: Size) -> Size:
    """kube-scheduler would take minutes over more, and each pod must find a GPU."""
    return Size(size.full_nodes, min(size.pods, 2500, size.full_nodes * GPUS_PER_NODE))


def load_devices(api: Api, size: Size) -> None:
    """The claims are as kube-controller-manager would make them from one template."""
    clusters.load_nodes(api, size)
    selector = {"cel": {"expression": f'device.driver == "{DRIVER}"'}}
    api.create({"kind": "DeviceClass", "metadata": {"name": "gpu"}, "spec": {"selectors": [selector]}})
    api.create_all(_slice(clusters.node_name(index)) for index in range(size.nodes))
    pods = clusters.replicas(api, size.pods)
    for pod in pods:
        pod["spec"] = pod["spec"] | {"resourceClaims": [{"name": "gpu", "resourceClaimName": pod["metadata"]["name"]}]}
    spec = {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]}}
    api.create_all(
        {"kind": "ResourceClaim", "metadata": {"name": pod["metadata"]["name"]}, "spec": spec} for pod in pods
    )
    api.create_all(pods)


def _slice(node: str) -> Object:
    devices = [
        {
            "name": f"gpu-{index}",
            "attributes": {"index": {"int": index}, "model": {"string": "A100"}, "uuid": {"string": f"{node}-{index}"}},
            "capacity": {"memory": {"value": "80Gi"}},
        }
        for index in range(GPUS_PER_NODE)
    ]
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": DRIVER, "nodeName": node, "pool": pool, "devices": devices}
    return {"kind": "ResourceSlice", "metadata": {"name": node}, "spec": spec}


def check_devices(pods: list[Object], claims: list[Object]) -> None:
    nodes, owners = {pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in pods}, dict[tuple[str, str], str]()
    for claim in claims:
        name = claim["metadata"]["name"]  # Also its pod's.
        results = claim["status"].get("allocation", {}).get("devices", {}).get("results", ())
        if [each["pool"] for each in results] != [nodes[name]]:
            raise BerthError(f"{name} is on {nodes[name]}, but its claim has {results}")
        if (other := owners.setdefault((nodes[name], results[0]["device"]), name)) != name:
            raise BerthError(f"{name} and {other} were given one device")
