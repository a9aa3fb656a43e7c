"""Run the engine to the end with no API server: every bind succeeds, and every victim leaves at once."""

from collections.abc import Callable
from typing import assert_never

from attrs import define, field

from predicates.model.pods import Pod
from scheduler.core.actions import SCHEDULING_GATED, Bind, Evict, Refuse, finish
from scheduler.core.engine import Engine
from scheduler.core.inputs import Delete
from scheduler.core.messages import GATED

# Longer than any back-off or `spillAfter`, so that each round tries every pod that is left.
_ROUND_SECONDS = 10 * 365 * 86400.0


@define
class Simulation:
    """Pods are given as namespace/name."""

    placed: dict[str, str] = field(factory=dict)
    unschedulable: dict[str, Refuse] = field(factory=dict)
    preempted: list[Pod] = field(factory=list)
    warnings: list[str] = field(factory=list)


def simulate(engine: Engine, now: float, on_step: Callable[[Simulation], object] | None = None) -> Simulation:
    """Leave the placed pods in the engine's snapshot, and say what happened."""
    outcome = Simulation()
    # Victims from before the simulation leave too, or their preemptors would wait for ever.
    for victim in [pod for pod in engine.cluster.placed.values() if pod.preempted]:
        engine.observe(Delete.of(victim))
    outcome.unschedulable = {pod.key: Refuse(pod, SCHEDULING_GATED, GATED) for pod in engine.pending() if pod.gated}
    _round(engine, now, outcome, on_step)
    while True:
        now += _ROUND_SECONDS
        if not _round(engine, now, outcome, on_step):
            return outcome


def _round(engine: Engine, now: float, outcome: Simulation, on_step: Callable[[Simulation], object] | None) -> bool:
    """Decide until nothing is due, and return whether any pod moved."""
    moved = False
    engine.advance(now)
    while (due := engine.next_step_at()) is not None and due <= now:
        decision = finish(engine.step(now))
        for action in decision.actions if decision else ():
            if isinstance(action, Refuse):
                outcome.unschedulable[action.pod.key] = action
            elif isinstance(action, Bind):
                for placement in action.placements:
                    outcome.placed[placement.pod.key] = placement.node_name
                    outcome.unschedulable.pop(placement.pod.key, None)
                    outcome.warnings += placement.warnings
            elif isinstance(action, Evict):
                for victim in action.victims:
                    engine.observe(Delete.of(victim))
                    outcome.placed.pop(victim.key, None)
                    outcome.preempted.append(victim)
            else:
                assert_never(action)
            moved |= not isinstance(action, Refuse)
        if on_step:
            on_step(outcome)
    return moved
