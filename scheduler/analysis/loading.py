"""Fill an engine from objects that were read once."""

import time
from collections.abc import Iterable

from predicates.model.pods import Pod, parse_pod
from scheduler.core.engine import Engine
from scheduler.kube.resources import WATCHED
from scheduler.manifests.collector import collector_paused
from scheduler.manifests.objects import Object, api_group

_KEYS = {(resource.group, resource.kind): resource.key for resource in WATCHED}


@collector_paused()
def fill(engine: Engine, objects: Iterable[Object]) -> None:
    """Give the engine what the daemon's watches would."""
    engine.cluster.now = time.time()
    for obj in objects:
        if key := _KEYS.get((api_group(obj["apiVersion"]), obj["kind"])):
            engine.state.apply(key, obj)


def waiting_pods(engine: Engine, objects: Iterable[Object]) -> list[Pod]:
    """The pending pods of a filled engine, in the order given. Its queue lacks those that have scheduling gates."""
    entries, gated = engine.queue.entries, engine.state.gated
    pods = ((obj["metadata"]["uid"], obj) for obj in objects if obj["kind"] == "Pod")
    return [
        entries[uid].pod if uid in entries else parse_pod(obj) for uid, obj in pods if uid in entries or uid in gated
    ]
