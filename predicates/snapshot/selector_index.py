"""Find the selectors that match some labels without trying them all."""

from collections.abc import Collection, Hashable, Mapping
from typing import Generic, TypeVar

from predicates.model.selectors import Selector

T = TypeVar("T", bound=Hashable)

# Namespace (None: any), label and value. Selectors that name no value are filed under an empty label.
_Anchor = tuple[str | None, str, str]

MANY = 64


class SelectorIndex(Generic[T]):
    """Files each item under one of its selector's `In` requirements, which every match must meet."""

    def __init__(self) -> None:
        self._buckets: dict[_Anchor, dict[T, Selector]] = {}
        self._anchors: dict[T, list[_Anchor]] = {}
        self._limited_to: dict[T, Collection[str]] = {}  # Those with too many namespaces to be filed under each.
        self.excess = 0  # How many selectors were tried in buckets of very many. Its reader resets it.

    def add(self, item: T, namespaces: Collection[str] | None, selector: Selector) -> None:
        if namespaces is not None and len(namespaces) > 1:
            values = sum(len(need.values) for need in selector.requirements if need.operator == "In")
            if values > 1 and values * len(namespaces) > MANY * MANY:
                self._limited_to[item], namespaces = namespaces, None
        scopes: Collection[str | None] = (None,) if namespaces is None else namespaces
        choices = [
            [(scope, need.key, value) for scope in scopes for value in need.values]
            for need in selector.requirements
            if need.operator == "In"
        ] or [[(scope, "", "") for scope in scopes]]
        # The emptiest buckets, so that a label which everything shares does not become one long list.
        anchors = min(choices, key=lambda choice: sum(len(self._buckets.get(anchor, ())) for anchor in choice))
        self._anchors[item] = anchors
        for anchor in anchors:
            self._buckets.setdefault(anchor, {})[item] = selector

    def remove(self, item: T) -> None:
        self._limited_to.pop(item, None)
        for anchor in self._anchors.pop(item):
            del self._buckets[anchor][item]
            if not self._buckets[anchor]:
                del self._buckets[anchor]

    def matching(self, namespace: str, labels: Mapping[str, str]) -> list[T]:
        if not self._buckets:
            return []
        found = []
        for key, value in (("", ""), *labels.items()):
            for scope in (namespace, None):
                if bucket := self._buckets.get((scope, key, value)):
                    found += [item for item, selector in bucket.items() if selector.matches(labels)]
                    if len(bucket) > MANY:
                        self.excess += len(bucket)
        if self._limited_to:
            return [item for item in found if namespace in self._limited_to.get(item, (namespace,))]
        return found
