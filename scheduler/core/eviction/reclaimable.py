"""What the potential victims request on each node, as columns, so that hopeless nodes need no what-if."""

from collections import Counter
from collections.abc import Callable

from predicates.model.pods import Pod
from predicates.snapshot.arrays import Ints, Rows, row_list
from predicates.snapshot.changes import POD_CHANGED
from predicates.snapshot.cluster import Snapshot
from predicates.snapshot.resources import Resources
from scheduler.core.actions import Work

_ROWS_PER_YIELD = 256


class Reclaimable:
    def __init__(self, cluster: Snapshot) -> None:
        self._cluster = cluster
        self._amounts = Resources()
        self._counted_at = -1

    def refresh(self, may_evict: Callable[[Pod], bool]) -> Work[None]:
        """`may_evict` must give the same answers each time, for the pods of the rows that have not changed."""
        cluster = self._cluster
        self._amounts.make_room(len(cluster.nodes))
        stale = cluster.versions.rows_since(self._counted_at, POD_CHANGED, len(cluster.nodes))
        self._amounts.clear_rows(stale)
        for done, row in enumerate(row_list(stale), 1):
            shapes = Counter([pod.requests for pod in cluster.load.pods_on(row) if may_evict(pod)])
            for requests, pods in shapes.items():
                self._amounts["pods"][row] += pods
                self._amounts.add(requests, row, pods)
            if done % _ROWS_PER_YIELD == 0:
                yield None
        self._counted_at = cluster.versions.now

    def victims(self, rows: Rows) -> Ints:
        return self._amounts["pods"][rows]

    def remaining(self, resource: str, rows: Rows) -> Ints:
        """What would still be requested with all of them gone."""
        return self._cluster.load.requested(resource, rows) - self._amounts[resource][rows]
