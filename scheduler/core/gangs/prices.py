"""What the victims in each domain lately cost a gang, so that the next one like it need not search them all."""

from collections.abc import Hashable

from predicates.snapshot.arrays import Ints
from predicates.snapshot.changes import POD_CHANGED
from predicates.snapshot.cluster import Snapshot

Price = tuple[float, ...]

_MOST_SORTS = 16


class DomainPrices:
    """They serve to choose which domains to search. Nobody is evicted on them."""

    def __init__(self, cluster: Snapshot) -> None:
        self._cluster = cluster
        self._by_sort: dict[Hashable, tuple[int, dict[int, Price]]] = {}  # Each with the snapshot's version.

    def recall(self, sort: Hashable, domain_of_row: Ints) -> dict[int, Price]:
        """Return the prices of the domains in which no pod has changed since. The sort must stand for the nodes too."""
        since, prices = self._by_sort.pop(sort, (0, {}))
        if prices:
            changed = self._cluster.versions.rows_since(since, POD_CHANGED, len(domain_of_row))
            for domain in set(domain_of_row[changed].tolist()):
                prices.pop(domain, None)
        return prices

    def keep(self, sort: Hashable, prices: dict[int, Price]) -> None:
        """Remember these prices, which are true now. The sort that has been kept longest makes room."""
        if len(self._by_sort) >= _MOST_SORTS:
            del self._by_sort[next(iter(self._by_sort))]
        self._by_sort[sort] = self._cluster.versions.now, prices
