"""The objects that each workload starts from."""

from collections.abc import Callable, Iterator

from attrs import frozen

from scheduler.sandbox import Api, Object, Sandbox, stand_in_node
from scheduler.sandbox.custom_kinds import install_crd

SCHEDULER_NAME = "berth"
HOST = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
ZONES = 3
NODE_CPUS = 32
GPU = "nvidia.com/gpu"
GPUS_PER_NODE = 8
REPLICA_SETS = 10
GANG_SIZE = 8
DRIVER = "disk.example.com"

# The pods being timed are in the default namespace, and these hold the others.
RESIDENTS = "residents"
STUCK = "stuck"

Rules = Callable[[Object], Object]  # From a workload's label selector to part of its pods' spec.


@frozen
class Size:
    nodes: int
    pods: int

    @property
    def full_nodes(self) -> int:
        return min(self.nodes, 500)


def node_name(index: int, prefix: str = "node") -> str:
    return f"{prefix}-{index:06}"


def zone_name(index: int) -> str:
    return f"zone-{index % ZONES}"


def node(index: int, prefix: str = "node", labels: Object | None = None, gpus: int = 0) -> Object:
    name, resources = node_name(index, prefix), {GPU: str(gpus)} if gpus else None
    return stand_in_node(name, cpu=NODE_CPUS, memory="128Gi", zone=zone_name(index), labels=labels, resources=resources)


def pod(
    name: str, namespace: str = "default", cpu_millis: int = 100, memory_mib: int = 128, gpus: int = 0, **spec: object
) -> Object:
    resources = {"requests": {"cpu": f"{cpu_millis}m", "memory": f"{memory_mib}Mi"}}
    if gpus:
        resources["requests"] |= resources.setdefault("limits", {GPU: str(gpus)})
    container = {"name": "app", "image": "example.com/app:1", "resources": resources}
    return {
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"schedulerName": SCHEDULER_NAME, "containers": [container], **spec},
    }


def add_namespace(api: Api, name: str) -> None:
    api.create({"kind": "Namespace", "metadata": {"name": name}})


def add_quotas(box: Sandbox, specs: dict[str, Object]) -> None:
    """Give each of these namespaces an ElasticQuota."""
    install_crd(box, "scheduling.x-k8s.io", "v1alpha1", "ElasticQuota", subresources={"status": {}})
    box.api.create_all(
        {"kind": "ElasticQuota", "metadata": {"name": "quota", "namespace": name}, "spec": spec}
        for name, spec in specs.items()
    )


def add_replica_set(api: Api, template: Object, replicas: int, rules: Rules) -> Object:
    """Create a ReplicaSet named after `template`, and return a pod as its controller would make one."""
    name, namespace = template["metadata"]["name"], template["metadata"]["namespace"]
    labels = {"app": name, "pod-template-hash": "5d8f7c9b64"}
    selector = {"matchLabels": labels}
    pod_spec = template["spec"] | rules(selector)
    spec = {"replicas": replicas, "selector": selector, "template": {"metadata": {"labels": labels}, "spec": pod_spec}}
    owner = api.create({"kind": "ReplicaSet", "metadata": {"name": name, "namespace": namespace}, "spec": spec})
    reference = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": owner["metadata"]["uid"]}
    metadata = {"namespace": namespace, "labels": labels, "ownerReferences": [{**reference, "controller": True}]}
    return {"kind": "Pod", "metadata": metadata, "spec": pod_spec}


def no_rules(selector: Object) -> Object:
    return {}


def spread(selector: Object) -> Object:
    return {
        "topologySpreadConstraints": [
            {"topologyKey": key, "whenUnsatisfiable": when, "maxSkew": 1, "labelSelector": selector}
            for key, when in ((ZONE, "DoNotSchedule"), (HOST, "ScheduleAnyway"))
        ]
    }


def anti_affinity(selector: Object) -> Object:
    terms = [{"topologyKey": HOST, "labelSelector": selector}]
    return {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}}


def replicas(api: Api, count: int, rules: Rules = no_rules, template: Callable[[str], Object] = pod) -> list[Object]:
    """Create the ReplicaSets, and return their pods for the caller to create."""
    pods = []
    for group in range(REPLICA_SETS):
        members = range(group, count, REPLICA_SETS)
        model = add_replica_set(api, template(f"web-{group}"), len(members), rules)
        pods += [model | {"metadata": {**model["metadata"], "name": f"web-{group}-{index:06}"}} for index in members]
    return pods


def load_nodes(api: Api, size: Size) -> None:
    api.create_all(map(node, range(size.nodes)))


def load_replicas(rules: Rules, api: Api, size: Size) -> None:
    api.create_all(replicas(api, size.pods, rules))


def load_job_pods(api: Api, size: Size) -> None:
    """The plain replicas as the pods of Jobs, which get no default spread."""
    for group in range(REPLICA_SETS):
        members = range(group, size.pods, REPLICA_SETS)
        spec = pod("template", restartPolicy="Never")["spec"]
        job_spec = {"parallelism": len(members), "template": {"spec": spec}}
        job = api.create({"kind": "Job", "metadata": {"name": f"batch-{group}"}, "spec": job_spec})
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": f"batch-{group}", "uid": job["metadata"]["uid"]}
        metadata = job["spec"]["template"]["metadata"] | {"ownerReferences": [{**owner, "controller": True}]}
        api.create_all(
            {"kind": "Pod", "metadata": {**metadata, "name": f"batch-{group}-{index:06}"}, "spec": spec}
            for index in members
        )


def load_gangs(api: Api, size: Size) -> None:
    """The plain replicas, in gangs."""
    pods = replicas(api, size.pods)
    for index, each in enumerate(pods):
        gang = index // GANG_SIZE
        each["metadata"]["labels"] = each["metadata"]["labels"] | {"scheduling.x-k8s.io/pod-group": f"gang-{gang}"}
        each["metadata"]["annotations"] = {"berth/gang-size": str(min(GANG_SIZE, len(pods) - gang * GANG_SIZE))}
    api.create_all(pods)


def load_queues(box: Sandbox, size: Size) -> None:
    """The plain replicas, of a team that borrows half of what it uses from nine others."""
    others = [f"team-{index}" for index in range(9)]
    for name in others:
        add_namespace(box.api, name)
    spec = {"min": {"cpu": f"{50 * size.pods}m"}, "max": {"cpu": f"{200 * size.pods}m"}}
    add_quotas(box, dict.fromkeys(["default", *others], spec))
    load_replicas(no_rules, box.api, size)


def different_pod(index: int) -> Object:
    found = pod(f"job-{index:06}", cpu_millis=50 + index % 200, memory_mib=64 + index // 200)
    found["metadata"]["labels"] = {"job": str(index)}
    return found


def load_different(api: Api, size: Size) -> None:
    api.create_all(map(different_pod, range(size.pods)))


def load_volumes(api: Api, size: Size) -> None:
    """Each pod has a claim of its own, bound to a zonal disk, and each node an attach limit."""

    def csi_node(index: int) -> Object:
        driver = {"name": DRIVER, "nodeID": node_name(index), "allocatable": {"count": 39}}
        return {"kind": "CSINode", "metadata": {"name": node_name(index)}, "spec": {"drivers": [driver]}}

    def member(index: int) -> Iterator[Object]:
        name = f"db-{index:06}"
        modes, amount = ["ReadWriteOnce"], {"storage": "10Gi"}
        term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone_name(index)]}]}
        yield {
            "kind": "PersistentVolume",
            "metadata": {"name": name},
            "spec": {
                "accessModes": modes,
                "capacity": amount,
                "csi": {"driver": DRIVER, "volumeHandle": name},
                "claimRef": {"namespace": "default", "name": name},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
            },
            "status": {"phase": "Bound"},
        }
        yield {
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": name, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
            "spec": {"accessModes": modes, "resources": {"requests": amount}, "volumeName": name},
            "status": {"phase": "Bound"},
        }
        yield pod(name, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": name}}])

    api.create_all(map(csi_node, range(size.nodes)))
    api.create_all(obj for index in range(size.pods) for obj in member(index))


def load_full_nodes(api: Api, size: Size) -> None:
    """Nodes full of pods that leave at once when evicted, and a backlog in which each pod must evict one."""
    per_node = max(8, -(-size.pods // size.full_nodes))
    cpu_millis = NODE_CPUS * 1000 // per_node
    api.create_all(map(node, range(size.full_nodes)))
    api.create({"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 1000})
    add_namespace(api, RESIDENTS)
    api.create_all(
        pod(f"low-{index}-{slot}", RESIDENTS, cpu_millis, nodeName=node_name(index), terminationGracePeriodSeconds=0)
        for index in range(size.full_nodes)
        for slot in range(per_node)
    )

    def urgent(name: str) -> Object:
        return pod(name, cpu_millis=cpu_millis, priorityClassName="high")

    api.create_all(replicas(api, size.pods, template=urgent))


def load_stuck(api: Api, size: Size) -> None:
    """As many pods as there are nodes, each too large for any."""
    add_namespace(api, STUCK)
    api.create_all(pod(f"huge-{index:06}", STUCK, (NODE_CPUS + 1) * 1000) for index in range(size.nodes))
