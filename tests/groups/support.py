import json

from tests.builders import obj, pod

GROUP = "scheduling.x-k8s.io/pod-group"
VOLCANO = "scheduling.volcano.sh/v1beta1"
SIZE = "berth/gang-size"
COST = "controller.kubernetes.io/pod-deletion-cost"
ONE_TO_THREE = {"fixed": {"weight": 1}, "spot": {"weight": 3}}


def member(gang, index, size=None, *, labels=None, **fields):
    annotations = {} if size is None else {SIZE: str(size)}
    return pod(
        f"{gang}-{index}", labels={GROUP: gang, **(labels or {})}, annotations=annotations, **{"cpu": 1} | fields
    )


def members(gang, size, count=None, **fields):
    return [member(gang, index, size, **fields) for index in range(size if count is None else count)]


def split(pools=ONE_TO_THREE, **fields):
    return {"berth/split": json.dumps({"topologyKey": "pool", "pools": pools, **fields})}


def preference(total, clusters, name="web", **fields):
    spec = {"targetKind": "FederatedDeployment", "totalReplicas": total, "clusters": clusters, **fields}
    return obj("scheduling.kubefed.io/v1alpha1", "ReplicaSchedulingPreference", name, spec=spec)


def fillers(count, on="n1", **fields):
    return [pod(f"{on}-filler-{index}", on=on, cpu=1, **fields) for index in range(count)]


def create_group(box, api_version, name, **spec):
    path = f"/apis/{api_version}/namespaces/{box.namespace}/podgroups"
    box.api.request("POST", path, obj(api_version, "PodGroup", name, spec=spec))
    return f"{path}/{name}"
