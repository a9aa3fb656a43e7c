"""Placements and evictions that are tried on the snapshot, and then taken back."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple, Self

from predicates.evaluation.pipeline import Verdict
from predicates.evaluation.results import Result
from predicates.model.pods import Pod
from predicates.snapshot.cluster import Snapshot
from scheduler.core.actions import Placement
from scheduler.core.placement import occupy


class _Step(NamedTuple):
    redo: Callable[[], object]
    undo_from: int
    placed: Verdict | None = None


class Trial:
    """A context. While the work that opened it is set aside, it is withdrawn from the snapshot."""

    def __init__(self, cluster: Snapshot, open_trials: dict["Trial", None]) -> None:
        self._cluster, self._open_trials = cluster, open_trials
        self._steps: list[_Step] = []
        self._rollback = ExitStack()

    def __enter__(self) -> Self:
        self._open_trials[self] = None
        self._undo = self._rollback.enter_context(self._cluster.trial())
        return self

    def __exit__(self, *exception: object) -> None:
        if self in self._open_trials:
            self.withdraw()

    def fits(self, verdict: Verdict, row: int, among: Iterable[Result] | None = None) -> bool:
        """Return whether the node takes the pod, if need be once this trial's pods there have other devices."""
        if not (refusal := verdict.refusal_at(row, among)):
            return True
        if not refusal[0].reserves:
            return False
        with self._cluster.trial():
            return verdict.rearrange(row, self._placed_on(row)) and not verdict.refusal_at(row, among)

    def place(self, verdict: Verdict, row: int, attempts: int = 0, queued_at: float = 0.0) -> Placement:
        """Put the pod on this node until the trial ends. That may change the reservations of its earlier pods."""
        undo_from = len(self._undo)
        verdict.rearrange(row, self._placed_on(row))
        placement = occupy(verdict, row, attempts, queued_at)
        self._steps.append(_Step(partial(self._place_again, verdict, placement.node_name), undo_from, verdict))
        return placement

    def evict(self, victims: Iterable[Pod]) -> None:
        """Take these pods out of the snapshot until the trial ends."""
        victims = list(victims)
        self._steps.append(_Step(partial(self.evict, victims), len(self._undo)))
        for victim in victims:
            self._cluster.suppose_evicted(victim.uid)

    def let_go(self, pods: list[Pod]) -> None:
        """Free the room that is held for these pods, so that each may take another's."""
        self._steps.append(_Step(partial(self.let_go, pods), len(self._undo)))
        nominees = self._cluster.nominees
        for uid in (pod.uid for pod in pods if nominees.node_of(pod.uid)):
            nominees.set_apart(uid)
            self._undo.append(partial(nominees.bring_back, uid))

    def mark(self) -> int:
        """Return a point to which `rewind` can go back."""
        return len(self._steps)

    def rewind(self, mark: int) -> None:
        """Take back what was done since the mark. No trial may be open inside this one."""
        while len(self._steps) > mark:
            step = self._steps.pop()
            if step.placed:
                step.placed.unreserve()
            with self._cluster.trial() as not_to_undo:
                while len(self._undo) > step.undo_from:
                    self._undo.pop()()
                not_to_undo.clear()

    def keep(self) -> None:
        """Leave everything in the snapshot."""
        self._undo.clear()
        self._steps.clear()

    def withdraw(self) -> None:
        """Undo the trial's changes to the snapshot, and remember them for `restore`."""
        del self._open_trials[self]
        with self._rollback:
            for step in self._steps:
                if step.placed:  # A user's rule keeps its own record of what it has reserved.
                    self._rollback.callback(step.placed.unreserve)

    def restore(self) -> None:
        """Make the same changes to the cluster as it is now. Whether they still fit is for the work to check."""
        steps, self._steps = self._steps, []
        self.__enter__()
        for step in steps:
            step.redo()

    def _placed_on(self, row: int) -> Iterator[Pod]:
        """Yield the pods that this trial has put on the node."""
        here = {pod.uid for pod in self._cluster.load.pods_on(row)}
        yield from (step.placed.pod for step in self._steps if step.placed and step.placed.pod.uid in here)

    def _place_again(self, verdict: Verdict, node_name: str) -> None:
        """Repeat a placement in a restored trial, if the node and the pod's reservations still allow it."""
        row = self._cluster.nodes.row_of(node_name)
        if row is not None and self.fits(verdict, row, verdict.reservers):
            self.place(verdict, row)
        else:  # Marks stay valid.
            self._steps.append(_Step(partial(self._place_again, verdict, node_name), len(self._undo)))
