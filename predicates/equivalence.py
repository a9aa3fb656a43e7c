"""The equivalence cache: what was worked out for one pod serves its siblings.

A class is found by the controller's UID and the set of claim UIDs, and confirmed by a fingerprint, because one
owner's pods can differ. It remembers each rule's want. A want leads to a `Result`, which classes share, and which
recomputes only the rows that changed, or everything once something wider that its rule reads has changed.
"""

from collections import deque
from collections.abc import Hashable
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from predicates.model.pods import Pod
from predicates.model.sharing import Labels
from predicates.rule import Reason, Refusals, Rule, RuleError, Sees
from predicates.snapshot.arrays import Ints, Mask, Rows, row_count
from predicates.snapshot.changes import OBJECTS, ROW_LOCAL, Change
from predicates.snapshot.cluster import Snapshot

DEFAULT_MAX_BYTES = 64 * 2**20

_ENTRY_BYTES = 600  # A class or a result without its arrays, roughly.
_PROBATION = 4
_NEVER = -1


class Stage:
    """A rule in a profile, with what the hot path asks about it worked out in advance."""

    def __init__(self, rule: Rule[Any], *, filters: bool, weight: int) -> None:
        self.rule = rule
        self.filters = filters
        self.weight = weight
        self.sees_labels, self.sees_pod = rule.sees is not Sees.TEMPLATE, rule.sees is Sees.POD
        self.reads = int(rule.reads | Change.NODE)  # Any rule is asked again about a new node.
        self.reads_beyond_row = self.reads & ~ROW_LOCAL
        self.reads_pods = bool(rule.reads & (Change.NODE_PODS | Change.ALL_PODS))
        self.spans_nodes = bool(rule.reads & (Change.ALL_NODES | Change.ALL_PODS))


class Result:
    """One rule's verdicts and raw scores for one want, over the whole cluster."""

    __slots__ = (
        "_filtered_at",
        "_scored_at",
        "_scores",
        "flat",
        "refusals",
        "refused",
        "stage",
        "used_at",
        "uses",
        "want",
    )

    def __init__(self, stage: Stage, want: Hashable) -> None:
        self.stage = stage
        self.want = want
        self.uses = self.used_at = 0
        self.clear()

    def clear(self) -> None:
        self.refusals: dict[Reason, Mask] = {}
        self.refused: Mask | None = None
        self._scores: Ints | None = None
        self.flat = False  # Every node is known to have the same score.
        self._filtered_at = self._scored_at = _NEVER

    @property
    def nbytes(self) -> int:
        masks = 0 if self.refused is None else self.refused.nbytes * (len(self.refusals) + 1)
        return _ENTRY_BYTES + masks + (0 if self._scores is None else self._scores.nbytes)

    def refresh_filter(self, cluster: Snapshot) -> None:
        rows = self._stale_rows(self._filtered_at, cluster)
        if rows is None:
            return
        fresh: Refusals = self.stage.rule.filter(self.want, cluster, rows) if row_count(rows) else {}
        if fresh or self.refusals:
            if rows is cluster.nodes.rows:
                self.refusals = {reason: mask for reason, mask in fresh.items() if np.count_nonzero(mask)}
            else:
                self._patch(fresh, rows, len(cluster.nodes))
            self.refused = reduce(or_, self.refusals.values()) if self.refusals else None
        self._filtered_at = cluster.versions.now

    def scores(self, cluster: Snapshot) -> Ints | None:
        """Raw scores by row, for a rule that judges each node by itself."""
        rows = self._stale_rows(self._scored_at, cluster)
        if rows is not None:
            size = len(cluster.nodes)
            fresh = self.stage.rule.score(self.want, cluster, rows) if row_count(rows) else None
            if rows is cluster.nodes.rows:
                self._scores = fresh
            elif fresh is not None or self._scores is not None:
                self._scores = _sized(self._scores, size, np.int64)
                self._scores[rows] = 0 if fresh is None else fresh
            if self._scores is not None and not self.stage.reads_pods:  # Not worth asking after every placement.
                self.flat = bool(size and self._scores.min() == self._scores.max())
            self._scored_at = cluster.versions.now
        return self._scores

    def _stale_rows(self, since: int, cluster: Snapshot) -> Rows | None:
        versions, reads = cluster.versions, self.stage.reads
        if versions.of(reads) <= since:
            return None
        if versions.of(self.stage.reads_beyond_row) > since:
            return cluster.nodes.rows
        return versions.rows_since(since, reads, len(cluster.nodes))

    def _patch(self, fresh: Refusals, rows: Rows, size: int) -> None:
        for reason, mask in fresh.items():
            if reason not in self.refusals and np.count_nonzero(mask):
                self.refusals[reason] = np.zeros(size, bool)
        for reason, mask in self.refusals.items():
            patched = self.refusals[reason] = _sized(mask, size, np.bool_)
            patched[rows] = fresh.get(reason, False)


def _sized(array: np.ndarray[Any, Any] | None, size: int, dtype: type) -> np.ndarray[Any, Any]:
    """An array of our own, to patch in place: a rule may have returned a view of a column."""
    if array is not None and len(array) == size and array.base is None:
        return array
    resized: np.ndarray[Any, Any] = np.zeros(size, dtype)
    if array is not None:
        resized[: len(array)] = array[:size]
    return resized


Outcome = Result | Reason | None


class _Class:
    __slots__ = ("extracted_at", "labels", "outcomes")

    def __init__(self, stages: int) -> None:
        self.outcomes: list[Outcome] = [None] * stages
        self.labels: Labels | None = None
        self.extracted_at = _NEVER


def class_key(pod: Pod, cluster: Snapshot) -> tuple[Hashable, ...]:
    """Owner and claim UIDs, then the fingerprint. Labels are left out, since some are unique to each pod."""
    claims = [cluster.storage.claims.get(use.name, pod.namespace) for use in pod.claims]
    claim_uids = frozenset([claim.uid for claim in claims if claim]) if claims else None
    return pod.owner and pod.owner.uid, claim_uids, pod.namespace, pod.template, pod.claims


class EquivalenceCache:
    """Serves one snapshot. When disabled it runs the same code, and every lookup misses."""

    def __init__(self, *, enabled: bool = True, max_bytes: int = DEFAULT_MAX_BYTES) -> None:
        self.enabled = enabled
        self.hits = self.misses = 0
        self._max_bytes = max_bytes
        self._classes: dict[Hashable, _Class] = {}
        self._results: dict[tuple[Stage, Hashable], Result] = {}
        self._newcomers: deque[Result] = deque()
        self._tidied_at = 0
        self._growth = 0  # An estimate of the bytes added since they were last counted.

    @property
    def nbytes(self) -> int:
        return len(self._classes) * _ENTRY_BYTES + sum(result.nbytes for result in self._results.values())

    def outcomes(self, stages: tuple[Stage, ...], key: Hashable, pod: Pod, cluster: Snapshot) -> list[Outcome]:
        """For each stage: its result, a refusal of the whole pod, or None where the rule does not apply."""
        if self._growth > self._max_bytes // 4:
            self._trim()
        found = self._classes.get((stages, key))
        if found:
            self.hits += 1
        else:
            self.misses += 1
            found = _Class(len(stages))
            if self.enabled:
                self._classes[stages, key] = found
                self._growth += _ENTRY_BYTES
        self._extract(found, stages, pod, cluster)
        return found.outcomes

    def _extract(self, found: _Class, stages: tuple[Stage, ...], pod: Pod, cluster: Snapshot) -> None:
        versions, since, outcomes = cluster.versions, found.extracted_at, found.outcomes
        other_labels, objects_changed = found.labels is not pod.labels, versions.of(OBJECTS) > since
        found.labels = None  # Should a rule raise, the wants belong to no one set of labels.
        tick = self.hits + self.misses
        for index, stage in enumerate(stages):
            outcome = outcomes[index]
            if (
                stage.sees_pod
                or (other_labels and stage.sees_labels)
                or (objects_changed and versions.of(stage.reads & OBJECTS) > since)
            ):
                try:
                    want = stage.rule.want(pod, cluster)
                    if want is None or isinstance(want, Reason):
                        outcome = want
                    elif not (isinstance(outcome, Result) and outcome.want == want):
                        outcome = self._result(stage, want)
                except Exception as error:
                    raise RuleError(stage.rule, error) from error
                outcomes[index] = outcome
            if isinstance(outcome, Result):
                outcome.used_at = tick
                outcome.uses += 1
                if outcome.uses <= 2:  # It is about to get arrays, or to get them back after probation.
                    self._growth += _ENTRY_BYTES + 12 * len(cluster.nodes) * (outcome.uses == 2 or not stage.reads_pods)
        found.labels, found.extracted_at = pod.labels, versions.now

    def _result(self, stage: Stage, want: Hashable) -> Result:
        new = Result(stage, want)
        if not self.enabled:
            return new
        result = self._results.setdefault((stage, want), new)
        if result is new and stage.reads_pods:
            self._put_on_probation(result)
        return result

    def _put_on_probation(self, result: Result) -> None:
        """Free the arrays of a want that did not come again soon, so that pods which all differ stay cheap."""
        self._newcomers.append(result)
        if len(self._newcomers) > _PROBATION and (oldest := self._newcomers.popleft()).uses <= 1:
            oldest.clear()

    def drop_unused(self) -> None:
        """Forget the results that nothing has used since the last call."""
        self._results = {key: result for key, result in self._results.items() if result.used_at > self._tidied_at}
        self._classes.clear()
        self._tidied_at = self.hits + self.misses

    def _trim(self) -> None:
        self._growth = 0
        if self.nbytes <= self._max_bytes * 3 // 4:
            return
        room = self._max_bytes // 2
        for key, result in sorted(self._results.items(), key=lambda item: -item[1].used_at):
            room -= result.nbytes
            if room < 0:
                del self._results[key]
        self._classes.clear()  # They hold on to results, and cost little to rebuild.
