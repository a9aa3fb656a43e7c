"""A pipeline that remembers how it came to choose each node. An engine that keeps no record has the plain one."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping
from random import Random

import numpy as np
from attrs import frozen

from predicates.evaluation.equivalence import EquivalenceCache
from predicates.evaluation.pipeline import Pipeline, Verdict
from predicates.evaluation.results import Stage
from predicates.model.pods import Pod
from predicates.rule import Note
from predicates.snapshot.arrays import Ints, Rows, row_array, row_count
from predicates.snapshot.cluster import Snapshot

ADDED = "Extenders"

_RUNNERS_UP = 3
_MAX_KEPT = 40_000  # Trials rank pods that may never be placed.


@frozen
class Ranking:
    # Weighted, by node and rule: the chosen node, and then the best of the rest. A lone candidate is not scored.
    scores: Mapping[str, Mapping[str, int]]
    candidates: int
    ties: int  # How many of them had the highest score.
    passed_over: Mapping[str, int]  # Nodes that fit but were no candidates, by the rule that preferred others.
    refusals: Mapping[str, int]  # Nodes by reason.


class Rankings:
    def __init__(self) -> None:
        self._by_pod: OrderedDict[str, dict[str, Ranking]] = OrderedDict()
        self._kept = 0
        self._old: set[str] = set()

    def drop_unused(self) -> None:
        """Forget what was here at the last call. It is of trials whose pods were never placed."""
        for uid in self._old & self._by_pod.keys():
            self._kept -= len(self._by_pod.pop(uid))
        self._old = set(self._by_pod)

    def pipeline(self, stages: Iterable[Stage], cache: EquivalenceCache) -> Pipeline:
        return _RankingPipeline(stages, cache, self)

    def take(self, pod: Pod, node_name: str = "") -> Ranking | None:
        """The latest ranking that chose this node. A gang's trials may have made others, which are forgotten."""
        by_node = self._by_pod.pop(pod.uid, {})
        self._kept -= len(by_node)
        return by_node.get(node_name)

    def put(self, pod: Pod, node_name: str, ranking: Ranking) -> None:
        by_node = self._by_pod.setdefault(pod.uid, {})
        self._kept += node_name not in by_node
        by_node[node_name] = ranking
        self._old.discard(pod.uid)
        self._by_pod.move_to_end(pod.uid)
        if self._kept > _MAX_KEPT:
            self._kept -= len(self._by_pod.popitem(last=False)[1])


class _RankingPipeline(Pipeline):
    def __init__(self, stages: Iterable[Stage], cache: EquivalenceCache, rankings: Rankings) -> None:
        super().__init__(stages, cache)
        self._rankings = rankings

    def judge(self, pod: Pod, cluster: Snapshot) -> Verdict:
        return _RankingVerdict(self, pod, cluster, self._rankings)


class _RankingVerdict(Verdict):
    def __init__(self, pipeline: Pipeline, pod: Pod, cluster: Snapshot, rankings: Rankings) -> None:
        super().__init__(pipeline, pod, cluster)
        self._rankings = rankings
        self._passed_over: dict[str, int] = {}
        self._scores: dict[str, Ints] = {}

    def narrow(self, feasible: Rows) -> Rows:
        self._passed_over = {}
        for rule, kept in self.narrowings(feasible):
            self._passed_over[rule], feasible = row_count(feasible) - row_count(kept), kept
        return feasible

    def reserve(self, row: int) -> list[Note]:
        if self.cluster.nominees.node_of(self.pod.uid) == self.cluster.nodes[row].name:
            self._rankings.take(self.pod)  # Its nomination decided. Any ranking is from a trial of long ago.
        return super().reserve(row)

    def scores(self, feasible: Rows, *, deciding_only: bool = False) -> dict[str, Ints]:
        self._scores = super().scores(feasible)  # All of them, so that the totals are those that `explain` shows.
        return self._scores

    def best(self, feasible: Rows, random: Random, added: Ints | None = None) -> int:
        self._scores = {}
        row, rows, nodes = super().best(feasible, random, added), row_array(feasible), self.cluster.nodes
        columns = self._scores if added is None else self._scores | {ADDED: added[rows]}
        totals = sum(columns.values(), np.zeros(len(rows), np.int64))
        places = [int((rows == row).argmax())]
        ties = int(np.count_nonzero(totals == totals[places[0]]))
        for _ in range(min(_RUNNERS_UP, len(rows) - 1)):
            totals[places[-1]] = np.iinfo(np.int64).min
            places.append(int(totals.argmax()))
        scores = {
            nodes[int(rows[at])].name: {rule: int(column[at]) for rule, column in columns.items()} for at in places
        }
        ranking = Ranking(scores, len(rows), ties, self._passed_over, self.diagnose().counts)
        self._rankings.put(self.pod, nodes[row].name, ranking)
        return row
