"""Explanations for people: the answer first, then as much of the evidence as fits on a screen."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Mapping
from heapq import nsmallest
from typing import TYPE_CHECKING

from predicates.model.pods import Pod
from scheduler.analysis.causes import Cause, Causes
from scheduler.analysis.changes import Kind
from scheduler.analysis.explanation import Explanation, explain_each, group_key, unserved
from scheduler.analysis.queues import quotas_of
from scheduler.cli.output import Cell, Page, listed, workload_of
from scheduler.cli.queue_table import path_in_words
from scheduler.core.engine import Engine
from scheduler.core.findings import Evidence
from scheduler.core.messages import counted

if TYPE_CHECKING:
    from scheduler.kube.leaders import Leaders

_MOST_IN_FULL = 8
_MOST_SCORED = 3
_MOST_VICTIMS = 10
_MOST_UNTROUBLED = 5
_MOST_STUCK = 50

_STUCK, _PREEMPTS, _FITS = "cannot be placed", "would preempt", "would be placed"
_STYLES = {_STUCK: "red", _PREEMPTS: "yellow", _FITS: "green"}


def report(
    engine: Engine,
    pods: list[Pod],
    missing: Collection[str],
    leaders: "Leaders | None",
    named: Collection[str],
    remarks: list[str],
) -> None:
    """`missing` holds the UIDs of the pods that a workload has yet to create, and `named` those to show in full."""
    page, causes = Page(), Causes(engine, leaders, missing)
    in_brief = not named and sum(pod.owner is None for pod in pods) > _MOST_IN_FULL
    alike: dict[Hashable, list[Pod]] = defaultdict(list)
    for pod in pods:
        alike[pod.uid if pod.uid in named else group_key(engine, pod, ownerless_too=in_brief)].append(pod)
    groups = list(alike.values())
    for line in remarks:
        page.line(line)
    if not (groups or remarks):
        page.line("No pod is pending. Name a running pod to see how it would be placed now.")
    elif in_brief or (len(groups) > _MOST_IN_FULL and not named):
        _overview(page, engine, causes, groups)
        for name, count in Counter(pod.scheduler_name for pod in pods).items():
            if words := unserved(name, leaders):
                page.line(f"{words} That concerns {count:,} of these pods.", "yellow")
    else:
        for index, explanation in enumerate(explain_each(engine, [group[0] for group in groups])):
            if index:
                page.line()
            cause = causes.of(explanation)
            _answer(page, engine, explanation, cause)
            _in_full(page, engine, causes, explanation, groups[index][1:], is_missing=explanation.pod.uid in missing)
            if words := unserved(explanation.pod.scheduler_name, leaders):
                page.line(words, "yellow", indent=2)


def _result(explanation: Explanation) -> str:
    return _FITS if explanation.node_name else _PREEMPTS if explanation.preemption else _STUCK


def _overview(page: Page, engine: Engine, causes: Causes, groups: list[list[Pod]]) -> None:
    # By result and then by cause: the pods, and what the first of them needs.
    answers: dict[str, dict[str, tuple[list[Pod], Cause]]] = {result: {} for result in _STYLES}
    explanations = explain_each(engine, [group[0] for group in groups], evidence=False)
    for group, explanation in zip(groups, explanations, strict=True):
        cause = causes.of(explanation)
        result = _STUCK if cause.changes else _result(explanation)
        answers[result].setdefault(cause.title, ([], cause))[0].extend(group)
    totals = {result: sum(len(pods) for pods, _ in answers[result].values()) for result in answers}
    results = ", ".join(f"{total:,} {result}" for result, total in totals.items() if total)
    page.line(f"{counted(sum(totals.values()), 'pending pod')}, each judged alone: {results}", "bold")
    for result, by_cause in answers.items():
        for pods, cause in sorted(by_cause.values(), key=lambda each: -len(each[0])):
            page.line()
            why = f": {cause.title}" if result == _STUCK else ""
            page.line(f"{counted(len(pods), 'pod')} {result}{why}", _STYLES[result])
            by_workload = defaultdict(list)
            for pod in pods:
                by_workload[engine.unit_key(pod) or workload_of(pod, engine.cluster)].append(pod)
            workloads = list(by_workload.values())
            shown = workloads[: _MOST_STUCK if result == _STUCK else _MOST_UNTROUBLED]
            for index, (first, *others) in enumerate(shown):
                page.line(first.key + (f" and {len(others):,} more of its workload" if others else ""), indent=2)
                for change in () if index else cause.changes:
                    page.line(change.text, "dim", indent=4)
            if rest := sum(map(len, workloads[len(shown) :])):
                page.line(f"and {counted(rest, 'other pod')}", "dim", indent=2)
    page.line()
    page.line("Name a pod to see what it needs, its nodes' scores and its nearest misses.", "dim")


def _answer(page: Page, engine: Engine, explanation: Explanation, cause: Cause) -> None:
    pod = explanation.pod
    subject = f"{pod.key} is on {pod.node_name}. If it were pending, it" if pod.node_name else pod.key
    outcome = _outcome(explanation, cause, len(engine.cluster.nodes))
    page.line(f"{subject} {outcome}", f"bold {_STYLES[_result(explanation)]}")
    for index, change in enumerate(cause.changes):
        page.line(f"{'And also' if index else 'To change'}: {change.text}", "bold", indent=2)


def _in_full(
    page: Page, engine: Engine, causes: Causes, explanation: Explanation, others: list[Pod], *, is_missing: bool
) -> None:
    pod = explanation.pod
    if is_missing:
        page.line(f"It does not exist yet: {workload_of(pod, engine.cluster)} would create it.", indent=2)
    if others:
        page.line(f"{counted(len(others), 'more pod')} like it: {listed([each.name for each in others])}", indent=2)
    if explanation.gang:
        page.line(f"Its {explanation.gang}", indent=2)
    for path in quotas_of(engine, pod.namespace):
        page.line(f"Queue {path_in_words(path)}", indent=2)
    if explanation.decision.hold:
        page.line(explanation.decision.hold, indent=2)
    if explanation.node_name and explanation.node_name == engine.cluster.nominees.node_of(pod.uid):
        page.line("Room was made for it there, which outranks any score.", indent=2)
    for warning in explanation.warnings:
        page.line(f"Warning: {warning}", "yellow", indent=2)
    if explanation.preemption:
        victims = explanation.preemption.victims
        rows = [(victim.key, victim.node_name, str(victim.priority)) for victim in victims[:_MOST_VICTIMS]]
        page.table(("VICTIM", "NODE", "PRIORITY"), rows, right={2})
        if victims[_MOST_VICTIMS:]:
            page.line(f"and {len(victims) - _MOST_VICTIMS:,} more", indent=2)
    if evidence := explanation.evidence:
        if explanation.node_name and not explanation.gang:
            _scores(page, explanation.node_name, evidence.scores)
        for rule, names in evidence.passed_over.items():
            where = f"{counted(len(names), 'node')} with room: {listed(names)}"
            page.line(f"{rule} prefers other domains to {where}", indent=2)
        _refusals(page, evidence, causes.nearest(explanation))
    if why := explanation.why_no_preemption:
        page.line(f"Preemption cannot help: {why}", indent=2)
    if pod.unscheduled and not pod.node_name:
        page.line("Last recorded refusal ({}): {}".format(*pod.unscheduled), indent=2)
    if pod.scheduler_name not in engine.profiles:
        profile = engine.profile_of(pod).name
        page.line(f"Its scheduler is {pod.scheduler_name}; this is the answer of profile {profile}.", "dim", indent=2)


def _outcome(explanation: Explanation, cause: Cause, nodes: int) -> str:
    fitting = (
        f"{len(explanation.evidence.feasible) if explanation.evidence else 0:,} of {counted(nodes, 'node')} can take it"
    )
    if explanation.node_name:
        return f"would go to {explanation.node_name} {'with its gang' if explanation.gang else f'({fitting})'}"
    if found := explanation.preemption:
        return f"would go to {found.node_name} after preempting {counted(len(found.victims), 'pod')}"
    if explanation.pod.gated:
        return f"waits for its scheduling gates to be removed ({fitting})"
    if explanation.refusal and explanation.refusal.nominated_node and not explanation.decision.hold:
        return f"will go to {explanation.refusal.nominated_node}, once the pods that are leaving have stopped"
    if cause.changes and cause.changes[0].kind is Kind.QUOTA:
        return f"waits for its queue's quota (alone, {fitting})"
    if explanation.gang:
        return f"waits for its gang (alone, {fitting})"
    if explanation.evidence is None or explanation.evidence.feasible:
        return f"cannot be placed: {explanation.message}"
    if not nodes:
        return "cannot be placed: there are no nodes"
    return f"cannot be placed: {fitting}"


def _scores(page: Page, chosen: str, scores: Mapping[str, Mapping[str, int]]) -> None:
    """The chosen node beside the runners-up, with the rules that tell them apart."""
    if chosen not in scores or len(scores) < 2:
        return
    totals = {name: sum(parts.values()) for name, parts in scores.items()}
    shown = nsmallest(_MOST_SCORED, totals, key=lambda name: (name != chosen, -totals[name]))
    if totals[shown[-1]] == totals[chosen] and (lower := [name for name in totals if totals[name] < totals[chosen]]):
        shown[-1] = max(lower, key=totals.__getitem__)  # A tie shows nothing of what decided.
    gaps = {rule: max(abs(scores[name][rule] - score) for name in shown) for rule, score in scores[chosen].items()}
    deciding = sorted((rule for rule in gaps if gaps[rule]), key=lambda rule: -gaps[rule])
    best = ", ".join(f"{rule} {scores[chosen][rule]}" for rule in deciding) or "chance"
    rows: list[list[Cell]] = [[(chosen, "bold"), str(totals[chosen]), best]]
    for name in shown[1:]:
        behind = [f"{rule} {gap:+}" for rule in deciding if (gap := scores[name][rule] - scores[chosen][rule])]
        rows.append([name, str(totals[name]), ", ".join(behind) or "the same"])
    page.table(("NODE", "SCORE", "DECIDED BY"), rows, right={1})
    if (ties := Counter(totals.values())[totals[chosen]]) > 1:
        page.line(f"{ties:,} nodes tie at {totals[chosen]}, and the scheduler picks among them by chance.", indent=2)


def _refusals(page: Page, evidence: Evidence, nearest: Mapping[str, list[tuple[str, str]]]) -> None:
    refusals = evidence.refusals
    if refusals.rejection:
        return
    for text, misses in nearest.items():
        count = refusals.counts[text]
        page.line(f"{count:,} {text}" if text.startswith("node(s)") else f"{count:,} node(s): {text}", indent=2)
        for name, detail in misses:
            page.line(f"{name}: {detail}" if detail else name, indent=6)
        if count > len(misses) > 0:
            page.line(f"and {count - len(misses):,} more", "dim", indent=6)
    if rest := len(refusals.counts) - len(nearest):
        page.line(f"and {counted(rest, 'rarer reason')}, which -o json lists", indent=2)
