"""The search for the fewest and smallest moves that give one waiting pod a node."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import ExitStack
from itertools import accumulate, combinations, islice

import numpy as np

from predicates.evaluation.pipeline import Verdict
from predicates.model.pods import Pod
from predicates.model.selectors import Selector, equal_to
from predicates.model.sharing import FrozenMap
from scheduler.core.messages import as_clause
from scheduler.core.planning.bounds import (
    FreeRoom,
    Sums,
    amounts,
    refusals_without,
    requests_fit_somewhere,
    room,
    share_claims,
)
from scheduler.core.rebalance.attempts import Attempt
from scheduler.core.rebalance.measures import size
from scheduler.core.rebalance.plans import Move, Obstacle
from scheduler.core.rebalance.rounds import Round
from scheduler.core.work import MAY_SET_ASIDE, Work

_MAX_COST = 2.0  # How much may be restarted, as a multiple of the waiting pod.
_MAX_MOVES = 16  # From one node.
_MAX_NODES = 100  # The nearest to having room.
_MAX_SETS = 256  # Of one size on one node.
_MAX_PROOFS = 100
_MAX_DOMAINS = 4  # For a gang that must share one. Each costs a whole search.

_NO_ROOM = "moving the pods that may move, and that fit elsewhere, would leave no node with room for it"


class Clearing:
    def __init__(self, round_: Round) -> None:
        self._round, self._parts, self._cluster = round_, round_.parts, round_.parts.state.cluster
        self._freeable = Sums(lambda pod: pod.terminating or self._may_move(pod), self._cluster)
        # These hold for the round. What a repair changes about them is seen in the next.
        self._stays: dict[str, bool] = {}
        self._has_room: dict[FrozenMap[int], bool] = {}
        self._stuck: dict[Hashable, str] = {}

    def domains(self, pods: list[Pod], keys: tuple[str, ...]) -> Work[list[Selector]]:
        """Return the few domains of these labels in which the fewest moves might make room for all the pods."""
        yield from self._freeable.refresh()
        cluster, rows, verdict = self._cluster, self._cluster.nodes.rows, self._parts.judge(pods[-1])
        now = np.minimum(room(verdict, counts_devices=not share_claims(pods)), len(pods))
        later = np.minimum(room(verdict, self._freeable.remaining), len(pods))
        places, moves = Counter[tuple[str | None, ...]](), Counter[tuple[str | None, ...]]()
        costs = self._freeable.of("pods", rows) / np.maximum(later - now, 1)
        for row in sorted(np.flatnonzero(later).tolist(), key=lambda row: costs[row] * (later[row] > now[row])):
            if places[values := tuple(map(cluster.nodes[row].label, keys))] < len(pods):
                places[values] += int(later[row])
                moves[values] += int(costs[row] * (later[row] - now[row]))
        hopeful = [values for values, count in places.items() if count >= len(pods) and None not in values]
        best = sorted(hopeful, key=moves.__getitem__)[:_MAX_DOMAINS]
        return [equal_to(dict(zip(keys, map(str, values), strict=True))) for values in best]

    def clear(self, verdict: Verdict, domain: Selector, moves: list[Move], kept: ExitStack) -> Work[int | Obstacle]:
        """Find the fewest moves that give the pod a node, and return its row, or else the obstacle.

        The moves are added to `moves`, and stay made until `kept` closes.
        """
        pod, diagnosis = verdict.pod, verdict.diagnose()
        if not diagnosis.resolvable().any():
            return Obstacle(f"no move would help: {as_clause(diagnosis.message)}")
        yield from self._freeable.refresh()
        choices = {}
        for name in self._shortlist(pod, domain):
            if (row := self._cluster.nodes.row_of(name)) is not None:
                choices[name] = _MAX_COST * size(pod, row, self._cluster), self._movable(pod, row, moves)
            yield MAY_SET_ASIDE
        why, proofs, is_costly = "", 0, False
        for count in range(_MAX_MOVES + 1):
            found = []
            for name, (limit, others) in choices.items():
                for cost, victims in others.sets_of(count):
                    is_costly |= (is_over := cost > limit + 1e-9)
                    found += [] if is_over else [(cost, name, victims)]
                yield MAY_SET_ASIDE
            for _, name, victims in sorted(found, key=lambda each: each[:2]):
                if not (obstacle := next(filter(None, map(self._stuck.get, map(_kind, victims))), None)):
                    if (proofs := proofs + 1) > _MAX_PROOFS:
                        return Obstacle(why or _NO_ROOM)
                    if isinstance(outcome := (yield from self._prove(pod, name, victims, moves, kept)), int):
                        return outcome
                    obstacle = outcome.why
                    yield MAY_SET_ASIDE
                why = why or (obstacle and f"on {name}, {obstacle}")
        return Obstacle(
            why or (f"the moves would restart over {_MAX_COST:g} times its size" if is_costly else _NO_ROOM)
        )

    def _prove(
        self, pod: Pod, name: str, victims: tuple[Pod, ...], moves: list[Move], kept: ExitStack
    ) -> Work[int | Obstacle]:
        """Try moving these pods off one node for the waiting pod, and return its row if all can go.

        The obstacle's text is empty if their leaving would not give the pod the node.
        """
        cluster, why = self._cluster, ""
        if (row := cluster.nodes.row_of(name)) is None:
            return Obstacle("")
        if not self._parts.preemption.judge(pod).may_move([*(move.pod for move in moves), *victims]):
            return Obstacle("")
        uids, verdict = {each.uid for each in victims}, self._parts.judge(pod)
        leaving = [each for each in cluster.load.pods_on(row) if each.terminating or each.uid in uids]
        with cluster.what_if(row, remove=leaving):
            if verdict.refusal_at(row):
                return Obstacle("")
        for tight in (False, True):
            with Attempt(self._parts) as attempt:
                attempt.let_go([name])
                for victim in victims:
                    if obstacle := (
                        yield from attempt.move(victim, among=self._round.unemptied(), packs=True, tight=tight)
                    ):
                        why = f"{victim.key} {obstacle}"
                        break
                else:
                    if self._parts.judge(pod).refusal_at(row):  # A replacement may bar it from afar.
                        return Obstacle("")
                    moves += attempt.moves
                    attempt.keep_until(kept)
                    return row
                if not attempt.moves:
                    if not moves:
                        self._stuck[_kind(victims[0])] = why
                    break
        return Obstacle(why)

    def _shortlist(self, pod: Pod, domain: Selector) -> list[str]:
        """Return the names of the nodes that moves could give room for the pod, the nearest to having it first."""
        cluster, verdict = self._cluster, self._parts.judge(pod)
        verdict.feasible()
        rows = np.flatnonzero(verdict.diagnose().resolvable())
        distance = np.zeros(len(rows))
        hopeful = (self._freeable.of("pods", rows) > 0) & cluster.nodes.matching(domain, rows)
        for refusals in refusals_without(verdict, self._freeable):
            for mask in refusals.values():
                hopeful &= ~mask[rows]
        for result in verdict.filters:
            if (shortfall := result.stage.rule.shortfall(result.want, cluster, rows)) is not None:
                distance += shortfall
        nearest = rows[hopeful][np.argsort(distance[hopeful], kind="stable")[:_MAX_NODES]]
        return [cluster.nodes[row].name for row in nearest.tolist()]

    def _movable(self, pod: Pod, row: int, moves: list[Move]) -> "_Choices":
        """Return the pods that may be moved off this node for the waiting pod, and what the node lacks."""
        cluster, present = self._cluster, self._cluster.load.pods_on(row)
        lacking = FreeRoom(cluster, row, [each for each in present if each.terminating]).lacking(pod)
        moved = {f"{move.pod.uid}+" for move in moves}
        judge = self._parts.preemption.judge(pod)
        others = [each for each in present if each.uid not in moved and judge.may_move([each])]
        sized = [(size(each, row, cluster), each) for each in others if self._may_move(each)]
        return _Choices(sorted(sized, key=lambda each: (-each[0], each[1].key)), lacking)

    def _may_move(self, pod: Pod) -> bool:
        """Return whether the pod may be moved, and some node has room for its requests."""
        if (stays := self._stays.get(pod.uid)) is None:
            stays = self._stays[pod.uid] = bool(self._round.eligibility.objection(pod))
        if stays or pod.terminating:
            return False
        if pod.requests not in self._has_room:
            self._has_room[pod.requests] = requests_fit_somewhere(pod, self._cluster)
        return self._has_room[pod.requests]


def _kind(pod: Pod) -> Hashable:
    """Return a key that is equal for pods that would have the same result if moved."""
    return pod.owner, pod.template, pod.claims, pod.node_name


class _Choices:
    """The pods that may leave one node, with their sizes, and what the node lacks for the waiting pod."""

    def __init__(self, pods: list[tuple[float, Pod]], lacking: dict[str, int]) -> None:
        self._pods = pods
        self._frees = [([amounts(pod).get(name, 0) for _, pod in pods], need) for name, need in lacking.items()]
        self._fewest = max(
            (bisect_left([0, *accumulate(sorted(frees, reverse=True))], need) for frees, need in self._frees), default=0
        )

    def sets_of(self, count: int) -> Iterator[tuple[float, tuple[Pod, ...]]]:
        """Yield each different set of so many pods that would free what is lacking, with its total size."""
        pods, seen = self._pods, set[Hashable]()
        if not self._fewest <= count <= len(pods):
            return
        # Only so many are looked at, so those that free the most come first.
        order = sorted(range(len(pods)), key=lambda at: -sum([min(1, frees[at] / need) for frees, need in self._frees]))
        for chosen in islice(combinations(order, count), _MAX_SETS):
            if all(sum([frees[at] for at in chosen]) >= need for frees, need in self._frees):
                victims = tuple([pods[at][1] for at in sorted(chosen)])
                if (key := tuple(map(_kind, victims))) not in seen:
                    seen.add(key)
                    yield sum(pods[at][0] for at in chosen), victims
