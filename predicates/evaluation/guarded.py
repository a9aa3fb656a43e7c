"""Check what a user's rule reads and returns, so that a mistake in it fails one pod by name and corrupts nothing."""

import math
from collections.abc import Callable, Mapping
from typing import Any, cast

import numpy as np

from predicates.model.pods import Pod
from predicates.rule import MAX_SCORE, Note, Reason, Refusals, Rule, implements
from predicates.snapshot.arrays import Ints, Rows, row_array, row_count
from predicates.snapshot.changes import Change
from predicates.snapshot.cluster import Snapshot

# Any one of these declarations allows the attribute. The first is the one to suggest.
_ALLOWED_BY = {
    "load": (Change.NODE_PODS, Change.ALL_PODS),
    "pods": (Change.ALL_PODS,),
    "nominees": (Change.ALL_PODS,),
    "storage": (Change.STORAGE,),
    "workloads": (Change.WORKLOADS,),
    "namespaces": (Change.NAMESPACES,),
    "budgets": (Change.BUDGETS,),
}


class _Declared:
    """The snapshot without the parts that a rule has not declared, on which its cached results would go stale."""

    def __init__(self, cluster: Snapshot, hidden: Mapping[str, Change]) -> None:
        self._cluster, self._hidden = cluster, hidden
        self.nodes = cluster.nodes

    def __getattr__(self, name: str) -> object:
        if name in self._hidden:
            raise TypeError(f"it reads cluster.{name}, so its `reads` must include Change.{self._hidden[name].name}")
        return getattr(self._cluster, name)


def guarded(kind: type[Rule[Any]]) -> type[Rule[Any]]:
    """A subclass whose methods raise where the original returns something of the wrong type or length."""
    hidden = {name: needs[0] for name, needs in _ALLOWED_BY.items() if not any(kind.reads & need for need in needs)}

    def declared(cluster: Snapshot) -> Snapshot:
        return cast(Snapshot, _Declared(cluster, hidden))

    def extract(self: Rule[Any], pod: Pod, cluster: Snapshot) -> Any:
        want = kind.want(self, pod, declared(cluster))
        try:
            hash(want)
        except TypeError as error:
            raise TypeError(f"a want must be hashable, so use tuples and frozensets ({error})") from error
        return want

    def filter_rows(self: Rule[Any], want: Any, cluster: Snapshot, rows: Rows) -> Refusals:
        refusals: object = kind.filter(self, want, declared(cluster), _own(rows))
        if not isinstance(refusals, Mapping) or not all(isinstance(reason, Reason) for reason in refusals):
            raise TypeError("filter must return a dict from Reason to an array of booleans")
        return {reason: _array("filter", mask, row_count(rows), bool) for reason, mask in refusals.items()}

    def narrow(self: Rule[Any], want: Any, cluster: Snapshot, rows: Rows) -> Any:
        keep = kind.narrow(self, want, declared(cluster), _own(rows))
        return None if keep is None else _array("narrow", keep, row_count(rows), bool)

    def score(self: Rule[Any], want: Any, cluster: Snapshot, rows: Rows) -> Any:
        scores = kind.score(self, want, declared(cluster), _own(rows))
        return None if scores is None else _array("score", scores, row_count(rows), np.int64)

    def normalize(self: Rule[Any], scores: Ints) -> Any:
        scaled = _array("normalize", kind.normalize(self, scores.copy()), len(scores), np.int64)
        if scaled.min() < 0 or scaled.max() > MAX_SCORE:
            raise ValueError(
                f"scores must end between 0 and {MAX_SCORE}, but run from {scaled.min()} to {scaled.max()}"
            )
        return scaled

    def returning(method: str, is_valid: Callable[[object], bool], name: str) -> Callable[..., object]:
        def checked(*args: object) -> object:
            answer = getattr(kind, method)(*args)
            if not (answer is None or is_valid(answer)):
                raise TypeError(f"{method} must return {name} or None, not {answer!r:.80}")
            return answer

        return checked

    checks = {
        "want": extract,
        "filter": filter_rows,
        "narrow": narrow,
        "score": score,
        "reserve": returning("reserve", _is_note, "a Note of strings"),
        "changes_at": returning("changes_at", _is_time, "a time"),
        "detail": returning("detail", _is_text, "a string"),
        "topology_key": returning("topology_key", _is_text, "a string"),
    }
    overridden = {name: check for name, check in checks.items() if implements(kind, name)}
    return type(kind.__name__, (kind,), {"name": kind.name, "elementwise": False, "normalize": normalize, **overridden})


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
