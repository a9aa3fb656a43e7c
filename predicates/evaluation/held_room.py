"""Refuse the nodes that would not take a pod once their nominees had arrived."""

from collections.abc import Callable, Iterable

import numpy as np

from predicates.evaluation.results import Result, Stage
from predicates.model.pods import Pod
from predicates.rule import Reason
from predicates.snapshot.arrays import Ints, Mask, Rows, any_of
from predicates.snapshot.cluster import Snapshot
from predicates.snapshot.nominees import NodeHold

Refusal = tuple[Stage, list[Reason]]


def held_room(
    pod: Pod, cluster: Snapshot, filters: Iterable[Result], refused: Mask | None, ask: Callable[[int], Refusal | None]
) -> dict[Stage, dict[Reason, Mask]]:
    """Requests are judged in columns. `ask` runs a what-if, on the nodes where a nominee matters in another way."""
    nodes, nominees = cluster.nodes, cluster.nominees
    if refused is not None and refused.all():  # As is usual on a full pool.
        return {}
    passes_hold = nominees.passes_hold(pod)
    amounts = nominees.held_against(pod, passes_hold=passes_hold)

    def requested(resource: str, rows: Rows) -> Ints:
        return cluster.load.requested(resource, rows) + amounts[resource][rows]

    held: dict[Stage, dict[Reason, Mask]] = {}
    in_play = {nominees.node_of(pod.uid)}  # The columns include the pod's own hold.
    for result in filters:
        rule = result.stage.rule
        if (refusals := rule.filter_amounts(result.want, cluster, nodes.rows, requested)) is not None:
            held[result.stage] = dict(refusals)
        else:
            in_play.update(other.node_name for other in rule.nominees_in_play(result.want, cluster))
    rows = [row for row in map(nodes.row_of, in_play) if row is not None and (refused is None or not refused[row])]
    for masks in held.values():
        for mask in masks.values():
            mask[rows] = False
    for row in sorted(rows):
        if refusal := ask(row):
            masks = held.setdefault(refusal[0], {})
            for reason in refusal[1]:
                if reason not in masks:
                    masks[reason] = np.zeros(len(nodes), bool)
                masks[reason][row] = True
    if nominees.hold and not passes_hold:
        beside = nominees.held_against(pod, passes_hold=True)
        _name_hold(held, hold_reason(nominees.hold), amounts["pods"][nodes.rows] > beside["pods"][nodes.rows])
    return {stage: {reason: mask for reason, mask in masks.items() if any_of(mask)} for stage, masks in held.items()}


def hold_reason(hold: NodeHold) -> Reason:
    return Reason(f"node(s) were held for {hold.holder}", preemption_may_help=True)


def _name_hold(held: dict[Stage, dict[Reason, Mask]], reason: Reason, is_held: Mask) -> None:
    """A node that looks empty and refuses a pod must say why."""
    for stage, masks in held.items():
        if masks:
            refused = np.logical_or.reduce(list(masks.values()))
            held[stage] = {each: mask & ~is_held for each, mask in masks.items()} | {reason: refused & is_held}
