"""Extenders as a feature: a lone pod that they manage has its own decider, and a gang is filtered before it starts."""

import math
from collections.abc import Mapping, Sequence
from weakref import WeakKeyDictionary

from attrs import Factory, define

from predicates.model.pods import Pod
from predicates.rule import Reason
from predicates.snapshot.changes import Change
from scheduler.core.actions import Ask, AskNodes
from scheduler.core.extenders.decisions import ExtenderDecisions
from scheduler.core.extenders.queue import ExtenderQueue
from scheduler.core.feature import Denial, Feature, PodState
from scheduler.core.inputs import Answer, Nodes
from scheduler.core.parts import Parts
from scheduler.core.queue.units import Unit
from scheduler.core.settings import ExtenderSettings

NEEDS_EXTENDER = "NeedsExtender"
_READS = int(Change.WORKLOADS | Change.ALL_PODS)


ANSWER_SECONDS = 15.0  # For how long the answers about a gang's members are used.


@define
class _GangAnswers:
    said: dict[str, Nodes] = Factory(dict)  # By pod UID.
    awaited: int = 0
    expires_at: float = math.inf  # From their first use, which may be long after they came.


class CalledExtenders(Feature):
    def __init__(self, extenders: Sequence[ExtenderSettings], parts: Parts, *, calls: bool) -> None:
        """Without `calls`, the engine's questions would get no answers, so it decides as if there were no extender."""
        self._extenders, self._parts = extenders, parts
        called = [each for each in extenders if each.judges_nodes or each.preempt_verb or each.bind_verb]
        self._managers = {resource: each.url for each in called for resource in each.managed}
        self._queues: dict[tuple[ExtenderSettings, ...], ExtenderQueue] = {}
        self._gangs = WeakKeyDictionary[Unit, _GangAnswers]()
        self._asked_for: dict[Ask, Unit] = {}
        self.decider = ExtenderDecisions(extenders, parts, self._queues) if calls else None

    def admit(self, pods: list[Pod]) -> Denial | list[Pod]:
        """Deny a gang that needs a managed resource. A trial calls no extender, since its filter may write."""
        resource = min((name for pod in pods for name in pod.requests if name in self._managers), default=None)
        if resource is None or self._parts.route(pods[0])[1] == pods[0].uid:
            return pods
        message = (
            f"the pod's gang needs {resource}, which the extender {self._managers[resource]} manages. "
            "Berth cannot ask an extender about a whole gang, so take the pods out of the gang or drop that resource."
        )
        return Denial(NEEDS_EXTENDER, message, _READS, (NEEDS_EXTENDER, resource))

    def extender_of(self, pod: Pod) -> str | None:
        """Return the URL of the first extender that filters or scores nodes for this pod."""
        return next((each.url for each in self._extenders if each.judges_nodes and each.manages(pod)), None)

    def answered(self, answer: Answer) -> None:
        """Pass an extender's answer to the pod or gang that asked, and make that active again."""
        if (unit := self._asked_for.pop(answer.ask, None)) is None:
            self._queues[answer.ask.extenders].answered(answer)
            return
        answers, result = self._gangs[unit], answer.result
        answers.said[answer.ask.pod.uid] = result if isinstance(result, Nodes) else Nodes({}, {"": Reason(str(result))})
        answers.awaited -= 1
        answers.expires_at = math.inf
        if not answers.awaited and unit.entries:
            self._parts.state.queue.activate(unit, "ExtenderAnswered")

    def allowed_nodes(self, unit: Unit) -> Mapping[str, Nodes]:
        """Return by UID the nodes that extenders passed for a gang's members, unless that has expired."""
        if (answers := self._gangs.get(unit)) is None:
            return {}
        now = self._parts.state.cluster.now
        if now >= answers.expires_at and not answers.awaited:
            answers.said.clear()
        answers.expires_at = min(answers.expires_at, now + ANSWER_SECONDS)
        return answers.said

    def questions(self, unit: Unit, pods: list[Pod]) -> list[Ask]:
        """Make a question for each member, about every node.

        Only a filter that manages all pods gets here, and it reserves nothing.
        """
        filters = tuple([each for each in self._extenders if each.filter_verb and not each.managed])
        if not (filters and self.decider):
            return []
        names = tuple(self._parts.state.cluster.nodes.names)
        asks: list[Ask] = [AskNodes(pod, filters, (names,), scores=False) for pod in pods]
        self._asked_for |= dict.fromkeys(asks, unit)
        self._gangs.setdefault(unit, _GangAnswers()).awaited += len(asks)
        return asks

    def waiting(self) -> Mapping[str, int]:
        """Count the pods that wait for an extender."""
        return (
            {"extenders": len(self._asked_for) + sum(queue.waiting() for queue in self._queues.values())}
            if self.decider
            else {}
        )

    def after_step(self) -> None:
        """Pass each queue's turn on, if its pod has been decided or has left."""
        for queue in self._queues.values():
            queue.move_on()

    def pod_changed(self, pod: Pod, state: PodState) -> None:
        """Pass the turn on if this was the pod that had it."""
        self.after_step()

    def pod_removed(self, uid: str) -> None:
        """Pass the turn on if this was the pod that had it."""
        self.after_step()
