"""The engine with no API server, on a clock that the test moves."""

from scheduler.analysis.explanation import explain_each
from scheduler.core.actions import Bind, Evict, Refuse
from scheduler.core.engine import Engine
from scheduler.core.queue.pending import ACTIVE
from scheduler.core.settings import ProfileSettings

_CLUSTER_WIDE = {"Node", "Namespace", "PersistentVolume", "StorageClass", "CSINode", "CSIDriver", "VolumeAttachment"}


def _addressed(obj):
    kind = "VolcanoPodGroup" if "volcano" in obj["apiVersion"] else obj["kind"]
    return kind, obj if kind in _CLUSTER_WIDE else obj | {"metadata": {"namespace": "default"} | obj["metadata"]}


class Offline:
    """Pods stay assumed until a test confirms or forgets them, and victims stay until it deletes them."""

    def __init__(self, *objects, **options):
        self.engine = Engine(**({"seed": 0} | options))
        self.now = 1000.0
        self.refusals = {}  # The latest for each pod that is still pending, by name.
        self.evicted = []
        self._objects = {}
        self.apply(*objects)

    def apply(self, *objects):
        for obj in objects:
            self._objects[obj["kind"], obj["metadata"]["name"]] = obj
            self.engine.state.apply(*_addressed(obj))

    def get(self, name, kind="Pod"):
        return self._objects[kind, name]

    def delete(self, name, kind="Pod"):
        self.engine.state.delete(*_addressed(self._objects.pop((kind, name))))

    def run(self, *, after=0.0):
        """Move the clock, decide all that is due, and return the new placements by pod name."""
        self.now += after
        placed = {}
        while True:
            actions = [action for action in self.engine.step(self.now) if action]
            for action in actions:
                if isinstance(action, Bind):
                    for placement in action.placements:
                        placed[placement.pod.name] = placement.node_name
                        self.refusals.pop(placement.pod.name, None)
                elif isinstance(action, Refuse):
                    self.refusals[action.pod.name] = action
                elif isinstance(action, Evict):
                    self.evicted += [victim.name for victim in action.victims]
            if not actions and not self.engine.queue.sizes[ACTIVE]:
                return placed

    def placement(self, name):
        return self.engine.state.assumed[self.get(name)["metadata"]["uid"]]

    def nominations(self):
        """Each nominee's node, by pod name."""
        return {pod.name: pod.node_name for pod in self.engine.cluster.nominees}

    def confirm(self, name, **changes):
        """The watch shows an assumed pod as bound. `changes` replace top-level fields, such as its status."""
        pod, placement = self.get(name), self.placement(name)
        metadata = pod["metadata"] | {"annotations": pod["metadata"]["annotations"] | placement.annotations}
        self.apply(pod | {"metadata": metadata, "spec": pod["spec"] | {"nodeName": placement.node_name}} | changes)

    def forget(self, name):
        """Its bind failed."""
        self.engine.state.forget([self.placement(name)], self.now)

    def explain(self, name):
        self.engine.cluster.now = self.now
        waiting = self.engine.queue.entries[self.get(name)["metadata"]["uid"]].pod
        (explanation,) = explain_each(self.engine, [waiting])
        return explanation

    def fits(self, pod):
        """The names of the nodes that would take this pod, judged alone."""
        name = pod["metadata"]["name"]
        self.apply(pod)
        rows = self.explain(name).feasible
        self.delete(name)
        return sorted(self.engine.cluster.nodes[row].name for row in rows)


def with_rule(rule, *objects):
    """An `Offline` whose profile also filters and scores by this rule of a user's."""
    usual = ProfileSettings()
    profile = ProfileSettings(filters=(*usual.filters, rule.name), weights={**usual.weights, rule.name: 10})
    return Offline(*objects, profiles=[profile], user_rules={rule.name: rule})
