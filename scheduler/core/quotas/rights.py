"""What one unit may take from other teams, and whether a set of victims stays within that.

Work is guaranteed if a `min` covers it, borrowing if it holds a governed resource beyond that, and outside if it is
under no quota or holds no governed resource. Between two teams of a tree, all is judged at the level where their paths
part. docs/evictions.md gives the rules.
"""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

from predicates.model.pods import SYSTEM_PRIORITY, Pod, belongs_to_node
from scheduler.core.parts import Parts
from scheduler.core.queue.units import TAKEN, waiting_since
from scheduler.core.quotas.charges import Amounts, add
from scheduler.core.quotas.ledger import Ledger
from scheduler.core.quotas.requests import Requests
from scheduler.core.quotas.teams import NOWHERE, RUNNING, ChargedPod, Request, Team

SHARE_WAIT_SECONDS = 900.0  # For room to come by itself, before a borrower takes from a higher share.


class Parting(NamedTuple):
    """Where the paths of the unit's team and of another part."""

    level: int  # Of the highest team that has the unit and not the other.
    theirs: tuple[Team, ...]  # The other's path, as far as it does not have the unit.


class Loss(NamedTuple):
    """What some victims take from one of the unit's rivals, and from the teams below that."""

    level: int
    left: Mapping[Team, Amounts]  # What each then runs.
    # The UIDs of the victims that may be guaranteed, by team and by the resources that they hold.
    unsure: Mapping[tuple[Team, frozenset[str]], tuple[str, ...]]
    needs_right: bool = False  # Priority alone would not evict them.


Losses = dict[Team, Loss]


class Rights:
    """What one unit may evict. It is true for as long as the ledger does not change."""

    def __init__(self, ledger: Ledger, request: Request, pods: list[Pod], *, has_waited: bool, overrides: bool) -> None:
        """A unit that `overrides` takes guaranteed work by priority, as a system-critical pod does."""
        self._ledger, self.request, self.team, self.path = ledger, request, request.team, request.team.path
        self.priority, self.overrides = pods[0].priority, overrides
        outranked = (each for each in self.team.outranked_nominees(pods) if not each.is_protected)
        self._given_up = [charge for each in outranked for charge in each.charges]
        self._partings: dict[Team, Parting] = {}
        self._may_reclaim = bool(self.team.quota and request.resources and not ledger.store.problem)
        # The lowest level at which it is guaranteed, and at which it would be without its team's lower priorities.
        self.level = self.best_level = NOWHERE
        if self._may_reclaim:
            self.level = 0 if request.is_guaranteed else self._level_without(())
            self.best_level = next(
                (each for each in range(min(self.level, len(self.path))) if self._could_be_covered(each)), self.level
            )
        self.is_guaranteed, self.by_guarantee = self.level < NOWHERE, self.best_level < NOWHERE
        self.is_borrower = self._may_reclaim and not self.by_guarantee
        # Its team's share with it, at each level.
        self.shares = [
            0.0 if self.best_level <= level else team.share(team.claimed.after(request.charges))
            for level, team in enumerate(self.path)
        ]
        self._with_room = {team for team in self.team.ancestors if team.covers(request.resources, self.after((), team))}
        self.borrowers: dict[Team, float] = {}  # The other teams that borrow as this one sees it, with their shares.
        self.lenders: set[Team] = set()  # Those whose pods it may take although their priority is no lower.
        self.has_rivals = False  # Some would lend by their shares, if it had waited.
        self._find_lenders(has_waited=has_waited)

    def parting(self, team: Team) -> Parting:
        """Return where this team's path parts from the unit's."""
        if (found := self._partings.get(team)) is None:
            theirs = tuple([each for each in team.path if each not in self.team.ancestors])
            found = self._partings[team] = Parting(len(self.team.ancestors) - len(team.path) + len(theirs), theirs)
        return found

    def is_own(self, team: Team) -> bool:
        """Return whether the team is in the unit's own queue."""
        return team.name == self.team.name

    def spares(self, team: Team) -> bool:
        """Return whether this other team is below a guarantee that has room for the unit too.

        Its pods should go last, or they would only reclaim in their turn.
        """
        return not (self._with_room.isdisjoint(team.ancestors) or self.is_own(team))

    def after(self, victims: Iterable[Pod], team: Team) -> Amounts:
        """Return what the unit's team, or an ancestor, would have with it and without these victims."""
        return team.claimed.after(self.request.charges, [*self._given_up, *team.charges_of(victims)])

    def may_take(self, charged: ChargedPod) -> bool:
        """Return whether a running pod may be a victim at all. This does not depend on which pods are guaranteed."""
        pod, team = charged.pod, charged.team
        is_lower = pod.priority < self.priority
        if self.is_own(team) or (is_lower and self.overrides):
            return is_lower
        if team.name in self._ledger.queues.with_unknown_guarantee:
            return False
        if is_lower:
            return not self._ledger.store.problem and not (team.quota and charged.held and team not in self.borrowers)
        if not (self.is_reclaimable(charged) and (charged.held or charged.gang)):
            return False
        if team.quota:
            return team in self.lenders and (pod.priority == self.priority or self.has_guarantee_against(team))
        if charged.gang and not charged.held and self._lends_gang(charged):
            return True
        return self.by_guarantee and pod.priority == self.priority and bool(charged.gang or self._needs(charged))

    def has_guarantee_against(self, team: Team) -> bool:
        """Return whether the unit is, or can become, guaranteed below the level that it shares with this team."""
        return self.best_level <= self.parting(team).level

    def is_reclaimable(self, charged: ChargedPod) -> bool:
        """Return whether any right but priority may evict the pod."""
        pod = charged.pod
        return charged.is_ours and not (charged.is_young or belongs_to_node(pod) or pod.priority >= SYSTEM_PRIORITY)

    def is_covered(self, charged: ChargedPod) -> bool:
        """Return whether the pod is another team's guaranteed work."""
        return not self.is_own(charged.team) and charged.pod.uid in self.parting(charged.team).theirs[-1].covered()

    def needs_right(self, charged: ChargedPod) -> bool:
        """Return whether priority alone would not let the unit evict this pod."""
        return charged.pod.priority >= self.priority or (not self.overrides and self.is_covered(charged))

    def lose(self, losses: Losses, charged: ChargedPod) -> bool:
        """Add a potential victim to what the teams lose, unless its own must not lose that much."""
        pod = charged.pod
        if self.is_own(charged.team):
            return self.best_level <= self._level_that_keeps(charged)
        level, theirs = self.parting(charged.team)
        loss = losses.get(theirs[-1]) or Loss(level, {}, {})
        left, unsure = dict(loss.left), dict(loss.unsure)
        for team in theirs:
            add(amounts := dict(left.get(team, team.running.amounts)), charged.held, -1)
            left[team] = amounts
        if not (self.overrides and pod.priority < self.priority):
            if self.best_level <= level and self.is_reclaimable(charged) and not charged.is_protected:
                for key in ((team, frozenset(charged.held)) for team in theirs if not team.is_mixed):
                    unsure[key] = *unsure.get(key, ()), pod.uid
            elif self.is_covered(charged):
                return False
        # A guaranteed pod may stand in for a borrower of its team, as long as that keeps its guarantee. Which pods are
        # guaranteed is costly to find, so it is only asked once that is in doubt.
        for team, held in list(unsure):
            keeps_min = any(0 < team.min.get(name, 0) <= left[team][name] for name in held)
            if not (keeps_min or team.covered().isdisjoint(unsure.pop((team, held)))):
                return False
        needs_right = loss.needs_right or self.needs_right(charged)
        if needs_right and self._may_reclaim and self.shares[level] > theirs[-1].share(left[theirs[-1]]):
            return False
        losses[theirs[-1]] = Loss(level, left, unsure, needs_right)
        return True

    def allow(self, victims: Collection[Pod]) -> bool:
        """Return whether these potential victims may all go together."""
        losses = Losses()
        running = {each.pod.uid: each for each in self.running(victims)}
        if not all(self.lose(losses, each) for each in running.values()):
            return False
        gangs = {each.gang.key for each in running.values() if each.gang and self._goes_only_with_its_gang(each)}
        for members in map(self._ledger.members.__getitem__, gangs):
            if not members.keys() <= running.keys() or all(map(self._goes_only_with_its_gang, members.values())):
                return False
        # The unit must be guaranteed, once they have gone, at each of these levels or below it.
        levels = [loss.level for loss in losses.values() if loss.needs_right and self.best_level <= loss.level]
        if self.team.ancestors:
            levels += [self._level_that_keeps(each) for each in running.values() if not self.is_own(each.team)]
        return self.level <= (needed := min(levels, default=NOWHERE)) or self._level_without(victims) <= needed

    def running(self, pods: Iterable[Pod]) -> Iterator[ChargedPod]:
        """Yield the ledger's records of those of these pods that are not leaving anyway."""
        return (each for pod in pods if (each := self._ledger.charged_pods.get(pod.uid)) and each.state == RUNNING)

    def _find_lenders(self, *, has_waited: bool) -> None:
        """Find the teams that borrow at every level up to where they part from the unit, and those that must lend."""
        shares = self._ledger.borrowers()
        for team in shares:
            if team.has_children or team.name == self.team.name:
                continue
            level, theirs = self.parting(team) if self.team.ancestors else (0, team.path)
            if len(theirs) == 1 or all(each in shares or each.is_mixed for each in theirs):
                share = self.borrowers[team] = shares.get(theirs[-1], 0.0)
                is_rival = self._may_reclaim and self.best_level > level and share > self.shares[level]
                self.has_rivals |= is_rival
                if self.best_level <= level or (is_rival and has_waited and self.priority in team.priorities):
                    self.lenders.add(team)

    def _level_that_keeps(self, charged: ChargedPod) -> int:
        """Return the level of a guarantee that the unit shares with a pod which has reclaimed its room under it.

        Unless the unit is guaranteed there too, the lender could take the room back, and so on for ever.
        """
        if charged.has_reclaimed and not self.overrides:
            for level, team in enumerate(self.path):
                if charged.pod.uid in team.covered():
                    return level
        return NOWHERE

    def _goes_only_with_its_gang(self, charged: ChargedPod) -> bool:
        """Return whether the unit has no right to this member by itself, as with a launcher that holds no GPU."""
        holds_enough = charged.held if charged.team.quota else self._needs(charged)
        return charged.pod.priority >= self.priority and not holds_enough

    def _lends_gang(self, charged: ChargedPod) -> bool:
        """Return whether the unit may take some member of this pod's gang that runs under a quota."""
        assert charged.gang
        members = self._ledger.members.get(charged.gang.key, {}).values()
        return any(self.may_take(each) for each in members if each.team in self.lenders)

    def _needs(self, charged: ChargedPod) -> bool:
        """Return whether the pod holds a governed resource that the unit needs."""
        return any(name in self.request.resources for name in charged.held)

    def _level_without(self, victims: Collection[Pod]) -> int:
        """Return the lowest level at which the unit would be guaranteed once these pods had gone."""
        covering = (team.covers(self.request.resources, self.after(victims, team)) for team in self.path)
        return next((level for level, covers in enumerate(covering) if covers), NOWHERE)

    def _could_be_covered(self, level: int) -> bool:
        """Return whether the unit would be guaranteed at this level with none of its team's lower priorities."""
        amounts = dict(self.after((), self.path[level]))
        for priority, held in self.team.priorities.items():
            if priority < self.priority:
                add(amounts, held, -1)
        return self.path[level].covers(self.request.resources, amounts)


class LatestRights:
    """Keeps the rights of the latest claimant, since a search asks for them with every pod that it looks at."""

    def __init__(self, parts: Parts, ledger: Ledger, requests: Requests) -> None:
        self._parts, self._ledger, self._requests = parts, ledger, requests
        self._rights: Rights | None = None
        self._subject: tuple[Hashable, ...] = ()
        self._claimant: Pod | None = None
        self.priced_at = 0.0  # The moment up to which the victims' work is counted.

    def of(self, claimant: Pod) -> Rights:
        """Return what the claimant's unit may take. It is worked out again when the ledger or the time has changed."""
        ledger, state = self._ledger, self._parts.state
        ledger.refresh()
        now, chosen = state.cluster.now, self._requests.chosen.get(claimant.uid)
        if self._rights and claimant is self._claimant and self._subject[:3] == (ledger.version, now, chosen):
            return self._rights
        ledger.age()
        entry = state.queue.entries.get(claimant.uid)
        unit = entry and entry.unit
        who = (unit, len(unit.entries), unit.attempts) if unit else (claimant.uid,)
        subject = ledger.version, now, chosen, claimant.priority, ledger.has_selectors and claimant.template, *who
        if not self._rights or subject != self._subject:
            pods, request = self._requests.starting(claimant)
            request = next((each for each in request.others if claimant.uid in {pod.uid for pod in each.pods}), request)
            waited_at = (waiting_since(unit) if unit else now) + SHARE_WAIT_SECONDS
            is_foreign = self._parts.profile_of(claimant).name != claimant.scheduler_name
            overrides = is_foreign or claimant.priority >= SYSTEM_PRIORITY
            self._rights = Rights(ledger, request, [claimant, *pods], has_waited=now >= waited_at, overrides=overrides)
            self._subject = subject
            # An attempt that is set aside compares prices from different moments, so its clock stands still.
            self.priced_at = min(unit.failed_at if unit and unit.state == TAKEN else now, ledger.stopped_at)
            if now < waited_at and self._rights.has_rivals:
                state.changes_due = min(state.changes_due, waited_at)
        self._claimant = claimant
        return self._rights
