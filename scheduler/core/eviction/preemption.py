"""Choose the node where the fewest and least important pods must go, as upstream's DefaultPreemption does."""

import math
from collections import Counter
from collections.abc import Collection, Hashable
from contextlib import ExitStack
from functools import lru_cache, partial
from random import Random

import numpy as np
from attrs import frozen

from predicates.evaluation.diagnosis import Diagnosis, summary
from predicates.evaluation.pipeline import Verdict
from predicates.evaluation.results import Result
from predicates.model.pods import Pod
from predicates.rule import Refusals
from predicates.rules.resources import NodeResourcesFit
from predicates.snapshot.arrays import Mask
from predicates.snapshot.changes import OBJECTS
from predicates.snapshot.cluster import Snapshot
from scheduler.core.actions import Work
from scheduler.core.eviction.protection import Protection
from scheduler.core.eviction.reclaimable import Reclaimable
from scheduler.core.gangs.membership import Gangs
from scheduler.core.placement import active_filters
from scheduler.core.profiles import Profile

NOT_HELPFUL = "Preemption is not helpful for scheduling"
NO_VICTIMS = "No preemption victims found for incoming pod"
PROTECTED = "node(s) had victims that are the pod's peers or that a quorum needs"


@frozen
class Candidate:
    node_name: str
    victims: tuple[Pod, ...]  # Most important first.
    cost: tuple[float, ...]  # Lower is better. It starts with the budgets violated and the gangs broken.


@frozen
class NoCandidate:
    message: str
    keeps_nomination: bool = False


# What one node offers: a candidate, or the reasons why it is none.
_Offer = Candidate | tuple[str, ...]


def importance(pod: Pod) -> tuple[int, float]:
    """Sorts the pods that are most worth keeping first: by priority, then by how long they have run."""
    return -pod.priority, math.inf if pod.started is None else pod.started


class Preemption:
    def __init__(self, cluster: Snapshot, gangs: Gangs, leaving: Collection[str], random: Random) -> None:
        self._cluster, self._gangs, self._being_evicted, self._random = cluster, gangs, leaving, random
        self._reclaimable = lru_cache(maxsize=16)(partial(Reclaimable, cluster=cluster))
        # For one kind of preemptor at a time: each row's offer, and the state of the row that it was made on.
        self._offers: dict[int, tuple[Hashable, _Offer]] = {}
        self._offers_for: Hashable = None

    def is_waiting(self, pod: Pod) -> bool:
        """Whether victims are still leaving the node to which the pod is nominated."""
        row = self._cluster.nodes.row_of(self._cluster.nominees.node_of(pod.uid))
        return row is not None and any(
            other.priority < pod.priority and (other.preempted or other.uid in self._being_evicted)
            for other in self._cluster.load.pods_on(row)
        )

    def search(
        self, profile: Profile, verdict: Verdict, diagnosis: Diagnosis, earlier: Collection[Pod] = ()
    ) -> Work[Candidate | NoCandidate]:
        cluster, pod = self._cluster, verdict.pod
        if not pod.may_preempt:
            return NoCandidate("not eligible due to preemptionPolicy=Never.")
        resolvable = diagnosis.resolvable()
        nominated = cluster.nodes.row_of(cluster.nominees.node_of(pod.uid))
        if nominated is not None and resolvable[nominated] and self.is_waiting(pod):
            return NoCandidate("not eligible due to a terminating pod on the nominated node.", keeps_nomination=True)

        size, potential = len(cluster.nodes), int(np.count_nonzero(resolvable))
        counts = Counter({NOT_HELPFUL: size - potential})
        if not potential or not cluster.pods.any_below(pod.priority):
            return NoCandidate(summary(size, counts | Counter({NO_VICTIMS: potential})))
        resolvable = yield from self._rule_out(verdict, resolvable, counts)

        protection = Protection(pod, cluster, self._gangs, self._being_evicted, earlier)
        filters = [result for result in active_filters(verdict) if result.stage.reads_pods]
        offers = self._remembered_offers(verdict, filters, protection)
        enough = max(potential * profile.min_candidates_percent // 100, profile.min_candidates)
        rows = np.flatnonzero(resolvable)
        best, found = None, 0
        for row in np.roll(rows, self._random.randrange(len(rows) or 1)).tolist():
            state = (cluster.versions.of_row(row), tuple(other.uid for other in verdict.nominated_pods(row)))
            if row in offers and offers[row][0] == state:
                offer = offers[row][1]
            else:
                lower = [other for other in cluster.load.pods_on(row) if other.priority < pod.priority]
                offer = self._offer(verdict, filters, row, sorted(lower, key=importance), protection)
                if not state[1] and all(map(protection.is_unguarded, lower)):
                    offers[row] = (state, offer)
                yield
            if not isinstance(offer, Candidate):
                counts.update(offer)
                continue
            found += 1
            best = offer if best is None or offer.cost < best.cost else best
            if found >= enough and best.cost[:2] == (0, 0):
                break
        return best or NoCandidate(summary(size, counts))

    def _rule_out(self, verdict: Verdict, resolvable: Mask, counts: Counter[str]) -> Work[Mask]:
        """Drop, in columns, the nodes that would refuse the pod even with every lower pod gone."""
        cluster = self._cluster
        reclaimable = self._reclaimable(verdict.pod.priority)
        yield from reclaimable.refresh()
        empty = resolvable & (reclaimable.victims(cluster.nodes.rows) == 0)
        counts[NO_VICTIMS] += int(np.count_nonzero(empty))
        resolvable &= ~empty
        for result in verdict.filters:
            refusals: Refusals = {}
            if isinstance(result.stage.rule, NodeResourcesFit):
                refusals = result.stage.rule.shortages(
                    verdict.pod.template.requests, cluster, cluster.nodes.rows, reclaimable.remaining
                )
            elif not result.stage.reads_pods:
                refusals = result.refusals
            blamed = [(reason, mask & resolvable) for reason, mask in refusals.items()]
            for reason, mask in blamed:
                counts[reason.text] += int(np.count_nonzero(mask))
                resolvable &= ~mask
        return resolvable

    def _remembered_offers(
        self, verdict: Verdict, filters: list[Result], protection: Protection
    ) -> dict[int, tuple[Hashable, _Offer]]:
        """Siblings get the same offer from a node that has not changed, unless a rule looks beyond that node."""
        if any(result.stage.spans_nodes for result in filters) or self._gangs.of(verdict.pod.uid):
            return {}
        wants = tuple((result.stage, result.want) for result in filters)
        subject = (wants, verdict.pod.priority, protection.peers, self._cluster.versions.of(OBJECTS))
        if subject != self._offers_for:
            self._offers, self._offers_for = {}, subject
        return self._offers

    def _offer(
        self, verdict: Verdict, filters: list[Result], row: int, lower: list[Pod], protection: Protection
    ) -> _Offer:
        offer: _Offer = ()
        for potential_victims in protection.choices(lower):
            offer = self._offer_from(verdict, filters, row, potential_victims, protection)
            if isinstance(offer, Candidate) or len(potential_victims) == len(lower):
                return offer
        return offer if offer == (NO_VICTIMS,) else (PROTECTED,)

    def _offer_from(
        self, verdict: Verdict, filters: list[Result], row: int, potential_victims: list[Pod], protection: Protection
    ) -> _Offer:
        """Remove every pod that may go, then put back as many as fit, the most valuable first."""
        cluster = self._cluster
        over_budget, fragile = protection.over_budget(potential_victims), protection.gangs_broken(potential_victims)
        order = sorted(
            potential_victims, key=lambda pod: (pod.uid not in over_budget, self._gangs.of(pod.uid) not in fragile)
        )
        victims = []
        with ExitStack() as stack:
            stack.enter_context(cluster.what_if(row, remove=potential_victims))
            if refusal := verdict.refusal_at(row, filters):
                return tuple(reason.text for reason in refusal[1])
            for pod in order:
                with ExitStack() as reprieve:
                    reprieve.enter_context(cluster.what_if(row, add=[pod]))
                    if verdict.refusal_at(row, filters):
                        victims.append(pod)
                    else:
                        stack.enter_context(reprieve.pop_all())
        if not victims:
            return (NO_VICTIMS,)
        victims.sort(key=importance)
        cost = (
            sum(pod.uid in over_budget for pod in victims),
            len(protection.gangs_broken(victims)),
            victims[0].priority,
            sum(pod.priority + 2**31 for pod in victims),  # Shifted, so that more victims never cost less.
            len(victims),
            -importance(victims[0])[1],
        )
        return Candidate(cluster.nodes[row].name, tuple(victims), cost)
