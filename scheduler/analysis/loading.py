"""Fill an engine from objects that were read once, and list the pods that wait in it."""

import time
from collections.abc import Iterable

from predicates.kinds import kind_of
from predicates.model.pods import Pod
from predicates.snapshot.cluster import Snapshot
from scheduler.core.engine import Engine
from scheduler.kube.parsing import UnreadableKind, put_of
from scheduler.manifests.collector import collector_paused
from scheduler.manifests.objects import Object, key_of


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


def without_later_replicas(waiting: list[Pod], missing: set[str], files: list[Object], cluster: Snapshot) -> list[Pod]:
    """Of the pods that do not exist yet, keep the first of each workload in the files."""
    unseen = {key_of(obj)[1:] for obj in files}
    pods = []
    for pod in waiting:
        if pod.uid not in missing:
            pods.append(pod)
            continue
        owner = cluster.workloads.top_owner(pod)
        controller = cluster.workloads.find(pod.namespace, owner)  # A CronJob or an operator may own that in turn.
        for each in (owner, controller and controller.owner):
            if each and (key := (each.kind, pod.namespace, each.name)) in unseen:
                unseen.remove(key)
                pods.append(pod)
                break
    return pods
