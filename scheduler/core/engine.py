"""The one decision path: `run`, `simulate`, `explain` and the extender all stand on it.

`step` makes one decision. It yields the actions that follow, and None wherever its caller may let other work run.
The snapshot may be in the middle of a trial then, so nothing may reach the state until the step has ended.
"""

from collections.abc import Generator, Sequence
from random import Random

from predicates.evaluation.diagnosis import Diagnosis
from predicates.evaluation.equivalence import EquivalenceCache
from predicates.evaluation.pipeline import Verdict
from predicates.model.pods import Pod
from predicates.model.selectors import Selector
from predicates.model.sharing import NONE, forget_all
from predicates.rule import RuleError
from predicates.snapshot.arrays import row_count
from predicates.snapshot.changes import NODE_CHANGED
from scheduler.core.actions import SCHEDULER_ERROR, UNSCHEDULABLE, Action, Bind, Evict, Refuse, Work
from scheduler.core.eviction.preemption import Candidate, NoCandidate, Preemption
from scheduler.core.gangs.decisions import GangDecisions
from scheduler.core.gangs.membership import Gang, GangKey
from scheduler.core.gangs.trial import GangPlan
from scheduler.core.placement import changes_at, find_row, helpful_changes, own_rule, relevant_changes
from scheduler.core.profiles import Profile, RuleTypes, build_profile
from scheduler.core.queue.pending import ACTIVE, TAKEN, Entry, Lot, SchedulingQueue
from scheduler.core.settings import ProfileSettings
from scheduler.core.state import VICTIMS_CHANGED, ClusterState

# Looking at parked pods is paced by what it costs, so that it takes a small share of the time however many wait.
_REST_PER_LOOK_SECONDS = 0.0005

Steps = Generator[Action | None, None, None]


class Engine:
    def __init__(
        self,
        profiles: Sequence[ProfileSettings] = (ProfileSettings(),),
        *,
        user_rules: RuleTypes = NONE,
        pool: Selector | None = None,
        equivalence_cache: bool = True,
        backoff_seconds: tuple[float, float] = (1.0, 10.0),
        every_pod: bool = False,
        seed: int | None = None,
    ) -> None:
        """With `every_pod`, pods of other schedulers are decided too, under the first profile."""
        self.cache = EquivalenceCache(enabled=equivalence_cache)
        self.profiles = {each.name: build_profile(each, self.cache, user_rules, pool) for each in profiles}
        self.random = Random(seed)
        self.queue = SchedulingQueue(*backoff_seconds)
        self.state = ClusterState(lambda pod: every_pod or pod.scheduler_name in self.profiles, self.queue)
        self.cluster = self.state.cluster
        self.preemption = Preemption(self.cluster, self.state.gangs, self.state.being_evicted, self.random)
        self._gangs = GangDecisions(self.state, self.profile_of, self.preemption, self.random)
        self._review_at = 0.0

    def profile_of(self, pod: Pod) -> Profile:
        return self.profiles.get(pod.scheduler_name) or next(iter(self.profiles.values()))

    def judge(self, pod: Pod) -> Verdict:
        return self.profile_of(pod).pipeline.judge(pod, self.cluster)

    def next_step_at(self) -> float | None:
        """When `step` next has something to do, if nothing else happens."""
        if self.queue.sizes[ACTIVE] or self.state.gangs.changed:
            return self.cluster.now
        review = self._review_at if self.state.changes and self.queue.lots else None
        return min((moment for moment in (review, self.queue.next_timer()) if moment is not None), default=None)

    def step(self, now: float) -> Steps:
        """`now` is in seconds since the epoch, and never goes back."""
        self.cluster.now = now
        if self.state.gangs.changed:
            self._gangs.follow_changes()
        if self.state.changes and (now >= self._review_at or not self.queue.lots):
            yield from self._review()
        entry = self.queue.pop(now)
        if entry is None:
            return
        entries = [entry]
        try:
            if gang := self.unstarted_gang(entry.pod):
                yield from self._gangs.decide(gang, entries)
            else:
                yield from self._decide(entry)
        except RuleError as error:
            for each in entries:
                if each.pod.uid not in self.state.assumed:
                    each.last_reported = None
                    self.queue.back_off(each, "ScheduleAttemptFailure")
                    yield Refuse(each.pod, SCHEDULER_ERROR, str(error), self.cluster.nominees.node_of(each.pod.uid))

    def tidy(self) -> None:
        """Let go of what was kept for workloads that have gone. Call it every few minutes, between steps."""
        self.cluster.pods.drop_unused()
        self.cache.drop_unused()
        forget_all()

    def eviction_failed(self, eviction: Evict, spared: Sequence[Pod]) -> None:
        """Some victims are staying, so the room will not come."""
        self.state.being_evicted.difference_update(pod.uid for pod in spared)
        entry = self.queue.entries.get(eviction.preemptor.uid)
        if entry and entry.state != TAKEN:
            self.state.nominate(entry.pod, "")
            self.queue.back_off(entry, "ScheduleAttemptFailure")

    def unstarted_gang(self, pod: Pod) -> Gang | None:
        """The pod's gang, unless enough of it has started that the pod is only a replacement or an extra."""
        return self._gangs.unstarted(pod)

    def plan_gang(self, gang: Gang, *, may_preempt: bool) -> Work[tuple[GangPlan | None, str]]:
        """Try the gang, if enough of it exists. Also return what its waiting members should say."""
        return self._gangs.plan(gang, may_preempt=may_preempt)

    def seek_room(
        self, profile: Profile, verdict: Verdict, diagnosis: Diagnosis
    ) -> Work[tuple[str, Candidate | NoCandidate | None]]:
        """For a pod that fits nowhere: its message, and what preemption found if it was tried."""
        if not (profile.preempts and diagnosis.nodes):
            return diagnosis.message, None
        found = yield from self.preemption.search(profile, verdict, diagnosis)
        afterword = "" if isinstance(found, Candidate) else f" preemption: {found.message}"
        return diagnosis.message + afterword, found

    def _decide(self, entry: Entry) -> Steps:
        self.queue.attempt(entry, self.cluster.now)
        pod, profile = entry.pod, self.profile_of(entry.pod)
        verdict = profile.pipeline.judge(pod, self.cluster)
        if (row := find_row(verdict, self.random)) is not None:
            yield Bind((self.state.place(entry, verdict, row),))
            return
        diagnosis = verdict.diagnose()
        blocker, until = own_rule(verdict, diagnosis), changes_at(verdict)
        message, found = yield from self.seek_room(profile, verdict, diagnosis)
        if isinstance(found, Candidate):
            nominated = found.node_name
        else:
            nominated = self.cluster.nominees.node_of(pod.uid) if found and found.keeps_nomination else ""
        reads = helpful_changes(diagnosis) | self._opens_preemption(verdict) | NODE_CHANGED
        if nominated:
            reads |= VICTIMS_CHANGED
        self.state.nominate(pod, nominated)
        self.queue.park(
            entry, (verdict.key, pod.may_preempt, bool(nominated)), reads, frozenset(diagnosis.counts), until
        )
        yield Refuse(pod, UNSCHEDULABLE, message, nominated, blocker, tried_preemption=found is not None)
        if isinstance(found, Candidate):
            eviction = Evict(pod, found.victims)
            self.state.expect(eviction)
            yield eviction

    def _review(self) -> Work[None]:
        """Wake the parked pods that the latest changes may have helped."""
        changes, self.state.changes = self.state.changes, 0
        looks = 0
        for lot in [lot for lot in self.queue.lots.values() if lot.reads & changes]:
            if isinstance(lot.key, GangKey):
                self._gangs.wake(lot, "ClusterChanged")
            else:
                looks += 1
                self._look_at(lot, changes)
                yield
        self._review_at = self.cluster.now + looks * _REST_PER_LOOK_SECONDS

    def _look_at(self, lot: Lot, changes: int) -> None:
        pod = next(iter(lot.entries.values())).pod
        try:
            verdict = self.judge(pod)
            fits = row_count(verdict.feasible()) > 0
            openings = self._opens_preemption(verdict)
        except RuleError:
            fits = True  # The attempt will report it.
        if not fits:
            diagnosis = verdict.diagnose()
            lot.reads |= helpful_changes(diagnosis) | openings
            new_victims = changes & openings and diagnosis.resolvable().any()
            if not (new_victims or self.cluster.nominees.node_of(pod.uid) or diagnosis.counts.keys() != lot.reasons):
                return
        self.queue.wake(lot, "ClusterChanged", at_once=fits)

    def _opens_preemption(self, verdict: Verdict) -> int:
        """The kinds of change after which preemption may find room for the pod: none if it cannot preempt."""
        pod = verdict.pod
        if pod.may_preempt and self.profile_of(pod).preempts and self.cluster.pods.any_below(pod.priority):
            return VICTIMS_CHANGED | NODE_CHANGED | relevant_changes(verdict)
        return 0
