"""Where a queue has quotas for different nodes, choose the one under which a unit is tried, and keep it to its nodes.

Free room comes before evictions, and each is looked for first where the unit is guaranteed.
"""

from collections.abc import Callable
from weakref import WeakKeyDictionary

import numpy as np

from predicates.evaluation.results import Stage
from predicates.model.pods import Pod
from predicates.rule import Reason, Refusals, Rule
from predicates.snapshot.arrays import Mask, Rows, row_count
from predicates.snapshot.cluster import Snapshot
from scheduler.core.actions import Decision
from scheduler.core.feature import ASK_AGAIN_SECONDS, Decider, Denial, Feature
from scheduler.core.parts import Parts
from scheduler.core.queue.units import Unit
from scheduler.core.quotas.admission import USE_CHANGED, Limits
from scheduler.core.quotas.charges import NodeSet
from scheduler.core.quotas.ledger import Ledger
from scheduler.core.quotas.requests import Requests
from scheduler.core.quotas.teams import Team
from scheduler.core.work import T, Work, in_one_go

_Allowed = tuple[NodeSet, ...]
_ANY_WITH_ROOM: _Allowed = ()  # It is worked out afresh, since an attempt may be set aside.


class QueueNodes(Rule[_Allowed]):
    REFUSAL = Reason("node(s) were under another quota of the queue, whose max or nodes leave too little room")

    def __init__(self, allowed: Callable[[Pod], _Allowed | None]) -> None:
        super().__init__()
        self._allowed = allowed

    def want(self, pod: Pod, cluster: Snapshot) -> _Allowed | None:
        """Return the sets of nodes to which the pod is kept, or None if it may go anywhere."""
        return self._allowed(pod)

    def filter(self, want: _Allowed, cluster: Snapshot, rows: Rows) -> Refusals:
        """Refuse the nodes that are in none of the sets."""
        refused = np.ones(row_count(rows), bool)
        for each in want:
            refused &= ~each.mask(cluster.nodes, rows)
        return {self.REFUSAL: refused}


class Selectors(Feature):
    def __init__(self, parts: Parts, ledger: Ledger, requests: Requests, limits: Limits) -> None:
        self._parts, self._queue, self._ledger = parts, parts.state.queue, ledger
        self._requests, self._limits = requests, limits
        self.stage = Stage(QueueNodes(self._allowed), filters=True, weight=0)
        self._kept_to: dict[str, _Allowed | None] = {}  # By UID, while a pod is being tried under one quota.
        self._in_vain = WeakKeyDictionary[Unit, set[Team]]()  # Where a plan had room, and an extender said no.

    def choose_nodes(self, pods: list[Pod], decider: Decider, work: Work[T], unit: Unit | None) -> Work[T]:
        """Run the work under the quota that suits the unit best, if it has a choice."""
        self._ledger.refresh()
        queue = self._ledger.queues.of(pods[0].namespace)
        return work if len(queue.teams) == 1 or queue.shape.problem else self._choosing(pods, decider, work, unit)

    def nodes_like(self, pod: Pod) -> Mask | None:
        """Keep a pod that is moved under the same quota."""
        self._ledger.refresh()
        charged, nodes = self._ledger.charged_pods.get(pod.uid), self._parts.state.cluster.nodes
        return charged.team.nodes.mask(nodes, nodes.rows) if charged and charged.held else None

    def _choosing(self, pods: list[Pod], decider: Decider, work: Work[T], unit: Unit | None) -> Work[T]:
        """Choose a quota, and run the work under it."""
        if unit:  # A gang's attempt takes in the extras that have been waiting alone.
            pods = self._parts.gangs.unit_of(pods[0])
        teams = self._requests.options(self._parts.gangs.essential(pods) if len(pods) > 1 else pods)
        if not (teams or any(pod.device_claims for pod in pods)):  # A claim may yet come, and be charged.
            return (yield from work)
        teams = teams if len(teams) > 1 else []  # With no choice, nothing need be tried twice.
        if teams and self._keeps_its_quota(pods[0]):
            teams = teams[:1]
        if unit:
            unit.denied_for, unit.admitted = None, 0  # For the engine to go on, should this be set aside.
            teams = (
                [team for team in teams if team not in self._in_vain[unit]]
                if unit in self._in_vain and len(teams) > 1
                else teams
            )
        chosen, kept_to, uids = self._requests.chosen, self._kept_to, [pod.uid for pod in pods]
        # A dry run may begin inside an attempt, so the earlier choice must come back.
        before = [(uid, chosen[uid], kept_to[uid]) for uid in uids if uid in chosen]
        try:
            # Only its extender knows which nodes are free for such a pod, so that is first asked about them all.
            asks_first = bool(unit and teams and unit not in self._in_vain and self._is_managed_alone(pods))
            if not (found := None if asks_first else (yield from self._choose(pods, decider, teams))):
                self._fall_back(pods)
            result = yield from work
        finally:
            self._forget(pods)
            for uid, team, allowed in before:
                chosen[uid], kept_to[uid] = team, allowed
        if unit and unit.group and isinstance(result, Decision):
            self._failed(unit, found, asked_first=asks_first)
        return result

    def _choose(self, pods: list[Pod], decider: Decider, teams: list[Team]) -> Work[Team | None]:
        """Put the unit under the first of these teams that has free room for it, or else the first with victims."""
        for team in teams:
            self._put_under(pods, team)
            if not isinstance(admitted := self._parts.admit(pods), Denial) and (yield from decider.fits(admitted)):
                return team
        for team in teams:
            self._put_under(pods, team)
            if not isinstance(admitted := self._parts.admit(pods), Denial):
                may_wait = self._is_nominated(pods) or any(map(self._parts.preemption.is_possible, admitted))
                if may_wait and (yield from decider.plan(admitted)).nodes:
                    return team
            elif admitted.keeps_room or (
                admitted.remedy and (yield from in_one_go(admitted.remedy(decider.plan))).nodes
            ):
                return team
        return None

    def _fall_back(self, pods: list[Pod]) -> None:
        """Put a unit that can start nowhere where it learns why: a lone pod under every quota with room for it."""
        self._forget(pods)
        requests = (self._requests.under(pods, team) for team in self._requests.options(pods))
        if len(pods) == 1 and sum(map(self._limits.has_room, requests)) > 1:
            stranger = Team(self._ledger.queues.of(pods[0].namespace).name)  # It has none of their rights.
            self._requests.chosen[pods[0].uid], self._kept_to[pods[0].uid] = stranger, _ANY_WITH_ROOM
        else:
            self._put_under(pods, self._requests.starting(pods[0])[1].team)

    def _failed(self, unit: Unit, chosen: Team | None, *, asked_first: bool) -> None:
        """Have a unit that waits checked when a quota has room again, or tried at once under the next."""
        assert unit.group
        if (chosen or asked_first) and not self._is_nominated(unit.pods) and self._parts.extender_of(unit.first.pod):
            self._in_vain.setdefault(unit, set()).update([chosen] if chosen else [])
            self._queue.hasten(unit, self._queue.backoff_end(unit))
        elif not chosen and self._in_vain.pop(unit, set()) and self._parts.gangs.gang_of(unit.first.pod):
            self._queue.hasten(unit, self._parts.state.cluster.now + ASK_AGAIN_SECONDS)
        if unit.group.ticket:
            unit.group.reads |= USE_CHANGED
        else:
            self._queue.settle(unit.group, USE_CHANGED)

    def _keeps_its_quota(self, pod: Pod) -> bool:
        """Return whether this is a nominee that an extender manages, which may refuse what looks free elsewhere."""
        charged = self._ledger.charged_pods.get(pod.uid)
        return bool(charged and charged.held and self._parts.extender_of(pod))

    def _is_managed_alone(self, pods: list[Pod]) -> bool:
        """Return whether this is a lone pod that an extender manages, and for which no room is held."""
        return len(pods) == 1 and bool(self._parts.extender_of(pods[0])) and not self._is_nominated(pods)

    def _is_nominated(self, pods: list[Pod]) -> bool:
        """Return whether room is held for any of these pods."""
        return any(self._parts.state.cluster.nominees.node_of(pod.uid) for pod in pods)

    def _put_under(self, pods: list[Pod], team: Team) -> None:
        """Have the pods tried under this team from now on, and only on its nodes."""
        request = self._requests.under(pods, team)
        for part in (request, *request.others):
            for pod in part.pods:
                is_governed = bool(self._ledger.prices.needs(pod))
                self._requests.chosen[pod.uid], self._kept_to[pod.uid] = (
                    team,
                    (part.team.nodes,) if is_governed else None,
                )

    def _forget(self, pods: list[Pod]) -> None:
        """Take back the choice for these pods."""
        for pod in pods:
            self._requests.chosen.pop(pod.uid, None)
            self._kept_to.pop(pod.uid, None)

    def _allowed(self, pod: Pod) -> _Allowed | None:
        """Return the nodes of the quota under which the pod is being tried, or else of all that have room for it."""
        if (allowed := self._kept_to.get(pod.uid, _ANY_WITH_ROOM)) is None:  # It needed nothing that is governed.
            return (self._requests.chosen[pod.uid].nodes,) if self._ledger.prices.needs(pod) else None
        if allowed:
            return allowed
        self._ledger.refresh()
        teams = self._ledger.queues.of(pod.namespace).teams
        if len(teams) == 1 or not (pod.uid in self._queue.entries or pod.uid in self._kept_to):
            return None
        if pod.uid not in self._kept_to and self._keeps_its_quota(pod):
            return (self._ledger.charged_pods[pod.uid].team.nodes,)
        with_room = [team.nodes for team in teams if self._limits.has_room(self._ledger.request([pod], team))]
        return tuple(with_room) if len(with_room) < len(teams) else None
