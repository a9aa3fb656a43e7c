"""The snapshot: everything that a decision may read, and the only ways to change it.

A pod counts from the moment it is put here with a node name, whether bound or only assumed. It keeps counting
through the deletion and return of its node, and is in no index while the node is absent.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol, TypeVar, cast

import numpy as np

from predicates.model import releases
from predicates.model.nodes import Node
from predicates.model.pods import Pod
from predicates.model.sharing import Labels
from predicates.model.workloads import Budget
from predicates.snapshot.arrays import Ints, Mask, Rows
from predicates.snapshot.changes import NODE_CHANGED, POD_CHANGED, Change, Versions
from predicates.snapshot.devices import DeviceReservation, Devices
from predicates.snapshot.load import Load
from predicates.snapshot.node_counts import DenseCounts
from predicates.snapshot.nodes import NodeTable
from predicates.snapshot.nominees import Nominees
from predicates.snapshot.pods import PodIndex
from predicates.snapshot.reservations import R, Reservations
from predicates.snapshot.storage import Storage
from predicates.snapshot.stores import Key, SelectingStore, Store
from predicates.snapshot.workloads import Workloads

T = TypeVar("T")


def same_footprint(old: Pod, new: Pod) -> bool:
    """Whether two copies of a pod take up the same and are selected by the same."""
    return (old.node_name, old.template, old.labels, old.owner, old.terminating, old.priority, old.claims) == (
        (new.node_name, new.template, new.labels, new.owner, new.terminating, new.priority, new.claims)
    )


def same_wants(old: Pod, new: Pod) -> bool:
    """Whether an update leaves alone everything that rules read, as our own status patch does."""
    return (
        same_footprint(old, new)
        and old.annotations == new.annotations
        and old.device_claims == new.device_claims
        and old.max_seconds == new.max_seconds
    )


class _Queued(Protocol):
    pod: Pod


class Snapshot:
    """The cluster as rules see it. Each attribute that a rule reads has a `Change` for it to declare."""

    def __init__(self) -> None:
        self.versions = Versions()
        self.nodes = NodeTable()
        self._dense = DenseCounts(self.nodes)
        self.load = Load(self._dense)
        self.pods = PodIndex(self._dense)
        self.nominees = Nominees(self.versions, self._dense, lambda: self.now)
        self.reservations = Reservations()
        self.storage = Storage()
        self.devices = Devices(self.versions, self.nodes)
        self.workloads = Workloads()
        self.namespaces: Store[Labels] = Store()
        self.budgets: SelectingStore[Budget] = SelectingStore(lambda budget: budget.selector)
        self.release = releases.DEFAULT  # The minor version of Kubernetes whose scores and totals to give.
        self.now = 0.0  # Seconds since the epoch, as the caller last gave them.
        self.placed: dict[str, Pod] = {}  # By UID, including the pods whose node is absent.
        self.owned: dict[str, dict[str, None]] = {}  # For a pod that owns placed pods, their UIDs by its own.
        self.unbound: Mapping[str, _Queued] = {}  # By UID, our pods that are pending or assumed. No version covers it.
        self.emptied: frozenset[str] = frozenset()  # Nodes that take a pod only if no other does.
        self.supposing = 0  # How many what-ifs are open.
        self._on_missing_node: dict[str, dict[str, Pod]] = {}
        self._departed: dict[str, Node] = {}  # Deleted nodes that pods were still on, as last seen.
        self._undo: list[Callable[[], object]] | None = None

    def put_node(self, node: Node) -> bool:
        """Return whether anything changed: most updates of a node are heartbeats."""
        row = self.nodes.row_of(node.name)
        if row is not None and self.nodes[row] == node:
            return False
        self._dense.clear()
        if row is None:
            self.nominees.drop_columns()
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
        self.nominees.drop_columns()
        displaced = {pod.uid: (pod, place) for place in (row, last) for pod in self.load.pods_on(place)}
        for pod, place in displaced.values():
            self._detach(pod, place)
        self._departed[name] = self.nodes[row]
        self.nodes.remove(name)
        for pod, _ in displaced.values():
            self._enter(pod)
        self._departed = {name: node for name, node in self._departed.items() if name in self._on_missing_node}
        self.versions.bump(NODE_CHANGED | POD_CHANGED, row)

    def free(self, resource: str, rows: Rows) -> Ints:
        """It is negative where a node's pods request more than it has."""
        return self.nodes.allocatable(resource, rows) - self.load.requested(resource, rows)

    def keep_off(self, node_names: frozenset[str]) -> None:
        """Have these nodes, and no others, take a pod only if no other node does."""
        self.emptied = node_names

    def emptied_rows(self) -> Mask:
        return self.nodes.memo(
            ("emptied", self.emptied), lambda: np.array([node.name in self.emptied for node in self.nodes], bool)
        )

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
        if self.nominees.by_node:
            self.nominees.set_placed(pod.uid, placed=True)
        self.versions.bump(POD_CHANGED, row)

    def remove_pod(self, uid: str) -> None:
        if pod := self.placed.pop(uid, None):
            if self._undo is not None:
                self._undo.append(partial(self.put_pod, pod))
            self._leave(pod)
            self.nominees.set_placed(uid, placed=False)
            if self.devices.is_consumer(uid):
                self.devices.departed.add(uid)

    def has_departed(self, uid: str) -> bool:
        """Whether a pod has gone from its node while some claim is still reserved for it."""
        return uid in self.devices.departed and uid not in self.placed

    def suppose_evicted(self, uid: str) -> None:
        """For trials and simulations: remove a pod, and do what controllers do about the pods that have gone."""
        self.remove_pod(uid)
        self.reserve(uid, DeviceReservation, ())
        if self._undo is not None:
            self._undo += self.devices.suppose_written(self.has_departed)
        for claim in self.devices.abandoned(self.has_departed):
            key = (claim.namespace, claim.name)
            if self._undo is not None:
                self._undo.append(partial(self.devices.departed.update, self.devices.departed.copy()))
                self._undo.append(partial(self.devices.claims.put, key, self.devices.by_uid[claim.uid]))
            self.put_object(self.devices.claims, key, claim, Change.DEVICES)

    def put_object(self, store: Store[T], key: Key, value: T | None, change: Change) -> int:
        """Keep an object that is neither a pod nor a node, or remove it with None. Return the kinds of change made."""
        if not store.put(key, value):
            return 0
        self.versions.bump(int(change))
        return int(change)

    def put_problem(self, store: Store[T], problem: str, change: Change) -> int:
        """Say why a store's kind cannot be read, or with no text that it can. Return the kinds of change made."""
        if store.problem == problem:
            return 0
        store.problem = problem
        self.versions.bump(int(change))
        return int(change)

    def reserve(self, pod_uid: str, kind: type[R], reservations: Sequence[R]) -> None:
        """Replace a pod's reservations of one kind. With none, they are released."""
        held = self.reservations.of(pod_uid)
        old = self.reservations.of_kind(kind, pod_uid)
        if old or reservations:
            if self._undo is not None:
                self._undo.append(partial(self.reserve, pod_uid, kind, old))
            self.reservations.put(pod_uid, (*(each for each in held if not isinstance(each, kind)), *reservations))
            self.versions.bump(int(kind.change))
            if kind is DeviceReservation:
                self.devices.hold(pod_uid, cast(Any, old), cast(Any, reservations))

    @contextmanager
    def what_if(self, row: int, *, add: Collection[Pod] = (), remove: Collection[Pod] = ()) -> Iterator[None]:
        """See one node with other pods on it. No version moves, so nothing inside may use or fill a cache."""
        for pod in remove:
            self._detach(pod, row)
        for pod in add:
            self._attach(pod, row)
        self.supposing += 1
        try:
            yield
        finally:
            self.supposing -= 1
            for pod in add:
                self._detach(pod, row)
            for pod in remove:
                self._attach(pod, row)

    @contextmanager
    def trial(self) -> Iterator[list[Callable[[], object]]]:
        """Roll back, on leaving, every pod put or removed and every reservation made inside, by the steps given."""
        outer = self._undo
        undo: list[Callable[[], object]] = []
        self._undo = undo
        try:
            yield undo
        finally:
            self._undo = None
            for step in reversed(undo):
                step()
            self._undo = outer

    def touch(self, uid: str) -> None:
        """Note that a pod's worth as a victim has changed, so that what is remembered of its node is dropped."""
        if pod := self.placed.get(uid):
            self.versions.bump(POD_CHANGED, self.nodes.row_of(pod.node_name))

    def _enter(self, pod: Pod) -> None:
        if pod.owner and pod.owner.kind == "Pod":
            self.owned.setdefault(pod.owner.uid, {})[pod.uid] = None
            self.touch(pod.owner.uid)
        row = self.nodes.row_of(pod.node_name)
        if row is None:
            self._on_missing_node.setdefault(pod.node_name, {})[pod.uid] = pod
        else:
            self._attach(pod, row)

    def _leave(self, pod: Pod) -> None:
        if pod.owner and pod.owner.kind == "Pod":
            del self.owned[pod.owner.uid][pod.uid]
            if not self.owned[pod.owner.uid]:
                del self.owned[pod.owner.uid]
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
