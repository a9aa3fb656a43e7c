"""The snapshot as a user's rule gets it: read-only, and without the parts that the rule has not declared."""

from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any, cast

from predicates.snapshot.changes import Change
from predicates.snapshot.cluster import Snapshot
from predicates.snapshot.load import Load
from predicates.snapshot.nodes import NodeTable
from predicates.snapshot.nominees import Nominees
from predicates.snapshot.pods import PodIndex
from predicates.snapshot.storage import Storage
from predicates.snapshot.stores import GroupedStore, SelectingStore, Store
from predicates.snapshot.workloads import Workloads

# Any one of these declarations allows the attribute. The first is the one to suggest.
DECLARATIONS: Mapping[str, tuple[Change, ...]] = {
    "now": (Change.NODE,),
    "nodes": (Change.NODE,),
    "load": (Change.NODE_PODS, Change.ALL_PODS),
    "pods": (Change.ALL_PODS,),
    "placed": (Change.ALL_PODS,),
    "nominees": (Change.ALL_PODS,),
    "storage": (Change.STORAGE,),
    "devices": (Change.DEVICES, Change.ALL_DEVICES),
    "workloads": (Change.WORKLOADS,),
    "namespaces": (Change.NAMESPACES,),
    "budgets": (Change.BUDGETS,),
}
_READABLE: Mapping[type, list[str]] = {
    Snapshot: [name for name in DECLARATIONS if name != "devices"],
    NodeTable: [
        "rows",
        "row_of",
        "allocatable",
        "all_have",
        "label",
        "column",
        "taints",
        "image",
        "matching",
        "matching_any",
    ],
    Load: ["pods_on", "requested", "scored", "volume_uses", "holding"],
    PodIndex: ["select", "count", "uses_claim"],
    Nominees: ["node_of", "on", "matching"],
    Storage: list(vars(Storage())),
    Workloads: [*(vars(Workloads()).keys() - {"resource_quotas"}), "named", "find", "top_owner", "revisions"],
    Store: ["get", "items"],
    GroupedStore: ["get", "items", "group"],
    SelectingStore: ["get", "items", "selecting"],
}


def is_declared(attribute: str, reads: Change) -> bool:
    """Every rule reads the node that it judges. An attribute that no `Change` stands for is never declared."""
    return any((reads | Change.NODE) & change for change in DECLARATIONS.get(attribute, ()))


def view(cluster: Snapshot, reads: Change) -> Snapshot:
    return cast(Snapshot, _View(cluster, "cluster", reads))


class _View:
    _target: Any
    _path: str
    _reads: Change

    def __init__(self, target: Any, path: str, reads: Change) -> None:
        vars(self).update(_target=target, _path=path, _reads=reads)

    def __getattr__(self, name: str) -> object:
        path = f"{self._path}.{name}"
        if name not in _READABLE[type(self._target)]:
            raise AttributeError(f"{path} is not something that a rule may use")
        if isinstance(self._target, Snapshot) and not is_declared(name, self._reads):
            raise TypeError(f"it reads {path}, so its `reads` must include Change.{DECLARATIONS[name][0].name}")
        value = getattr(self._target, name)
        if type(value) in _READABLE:
            value = vars(self)[name] = _View(value, path, self._reads)
        return MappingProxyType(value) if isinstance(value, dict) else value

    def __setattr__(self, name: str, value: object) -> None:
        raise TypeError(f"a rule may not set {self._path}.{name}")

    def __getitem__(self, key: object) -> object:
        return self._target[key]

    def __iter__(self) -> Iterator[object]:
        yield from self._target

    def __contains__(self, item: object) -> bool:
        return item in self._target

    def __len__(self) -> int:
        return len(self._target)

    def __bool__(self) -> bool:
        return bool(self._target)
