"""The goals `quorum` and `split`: one pod at a time leaves a domain or a pool that has too many."""

from collections import defaultdict
from collections.abc import Hashable
from contextlib import suppress

from predicates.groups import pools
from predicates.groups.deletion_cost import DELETION_COST
from predicates.groups.peers import GROUP, REPLICAS, Group, group_of, policy_of
from predicates.groups.pool_split import PoolSplit
from predicates.groups.tidb import ordinal_of
from predicates.model.pods import Pod
from predicates.rule import Reason
from scheduler.core.rebalance.attempts import Attempt
from scheduler.core.rebalance.measures import Measure, measures_of
from scheduler.core.rebalance.plans import QUORUM, Repair, Unrepaired
from scheduler.core.rebalance.rounds import Round, objections
from scheduler.core.work import MAY_SET_ASIDE, Work

_PODS_PER_YIELD = 1000


def repair_drift(goal: str, round_: Round) -> Work[None]:
    """Find the workloads that are over their quorum's cap or off their split, and move pods to repair each."""
    examples: dict[Hashable, Pod] = {}
    for done, pod in enumerate(list(round_.parts.state.cluster.placed.values())):
        if (policy_of(pod) if goal == QUORUM else pools.SPLIT in pod.annotations) and not pod.terminating:
            examples.setdefault((pod.namespace, pod.owner, pod.labels.get(GROUP)), pod)
        if done % _PODS_PER_YIELD == 0:
            yield MAY_SET_ASIDE
    seen = set[Hashable]()
    for key, pod in sorted(examples.items(), key=lambda each: each[1].key):
        if round_.is_over:
            return
        if (goal, key) in round_.waiting.repaired:
            continue
        if not (measure := _measure(goal, pod, round_)) and (wrong := _wrong_declaration(goal, pod, round_)):
            if (wrong.subject, wrong.why) not in seen:
                seen.add((wrong.subject, wrong.why))
                round_.unrepaired.append(wrong)
        elif not (measure and measure.excess):
            round_.waiting.repaired.add((goal, key))
        elif (measure.peers, measure.key) not in seen:
            seen.add((measure.peers, measure.key))
            yield from _repair(goal, pod, measure, round_)
        yield MAY_SET_ASIDE


def _measure(goal: str, pod: Pod, round_: Round) -> Measure | None:
    """Return the pod's workload counted against its quorum's cap or its split, whichever `goal` names."""
    return next((each for each in measures_of(pod, round_.parts) if each.goal == goal), None)


def _wrong_declaration(goal: str, pod: Pod, round_: Round) -> Unrepaired | None:
    """Report a workload whose quorum or split cannot be measured, so that it does not pass for one in order."""
    cluster = round_.parts.state.cluster
    declared = group_of(pod, cluster) if goal == QUORUM else PoolSplit().want(pod, cluster)
    if isinstance(declared, Group) and declared.replicas is None:
        declared = Reason(f"the number of replicas is unknown: set the annotation {REPLICAS}")
    if not isinstance(declared, Reason):
        return None
    name = pod.labels.get(GROUP) or (cluster.workloads.top_owner(pod) or pod).name
    return Unrepaired(goal, f"{pod.namespace}/{name}", f"it asks for a {goal}", declared.text)


def _repair(goal: str, example: Pod, first: Measure, round_: Round) -> Work[None]:
    """Move one workload's pods out of the domains that have too many, and report what cannot be moved."""
    cluster, subject = round_.parts.state.cluster, f"{example.namespace}/{first.name}"
    stuck: dict[Hashable, str] = {}
    blocked: dict[str, list[str]] = defaultdict(list)
    measure: Measure | None = first
    changed: bool | None = False
    has_others = len(measures_of(example, round_.parts)) > 1
    for listed in sorted(cluster.pods.select(first.peers), key=_leaving_order):
        if changed:
            measure, changed = _measure(goal, example, round_), False
        if measure is None or not measure.excess or round_.is_over:
            return
        pod, row = cluster.placed.get(listed.uid), cluster.nodes.row_of(listed.node_name)
        if pod is None or row is None or not measure.over(row):
            continue
        value = cluster.nodes[row].label(measure.key)
        # Which node a pod leaves matters only to the rules that count its peers.
        counts_peers = pod.template.affinity_terms or pod.template.spread or has_others
        alike = pod.owner, pod.template, pod.claims, pod.node_name if counts_peers else value
        if (why := round_.eligibility.objection(pod) or stuck.get(alike)) is None:
            with Attempt(round_.parts) as attempt:
                if why := (yield from attempt.move(pod, goal)):
                    stuck[alike] = why
                else:
                    reason = f"{measure.name} has {_where(measure, row, value)}"
                    yield from round_.accept(attempt, Repair(goal, subject, reason, tuple(attempt.moves)))
        if why:
            blocked[why].append(pod.name)
        changed = (yield MAY_SET_ASIDE) or not why
    if (measure := _measure(goal, example, round_)) and measure.excess and blocked:
        limit = f"its cap by {measure.key}" if goal == QUORUM else f"its split by {measure.key}"
        problem = f"{measure.excess} pod(s) would have to move to meet {limit}"
        round_.unrepaired.append(Unrepaired(goal, subject, problem, objections(blocked)))


def _leaving_order(pod: Pod) -> tuple[int, int, str]:
    """Return a sort key for which pod to move first: by deletion cost, and then the highest ordinal."""
    cost = 0
    with suppress(ValueError):
        cost = int(pod.annotations.get(DELETION_COST, 0))
    return cost, -(ordinal_of(pod) or 0), pod.name


def _where(measure: Measure, row: int, value: str | None) -> str:
    """Say how many pods are in this node's domain, and what the limit is."""
    entry = measure.entry_of_row[row]
    count, limit = measure.counts[entry], measure.limits[entry]
    if not entry:
        return f"{count} on nodes {'without ' + measure.key if measure.goal == QUORUM else 'in none of its pools'}"
    return f"{count} in {measure.noun} {value}, over its {measure.limit_name} of {limit}"
