"""The extender with no API server, and behind the real kube-scheduler."""

from predicates.model.pods import parse_pod
from scheduler.core.engine import every_pod
from scheduler.extender.decisions import Extender
from tests.live import Service
from tests.offline import Offline
from tests.quorum.support import example


def namespaced(pod):
    return pod | {"metadata": {"namespace": "default"} | pod["metadata"]}


class OfflineExtender(Offline):
    """`apply` and `delete` play the watch. The verbs take pods that it may or may not have shown."""

    def __init__(self, *objects, **options):
        super().__init__(*objects, serves=every_pod, **options)
        self.extender = Extender(self.engine)
        self.wait(0)

    def wait(self, seconds):
        self.now += seconds
        self.extender.advance(self.now)

    def filter(self, pod, names=None, **options):
        self.wait(0)
        return self.extender.filter(parse_pod(namespaced(pod)), names or self._node_names(), **options)

    def passes(self, pod, names=None):
        refused = self.filter(pod, names).refused
        return [name for name in names or self._node_names() if name not in refused]

    def prioritize(self, pod, names=None):
        return self.extender.prioritize(parse_pod(namespaced(pod)), names or self._node_names())

    def preempt(self, pod, **victims):
        """Keywords are nodes, each with its victims' names."""
        self.wait(0)
        uids = {node: [self.get(name)["metadata"]["uid"] for name in names] for node, names in victims.items()}
        return self.extender.preempt(parse_pod(namespaced(pod)), uids)

    def _node_names(self):
        return sorted(name for kind, name in self._objects if kind == "Node")


def start_extended_scheduler(box):
    """kube-scheduler on the example configuration, in which only the extender's port differs."""
    extender, config = Service(box, command="extender"), example("extender-config.yaml")
    (entry,) = config["extenders"]
    entry["urlPrefix"] = entry["urlPrefix"].replace("http://127.0.0.1:10262", extender.url)
    box.api.delete("Lease", config["leaderElection"]["resourceName"], "kube-system")  # An earlier test's.
    box.start_kube_scheduler(config)
    return extender
