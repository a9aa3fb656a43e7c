"""The engine's parts, as its features use them."""

from collections.abc import Callable, Collection, Hashable, Mapping
from random import Random
from typing import TypeVar

import numpy as np
from attrs import evolve

from predicates.evaluation.pipeline import Verdict
from predicates.model.pods import Pod
from predicates.model.selectors import Selector
from predicates.snapshot.arrays import Mask
from scheduler.core.actions import Decision, Evict, Refuse
from scheduler.core.eviction.guards import BUILT_IN_GUARDS
from scheduler.core.eviction.policy import LOWER_PRIORITY
from scheduler.core.eviction.preemption import Preemption
from scheduler.core.feature import Decider, Denial, Feature
from scheduler.core.findings import Protection
from scheduler.core.gang_index import GangIndex
from scheduler.core.inputs import Nodes
from scheduler.core.nominations import Purpose
from scheduler.core.planning.plan import UnitPlan
from scheduler.core.planning.trial import Trial
from scheduler.core.profiles import Profile
from scheduler.core.queue.turns import BY_PRIORITY
from scheduler.core.queue.units import Unit
from scheduler.core.state import ClusterState
from scheduler.core.work import MAY_SET_ASIDE, Clock, Resumable, T, Work

F = TypeVar("F", bound=Feature)


class Parts:
    def __init__(
        self,
        state: ClusterState,
        profiles: Collection[Profile],
        profile_of: Callable[[Pod], Profile],
        random: Random,
        pool: Selector | None,
        lone_pods: Callable[["Parts"], Decider],
    ) -> None:
        self.state, self.profile_of, self.random = state, profile_of, random
        self.pool = pool  # The nodes that pods may be placed on, if not all.
        self.preemption = Preemption(state.cluster, state.marks, profile_of)
        self.gangs = GangIndex()
        self.hold_after_seconds = 0.0  # How long a unit waits before anything is held for it, or 0 for ever.
        self.hold_patience_seconds = 0.0  # For how long a hold may make no progress.
        self.lone_pods = lone_pods(self)
        self._features = state.features
        self._pipelines = {each.pipeline: each.pipeline.stages for each in profiles}  # With their own stages.
        self._deciders: list[Decider] = []
        self._open_trials: dict[Trial, None] = {}  # In order. A rebalancing plan keeps thousands open.

    def add(self, make: Callable[["Parts"], F]) -> F:
        """Make a feature, and have the engine call it from now on."""
        feature = make(self)
        self._set_features([*self._features.all, feature])
        return feature

    def remove(self, feature: Feature) -> None:
        """Take a feature out of the engine."""
        self._set_features([each for each in self._features.all if each is not feature])

    def trial(self) -> Trial:
        """Make a context whose changes to the snapshot are taken back."""
        return Trial(self.state.cluster, self._open_trials)

    def resumable(self, work: Work[T], clock: Clock) -> Resumable[T]:
        """Wrap work so that it can be run in slices."""
        return Resumable(work, self.state.cluster, self._open_trials, clock)

    def judge(self, pod: Pod) -> Verdict:
        """Put the pod to the rules of its profile."""
        return self.profile_of(pod).pipeline.judge(pod, self.state.cluster)

    def judge_in_pieces(self, pod: Pod) -> Work[Verdict]:
        """Return a verdict whose long filters have done their work. If set aside, that goes on from the same row."""
        done = -1
        while True:
            verdict = self.judge(pod)
            for row in verdict.pieces(done):
                done = row
                if (yield MAY_SET_ASIDE):
                    break
            else:
                return self.judge(pod) if done >= 0 else verdict  # Other pods may have used the cache meanwhile.

    def route(self, pod: Pod) -> tuple[Decider, Hashable]:
        """Return the decider of a pending pod, and the key of its unit. A lone pod's key is its UID."""
        for decider in self._deciders:
            if (key := decider.unit_key(pod)) is not None:
                return decider, key
        return self.lone_pods, pod.uid

    def catch_up(self) -> None:
        """Let the features catch up with the changes that they have only noted."""
        self.state.is_behind = False
        for feature in self._features[Feature.before_deciding]:
            feature.before_deciding()

    def admit(self, pods: list[Pod]) -> Denial | list[Pod]:
        """Return the first feature's denial of a unit, or else those of its pods that are to be tried together."""
        for feature in self._features[Feature.admit]:
            if isinstance(admitted := feature.admit(pods), Denial):
                return admitted
            pods = admitted
        return pods

    def extender_of(self, pod: Pod) -> str | None:
        """Return the URL of an extender that has a say in the pod's node, and that no trial can ask."""
        return next(filter(None, (each.extender_of(pod) for each in self._features[Feature.extender_of])), None)

    def allowed_nodes(self, unit: Unit) -> dict[str, Nodes]:
        """Return by UID what extenders have lately said of a gang's members."""
        return {
            uid: said
            for each in self._features[Feature.allowed_nodes]
            for uid, said in each.allowed_nodes(unit).items()
        }

    def questions(self, unit: Unit, pods: list[Pod]) -> Decision | None:
        """Return the decision that asks extenders about these members of a gang, if any has a say."""
        asks = [ask for each in self._features[Feature.questions] for ask in each.questions(unit, pods)]
        return Decision(tuple(asks)) if asks else None

    def plan(self, pods: list[Pod], *, may_preempt: bool = True, is_bound: bool = False) -> Work[UnitPlan]:
        """Work out what the engine would do with a unit now: deny it, or else what its decider plans.

        `is_bound` is for a running pod that the caller has taken out of the snapshot. It is judged alone.
        """
        decider = self.lone_pods if is_bound else self.route(pods[0])[0]
        return self.on_chosen_nodes(
            pods, decider, self._plan(pods, decider, may_preempt=may_preempt, is_bound=is_bound)
        )

    def denial(self, unit: Unit, decider: Decider) -> Work[Denial | None]:
        """Return the denial that an attempt of the unit would meet now."""

        def admit() -> Work[Denial | None]:
            yield from ()
            return admitted if isinstance(admitted := self.admit(unit.pods), Denial) else None

        return self.on_chosen_nodes(unit.pods, decider, admit(), unit)

    def on_chosen_nodes(self, pods: list[Pod], decider: Decider, work: Work[T], unit: Unit | None = None) -> Work[T]:
        """Wrap an admission and what follows it, so that the features can first keep the pods to some nodes."""
        for feature in self._features[Feature.choose_nodes]:
            work = feature.choose_nodes(pods, decider, work, unit)
        return work

    def nodes_like(self, pod: Pod) -> Mask:
        """Return the nodes to which the features let a placed pod be moved."""
        mask = np.ones(len(self.state.cluster.nodes), bool)
        for feature in self._features[Feature.nodes_like]:
            mask &= True if (allowed := feature.nodes_like(pod)) is None else allowed
        return mask

    def _plan(self, pods: list[Pod], decider: Decider, *, may_preempt: bool, is_bound: bool) -> Work[UnitPlan]:
        """Have a unit admitted and planned, and change nothing."""
        if isinstance(admitted := self.admit(pods), Denial):
            plan = UnitPlan(self.kept_room(pods, admitted))
            if admitted.remedy and may_preempt and not is_bound:
                plan = yield from admitted.remedy(decider.plan)
            plan = evolve(plan, refusal=Refuse(pods[0], admitted.reason, admitted.message))
        else:
            plan = yield from decider.plan(admitted, may_preempt=may_preempt)
        return evolve(plan, unproven=url) if (url := self.extender_of(pods[0])) else plan

    def kept_room(self, pods: list[Pod], denial: Denial) -> dict[str, str]:
        """Return by UID the nominated nodes that a unit keeps while it is denied."""
        node_of = self.state.cluster.nominees.node_of
        return {pod.uid: name for pod in pods if (name := node_of(pod.uid))} if denial.keeps_room else {}

    def hold_room(self, pods: list[Pod], nodes: Mapping[str, str], evictions: Collection[Evict] = ()) -> None:
        """Record the outcome of a unit's attempt: the nodes that it waits for, if any, and its victims."""
        nominations = self.state.nominations
        if nodes and not evictions and all(nominations.is_lent(uid, name) for uid, name in nodes.items()):
            nodes = {}
        protection = self._protection(pods, nodes, evictions) if nodes else Protection.NONE
        for pod in pods:
            nominations.put(pod, Purpose.PREEMPTION, nodes.get(pod.uid, ""), protection)
            nominations.put(pod, Purpose.STATUS, "")
        for eviction in evictions:
            self.state.expect(eviction)

    def _protection(self, pods: list[Pod], nodes: Mapping[str, str], evictions: Collection[Evict]) -> Protection:
        """Return against which higher priorities a unit's room is held. On the same nodes, that never lessens."""
        state = self.state
        victims = [pod for each in evictions for pod in each.victims if not state.is_leaving(pod)]
        for name in {name for uid, name in nodes.items() if state.nominations.node_of(uid, Purpose.STATUS) == name}:
            victims += [pod for pod in state.pods_on(name) if pod.preempted]  # An earlier leader evicted them.
        before = max(state.nominations.protection(uid, name) for uid, name in nodes.items())
        return max(before, self.preemption.policy.protection(pods[0], victims))

    def _set_features(self, features: list[Feature]) -> None:
        """Take the deciders, the filters, the guards, the order and the victim policy from these features."""
        queue = self.state.queue
        self._features.replace(features)
        self._deciders = [each.decider for each in features if each.decider]
        for pipeline, stages in self._pipelines.items():
            pipeline.stages = (*stages, *(each.stage for each in features if each.stage))
        self.gangs = next((each.gang_index for each in features if each.gang_index), GangIndex())
        self.preemption.guards = [*BUILT_IN_GUARDS, *(each.guard for each in self._features[Feature.guard])]
        if (order := next((each.order for each in features if each.order), BY_PRIORITY)) is not queue.turns.order:
            queue.turns.reorder(order)
        policy = next((each.victim_policy for each in features if each.victim_policy), LOWER_PRIORITY)
        if policy is not self.preemption.policy:
            self.preemption.policy = policy
            for unit in queue.units.values():
                queue.abandon(unit)  # It was begun under the other policy.


MakeFeature = Callable[[Parts], Feature]
