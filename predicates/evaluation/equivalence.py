"""The equivalence cache: what was worked out for one pod serves its siblings.

A class is found by the controller's UID and the set of claim UIDs, and confirmed by a fingerprint, because one
owner's pods can differ. It remembers each rule's want. A want leads to a `Result`, which classes share.
"""

from collections import deque
from collections.abc import Hashable
from functools import lru_cache

from predicates.evaluation.results import NEVER, Result, Stage
from predicates.model.pods import Pod
from predicates.model.sharing import Labels
from predicates.rule import Reason, RuleError
from predicates.snapshot.changes import OBJECTS
from predicates.snapshot.cluster import Snapshot

DEFAULT_MAX_BYTES = 64 * 2**20  # Pods that all differ would otherwise grow the cache without end.

_ENTRY_BYTES = 600  # A class or a result without its arrays, roughly.
_GRACE_PERIOD = 4


_Extracted = Result | Reason | None


class Wants:
    """A class's results, listed by the step that asks for them."""

    __slots__ = ("filters", "narrowers", "rejection", "reservers", "results", "scorers", "slow", "uses")

    def __init__(self, stages: tuple[Stage, ...], extracted: list[_Extracted]) -> None:
        self.results: list[Result] = []
        self.filters: list[Result] = []
        self.narrowers: list[Result] = []
        self.scorers: list[Result] = []
        self.reservers: list[Result] = []
        self.slow: list[Result] = []
        self.rejection: tuple[Stage, Reason] | None = None  # A refusal of the whole pod.
        replacing = None
        for stage, outcome in zip(stages, extracted, strict=True):
            if outcome is None:
                continue
            if isinstance(outcome, Reason):
                self.rejection = self.rejection or ((stage, outcome) if stage.rejects else None)
                continue
            self.results.append(outcome)
            if stage.refuses:
                self.filters.append(outcome)
            if stage.narrows:
                self.narrowers.append(outcome)
            if stage.weight:
                self.scorers.append(outcome)
                if stage.replaces:
                    replacing = outcome
            if stage.reserves:
                self.reservers.append(outcome)
            if stage.works_ahead:
                self.slow.append(outcome)
        if len(self.narrowers) > 1:  # Or another rule might leave only the nodes that are to be passed over.
            self.narrowers.sort(key=lambda result: not result.stage.scores_may_fail)
        if replacing:
            self._replace_scores(replacing)
        self.uses = 0

    def _replace_scores(self, by: Result) -> None:
        """Drop the scores that this one stands in for, and put it last, after the one whose ties it breaks."""
        names = by.stage.rule.replaces(by.want)
        kept = [each for each in self.scorers if each.stage.rule.name not in names or each.stage.rule.args]
        self.scorers = sorted(kept, key=lambda result: result is by)


class _Class:
    __slots__ = ("extracted", "extracted_at", "labels", "wants")

    def __init__(self, stages: int) -> None:
        self.extracted: list[_Extracted] = [None] * stages  # None where the rule does not apply.
        self.wants: Wants | None = None  # None once an outcome has changed.
        self.labels: Labels | None = None
        self.extracted_at = NEVER


def class_key(pod: Pod, cluster: Snapshot) -> tuple[Hashable, ...]:
    """Owner and claim UIDs, then the fingerprint. Labels are left out, since some are unique to each pod."""
    claims = [cluster.storage.claims.get(use.name, pod.namespace) for use in pod.claims]
    claim_uids = frozenset([claim.uid for claim in claims if claim]) if claims else None
    return pod.owner and pod.owner.uid, claim_uids, pod.namespace, pod.template, pod.claims


@lru_cache(maxsize=64)
def _seeing_more(stages: tuple[Stage, ...]) -> list[tuple[int, Stage]]:
    """The stages whose want may differ between the pods of a class."""
    return [(index, stage) for index, stage in enumerate(stages) if stage.sees_labels]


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
        entries = len(self._classes) + len(self._results)
        return entries * _ENTRY_BYTES + sum(result.nbytes for result in self._results.values())

    def wants(self, stages: tuple[Stage, ...], key: Hashable, pod: Pod, cluster: Snapshot) -> Wants:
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
        wants = found.wants = found.wants or Wants(stages, found.extracted)
        wants.uses += 1
        if wants.uses <= 2:  # Later uses change nothing, and every tidying starts the classes afresh.
            self._note_use(wants.results, len(cluster.nodes))
        return wants

    def _extract(self, found: _Class, stages: tuple[Stage, ...], pod: Pod, cluster: Snapshot) -> None:
        versions, since, extracted = cluster.versions, found.extracted_at, found.extracted
        other_labels, objects_changed = found.labels is not pod.labels, versions.of(OBJECTS) > since
        found.labels = None  # Should a rule raise, the wants belong to no one set of labels.
        for index, stage in enumerate(stages) if objects_changed else _seeing_more(stages):
            if (
                stage.sees_pod
                or (other_labels and stage.sees_labels)
                or (stage.sees_pod_if_any and extracted[index] is not None)
                or (objects_changed and versions.of(stage.reads & OBJECTS) > since)
            ):
                old = extracted[index]
                try:
                    want = stage.rule.want(pod, cluster)
                    if want is None or isinstance(want, Reason):
                        new: _Extracted = want
                    else:
                        new = old if isinstance(old, Result) and old.want == want else self._result(stage, want)
                except Exception as error:
                    raise RuleError(stage.rule, error) from error
                if new is not old:
                    extracted[index], found.wants = new, None
        found.labels, found.extracted_at = pod.labels, versions.now

    def _note_use(self, results: list[Result], nodes: int) -> None:
        tick = self.hits + self.misses
        for result in results:
            result.used_at = tick
            result.uses += 1
            if result.uses <= 2:  # It is about to get arrays, or to get them back after its grace period.
                self._growth += _ENTRY_BYTES + 12 * nodes * (result.uses == 2 or not result.stage.reads_pods)

    def _result(self, stage: Stage, want: Hashable) -> Result:
        if not self.enabled:
            return Result(stage, want)
        if (result := self._results.get((stage, want))) is None:
            result = self._results[stage, want] = Result(stage, want)
            if stage.reads_pods:
                self._start_grace_period(result)
        return result

    def _start_grace_period(self, result: Result) -> None:
        """Free the arrays of a want that did not come again soon, so that pods which all differ stay cheap."""
        self._newcomers.append(result)
        if len(self._newcomers) > _GRACE_PERIOD and (oldest := self._newcomers.popleft()).uses <= 1:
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
            room -= _ENTRY_BYTES + result.nbytes
            if room < 0:
                del self._results[key]
        self._classes.clear()  # They hold on to results, and cost little to rebuild.
