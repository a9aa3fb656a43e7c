"""Placements and evictions that are tried on the snapshot, and then taken back."""

from collections.abc import Iterable
from contextlib import ExitStack
from typing import Self

from predicates.evaluation.pipeline import Verdict
from predicates.model.pods import Pod
from predicates.snapshot.cluster import Snapshot
from scheduler.core.actions import Placement
from scheduler.core.placement import occupy


class Trial:
    """A context. While the work that opened it is set aside, it is withdrawn from the snapshot."""

    def __init__(self, cluster: Snapshot, open_trials: list["Trial"]) -> None:
        self._cluster, self._open_trials = cluster, open_trials
        self._placed: list[tuple[Verdict, str]] = []
        self._victims: list[Pod] = []
        self._rollback = ExitStack()

    def __enter__(self) -> Self:
        self._open_trials.append(self)
        self._undo = self._rollback.enter_context(self._cluster.trial())
        return self

    def __exit__(self, *exception: object) -> None:
        if self in self._open_trials:
            self.withdraw()

    def place(self, verdict: Verdict, row: int, attempts: int = 0, queued_at: float = 0.0) -> Placement:
        placement = occupy(verdict, row, attempts, queued_at)
        self._placed.append((verdict, placement.node_name))
        return placement

    def evict(self, victims: Iterable[Pod]) -> None:
        for victim in victims:
            self._victims.append(victim)
            self._cluster.suppose_evicted(victim.uid)

    def keep(self) -> None:
        """Leave everything in the snapshot."""
        self._undo.clear()
        self._placed.clear()

    def withdraw(self) -> None:
        self._open_trials.remove(self)
        with self._rollback:
            for verdict, _ in self._placed:  # A user's rule keeps its own record of what it has reserved.
                self._rollback.callback(verdict.unreserve)

    def restore(self) -> None:
        """Make the same changes to the cluster as it is now. Whether they still fit is for the work to check."""
        placed, victims, self._placed, self._victims = self._placed, self._victims, [], []
        self.__enter__()
        self.evict(victims)
        for verdict, node_name in placed:
            if (row := self._cluster.nodes.row_of(node_name)) is not None and not verdict.refusal_at(
                row, verdict.reservers
            ):
                self.place(verdict, row)
