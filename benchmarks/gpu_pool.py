"""The objects of a shared pool of GPUs, and an engine that is given them with no API server."""

import gc
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from benchmarks import clusters
from benchmarks.clusters import GPU, GPUS_PER_NODE
from predicates.kinds import KINDS
from predicates.model.pod_groups import GROUP_LABEL
from predicates.model.sharing import NONE
from scheduler.core.actions import Bind, Evict
from scheduler.core.engine import Engine
from scheduler.core.gangs.needs import SIZE
from scheduler.core.inputs import Delete
from scheduler.core.work import finish
from scheduler.kube.parsing import put_of
from scheduler.sandbox import Object

RACK_NODES = 20

_KINDS = {kind.key: kind for kind in KINDS}


def node(index: int) -> Object:
    found = clusters.node(index, gpus=GPUS_PER_NODE)
    found["metadata"]["labels"]["rack"] = f"rack-{index // (RACK_NODES * clusters.ZONES)}"
    return found


def in_gang(member: Object, gang: str, size: int, annotations: Mapping[str, str] = NONE) -> Object:
    member["metadata"] |= {"labels": {GROUP_LABEL: gang}, "annotations": {SIZE: str(size), **annotations}}
    return member


def quota(namespace: str, least: int, most: int | None = None) -> Object:
    spec = {"min": {GPU: str(least)}} | ({} if most is None else {"max": {GPU: str(most)}})
    return {"kind": "ElasticQuota", "metadata": {"name": namespace, "namespace": namespace}, "spec": spec}


def observe(engine: Engine, objects: Iterable[Object]) -> None:
    for obj in objects:
        obj["metadata"].setdefault("uid", obj["metadata"]["name"])
        engine.observe(put_of(_KINDS[obj["kind"]], obj))


def step(engine: Engine, now: float) -> list[Bind]:
    """Take one step, and return its binds. Its victims go at once."""
    decision = finish(engine.step(now))
    actions = decision.actions if decision else ()
    for victim in (pod for each in actions if isinstance(each, Evict) for pod in each.victims):
        engine.observe(Delete.of(victim))
    return [each for each in actions if isinstance(each, Bind)]


@contextmanager
def timed() -> Iterator[list[float]]:
    """Append the block's CPU seconds to the list that it is given."""
    gc.collect()
    gc.freeze()  # As the daemon does with a large snapshot.
    seconds, started = list[float](), time.process_time()
    yield seconds
    seconds.append(time.process_time() - started)
    gc.unfreeze()
