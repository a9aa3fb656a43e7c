"""`berth simulate` with nodes drained or added, and where each pod was before."""

import re
from collections.abc import Sequence
from typing import Any

from attrs import frozen

from scheduler.analysis.scenario import Scenario
from scheduler.errors import InputError
from scheduler.manifests.admission import admit
from scheduler.manifests.objects import Object, is_active
from scheduler.ui.nodes import overview
from scheduler.ui.sources import Source


@frozen
class Changes:
    drain: Sequence[str]
    add_nodes: Sequence[tuple[str, int]]

    @classmethod
    def parse(cls, drain: Sequence[str], add: Sequence[str]) -> "Changes":
        copies = []
        for text in add:
            if not (match := re.fullmatch(r"(.+)=([1-9][0-9]{0,8})", text)):
                raise InputError(f"{text!r} is not NAME=COUNT, such as worker-1=3")
            copies.append((match[1], int(match[2])))
        return cls(drain, copies)


def what_if(source: Source, objects: list[Object], changes: Changes) -> dict[str, Any]:
    engine = source.new_engine()
    scenario = Scenario(engine, admit((), objects), source.replaced, changes.drain, changes.add_nodes)
    outcome = scenario.run()
    affected = {*outcome.placed, *outcome.unschedulable, *(pod.key for pod in outcome.preempted)}
    before, existing = {}, set()
    for obj in objects:
        metadata = obj["metadata"]
        if obj["kind"] == "Node":
            existing.add(metadata["name"])
        elif (
            obj["kind"] == "Pod"
            and is_active(obj)
            and (key := f"{metadata['namespace']}/{metadata['name']}") in affected
        ):
            before[key] = obj["spec"].get("nodeName") or ""
    return scenario.as_json(outcome) | {
        "before": before,  # Empty for a pod that is pending already. One that does not exist yet is left out.
        "causes": {key: refusal.summary for key, refusal in outcome.unschedulable.items()},
        "drained": scenario.drained,
        "added": [node.name for node in engine.cluster.nodes if node.name not in existing],
        "bare": scenario.drain.bare,
        "warnings": outcome.warnings,
        "after": overview(engine.cluster),
    }
