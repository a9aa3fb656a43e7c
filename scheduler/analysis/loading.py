"""Fill an engine from objects that were read once."""

import time
from collections.abc import Iterable

from predicates.kinds import kind_of
from predicates.model.pods import Pod
from scheduler.core.engine import Engine
from scheduler.kube.parsing import UnreadableKind, put_of
from scheduler.manifests.collector import collector_paused
from scheduler.manifests.objects import Object


@collector_paused()
def fill(engine: Engine, objects: Iterable[Object]) -> None:
    """Give the engine what the daemon's watches would."""
    engine.advance(time.time())
    unreadable, given = [], set()
    for obj in objects:
        if isinstance(obj, UnreadableKind):
            unreadable.append(obj.observation)
        elif kind := kind_of(obj):
            given.add(kind)
            engine.observe(put_of(kind, obj, engine.cluster.release))
    for observation in unreadable:
        if observation.kind not in given:  # Files can stand in for what the cluster would not list.
            engine.observe(observation)


def waiting_pods(engine: Engine, objects: Iterable[Object]) -> list[Pod]:
    """The pending pods of a filled engine, in the order given."""
    pending = {pod.uid: pod for pod in engine.pending()}
    return [pending[uid] for obj in objects if (uid := obj["metadata"]["uid"]) in pending and obj["kind"] == "Pod"]
