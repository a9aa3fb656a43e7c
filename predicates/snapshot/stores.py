"""Objects other than pods and nodes, kept by name with the few indexes that rules need."""

from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Generic, TypeVar

from predicates.model.selectors import Selector
from predicates.snapshot.journal import Journal
from predicates.snapshot.selector_index import SelectorIndex

T = TypeVar("T")

# Namespace and name. The namespace is empty for cluster-wide kinds.
Key = tuple[str, str]


class Store(Generic[T]):
    def __init__(self) -> None:
        self.items: dict[Key, T] = {}
        self.version = 0
        self.problem = ""  # Why its kind cannot be read now, so that the items may be missing or out of date.

    def get(self, name: str, namespace: str = "") -> T | None:
        return self.items.get((namespace, name))

    def put(self, key: Key, value: T | None) -> bool:
        """Set a value, or remove it with None. Return whether that changes anything a rule could see."""
        old = self.items.pop(key, None)
        if old is not None:
            self._unindex(key, old)
        if value is not None:
            self.items[key] = value
            self._index(key, value)
        changed = old != value
        self.version += changed
        return changed

    def _index(self, key: Key, value: T) -> None:
        pass

    def _unindex(self, key: Key, value: T) -> None:
        pass


class GroupedStore(Store[T]):
    """A store that also finds its values by one property."""

    def __init__(self, group_of: Callable[[T], Hashable]) -> None:
        super().__init__()
        self._group_of = group_of
        self.groups: dict[Hashable, dict[Key, T]] = {}
        self.journal: Journal[Key] = Journal()

    def group(self, name: Hashable) -> Collection[T]:
        return self.groups[name].values() if name in self.groups else ()

    def _index(self, key: Key, value: T) -> None:
        self.groups.setdefault(self._group_of(value), {})[key] = value
        self.journal.note(key)

    def _unindex(self, key: Key, value: T) -> None:
        self.journal.note(key)
        name = self._group_of(value)
        del self.groups[name][key]
        if not self.groups[name]:
            del self.groups[name]


class SelectingStore(Store[T]):
    """A store of objects that select pods in their own namespace."""

    def __init__(self, selector_of: Callable[[T], Selector]) -> None:
        super().__init__()
        self._selector_of = selector_of
        self._selectors: SelectorIndex[Key] = SelectorIndex()

    def selecting(self, namespace: str, labels: Mapping[str, str]) -> list[T]:
        return [self.items[key] for key in self._selectors.matching(namespace, labels)]

    def _index(self, key: Key, value: T) -> None:
        self._selectors.add(key, key[:1], self._selector_of(value))

    def _unindex(self, key: Key, value: T) -> None:
        self._selectors.remove(key)
