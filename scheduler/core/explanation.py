"""What the engine would decide for one pending pod, node by node, with nothing changed."""

from attrs import define, field

from predicates.diagnosis import Diagnosis
from predicates.model.pods import Pod
from predicates.pipeline import Verdict, pick_best
from predicates.rule import RuleError
from predicates.snapshot.arrays import row_count, row_list
from scheduler.core.actions import finish
from scheduler.core.engine import Engine
from scheduler.core.placement import nominated_row
from scheduler.core.preemption import Candidate


@define
class Explanation:
    """Nodes are given by their rows in the snapshot."""

    pod: Pod
    node_name: str | None = None
    message: str | None = None  # Why there is no node.
    verdict: Verdict | None = None  # None if a rule failed.
    diagnosis: Diagnosis | None = None
    feasible: list[int] = field(factory=list)
    # Weighted, by rule. A feasible node is missing if a rule narrowed the choice to better domains.
    scores: dict[int, dict[str, int]] = field(factory=dict)
    preemption: Candidate | None = None

    def detail(self, row: int) -> str | None:
        """The figures behind a node's refusal, from the rule that is blamed for it."""
        if self.verdict is None or self.diagnosis is None:
            return None
        blamed = next((stage for stage, _, mask in self.diagnosis.entries if mask[row]), None)
        for result in self.verdict.filters:
            if result.stage is blamed:
                if result.refused is None or not result.refused[row]:
                    return f"is held for {', '.join(pod.key for pod in self.verdict.rivals(row))}"
                try:
                    return result.stage.rule.detail(result.want, self.verdict.cluster, row)
                except Exception as error:
                    return str(RuleError(result.stage.rule, error))
        return None


def explain(engine: Engine, pod: Pod) -> Explanation:
    """A member of a gang that has yet to start gets its gang's answer; its nodes are still judged for it alone."""
    try:
        explanation = _alone(engine, pod)
        if not pod.gated and (gang := engine.unstarted_gang(pod)):
            plan, message = finish(engine.plan_gang(gang, may_preempt=True))
            whole = plan is not None and plan.complete
            row = next((row for member, row in plan.seats if member.uid == pod.uid), None) if plan and whole else None
            explanation.node_name, explanation.message, explanation.preemption = None, message, None
            if plan and row is not None and plan.evictions:
                victims = tuple(victim for eviction in plan.evictions for victim in eviction.victims)
                explanation.preemption = Candidate(engine.cluster.nodes[row].name, victims, ())
            elif row is not None:
                explanation.node_name, explanation.message = engine.cluster.nodes[row].name, None
    except RuleError as error:
        return Explanation(pod, message=str(error))
    return explanation


def _alone(engine: Engine, pod: Pod) -> Explanation:
    profile, verdict = engine.profile_of(pod), engine.judge(pod)
    feasible = verdict.feasible()
    diagnosis = verdict.diagnose()
    explanation = Explanation(pod, verdict=verdict, diagnosis=diagnosis, feasible=list(row_list(feasible)))
    if row_count(feasible):
        narrowed = verdict.narrow(feasible)
        scores = verdict.scores(narrowed)
        columns = {name: column.tolist() for name, column in scores.items()}
        for index, row in enumerate(row_list(narrowed)):
            explanation.scores[row] = {name: column[index] for name, column in columns.items()}
        chosen = nominated_row(verdict)
        chosen = pick_best(narrowed, scores.values(), engine.random) if chosen is None else chosen
        explanation.node_name = engine.cluster.nodes[chosen].name
    else:
        explanation.message, found = finish(engine.seek_room(profile, verdict, diagnosis))
        explanation.preemption = found if isinstance(found, Candidate) else None
    if pod.gated:
        explanation.node_name, explanation.preemption = None, None
        explanation.message = "Scheduling is blocked due to non-empty scheduling gates"
    return explanation
