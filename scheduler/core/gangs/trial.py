"""Find where a whole gang would go. It is tried on the snapshot and taken back, so one that does not fit holds nothing.

1. The nodes that are held for it, as they are.
2. Free room: one domain after another, the narrowest and tightest first.
3. The nodes that are held for it, once the victims that are leaving have gone.
4. Further victims: the required domain in which they cost least.

The search may be set aside between any two steps, so a plan is only believed once it has been confirmed in one go.
"""

import math
from collections.abc import Collection, Hashable, Iterator
from functools import partial
from random import Random
from typing import NamedTuple

import numpy as np
from attrs import define, evolve, field

from predicates.model.pods import Pod
from predicates.rule import Passing, Withdrawal
from predicates.snapshot.arrays import Ints, Mask, row_count
from predicates.snapshot.changes import NODE_CHANGED
from scheduler.core.actions import UNSCHEDULABLE, Evict
from scheduler.core.findings import Candidate
from scheduler.core.gangs.classes import MemberClass, classes_of
from scheduler.core.gangs.domains import Domains, Roster, Routes
from scheduler.core.gangs.needs import Goal, Topology
from scheduler.core.gangs.prices import DomainPrices, Price
from scheduler.core.gangs.room import Counts, main_class
from scheduler.core.gangs.search import Move, Problem, Search
from scheduler.core.gangs.shortfall import obstacle_and_shortfall
from scheduler.core.gangs.victims import Victims, with_fewer_victims
from scheduler.core.parts import Parts
from scheduler.core.placement import changes_at, reason_of, relevant_changes
from scheduler.core.planning.bounds import companion_keys
from scheduler.core.work import MAY_SET_ASIDE, Work, in_one_go, watched

# A step judges one member on every node, counts one class, or finds the victims on one node.
_STEPS = 3000
_STEPS_PER_MEMBER = 8
_STEPS_TO_COMPARE = 1000  # Once some domain will do, so many may go into finding one with cheaper victims.
_MOST_OPTIONAL_DOMAINS = 8  # At each level that is only preferred.
_MOST_EVICTIONS_TO_REVISE = 64
_FEW_NODES = 100  # Among so few, every domain is searched afresh.


class _Scope(NamedTuple):
    nodes: Mask
    rank: Ints | None
    is_optional: bool = False  # A wider scope follows.


class _Found(NamedTuple):
    moves: list[Move]
    scope: _Scope


@define(eq=False)
class GangPlan:
    assignments: list[tuple[Pod, str]] = field(factory=list)  # Each member that has a place, and its node.
    evictions: list[Evict] = field(factory=list)
    complete: bool = False
    waits: bool = False  # It needs victims to go, which may be those of an earlier plan.
    is_outdated: bool = False  # It was complete, but the cluster changed while the search was set aside.
    # The rest tells of the best attempt with nobody evicted.
    fitting: int = 0
    obstacle: str = ""  # What stopped the first member that did not fit.
    shortfall: str = ""  # The same in the job's terms.
    node_reasons: Collection[str] = ()  # What the nodes said to that member.
    reason: str = UNSCHEDULABLE  # For the members' conditions.
    lacks_room: bool = False  # Some node in its reach refused that member only for the pods on it.
    is_passing: bool = False  # That will pass in a moment, as when its claim has yet to be created.
    failure: Exception | None = None  # Set if that was a rule that raised.
    withdrawals: dict[str, Withdrawal] = field(factory=dict)  # By pod UID.
    reads: int = 0
    steps_taken: int = 0  # A measure of what the search cost.
    changes_at: float | None = None


def arrange(parts: Parts, goal: Goal, random: Random, prices: DomainPrices, *, may_preempt: bool) -> Work[GangPlan]:
    """Find nodes, and victims if need be, for a whole gang. Or say what stopped the best attempt."""
    arrangement = _Arrangement(parts, goal, random, prices)
    return (yield from watched(arrangement.plan(may_preempt), arrangement.note_resumed))


class _Arrangement:
    def __init__(self, parts: Parts, goal: Goal, random: Random, prices: DomainPrices) -> None:
        self._parts, self._cluster, self._goal, self._random = parts, parts.state.cluster, goal, random
        self._roster, self._prices = Roster(self._cluster), prices
        self._domains = Domains(self._roster, goal.topology, goal.anchors)
        self._failed = GangPlan(fitting=-1)
        self._was_set_aside = False

    def note_resumed(self, changed: bool) -> None:
        """Record whether the cluster changed while this search was set aside."""
        self._was_set_aside |= changed

    def plan(self, may_preempt: bool) -> Work[GangPlan]:
        """Try the gang on its nominated nodes, then in free room, and then with victims."""
        goal, failed = self._goal, self._failed
        held = [(pod, name) for pod in goal.pods if (name := self._cluster.nominees.node_of(pod.uid))]
        held = [(pod, name) for pod, name in held if goal.allows(pod, name)]
        if not goal.pods:
            return GangPlan(complete=goal.is_met_by(()))
        with self._parts.trial() as trial:
            trial.let_go(goal.pods)
            if plan := (yield from self._confirm(held, [])):
                return plan
            classes = yield from classes_of(self._parts, goal.pods, goal.allowed)
            free = yield from self._problem(classes, [])
            if plan := (yield from self._settle(free, (yield from self._without_victims(free)))):
                return plan
            failed.steps_taken, failed.fitting = free.cost, max(failed.fitting, 0)
            # A member that did fit may get another place, and so make way for one that did not.
            for members in classes:
                failed.reads |= relevant_changes(self._parts.judge(members.example))
                yield MAY_SET_ASIDE
            if may_preempt and not (failed.withdrawals or failed.is_outdated):
                # Supposing any pod evicted also frees the devices of victims that have just gone.
                trial.evict([*self._leaving(held), goal.pods[0]])
                plan = yield from self._confirm(held, [])
                if plan is None and (claimants := [each.example for each in classes if each.may_preempt]):
                    problem = yield from self._problem(classes, claimants)
                    plan = yield from self._settle(problem, (yield from self._with_victims(problem, free)))
                    failed.steps_taken += problem.cost
                if plan:
                    return evolve(
                        failed, assignments=plan.assignments, evictions=plan.evictions, complete=True, waits=True
                    )
        if failed.failure:
            raise failed.failure
        return failed

    def _leaving(self, held: list[tuple[Pod, str]]) -> list[Pod]:
        """Return the victims that are already on their way out, and whose room may be counted on."""
        cluster, uids = self._cluster, set(self._parts.state.marks.being_evicted)
        for name in {name for _, name in held}:
            if (row := cluster.nodes.row_of(name)) is not None:
                uids.update(pod.uid for pod in cluster.load.pods_on(row) if pod.preempted)
        return [cluster.placed[uid] for uid in sorted(uids - self._parts.state.marks.overdue) if uid in cluster.placed]

    def _problem(self, classes: list[MemberClass], claimants: list[Pod]) -> Work[Problem]:
        """Count each class's room on every node, and gather what the searches share."""
        counts, rooms = Counts(self._parts, self._roster, claimants), {}
        for members in classes:
            yield from self._parts.judge_in_pieces(members.example)
            rooms[members] = yield from counts.room(members)
            if (allowed := self._goal.allowed.get(members.example.uid)) is not None:
                rooms[members] = rooms[members] * np.array([name in allowed for name in self._roster.names], bool)
            yield MAY_SET_ASIDE
        # Small members would otherwise scatter over the only nodes that can take the large ones.
        hardest_first = sorted(rooms.items(), key=lambda item: (-item[0].example.priority, int(item[1].sum())))
        victims = Victims(self._parts, self._roster, self._random) if claimants else None
        return Problem(self._parts, self._goal, self._random, self._roster, counts, dict(hardest_first), victims)

    def _without_victims(self, problem: Problem) -> Work[_Found | None]:
        """Search the topology's domains, narrowest first, for one in which the gang fits in free room."""
        domains, routes = self._domains, self._routes(problem, self._domains)
        scopes = []
        narrowest = domains.depth if domains.is_anchored else domains.deepest
        for level in range(narrowest, domains.depth, -1):
            shortlist = yield from self._shortlist(problem, domains, level)
            whole = [domain for domain in shortlist if routes.room[level][domain] >= routes.size]
            scopes += [(level, domain) for domain in routes.best_first(level, whole)[:_MOST_OPTIONAL_DOMAINS]]
        shortlist = yield from self._shortlist(problem, domains, domains.depth)
        scopes += [(domains.depth, domain) for domain in routes.best_first(domains.depth, shortlist)]
        until = self._budget(problem)
        for level, domain in scopes:
            scope = _Scope(domains.nodes(level, domain), routes.rank(level, domain), level > domains.depth)
            if found := (yield from self._search(problem, scope, until)):
                return found
        # Only to say what is missing, in the domain with the most room, or else the most nodes that are only full.
        verdict = self._parts.judge(main_class(problem.rooms)[0].example)
        verdict.feasible()
        usable = domains.total(domains.depth, self._roster.by_index(verdict.diagnose().resolvable().astype(np.int64)))
        nodes = domains.total(domains.depth, np.ones(len(self._roster), np.int64))
        roomiest = int(np.lexsort((nodes, usable, routes.room[domains.depth]))[-1])
        if roomiest in shortlist:
            return None
        return (yield from self._search(problem, _Scope(domains.nodes(domains.depth, roomiest), None), 0))

    def _with_victims(self, problem: Problem, free: Problem) -> Work[_Found | None]:
        """Return the arrangement whose victims cost least."""
        if not (priced := (yield from self._price_domains(problem, free))):
            return None
        price, best = min(priced, key=lambda each: each[0])
        # The last victims may have left more room than was lacking. With them gone first, others may be spared.
        evicting = [move for move in best.moves if move.eviction]
        is_large = bool(evicting and evicting[-1].eviction and evicting[-1].eviction.is_whole)
        if len(evicting) > 1 and (is_large or len(evicting) <= _MOST_EVICTIONS_TO_REVISE):
            other = yield from self._repeat(problem, best.scope, evicting[-1:])
            if other and self._price(other) < price:
                return other
        return best

    def _price_domains(self, problem: Problem, free: Problem) -> Work[list[tuple[Price, _Found]]]:
        """Search the domains, those with most free room first. Of those that a like gang priced, try the cheapest."""
        domains, routes = self._domains, self._routes(problem, self._domains)
        level, free_room = domains.depth, self._routes(free, domains).room[domains.depth]
        shortlist = routes.best_first(level, (yield from self._shortlist(problem, domains, level)))
        sort = self._sort(problem) if len(shortlist) > 1 and len(self._roster) > _FEW_NODES else None
        known = self._prices.recall(sort, domains.ids[level]) if sort else {}
        priced, until = list[tuple[Price, _Found]](), self._budget(problem)
        for domain in sorted(shortlist, key=lambda each: (each in known, known.get(each, ()), -free_room[each])):
            recalled = known.get(domain)
            if recalled and any(price <= recalled for price, _ in priced):
                break
            scope = _Scope(domains.nodes(level, domain), routes.rank(level, domain))
            known.pop(domain, None)
            if found := (yield from self._search(problem, scope, until)):
                priced.append((known.setdefault(domain, self._price(found)), found))
            if priced and problem.cost > _STEPS_TO_COMPARE:
                break
        if sort and not self._was_set_aside:
            self._prices.keep(sort, known)
        return priced

    def _sort(self, problem: Problem) -> Hashable:
        """Return a value that is equal for gangs whose victims in one domain would cost about the same."""
        goal, preemption, versions = self._goal, self._parts.preemption, self._cluster.versions
        if self._was_set_aside or any(members.is_coupled for members in problem.rooms):
            return None
        members = [
            (each.example.template, each.task, len(each.pods), preemption.judge(each.example).price_key)
            for each in problem.rooms
        ]
        return *members, goal.needed, goal.topology, goal.anchors, versions.of(NODE_CHANGED)

    def _routes(self, problem: Problem, domains: Domains) -> Routes:
        """Make what ranks the domains, by their room for the gang's main class of member."""
        main, size = main_class(problem.rooms)
        return Routes(domains, problem.rooms[main], size)

    def _budget(self, problem: Problem) -> int:
        """Return the count of steps at which backtracking must stop."""
        return problem.cost + _STEPS + _STEPS_PER_MEMBER * len(self._goal.pods)

    def _shortlist(self, problem: Problem, domains: Domains, level: int) -> Work[list[int]]:
        """Return the domains of this level that, by counts alone, might take the gang."""
        goal, left = self._goal, {members: len(members.pods) for members in problem.rooms}
        total = partial(domains.total, level)
        fits = yield from problem.counts.could_fit(problem.rooms, left, goal.needed, goal.tasks, total)
        return list(np.flatnonzero(fits).tolist())

    def _search(self, problem: Problem, scope: _Scope, until: int) -> Work[_Found | None]:
        """Place the gang within these nodes: greedily, and then by backtracking until the steps reach `until`."""
        if found := (yield from self._repeat(problem, scope, [])):
            return found
        if not problem.has_choices or problem.cost >= until:
            return None
        narrower = [] if scope.is_optional else (yield from self._for_companions(problem, scope))
        for each in (*narrower, scope):
            if each is not scope and (found := (yield from self._repeat(problem, each, []))):
                return found
            share = 0.1 if each.is_optional else 0.7
            with self._parts.trial() as trial:
                search = Search(problem, trial, each.nodes, each.rank)
                yield from search.backtrack(int(share * (until - problem.cost)))
                if search.is_done:
                    yield from search.add_extras()
                    return _Found(search.moves, each)
        return None

    def _for_companions(self, problem: Problem, scope: _Scope) -> Work[Iterator[_Scope]]:
        """Return the domains to try for members with a pod affinity, so that the first does not pick blindly."""
        key = next((key for members in problem.rooms for key in companion_keys(members.example)), None)
        if key is None:
            return iter(())
        domains = Domains(self._roster, Topology((key,)))
        domains.usable &= scope.nodes
        shortlist = yield from self._shortlist(problem, domains, 1)
        roomiest = self._routes(problem, domains).best_first(1, shortlist)[::-1][:_MOST_OPTIONAL_DOMAINS]
        return (_Scope(domains.nodes(1, domain), scope.rank, is_optional=True) for domain in roomiest)

    def _repeat(self, problem: Problem, scope: _Scope, moves: list[Move]) -> Work[_Found | None]:
        """Make such of these moves as are lawful, and give each other member its best node."""
        with self._parts.trial() as trial:
            search = Search(problem, trial, scope.nodes, scope.rank)
            yield from search.repeat(moves)
            yield from search.fill()
            if search.is_done:
                yield from search.add_extras()
                return _Found(search.moves, scope)
            if not (problem.victims or scope.is_optional) and len(search.moves) > self._failed.fitting:
                yield from self._note_failure(search, scope)
        return None

    def _note_failure(self, search: Search, scope: _Scope) -> Work[None]:
        """Record how many members fitted in this attempt, and why the next did not."""
        failed, goal = self._failed, self._goal
        failed.fitting = len(search.moves)
        stuck = list(filter(search.is_wanted, search.left))
        for members in stuck:
            verdict = self._parts.judge(search.next_pod(members))
            if members is stuck[0]:
                alike = sum(search.left[each] for each in stuck if each.example.requests == verdict.pod.requests)
                lacking = min(alike, max(goal.needed - len(search.moves), 1))
                placed = [move.pod for move in search.moves]
                words = obstacle_and_shortfall(verdict, goal, self._roster, self._domains, scope.nodes, placed, lacking)
                (failed.obstacle, failed.shortfall), failed.failure = words, verdict.failure()
                failed.node_reasons, failed.reason = (diagnosis := verdict.diagnose()).counts, reason_of(verdict)
                failed.lacks_room = bool((diagnosis.resolvable() & self._roster.by_row(scope.nodes)).any())
                failed.is_passing = bool(verdict.rejection and isinstance(verdict.rejection[1], Passing))
            # A claim is taken back only if it keeps the pod from every node, and not just from this domain.
            if not row_count(verdict.feasible()) and (withdrawal := verdict.withdrawal(verdict.diagnose())):
                failed.withdrawals[verdict.pod.uid] = withdrawal
            failed.changes_at = min(filter(None, (failed.changes_at, changes_at(verdict))), default=None)
            yield MAY_SET_ASIDE

    def _price(self, found: _Found) -> Price:
        """Return what all the victims of an arrangement cost together. Lower is better."""
        if not (evictions := [move.eviction for move in found.moves if move.eviction]):
            return ()
        return assessed.cost if (assessed := self._assess(evictions)) else (math.inf,)

    def _assess(self, evictions: list[Evict]) -> Candidate | None:
        """Judge the victims of all these evictions as one set."""
        return self._parts.preemption.judge(_highest_claimant(evictions)).assess(
            pod for each in evictions for pod in each.victims
        )

    def _settle(self, problem: Problem, found: _Found | None) -> Work[GangPlan | None]:
        """Turn a search's result into a plan: spare needless victims, and confirm it on the cluster as it is now."""
        if found is None:
            return None
        if self._was_set_aside:  # A member whose node has been taken meanwhile gets another.
            found = yield from in_one_go(self._repeat(problem, found.scope, found.moves))
        plan = None
        if found:
            assignments = [(move.pod, move.node_name) for move in found.moves]
            evictions = [move.eviction for move in found.moves if move.eviction]
            if (fewer := with_fewer_victims(self._cluster, assignments, evictions)) is not evictions:
                plan = yield from self._confirm(assignments, fewer)
            if evictions or (self._was_set_aside and self._goal.topology.required):
                plan = plan or (yield from self._confirm(assignments, evictions))
            else:
                plan = GangPlan(assignments, complete=True, fitting=len(assignments))
        self._failed.is_outdated = plan is None and self._was_set_aside
        return plan

    def _confirm(self, assignments: list[tuple[Pod, str]], evictions: list[Evict]) -> Work[GangPlan | None]:
        """Return these places as a plan, if their victims are lawful and the gang fits once they have gone."""
        goal, nodes, placed = self._goal, self._cluster.nodes, list[tuple[Pod, str]]()
        if not (assignments and goal.is_met_by(pod for pod, _ in assignments) and self._are_together(assignments)):
            return None
        victims = [pod for eviction in evictions for pod in eviction.victims]
        if victims:
            if (assessed := self._assess(evictions)) is None or len(assessed.victims) > len(victims):
                return None  # They may not all go, or would leave part of a gang behind.
            evictions = self._parts.preemption.with_gangs_together(_highest_claimant(evictions), evictions, assessed)
        with self._parts.trial() as trial:
            trial.evict(victims)
            before = -1
            while before < len(placed) < len(assignments):  # A member may have to follow one that comes after it.
                before = len(placed)
                for pod, node_name in assignments:
                    if pod.uid not in self._cluster.placed and (row := nodes.row_of(node_name)) is not None:
                        if trial.fits(verdict := self._parts.judge(pod), row):
                            trial.place(verdict, row)
                            placed.append((pod, node_name))
                        yield None
        uids = {pod.uid for pod, _ in placed}
        if goal.is_met_by(pod for pod, _ in placed) and all(
            each.claimant and each.claimant.uid in uids for each in evictions
        ):
            return GangPlan(placed, evictions, complete=True, fitting=len(placed))
        return None

    def _are_together(self, assignments: list[tuple[Pod, str]]) -> bool:
        """Return whether these nodes share the required topology's domain, by the labels that they have now."""
        if not self._goal.topology.required:
            return True
        roster = Roster(self._cluster)
        domains = Domains(roster, self._goal.topology, self._goal.anchors)
        indexes = [roster.index_of[name] for _, name in assignments if name in roster.index_of]
        return bool(domains.usable[indexes].all()) and len(set(domains.ids[domains.depth][indexes].tolist())) == 1


def _highest_claimant(evictions: list[Evict]) -> Pod:
    """Return the member of highest priority for which any of these evictions is made."""
    return max((each.claimant for each in evictions if each.claimant), key=lambda pod: pod.priority)
