"""How each queue stands, as plain values for reports, metrics, messages and the quotas' status."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

from attrs import frozen

from predicates.model.elastic_quotas import ElasticQuota
from predicates.model.pods import Pod
from predicates.model.selectors import Selector
from scheduler.core.parts import Parts
from scheduler.core.queue.units import Unit
from scheduler.core.quotas import messages
from scheduler.core.quotas.asking import Asking
from scheduler.core.quotas.charges import Amounts, Charge, Tally, add
from scheduler.core.quotas.ledger import Ledger
from scheduler.core.quotas.order import Rank, rank_of
from scheduler.core.quotas.requests import Requests, over_max
from scheduler.core.quotas.teams import Request, Team


@frozen
class Waiting:
    pods: tuple[Pod, ...]
    gang: str | None
    needs: Amounts
    is_guaranteed: bool  # Along with the guaranteed units before it.
    is_over_quota: bool


@frozen
class QueueStatus:
    """One quota, with all that is below it, or what a namespace has outside any quota."""

    namespace: str
    quota: ElasticQuota | None
    problem: str
    ancestors: tuple[str, ...]  # The parent first.
    namespaces: tuple[str, ...]  # Those that have joined it.
    allocatable: Amounts  # On its nodes.
    min: Amounts
    used: Amounts
    held: Amounts  # The part of that which is room kept for pods that wait.
    borrowed: Amounts
    share: float
    waiting: tuple[Waiting, ...]  # In order. Those of its children are not among them.

    @property
    def unmet(self) -> Amounts:
        """What waits although a guarantee covers it."""
        total: dict[str, int] = {}
        for unit in self.waiting:
            add(total, unit.needs, unit.is_guaranteed)
        return total


class QuotaStatus:
    """Nothing here reads the snapshot's pods, so it may be asked in the middle of a trial."""

    def __init__(self, parts: Parts, ledger: Ledger, requests: Requests) -> None:
        self._parts, self._ledger, self._requests = parts, ledger, requests
        self.asking = Asking(parts.state.queue, requests)

    def totals(self) -> tuple[Amounts, Amounts]:
        """Return what the pool has of each governed resource, and what the guarantees add up to."""
        self._ledger.refresh()
        return self._ledger.totals, self._ledger.guaranteed

    def faults(self) -> list[tuple[str | None, str]]:
        """Return what is wrong with the quotas, each with its namespace if it concerns only one."""
        self._ledger.refresh()
        return list(messages.problems(self._ledger))

    def problems(self) -> list[tuple[str | None, str]]:
        """Return the faults, and then where the pool is too small for the quotas."""
        return [*self.faults(), *((None, text) for text in messages.shortfalls(self._ledger))]

    def used(self, namespace: str, selector: Selector | None = None) -> Amounts:
        """Return what is charged to a quota, or to a namespace that has none."""
        self._ledger.refresh()
        queues = self._ledger.queues
        return (queues.by_quota.get((namespace, selector)) or queues.of(namespace).teams[-1]).used.amounts

    def queue_of(self, namespace: str) -> str | None:
        """Return the name of the namespace's queue, or None if it is in none."""
        self._ledger.refresh()
        name = self._ledger.queues.homes.get(namespace, namespace)
        return name if name in self._ledger.queues.by_name else None

    def paths(self, namespace: str) -> list[list[QueueStatus]]:
        """Describe each quota of the namespace's queue and then its ancestors, without what waits in them."""
        self._ledger.refresh()
        paths = (team.path for team in self._ledger.queues.of(namespace).teams if team.quota)
        # A parent's own pods are shown with it.
        return [
            [self._status(team, (), ()) for team in path[len(path) > 1 and path[0].name == path[1].name :]]
            for path in paths
        ]

    def is_too_large(self, pod: Pod) -> bool:
        """Return whether the pod's unit would pass a limit even if its queue had no other work."""
        self._ledger.refresh()
        request, gang = self._requests.starting(pod)[1], self._parts.gangs.gang_of(pod)
        members = self._ledger.members.get(gang.key, {}).values() if gang else ()

        def alone(team: Team, charges: list[Charge]) -> Amounts:
            own = (charge for each in members if team in each.team.path for charge in each.charges)
            return Tally().after([*charges, *own])

        return bool(over_max(request, alone)) or any(
            alone(part.team, part.charges).get(name, 0) > limit
            for part in (request, *request.others)
            for name, limit in self._requests.protected_over_min(part).items()
        )

    def in_order(self) -> dict[str, list[list[Pod]]]:
        """Return the pods of each queue's waiting units, in the order in which that queue tries them."""
        found = defaultdict[str, list[list[Pod]]](list)
        for unit in self._units():
            if name := self.queue_of(unit.first.pod.namespace):
                found[name].append(unit.pods)
        return found

    def _units(self) -> list[Unit]:
        """Return the waiting units by priority and then by age, with the urgent ones first."""
        return sorted(self._parts.state.queue.units.values(), key=lambda each: (not each.urgent, each.rank))

    def resource_seconds(self, now: float) -> Iterator[tuple[str, str, float]]:
        """Yield each namespace and governed resource, with the amount times the seconds that its pods have held it."""
        self._ledger.refresh()
        return self._ledger.usage.seconds(now)

    def stop_ageing(self, now: float) -> None:
        """Keep pods within their minimum run time from now on, for a simulation whose clock jumps."""
        self._ledger.stopped_at = now

    def teams(self) -> list[QueueStatus]:
        """Describe each quota, and each namespace that has or wants a governed resource outside one.

        Children follow their parent, and siblings are in the order of their turns.
        """
        queues, units = self._ledger.queues, defaultdict[Team, list[tuple[Unit, Request]]](list)
        self._ledger.refresh()
        outside = {name: queue.teams[0] for name, queue in queues.outside.items()}
        for unit in self._units():
            team = (request := self._requests.starting(unit.first.pod)[1]).team
            units[team if team.name in queues.by_name else outside.setdefault(team.name, team)].append((unit, request))
        children, joined = defaultdict[Team | None, list[Team]](list), defaultdict[str, list[str]](list)
        # Siblings share what their parent's guarantee has left, so the one whose unit is first counts first.
        for team in dict.fromkeys([*units, *sorted(queues.teams(), key=str)]):
            children[team.ancestors[0] if team.ancestors else None].append(team)
        for namespace, home in sorted(queues.homes.items()):
            joined[home].append(namespace)
        ahead = defaultdict[Hashable, Counter[str]](Counter)

        def below(parent: Team | None) -> tuple[tuple[Rank, Unit, Request] | None, list[QueueStatus]]:
            found = []
            for team in children[parent]:
                first, rows = below(team)
                if queues.of(team.name).shape.problem:
                    first = None  # It gets no turn until its quota is mended.
                elif first:
                    first = rank_of(*first[1:], team, is_guaranteed=not first[0][1]), *first[1:]
                elif units[team]:
                    first = rank_of(*units[team][0], team), *units[team][0]
                if not (parent and parent.name == team.name):  # A parent's own pods are shown with it.
                    own = next((each for each in children[team] if each.name == team.name), team)
                    waiting = tuple([self._waiting(unit, request, ahead) for unit, request in units[own]])
                    rows.insert(0, self._status(team, waiting, tuple(joined[team.name])))
                found.append((first, rows, team))
            found.sort(key=lambda each: (each[0] is None, each[0][0] if each[0] else (), each[2].name, str(each[2])))
            return found[0][0] if found else None, [row for _, rows, _ in found for row in rows]

        rows = below(None)[1]
        return [row for row in rows if row.quota or row.used or any(each.needs for each in row.waiting)]

    def _status(self, team: Team, waiting: tuple[Waiting, ...], namespaces: tuple[str, ...]) -> QueueStatus:
        """Describe one team: what it uses, holds and borrows, and what waits."""
        used = {name: amount for name, amount in team.used.amounts.items() if amount}
        nominees = (each for leaf in team.leaves for each in leaf.nominees.values())
        rest = team.used.after((), [charge for charged in nominees for charge in charged.charges])
        held = {name: amount - rest[name] for name, amount in used.items() if amount != rest[name]}
        problem, ancestors = (
            self._ledger.queues.of(team.name).shape.problem,
            tuple([each.name for each in team.ancestors]),
        )
        return QueueStatus(
            team.name,
            team.quota,
            problem,
            ancestors,
            namespaces,
            team.totals,
            team.min,
            used,
            held,
            team.borrowed(used),
            team.share(used),
            waiting,
        )

    def _waiting(self, unit: Unit, request: Request, ahead: defaultdict[Hashable, Counter[str]]) -> Waiting:
        """Describe a waiting unit: what it needs, and whether a guarantee covers it after those `ahead` of it."""
        first, gang_of, prices = unit.first.pod, self._parts.gangs.gang_of, self._ledger.prices
        pods = [pod for part in (request, *request.others) for pod in part.pods]
        charges: list[Charge] = [charge for pod in pods for charge in prices.charges(pod, gang_of(pod))]
        is_guaranteed = False
        if request.is_protected:
            add(after := request.team.protected.after(request.charges), ahead[request.team, "protected"])
            is_guaranteed = request.team.covers(request.resources, after)
            add(ahead[request.team, "protected"], Tally().after(request.charges), is_guaranteed)
        for team in () if request.is_protected else request.team.path:
            add(after := team.claimed.after(request.charges), ahead[team])
            is_guaranteed |= team.covers(request.resources, after)
        is_guaranteed &= not self._ledger.queues.of(request.team.name).shape.problem
        for team in request.team.path if is_guaranteed else ():
            add(ahead[team], team.claimed.after(request.charges))
            add(ahead[team], team.claimed.amounts, -1)
        gang = gang_of(first) if unit.key != first.uid else None
        needs = Tally().after(charges if gang else prices.charges(first, None))
        return Waiting(
            tuple(unit.pods), gang.name if gang else None, needs, is_guaranteed, self._requests.is_over_quota(request)
        )
