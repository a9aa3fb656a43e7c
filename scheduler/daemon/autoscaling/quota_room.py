"""Where a queue has quotas for different nodes, choose those under which each unit's placeholders may ask.

An autoscaler may serve every placeholder from one node group. So the units that may ask under a quota must fit its
`max` together. Each first gets the quota that suits it best, and a lone pod then gets any other that has room left.
"""

from collections import defaultdict
from functools import partial

from predicates.model.pods import Pod
from scheduler.core.actions import UNSCHEDULABLE
from scheduler.core.parts import Parts
from scheduler.core.quotas.admission import Limits
from scheduler.core.quotas.charges import Amounts, Charge, NodeSet, Tally, add
from scheduler.core.quotas.ledger import Ledger
from scheduler.core.quotas.requests import Requests, over_max
from scheduler.core.quotas.teams import Request, Team
from scheduler.core.work import MAY_SET_ASIDE, Work


class QuotaRoom:
    """It serves for one pass over the waiting units."""

    def __init__(self, parts: Parts, ledger: Ledger, limits: Limits) -> None:
        self._parts, self._ledger, self._limits, self._requests = parts, ledger, limits, Requests(parts, ledger)
        self._asked = defaultdict[Team, Tally](Tally)
        self._counted = defaultdict[str, set[Team]](set)  # By the UID of a unit's first pod.
        self._teams: dict[str, list[Team]] = {}  # Likewise.

    def has_choice(self, pod: Pod) -> bool:
        """Return whether the pod needs what is governed, and its `nodeSelector` leaves open under which quota."""
        self._ledger.refresh()
        teams, own = self._ledger.queues.of(pod.namespace).teams, pod.template.node_preference.selector
        named = (team.nodes.selector.requirements for team in teams)
        is_settled = len(teams) == 1 or any(each and each <= own.requirements for each in named)
        return not is_settled and bool(self._ledger.prices.needs(pod))

    def count_others(self, stood_for: set[str]) -> Work[None]:
        """Count the units that ask for themselves, which have none of these UIDs."""
        for unit in list(self._parts.state.queue.units.values()):
            if unit.pods and stood_for.isdisjoint(unit.entries):
                pod = unit.first.pod
                if pod.unscheduled and pod.unscheduled[0] == UNSCHEDULABLE:
                    self._ledger.refresh()
                    self._count(pod.uid, self._requests.starting(pod)[1])
                yield MAY_SET_ASIDE

    def admit(self, pods: list[Pod], preferred: str = "") -> None:
        """Find the teams that have room for a unit, and count it under the one of this name, or else the best.

        If those before it have left none that suits it, it asks as it would alone, since they may never start.
        """
        if any(map(self.has_choice, pods)):
            options = self._requests.options(pods)
            teams = dict.fromkeys((*options, *self._ledger.queues.of(pods[0].namespace).teams))
            found = [team for team in teams if self._has_room(pods, team)]
            if any(team in options for team in found):
                self._teams[pods[0].uid] = found
                first = next((team for team in found if str(team) == preferred), found[0])
                self._count(pods[0].uid, self._requests.under(pods, first))

    def widen(self, pod: Pod) -> list[NodeSet]:
        """Count a lone pod under every team that still has room for it, and return their nodes."""
        self._ledger.refresh()
        found = []
        for team in self.teams([pod]):
            if self._has_room([pod], team):
                self._count(pod.uid, self._requests.under([pod], team))
                found.append(team.nodes)
        return sorted(found, key=lambda each: str(each.selector))  # A placeholder is named by its content.

    def teams(self, pods: list[Pod]) -> list[Team]:
        """Return the teams that had room for a unit, best first, or none if it has no choice."""
        return self._teams.get(pods[0].uid, [])

    def suited(self, pods: list[Pod]) -> list[Team]:
        """Return those of a unit's teams whose nodes are known to suit it, or that have a quota and no node yet."""
        options = self._requests.options(pods) if self.teams(pods) else []
        return [team for team in self.teams(pods) if team in options]

    def nodes_under(self, pods: list[Pod], teams: list[Team]) -> dict[str, list[NodeSet]]:
        """Return, by UID, where each governed member of a gang would go under these teams."""
        found = defaultdict[str, list[NodeSet]](list)
        for request in (self._requests.under(pods, team) for team in sorted(teams, key=str)):
            for part in (request, *request.others):
                for pod in filter(self._requests.possible, part.pods):
                    found[pod.uid].append(part.team.nodes)
        return found

    def _has_room(self, pods: list[Pod], team: Team) -> bool:
        request = self._requests.under(pods, team)
        return self._limits.has_room(request) and not over_max(request, partial(self._amounts_with, pods[0].uid))

    def _amounts_with(self, uid: str, team: Team, charges: list[Charge]) -> Amounts:
        """Return what the team would use with this unit, counted once, and with the others that ask."""
        add(amounts := team.claimed.after([] if team in self._counted[uid] else charges), self._asked[team].amounts)
        return amounts

    def _count(self, uid: str, request: Request) -> None:
        teams = {team for part in (request, *request.others) for team in part.team.path}
        for team in teams - self._counted[uid]:
            self._asked[team].add(request.charges_in(team), 1)
        self._counted[uid] |= teams
