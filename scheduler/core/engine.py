"""The one decision path: `run`, `simulate`, `explain` and the extender all stand on it.

`step` makes one decision. It yields the actions that follow, and None wherever its caller may let other work run.
The snapshot may be in the middle of a trial then, so nothing may reach the ledger until the step has ended.
"""

from collections.abc import Generator, Sequence
from random import Random

from predicates.diagnosis import Diagnosis
from predicates.equivalence import EquivalenceCache
from predicates.model.pods import Pod
from predicates.model.selectors import Selector
from predicates.model.sharing import NONE
from predicates.pipeline import Verdict
from predicates.rule import RuleError
from predicates.snapshot.arrays import row_count
from predicates.snapshot.changes import NODE_CHANGED, Change
from scheduler.core.actions import SCHEDULER_ERROR, UNSCHEDULABLE, Action, Bind, Evict, Placement, Refuse, Work
from scheduler.core.gang_trial import GangPlan, GangTrial
from scheduler.core.gangs import PENDING, Gang, GangKey
from scheduler.core.ledger import Ledger
from scheduler.core.placement import changes_at, find_row, helpful_changes, occupy, own_rule
from scheduler.core.preemption import Candidate, NoCandidate, Preemption
from scheduler.core.profiles import Profile, RuleTypes, build_profile
from scheduler.core.queue import ACTIVE, TAKEN, Entry, Lot, Queue
from scheduler.core.settings import ProfileSettings

GANG_HOLD_SECONDS = 120.0

# Looking at parked pods is paced by what it costs, so that it takes a small share of the time however many wait.
_REST_PER_LOOK_SECONDS = 0.0005
_TIDY_SECONDS = 300.0
_VICTIMS_CHANGED = int(Change.NODE_PODS | Change.WORKLOADS)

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
        self.queue = Queue(*backoff_seconds)
        self.ledger = Ledger(lambda pod: every_pod or pod.scheduler_name in self.profiles, self.queue)
        self.cluster = self.ledger.cluster
        self.preemption = Preemption(self.cluster, self.ledger.gangs, self.ledger.leaving, self.random)
        self._gang_trial = GangTrial(self.cluster, self.profile_of, self.preemption, self.random)
        self._review_at = self._tidy_at = 0.0

    def profile_of(self, pod: Pod) -> Profile:
        return self.profiles.get(pod.scheduler_name) or next(iter(self.profiles.values()))

    def judge(self, pod: Pod) -> Verdict:
        return self.profile_of(pod).pipeline.judge(pod, self.cluster)

    def next_step_at(self) -> float | None:
        """When `step` next has something to do, if nothing else happens."""
        if self.queue.sizes[ACTIVE] or self.ledger.gangs.changed:
            return self.cluster.now
        review = self._review_at if self.ledger.changes and self.queue.lots else None
        return min((moment for moment in (review, self.queue.next_timer()) if moment is not None), default=None)

    def step(self, now: float) -> Steps:
        """`now` is in seconds since the epoch, and never goes back."""
        self.cluster.now = now
        if now >= self._tidy_at:
            self._tidy_at = now + _TIDY_SECONDS
            self.cluster.pods.drop_unused()
        if self.ledger.gangs.changed:
            self._follow_gangs()
        if self.ledger.changes and (now >= self._review_at or not self.queue.lots):
            yield from self._review()
        entry = self.queue.pop(now)
        if entry is None:
            return
        entries = [entry]
        try:
            if gang := self.unstarted_gang(entry.pod):
                yield from self._decide_gang(gang, entries)
            else:
                yield from self._decide(entry)
        except RuleError as error:
            for each in entries:
                if each.pod.uid not in self.ledger.assumed:
                    self.queue.back_off(each, "ScheduleAttemptFailure")
                    yield Refuse(each.pod, SCHEDULER_ERROR, str(error), self.cluster.nominees.node_of(each.pod.uid))

    def eviction_failed(self, eviction: Evict, spared: Sequence[Pod]) -> None:
        """Some victims are staying, so the room will not come."""
        self.ledger.leaving.difference_update(pod.uid for pod in spared)
        entry = self.queue.entries.get(eviction.preemptor.uid)
        if entry and entry.state != TAKEN:
            self.ledger.nominate(entry.pod, "")
            self.queue.back_off(entry, "ScheduleAttemptFailure")

    def unstarted_gang(self, pod: Pod) -> Gang | None:
        """The pod's gang, unless enough of it has started that the pod is only a replacement or an extra."""
        gang = self.ledger.gangs.of(pod.uid)
        return (
            None
            if gang is None or (isinstance(size := gang.size(self.cluster), int) and gang.started >= size)
            else gang
        )

    def plan_gang(self, gang: Gang, *, may_preempt: bool) -> Work[tuple[GangPlan | None, str]]:
        """Try the gang, if enough of it exists. Also return what its waiting members should say."""
        size, waiting = gang.size(self.cluster), gang.members[PENDING]
        if not isinstance(size, int):
            return None, f"gang {gang.key.name} cannot start: {size.text}."
        existing = gang.started + len(waiting)
        status = f"gang {gang.key.name} needs {size} members: {existing} exist"
        if existing < size:
            return None, f"{status}."
        pods = [self.queue.entries[uid].pod for uid in waiting]
        plan = yield from self._gang_trial.run(pods, size - gang.started, may_preempt=may_preempt)
        return plan, f"{status} and {gang.started + plan.fitting} fit. {plan.obstacle}"

    def seek_room(
        self, profile: Profile, verdict: Verdict, diagnosis: Diagnosis
    ) -> Work[tuple[str, Candidate | NoCandidate | None]]:
        """For a pod that fits nowhere: its message, and what preemption found if it was tried."""
        if not (profile.preempts and diagnosis.nodes):
            return diagnosis.message, None
        found = yield from self.preemption.search(profile, verdict, diagnosis)
        afterword = "" if isinstance(found, Candidate) else f" preemption: {found.message}"
        return diagnosis.message + afterword, found

    def _attempt(self, entry: Entry) -> None:
        self.queue.take(entry)
        entry.attempts += 1
        entry.failed_at = self.cluster.now

    def _assume(self, entry: Entry, verdict: Verdict, row: int) -> Placement:
        placement = occupy(verdict, row, entry.attempts, entry.queued_at)
        self.ledger.assume(placement)
        return placement

    def _decide(self, entry: Entry) -> Steps:
        self._attempt(entry)
        pod, profile = entry.pod, self.profile_of(entry.pod)
        verdict = profile.pipeline.judge(pod, self.cluster)
        if (row := find_row(verdict, self.random)) is not None:
            yield Bind((self._assume(entry, verdict, row),))
            return
        diagnosis = verdict.diagnose()
        blocker, until = own_rule(verdict, diagnosis), changes_at(verdict)
        message, found = yield from self.seek_room(profile, verdict, diagnosis)
        if isinstance(found, Candidate):
            nominated = found.node_name
        else:
            nominated = self.cluster.nominees.node_of(pod.uid) if found and found.keeps_nomination else ""
        reads = helpful_changes(diagnosis) | NODE_CHANGED
        if nominated or self._could_preempt(pod):
            reads |= _VICTIMS_CHANGED
        self.ledger.nominate(pod, nominated)
        self.queue.park(entry, (verdict.key, bool(nominated)), reads, frozenset(diagnosis.counts), until)
        yield Refuse(pod, UNSCHEDULABLE, message, nominated, blocker, tried_preemption=found is not None)
        if isinstance(found, Candidate):
            yield from self._evict(Evict(pod, found.victims))

    def _evict(self, eviction: Evict) -> Steps:
        self.ledger.leaving.update(victim.uid for victim in eviction.victims)
        # Lesser nominees may no longer fit there, and must not go on waiting for it.
        for nominee in list(self.cluster.nominees.on(eviction.victims[0].node_name)):
            entry = self.queue.entries.get(nominee.uid)
            if (
                entry
                and nominee.priority < eviction.preemptor.priority
                and not self._same_gang(nominee, eviction.preemptor)
            ):
                self.ledger.nominate(entry.pod, "")
                self.queue.activate(entry, "NominationCleared")
        yield eviction

    def _same_gang(self, one: Pod, other: Pod) -> bool:
        gang = self.ledger.gangs.of(one.uid)
        return gang is not None and gang is self.ledger.gangs.of(other.uid)

    def _decide_gang(self, gang: Gang, entries: list[Entry]) -> Steps:
        """`entries` starts as the member that was popped, and grows to all that the decision is about."""
        now, nominees = self.cluster.now, self.cluster.nominees
        size = gang.size(self.cluster)
        if isinstance(size, int) and gang.started + len(gang.members[PENDING]) >= size:
            entries[:] = [self.queue.entries[uid] for uid in gang.members[PENDING]]
        for entry in entries:
            self._attempt(entry)
        holding = any(self.preemption.is_waiting(entry.pod) for entry in entries)
        if holding and now >= (gang.holds_until or now + 1):
            # The victims are not leaving. Let go, and give others time to use the room before trying again.
            holding, gang.preempts_from = False, now + GANG_HOLD_SECONDS
        plan, message = yield from self.plan_gang(gang, may_preempt=not holding and now >= gang.preempts_from)

        if plan and plan.complete and not plan.evictions:
            gang.holds_until = None
            yield from self._start_gang(plan, entries)
            return
        evictions = plan.evictions if plan and plan.complete else []
        seats = {pod.uid: self.cluster.nodes[row].name for pod, row in plan.seats} if plan and evictions else {}
        if evictions or holding:
            gang.holds_until = now + GANG_HOLD_SECONDS if evictions else gang.holds_until or now + GANG_HOLD_SECONDS
        else:
            gang.holds_until = None
        reads = (plan.reads | NODE_CHANGED | _VICTIMS_CHANGED) if plan else int(Change.WORKLOADS)
        moments = (gang.holds_until, gang.preempts_from, plan.changes_at if plan else None)
        until = min((moment for moment in moments if moment is not None and moment > now), default=None)
        for entry in entries:
            nominated = nominees.node_of(entry.pod.uid) if holding and plan else seats.get(entry.pod.uid, "")
            self.ledger.nominate(entry.pod, nominated)
            self.queue.park(entry, gang.key, reads, frozenset(), until)
            yield Refuse(entry.pod, UNSCHEDULABLE, message, nominated)
        for eviction in evictions:
            yield from self._evict(eviction)

    def _start_gang(self, plan: GangPlan, entries: list[Entry]) -> Steps:
        placements = []
        try:
            for pod, row in plan.seats:
                placements.append(self._assume(self.queue.entries[pod.uid], self.judge(pod), row))
                yield None
        except RuleError:
            self.ledger.forget(placements, self.cluster.now)
            raise
        for entry in entries:
            if entry.pod.uid not in self.ledger.assumed:  # Beyond the gang's size, so it waits like any other pod.
                self.queue.activate(entry, "GangStarted")
        yield Bind(tuple(placements))

    def _follow_gangs(self) -> None:
        """Refresh what waiting members say, and put first a gang that is partly bound."""
        for gang in self.ledger.gangs.changed.values():
            if lot := self.queue.lots.get(gang.key):
                self.queue.wake(lot, "GangChanged", at_once=False)
            size = gang.size(self.cluster)
            if isinstance(size, int) and 0 < gang.started < size:
                for entry in map(self.queue.entries.__getitem__, gang.members[PENDING]):
                    if not entry.urgent:
                        entry.urgent = True
                        if entry.state == ACTIVE:
                            self.queue.activate(entry, "GangChanged")
        self.ledger.gangs.changed.clear()

    def _review(self) -> Work[None]:
        """Wake the parked pods that the latest changes may have helped."""
        changes, self.ledger.changes = self.ledger.changes, 0
        looks = 0
        for lot in [lot for lot in self.queue.lots.values() if lot.reads & changes]:
            if isinstance(lot.key, GangKey):  # Only a trial can tell, and each member adds to its cost.
                looks += 4 * len(lot.entries)
                self.queue.wake(lot, "ClusterChanged", at_once=True)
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
        except RuleError:
            fits = True  # The attempt will report it.
        if not fits:
            diagnosis = verdict.diagnose()
            lot.reads |= helpful_changes(diagnosis)
            new_victims = (
                changes & (_VICTIMS_CHANGED | NODE_CHANGED)
                and self._could_preempt(pod)
                and diagnosis.resolvable().any()
            )
            if not (new_victims or self.cluster.nominees.node_of(pod.uid) or diagnosis.counts.keys() != lot.reasons):
                return
        self.queue.wake(lot, "ClusterChanged", at_once=fits)

    def _could_preempt(self, pod: Pod) -> bool:
        return pod.may_preempt and self.profile_of(pod).preempts and self.cluster.pods.any_below(pod.priority)
