"""Teams whose pods are costly to decide."""

import json

from benchmarks import clusters
from benchmarks.neighbours.team import FULL_MILLIS, HIGH, LOW, Team, amended
from scheduler.sandbox import Object

GANG_LABEL = "scheduling.x-k8s.io/pod-group"
EIGHTH_MILLIS = FULL_MILLIS // 8


def member(pod: Object, gang: str, size: int) -> Object:
    return amended(pod, labels={GANG_LABEL: gang}, annotations={"berth/gang-size": str(size)})


class WaitingGangs(Team):
    """There is room for seven members, so each trial fails only at its last."""

    name, title = "waiting-gangs", "300 gangs of 8 wait"

    def prepare(self) -> None:
        self.add_nodes(7 + self.scaled(100))
        self.fill(self.nodes[:7], FULL_MILLIS - EIGHTH_MILLIS)
        self.fill(self.nodes[7:])

    def disturb(self) -> None:
        self.submit(
            member(self.pod(f"gang-{gang}-{index}", EIGHTH_MILLIS), f"gang-{gang}", 8)
            for gang in range(self.scaled(300))
            for index in range(8)
        )

    def make_room(self) -> int:
        self.empty(self.nodes[-self.scaled(20) :])
        return 8 * self.scaled(20)


class PartialGangs(Team):
    name, title = "partial-gangs", "300 low-priority gangs each lack a member"

    def prepare(self) -> None:
        self.add_nodes(self.scaled(100))
        self.fill(self.nodes)
        self.api.create_all(
            member(self.pod(f"gang-{gang}-{index}", nodeName=node, priorityClassName=LOW), f"gang-{gang}", 3)
            for gang in range(self.scaled(300))
            for index, node in enumerate([self.nodes[gang % len(self.nodes)]] * 2)
        )

    def disturb(self) -> None:
        self.submit(
            member(self.pod(f"gang-{gang}-2", EIGHTH_MILLIS, priorityClassName=LOW), f"gang-{gang}", 3)
            for gang in range(self.scaled(300))
        )

    def make_room(self) -> int:
        self.empty(self.nodes[: self.scaled(20)])
        return min(len(self.submitted), 8 * self.scaled(20))


class PreemptingGang(Team):
    name, title = "preempting-gang", "a preempting gang of 501 on 500 nodes"

    def prepare(self) -> None:
        self.add_nodes(self.scaled(500))
        self.fill(self.nodes)

    def disturb(self) -> None:
        size = len(self.nodes) + 1
        self.submit(
            member(self.pod(f"worker-{index}", FULL_MILLIS, priorityClassName=HIGH), "gang", size)
            for index in range(size)
        )

    def make_room(self) -> int:
        self.add_nodes(1)
        return len(self.submitted)


class AntiAffinity(Team):
    """Each node has a replica, and a pod of lower priority whose eviction would not help."""

    name, title = "anti-affinity", "300 surplus high-priority replicas with hostname anti-affinity"

    def prepare(self) -> None:
        self.add_nodes(self.scaled(500))
        self.fill(self.nodes, EIGHTH_MILLIS)
        template, replicas = self.pod("web", priorityClassName=HIGH), len(self.nodes) + self.scaled(300)
        self._model = clusters.add_replica_set(self.api, template, replicas, clusters.anti_affinity)
        self.api.create_all(amended(self._model, {"nodeName": node}, name=f"web-{node}") for node in self.nodes)

    def disturb(self) -> None:
        self.submit(amended(self._model, name=f"web-{index}") for index in range(self.scaled(300)))

    def make_room(self) -> int:
        self.add_nodes(self.scaled(100))
        return self.scaled(100)


class Copies(Team):
    """Two zones are at the cap. The third has one member, and no room for more."""

    name, title, berth_only = "copies", "300 surplus members under `copies`", True

    def prepare(self) -> None:
        self._cap = self.scaled(300) + 1
        self.add_nodes(clusters.ZONES * (self._cap // 8 + 1))
        zones = [self.nodes[zone :: clusters.ZONES] for zone in range(clusters.ZONES)]
        self._full = zones.pop()
        self.fill(self._full)
        labels = {"app": "store"}
        template = {"metadata": {"labels": labels}, "spec": self.pod("store")["spec"]}
        spec = {"replicas": 3 * self._cap, "selector": {"matchLabels": labels}, "template": template}
        metadata = {"name": "store", "namespace": self.name}
        self._uid = self.api.create({"kind": "StatefulSet", "metadata": metadata, "spec": spec})["metadata"]["uid"]
        nodes = [*(zone[index % len(zone)] for zone in zones for index in range(self._cap)), self._full[0]]
        self.api.create_all(self._member(self.pod(f"store-{index}", nodeName=node)) for index, node in enumerate(nodes))

    def disturb(self) -> None:
        ordinals = range(2 * self._cap + 1, 3 * self._cap)
        self.submit(self._member(self.pod(f"store-{index}", EIGHTH_MILLIS)) for index in ordinals)

    def make_room(self) -> int:
        self.empty(self._full)
        return len(self.submitted)

    def _member(self, pod: Object) -> Object:
        owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "store", "uid": self._uid, "controller": True}
        return amended(
            pod,
            labels={"app": "store", "statefulset.kubernetes.io/pod-name": pod["metadata"]["name"]},
            annotations={"berth/ha-policy": "copies", "berth/ha-topology-key": clusters.ZONE},
            ownerReferences=[owner],
        )


class Split(Team):
    """It has room from the start."""

    name, title, berth_only = "split", "500 replicas split over `*` hostnames, on 1,000 nodes", True

    def prepare(self) -> None:
        self.add_nodes(self.scaled(1000))

    def disturb(self) -> None:
        model = clusters.add_replica_set(self.api, self.pod("web"), self.scaled(500), clusters.no_rules)
        split = {"berth/split": json.dumps({"topologyKey": clusters.HOST, "pools": {"*": {"weight": 1}}})}
        self.submit(amended(model, name=f"web-{index}", annotations=split) for index in range(self.scaled(500)))

    def make_room(self) -> int:
        return len(self.submitted)
