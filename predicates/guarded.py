"""Check what a user's rule returns, so that a mistake in it fails one pod by name and corrupts nothing."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from predicates.rule import MAX_SCORE, Note, Reason, Refusals, Rule, implements
from predicates.snapshot.arrays import Ints, Rows, row_count
from predicates.snapshot.cluster import Snapshot


def guarded(kind: type[Rule[Any]]) -> type[Rule[Any]]:
    """A subclass whose methods raise where the original returns something of the wrong type or length."""

    def filter_rows(self: Rule[Any], want: Any, cluster: Snapshot, rows: Rows) -> Refusals:
        refusals: object = kind.filter(self, want, cluster, rows)
        if not isinstance(refusals, Mapping) or not all(isinstance(reason, Reason) for reason in refusals):
            raise TypeError("filter must return a dict from Reason to an array of booleans")
        return {reason: _array("filter", mask, row_count(rows), bool) for reason, mask in refusals.items()}

    def narrow(self: Rule[Any], want: Any, cluster: Snapshot, rows: Rows) -> Any:
        keep = kind.narrow(self, want, cluster, rows)
        return None if keep is None else _array("narrow", keep, row_count(rows), bool)

    def score(self: Rule[Any], want: Any, cluster: Snapshot, rows: Rows) -> Any:
        scores = kind.score(self, want, cluster, rows)
        return None if scores is None else _array("score", scores, row_count(rows), np.int64)

    def normalize(self: Rule[Any], scores: Ints) -> Any:
        scaled = _array("normalize", kind.normalize(self, scores.copy()), len(scores), np.int64)
        if scaled.min() < 0 or scaled.max() > MAX_SCORE:
            raise ValueError(
                f"scores must end between 0 and {MAX_SCORE}, but run from {scaled.min()} to {scaled.max()}"
            )
        return scaled

    def returning(method: str, expected: Any, name: str) -> Callable[..., object]:
        def checked(*args: object) -> object:
            answer = getattr(kind, method)(*args)
            if not (answer is None or isinstance(answer, expected)):
                raise TypeError(f"{method} must return {name} or None, not {type(answer).__name__}")
            return answer

        return checked

    checks = {
        "filter": filter_rows,
        "narrow": narrow,
        "score": score,
        "reserve": returning("reserve", Note, "a Note"),
        "changes_at": returning("changes_at", int | float, "a time"),
    }
    overridden = {name: check for name, check in checks.items() if implements(kind, name)}
    return type(kind.__name__, (kind,), {"name": kind.name, "normalize": normalize, **overridden})


def _array(method: str, values: object, size: int, dtype: type) -> np.ndarray[Any, Any]:
    """A copy, because the cache keeps it and patches it."""
    given = np.asarray(values)
    if given.shape != (size,):
        raise ValueError(f"{method} must return one value for each of its {size} nodes, not the shape {given.shape}")
    if given.dtype.kind not in ("b" if dtype is bool else "biuf") or not np.isfinite(given).all():
        raise TypeError(f"{method} must return {'booleans' if dtype is bool else 'finite numbers'}, not {given.dtype}")
    return given.astype(dtype)
