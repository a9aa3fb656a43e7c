"""Run the engine to the end with no API server: every bind succeeds, and every victim leaves at once."""

from collections.abc import Callable

from attrs import define, field

from predicates.model.pods import Pod
from scheduler.core.actions import Bind, Evict, Refuse
from scheduler.core.engine import Engine
from scheduler.core.queue.pending import ACTIVE

# Longer than any back-off or `spillAfter`, so that each round tries every pod that is left.
_ROUND_SECONDS = 10 * 365 * 86400.0


@define
class Simulation:
    """Pods are given as namespace/name."""

    placed: dict[str, str] = field(factory=dict)
    unschedulable: dict[str, str] = field(factory=dict)
    preempted: list[Pod] = field(factory=list)
    warnings: list[str] = field(factory=list)


def simulate(engine: Engine, now: float, on_step: Callable[[Simulation], object] | None = None) -> Simulation:
    """Leave the placed pods in the engine's snapshot, and say what happened."""
    outcome = Simulation()
    # Victims from before the simulation leave too, or their preemptors would wait for ever.
    for uid in [pod.uid for pod in engine.cluster.placed.values() if pod.preempted]:
        engine.state.remove_pod(uid)
    _round(engine, now, outcome, on_step)
    while True:
        now += _ROUND_SECONDS
        if not _round(engine, now, outcome, on_step):
            return outcome


def _round(engine: Engine, now: float, outcome: Simulation, on_step: Callable[[Simulation], object] | None) -> bool:
    """Decide until nothing is due, and return whether any pod moved."""
    moved = False
    while True:
        actions = [action for action in engine.step(now) if action]
        for action in actions:
            if isinstance(action, Refuse):
                outcome.unschedulable[action.pod.key] = action.message
            elif isinstance(action, Bind):
                for placement in action.placements:
                    outcome.placed[placement.pod.key] = placement.node_name
                    outcome.unschedulable.pop(placement.pod.key, None)
                    outcome.warnings += placement.warnings
            elif isinstance(action, Evict):
                for victim in action.victims:
                    engine.state.remove_pod(victim.uid)
                    outcome.placed.pop(victim.key, None)
                    outcome.preempted.append(victim)
            moved |= not isinstance(action, Refuse)
        if on_step:
            on_step(outcome)
        if not actions and not engine.queue.sizes[ACTIVE]:
            return moved
