"""Choose the node where the fewest and least important pods must go, as upstream's DefaultPreemption does."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from heapq import nsmallest
from random import Random

import numpy as np
from attrs import evolve

from predicates.evaluation.diagnosis import Diagnosis
from predicates.evaluation.pipeline import Verdict
from predicates.model.pods import Pod
from predicates.snapshot.arrays import Ints, Mask
from predicates.snapshot.changes import Change
from predicates.snapshot.cluster import Snapshot
from scheduler.core.actions import Evict
from scheduler.core.eviction.guards import BUILT_IN_GUARDS, VictimSearch
from scheduler.core.eviction.policy import LOWER_PRIORITY, Marks, gives_way
from scheduler.core.eviction.victims import COSTS_MORE, FEW_NODES, NodeAnswers, Reasons, VictimJudge, may_evict
from scheduler.core.findings import Candidate, EvictionRule, NoCandidate
from scheduler.core.messages import NO_VICTIMS, NOT_HELPFUL, by_rule
from scheduler.core.planning.bounds import Sums, refusals_without
from scheduler.core.profiles import Profile
from scheduler.core.work import MAY_SET_ASIDE, Work, in_one_go

VICTIMS_CHANGED = int(Change.NODE_PODS | Change.WORKLOADS)  # After these, a search may find what it did not.

_MAX_SUMS = 16
_MOST_ASKED_AGAIN = 4


class Preemption:
    """Searches for the victims of lone pods, and makes the judges that every feature uses."""

    def __init__(self, cluster: Snapshot, marks: Marks, profile_of: Callable[[Pod], Profile]) -> None:
        self.policy = LOWER_PRIORITY
        self.guards = list(BUILT_IN_GUARDS)
        self._cluster, self._marks, self._profile_of = cluster, marks, profile_of
        self._sums: dict[Hashable, Sums] = {}
        self._answers = NodeAnswers()

    def is_possible(self, pod: Pod) -> bool:
        """Return whether the pod is allowed to preempt, and some pod may be its victim."""
        return pod.may_preempt and self._profile_of(pod).preempts and self._has_victims(pod)

    def is_waiting(self, pod: Pod) -> bool:
        """Return whether victims, or what they had, are still leaving the node to which the pod is nominated."""
        row = self._cluster.nodes.row_of(self._cluster.nominees.node_of(pod.uid))
        if row is None:
            return False
        return any(
            (other.preempted or other.uid in self._marks.being_evicted)
            and other.uid not in self._marks.overdue
            and (other.priority <= pod.priority or self.policy.may_evict(pod, other))
            for other in self._cluster.load.pods_on(row)
        ) or self._profile_of(pod).pipeline.judge(pod, self._cluster).awaits_room(row)

    def judge(
        self, claimant: Pod, earlier: Sequence[Pod] = (), being_evicted: Collection[str] | None = None
    ) -> VictimJudge:
        """Make a judge of this claimant's victims. `earlier` are those that the same trial has already removed."""
        marks = self._marks if being_evicted is None else Marks(set(being_evicted))
        search = VictimSearch(claimant, self._cluster, self._profile_of, marks, earlier)
        return VictimJudge(search, self.policy, [guard(search) for guard in self.guards], self._answers)

    def may_evict(self, claimant: Pod, pod: Pod) -> bool:
        """Return whether the pod may be among the claimant's victims."""
        return may_evict(self.policy, self._marks, claimant, pod)

    def eviction(self, claimant: Pod, candidate: Candidate) -> Evict:
        """Make the action that evicts a candidate's victims, each with the rule by which it goes."""
        causes = {}
        for victim in candidate.victims:
            if gives_way(self._marks.broken, claimant, victim):
                cause = by_rule(EvictionRule.BROKEN_GANG, claimant)
            elif (cause := self.policy.cause(claimant, victim)).rule is EvictionRule.PRIORITY:
                if victim.uid in candidate.together:
                    cause = by_rule(EvictionRule.GANG, claimant)
                elif victim.node_name != candidate.node_name:
                    cause = by_rule(EvictionRule.TEAM_LIMIT, claimant)
            causes[victim.uid] = cause
        leaving = {pod.uid for pod in candidate.victims if pod.terminating or pod.uid in self._marks.being_evicted}
        return Evict(claimant, candidate.victims, causes, bool(candidate.together), leaving)

    def with_gangs_together(self, claimant: Pod, evictions: list[Evict], assessed: Candidate) -> list[Evict]:
        """Move all the victims that go whole into one eviction, although some were first taken as extras."""
        if not (together := assessed.together):
            return evictions
        whole = evolve(assessed, victims=tuple([pod for pod in assessed.victims if pod.uid in together]))
        rest = []
        for each in evictions:
            victims = tuple([pod for pod in each.victims if pod.uid not in together])
            if victims:
                rest.append(evolve(each, victims=victims, is_whole=each.is_whole and victims == each.victims))
        return [*rest, self.eviction(claimant, whole)]

    def _has_victims(self, claimant: Pod) -> bool:
        """Return False only if no pod anywhere may be the claimant's victim."""
        has_broken = any(priority <= claimant.priority for priority in self._marks.broken.values())
        return has_broken or self.policy.has_victims(claimant, self._cluster)

    def search(
        self, verdict: Verdict, diagnosis: Diagnosis, random: Random, candidates: list[Candidate] | None = None
    ) -> Work[Candidate | NoCandidate]:
        """Find the node with the cheapest victims for a lone pod. `candidates` gets each one that was considered."""
        cluster, pod = self._cluster, verdict.pod
        if not pod.may_preempt:
            return NoCandidate("not eligible due to preemptionPolicy=Never.")
        resolvable = diagnosis.resolvable()
        nominated = cluster.nodes.row_of(cluster.nominees.node_of(pod.uid))
        if nominated is not None and resolvable[nominated] and self.is_waiting(pod):
            return NoCandidate("not eligible due to a terminating pod on the nominated node.", keeps_nomination=True)
        size = len(cluster.nodes)
        potential = int(np.count_nonzero(resolvable))
        counts = Counter({NOT_HELPFUL: size - potential})
        has_victims = self._has_victims(pod)
        if not (potential and has_victims):
            counts[NO_VICTIMS] = potential
            return NoCandidate(
                None, size, +counts, not has_victims, remark=self.policy.remark(pod) if potential else ""
            )
        rows = yield from self._rule_out(verdict, resolvable, counts)
        profile = self._profile_of(pod)
        enough = max(potential * profile.min_candidates_percent // 100, profile.min_candidates)
        names = list(map(cluster.nodes.names.__getitem__, np.roll(rows, random.randrange(len(rows) or 1)).tolist()))
        if broken := {cluster.placed[uid].node_name for uid in self._marks.broken if uid in cluster.placed}:
            names.sort(key=lambda name: name not in broken)
        recalled = set[str]() if candidates is None and len(names) > FEW_NODES else None
        candidates, judge = [] if candidates is None else candidates, self.judge(pod)
        changed = yield from self._sample(verdict, judge, names, enough, candidates, counts, recalled)
        if recalled:
            if found := self._best_of_recalled(pod, candidates, None if changed else recalled):
                return found
            judge.forget_recalled()
            return (yield from self._search_again(pod, random))
        for candidate in sorted(candidates, key=lambda each: each.cost):
            if confirmed := self._ask_again(pod, candidate.node_name) if changed else candidate:
                return confirmed
            counts[NO_VICTIMS] += 1
        return NoCandidate(None, size, counts, remark=self.policy.remark(pod))

    def potential_victims(self, claimant: Pod) -> Work[Sums | None]:
        """Return at least what the claimant's potential victims request on each node, or None if it cannot preempt."""
        if not self.is_possible(claimant):
            return None
        sort, counts_too = self.policy.widened(claimant)
        key = sort, claimant.priority

        def is_victim(pod: Pod) -> bool:
            return (counts_too(pod) and pod.uid not in self._marks.overdue) or self.may_evict(claimant, pod)

        sums = self._sums[key] = self._sums.pop(key) if key in self._sums else Sums(is_victim, self._cluster)
        if len(self._sums) > _MAX_SUMS:  # The one that has been unused longest makes room.
            del self._sums[next(iter(self._sums))]
        sums.test = is_victim  # The claimant that it was made for may have gone.
        yield from in_one_go(sums.refresh())
        return sums

    def _sample(
        self,
        verdict: Verdict,
        judge: VictimJudge,
        names: list[str],
        enough: int,
        candidates: list[Candidate],
        counts: Counter[str],
        recalled: set[str] | None,
    ) -> Work[bool]:
        """Gather candidates until there are enough, and count the refusals. Return whether the cluster has changed.

        With a set for `recalled`, a node need not be asked, and its name is then added.
        """
        changed = has_unpenalised = False
        rival: Candidate | None = None  # The cheapest of those that were asked.
        for name in names:
            if (row := self._cluster.nodes.row_of(name)) is None:
                continue
            searched = judge.nodes_searched
            if recalled is not None and (known := judge.recall(verdict, row)):
                recalled.add(name)
                answer: Candidate | Reasons = known
            else:
                answer = judge.cheapest_on(verdict, row, rival)
                if recalled is not None and isinstance(answer, Candidate) and not (rival and rival.cost <= answer.cost):
                    rival = answer
            if isinstance(answer, Candidate):
                candidates.append(answer)
                has_unpenalised |= not answer.is_penalised
            else:
                counts.update(answer)
                enough -= answer == COSTS_MORE
            if judge.nodes_searched > searched and (yield MAY_SET_ASIDE):
                changed = True
            if len(candidates) >= enough and has_unpenalised:
                break
        return changed

    def _best_of_recalled(self, pod: Pod, candidates: list[Candidate], unsure: set[str] | None) -> Candidate | None:
        """Ask the nodes that seem cheapest until one proves so, or return None if a guard has changed its mind.

        Only the nodes that are `unsure` need be asked, if it is known which those are.
        """
        confirmed: list[Candidate] = []
        for candidate in nsmallest(_MOST_ASKED_AGAIN, candidates, key=lambda each: each.cost):
            is_sure = unsure is not None and candidate.node_name not in unsure
            found = candidate if is_sure else self._ask_again(pod, candidate.node_name)
            if found is None or found.is_penalised > candidate.is_penalised:
                return None
            confirmed.append(found)
            if found.victims == candidate.victims:  # Only time has moved its cost, as it has the others'.
                break
        return min(confirmed, key=lambda each: each.cost)

    def _search_again(self, pod: Pod, random: Random) -> Work[Candidate | NoCandidate]:
        """Search afresh, and ask every node of the sample."""
        verdict = self._profile_of(pod).pipeline.judge(pod, self._cluster)
        verdict.feasible()
        return self.search(verdict, verdict.diagnose(), random, [])

    def _ask_again(self, pod: Pod, node_name: str) -> Candidate | None:
        """Find one node's victims afresh, because the search was set aside and the cluster has changed."""
        if (row := self._cluster.nodes.row_of(node_name)) is None:
            return None
        verdict = self._profile_of(pod).pipeline.judge(pod, self._cluster)
        return answer if isinstance(answer := self.judge(pod).cheapest_on(verdict, row), Candidate) else None

    def _rule_out(self, verdict: Verdict, resolvable: Mask, counts: Counter[str]) -> Work[Ints]:
        """Return the rows worth a search, and count those that refuse the pod with every potential victim gone."""
        victims = yield from self.potential_victims(verdict.pod)
        assert victims
        empty = resolvable & (victims.of("pods", self._cluster.nodes.rows) == 0)
        counts[NO_VICTIMS] += int(np.count_nonzero(empty))
        resolvable &= ~empty
        for refusals in refusals_without(verdict, victims):
            blamed = [(reason, mask & resolvable) for reason, mask in refusals.items()]
            for reason, mask in blamed:
                counts[reason.text] += int(np.count_nonzero(mask))
                resolvable &= ~mask
        return np.flatnonzero(resolvable)
