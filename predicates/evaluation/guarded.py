"""Check what a user's rule reads and returns, so that a mistake in it fails one pod by name and corrupts nothing."""

import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from predicates.evaluation.view import view
from predicates.model.pods import Pod
from predicates.model.sharing import NONE
from predicates.rule import MAX_SCORE, Note, Reason, Refusals, Rule, implements
from predicates.snapshot.arrays import Ints, Rows, row_array, row_count
from predicates.snapshot.cluster import Snapshot

_OPTIONAL = ("filter", "narrow", "score", "reserve", "unreserve", "changes_at", "detail", "topology_key")


def guarded(kind: type[Rule[Any]]) -> type[Rule[Any]]:
    """A rule that passes the public methods on to the user's, so that none of its other names can clash with ours."""
    absent = {name: getattr(Rule, name) for name in _OPTIONAL if not implements(kind, name)}
    return type(kind.__name__, (_Guarded,), {"name": kind.name, "reads": kind.reads, "kind": kind, **absent})


class _Guarded(Rule[Any]):
    """Raises where the user's rule returns something of the wrong type or length."""

    kind: ClassVar[type[Rule[Any]]]

    def __init__(self, args: Mapping[str, Any] = NONE) -> None:
        super().__init__(args)
        self._rule = self.kind(args)

    def want(self, pod: Pod, cluster: Snapshot) -> Any:
        want = self._rule.want(pod, view(cluster, self.reads))
        try:
            hash(want)
        except TypeError as error:
            raise TypeError(f"a want must be hashable, so use tuples and frozensets ({error})") from error
        return want

    def filter(self, want: Any, cluster: Snapshot, rows: Rows) -> Refusals:
        refusals: object = self._rule.filter(want, view(cluster, self.reads), _own(rows))
        if not isinstance(refusals, Mapping) or not all(isinstance(reason, Reason) for reason in refusals):
            raise TypeError("filter must return a dict from Reason to an array of booleans")
        return {reason: _array("filter", mask, row_count(rows), bool) for reason, mask in refusals.items()}

    def narrow(self, want: Any, cluster: Snapshot, feasible: Rows) -> Any:
        keep = self._rule.narrow(want, view(cluster, self.reads), _own(feasible))
        return None if keep is None else _array("narrow", keep, row_count(feasible), bool)

    def score(self, want: Any, cluster: Snapshot, rows: Rows) -> Any:
        scores = self._rule.score(want, view(cluster, self.reads), _own(rows))
        return None if scores is None else _array("score", scores, row_count(rows), np.int64)

    def normalize(self, scores: Ints) -> Any:
        scaled = _array("normalize", self._rule.normalize(scores.copy()), len(scores), np.int64)
        if scaled.min() < 0 or scaled.max() > MAX_SCORE:
            raise ValueError(
                f"scores must end between 0 and {MAX_SCORE}, but run from {scaled.min()} to {scaled.max()}"
            )
        return scaled

    def reserve(self, want: Any, cluster: Snapshot, pod: Pod, row: int) -> Any:
        note = self._rule.reserve(want, view(cluster, self.reads), pod, row)
        return _checked("reserve", note, _is_note, "a Note of strings")

    def unreserve(self, want: Any, cluster: Snapshot, pod: Pod) -> None:
        self._rule.unreserve(want, view(cluster, self.reads), pod)

    def changes_at(self, want: Any) -> Any:
        return _checked("changes_at", self._rule.changes_at(want), _is_time, "a time")

    def detail(self, want: Any, cluster: Snapshot, row: int) -> Any:
        return _checked("detail", self._rule.detail(want, view(cluster, self.reads), row), _is_text, "a string")

    def topology_key(self, want: Any) -> Any:
        return _checked("topology_key", self._rule.topology_key(want), _is_text, "a string")


def _checked(method: str, answer: object, is_valid: Callable[[object], bool], name: str) -> object:
    if not (answer is None or is_valid(answer)):
        raise TypeError(f"{method} must return {name} or None, not {answer!r:.80}")
    return answer


def _own(rows: Rows) -> Ints:
    """Never a slice: that would give views of the snapshot's columns, which a rule's `free -= used` would change."""
    return row_array(rows).copy()


def _is_text(answer: object) -> bool:
    return isinstance(answer, str)


def _is_time(answer: object) -> bool:
    return isinstance(answer, int | float) and math.isfinite(answer)


def _is_note(answer: object) -> bool:
    return isinstance(answer, Note) and all(
        map(_is_text, [*answer.annotations, *answer.annotations.values(), answer.warning or ""])
    )


def _array(method: str, values: object, size: int, dtype: type) -> np.ndarray[Any, Any]:
    """A copy, because the cache keeps it and patches it."""
    given = np.asarray(values)
    if given.shape != (size,):
        raise ValueError(f"{method} must return one value for each of its {size} nodes, not the shape {given.shape}")
    if given.dtype.kind not in ("b" if dtype is bool else "biuf"):
        raise TypeError(f"{method} must return {'booleans' if dtype is bool else 'numbers'}, not {given.dtype}")
    if given.dtype.kind == "f" and not (np.abs(given, dtype=float) < 2.0**63).all():
        raise ValueError(f"{method} must return finite numbers that fit in 64 bits")
    return given.astype(dtype)
