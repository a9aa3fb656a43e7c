"""The snapshot: everything that a decision may read, and the only ways to change it.

A pod counts from the moment it is put here with a node name, whether bound or only assumed. It keeps counting
through the deletion and return of its node, and is in no index while the node is absent.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from predicates.model import releases, storage, workloads
from predicates.model.meta import parse_labels
from predicates.model.nodes import Node
from predicates.model.pods import Pod
from predicates.model.sharing import Json, Labels
from predicates.model.workloads import WORKLOAD_KINDS, Budget
from predicates.snapshot.changes import NODE_CHANGED, POD_CHANGED, Change, Versions
from predicates.snapshot.load import Load
from predicates.snapshot.node_counts import DenseCounts
from predicates.snapshot.nodes import NodeTable
from predicates.snapshot.nominees import Nominees
from predicates.snapshot.pods import PodIndex
from predicates.snapshot.storage import Promise, Storage
from predicates.snapshot.stores import Key, SelectingStore, Store
from predicates.snapshot.workloads import Workloads


def same_footprint(old: Pod, new: Pod) -> bool:
    """Whether two copies of a pod take up the same and are selected by the same."""
    return (old.node_name, old.template, old.labels, old.owner, old.terminating, old.priority, old.claims) == (
        (new.node_name, new.template, new.labels, new.owner, new.terminating, new.priority, new.claims)
    )


class Snapshot:
    """The cluster as rules see it. Each attribute that a rule reads has a `Change` for it to declare."""

    def __init__(self) -> None:
        self.versions = Versions()
        self.nodes = NodeTable()
        self._dense = DenseCounts(self.nodes)
        self.load = Load(self._dense)
        self.pods = PodIndex(self._dense)
        self.nominees = Nominees(self.versions)
        self.storage = Storage()
        self.workloads = Workloads()
        self.namespaces: Store[Labels] = Store()
        self.budgets: SelectingStore[Budget] = SelectingStore(lambda budget: budget.selector)
        self.release = releases.DEFAULT  # The minor version of Kubernetes whose scores and totals to give.
        self.now = 0.0  # Seconds since the epoch, as the caller last gave them.
        self.placed: dict[str, Pod] = {}  # By UID, including the pods whose node is absent.
        self._on_missing_node: dict[str, dict[str, Pod]] = {}
        self._departed: dict[str, Node] = {}  # Deleted nodes that pods were still on, as last seen.
        self._undo: list[Callable[[], object]] | None = None
        self._kinds = self._other_kinds()

    def put_node(self, node: Node) -> bool:
        """Return whether anything changed: most updates of a node are heartbeats."""
        row = self.nodes.row_of(node.name)
        if row is not None and self.nodes[row] == node:
            return False
        self._dense.clear()
        row = self.nodes.put(node)
        self.load.make_room(row + 1)
        for pod in self._on_missing_node.pop(node.name, {}).values():
            self._attach(pod, row)
        self.versions.bump(NODE_CHANGED | POD_CHANGED, row)
        return True

    def remove_node(self, name: str) -> None:
        row, last = self.nodes.row_of(name), len(self.nodes) - 1
        if row is None:
            return
        self._dense.clear()
        displaced = {pod.uid: (pod, place) for place in (row, last) for pod in self.load.pods_on(place)}
        for pod, place in displaced.values():
            self._detach(pod, place)
        self._departed[name] = self.nodes[row]
        self.nodes.remove(name)
        for pod, _ in displaced.values():
            self._enter(pod)
        self._departed = {name: node for name, node in self._departed.items() if name in self._on_missing_node}
        self.versions.bump(NODE_CHANGED | POD_CHANGED, row)

    def on_missing_nodes(self) -> Iterator[tuple[Pod, Node]]:
        """Each pod whose node has been deleted, and that node. A rule that asks reads ALL_NODES and ALL_PODS."""
        for name, node in self._departed.items():
            for pod in self._on_missing_node.get(name, {}).values():
                yield pod, node

    def put_pod(self, pod: Pod) -> None:
        old = self.placed.get(pod.uid)
        row = self.nodes.row_of(pod.node_name)
        if self._undo is not None:
            self._undo.append(partial(self.put_pod, old) if old else partial(self.remove_pod, pod.uid))
        if old and row is not None and same_footprint(old, pod):
            self.load.refresh(pod, row)
            self.pods.refresh(pod)
        else:
            if old:
                self._leave(old)
            self._enter(pod)
        self.placed[pod.uid] = pod
        self.versions.bump(POD_CHANGED, row)

    def remove_pod(self, uid: str) -> None:
        if pod := self.placed.pop(uid, None):
            if self._undo is not None:
                self._undo.append(partial(self.put_pod, pod))
            self._leave(pod)

    def parse_object(self, kind: str, raw: Json) -> object:
        """Read an object that is neither a pod nor a node. A kind that no rule reads gives None."""
        return self._kinds[kind][1](raw) if kind in self._kinds else None

    def put_object(self, kind: str, key: Key, value: object) -> int:
        """Keep what `parse_object` gave, or remove it with None. Return the kinds of change made."""
        if kind not in self._kinds:
            return 0
        store, _, change = self._kinds[kind]
        if not store.put(key, value):
            return 0
        self.versions.bump(int(change))
        return int(change)

    def promise(self, pod_uid: str, promises: tuple[Promise, ...]) -> None:
        """Hold volumes for a pod, or release them with an empty tuple."""
        old = self.storage.promises_of(pod_uid)
        if old or promises:
            if self._undo is not None:
                self._undo.append(partial(self.promise, pod_uid, old))
            self.storage.promise(pod_uid, promises)
            self.versions.bump(int(Change.STORAGE))

    @contextmanager
    def what_if(self, row: int, *, add: Collection[Pod] = (), remove: Collection[Pod] = ()) -> Iterator[None]:
        """See one node with other pods on it. No version moves, so nothing inside may use or fill a cache."""
        for pod in remove:
            self._detach(pod, row)
        for pod in add:
            self._attach(pod, row)
        try:
            yield
        finally:
            for pod in add:
                self._detach(pod, row)
            for pod in remove:
                self._attach(pod, row)

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Roll back, on leaving, every pod put or removed and every volume promised inside."""
        outer = self._undo
        undo: list[Callable[[], object]] = []
        self._undo = undo
        try:
            yield
        finally:
            self._undo = None
            for step in reversed(undo):
                step()
            self._undo = outer

    def _enter(self, pod: Pod) -> None:
        row = self.nodes.row_of(pod.node_name)
        if row is None:
            self._on_missing_node.setdefault(pod.node_name, {})[pod.uid] = pod
        else:
            self._attach(pod, row)

    def _leave(self, pod: Pod) -> None:
        row = self.nodes.row_of(pod.node_name)
        if row is None:
            del self._on_missing_node[pod.node_name][pod.uid]
            if not self._on_missing_node[pod.node_name]:
                del self._on_missing_node[pod.node_name]
        else:
            self._detach(pod, row)
        self.versions.bump(POD_CHANGED, row)

    def _attach(self, pod: Pod, row: int) -> None:
        self.load.add(pod, row)
        self.pods.add(pod, row)

    def _detach(self, pod: Pod, row: int) -> None:
        self.load.remove(pod, row)
        self.pods.remove(pod)

    def _other_kinds(self) -> dict[str, tuple[Store[Any], Callable[[Json], object], Change]]:
        disks, groups = self.storage, self.workloads
        return {
            "Namespace": (self.namespaces, lambda raw: parse_labels(raw["metadata"]), Change.NAMESPACES),
            "PodDisruptionBudget": (self.budgets, workloads.parse_budget, Change.BUDGETS),
            "PersistentVolumeClaim": (disks.claims, storage.parse_claim, Change.STORAGE),
            "PersistentVolume": (disks.volumes, storage.parse_volume, Change.STORAGE),
            "StorageClass": (disks.classes, storage.parse_storage_class, Change.STORAGE),
            "CSINode": (disks.attach_limits, storage.parse_attach_limits, Change.STORAGE),
            "CSIDriver": (disks.publishes_capacity, storage.parse_publishes_capacity, Change.STORAGE),
            "CSIStorageCapacity": (disks.capacities, storage.parse_capacity, Change.STORAGE),
            "VolumeAttachment": (disks.attachments, storage.parse_attachment, Change.STORAGE),
            "Service": (groups.services, workloads.parse_service, Change.WORKLOADS),
            "PodGroup": (groups.pod_groups, workloads.parse_pod_group, Change.WORKLOADS),
            "VolcanoPodGroup": (groups.volcano_pod_groups, workloads.parse_pod_group, Change.WORKLOADS),
            "TidbCluster": (groups.tidb_clusters, workloads.parse_tidb_cluster, Change.WORKLOADS),
            **{
                kind: (groups.controllers[kind], partial(workloads.parse_workload, kind), Change.WORKLOADS)
                for kind in WORKLOAD_KINDS
            },
        }
