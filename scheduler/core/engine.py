"""The way into the core: `run`, `simulate`, `explain` and the extender all stand on it.

`step` and `dry_run` yield wherever their caller may let other work run. The snapshot may be in the middle of a trial
then, so nothing may be observed or reported, and no other of them begun, until they have ended.
"""

import math
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from random import Random
from typing import NamedTuple

from attrs import evolve, frozen

from predicates.devices.rule import unused_allocations
from predicates.evaluation.equivalence import EquivalenceCache
from predicates.evaluation.pipeline import Pipeline, Verdict
from predicates.evaluation.supervision import UNSUPERVISED, OutOfTime, Supervisor
from predicates.model.pods import PLACEHOLDER_SCHEDULER, Pod
from predicates.model.selectors import Selector
from predicates.model.sharing import NONE, forget_all
from predicates.rule import RuleError
from predicates.snapshot.changes import NODE_CHANGED, POD_CHANGED
from scheduler.core.actions import SCHEDULER_ERROR, SCHEDULING_GATED, UNSCHEDULABLE, Bind, Decision, Placement, Refuse
from scheduler.core.evidence import gather
from scheduler.core.feature import Decider, Denial, Feature
from scheduler.core.features import FEATURES
from scheduler.core.inputs import BindFailed, EvictionFailed, Observation, Outcome, Put
from scheduler.core.lone_pods import LonePods
from scheduler.core.messages import GATED
from scheduler.core.meter import Meter
from scheduler.core.nominations import Purpose
from scheduler.core.parts import F, MakeFeature, Parts
from scheduler.core.placement import occupy, preview
from scheduler.core.planning.plan import UnitPlan
from scheduler.core.profiles import MakePipeline, Profile, RuleTypes, build_profile
from scheduler.core.queue import units
from scheduler.core.queue.backlog import REVIEW_SECONDS
from scheduler.core.queue.pending import SchedulingQueue
from scheduler.core.queue.units import ACTIVE, BACKOFF, TAKEN, Unit, UnschedulableGroup
from scheduler.core.settings import ProfileSettings
from scheduler.core.state import ClusterState
from scheduler.core.work import Clock, Resumable, T, Work, in_one_go


@frozen
class Status:
    """Counts as of the last finished step."""

    nodes: int
    placed: int
    assumed: int
    waiting: Mapping[str, int]  # Pods by the queue that they are in.
    arrivals: Mapping[tuple[str, str], int]  # Moves by queue and cause.
    cache_hits: int
    cache_misses: int
    unproductive_seconds: Mapping[str, float]  # Deciding time that placed nothing, by namespace.
    limited: Mapping[tuple[str, str], float]  # When each namespace last had each sort of work deferred.


class _Denied(NamedTuple):
    """The key of a group that an admission has denied."""

    key: Hashable


class Engine:
    def __init__(
        self,
        profiles: Sequence[ProfileSettings] = (ProfileSettings(),),
        *,
        user_rules: RuleTypes = NONE,
        supervisor: Supervisor = UNSUPERVISED,
        pool: Selector | None = None,
        unread_kinds: Collection[str] = (),
        equivalence_cache: bool = True,
        backoff_seconds: tuple[float, float] = (1.0, 10.0),
        serves: Callable[[Pod], bool] | None = None,
        features: Sequence[MakeFeature] = FEATURES,
        seed: int | None = None,
        clock: Clock | None = None,
        pipeline: MakePipeline = Pipeline,
    ) -> None:
        """`serves` says which pods to decide: by default, those that name a profile. Others get the first profile.

        `clock` measures what work costs, in seconds. Without one no work is limited or set aside.
        `unread_kinds` has the keys of kinds whose objects are passed over.
        """
        self.unread_kinds = unread_kinds
        cache = self._cache = EquivalenceCache(enabled=equivalence_cache)
        self.profiles = {
            each.name: build_profile(each, cache, user_rules, pool, supervisor, pipeline) for each in profiles
        }
        self._queue = SchedulingQueue(*backoff_seconds, REVIEW_SECONDS if clock else 0.0)
        self._state = ClusterState(
            self._queue,
            serves or (lambda pod: pod.scheduler_name in self.profiles),
            lambda pod: self._parts.route(pod)[1],
        )
        self.cluster = self._state.cluster  # For others to read, between steps.
        self._features = self._state.features
        self._parts: Parts = Parts(
            self._state, self.profiles.values(), self.profile_of, Random(seed), pool or profiles[0].pool, LonePods
        )
        self._meter = Meter(self._parts, clock) if clock else None
        self._checks_from = -math.inf
        self._placed_before_work: int | None = None
        self._plans: dict[Unit, UnitPlan] = {}  # Of dry runs, so that a gang's members get one plan.
        self._planned_at = -1  # The snapshot's version when the latest dry run ended.
        for make in features:
            self.add(make)

    def add(self, make: Callable[[Parts], F]) -> F:
        """Make a feature, and call it from now on."""
        return self._parts.add(make)

    def remove(self, feature: Feature) -> None:
        """Take a feature out of the engine."""
        self._parts.remove(feature)

    def feature(self, kind: type[F]) -> F | None:
        """Return the engine's feature of this class, if it has one."""
        return next((each for each in self._features.all if isinstance(each, kind)), None)

    def resumable(self, work: Work[T], clock: Clock) -> Resumable[T]:
        """Wrap a caller's own work on this engine, so that it can be run in slices between steps."""
        return self._parts.resumable(work, clock)

    def observe(self, change: Observation) -> None:
        """Apply a change that a watch has reported."""
        if not self.unread_kinds or change.kind.key not in self.unread_kinds:
            self._planned_at = -1
            self._state.observe(change)

    def contents(self) -> Iterator[Put]:
        """Return the observations that would give another engine the same cluster. Ask between steps."""
        return self._state.contents()

    def follow(self, release: int) -> None:
        """Give this Kubernetes release's scores and messages. Its totals hold for pods that are read from now on."""
        if release != self.cluster.release:
            self.cluster.release = release
            self._cache.drop_unused()  # So that every want is worked out again.
            self._state.changes |= NODE_CHANGED

    def advance(self, now: float) -> None:
        """Set the engine's clock, in seconds since the epoch. It never goes back."""
        if now != self.cluster.now:
            self.cluster.now, self._planned_at = now, -1

    def next_step_at(self) -> float | None:
        """Return when `step` next has something to do, if nothing else happens."""
        now, queue = self.cluster.now, self._queue
        if (turn := queue.turns.next_at(now)) == now:
            return now
        due = now if self._state.changes else self._state.changes_due
        checks = max(self._checks_from, now, due) if due < math.inf and queue.groups else None
        wake = max(now, self._state.wakes_at) if self._state.wakes_at < math.inf else None
        moments = turn, checks, wake, queue.backlog.next_at(now), queue.next_timer()
        return min((moment for moment in moments if moment is not None), default=None)

    def step(self, now: float) -> Work[Decision | None]:
        """Decide one unit, or go some way towards that, or check whether one group should be tried again."""
        state, queue = self._state, self._queue
        self.cluster.now, self._planned_at = now, -1
        if is_woken := now >= state.wakes_at:
            state.wakes_at = math.inf
        if is_woken or state.is_behind:
            self._parts.catch_up()
        if is_woken and (
            owed := [each for one in self._features[Feature.owed_evictions] for each in one.owed_evictions()]
        ):
            for eviction in owed:
                state.expect(eviction)
            return Decision(tuple(owed))
        if now >= state.changes_due:
            state.changes, state.changes_due = state.changes | POD_CHANGED, math.inf
        if state.changes and now >= self._checks_from:
            changes, state.changes = state.changes, 0
            if queue.note_changes(changes):
                # A simulation's clock stands still, and would otherwise check every group after every bind.
                self._checks_from = math.nextafter(now, math.inf)
        if (turn := queue.pop(now, self.cluster.versions.now)) is None:
            return None
        self._placed_before_work = len(self.cluster.placed)
        try:
            if isinstance(turn, Unit) and turn.set_aside and not self._may_go_on(turn):
                queue.abandon(turn)
            work = self._check(turn) if isinstance(turn, UnschedulableGroup) else self._decide(turn)
            return (yield from (self._meter.run(turn, work) if self._meter else work))
        except RuleError as error:
            unit, node_of = turn.head, self.cluster.nominees.node_of
            if isinstance(turn, UnschedulableGroup):
                queue.wake(turn, "ClusterChanged")
            got_further = isinstance(error.__cause__, OutOfTime) and error.__cause__.got_further
            queue.back_off(unit, "ScheduleAttemptFailure", briefly=got_further)
            return Decision(tuple(Refuse(pod, SCHEDULER_ERROR, str(error), node_of(pod.uid)) for pod in unit.pods))
        finally:
            self._placed_before_work = None
            for feature in self._features[Feature.after_step]:
                feature.after_step()

    def pause(self, namespaces: Collection[str]) -> None:
        """Defer the pods of these namespaces, and of no others, because they have enough binds under way."""
        self._queue.turns.paused = namespaces

    def report(self, outcome: Outcome) -> None:
        """Take the outcome of an action: a failed bind or eviction, or an extender's answer."""
        if isinstance(outcome, BindFailed):
            self._state.forget(outcome.placements)
            for each in outcome.placements if outcome.in_doubt else ():
                if (pod := self.unbound(each.pod.uid)) and not self.assumed(pod.uid):
                    self._state.nominations.put(pod, Purpose.PREEMPTION, each.node_name)
        elif isinstance(outcome, EvictionFailed):
            self._state.spare(outcome.spared)
            entry = self._queue.entries.get(claimant.uid) if (claimant := outcome.eviction.claimant) else None
            if entry and entry.unit and entry.unit.state != TAKEN:
                self._state.nominations.put(entry.pod, Purpose.PREEMPTION, "")
                self._queue.back_off(entry.unit, "ScheduleAttemptFailure")
        else:
            for feature in self._features[Feature.answered]:
                feature.answered(outcome)

    def dry_run(self, pod: Pod, *, evidence: bool = False) -> Work[Decision]:
        """Work out what would be decided for the pod now, and change nothing. A bound pod is judged as if pending.

        The evidence is for the pod alone, even where the decision is its unit's.
        """
        pending = pod.placed_on("")
        self._parts.catch_up()
        if self._planned_at != self.cluster.versions.now:
            self._plans.clear()
        self._placed_before_work = len(self.cluster.placed)
        try:
            with self.cluster.trial():
                self.cluster.remove_pod(pod.uid)
                if pod.gated:
                    decision = Decision((Refuse(pending, SCHEDULING_GATED, GATED),))
                else:
                    plan = yield from self._plan_for(pod)
                    decision = self._render(plan, pending)
                    for feature in self._features[Feature.explain]:
                        decision = yield from feature.explain(pending, plan, decision, in_full=evidence)
                return evolve(decision, evidence=gather(self.judge(pending))) if evidence else decision
        except RuleError as error:
            return Decision((Refuse(pending, SCHEDULER_ERROR, str(error)),))
        finally:
            self._placed_before_work = None
            self._planned_at = self.cluster.versions.now

    def status(self) -> Status:
        """Return the counts of nodes, pods and cache hits that the metrics show."""
        placed = len(self.cluster.placed) if self._placed_before_work is None else self._placed_before_work
        waiting = {state: self._queue.sizes[state] for state in (ACTIVE, BACKOFF, units.UNSCHEDULABLE)}
        return Status(
            len(self.cluster.nodes),
            placed,
            len(self._state.assumed),
            waiting
            | {"gated": len(self._state.gated)}
            | {name: pods for each in self._features[Feature.waiting] for name, pods in each.waiting().items()},
            {(ACTIVE, "UnscheduledPodAdd"): 0} | self._queue.arrivals,
            self._cache.hits,
            self._cache.misses,
            dict(self._queue.turns.share.charged),
            {(each.namespace, each.work): moment for each, moment in self._queue.turns.deferred_at.items()},
        )

    def tidy(self) -> None:
        """Let go of what was kept for workloads that have gone. Call it every few minutes, between steps."""
        self.cluster.pods.drop_unused()
        self._cache.drop_unused()
        self._queue.turns.forget_namespaces(lambda name: self.cluster.namespaces.get(name) is None)
        self._queue.turns.compact()
        for feature in self._features[Feature.tidy]:
            feature.tidy()
        forget_all()

    # Questions about single pods.

    def profile_of(self, pod: Pod) -> Profile:
        """Return the profile that the pod names, or the first if it names none of ours."""
        return self.profiles.get(pod.scheduler_name) or next(iter(self.profiles.values()))

    def judge(self, pod: Pod) -> Verdict:
        """Put the pod to the rules of its profile."""
        return self._parts.judge(pod)

    def unit_key(self, pod: Pod) -> Hashable | None:
        """Return a key that is equal for pods that are decided together, or None for a lone pod."""
        key = self._parts.route(pod)[1]
        return None if key == pod.uid else key

    def unbound(self, uid: str) -> Pod | None:
        """Return the latest copy of a pod of ours that is pending or assumed."""
        return self._state.unbound(uid)

    def assumed(self, uid: str) -> Placement | None:
        """Return the placement of a pod that was given a node, and is not yet seen to be bound."""
        return self._state.assumed.get(uid)

    def pending(self) -> list[Pod]:
        """Return our pods that have no node yet, the gated ones last."""
        return [*(entry.pod for entry in self._queue.entries.values() if entry.unit), *self._state.gated.values()]

    @property
    def has_active_pods(self) -> bool:
        return self._queue.sizes[ACTIVE] > 0

    # For a caller whose pods another scheduler binds, and which therefore never steps.

    def assume(self, verdict: Verdict, row: int) -> Placement:
        """Count a pod as on this node until another scheduler's bind of it shows in the watch."""
        placement = occupy(verdict, row)
        if verdict.pod.uid not in self._queue.entries:  # The caller has overtaken the watch.
            self._queue.add(verdict.pod, verdict.pod.uid, self.cluster.now)
        self._state.assume(placement, verdict)
        return placement

    def release(self, uid: str) -> None:
        """Undo `assume`, because the other scheduler's bind did not happen."""
        if placement := self._state.assumed.get(uid):
            latest = self._queue.entries[uid].pod
            if latest is placement.pod or latest.terminating:  # The watch never showed it, or it is going.
                self._state.remove_pod(uid)
            else:
                self._state.forget([placement])
                self._state.read_nomination(latest)

    def may_evict(self, claimant: Pod, victims: list[Pod], being_evicted: Collection[str]) -> bool:
        """Return whether no guard forbids these victims, were the pods with those UIDs already on their way out."""
        return self._parts.preemption.judge(claimant, being_evicted=being_evicted).guards_allow(victims)

    def _plan_for(self, pod: Pod) -> Work[UnitPlan]:
        """Plan the pod's unit. A gang's plan is kept, or its members could all be given the same node."""
        if pod.node_name:
            return (yield from self._parts.plan([pod.placed_on("")], is_bound=True))
        unit = self._queue.units.get(self.unit_key(pod))
        if unit is None:
            return (yield from self._parts.plan([pod]))
        if unit not in self._plans:
            self._plans[unit] = yield from self._parts.plan(unit.pods)
        return self._plans[unit]

    def _render(self, plan: UnitPlan, pod: Pod) -> Decision:
        """Turn a unit's plan into the decision for one of its pods."""
        node_name = plan.nodes.get(pod.uid, "")
        if plan.starts_now and (row := self.cluster.nodes.row_of(node_name)) is not None:
            return Decision((Bind((preview(self.judge(pod), row),)),), plan.status)
        refusal = evolve(
            plan.refusal or Refuse(pod, UNSCHEDULABLE, plan.status or ""), pod=pod, nominated_node=node_name
        )
        evictions = plan.evictions if node_name else ()
        return Decision((refusal, *evictions), plan.status, withdrawals=plan.withdrawals)

    def _decide(self, unit: Unit) -> Work[Decision | None]:
        """Decide the unit, unless its pods now belong to others."""
        decider, key = self._parts.route(unit.first.pod)
        if key != unit.key:  # Its pods have come to belong to other units since they were queued.
            for entry in list(unit.entries.values()):
                self._state.requeue(entry)
            return None
        work = self._attempt(unit, decider)
        if self._features[Feature.choose_nodes]:
            work = self._parts.on_chosen_nodes(unit.pods, decider, work, unit)
        return (yield from work)

    def _attempt(self, unit: Unit, decider: Decider) -> Work[Decision | None]:
        """Have the unit admitted, and then attempted by its decider."""
        admitted = self._parts.admit(unit.pods) if self._features[Feature.admit] else []
        if isinstance(admitted, Denial):
            unit.denied_for = admitted.grounds
            work = self._deny(unit, admitted, decider)
        else:
            unit.denied_for, unit.admitted = None, len(admitted)
            work = decider.decide(unit)
            for feature in self._features[Feature.attempt]:
                work = feature.attempt(unit, work)
        attempts = unit.attempts
        decision = yield from work
        if decision and unit.group and unit.attempts > attempts:
            return self._giving_back_devices(unit, decision)
        return decision

    def _deny(self, unit: Unit, denial: Denial, decider: Decider) -> Work[Decision | None]:
        """Have a denied unit wait, and return its refusals with any evictions that will lift the denial.

        If extenders must be asked before those evictions, the decision has the question instead.
        """
        self._queue.attempt(unit, self.cluster.now)
        plan = (
            (yield from decider.remedy(unit, denial.remedy))
            if denial.remedy
            else UnitPlan(self._parts.kept_room(unit.pods, denial))
        )
        if not isinstance(plan, UnitPlan):
            return plan
        self._queue.set_unschedulable(unit, _Denied(denial.key), denial.reads, wait=denial.wait)
        self._parts.hold_room(unit.pods, plan.nodes, plan.evictions)
        for feature in self._features[Feature.denied]:
            feature.denied(unit, denial)
        refusals = [
            Refuse(pod, denial.reason, denial.message, plan.nodes.get(pod.uid, ""), remark=plan.status or "")
            for pod in unit.pods
        ]
        return Decision((*refusals, *plan.evictions))

    def _giving_back_devices(self, unit: Unit, decision: Decision) -> Decision:
        """Add the withdrawal of what an earlier leader allocated to a unit that cannot start, and is not preempting."""
        pods = [pod for pod in unit.pods if pod.device_claims or pod.template.extended_requests]
        if not pods or any(self._state.nominations.node_of(pod.uid, Purpose.PREEMPTION) for pod in pods):
            return decision
        withdrawn = {each.pod.uid for each in decision.withdrawals}
        more = [each for each in unused_allocations(pods, self.cluster) if each.pod.uid not in withdrawn]
        return evolve(decision, withdrawals=(*decision.withdrawals, *more)) if more else decision

    def _check(self, group: UnschedulableGroup) -> Work[None]:
        """Check whether a change in the cluster lets a group of waiting units be tried again."""
        unit = group.head
        decider, key = self._parts.route(unit.first.pod)
        if key != unit.key:
            self._queue.wake(group, "UnitChanged")
        elif not isinstance(group.key, _Denied):
            yield from decider.check(group)
        elif (denial := (yield from in_one_go(self._parts.denial(unit, decider)))) and denial.key == group.key.key:
            self._queue.settle(group, denial.reads, denial.wait)
        else:  # What lifted it may do for only one, so the next is checked once this one has had its turn.
            self._queue.activate(unit, "ClusterChanged")
            if group.units:
                self._queue.settle(group)
                self._queue.check_again(group)

    def _may_go_on(self, unit: Unit) -> bool:
        """Return whether a unit that was set aside is still admitted as it was, or still denied on the same grounds."""
        if isinstance(admitted := self._parts.admit(unit.pods), Denial):
            return admitted.grounds is not None and admitted.grounds == unit.denied_for
        return unit.denied_for is None and len(admitted) >= unit.admitted


def every_pod(pod: Pod) -> bool:
    """Accept any pod that is meant to run, for an engine that decides the pods of all schedulers."""
    return pod.scheduler_name != PLACEHOLDER_SCHEDULER
