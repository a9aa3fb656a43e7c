"""What a waiting unit asks, and of which of its queue's teams. There is a choice only where quotas have selectors."""

from collections import defaultdict
from collections.abc import Callable
from itertools import compress
from operator import methodcaller

from predicates.model.constraints import NodePreference
from predicates.model.pods import Pod
from predicates.model.selectors import EVERYTHING, Selector
from predicates.rules.node_affinity import acceptable
from predicates.rules.taints import barred
from scheduler.core.parts import Parts
from scheduler.core.quotas.charges import Amounts, Charge, Tally
from scheduler.core.quotas.ledger import Ledger
from scheduler.core.quotas.teams import NOMINATED, NOWHERE, Request, Team

Lacks = dict[tuple[Team, str], int]  # The limits that would be passed, by team and resource.


class Requests:
    def __init__(self, parts: Parts, ledger: Ledger) -> None:
        self._parts, self._cluster, self._ledger = parts, parts.state.cluster, ledger
        self.chosen: dict[str, Team] = {}  # By UID, the team under which a pod is being tried.

    def starting(self, pod: Pod) -> tuple[list[Pod], Request]:
        """Return the pods that start together with this one, and what they ask.

        Extras that would borrow, or wait for quota, come after, each in its turn.
        """
        pods = self._parts.gangs.unit_of(pod)
        if len(pods) == 1 or not 0 < len(essential := self._parts.gangs.essential(pods)) < len(pods):
            return pods, self.of(pods)
        least = self.of(essential)
        # What holds for a few like members holds for more, and a large gang is costly to price.
        if _must_wait_its_turn(least) and len({pod.requests for pod in pods}) == 1:
            return essential, least
        return (essential, least) if _must_wait_its_turn(request := self.of(pods)) else (pods, request)

    def of(self, pods: list[Pod]) -> Request:
        """Return what these pods ask of the team that is being tried, or else of the best that has room for them."""
        first, ledger = pods[0], self._ledger
        if not ledger.has_selectors or first.node_name:
            return ledger.request(pods, ledger.team_on(first.namespace, first.node_name))
        if team := self.chosen.get(first.uid):
            return self.under(pods, team)
        best, *others = self.options(pods) or [ledger.team_on(first.namespace, "")]
        if not (self.is_over_quota(request := self.under(pods, best)) and others):
            return request
        requests = [request, *(self.under(pods, team) for team in others)]
        # If all are used up, it waits for one that could ever hold it.
        return min(requests, key=lambda each: (self.is_over_quota(each), bool(over_max(each, _alone))))

    def options(self, pods: list[Pod]) -> list[Team]:
        """Return the teams whose nodes could take the unit, or none if it needs nothing that is governed.

        The one that it or its gang is in already comes first, then the nearest guarantee, and then the lowest share.
        """
        first, ledger = pods[0], self._ledger
        if (charged := ledger.charged_pods.get(first.uid)) and charged.state != NOMINATED:
            return [charged.team]
        needs: Amounts = ledger.prices.needs(first)
        teams = self._possible(first, needs)
        if len(pods) > 1:
            teams = list(dict.fromkeys(team for pod in pods for team in self.possible(pod)))
            needs = Tally().after(charge for pod in pods for charge in ledger.prices.charges(pod, None))
        if not charged and (gang := self._parts.gangs.gang_of(first)):
            charged = next(iter(ledger.members.get(gang.key, {}).values()), None)
        ranked = sorted(teams, key=methodcaller("standing_with", needs))
        return sorted(ranked, key=lambda team: team is not charged.team) if charged else ranked

    def under(self, pods: list[Pod], team: Team) -> Request:
        """Return what the pods ask of this team. A member that cannot run on its nodes asks of its own best."""
        if len(pods) == 1:
            return self._ledger.request(pods, team)
        homes, members = dict[object, Team](), defaultdict[Team, list[Pod]](list)
        for pod in pods:
            if (sort := (pod.template, self._ledger.prices.needs(pod))) not in homes:
                possible = self.possible(pod)
                homes[sort] = team if team in possible or not possible else self._best_alone(pod)
            members[homes[sort]].append(pod)
        first, *others = [
            self._ledger.request(members[each], each) for each in sorted(members, key=lambda each: each is not team)
        ]
        return first._replace(others=tuple(others))

    def possible(self, pod: Pod) -> list[Team]:
        """Return the teams on whose nodes the pod could ever run, or none if it needs nothing that is governed."""
        return self._possible(pod, self._ledger.prices.needs(pod))

    def protected_over_min(self, request: Request) -> dict[str, int]:
        """Return the minimums that the team's protected pods would pass with this unit, if that is protected."""
        team = request.team
        if not (request.is_protected and team.quota):
            return {}
        unlisted = (name for name in request.resources if name in team.quota.max or team.is_held_to_min(name))
        limits = {**{name: 0 for name in unlisted if self._ledger.guaranteed[name]}, **team.min}
        amounts = team.protected.after(request.charges)
        return {name: limit for name, limit in limits.items() if name in request.resources and amounts[name] > limit}

    def is_over_quota(self, request: Request) -> bool:
        """Return whether the unit would pass some limit, once the pods that are leaving had gone."""
        return bool(over_max(request, claimed_with)) or any(map(self.protected_over_min, (request, *request.others)))

    def _best_alone(self, pod: Pod) -> Team:
        """Return the team that would suit a member best, were it alone."""
        requests = (self._ledger.request([pod], team) for team in self.options([pod]))
        return min(requests, key=self.is_over_quota).team

    def _possible(self, pod: Pod, needs: Amounts) -> list[Team]:
        """Return the teams on whose nodes a pod with these needs could ever run."""
        queue, cluster = self._ledger.queues.of(pod.namespace), self._cluster
        if len(queue.teams) == 1 or not needs:
            return queue.teams if needs else []
        key = self._ledger.prices, cluster.devices.slices.version, pod.template, tuple(needs), queue.selectors
        suits = cluster.nodes.memo(key, lambda: [self._suits(pod, needs, team) for team in queue.teams])
        return list(compress(queue.teams, suits)) or [team for team in queue.teams if team.quota]

    def _suits(self, pod: Pod, needs: Amounts, team: Team) -> bool:
        """Return whether one of the team's nodes would take the pod if empty, or it has none yet and one might."""
        nodes, template = self._cluster.nodes, pod.template
        if not (mask := team.nodes.mask(nodes, nodes.rows)).any():
            return bool(team.quota) and _may_ask_for(template.node_preference, team.nodes.selector)
        mask &= acceptable(template.node_preference, nodes, nodes.rows) & ~barred(
            template.tolerations, nodes, nodes.rows
        )
        for name in pod.requests.keys() - self._cluster.devices.classes.served.keys():
            mask &= nodes.allocatable(name, nodes.rows) >= pod.requests[name]
        return bool(mask.any()) and all(map(self._ledger.prices.totals(team.nodes).get, needs))


def used_with(team: Team, charges: list[Charge]) -> Amounts:
    """Return what the team would use with these charges."""
    return team.used.after(charges)


def claimed_with(team: Team, charges: list[Charge]) -> Amounts:
    """Return what the team would use with these charges, once the pods that are leaving had gone."""
    return team.claimed.after(charges)


def _alone(_: Team, charges: list[Charge]) -> Amounts:
    """Return what a team would use with these charges and no others."""
    return Tally().after(charges)


def over_max(request: Request, amounts_with: Callable[[Team, list[Charge]], Amounts] = used_with) -> Lacks:
    """Return the ceilings that the unit would pass, at any level, of the resources that it needs."""
    lacks: Lacks = {}
    for part in (request, *request.others):
        for team in part.team.path:
            if team.max:
                amounts = amounts_with(team, request.charges_in(team) if request.others else request.charges)
                for name, limit in team.max.items():
                    if amounts.get(name, 0) > limit and name in part.resources:
                        lacks[team, name] = limit
    return lacks


def _may_ask_for(preference: NodePreference, selector: Selector) -> bool:
    """Return whether a node could both match the selector and suit the pod, as far as the pod names label values."""
    terms = [preference.selector & term for term in preference.required or (EVERYTHING,)]
    return any(
        all(
            any(map(theirs.accepts, ours.values))
            for ours in term.requirements
            for theirs in selector.requirements
            if ours.key == theirs.key and ours.operator == "In"
        )
        for term in terms
    )


def _must_wait_its_turn(request: Request) -> bool:
    """Return whether the unit would borrow, or pass a ceiling."""
    return bool(request.resources and (request.level == NOWHERE or over_max(request)))
