"""One random cluster per seed: nodes, workloads, resident pods and the pending pods to judge."""

import copy

from scheduler.sandbox import stand_in_node
from tests.differential.containers import RUNTIME_CLASS, demands, resize_status
from tests.differential.dice import (
    EFFECTS,
    GPU,
    HOST,
    IMAGE_MIB,
    NAMESPACES,
    NODE_LABELS,
    POD_LABELS,
    REGION,
    TAINTS,
    TERMINATING,
    ZONES,
    Dice,
    manifest,
    owned_by,
)
from tests.differential.placement import placement
from tests.differential.storage import Storage, zone_labels

SCHEDULER_NAME = "berth"


def random_cluster(seed, pending):
    dice = Dice(seed)
    nodes = [node(dice, f"n{index}") for index in range(dice.randint(3, 14))]
    names = [each["metadata"]["name"] for each in nodes]
    owners = [owner(dice, f"owner-{index}") for index in range(dice.randint(1, 5))]
    services = [service(dice, f"service-{index}") for index in range(dice.randint(0, 4))]
    pods = Pods(dice, names, owners)
    residents = [pods.resident(f"resident-{index}") for index in range(dice.randint(0, 4 * len(nodes)))]
    probes = [pods.pending(f"pending-{index}") for index in range(pending)]
    overhead = {"podFixed": {"cpu": "250m", "memory": "120Mi"}}
    return [
        *(manifest("Namespace", name, metadata={"labels": labels}) for name, labels in NAMESPACES.items()),
        manifest("RuntimeClass", RUNTIME_CLASS, handler="sandboxed", overhead=overhead),
        *nodes,
        *owners,
        *services,
        *residents,
        *probes,
        *pods.storage.objects,
    ]


def node(dice, name):
    extras = {GPU: dice.choice(["0", "2", "4"]), "ephemeral-storage": "20Gi", "hugepages-2Mi": "512Mi"}
    taints = [
        {"key": key, "value": dice.choice(values), "effect": dice.choice([*EFFECTS, "PreferNoSchedule"])}
        for key, values in TAINTS.items()
        if dice.chance(0.13)
    ]
    found = stand_in_node(
        name,
        cpu=dice.choice(["2", "3900m", "8", "16", "64"]),
        memory=dice.choice(["4Gi", "7901234Ki", "16Gi", "64G", "1Ti"]),
        pods=dice.choice([3, 110, 110, 110, 110, 110]),
        zone=dice.choice(ZONES) if dice.chance(0.88) else None,
        labels=dice.labels(NODE_LABELS, 0.8) | dice.labels({REGION: ["east", "east", "west"]}, 0.6) | zone_labels(dice),
        taints=taints,
        resources=dice.maybe(0.6, **extras),
    )
    if dice.chance(0.03):
        del found["metadata"]["labels"][HOST]
    found["spec"] |= dice.maybe(0.08, unschedulable=True)
    found["status"]["images"] = [
        {"names": [image], "sizeBytes": IMAGE_MIB[image] << 20} for image in dice.some(IMAGE_MIB, 0, 3)
    ]
    return found


def namespace(dice):
    return dice.choice(["default", "default", "default", *NAMESPACES])


def owner(dice, name):
    kind = dice.choice(["ReplicaSet", "ReplicaSet", "StatefulSet", "ReplicationController"])
    labels = dice.labels(POD_LABELS, 0.4) | {"app": dice.choice(POD_LABELS["app"])}
    expressions = [{"key": key, "operator": "In", "values": [value]} for key, value in labels.items()]
    selector = dice.choice([{"matchLabels": labels}, {"matchExpressions": expressions}])
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "app", "image": "app"}]}}
    spec = {"selector": labels if kind == "ReplicationController" else selector, "template": template}
    return manifest(kind, name, namespace(dice), spec=spec)


def service(dice, name):
    return manifest(
        "Service", name, namespace(dice), spec={"clusterIP": "None", "selector": dice.labels(POD_LABELS, 0.45)}
    )


class Pods:
    def __init__(self, dice, nodes, owners):
        self.dice = dice
        self.nodes = nodes
        self.owners = owners
        self.storage = Storage(dice, nodes)
        self.volume_rate = dice.choice([0.05, 0.25, 0.6])
        self.last = None

    def resident(self, name):
        dice = self.dice
        pod = self.pod(name, resident=True)
        pod["spec"]["nodeName"] = dice.choice(self.nodes) if dice.chance(0.98) else "gone"
        if dice.chance(0.15):
            pod["status"] = {"phase": "Running", **resize_status(dice, pod["spec"])}
        elif dice.chance(0.08):
            pod["status"] = {"phase": dice.choice(["Succeeded", "Failed"])}
        if dice.chance(0.1):
            pod["metadata"] |= TERMINATING
        return pod

    def pending(self, name):
        dice = self.dice
        if self.last and "volumes" not in self.last["spec"] and dice.chance(0.15):
            # A sibling, alike or nearly so, to try the equivalence cache.
            pod = copy.deepcopy(self.last)
            pod["metadata"]["name"] = name
            pod["metadata"]["labels"] |= dice.labels(POD_LABELS, 0.15)
            if dice.chance(0.3):
                pod["spec"] |= placement(dice, pod["metadata"]["labels"], self.nodes, resident=False)
        else:
            pod = self.pod(name, resident=False)
        self.last = pod
        return pod

    def pod(self, name, *, resident):
        dice = self.dice
        metadata = {"namespace": namespace(dice), "labels": dice.labels(POD_LABELS, 0.8)}
        if dice.chance(0.45):
            parent = dice.choice(self.owners)
            metadata |= owned_by(parent["kind"], parent["metadata"]["name"])
            metadata["namespace"] = parent["metadata"]["namespace"]
            metadata["labels"] |= parent["spec"]["template"]["metadata"]["labels"]
        spec = {"schedulerName": SCHEDULER_NAME, **demands(dice)}
        spec |= placement(dice, metadata["labels"], self.nodes, resident=resident)
        if dice.chance(self.volume_rate):
            spec["volumes"] = self.storage.volumes(name, metadata["namespace"], resident=resident)
        return manifest("Pod", name, metadata=metadata, spec=spec)
