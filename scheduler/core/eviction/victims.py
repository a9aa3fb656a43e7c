"""The one judge of victims: whether these pods may be evicted for a claimant, and at what cost."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain
from operator import attrgetter

from attrs import evolve

from predicates.evaluation.pipeline import Verdict
from predicates.evaluation.results import Result
from predicates.model.pods import Pod
from predicates.snapshot.changes import OBJECTS
from predicates.snapshot.cluster import Snapshot
from scheduler.core.eviction.guards import Guard, VictimSearch
from scheduler.core.eviction.policy import Marks, VictimPolicy, gives_way
from scheduler.core.findings import Candidate
from scheduler.core.messages import NO_VICTIMS, WHOLE
from scheduler.core.placement import active_filters
from scheduler.core.planning.bounds import companion_keys

Reasons = tuple[str, ...]  # Why evictions on a node would not do.
COSTS_MORE: Reasons = ("node(s) had victims that cost more than another node's",)
FEW_NODES = 16  # Among so few, asking each costs little, and nothing is recalled.
_MOST_REMEMBERED = 32
_RECALL_SECONDS = 30.0


class NodeAnswers:
    """What each node last answered to each sort of claimant, with the state of the node at the time."""

    def __init__(self) -> None:
        self._by_sort: dict[Hashable, dict[int, tuple[Hashable, Candidate | Reasons]]] = {}

    def of(self, sort: Hashable) -> dict[int, tuple[Hashable, Candidate | Reasons]]:
        """Return the answers by row for one sort of claimant. The sort that has been kept longest makes room."""
        if sort not in self._by_sort and len(self._by_sort) >= _MOST_REMEMBERED:
            del self._by_sort[next(iter(self._by_sort))]
        return self._by_sort.setdefault(sort, {})


class VictimJudge:
    """Answers for one claimant and the victims that are already chosen, on the cluster as it stands.

    The first guard is the budgets', whose penalty counts before anything else. Guards forbid in the reverse order.
    """

    def __init__(self, search: VictimSearch, policy: VictimPolicy, guards: list[Guard], answers: NodeAnswers) -> None:
        self.nodes_searched = 0  # Those for which no answer was remembered.
        self.met_guards = False  # Then the victims on one node can use up those that another could give.
        self._claimant, self._cluster, self.earlier = search.claimant, search.cluster, search.earlier
        self._policy, self._guards, self._answers = policy, guards, answers
        self._marks = search.marks
        self._further: dict[Hashable, list[Pod] | None] = {}
        self._filters: list[Result] | None = None
        self._lasting: dict[int, tuple[Hashable, Candidate | Reasons]] = {}  # Shared with later judges.
        self._priced_lately: dict[int, tuple[Hashable, Candidate | Reasons]] = {}  # Likewise, but only as a guide.
        self._own: dict[int, tuple[Hashable, Candidate | Reasons]] = {}
        self._assessed: dict[Hashable, Candidate | None] = {}  # Each node of a whole gang asks about the same set.

    @property
    def price_key(self) -> Hashable:
        """Equal for claimants to which the same victims cost about the same, for a short while."""
        budgets, moment = self._cluster.budgets.version, self._cluster.now // _RECALL_SECONDS
        return self._policy.price_key(self._claimant), self._sort, budgets, moment

    @property
    def _sort(self) -> Hashable:
        """What the guards and the order of victims take from the claimant."""
        return self._claimant.priority, *(guard.key for guard in self._guards)

    def assess(self, pods: Iterable[Pod]) -> Candidate | None:
        """Return all who would go with these pods, and at what cost, or None if they may not go."""
        victims = self.most_important_first(self.with_whole_gangs(pods).values())
        if not (victims and all(may_evict(self._policy, self._marks, self._claimant, pod) for pod in victims)):
            return None
        if not self.guards_allow(victims):
            return None
        if self._allows(victims):
            together = {uid for gang in self._whole_gangs(victims) for uid in gang}
            return self._priced("", victims, [guard.costly(victims) for guard in self._guards], together)
        own = tuple([pod.uid for pod in victims if self._policy.is_own(self._claimant, pod)])
        if len(own) < len(victims) and own not in self._further:
            self._further[own] = self._policy.further_victims(self._claimant, victims, self)
        return self.assess([*victims, *further]) if (further := self._further.get(own)) else None

    def cheapest_on(self, verdict: Verdict, row: int, rival: Candidate | None = None) -> Candidate | Reasons:
        """Return the cheapest victims with which one node would take the claimant, or why there are none.

        Further victims only add to the cost, so they are not sought where the `rival` is cheaper already. That gives
        `COSTS_MORE`.
        """
        state = self._state_of(verdict, row)
        known = self._own.get(row) or self._lasting.get(row)
        if known and known[0] == state:
            answer = known[1]
        else:
            here = self._cluster.load.pods_on(row)
            pods = self.most_important_first(
                pod for pod in here if may_evict(self._policy, self._marks, self._claimant, pod)
            )
            answer = self._search_node(verdict, row, pods)
            is_guarded = any(guard.concerns(pod) for pod in pods for guard in self._guards)
            (self._own if is_guarded or verdict.nominated_pods(row) else self._lasting)[row] = state, answer
            if is_guarded and isinstance(answer, Candidate) and not any(map(self._guards[0].concerns, pods)):
                self._priced_lately[row] = state, answer
            else:
                self._priced_lately.pop(row, None)
            self.met_guards |= is_guarded
            self.nodes_searched += 1
        if isinstance(answer, Candidate) and not self._allows(answer.victims):
            if rival and rival.cost <= answer.cost:
                return COSTS_MORE
            found = self.assess(answer.victims)
            return evolve(found, node_name=answer.node_name) if found else (NO_VICTIMS,)
        return answer

    def recall(self, verdict: Verdict, row: int) -> Candidate | None:
        """Return what a like claimant found on a node that has not changed, although its guards may now say otherwise.

        It serves to choose which nodes to ask, and nobody is evicted on it. A node with a budget is always asked.
        """
        state, known = self._state_of(verdict, row), self._priced_lately.get(row)
        if not (known and known[0] == state and isinstance(found := known[1], Candidate)):
            return None
        return found if all(map(self._cluster.placed.__contains__, found.together)) else None

    def forget_recalled(self) -> None:
        """Drop what `recall` would give, since it has proved wrong."""
        self._priced_lately.clear()

    def guards_allow(self, victims: list[Pod]) -> bool:
        """Return whether no guard forbids these victims, given most important first, whatever the policy says."""
        return len(self._evictable(victims)) == len(victims)

    def with_whole_gangs(self, pods: Iterable[Pod]) -> dict[str, Pod]:
        """Return by UID these pods, the pods that they own, and the rest of each gang that they break."""
        victims, before = {pod.uid: pod for pod in pods}, 0
        while before < len(victims):
            before = len(victims)
            for gang in self._whole_gangs(list(victims.values())):
                victims.update(gang)
        return victims

    def may_move(self, pods: list[Pod]) -> bool:
        """Return whether these pods may be restarted elsewhere so that the claimant can start."""
        return self._policy.may_move(self._claimant, pods)

    def most_important_first(self, pods: Iterable[Pod]) -> list[Pod]:
        """Sort potential victims as the policy does, with the members of broken gangs last.

        Equals go by name. A what-if reorders a node's pods, and the same question must get the same victims.
        """
        pods = sorted(sorted(pods, key=attrgetter("name")), key=self._policy.importance(self._claimant))
        if broken := self._marks.broken:
            pods.sort(key=lambda pod: 2 if self._policy.is_free(pod) else pod.uid in broken)
        return pods

    def in_sparing_order(self, pods: Iterable[Pod]) -> list[Pod]:
        """Sort potential victims: first those that a guard would spare, and then the most important."""
        pods = self.most_important_first(pods)
        return self._costly_first(pods, [guard.costly(pods) for guard in self._guards])

    def _state_of(self, verdict: Verdict, row: int) -> Hashable:
        """Return what a remembered answer for this node depends on. The first call finds like claimants' answers."""
        cluster = self._cluster
        if self._filters is None:
            self._filters = [result for result in active_filters(verdict) if result.stage.reads_pods]
            if not any(result.stage.spans_nodes for result in self._filters):  # Or no answer would last.
                wants = tuple([(result.stage, result.want) for result in self._filters])
                self._lasting = self._answers.of(
                    (wants, self._policy.key(self._claimant), self._sort, cluster.versions.of(OBJECTS))
                )
                self._priced_lately = self._answers.of((wants, self.price_key))
        if not cluster.nominees.by_node:
            return cluster.versions.of_row(row), ()
        return cluster.versions.of_row(row), tuple([other.uid for other in verdict.nominated_pods(row)])

    def _evictable(self, pods: list[Pod]) -> list[Pod]:
        """Return those of these pods, given most important first, that the guards let go all together."""
        allowed = pods[::-1]
        for guard in reversed(self._guards):
            allowed = guard.allowed(allowed)
        return allowed[::-1]

    def _whole_gangs(self, victims: list[Pod]) -> list[Mapping[str, Pod]]:
        """Return the sets of pods that would each have to go whole if these victims went."""
        return [gang for guard in self._guards for gang in guard.whole_gangs(victims)]

    def _allows(self, victims: Sequence[Pod]) -> bool:
        """Ask the policy about these victims and the earlier ones. A broken gang gives way whatever it says."""
        everyone = [*self.earlier, *victims]
        if broken := self._marks.broken:
            everyone = [pod for pod in everyone if not gives_way(broken, self._claimant, pod)]
        return self._policy.allows(self._claimant, everyone)

    def _costly_first(self, pods: list[Pod], costly: list[set[str]]) -> list[Pod]:
        """Reorder potential victims so that those which a budget, or another guard, would spare come first."""
        budgets, *others = costly
        if any(others):
            importance, spared, broken = (
                self._policy.importance(self._claimant),
                set[str]().union(*others),
                self._marks.broken,
            )
            pods = sorted(
                pods,
                key=lambda pod: (
                    self._policy.is_free(pod),
                    pod.uid in broken,
                    importance(pod)[0],
                    pod.uid not in spared,
                ),
            )
        return sorted(pods, key=lambda pod: pod.uid not in budgets) if budgets else pods

    def _priced(
        self, node_name: str, victims: list[Pod], costly: list[set[str]], together: Collection[str] = ()
    ) -> Candidate:
        """Make a candidate of these victims. `costly` has, for each guard, the UIDs that it would spare."""
        budgets, *others = [guard.penalty(victims, uids) for guard, uids in zip(self._guards, costly, strict=True)]
        working = [pod for pod in victims if pod.uid not in self._marks.broken and not self._policy.is_free(pod)]
        priced = [pod for pod in victims if pod.uid not in self._marks.broken] if working else victims
        cost = (budgets, bool(working), *self._policy.cost(self._claimant, priced, sum(others)))
        return Candidate(node_name, tuple(victims), cost, together, bool(budgets or (working and any(others))))

    def _search_node(self, verdict: Verdict, row: int, pods: list[Pod]) -> Candidate | Reasons:
        """Find victims among a node's potential ones, trying each choice that the guards leave."""
        answer: Candidate | Reasons = ()
        for choice in self._choices(pods):
            answer = self._cheapest_of(verdict, row, choice)
            if isinstance(answer, Candidate) or len(choice) == len(pods):
                return answer
        if answer == (NO_VICTIMS,):
            return answer
        return (next(each.refusal for each in self._guards if len(each.allowed(pods[::-1])) < len(pods)),)

    def _choices(self, pods: list[Pod]) -> Iterator[list[Pod]]:
        """Yield those that may all go, and then the same with each spared pod going in place of a less important one.

        A quorum that can lose one of two members on a node may lose either, and only one of them may make room.
        """
        first = self._evictable(pods)
        yield first
        taken = {pod.uid for pod in first}
        for spared in [pod for pod in reversed(pods) if pod.uid not in taken]:
            instead = {pod.uid for pod in self._evictable([*(pod for pod in pods if pod is not spared), spared])}
            if spared.uid in instead:
                yield [pod for pod in pods if pod.uid in instead]

    def _cheapest_of(self, verdict: Verdict, row: int, pods: list[Pod]) -> Candidate | Reasons:
        """Find the fewest victims. If those would take a whole gang with them, try also to do without its members."""
        answer = self._fewest_victims(verdict, row, pods)
        candidates, takes_a_gang = [], False
        while isinstance(answer, Candidate):
            if not (gangs := self._whole_gangs(list(answer.victims))):
                candidates.append(answer)
                break
            takes_a_gang = True
            if candidate := self._taking_gangs(verdict, row, answer.victims, gangs):
                candidates.append(evolve(candidate, node_name=answer.node_name))
            largest = max(gangs, key=len)
            spared = max(
                (pod for pod in answer.victims if pod.uid in largest), key=lambda pod: pod.uid in self._cluster.owned
            )
            # If this gang alone will do, taking it for the sake of another of its members cannot cost less.
            is_enough = candidate is not None and len(candidate.victims) == len(largest)
            pods = [
                pod
                for pod in pods
                if pod is not spared
                and not (is_enough and pod.uid in largest and any(each is largest for each in self._whole_gangs([pod])))
            ]
            answer = self._fewest_victims(verdict, row, pods)
        return min(candidates, key=lambda each: each.cost, default=(WHOLE,) if takes_a_gang else answer)

    def _taking_gangs(
        self, verdict: Verdict, row: int, victims: Sequence[Pod], gangs: list[Mapping[str, Pod]]
    ) -> Candidate | None:
        """Assess these gangs whole, with the node's other victims that are still needed once they have gone."""
        cluster = self._cluster
        here = [pod for pod in cluster.load.pods_on(row) if any(pod.uid in gang for gang in gangs)]
        if others := [pod for pod in victims if pod not in here]:
            with cluster.what_if(row, remove=here):
                fewer = self._fewest_victims(verdict, row, others)
            if isinstance(fewer, Candidate):
                others = list(fewer.victims)
            elif fewer == (NO_VICTIMS,):
                others = []
        key = (*map(id, gangs), *(pod.uid for pod in others))
        if key not in self._assessed:
            self._assessed[key] = self.assess(chain(others, *(gang.values() for gang in gangs)))
        if (found := self._assessed[key]) and companion_keys(self._claimant):
            with ExitStack() as stack:  # Its companions may be among the victims on other nodes.
                for pod in found.victims:
                    if (place := cluster.nodes.row_of(pod.node_name)) is not None:
                        stack.enter_context(cluster.what_if(place, remove=[pod]))
                if verdict.refusal_at(row, self._filters):
                    return None
        return found

    def _fewest_victims(self, verdict: Verdict, row: int, pods: list[Pod]) -> Candidate | Reasons:
        """Remove every pod that may go, then put back as many as fit, the most valuable first."""
        cluster = self._cluster
        costly = [guard.costly(pods) for guard in self._guards]
        refusal_here = partial(verdict.refusal_at, row, self._filters)
        with cluster.what_if(row, remove=pods):
            if refusal := refusal_here():
                return tuple(reason.text for reason in refusal[1])
            victims = fewest_to_remove(cluster, row, self._costly_first(pods, costly), refusal_here)
        return (
            self._priced(cluster.nodes[row].name, self.most_important_first(victims), costly)
            if victims
            else (NO_VICTIMS,)
        )


def may_evict(policy: VictimPolicy, marks: Marks, claimant: Pod, pod: Pod) -> bool:
    """Return whether the pod is a potential victim: by the policy or as a broken gang's, unless it is overdue."""
    if pod.uid in marks.overdue:
        return False
    return policy.may_evict(claimant, pod) or gives_way(marks.broken, claimant, pod)


def fewest_to_remove(cluster: Snapshot, row: int, pods: list[Pod], is_refused: Callable[[], object]) -> list[Pod]:
    """Put back in order each of these pods that a what-if has removed, and return those that cannot stay."""
    removed = []
    with ExitStack() as staying:
        for pod in pods:
            with ExitStack() as reprieve:
                reprieve.enter_context(cluster.what_if(row, add=[pod]))
                if is_refused():
                    removed.append(pod)
                else:
                    staying.enter_context(reprieve.pop_all())
    return removed
