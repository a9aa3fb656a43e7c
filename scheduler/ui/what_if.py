"""`berth simulate` with nodes drained or added, and where each pod was before."""

import re
from collections.abc import Hashable, Sequence
from typing import Any

from predicates.model.nodes import ZONE
from scheduler.analysis.causes import Causes
from scheduler.analysis.explanation import explain_each, group_key
from scheduler.analysis.pools import POOL_LABELS
from scheduler.analysis.scenario import Question, Scenario, settle
from scheduler.errors import InputError
from scheduler.manifests.admission import admit
from scheduler.manifests.edits import parse_copies
from scheduler.manifests.objects import Object, is_active, labels_of, name_of
from scheduler.ui.nodes import overview
from scheduler.ui.sources import Source

_SHORT_KEYS = {"zone": (ZONE,), "pool": POOL_LABELS}  # As the page calls them.


def what_if(source: Source, objects: list[Object], drain: Sequence[str], add: Sequence[str]) -> dict[str, Any]:
    drain = [_as_selector(each, objects) for each in drain]
    question = Question(admit((), objects), source.files, drain, [*map(parse_copies, add)], source.leaders)
    try:
        scenario = settle(source.new_engine, question)
    except InputError as error:
        raise InputError(re.sub(r"^--[a-z-]+: ", "", str(error))) from error  # The page has no flags.
    engine, outcome = scenario.engine, scenario.outcome
    affected = {*outcome.placed, *outcome.unschedulable, *scenario.blocked, *(pod.key for pod in outcome.preempted)}
    existing = {obj["metadata"]["name"] for obj in objects if obj["kind"] == "Node"}
    pods = (obj for obj in objects if obj["kind"] == "Pod" and is_active(obj))
    before = {name_of(pod): pod["spec"].get("nodeName") or "" for pod in pods if name_of(pod) in affected}
    return scenario.as_json() | {
        "before": before,  # Empty for a pod that is pending already. One that does not exist yet is left out.
        "causes": _causes(scenario),
        "drained": scenario.drained,
        "added": [node.name for node in engine.cluster.nodes if node.name not in existing],
        "warnings": outcome.warnings,
        "after": overview(engine),
    }


def _as_selector(text: str, objects: list[Object]) -> str:
    """Spell out a label that is given by the page's name for it, unless some node has just that label."""
    short, _, value = text.partition("=")
    nodes = [labels_of(obj) for obj in objects if obj["kind"] == "Node"] if short in _SHORT_KEYS else []
    keys = (key for key in (short, *_SHORT_KEYS.get(short, ())) if any(each.get(key) == value for each in nodes))
    return next((f"{key}={value}" for key in keys), text)


def _causes(scenario: Scenario) -> dict[str, str]:
    """What each pod that is left would need in the settled cluster. One that was never created has only its refusal."""
    engine, found = scenario.engine, {key: each.summary for key, each in scenario.outcome.unschedulable.items()}
    causes, known = Causes(engine, drained=scenario.drained), dict[Hashable, str]()
    for pod in (each for each in engine.pending() if each.key in found):
        if (key := group_key(engine, pod, ownerless_too=True)) not in known:
            cause = causes.of(next(explain_each(engine, [pod], evidence=False)))
            known[key] = " ".join([f"{cause.title}.", *(each.text for each in cause.changes)]) if cause.changes else ""
        found[pod.key] = known[key] or found[pod.key]
    return found
