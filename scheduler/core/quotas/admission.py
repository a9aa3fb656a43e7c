"""Keep each team within its `max`, and its protected pods within its `min`."""

from bisect import bisect_left
from collections.abc import Iterable
from functools import partial

from attrs import evolve

from predicates.groups.peers import wrong_annotation
from predicates.model.pods import Pod
from predicates.snapshot.changes import NODE_CHANGED, POD_CHANGED, Change
from scheduler.core.actions import INVALID_ANNOTATION, OVER_QUOTA
from scheduler.core.feature import Denial, Feature
from scheduler.core.parts import Parts
from scheduler.core.queue.units import BACKOFF, UNSCHEDULABLE
from scheduler.core.quotas import messages
from scheduler.core.quotas.charges import Amounts, Charge, Tally
from scheduler.core.quotas.held import HeldQuota
from scheduler.core.quotas.ledger import PREEMPTIBLE, Ledger
from scheduler.core.quotas.requests import Lacks, Requests, over_max
from scheduler.core.quotas.rights import LatestRights
from scheduler.core.quotas.teams import RUNNING, ChargedPod, Request, Team
from scheduler.core.quotas.waiting import for_any_departure, under_max
from scheduler.core.quotas.within_team import make_way

INVALID_QUOTA = "InvalidQuota"

_QUOTAS = int(Change.WORKLOADS) | NODE_CHANGED  # Whether selectors overlap depends on the nodes.
USE_CHANGED = POD_CHANGED | NODE_CHANGED | int(Change.WORKLOADS | Change.DEVICES | Change.ALL_DEVICES)


class Limits(Feature):
    def __init__(self, parts: Parts, ledger: Ledger, requests: Requests, rights: LatestRights, held: HeldQuota) -> None:
        self._parts, self._ledger, self._queue = parts, ledger, parts.state.queue
        self._requests, self._rights, self._held = requests, rights, held
        self._outranked: list[ChargedPod] = []  # Nominees whose quota the unit of this step may take.

    def admit(self, pods: list[Pod]) -> Denial | list[Pod]:
        """Deny a unit that would pass its queue's limits, with a remedy if evicting within those would do."""
        ledger, first = self._ledger, pods[0]
        ledger.refresh()
        if (queue := ledger.queues.by_name.get(ledger.queues.homes.get(first.namespace, first.namespace))) is None:
            return pods if len(pods) == 1 else self._requests.starting(first)[0]
        if problem := queue.shape.problem or (ledger.store.problem and f"its quota is unknown: {ledger.store.problem}"):
            return Denial(INVALID_QUOTA, f"{problem}.", _QUOTAS, (queue.name, problem))
        for pod in pods:
            if (said := pod.annotations.get(PREEMPTIBLE, "true")) not in ("true", "false"):
                wrong = wrong_annotation(PREEMPTIBLE, said, "true or false").text
                return Denial(INVALID_ANNOTATION, f"{wrong}.", _QUOTAS, (queue.name, wrong))
        starting, request = self._requests.starting(first)
        denial = self._denial(request, starting)
        if denial and len(queue.teams) > 1:  # Units that are denied alike here may differ in where else they could go.
            return evolve(denial, key=(denial.key, first.template), wait=denial.wait and for_any_departure(queue.teams))
        return denial or self._with_more_extras(starting, request, pods)

    def has_room(self, request: Request) -> bool:
        """Return whether a unit is within its limits as things stand."""
        is_over = over_max(request) or self._requests.protected_over_min(request)
        return not (is_over or self._held.denial(request, request.pods, 0))

    def _with_more_extras(self, starting: list[Pod], request: Request, pods: list[Pod]) -> list[Pod]:
        """Add to a running gang's next extra the like ones that would follow it anyway, as nobody waits for a turn."""
        if len(starting) > 1 or len(pods) == 1 or not self._queue.is_idle:
            return starting
        first, gang = starting[0], self._parts.gangs.gang_of(starting[0])
        if not gang or len(self._ledger.members.get(gang.key, ())) < gang.size:
            return starting
        alike = [pod for pod in pods if (pod.template, pod.priority) == (first.template, first.priority)]
        alike.sort(key=lambda pod: (pod is not first, pod.created or 0))

        def is_too_many(count: int) -> bool:
            more = self._requests.under(alike[:count], request.team)
            return more.level != request.level or not self.has_room(more)

        if is_too_many(len(alike)):
            return alike[: 1 + bisect_left(range(2, len(alike)), True, key=is_too_many)]
        return alike

    def _denial(self, request: Request, pods: list[Pod]) -> Denial | None:
        """Return why these pods may not have what they ask, if they may not."""
        for part in (request, *request.others):
            if lacking := self._requests.protected_over_min(part):
                needs = Tally().after(part.charges)
                message = messages.protected_over_min(part.team, lacking, needs, len(part.pods))
                return Denial(OVER_QUOTA, message, USE_CHANGED, (part.team, frozenset(needs.items()), "protected"))
        if not over_max(request):
            return self._held.denial(request, pods, USE_CHANGED)
        unit = self._parts.gangs.unit_of(pods[0])
        self._outranked = [each for part in (request, *request.others) for each in part.team.outranked_nominees(unit)]

        def given_up(team: Team) -> list[Charge]:
            return [charge for each in self._outranked if team in each.team.path for charge in each.charges]

        if not (lacks := over_max(request, lambda team, charges: team.used.after(charges, given_up(team)))):
            return self._held.denial(request, pods, USE_CHANGED)
        return self._over_max(
            request,
            pods,
            lacks,
            {team: given_up(team) for part in (request, *request.others) for team in part.team.path},
        )

    def after_step(self) -> None:
        """Have the units whose quota was taken admitted again, so that each gives up all that is held for it."""
        outranked, self._outranked = self._outranked, []
        for nominee in outranked:
            entry = self._queue.entries.get(nominee.pod.uid)
            limits = ((team, name, limit) for team in nominee.team.path for name, limit in team.max.items())
            is_over = any(team.claimed.amounts.get(name, 0) > limit for team, name, limit in limits)
            if is_over and entry and entry.unit and entry.unit.state in (UNSCHEDULABLE, BACKOFF):
                self._queue.activate(entry.unit, "NominationCleared")

    def _over_max(self, request: Request, pods: list[Pod], lacks: Lacks, given_up: dict[Team, list[Charge]]) -> Denial:
        """Deny a unit that would pass these ceilings, for as long as it takes or until evictions have made way."""
        ledger, first = self._ledger, pods[0]
        needs, message = Tally().after(request.charges), messages.over_max(request, lacks, len(pods))
        key = (request.team, frozenset(needs.items()), frozenset(lacks.items()), first.priority)

        def lacking_without(victims: Iterable[Pod]) -> Lacks:
            gone = list(victims)

            def amounts_with(team: Team, charges: list[Charge]) -> Amounts:
                overdue = filter(None, map(team.charged_pods.get, self._parts.state.marks.overdue))
                added = [*charges, *(charge for each in overdue for charge in each.charges)]
                return team.claimed.after(added, [*given_up[team], *team.charges_of(gone)])

            return over_max(request, amounts_with)

        if not lacking_without(()):
            return Denial(OVER_QUOTA, f"{message} {messages.LEAVING}", USE_CHANGED, (key, "leaving"), keeps_room=True)
        candidates = partial(self._potential_victims, first, [team for team, _ in lacks])
        if (found := candidates()) and not lacking_without(each.pod for each in found):
            remedy = partial(make_way, self._parts, candidates, pods, lacking_without)
            return Denial(
                OVER_QUOTA, message, USE_CHANGED, (key, ledger.departures), remedy, (key, ledger.rules_version)
            )
        full = next(iter(lacks))[0]
        # With pods to evict or to pass, less room than it asks may be enough.
        wait = for_any_departure([full]) if found or given_up[full] else under_max(request, full)
        return Denial(OVER_QUOTA, message, USE_CHANGED, key, wait=wait)

    def _potential_victims(self, claimant: Pod, full: Iterable[Team]) -> list[ChargedPod]:
        """Return the running pods below these ceilings that the claimant may evict."""
        if not (claimant.may_preempt and self._parts.profile_of(claimant).preempts):
            return []
        found = list[ChargedPod]()
        for team in dict.fromkeys(leaf for each in full for leaf in each.leaves):
            has_lower = any(priority < claimant.priority for priority in team.priorities)
            if has_lower or (team.ancestors and team in self._rights.of(claimant).lenders):
                running = (each for each in team.charged_pods.values() if each.state == RUNNING)
                found += filter(self._rights.of(claimant).may_take, running)
        return found
