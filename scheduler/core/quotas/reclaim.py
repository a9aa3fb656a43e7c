"""The victim policy under quotas: priority spares guaranteed work, and a guarantee or a lower share reclaims."""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from functools import cached_property, partial

from attrs import evolve

from predicates.model.pods import Pod
from predicates.snapshot.cluster import Snapshot
from scheduler.core.eviction.guards import Budgets, Guard, VictimSearch
from scheduler.core.eviction.policy import Importance, VictimPolicy, gives_way, start_time
from scheduler.core.eviction.victims import VictimJudge
from scheduler.core.feature import Feature
from scheduler.core.findings import Cause, Protection
from scheduler.core.parts import Parts
from scheduler.core.queue.needs import HIGHEST, Need
from scheduler.core.quotas import messages
from scheduler.core.quotas.ledger import Ledger
from scheduler.core.quotas.order import FairOrder
from scheduler.core.quotas.requests import Lacks, Requests
from scheduler.core.quotas.rights import LatestRights, Losses, Rights
from scheduler.core.quotas.teams import LEAVING, NOMINATED, RUNNING, ChargedPod
from scheduler.core.quotas.waiting import under_min
from scheduler.core.quotas.within_team import own_victims
from scheduler.core.work import finish

# Nodes whose victims' shares are this near count as equal, so that a small difference does not cost a long run.
_SHARE_STEP = 0.1


class Sharing(Feature):
    """Orders the waiting units by their teams' guarantees and shares, and lets them reclaim."""

    def __init__(self, ledger: Ledger, requests: Requests, policy: "Reclaim") -> None:
        self.order = self._order = FairOrder(ledger, lambda pod: requests.starting(pod)[1])
        self.victim_policy = self._policy = policy
        self._ledger = ledger

    def guard(self, search: VictimSearch) -> Guard:
        """Make the guard that keeps victims to what each team may lose."""
        return Lenders(self._policy.rights, self._ledger, search)

    def tidy(self) -> None:
        """Let go of the teams that the order has noted, and has had no turn to rank."""
        self._ledger.refresh()  # It notes more of them.
        self._order.start_over()


class Reclaim(VictimPolicy):
    """A pod that is leaving anyway is anybody's victim, and costs nothing, so no two claimants evict for one room."""

    def __init__(self, parts: Parts, ledger: Ledger, rights: LatestRights) -> None:
        self._parts, self._cluster, self._ledger = parts, parts.state.cluster, ledger
        self._latest, self.rights = rights, rights.of

    def key(self, claimant: Pod) -> Hashable:
        """Return a value that is equal for claimants whose priorities and quotas let them evict the same pods."""
        rights = self.rights(claimant)
        is_in_a_queue = self._ledger.store.problem or rights.team.name in self._ledger.queues.by_name
        home = (rights.team.name, rights.team.quota) if is_in_a_queue else None
        takes = (rights.best_level, frozenset(rights.request.resources)) if rights.by_guarantee else None
        others = frozenset(rights.borrowers), frozenset(rights.lenders)
        return self._ledger, self._ledger.rules_version, claimant.priority, home, rights.overrides, takes, others

    def widened(self, claimant: Pod) -> tuple[Hashable, Callable[[Pod], bool]]:
        """Leave the claimant's team out of the key where possible. One with a guarantee counts on every borrower."""
        rights, ledger = self.rights(claimant), self._ledger
        team, queue, borrowers = rights.team, ledger.queues.by_name.get(rights.team.name), ledger.borrowers()
        if ledger.store.problem or not (queue and queue.teams == [team]):
            return super().widened(claimant)
        has_lower = team in borrowers or any(priority < claimant.priority for priority in team.priorities)
        key = ledger, ledger.rules_version, rights.overrides
        if not rights.by_guarantee:
            by_priority = frozenset([*rights.borrowers, *([team] if has_lower else [])])
            return (key, by_priority, frozenset(rights.lenders)), lambda pod: False

        def may_be_lent(pod: Pod) -> bool:
            if (charged := ledger.charged_pods.get(pod.uid)) is None or charged.state == NOMINATED:
                return False
            if charged.team in borrowers:
                return pod.priority < rights.priority or rights.is_reclaimable(charged)
            return bool(charged.gang and not (charged.held or charged.team.quota))

        teams = frozenset(borrowers), has_lower and team not in borrowers and team
        return (key, *teams, frozenset(rights.request.resources)), may_be_lent

    def price_key(self, claimant: Pod) -> Hashable:
        """Add the lenders' shares, in steps. Only in a tree does a victim's cost depend on the claimant's team."""
        rights = self.rights(claimant)
        steps = [int(share / _SHARE_STEP) for share in rights.borrowers.values()]
        return self.key(claimant) if rights.team.ancestors else self.widened(claimant)[0], *steps

    def has_victims(self, claimant: Pod, cluster: Snapshot) -> bool:
        """Return False only if neither priority nor its quota gives the claimant any victim."""
        rights = self.rights(claimant)
        if rights.lenders or cluster.pods.any_below(claimant.priority):
            return True
        outside = (team for team in self._ledger.queues.leaves() if not team.quota)
        return rights.by_guarantee and any(claimant.priority in team.priorities for team in outside)

    def may_evict(self, claimant: Pod, pod: Pod) -> bool:
        """Return whether the pod is leaving anyway, or the claimant has a right to evict it."""
        rights = self.rights(claimant)
        if (charged := self._ledger.charged_pods.get(pod.uid)) is None or charged.state == NOMINATED:
            return False  # Only a trial has put it there.
        return charged.state == LEAVING or rights.may_take(charged)

    def allows(self, claimant: Pod, victims: Collection[Pod]) -> bool:
        """Return whether every team may lose all of these victims together."""
        return self.rights(claimant).allow(victims)

    def further_victims(self, claimant: Pod, victims: Collection[Pod], judge: VictimJudge) -> list[Pod] | None:
        """Return the claimant's own lower priorities that must go too, for its team to be within its guarantee."""
        rights = self.rights(claimant)
        if rights.best_level == rights.level:
            return None
        team = rights.path[rights.best_level]

        def lacking_without(gone: Iterable[Pod]) -> Lacks:
            beyond = team.beyond_min(rights.request.resources, rights.after([*judge.earlier, *gone], team))
            return {(team, name): limit for name, limit in beyond.items()}

        lower = filter(rights.may_take, (each for each in rights.team.charged_pods.values() if each.state == RUNNING))
        own = [pod for pod in victims if self.is_own(claimant, pod)]
        return finish(own_victims(judge, self._cluster, list(lower), own, lacking_without))

    def is_own(self, claimant: Pod, pod: Pod) -> bool:
        """Return whether the pod is in the claimant's queue."""
        homes = self._ledger.queues.homes
        return homes.get(pod.namespace, pod.namespace) == homes.get(claimant.namespace, claimant.namespace)

    def may_move(self, claimant: Pod, pods: Collection[Pod]) -> bool:
        """Allow a move for another team only where an eviction would be allowed."""
        rights = self.rights(claimant)
        theirs = [each for each in rights.running(pods) if self._is_in_a_queue(each) and not rights.is_own(each.team)]
        uids = {each.pod.uid for each in theirs}
        others = [pod for pod in pods if pod.uid not in uids]
        is_lawful = all(map(rights.may_take, theirs)) and rights.allow([each.pod for each in theirs])
        return is_lawful and super().may_move(claimant, others)

    def is_free(self, pod: Pod) -> bool:
        """Return whether the pod is leaving anyway."""
        return (charged := self._ledger.charged_pods.get(pod.uid)) is not None and charged.state == LEAVING

    def importance(self, claimant: Pod) -> Importance:
        """Return the key by which to sort this claimant's potential victims."""
        return partial(self._importance, self.rights(claimant))

    def cost(self, claimant: Pod, victims: Sequence[Pod], penalty: int) -> tuple[float, ...]:
        """Price victims by their highest priority, their lowest share, and then the work that they lose."""
        if not (staying := [pod for pod in victims if not self.is_free(pod)]):
            return (0,)
        rights = self.rights(claimant)
        # A claimant keeps to the node on which evictions for it have begun, even under another leader.
        nominated = self._cluster.nominees.node_of(claimant.uid)
        is_elsewhere = not any(pod.node_name == nominated and self.is_free(pod) for pod in victims)
        return (
            1 + is_elsewhere,
            any(rights.spares(each.team) for each in rights.running(staying)),
            max(pod.priority for pod in staying),
            -int(min(self._share_of(rights, pod) for pod in staying) / _SHARE_STEP),
            sum(map(self._work_done, staying)),
            penalty,
            len(staying),
            -min(map(start_time, staying)),
        )

    def cause(self, claimant: Pod, victim: Pod) -> Cause:
        """Say whether this victim goes by a guarantee, by a share or by priority."""
        rights = self.rights(claimant)
        charged = self._ledger.charged_pods.get(victim.uid)
        if charged and charged.state == RUNNING and not rights.is_own(charged.team):
            takes_back = rights.level <= rights.parting(charged.team).level and self._is_in_a_queue(charged)
            if takes_back or rights.needs_right(charged):
                return messages.reclaimed(claimant, rights, charged.team)
        return super().cause(claimant, victim)

    def remark(self, claimant: Pod) -> str:
        """Say why quotas give the claimant no victims."""
        if self._ledger.store.problem or not (claimant.may_preempt and self._parts.profile_of(claimant).preempts):
            return ""
        rights, teams = self.rights(claimant), self._ledger.queues.leaves()
        young = sorted({team.name for team in rights.lenders if team.has_young_pods})
        lower = (
            team for team in teams if team.path[-1].min and any(each < claimant.priority for each in team.priorities)
        )
        queues, reach = self._ledger.queues, self.reach(claimant)
        unknown = [
            name
            for name in queues.with_unknown_guarantee
            if any(each < reach for team in queues.of(name).teams for each in team.priorities)
        ]
        return messages.why_no_reclaim(rights, young, sorted(unknown), spares_lower=not all(map(rights.is_own, lower)))

    def protection(self, claimant: Pod, victims: Collection[Pod]) -> Protection:
        """Protect what was reclaimed, since a victim's replacement may outrank the claimant, and what is guaranteed."""
        rights = self.rights(claimant)
        theirs = (
            each for pod in victims if (each := self._ledger.charged_pods.get(pod.uid)) and not rights.is_own(each.team)
        )
        if any(rights.has_guarantee_against(each.team) and rights.needs_right(each) for each in theirs):
            return Protection.FROM_ALL
        return Protection.FROM_OTHERS if rights.by_guarantee else Protection.NONE

    def outranks(self, pod: Pod, waiting: Pod) -> bool:
        """Return whether the pod could evict the waiting unit, were that running."""
        rights, charged = self.rights(pod), self._ledger.charged_pods.get(waiting.uid)
        if not charged or rights.overrides or rights.is_own(team := charged.team):
            return pod.priority > waiting.priority
        level, theirs = rights.parting(team)
        if charged.is_protected and team.covers(charged.held, team.protected.amounts):
            return False
        if any(each.covers(charged.held, each.claimed.amounts) for each in theirs):
            return False
        if rights.level <= level and charged.held and (team.quota or pod.priority == waiting.priority):
            return True
        return pod.priority > waiting.priority

    def reach(self, claimant: Pod) -> int:
        """Return no limit for a unit that has a guarantee, and take in its own priority if it may take by share."""
        rights = self.rights(claimant)
        return HIGHEST if rights.by_guarantee else claimant.priority + bool(rights.lenders)

    def needs(self, claimant: Pod) -> tuple[Need, ...]:
        """Return the room under a `min` with which the claimant would be guaranteed, if it is not yet."""
        rights = self.rights(claimant)
        return under_min(rights.request) if rights.level else ()

    def _is_in_a_queue(self, charged: ChargedPod) -> bool:
        """Return whether the pod is guaranteed or borrowing, and not outside."""
        return bool(charged.held and charged.team.quota)

    def _importance(self, rights: Rights, pod: Pod) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """Return a sort key that puts the victims most worth keeping first: by priority, share and work done."""
        is_spared = any(rights.spares(each.team) for each in rights.running([pod])) if rights.team.ancestors else False
        rank = self.is_free(pod), not is_spared, -pod.priority, self._share_of(rights, pod)
        return rank, (-self._work_done(pod), start_time(pod))

    def _share_of(self, rights: Rights, pod: Pod) -> float:
        """Return the share of another namespace, for a pod of it that holds anything governed."""
        charged = self._ledger.charged_pods.get(pod.uid)
        if not (charged and (charged.held or charged.gang)):
            return 0.0
        if (team := charged.team).quota or rights.is_own(team):
            return rights.borrowers.get(team, 0.0)
        return team.share(team.running.amounts)  # Or it would be safer to have no quota.

    def _work_done(self, pod: Pod) -> float:
        """Return the pod's largest fraction of a governed resource, times the seconds for which it has run."""
        if not ((charged := self._ledger.charged_pods.get(pod.uid)) and charged.held):
            return 0.0
        size = max(amount / (self._ledger.totals.get(name) or 1) for name, amount in charged.held.items())
        return size * max(0.0, self._latest.priced_at - charged.since)


class Lenders(Guard):
    """Keeps a node's victims to what each team may lose, so that the search goes on to the next team's pods."""

    refusal = "node(s) had victims that their queue's guarantee or share protects"

    def __init__(self, rights_of: Callable[[Pod], Rights], ledger: Ledger, search: VictimSearch) -> None:
        self._rights_of, self._ledger, self._search = rights_of, ledger, search
        self.key = search.cluster.nominees.node_of(search.claimant.uid)

    def concerns(self, pod: Pod) -> bool:
        """Return whether the pod holds a governed resource."""
        return (charged := self._ledger.charged_pods.get(pod.uid)) is not None and bool(charged.held)

    def allowed(self, pods: list[Pod]) -> list[Pod]:
        """Return as many of these potential victims, least important first, as their teams may lose."""
        search, rights = self._search, self._rights_of(self._search.claimant)
        running = [
            each for each in rights.running(pods) if not gives_way(search.marks.broken, search.claimant, each.pod)
        ]
        spared = set[str]()
        if rights.best_level and rights.lenders and search.cluster.budgets.items:
            by_share = (each for each in running if not rights.has_guarantee_against(each.team))
            spared = self._budgets.costly(pods) & {
                each.pod.uid for each in by_share if each.pod.priority >= rights.priority
            }
        losses = dict(self._earlier_losses)
        for each in running:
            if each.pod.uid not in spared and not rights.lose(losses, each):
                spared.add(each.pod.uid)
        return [pod for pod in pods if pod.uid not in spared] if spared else pods

    @cached_property
    def _earlier_losses(self) -> Losses:
        """What the victims that are already chosen take from each team."""
        rights, losses = self._rights_of(self._search.claimant), Losses()
        for each in rights.running(self._search.earlier):
            rights.lose(losses, each)
        return losses

    @cached_property
    def _budgets(self) -> Budgets:
        """The budgets, less the victims that their status may not count yet. A lower share never breaks one."""
        search = self._search
        leaving = filter(None, map(search.cluster.placed.get, search.marks.being_evicted))
        return Budgets(evolve(search, earlier=[*search.earlier, *leaving]))
