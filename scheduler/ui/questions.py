"""What the page can ask, and all of it asked at once for an export."""

from collections.abc import Callable, Mapping
from typing import Any

from attrs import asdict

from scheduler.analysis.audit import audit, audit_json, unenforced
from scheduler.analysis.queues import queues_report
from scheduler.analysis.rebalancing import has_manifests, rebalancing_json
from scheduler.ui import nodes, pending
from scheduler.ui.sources import Source

Question = Callable[[Source, Mapping[str, str]], Any]

MOST_EXPORTED_EXPLANATIONS = 200  # Each names every node.


def _audit(source: Source, query: Mapping[str, str]) -> dict[str, Any]:
    engine = source.engine_of(missing_pods=False)
    cluster, waiting = engine.cluster, engine.pending()
    pods = [*cluster.placed.values(), *waiting]
    ignored = unenforced(cluster, pods, lambda name: name in engine.profiles or "berth" in name)
    return audit_json(audit(cluster, waiting, source.unready)) | {"unenforced": [*map(asdict, ignored)]}


def _node(source: Source, query: Mapping[str, str]) -> Any:
    return nodes.details(source.engine, [name := query.get("name", "")], source.unready)[name]


def _queues(source: Source, query: Mapping[str, str]) -> dict[str, Any]:
    """It counts the pods that workloads lack, which the list of pending pods may leave out."""
    engine, report = source.engine, queues_report(source.engine_of(missing_pods=True))
    listed = {(pod.namespace, getattr(engine.unit_key(pod), "name", pod.name)) for pod in engine.pending()}
    for unit in (unit for queue in report["queues"] for unit in queue["waiting"]):
        unit["listed"] = (unit["namespace"], unit["name"]) in listed
    return report


def _rebalance(source: Source, query: Mapping[str, str]) -> dict[str, Any]:
    return rebalancing_json(source.engine_of(missing_pods=has_manifests(source.files.objects)), unready=source.unready)


QUESTIONS: dict[str, Question] = {
    "nodes": lambda source, _: nodes.overview(source.engine),
    "words": lambda source, _: nodes.search_words(source.engine.cluster),
    "node": _node,
    "pending": lambda source, _: pending.by_cause(source),
    "explain": lambda source, query: pending.explanation(source, query.get("name", "")),
    "queues": _queues,
    "audit": _audit,
    "rebalance": _rebalance,
}
SLOW = {_rebalance}


def every_answer(source: Source) -> dict[str, Any]:
    """By question, and then by the name that was asked about, if any."""
    answers = {
        name: {"": ask(source, {})} for name, ask in QUESTIONS.items() if name not in ("node", "explain", "rebalance")
    }
    causes = [cause["workloads"] for cause in answers["pending"][""]["causes"]]
    # Each cause's first workloads go first, so that one cause cannot use up the limit.
    ranked = sorted((rank, each["pods"][0]) for workloads in causes for rank, each in enumerate(workloads))
    keys = [key for _, key in ranked[:MOST_EXPORTED_EXPLANATIONS]]
    answers["explain"] = {key: pending.explanation(source, key) for key in keys}
    answers["node"] = nodes.details(source.engine, [node.name for node in source.engine.cluster.nodes], source.unready)
    return answers | {"rebalance": {"": _rebalance(source, {})}, "status": source.status()}
