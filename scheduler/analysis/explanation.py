"""What the engine would decide for one pod, node by node, with nothing changed."""

from collections.abc import Hashable, Iterable, Iterator

import numpy as np
from attrs import define, field

from predicates.evaluation.diagnosis import Diagnosis
from predicates.evaluation.pipeline import Verdict, pick_best
from predicates.model.pods import Pod
from predicates.rule import RuleError
from predicates.rules.resources import NodeResourcesFit
from predicates.snapshot.arrays import row_array, row_count, row_list
from scheduler.core.actions import finish
from scheduler.core.engine import Engine
from scheduler.core.eviction.preemption import Candidate, NoCandidate
from scheduler.core.gangs.membership import GangKey, gang_key
from scheduler.core.gangs.trial import GangPlan
from scheduler.core.placement import nominated_row

GATED = "Scheduling is blocked due to non-empty scheduling gates"

_GangPlans = dict[GangKey, tuple[GangPlan | None, str]]


@define
class Explanation:
    """Nodes are given by their rows in the snapshot. The methods borrow from the cache: call them before the next."""

    pod: Pod
    node_name: str | None = None
    message: str | None = None  # Why there is no node.
    verdict: Verdict | None = None  # None if a rule failed.
    diagnosis: Diagnosis | None = None
    feasible: list[int] = field(factory=list)
    # Weighted, by rule. A feasible node is missing if a rule narrowed the choice to better domains.
    scores: dict[int, dict[str, int]] = field(factory=dict)
    passed_over: dict[str, list[int]] = field(factory=dict)  # Those missing nodes, by that rule.
    preemption: Candidate | None = None
    no_preemption: str | None = None  # Why there is none, if it was tried.
    gang: str | None = None  # How its gang stands, if that has yet to start.
    warnings: list[str] = field(factory=list)  # What placing it would put in its events.

    def detail(self, row: int) -> str | None:
        """The figures behind a node's refusal, from the rule that is blamed for it."""
        if self.verdict is None or self.diagnosis is None:
            return None
        blamed = next((stage for stage, _, mask in self.diagnosis.entries if mask[row]), None)
        for result in self.verdict.filters:
            if result.stage is blamed:
                if result.refused is None or not result.refused[row]:
                    return f"is held for {', '.join(pod.key for pod in self.verdict.nominated_pods(row))}"
                try:
                    return result.stage.rule.detail(result.want, self.verdict.cluster, row)
                except Exception as error:
                    return str(RuleError(result.stage.rule, error))
        return None

    def nearest(self, reason: str) -> list[int]:
        """The nodes refused for this reason: first those that fewest rules refuse, then those that lack least."""
        if self.verdict is None or self.diagnosis is None:
            return []
        entries = [(stage, mask) for stage, given, mask in self.diagnosis.entries if given.text == reason]
        rows = np.flatnonzero(np.logical_or.reduce([mask for _, mask in entries]))
        cluster, objections, shortfall = self.verdict.cluster, np.zeros(len(rows)), np.zeros(len(rows))
        for result in self.verdict.filters:
            if result.refused is not None:
                objections += result.refused[rows]
        if isinstance(entries[0][0].rule, NodeResourcesFit):
            for resource, needed in [("pods", 1), *self.pod.requests.items()]:
                free = cluster.nodes.allocatable(resource, rows) - cluster.load.requested(resource, rows)
                shortfall += np.maximum(needed - free, 0) / max(needed, 1)
        return list(row_list(rows[np.lexsort((shortfall, objections))]))


def explain_each(engine: Engine, pods: Iterable[Pod]) -> Iterator[Explanation]:
    """A bound pod is judged as if it were pending, and is off its node until the next explanation is asked for.

    A member of a gang that has yet to start gets its gang's answer; its nodes are still judged for it alone.
    """
    plans: _GangPlans = {}  # Members must be given assignments from one plan, or they could all name the same node.
    for pod in pods:
        with engine.cluster.trial():
            engine.cluster.remove_pod(pod.uid)
            yield _explain(engine, pod, plans)


def group_key(engine: Engine, pod: Pod) -> Hashable:
    """Equal for pending pods of one workload that one explanation serves."""
    if pod.owner is None or pod.node_name or engine.cluster.nominees.node_of(pod.uid):
        return pod.uid
    try:
        return engine.judge(pod).key, pod.owner, pod.scheduler_name, pod.gated, pod.may_preempt, gang_key(pod)
    except RuleError:
        return pod.uid


def _explain(engine: Engine, pod: Pod, plans: _GangPlans) -> Explanation:
    gang = None if pod.gated or pod.node_name else engine.unstarted_gang(pod)
    try:
        # Chance starts afresh each time, so that an answer does not depend on which other pods were asked about.
        if gang and gang.key not in plans:
            engine.random.seed(0)
            plans[gang.key] = finish(engine.plan_gang(gang, may_preempt=True))
        engine.random.seed(0)
        explanation = _alone(engine, pod, may_preempt=not (gang or pod.gated))
        if gang:
            _follow_gang(explanation, engine, *plans[gang.key])
        if pod.gated:
            explanation.node_name, explanation.message = None, GATED
        row = engine.cluster.nodes.row_of(explanation.node_name or "")
        if explanation.verdict and row is not None and row in explanation.feasible:
            with engine.cluster.trial():
                explanation.warnings = [note.warning for note in explanation.verdict.reserve(row) if note.warning]
                explanation.verdict.unreserve()
    except RuleError as error:
        return Explanation(pod, message=str(error))
    return explanation


def _alone(engine: Engine, pod: Pod, *, may_preempt: bool) -> Explanation:
    verdict = engine.judge(pod.placed_on(""))
    feasible = verdict.feasible()
    diagnosis = verdict.diagnose()
    explanation = Explanation(pod, verdict=verdict, diagnosis=diagnosis, feasible=list(row_list(feasible)))
    if row_count(feasible):
        narrowed = feasible
        for name, kept in verdict.narrowings(feasible):
            explanation.passed_over[name] = np.setdiff1d(row_array(narrowed), row_array(kept)).tolist()
            narrowed = kept
        scores = verdict.scores(narrowed)
        columns = {name: column.tolist() for name, column in scores.items()}
        for index, row in enumerate(row_list(narrowed)):
            explanation.scores[row] = {name: column[index] for name, column in columns.items()}
        chosen = nominated_row(verdict)
        chosen = pick_best(narrowed, scores.values(), engine.random) if chosen is None else chosen
        explanation.node_name = engine.cluster.nodes[chosen].name
    elif may_preempt:
        explanation.message, found = finish(engine.seek_room(engine.profile_of(pod), verdict, diagnosis))
        explanation.preemption = found if isinstance(found, Candidate) else None
        explanation.no_preemption = found.message if isinstance(found, NoCandidate) else None
    return explanation


def _follow_gang(explanation: Explanation, engine: Engine, plan: GangPlan | None, status: str) -> None:
    explanation.node_name, explanation.message, explanation.gang = None, status, status.strip()
    assignments = plan.assignments if plan and plan.complete else ()
    row = next((row for member, row in assignments if member.uid == explanation.pod.uid), None)
    if plan and row is not None and plan.evictions:
        victims = tuple(victim for eviction in plan.evictions for victim in eviction.victims)
        explanation.preemption = Candidate(engine.cluster.nodes[row].name, victims, ())
    elif row is not None:
        explanation.node_name, explanation.message = engine.cluster.nodes[row].name, None
