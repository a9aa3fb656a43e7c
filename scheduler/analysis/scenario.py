"""A release, a drain and added nodes, simulated until the cluster has settled. `settle` is the way in."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property

from attrs import asdict, field, frozen

from predicates.devices.usage import reserved_devices
from scheduler.analysis.gate import Failure, Gate
from scheduler.analysis.loading import fill
from scheduler.analysis.simulation import OnStep, simulate
from scheduler.analysis.sizing import fewest_copies
from scheduler.core.engine import Engine
from scheduler.kube.leaders import Leaders
from scheduler.manifests import edits
from scheduler.manifests.control_plane import ControlPlane
from scheduler.manifests.objects import Object, is_stored
from scheduler.manifests.reader import Files
from scheduler.manifests.rollouts.base import Rollout
from scheduler.manifests.unjudged import Unjudged, unjudged_objects

DEPENDS_ON_ORDER = "in the other order nothing fails, so carry the two out one after the other"


@frozen
class Question:
    objects: list[Object]  # The cluster with the files laid over it, admitted.
    files: Files = field(factory=Files)
    drain: Sequence[str] = ()  # Nodes' names or label selectors.
    add_nodes: Sequence[tuple[str, int | None]] = ()  # As `edits.parse_copies` gives them.
    leaders: Leaders | None = None  # None unless they were looked for.


class Scenario:
    """One simulation that has run. Its engine holds the settled cluster."""

    def __init__(
        self, engine: Engine, question: Question, added: dict[str, int], on_step: OnStep, *, drains_last: bool = False
    ) -> None:
        self.engine, self._question, self.added = engine, question, added
        # First, so that copies can stand in for what is drained.
        self.drained = edits.select_nodes(question.objects, question.drain)
        objects = edits.cordon(edits.add_nodes(question.objects, list(added.items())), self.drained)
        self.plane = ControlPlane(objects, question.files.replaced, self.drained, drains_last=drains_last)
        fill(engine, self.plane.objects)
        self._gate = Gate(engine, self.plane, objects, question.files, bool(self.drained))
        self.outcome = self._gate.outcome = simulate(engine, engine.cluster.now, on_step, self.plane)
        self.outcome.warnings += self._gate.warnings()
        self.drain, self.blocked = self.plane.drain, self.plane.drain.blocked()
        self.rollouts = [each for each in self.plane.rollouts if each.has_begun]

    @property
    def unmet(self) -> int:
        """How many pods do not end up running where they should."""
        return len(self.outcome.unschedulable) + len(self.blocked) + len(self.plane.lost)

    @property
    def badness(self) -> tuple[int, int]:
        """The pods that fail the gate come first, since several that waited may start on the quota of one that ran."""
        return sum(len(each.pods) for each in self.failures if each.reason != "NoScheduler"), self.unmet

    @cached_property
    def failures(self) -> list[Failure]:
        return self._gate.failures(cache(self._is_served))

    @cached_property
    def unjudged(self) -> list[Unjudged]:
        """What bears on the answer, and was not simulated."""
        files = self._question.files
        of_objects = unjudged_objects(files.objects, self._question.objects, files.replaced)
        return list(dict.fromkeys((*files.unjudged, *of_objects, *self.plane.left_out, *self._gate.unjudged())))

    def as_json(self) -> Object:
        outcome = self.outcome
        return {
            "placed": outcome.placed,
            "unschedulable": {key: refusal.message for key, refusal in outcome.unschedulable.items()},
            "preempted": list(dict.fromkeys(pod.key for pod in outcome.preempted)),
            "devices": reserved_devices(self.engine.cluster),
            "blocked": self.blocked,
            "lost": self.plane.lost,
            "failures": [*map(asdict, self.failures)],
            "unjudged": [*map(asdict, self.unjudged)],
            **({"rollouts": [*map(_rollout_entry, self.rollouts)]} if self.rollouts else {}),
            **({"addedNodes": self.added} if self.added else {}),
        }

    def _is_served(self, name: str) -> bool:
        """A Lease tells of Berth's names. For another's, the evidence is a pod that it has placed."""
        leaders = self._question.leaders
        if name == "default-scheduler" or (leaders and leaders.of(name)):
            return True
        if name in self.engine.profiles:
            return not leaders or bool(leaders.doubt(name))
        if leaders and leaders.doubt(name) not in ("", leaders.problem):
            return True
        pods = (obj for obj in self._question.objects if obj["kind"] == "Pod" and (is_stored(obj) or not leaders))
        return any(pod["spec"].get("schedulerName") == name and pod["spec"].get("nodeName") for pod in pods)


def settle(new_engine: Callable[[], Engine], question: Question, on_step: OnStep = None) -> Scenario:
    """Answer the question. `new_engine` makes an empty engine, since `NAME=auto` takes several simulations."""
    given = dict.fromkeys((name for name, _ in question.add_nodes), 0)
    for name, copies in question.add_nodes:
        given[name] += copies or 0
    sought = list(dict.fromkeys(name for name, copies in question.add_nodes if copies is None))

    def in_either_order(added: dict[str, int]) -> Scenario:
        """A release and a drain race for the same room, and nobody can say which will be the quicker."""
        first = Scenario(new_engine(), question, added, on_step)
        if not (first.drained and (question.files.release or first.rollouts)):
            return first
        second = Scenario(new_engine(), question, added, on_step, drains_last=True)
        if bool(first.failures) == bool(second.failures):
            return first
        failing, quicker = (first, "drain") if first.failures else (second, "release")
        failing.outcome.warnings.append(f"this is what happens if the {quicker} is the quicker; {DEPENDS_ON_ORDER}")
        return failing

    return fewest_copies(in_either_order, given, sought)


def _rollout_entry(rollout: Rollout) -> Object:
    metadata = rollout.workload["metadata"]
    identity = {"kind": rollout.workload["kind"], "namespace": metadata["namespace"], "name": metadata["name"]}
    counts = {"replicas": rollout.replicas, "updated": rollout.updated, "old": len(rollout.old)}
    return {**identity, "state": rollout.state, **counts}
