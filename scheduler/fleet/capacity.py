"""How many replicas of a Deployment a cluster can run, found by placing them on its snapshot."""

from attrs import evolve

from predicates.model import releases
from predicates.model.nodes import parse_node
from scheduler.analysis.loading import fill
from scheduler.analysis.simulation import simulate
from scheduler.config.policy import Policy
from scheduler.manifests.controllers import CONTROLLERS, OwnerIndex
from scheduler.manifests.expansion import expand
from scheduler.manifests.objects import Object, is_active, key_of, kind_of, with_fields


class ClusterCapacity:
    """Replicas that have a node count as fitting, pending ones are tried again, and nobody is preempted."""

    def __init__(
        self, policy: Policy, objects: list[Object], deployment: Object, release: int = releases.DEFAULT
    ) -> None:
        self._policy = evolve(policy, profiles=tuple(evolve(each, preempts=False) for each in policy.profiles))
        self._deployment, self._release = deployment, release
        own = _pods_of(deployment, objects)
        pending = {pod["metadata"]["uid"] for pod in own if not pod["spec"].get("nodeName")}
        self.running = len(own) - len(pending)
        self._objects = [obj for obj in objects if obj["metadata"]["uid"] not in pending]
        nodes = [parse_node(obj) for obj in objects if obj["kind"] == "Node"]
        self._slots = sum(node.allocatable.get("pods", 0) for node in nodes)
        self._answers: dict[int, int] = {}

    def fitting(self, replicas: int) -> int:
        """How many would have a node, were the Deployment scaled to so many."""
        if replicas <= self.running:
            return replicas
        if replicas not in self._answers:
            self._answers[replicas] = self.running + self._place(min(replicas, self.running + self._slots))
        return self._answers[replicas]

    def _place(self, replicas: int) -> int:
        target = with_fields(self._deployment, "spec", replicas=replicas)
        objects = expand(target if obj is self._deployment else _without_template(obj) for obj in self._objects)
        known = {obj["metadata"]["uid"] for obj in self._objects}
        # Other pending pods take no part, but room that has been made for one stays held.
        engine = self._policy.engine(serves=lambda pod: pod.uid not in known, seed=0)
        engine.follow(self._release)
        fill(engine, objects)
        return len(simulate(engine, engine.cluster.now).placed)


def _pods_of(deployment: Object, objects: list[Object]) -> list[Object]:
    owners = OwnerIndex({key_of(obj): obj for obj in objects})
    pods = [pod for revision in owners.owned("ReplicaSet", deployment) for pod in owners.owned("Pod", revision)]
    return list(filter(is_active, pods + owners.without_replica_set(deployment)))


def _without_template(obj: Object) -> Object:
    """So that `expand` makes no pods for another workload. A Deployment's revisions keep theirs, and make none."""
    owners = obj["metadata"].get("ownerReferences") or ()
    if kind_of(obj) not in CONTROLLERS or any(kind_of(owner) == ("apps", "Deployment") for owner in owners):
        return obj
    return {**obj, "spec": {key: value for key, value in obj["spec"].items() if key != "template"}}
