"""The goal `pending`: a few small pods go elsewhere, so that a waiting pod or gang fits."""

from contextlib import ExitStack
from random import Random
from typing import NamedTuple

from predicates.model.pods import Pod
from predicates.model.selectors import EVERYTHING, Selector
from predicates.rule import RuleError
from scheduler.core.actions import UNSCHEDULABLE
from scheduler.core.messages import as_clause
from scheduler.core.placement import choose, only
from scheduler.core.rebalance.attempts import Attempt
from scheduler.core.rebalance.clearing import Clearing
from scheduler.core.rebalance.eligibility import UNPROVABLE
from scheduler.core.rebalance.plans import PENDING, Move, Obstacle, Repair, Unrepaired
from scheduler.core.rebalance.rounds import Round, placements
from scheduler.core.work import MAY_SET_ASIDE, Work

_MAX_UNIT_MOVES = 256


class _Cleared(NamedTuple):
    moves: list[Move]
    nodes: set[str]  # Those that the moves leave.


class Waiting:
    def __init__(self, round_: Round) -> None:
        self._round, self._parts, self._cluster = round_, round_.parts, round_.parts.state.cluster
        self._clearing = Clearing(round_)

    def repair(self) -> Work[None]:
        """Look for the moves that would start each waiting unit, and report those for which there are none."""
        round_ = self._round
        for alike in round_.waiting.left:
            why = None
            for pods in list(alike.units):
                if round_.is_over:
                    return
                if round_.waiting.waits(pods):
                    subject = (
                        pods[0].key if self._parts.route(pods[0])[1] == pods[0].uid else f"{pods[0].key} and its gang"
                    )
                    try:
                        why = why or (yield from self._repair(pods, subject))
                    except RuleError as error:
                        why = str(error)
                    round_.unrepaired += [Unrepaired(PENDING, subject, "it is waiting", why)] if why else []
                yield MAY_SET_ASIDE

    def _repair(self, pods: list[Pod], subject: str) -> Work[str | None]:
        """Find the moves that start one unit, and add them to the round. Otherwise return why there are none."""
        round_, parts = self._round, self._parts
        with Attempt(parts) as attempt:
            plan = yield from round_.waiting.start(pods, attempt)
            if plan.unproven:
                return f"it {UNPROVABLE.format(plan.unproven)}"
            if plan.refusal is None:
                yield from round_.accept(attempt, Repair(PENDING, subject, "", (), placements(pods, plan)))
                return None
        if plan.refusal.reason != UNSCHEDULABLE:
            return as_clause(plan.refusal.summary)
        found = yield from self._search(pods)
        if not round_.waiting.waits(pods):
            return None
        if isinstance(found, Obstacle):
            return "; ".join(filter(None, (plan.refusal.headline, found.why)))
        for move in found.moves:  # The room that is held there for the unit would send the replacement elsewhere.
            if move.target in found.nodes and any(each.terminating for each in parts.state.pods_on(move.target)):
                return f"{move.pod.key} would have to wait for the pods that are stopping on {move.target}"
        with Attempt(parts) as attempt:
            attempt.let_go(found.nodes)
            for move in found.moves:
                if why := (yield from attempt.move(move.pod, among=only([move.target], self._cluster))):
                    return f"{move.pod.key} {why}"
            if (plan := (yield from round_.waiting.start(pods, attempt))).refusal:
                return as_clause(plan.refusal.summary)
            repair = Repair(PENDING, subject, f"makes room for {subject}", tuple(attempt.moves), placements(pods, plan))
            yield from round_.accept(attempt, repair)
        return None

    def _search(self, pods: list[Pod]) -> Work[_Cleared | Obstacle]:
        """Find the moves that make room for a unit, within one domain if it needs that."""
        gangs, domains = self._parts.gangs, [EVERYTHING]
        needed = sorted(gangs.essential(pods), key=lambda pod: sorted(pod.requests.items())[::-1], reverse=True)
        if keys := gangs.shared_labels(pods[0]):
            domains = yield from self._clearing.domains(needed, keys)
        found: _Cleared | Obstacle = Obstacle(f"no moves would make room for it within one {' and '.join(keys)}")
        for domain in domains:
            if not isinstance(found := (yield from self._search_in(domain, needed)), Obstacle):
                break
        return found

    def _search_in(self, domain: Selector, largest_first: list[Pod]) -> Work[_Cleared | Obstacle]:
        """Clear a node for each member that lacks one."""
        moves, cleared, nodes = list[Move](), set[str](), self._cluster.nodes
        with ExitStack() as scratch:
            for pod in largest_first:
                verdict = self._parts.judge(pod)
                yield from verdict.work_ahead()
                if (row := choose(verdict, Random(0), nodes.matching(domain, nodes.rows))) is None:
                    if len(moves) >= _MAX_UNIT_MOVES:
                        return Obstacle(f"it would take over {_MAX_UNIT_MOVES} moves")
                    if isinstance(
                        found := (yield from self._clearing.clear(verdict, domain, moves, scratch)), Obstacle
                    ):
                        return found
                    row = found
                    cleared.add(nodes[row].name)
                scratch.enter_context(self._parts.trial()).place(self._parts.judge(pod), row)
                yield MAY_SET_ASIDE
        return _Cleared(moves, cleared) if cleared else Obstacle("no move would help")
