"""Say why a gang does not fit: for the member that did not, and in the terms of the whole job."""

from collections import Counter

import numpy as np

from predicates.evaluation.diagnosis import summary
from predicates.evaluation.pipeline import Verdict
from predicates.model.nodes import HOSTNAME
from predicates.model.pods import Pod
from predicates.model.quantity import format_amount
from predicates.snapshot.arrays import Mask
from scheduler.core.gangs.goal import Goal


def obstacle_and_shortfall(
    verdict: Verdict, goal: Goal, scope: Mask, is_anchored: bool, placed: list[Pod], lacking: int
) -> tuple[str, str]:
    """For the member that found no node in `scope`, which is by row. So many like it are `lacking`."""
    pod, nodes, topology = verdict.pod, verdict.cluster.nodes, goal.topology
    verdict.feasible()
    diagnosis, counts = verdict.diagnose(), Counter[str]()
    for _, reason, mask in diagnosis.entries:
        counts[reason.text] += int(np.count_nonzero(mask & scope))
    if verdict.rejection:  # No node would help.
        return f"{pod.name} does not fit: {diagnosis.message}", ""
    if topology.required and not scope.any():
        return "", f"It needs nodes with the label {' and '.join(topology.required)}, and there are none."
    has = sum(_is_like(each, pod) for each in placed)
    need = _need(verdict, scope, has + lacking, [name for name in pod.requests if counts[f"Insufficient {name}"]])
    need += " besides its other members" * (has < len(placed))
    if not topology.required:
        return f"{pod.name} does not fit: {diagnosis.message}", f"It needs {need}; the cluster has {has}."
    node, keys = nodes[int(scope.argmax())], topology.levels[: topology.depth]
    where = ", ".join(f"{key}={node.label(key) or ''}" for key in keys)
    noun = "node" if keys[-1] == HOSTNAME else keys[-1].rpartition("/")[2]
    refusals = summary(int(np.count_nonzero(scope)), counts)
    best = f"the {noun} of its bound members, which" if is_anchored else f"one {noun}; the best {noun}"
    return f"In {where}, {pod.name} does not fit: {refusals}", f"It needs {need} in {best} has {has}."


def _is_like(pod: Pod, other: Pod) -> bool:
    return (pod.requests, len(pod.device_claims)) == (other.requests, len(other.device_claims))


def _need(verdict: Verdict, scope: Mask, count: int, short: list[str]) -> str:
    """Nodes are the measure if each can take only one member. A lack of devices says more than one of CPUs."""
    pod, nodes = verdict.pod, verdict.cluster.nodes
    short = [name for name in short if "/" in name] or short
    members = f"{count} member{'s' * (count != 1)}"
    if not short:
        return f"{'devices' if pod.device_claims else 'room'} for {members} like {pod.name}"
    amounts = [(format_amount(name, pod.requests[name]), _noun(name, pod.requests[name])) for name in short]
    if any((nodes.allocatable(name, nodes.rows)[scope] < 2 * pod.requests[name]).all() for name in short):
        return f"{count} node{'s' * (count != 1)} with {' and '.join(f'{n} free {noun}' for n, noun in amounts)}"
    return f"room for {members} with {' and '.join(map(' '.join, amounts))}{' each' * (count != 1)}"


def _noun(resource: str, amount: int) -> str:
    if resource == "cpu":
        return "CPU" if amount == 1000 else "CPUs"
    return ("GPU" if amount == 1 else "GPUs") if resource.endswith("/gpu") else resource
