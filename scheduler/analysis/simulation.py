"""Run the engine to the end with no API server: every victim leaves at once, and every placed pod starts."""

from collections.abc import Callable
from typing import assert_never

from attrs import define, evolve, field

from predicates.groups.peers import policy_of
from predicates.kinds import DEVICE_CLAIM, POD, kind_of
from predicates.model.pods import Pod
from predicates.model.storage import Claim
from predicates.rule import Withdrawal
from predicates.snapshot.devices import DeviceReservation
from scheduler.analysis.provisioning import Provisioner
from scheduler.analysis.queues import quota_status
from scheduler.core.actions import SCHEDULING_GATED, Ask, Bind, Evict, Refuse
from scheduler.core.engine import Engine
from scheduler.core.findings import EvictionRule
from scheduler.core.inputs import BindFailed, Delete, Put
from scheduler.core.messages import GATED
from scheduler.core.work import finish
from scheduler.kube.parsing import delete_of, put_of
from scheduler.manifests.control_plane import ControlPlane
from scheduler.manifests.objects import Object, name_of, uid_of

# Longer than any back-off or `spillAfter`, so that each round tries every pod that is left.
_ROUND_SECONDS = 10 * 365 * 86400.0
_STEP_SECONDS = 1.0  # Between two steps of a rollout, so that what waits for other reasons is not tried at each.
_NOT_CREATED = "FailedCreate"


@define
class Simulation:
    """Pods are given as namespace/name."""

    placed: dict[str, str] = field(factory=dict)
    unschedulable: dict[str, Refuse] = field(factory=dict)
    preempted: list[Pod] = field(factory=list)
    claimants: list[Pod | None] = field(factory=list)  # For whom each of those was preempted.
    warnings: list[str] = field(factory=list)
    pods: dict[str, Pod] = field(factory=dict)  # The latest of each name that has been pending.


OnStep = Callable[[Simulation], object] | None


def simulate(engine: Engine, now: float, on_step: OnStep = None, plane: ControlPlane | None = None) -> Simulation:
    """Leave the placed pods in the engine's snapshot, and say what happened. `plane` is what filled the engine."""
    return _Run(engine, on_step, plane or ControlPlane([], {})).settle(now)


class _Run:
    def __init__(self, engine: Engine, on_step: OnStep, plane: ControlPlane) -> None:
        self._engine, self._on_step, self._plane = engine, on_step, plane
        self._outcome, self._provisioner = Simulation(), Provisioner(engine, plane.objects)

    def settle(self, now: float) -> Simulation:
        """Let the controllers and the engine take turns, until even a long wait changes nothing."""
        engine, plane, outcome = self._engine, self._plane, self._outcome
        if status := quota_status(engine):
            status.stop_ageing(now)
            outcome.warnings += dict.fromkeys(text for _, text in status.problems())
        # Victims from before the simulation leave too, or their preemptors would wait for ever.
        for victim in [pod for pod in engine.cluster.placed.values() if pod.preempted]:
            self._evict(victim)
        outcome.pods = {pod.key: pod for pod in engine.pending()}
        outcome.unschedulable = {pod.key: Refuse(pod, SCHEDULING_GATED, GATED) for pod in engine.pending() if pod.gated}
        has_waited = False
        while True:
            acted = self._follow()
            moved = self._round(now)
            if has_waited and not (acted or moved):
                if not plane.next_phase():
                    break
                acted = True
            has_waited = not acted
            now += _STEP_SECONDS if acted else _ROUND_SECONDS
        for raw, message in plane.never_created():
            pod = put_of(POD, raw).value
            assert isinstance(pod, Pod)
            outcome.pods[pod.key] = pod
            outcome.placed.pop(pod.key, None)
            outcome.unschedulable[pod.key] = Refuse(pod, _NOT_CREATED, message)
        return outcome

    def _follow(self) -> bool:
        """Let the controllers take a step, and return whether any did."""
        engine, outcome = self._engine, self._outcome
        if (changes := self._plane.step()) is None:
            return False
        for obj in changes.finished:
            self._delete(obj)
        for obj in changes.deleted:
            self._delete(obj)
            if obj["kind"] == "Pod":
                outcome.placed.pop(name_of(obj), None)
                outcome.unschedulable.pop(name_of(obj), None)
        for obj in changes.written:
            if kind := kind_of(obj):
                engine.observe(put := put_of(kind, obj, engine.cluster.release))
                if isinstance(put.value, Claim):
                    self._provisioner.claimed(put.value)
                elif isinstance(pod := put.value, Pod):
                    outcome.pods[pod.key] = pod
                    if pod.gated:
                        outcome.unschedulable[pod.key] = Refuse(pod, SCHEDULING_GATED, GATED)
        return True

    def _round(self, now: float) -> bool:
        """Decide until nothing is due, and return whether any pod moved."""
        engine, moved = self._engine, False
        engine.advance(now)
        while (due := engine.next_step_at()) is not None and due <= now:
            decision = finish(engine.step(now))
            for action in decision.actions if decision else ():
                if isinstance(action, Refuse):
                    self._outcome.unschedulable[action.pod.key] = action
                elif isinstance(action, Bind):
                    self._bind(action)
                elif isinstance(action, Evict):
                    self._preempt(action)
                elif isinstance(action, Ask):
                    raise AssertionError("the engine of a simulation calls no extender")
                else:
                    assert_never(action)
                moved |= not isinstance(action, Refuse)
            for withdrawal in decision.withdrawals if decision else ():
                _deallocate(engine, withdrawal)
                moved = True
            if self._on_step:
                self._on_step(self._outcome)
        return moved

    def _bind(self, bind: Bind) -> None:
        if not self._provisioner.provision(bind.placements):
            self._engine.report(BindFailed(bind.placements))
            return
        for placement in bind.placements:
            self._outcome.placed[placement.pod.key] = placement.node_name
            self._outcome.unschedulable.pop(placement.pod.key, None)
            self._outcome.warnings += placement.warnings
            if policy_of(placement.pod):  # A quorum can spare a victim only while enough of its members are Ready.
                self._engine.cluster.put_pod(evolve(self._engine.cluster.placed[placement.pod.uid], ready=True))
            self._plane.placed(placement.pod.uid)

    def _preempt(self, eviction: Evict) -> None:
        for victim in eviction.victims:
            self._evict(victim)
            self._outcome.placed.pop(victim.key, None)
            self._outcome.preempted.append(victim)
            self._outcome.claimants.append(eviction.claimant)
            self._plane.preempted(victim.uid, is_failure=eviction.causes[victim.uid].rule is EvictionRule.PRIORITY)

    def _delete(self, obj: Object) -> None:
        if pod := self._engine.cluster.placed.get(uid_of(obj)):
            self._evict(pod)
        elif kind := kind_of(obj):
            self._engine.observe(delete_of(kind, obj))

    def _evict(self, pod: Pod) -> None:
        self._provisioner.free(pod)
        self._engine.observe(Delete.of(pod))
        self._engine.cluster.suppose_evicted(pod.uid)


def _deallocate(engine: Engine, withdrawal: Withdrawal) -> None:
    assert isinstance(withdrawal.reservation, DeviceReservation)
    claim = withdrawal.reservation.claim
    where = DEVICE_CLAIM, (claim.namespace, claim.name), claim.uid
    freed = evolve(claim, allocation=None, consumers=frozenset())
    engine.observe(Delete(*where) if claim.extended else Put(*where, freed))
