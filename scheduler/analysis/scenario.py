"""A cluster with nodes drained or added, ready to be simulated."""

from collections.abc import Mapping, Sequence

from predicates.devices.usage import reserved_devices
from scheduler.analysis.loading import fill, waiting_pods
from scheduler.analysis.simulation import OnStep, Simulation, simulate
from scheduler.core.engine import Engine
from scheduler.manifests import edits
from scheduler.manifests.control_plane import ControlPlane
from scheduler.manifests.objects import Key, Object, controller_of, is_pending, is_stored
from scheduler.manifests.rollouts.base import Rollout


class Scenario:
    def __init__(
        self,
        engine: Engine,
        objects: list[Object],
        replaced: Mapping[Key, Object],
        drain: Sequence[str],
        add_nodes: Sequence[tuple[str, int]],
    ) -> None:
        """Fill an empty engine. `replaced` has the workloads that files replaced."""
        self._engine = engine
        bare = (obj for obj in objects if is_pending(obj) and not is_stored(obj) and not controller_of(obj))
        applied = {obj["metadata"]["uid"] for obj in bare}
        self.drained = edits.select_nodes(objects, drain)  # First, so that copies can stand in for what is drained.
        self.drain = edits.drain(edits.add_nodes(objects, add_nodes), self.drained)
        self.plane = ControlPlane(self.drain.objects, replaced, applied)
        fill(engine, self.plane.objects)
        self.waiting = waiting_pods(engine, self.plane.objects)

    def run(self, on_step: OnStep = None) -> Simulation:
        return simulate(self._engine, self._engine.cluster.now, on_step, self.plane)

    def as_json(self, outcome: Simulation) -> Object:
        preempted = [pod.key for pod in outcome.preempted]
        messages = {key: refusal.message for key, refusal in outcome.unschedulable.items()}
        rollouts = {"rollouts": [*map(_rollout_entry, self.plane.rollouts)]} if self.plane.rollouts else {}
        fates = {"placed": outcome.placed, "unschedulable": messages, "preempted": preempted}
        return {**fates, "devices": reserved_devices(self._engine.cluster), **rollouts}


def _rollout_entry(rollout: Rollout) -> Object:
    metadata = rollout.workload["metadata"]
    identity = {"kind": rollout.workload["kind"], "namespace": metadata["namespace"], "name": metadata["name"]}
    counts = {"replicas": rollout.replicas, "updated": rollout.updated, "old": len(rollout.old)}
    return {**identity, "state": rollout.state, **counts}
