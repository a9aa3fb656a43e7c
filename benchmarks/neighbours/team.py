"""What every noisy team has: a namespace, nodes of its own, and three things that it does in turn."""

from collections.abc import Iterable
from contextlib import ExitStack
from typing import ClassVar

from benchmarks import clusters
from scheduler.sandbox import Object, Sandbox
from scheduler.sandbox.api import concurrently

LOW, HIGH, HIGHEST = "low", "high", "highest"
PRIORITIES = {LOW: -10, HIGH: 1000, HIGHEST: 2000}

TINY_MILLIS = 10
# A node with this much taken is full for the team. Other teams' tiny pods still fit there, and take none of its room.
FULL_MILLIS = (clusters.NODE_CPUS - 2) * 1000


class Team:
    name: ClassVar[str]  # Also its namespace.
    title: ClassVar[str]
    berth_only: ClassVar[bool] = False  # Whether kube-scheduler would see nothing unusual in it.

    def __init__(self, box: Sandbox, fraction: float, stack: ExitStack) -> None:
        """`fraction` scales every count. `stack` is closed after the run."""
        self.box, self.api, self.stack, self._fraction = box, box.api, stack, fraction
        self.nodes: list[str] = []
        self.submitted: list[str] = []  # The names of the pods that it has asked the scheduler to place.
        self.berth_flags: dict[str, object] = {}
        clusters.add_namespace(self.api, self.name)

    def prepare(self) -> None:
        """Add what is there before the scheduler starts, and does no harm by itself."""
        raise NotImplementedError

    def disturb(self) -> None:
        raise NotImplementedError

    def make_room(self) -> int:
        """Return how many of the submitted pods can now start."""
        raise NotImplementedError

    def scaled(self, count: int) -> int:
        return max(1, round(count * self._fraction))

    def add_nodes(self, count: int) -> None:
        indexes = range(len(self.nodes), len(self.nodes) + count)
        self.api.create_all(clusters.node(index, self.name, {"team": self.name}) for index in indexes)
        self.nodes += [clusters.node_name(index, self.name) for index in indexes]

    def pod(self, name: str, cpu_millis: int = TINY_MILLIS, **spec: object) -> Object:
        """One that keeps to the team's nodes, and leaves at once when it is deleted."""
        usual = {"nodeSelector": {"team": self.name}, "terminationGracePeriodSeconds": 0}
        return amended(clusters.pod(name, self.name, cpu_millis), spec=usual | spec)

    def submit(self, pods: Iterable[Object]) -> None:
        self.submitted += [pod["metadata"]["name"] for pod in self.api.create_all(pods)]

    def fill(self, nodes: Iterable[str], cpu_millis: int = FULL_MILLIS) -> None:
        self.api.create_all(self.pod(f"on-{node}", cpu_millis, nodeName=node) for node in nodes)

    def empty(self, nodes: Iterable[str]) -> None:
        concurrently(lambda node: self.api.delete("Pod", f"on-{node}", self.name), nodes)


def amended(obj: Object, spec: Object | None = None, **metadata: object) -> Object:
    return obj | {"metadata": obj["metadata"] | metadata, "spec": obj["spec"] | (spec or {})}
