"""Check what a user's rule reads and returns, so that a mistake in it fails one pod by name and corrupts nothing."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar, TypeVar

import numpy as np

from predicates.evaluation.supervision import UNSUPERVISED, OutOfTime, Supervisor
from predicates.evaluation.unfinished import Unfinished
from predicates.evaluation.view import view
from predicates.model.nodes import Node
from predicates.model.pods import Pod
from predicates.model.sharing import NONE
from predicates.rule import MAX_SCORE, Note, Reason, Refusals, Rule, RuleError, implements
from predicates.simple import EachNode
from predicates.snapshot.arrays import Ints, Mask, Rows, row_array, row_count, row_list
from predicates.snapshot.changes import ROW_LOCAL, Change
from predicates.snapshot.cluster import Snapshot

_OPTIONAL = ("filter", "narrow", "score", "reserve", "unreserve", "changes_at", "topology_key")

FAILED = -1  # In place of the answer for a node on which a simple rule raised.

T = TypeVar("T")


def guarded(kind: type[Rule[Any]], supervisor: Supervisor = UNSUPERVISED, *, strict: bool = False) -> type[Rule[Any]]:
    """A rule that passes the public methods on to the user's, so that none of its other names can clash with ours.

    Unless it is `strict`, a node on which a simple rule raises is passed over.
    """
    absent = {name: getattr(Rule, name) for name in _OPTIONAL if not implements(kind, name)}
    given = {"name": kind.name, "reads": kind.reads, "kind": kind, "supervisor": supervisor, "strict": strict}
    return type(kind.__name__, (Guarded,), given | absent)


class Guarded(Rule[Any]):
    """Raises where the user's rule takes too long, or returns something of the wrong type or length."""

    kind: ClassVar[type[Rule[Any]]]
    supervisor: ClassVar[Supervisor]
    strict: ClassVar[bool]

    def __init__(self, args: Mapping[str, Any] = NONE) -> None:
        super().__init__(args)
        with _never_exiting():
            self._rule = self.kind(args)
        self._unfinished = Unfinished()
        self.raised = Reason(f"node(s) made rule {self.name} fail")
        self.scores_may_fail = isinstance(self._rule.score, EachNode) and not self.strict

    def want(self, pod: Pod, cluster: Snapshot) -> Any:
        want = self._call("want", pod, view(cluster, self.reads))
        try:
            hash(want)
        except TypeError as error:
            raise TypeError(f"a want must be hashable, so use tuples and frozensets ({error})") from error
        return want

    def filter(self, want: Any, cluster: Snapshot, rows: Rows) -> Refusals:
        if isinstance(simple := self._rule.filter, EachNode) and simple.refusal:
            answers = self._ask_each_node("filter", simple, want, cluster, rows)
            return {simple.refusal: answers > 0, self.raised: answers == FAILED}

        def ask(rows: Rows) -> Refusals:
            refusals: object = self._rule.filter(want, view(cluster, self.reads), _own(rows))
            if not isinstance(refusals, Mapping) or not all(isinstance(reason, Reason) for reason in refusals):
                raise TypeError("filter must return a dict from Reason to an array of booleans")
            return {reason: _array("filter", mask, row_count(rows), bool) for reason, mask in refusals.items()}

        def ask_one(row: int) -> list[Reason]:
            return [reason for reason, mask in ask(slice(row, row + 1)).items() if mask[0]]

        if ("filter", want) not in self._unfinished:
            return self._at_once("filter", want, partial(ask, rows))
        masks: dict[Reason, Mask] = defaultdict(lambda: np.zeros(row_count(rows), bool))
        for index, reasons in enumerate(self._row_by_row("filter", want, cluster, rows, ask_one)):
            for reason in reasons:
                masks[reason][index] = True
        return dict(masks)

    def narrow(self, want: Any, cluster: Snapshot, feasible: Rows) -> Any:
        keep = self._call("narrow", want, view(cluster, self.reads), _own(feasible))
        return None if keep is None else _array("narrow", keep, row_count(feasible), bool)

    def score(self, want: Any, cluster: Snapshot, rows: Rows) -> Any:
        if isinstance(simple := self._rule.score, EachNode):
            return self._ask_each_node("score", simple, want, cluster, rows)

        def ask(rows: Rows) -> Ints | None:
            scores = self._rule.score(want, view(cluster, self.reads), _own(rows))
            return None if scores is None else _array("score", scores, row_count(rows), np.int64)

        def ask_one(row: int) -> int:
            return 0 if (scores := ask(slice(row, row + 1))) is None else int(scores[0])

        # A rule that looks beyond one node is promised all the feasible nodes together.
        if ("score", want) not in self._unfinished or self.reads & (Change.ALL_NODES | Change.ALL_PODS):
            return self._at_once("score", want, partial(ask, rows))
        return np.array(self._row_by_row("score", want, cluster, rows, ask_one), np.int64)

    def normalize(self, scores: Ints) -> Any:
        own = np.maximum(scores, 0) if self.scores_may_fail else scores.copy()
        scaled = _array("normalize", self._call("normalize", own), len(scores), np.int64)
        if scaled.min() < 0 or scaled.max() > MAX_SCORE:
            raise ValueError(
                f"scores must end between 0 and {MAX_SCORE}, but run from {scaled.min()} to {scaled.max()}"
            )
        return scaled

    def reserve(self, want: Any, cluster: Snapshot, pod: Pod, row: int) -> Any:
        note = self._call("reserve", want, view(cluster, self.reads), pod, row)
        return _checked("reserve", note, _is_note, "a Note of strings")

    def unreserve(self, want: Any, cluster: Snapshot, pod: Pod) -> None:
        self._call("unreserve", want, view(cluster, self.reads), pod)

    def changes_at(self, want: Any) -> Any:
        return _checked("changes_at", self._call("changes_at", want), _is_time, "a time")

    def detail(self, want: Any, cluster: Snapshot, row: int) -> Any:
        if error := self._raised("filter", want, cluster.nodes[row]):
            return f"{type(error).__name__}: {error}"
        return _checked("detail", self._call("detail", want, view(cluster, self.reads), row), _is_text, "a string")

    def topology_key(self, want: Any) -> Any:
        return _checked("topology_key", self._call("topology_key", want), _is_text, "a string")

    def error_on(self, method: str, want: Any, node: Node) -> RuleError:
        """For a node that was passed over. The rule is asked again, which spares keeping an error for every node."""
        error = RuleError(self, self._raised(method, want, node) or RuntimeError("it raised only the first time"))
        error.args = (f"{error} (on node {node.name})",)
        return error

    def _raised(self, method: str, want: Any, node: Node) -> Exception | None:
        if isinstance(simple := getattr(self._rule, method), EachNode):
            try:
                self._supervised(method, partial(simple.answer, want, node))
            except Exception as error:
                return error
        return None

    def _supervised(self, method: str, work: Callable[[], T]) -> T:
        with _never_exiting():
            return self.supervisor.call(self.name, method, work)

    def _call(self, method: str, *args: object) -> Any:
        return self._supervised(method, partial(getattr(self._rule, method), *args))

    def _at_once(self, method: str, want: Any, ask: Callable[[], T]) -> T:
        try:
            return self._supervised(method, ask)
        except OutOfTime:
            self._unfinished.keep((method, want), {})  # The next attempt goes row by row.
            raise

    def _ask_each_node(self, method: str, simple: EachNode, want: Any, cluster: Snapshot, rows: Rows) -> Ints:
        failures: list[tuple[str, Exception]] = []

        def ask_one(row: int) -> int:
            try:
                return simple.answer(want, cluster.nodes[row])
            except Exception as error:
                if self.strict:
                    raise
                failures.append((cluster.nodes[row].name, error))
                return FAILED

        answers = self._row_by_row(method, want, cluster, rows, ask_one)
        for name, error in failures:
            self.supervisor.passed_over(self.name, name, error)
        return np.array(answers, np.int64)

    def _row_by_row(self, method: str, want: Any, cluster: Snapshot, rows: Rows, ask: Callable[[int], T]) -> list[T]:
        """Each row's answer. If time runs out, those that were given are kept for the next attempt."""
        supervisor, versions = self.supervisor, cluster.versions
        if row_count(rows) == 1:  # It may be a what-if, which no version tells of.
            return [self._supervised(method, partial(ask, row_list(rows)[0]))]
        answers = self._unfinished.take((method, want))
        wider, reads_pods = versions.of(int(self.reads) & ~ROW_LOCAL), bool(self.reads & Change.NODE_PODS)
        states = {row: (wider, versions.of_row(row) if reads_pods else cluster.nodes[row]) for row in row_list(rows)}
        missing = [row for row, state in states.items() if row not in answers or answers[row][0] != state]
        known = len(answers)

        def ask_the_rest() -> None:
            for row in missing:
                answer = ask(row)
                if supervisor.expired:
                    return
                answers[row] = (states[row], answer)

        try:
            self._supervised(method, ask_the_rest)
        except OutOfTime as error:
            self._unfinished.keep((method, want), answers)
            error.args = (f"{error}, with {len(answers)} of {len(states)} nodes answered",)
            if 0 < known < len(answers):
                error.got_further = True
                supervisor.got_further(self.name, method)
            raise
        return [answers[row][1] for row in states]


@contextmanager
def _never_exiting() -> Iterator[None]:
    """`sys.exit()` or a cancellation in a rule is no Exception, and so would end the scheduler."""
    try:
        yield
    except (Exception, KeyboardInterrupt):
        raise
    except BaseException as error:
        raise RuntimeError(f"it raised {error!r}") from error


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
