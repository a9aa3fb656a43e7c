"""A cluster with something for every view. `python -m tests.ui.showcase > FILE` writes it, for the README's picture."""

import json
import random

from tests import builders as build
from tests.devices import builders as dra

GPU = "nvidia.com/gpu"
TOLERATES = [{"key": GPU, "operator": "Exists"}]
SPLIT = json.dumps({"topologyKey": "pool", "pools": {"general": {"weight": 1}, "spot": {"weight": 3}}})
QUORUM = {"berth/ha-policy": "quorum", "berth/ha-topology-key": build.ZONE}


def gpu_pod(name, namespace, gpus, **fields):
    container = build.container(cpu=4 * gpus, memory=f"{32 * gpus}Gi")
    container["resources"]["limits"] = {GPU: str(gpus)}
    return build.pod(name, namespace=namespace, containers=[container], tolerations=TOLERATES, **fields)


def replicas(kind, name, namespace, nodes, **fields):
    owner = build.workload(kind, name, len(nodes), **fields)
    owner["metadata"]["namespace"] = namespace
    return [owner, *(build.replica(owner, n, namespace=namespace, on=node) for n, node in enumerate(nodes))]


def nodes(pool, count, **fields):
    for index in range(count):
        labels = {"pool": pool, "rack": f"{'abc'[index % 3]}{index // 3 % 2 + 1}"}
        yield build.node(f"{pool}-{index:02}", zone=f"eu-1{'abc'[index % 3]}", labels=labels, **fields)


def services(dice):
    homes = []
    for pool, count, least in (("general", 96, 1), ("spot", 48, 0)):
        for index in range(count):
            homes += [f"{pool}-{index:02}"] * min(7, dice.randint(least, 9 if least else 5))
    dice.shuffle(homes)
    for index, name in enumerate(("api", "cart", "search", "images")):
        yield from replicas("ReplicaSet", name, "shop", homes[index::4], cpu="2100m", memory=f"{4 + index}Gi")
    small = {"cpu": "200m", "memory": "1Gi"}
    general = [f"general-{index:02}" for index in range(96)]
    yield from replicas("StatefulSet", "etcd", "infra", general[:3], annotations=QUORUM, **small)
    yield from replicas("StatefulSet", "pd", "db", [general[n] for n in (3, 6, 9, 4, 5)], annotations=QUORUM, **small)
    yield from replicas("StatefulSet", "zookeeper", "infra", [general[n] for n in (10, 13, 14)], **small)
    spilled = [*general[20:25], "spot-01", "spot-02", "spot-03"]
    yield from replicas("ReplicaSet", "web", "shop", spilled, annotations={"berth/split": SPLIT}, **small)


def training(dice):
    for index in range(36):
        team, gpus = dice.choice(["vision", "vision", "vision", "speech", "search"]), dice.choice([8, 8, 6, 4, 4])
        yield gpu_pod(f"train-{index}", team, gpus, on=f"gpu-{index:02}")
        if gpus == 4 and index % 2:  # It takes the CPUs that the other GPUs would need.
            yield build.pod(f"decode-{index}", namespace=team, cpu=46, on=f"gpu-{index:02}", tolerations=TOLERATES)
    gang = {"labels": {"scheduling.x-k8s.io/pod-group": "whisper"}, "annotations": {"berth/gang-size": "4"}}
    yield from (gpu_pod(f"whisper-{index}", "speech", 8, **gang) for index in range(4))
    yield gpu_pod("finetune", "vision", 8)


def shared_gpus():
    uses = [{"name": "gpu", "resourceClaimName": "embed-gpu"}]
    server = build.pod("embed", namespace="search", cpu=4, on="infer-00", tolerations=TOLERATES, resourceClaims=uses)
    claim = dra.allocated("embed-gpu", "infer-00", "gpu-0", users=[server], share={"memory": "30Gi"})
    claim["metadata"]["namespace"] = "search"
    yield from (dra.device_class(), server, claim)
    for index in range(6):
        yield dra.device_slice(f"infer-{index:02}", dra.gpus(2, shared=True, capacity={"memory": "80Gi"}))


def waiting():
    yield from replicas("ReplicaSet", "reports", "analytics", [None] * 6, cpu=24, memory="48Gi")
    yield from replicas("ReplicaSet", "mailer", "shop", [None] * 2, cpu="500m", memory="1Gi")
    yield build.pod("warehouse", namespace="analytics", cpu=12, memory="96Gi", nodeSelector={"pool": "general"})
    yield build.pod("backup", namespace="infra", cpu=1, schedulingGates=[{"name": "example.com/window"}])
    urgent = {"priority": 1000, "nodeSelector": {"pool": "general"}}
    yield build.pod("checkout", namespace="shop", cpu=15, memory="8Gi", **urgent)
    yield build.pod("ledger", namespace="shop", cpu=15, status={"nominatedNodeName": "general-07"}, **urgent)


def quotas():
    for team, least, most in (("vision", 96, 224), ("speech", 112, 160), ("search", 64, 96)):
        spec = {"min": {GPU: str(least)}, "max": {GPU: str(most)}}
        yield build.obj("scheduling.x-k8s.io/v1alpha1", "ElasticQuota", team, namespace=team, spec=spec)


def cluster():
    dice, tainted = random.Random(1), {"taints": {GPU: "NoSchedule"}}
    objects = [
        *nodes("general", 96, cpu=16, memory="64Gi"),
        *nodes("spot", 48, cpu=16, memory="64Gi"),
        *nodes("gpu", 36, cpu=64, memory="512Gi", extra={GPU: "8"}, **tainted),
        *nodes("infer", 6, cpu=32, memory="256Gi", **tainted),
        *services(dice),
        *training(dice),
        *shared_gpus(),
        *waiting(),
        *quotas(),
    ]
    objects[41]["spec"]["unschedulable"] = objects[130]["spec"]["unschedulable"] = True
    return objects


if __name__ == "__main__":
    print(json.dumps(cluster()))
