"""What the engine would decide for one pod, with nothing changed."""

from collections.abc import Hashable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from attrs import frozen

from predicates.evaluation.pipeline import Verdict
from predicates.model.pods import Pod
from predicates.rule import RuleError
from predicates.snapshot.cluster import Snapshot
from scheduler.core.actions import Bind, Decision, Evict, Placement, Refuse
from scheduler.core.engine import Engine
from scheduler.core.findings import Candidate, Evidence, NoCandidate
from scheduler.core.messages import why_no_candidate
from scheduler.core.placement import active_filters
from scheduler.core.work import finish

if TYPE_CHECKING:
    from scheduler.kube.leaders import Leaders


@frozen
class Explanation:
    """A dry run's decision, read as the answer for its pod."""

    pod: Pod
    decision: Decision

    @property
    def placement(self) -> Placement | None:
        return next((action.placements[0] for action in self.decision.actions if isinstance(action, Bind)), None)

    @property
    def refusal(self) -> Refuse | None:
        return next((action for action in self.decision.actions if isinstance(action, Refuse)), None)

    @property
    def node_name(self) -> str | None:
        return placement.node_name if (placement := self.placement) else None

    @property
    def message(self) -> str | None:
        """Why there is no node."""
        return refusal.message if (refusal := self.refusal) else None

    @property
    def warnings(self) -> tuple[str, ...]:
        """What placing it would put in its events."""
        return placement.warnings if (placement := self.placement) else ()

    @property
    def preemption(self) -> Candidate | None:
        """Its node, and the victims of its whole unit."""
        victims = tuple(pod for action in self.decision.actions if isinstance(action, Evict) for pod in action.victims)
        return Candidate(refusal.nominated_node, victims, ()) if victims and (refusal := self.refusal) else None

    @property
    def why_no_preemption(self) -> str | None:
        found = self.refusal and self.refusal.preemption
        if isinstance(found, NoCandidate) and not found.keeps_nomination:
            return why_no_candidate(found, self.pod.priority)
        return None

    @property
    def gang(self) -> str | None:
        """How its gang stands, if that has yet to start."""
        return self.decision.unit_status

    @property
    def evidence(self) -> Evidence | None:
        """None if a rule failed, or if it was not asked for."""
        return self.decision.evidence


def explain_each(engine: Engine, pods: Iterable[Pod], *, evidence: bool = True) -> Iterator[Explanation]:
    return (Explanation(pod, finish(engine.dry_run(pod, evidence=evidence))) for pod in pods)


def group_key(engine: Engine, pod: Pod, *, ownerless_too: bool = False) -> Hashable:
    """Equal for pending pods of one workload that one explanation serves. Only their scores may differ."""
    if not (pod.owner or ownerless_too) or pod.node_name or engine.cluster.nominees.node_of(pod.uid):
        return pod.uid
    try:
        key = _refusing_key(engine.judge(pod))
    except RuleError:
        return pod.uid
    # What a quota reads of a pod is no part of a verdict.
    stated = pod.annotations.get("berth/preemptible")
    return key, stated, pod.owner, pod.scheduler_name, pod.gates, pod.may_preempt, engine.unit_key(pod)


def _refusing_key(verdict: Verdict) -> Hashable:
    """The verdict's key without the rules that can only score the pod, which its own labels would otherwise split."""
    cluster, active = verdict.cluster, active_filters(verdict)
    if cluster.nominees.by_node:
        active += [each for each in verdict.filters if any(each.stage.rule.nominees_in_play(each.want, cluster))]
    return verdict.key_among(active)


def explanation_json(explanation: Explanation, cluster: Snapshot) -> dict[str, Any]:
    evidence, nodes = explanation.evidence, {}
    feasible = set(evidence.feasible if evidence else ())
    passed_over = {name: rule for rule, names in evidence.passed_over.items() for name in names} if evidence else {}
    for name in (node.name for node in cluster.nodes):
        if evidence and name in feasible:
            scores = evidence.scores.get(name, {})
            nodes[name] = {"fits": True, "score": sum(scores.values()), "scores": scores}
            if name in passed_over:
                nodes[name]["passedOverBy"] = passed_over[name]
        else:
            nodes[name] = {"fits": False, "reasons": evidence.reasons[name] if evidence else [explanation.message]}
    found, recorded = explanation.preemption, explanation.pod.unscheduled
    return {
        "namespace": explanation.pod.namespace,
        "name": explanation.pod.name,
        "node": explanation.node_name,
        "message": explanation.message,
        "nodes": nodes,
        "preemption": found and {"node": found.node_name, "victims": [pod.key for pod in found.victims]},
        "boundTo": explanation.pod.node_name or None,
        "gang": explanation.gang,
        "hold": explanation.decision.hold,
        "warnings": explanation.warnings,
        "lastRefusal": recorded and {"reason": recorded[0], "message": recorded[1]},
    }


def unserved(name: str, leaders: "Leaders | None") -> str:
    if not leaders or leaders.of(name):
        return ""
    if doubt := leaders.doubt(name):
        return f"Cannot tell which leader serves schedulerName {name}: {doubt}."
    served = sorted({each for leader in leaders.serving for each in leader.names})
    others = f"Berth serves {', '.join(served)}" if served else "No Berth holds a Lease"
    return f"No Berth leader serves schedulerName {name}. {others}."
