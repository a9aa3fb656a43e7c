"""The cheapest victims for one member after another, without a search of the cluster for each."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from heapq import heappop, heappush
from random import Random

import numpy as np
from attrs import evolve

from predicates.evaluation.pipeline import Verdict
from predicates.model.pods import Pod
from predicates.snapshot.arrays import Ints, Mask
from predicates.snapshot.cluster import Snapshot
from scheduler.core.actions import Evict
from scheduler.core.eviction.victims import FEW_NODES, VictimJudge
from scheduler.core.findings import Candidate
from scheduler.core.gangs.classes import MemberClass
from scheduler.core.gangs.domains import Roster
from scheduler.core.parts import Parts
from scheduler.core.planning.bounds import FreeRoom
from scheduler.core.work import MAY_SET_ASIDE, Work

Shortlist = list[tuple[tuple[float, ...], int]]  # A heap of nodes, by what their victims cost when last asked.

_FEW = 16


class Victims:
    def __init__(self, parts: Parts, roster: Roster, random: Random) -> None:
        self._parts, self._roster, self._random = parts, roster, random
        self._last_found = defaultdict[MemberClass, dict[int, Candidate | None]](dict)  # Perhaps out of date.
        self._judge: tuple[Hashable, VictimJudge, Verdict] | None = None
        self.asked = 0
        self.met_guards = False

    def cheapest(
        self,
        members: MemberClass,
        pod: Pod,
        among: Mask,
        rank: Ints | None,
        earlier: list[Pod],
        shortlist: Shortlist | None,
        wanted: int,
    ) -> Work[Candidate | None]:
        """Return the cheapest victims that make room for one member.

        The caller keeps `shortlist` for `wanted` more members. Without one, only a few nodes are compared.
        """
        if shortlist is None:
            shortlist, enough = [], _FEW
        else:
            profile = self._parts.profile_of(pod)
            share = int(np.count_nonzero(among)) * profile.min_candidates_percent // 100
            enough = wanted + max(share, profile.min_candidates)
        for is_last in (False, True):
            while shortlist:
                _, index = heappop(shortlist)
                if not among[index]:
                    continue
                is_unasked = index not in self._last_found[members]
                recalled = self._recall(pod, index, earlier) if is_unasked else None
                found = self._ask(members, pod, index, earlier)
                if recalled and (
                    found is None or found.is_penalised > recalled.is_penalised
                ):  # The rest of the sample may be as wrong.
                    self._judges(pod, earlier)[0].forget_recalled()
                    shortlist.clear()
                elif found:
                    heappush(shortlist, entry := (_price(found, rank, index), index))
                    # If the victims are those recalled, only time has moved their cost, as it has the others'.
                    if shortlist[0] is entry or (recalled and recalled.victims == found.victims):
                        return found
                yield MAY_SET_ASIDE
            if not is_last:
                yield from self._sample(members, pod, among, rank, earlier, shortlist, wanted, enough)
        # What was sampled may have been out of date, or not allowed beside the earlier victims.
        for index in np.flatnonzero(among).tolist():
            if found := self._ask(members, pod, index, earlier):
                return found
            yield MAY_SET_ASIDE
        return None

    def _sample(
        self,
        members: MemberClass,
        pod: Pod,
        among: Mask,
        rank: Ints | None,
        earlier: list[Pod],
        shortlist: Shortlist,
        wanted: int,
        enough: int,
    ) -> Work[None]:
        """Add nodes to the shortlist, with their victims' cost, until it has enough to which no guard objects."""
        indexes = np.flatnonzero(among)
        indexes = np.roll(indexes, self._random.randrange(len(indexes) or 1))
        may_recall = len(indexes) > FEW_NODES
        for index in (indexes if rank is None else indexes[np.argsort(rank[indexes], kind="stable")]).tolist():
            if not (
                found := self._last_found[members].get(index)
                or (self._recall(pod, index, earlier) if may_recall else None)
            ):
                found = self._ask(members, pod, index, earlier)
                yield MAY_SET_ASIDE
            if found:
                heappush(shortlist, (_price(found, rank, index), index))
                wanted -= not found.is_penalised
                if len(shortlist) >= enough and wanted <= 0:
                    return

    def _ask(self, members: MemberClass, pod: Pod, index: int, earlier: list[Pod]) -> Candidate | None:
        """Return the cheapest victims on one node as things are now, if it has any."""
        if (row := self._roster.row(index)) is None:
            return None
        judge, verdict = self._judges(pod, earlier)
        searched = judge.nodes_searched
        answer = judge.cheapest_on(verdict, row)
        self.asked += judge.nodes_searched - searched
        self.met_guards |= judge.met_guards
        found = self._last_found[members][index] = answer if isinstance(answer, Candidate) else None
        return found

    def _recall(self, pod: Pod, index: int, earlier: list[Pod]) -> Candidate | None:
        """Return the victims that an earlier search found on one node, as a guide to what it costs."""
        judge, verdict = self._judges(pod, earlier)
        return None if (row := self._roster.row(index)) is None else judge.recall(verdict, row)

    def _judges(self, pod: Pod, earlier: list[Pod]) -> tuple[VictimJudge, Verdict]:
        """Return the member's judge of victims and its verdict, which last until the snapshot changes."""
        subject = pod.uid, self._parts.state.cluster.versions.now
        if self._judge is None or self._judge[0] != subject:
            self._judge = subject, self._parts.preemption.judge(pod, earlier), self._parts.judge(pod)
        return self._judge[1:]


def with_fewer_victims(cluster: Snapshot, assignments: list[tuple[Pod, str]], evictions: list[Evict]) -> list[Evict]:
    """Spare those whose requests fit again, because a later eviction on their node has freed more than was lacking."""
    rounds = Counter(name for eviction in evictions for name in {pod.node_name for pod in eviction.victims})
    rows = {name: cluster.nodes.row_of(name) for name, count in rounds.items() if count > 1}
    free = {name: FreeRoom(cluster, row) for name, row in rows.items() if row is not None}
    for pod in (pod for eviction in evictions for pod in eviction.victims if pod.node_name in free):
        free[pod.node_name].add(pod, -1)
    for pod, name in assignments:
        if name in free:
            free[name].add(pod)
    spared = set()
    # The later victims cost more, so they are spared first.
    for pod in (pod for each in reversed(evictions) if not each.is_whole for pod in each.victims):
        if pod.node_name in free and not free[pod.node_name].lacking(pod):
            free[pod.node_name].add(pod)
            spared.add(pod.uid)
    fewer = [evolve(each, victims=tuple([pod for pod in each.victims if pod.uid not in spared])) for each in evictions]
    return [each for each in fewer if each.victims] if spared else evictions


def _price(candidate: Candidate, rank: Ints | None, index: int) -> tuple[float, ...]:
    """Return a sort key for one node's victims: their cost, with the node's closeness before their age."""
    return candidate.cost if rank is None else (*candidate.cost[:-1], int(rank[index]), candidate.cost[-1])
