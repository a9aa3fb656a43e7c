"""Waiting pods by cause, and one pod's explanation in the shape that a map needs."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from heapq import nsmallest
from itertools import chain
from typing import Any

from predicates.model.pods import Pod
from scheduler.analysis.causes import Causes, Result
from scheduler.analysis.explanation import explain_each, explanation_json, group_key, unserved
from scheduler.core.engine import Engine
from scheduler.errors import InputError
from scheduler.ui.nodes import requests_of
from scheduler.ui.sources import Source

_MOST_SCORED = 3


def by_cause(source: Source) -> dict[str, Any]:
    """One explanation serves the pods of a workload that are alike, and a gang is one entry."""
    engine, cause_of = source.engine, Causes(source.engine, source.leaders, source.missing).of
    alike: dict[Hashable, list[Pod]] = defaultdict(list)
    for pod in sorted(engine.pending(), key=lambda pod: (pod.namespace, len(pod.name), pod.name)):
        alike[group_key(engine, pod, ownerless_too=True)].append(pod)
    causes: dict[tuple[Result, str], dict[Hashable, list[Pod]]] = defaultdict(lambda: defaultdict(list))
    answers = explain_each(engine, [pods[0] for pods in alike.values()], evidence=False)
    for pods, answer in zip(alike.values(), answers, strict=True):
        found = cause_of(answer)
        workloads = causes[found.result, found.title]
        for pod in pods:
            workloads[engine.unit_key(pod) or pod.owner or pod.uid].append(pod)
    entries = []
    for (result, cause), workloads in causes.items():
        ranked = sorted(workloads.values(), key=lambda pods: (-len(pods), pods[0].key))
        shown = [_workload_entry(engine, pods) for pods in ranked]
        order = list(Result).index(result), -sum(map(len, ranked)), cause
        entries.append((order, {"result": result, "cause": cause, "workloads": shown}))
    return {"causes": [entry for _, entry in sorted(entries, key=lambda each: each[0])]}


def _workload_entry(engine: Engine, pods: list[Pod]) -> dict[str, Any]:
    first = pods[0]
    owner = engine.cluster.workloads.top_owner(first)
    gang = getattr(engine.unit_key(first), "name", None)
    kind, name = ("Gang", gang) if gang else (owner.kind, owner.name) if owner else ("Pod", first.name)
    return {"kind": kind, "name": f"{first.namespace}/{name}", "pods": [pod.key for pod in pods]}


def explanation(source: Source, key: str) -> dict[str, Any]:
    """What `berth explain -o json` gives, with the nodes gathered by their verdict."""
    engine, (namespace, _, name) = source.engine, key.partition("/")
    known = chain(engine.pending(), engine.cluster.placed.values())
    if (pod := next((each for each in known if each.name == name and each.namespace == namespace), None)) is None:
        raise InputError(f"there is no pod {key!r}: it may have finished or been deleted")
    (answer,) = explain_each(engine, [pod])
    entry = explanation_json(answer, engine.cluster)
    nodes = entry.pop("nodes")
    by_reasons: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for node, verdict in nodes.items():
        by_reasons[tuple(verdict.get("reasons", ()))].append(node)
    causes = Causes(engine, source.leaders, source.missing)
    nearest: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)  # Its keys come nearest first.
    for node, detail in chain.from_iterable(causes.nearest(answer).values()):
        nearest[tuple(nodes[node]["reasons"])][node] = detail
    ranks = {reasons: rank for rank, reasons in enumerate([(), *nearest])}
    verdicts = [
        {"reasons": reasons, "nodes": names, "nearest": list(nearest[reasons].items())}
        for reasons, names in sorted(
            by_reasons.items(), key=lambda item: (ranks.get(item[0], len(ranks)), -len(item[1]))
        )
    ]
    is_chosen_by_score = answer.node_name and not answer.gang and not engine.cluster.nominees.node_of(pod.uid)
    scored = [node for node in by_reasons.get((), ()) if nodes[node]["scores"]] if is_chosen_by_score else []
    best = nsmallest(_MOST_SCORED, scored, key=lambda node: (node != answer.node_name, -nodes[node]["score"]))
    return entry | {
        "cause": causes.of(answer).as_json(),
        "verdicts": verdicts,
        "scores": [[node, nodes[node]["scores"]] for node in best],
        "ties": sum(nodes[node]["score"] == nodes[best[0]]["score"] for node in scored),
        "passedOver": Counter(verdict["passedOverBy"] for verdict in nodes.values() if "passedOverBy" in verdict),
        "whyNoPreemption": answer.why_no_preemption,
        "requests": requests_of(pod),
        "priority": pod.priority,
        "scheduler": pod.scheduler_name,
        "profile": engine.profile_of(pod).name,
        "exists": pod.uid not in source.missing,
        "unserved": unserved(pod.scheduler_name, source.leaders),
    }
