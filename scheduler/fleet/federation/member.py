"""One member cluster: its watches, its snapshot and whether it answers. All workloads share them."""

import asyncio
import logging
from collections.abc import Callable, Collection
from contextvars import ContextVar
from functools import partial

from attrs import evolve, field, frozen

from predicates.kinds import KINDS, POD, Kind
from predicates.model.pods import Pod
from scheduler.core.engine import Engine
from scheduler.core.inputs import Relisted, Unreadable
from scheduler.fleet.federation.preferences import Target
from scheduler.fleet.federation.room import Room
from scheduler.fleet.federation.workloads import Workloads, has_room, parse_scalable
from scheduler.kube.client import Client
from scheduler.kube.errors import RequestError
from scheduler.kube.parsing import delete_of, put_of, unreadable
from scheduler.kube.reflector import Reflector
from scheduler.kube.resources import (
    CLAIM_TEMPLATE,
    DEPLOYMENT,
    LIMIT_RANGE,
    PRIORITY_CLASS,
    RUNTIME_CLASS,
    WATCHED,
    Resource,
)
from scheduler.kube.version import read_release
from scheduler.manifests.objects import Object, key_for, key_of
from scheduler.manifests.policies import Policies
from scheduler.service.informers import now

PROBE_SECONDS = 1.0
ANSWER_SECONDS = 5.0
_TIDY_SECONDS = 180.0

_AUTOSCALER = Resource("HorizontalPodAutoscaler", "autoscaling", "v1", "horizontalpodautoscalers")
_POLICIES = [evolve(each, optional=True) for each in (PRIORITY_CLASS, RUNTIME_CLASS, LIMIT_RANGE, CLAIM_TEMPLATE)]
# The other optional kinds say when a pod is tried, and not where it fits, so a member need not grant them.
_OPTIONAL_GROUPS = ("resource.k8s.io", "pingcap.com")
_KINDS = {
    each: kind for each, kind in zip(WATCHED, KINDS, strict=True) if not each.optional or each.group in _OPTIONAL_GROUPS
}
# One of these that fails stops only the trials that need it.
_DISPENSABLE = {CLAIM_TEMPLATE, *(each for each in _KINDS if each.optional)}
FOLLOWED = (*_KINDS, _AUTOSCALER, *_POLICIES)
SCALABLE = {each.kind: each for each in WATCHED if each.kind in ("Deployment", "ReplicaSet")}

_watching: ContextVar["Member | None"] = ContextVar("member", default=None)


class Member:
    """`problem` says why its figures cannot be trusted, and `since` is when that last began or ended."""

    def __init__(self, name: str, reads: Client, engine: Engine) -> None:
        self.name, self.namespace = name, reads.connection.namespace
        self.on_change: Callable[[Member, Target], object] = lambda member, target: None
        self.workloads = Workloads(lambda target: self.on_change(self, target))
        self.room = Room(engine, self._policies, self._claim_template)
        self.problem: str | None = "not read yet"
        self.since = now()
        self.answers = True
        self.starting = True  # It has neither been read nor failed to answer.
        self.was_read = False
        self._openings = 0
        self._reads, self._engine = reads, engine
        self._probe_failure = ""
        self._watch_failures: dict[Resource, str] = {}  # The latest of each watch that is not fresh.
        self._policy_objects: dict[str, Object] = {}
        self._built_policies: Policies | None = None
        self._answered = asyncio.Event()
        self._reflectors = {each: self._reflector(each) for each in FOLLOWED}

    @property
    def openings(self) -> int:
        """A count that moves whenever room may have appeared."""
        return self._openings + self.room.releases

    async def run(self) -> None:
        _watching.set(self)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._probe(), name=f"probe {self.name}")
            await self._answered.wait()
            self._engine.follow(release := await read_release(self._reads))  # It decides how pods are read.
            for resource, reflector in self._reflectors.items():
                tasks.create_task(reflector.run(), name=f"watch {resource} in {self.name}")
            while True:
                await asyncio.sleep(_TIDY_SECONDS)
                self._engine.tidy()
                self._engine.follow(release := await read_release(self._reads, release))

    def doubt_watch(self, kind: str) -> None:
        self._reflectors[SCALABLE[kind]].restart()

    def _reflector(self, resource: Resource) -> Reflector:
        on_failure = partial(self._on_failure, resource)
        if (kind := _KINDS.get(resource)) is None:
            put = self.workloads.put_autoscaler if resource is _AUTOSCALER else self._put_policy
            return Reflector(self._reads, resource, _PlainSink(put), self._judge, on_failure=on_failure)
        sink = _KindSink(kind, self._observe, self._relisted)
        return Reflector(self._reads, resource, sink, self._judge, lambda: bool(self.room.refusals), on_failure)

    def _on_failure(self, resource: Resource, error: RequestError) -> None:
        self._watch_failures[resource] = str(error)
        if resource.optional and resource in _KINDS:
            self._engine.observe(unreadable(_KINDS[resource], error))
        self._judge()

    async def _probe(self) -> None:
        """A watch on a server that hangs looks like a quiet one. A list has to reach etcd."""
        while True:
            try:
                async with asyncio.timeout(ANSWER_SECONDS):
                    await self._reads.get(DEPLOYMENT.path(self.namespace), {"limit": 1})
                self._probe_failure = ""
                self._answered.set()
            except (RequestError, TimeoutError) as error:
                self._probe_failure = str(error) or f"no answer in {ANSWER_SECONDS:g}s"
            if self.answers == bool(self._probe_failure):
                self.answers = not self.answers
                for reflector in self._reflectors.values():  # Their connections may be dead without a sign.
                    reflector.restart()
            self._judge()
            await asyncio.sleep(PROBE_SECONDS)

    def _judge(self) -> None:
        failures = self._watch_failures
        for resource in [each for each in failures if self._reflectors[each].fresh]:
            del failures[resource]
            if resource.optional and resource in _KINDS:
                self._engine.observe(Unreadable(_KINDS[resource], ""))
                self._openings += 1
        excused = _DISPENSABLE & failures.keys()
        stale = next((each for each, watch in self._reflectors.items() if not (watch.fresh or each in excused)), None)
        problem = self._probe_failure or None
        if stale and not problem:
            problem = f"not in step with its {stale}" + (f": {failures[stale]}" if stale in failures else "")
        if (problem is None) != (self.problem is None):
            self.since = now()
            self.room.clear()
        self.problem = problem
        self.starting &= self.answers and problem is not None
        self.was_read |= problem is None

    def _observe(self, kind: Kind, raw: Object, gone: bool) -> None:
        uid, engine = raw["metadata"]["uid"], self._engine
        change = delete_of(kind, raw) if gone else put_of(kind, raw, engine.cluster.release)
        before = engine.cluster.versions.now
        engine.advance(now())
        if kind is POD:
            pod = getattr(change, "value", None)
            self._put_pod(uid, pod)
            if pod and not (pod.node_name or pod.nominated_node):  # It holds no room, and is never decided here.
                change = delete_of(kind, raw)
            self._openings += gone or bool(pod and pod.finished)
        elif kind.key in SCALABLE:
            self.workloads.put(uid, None if gone else parse_scalable(kind.key, raw))
        engine.observe(change)
        self._openings += kind is not POD and engine.cluster.versions.now != before

    def _put_pod(self, uid: str, pod: Pod | None) -> None:
        old = self.workloads.pods.get(uid)
        if (target := self.workloads.put_pod(uid, pod)) and pod and has_room(pod) and not (old and has_room(old)):
            self.room.replace_one(target)

    def _relisted(self, kind: Kind, uids: Collection[str]) -> None:
        workloads = self.workloads
        if kind is POD:
            for uid in [uid for uid in workloads.pods if uid not in uids]:
                workloads.put_pod(uid, None)
        for old in [each for each in workloads.by_uid.values() if each.target.kind == kind.key]:
            if old.uid not in uids:
                workloads.put(old.uid, None)
        self._engine.observe(Relisted(kind, uids))

    def _put_policy(self, uid: str, raw: Object | None) -> None:
        self._policy_objects.pop(uid, None)
        if raw:
            self._policy_objects[uid] = raw
        self._built_policies = None
        self._openings += 1

    def _policies(self) -> Policies:
        self._built_policies = self._built_policies or Policies(self._policy_objects.values())
        return self._built_policies

    def _claim_template(self, namespace: str, name: str) -> Object | None:
        wanted = key_for(CLAIM_TEMPLATE.kind, namespace, name)
        return next((raw for raw in self._policy_objects.values() if key_of(raw) == wanted), None)


@frozen
class _KindSink:
    """For a kind that decisions read."""

    kind: Kind
    observe: Callable[[Kind, Object, bool], object]
    relisted: Callable[[Kind, Collection[str]], object]

    def apply(self, obj: Object) -> None:
        self.observe(self.kind, obj, False)

    def delete(self, obj: Object) -> None:
        self.observe(self.kind, obj, True)

    def retain(self, uids: set[str]) -> None:
        self.relisted(self.kind, uids)


@frozen
class _PlainSink:
    """`put` takes a UID and the object, or None once it is gone."""

    put: Callable[[str, Object | None], object]
    _uids: set[str] = field(factory=set)

    def apply(self, obj: Object) -> None:
        self._uids.add(obj["metadata"]["uid"])
        self.put(obj["metadata"]["uid"], obj)

    def delete(self, obj: Object) -> None:
        self._uids.discard(obj["metadata"]["uid"])
        self.put(obj["metadata"]["uid"], None)

    def retain(self, uids: set[str]) -> None:
        for uid in self._uids - uids:
            self._uids.remove(uid)
            self.put(uid, None)


def _name_the_cluster(record: logging.LogRecord) -> bool:
    """Say which cluster a watch is in. One that is out of reach gets one line, and not one for each watch."""
    if (member := _watching.get()) is None:
        return True
    record.msg, record.args = f"In cluster {member.name}: {record.getMessage()}", ()
    return member.answers and not (member.was_read and member.problem) and record.levelno >= logging.WARNING


logging.getLogger(Reflector.__module__).addFilter(_name_the_cluster)
logging.getLogger(read_release.__module__).addFilter(_name_the_cluster)
