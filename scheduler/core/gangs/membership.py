"""Which pods make up each gang, and how many it needs."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator

from attrs import define, field

from predicates.kinds import Kind
from predicates.model.meta import Owner
from predicates.model.pods import Pod
from predicates.rule import Reason
from predicates.snapshot.changes import Change
from predicates.snapshot.cluster import Snapshot
from predicates.snapshot.stores import Key
from scheduler.core.gangs.needs import GangKey, Needs, Stated, Statements, gang_key, needs_of, stated_by, task_of
from scheduler.core.gangs.runs import Run
from scheduler.core.state import PENDING, PLACED, SUCCEEDED

_WORKLOADS = int(Change.WORKLOADS)


@define(eq=False)
class Gang:
    key: GangKey
    run: Run
    cluster: Snapshot
    scheduler_name: str = ""  # Its latest member's.
    # Members' UIDs by state, with their tasks. Terminating and failed pods are not members.
    members: dict[str, dict[str, str]] = field(factory=lambda: {PENDING: {}, PLACED: {}, SUCCEEDED: {}})
    stated: Counter[tuple[str, Stated]] = field(factory=Counter)
    holds_until: float | None = None  # When its nominations lapse.
    preempts_from: float = 0.0
    cools_down_until: float = 0.0  # No trial before then.
    tried_with: tuple[int, int, int] | None = None  # Its size, started and existing members at a trial that failed.
    message: str = ""  # From its latest trial.
    reported_at: float = -math.inf  # When all its waiting members were last given a message.
    reported: dict[str, tuple[str, str]] = field(factory=dict)  # Each waiting member's last message and nomination.
    newcomers: dict[str, None] = field(factory=dict)  # The waiting members that have had no message.
    _needs: tuple[int, Needs | Reason] | None = None  # With the version of the PodGroups that it was read at.

    @property
    def started(self) -> int:
        return len(self.members[PLACED]) + self.succeeded().total()

    @property
    def existing(self) -> int:
        return self.started + len(self.members[PENDING])

    def needs(self, cluster: Snapshot) -> Needs | Reason:
        version = cluster.versions.of(_WORKLOADS)
        if self._needs is None or self._needs[0] != version:
            self._needs = version, needs_of(self.key, self.stated, cluster)
        return self._needs[1]

    def restate(self, old: Statements, new: Statements) -> None:
        """What one member states has changed."""
        if old != new:
            self.stated.update(new)
            self.stated -= Counter(old)
            self._needs = None

    def size(self, cluster: Snapshot) -> int | Reason:
        return needs.size if isinstance(needs := self.needs(cluster), Needs) else needs

    def succeeded(self) -> Counter[str]:
        """The successes of its present run, by task."""
        return self.run.successes(lambda: size if isinstance(size := self.size(self.cluster), int) else 0)

    def is_bound(self, cluster: Snapshot) -> bool:
        """Whether enough members have been seen on their nodes, and are not just assumed there."""
        if not isinstance(size := self.size(cluster), int) or self.started < max(size, 1):
            return False
        return self.started - sum(uid in cluster.unbound for uid in self.members[PLACED]) >= max(size, 1)

    @property
    def refusal_stands(self) -> bool:
        return bool(self.reported and self.members[PENDING])


class Gangs:
    def __init__(self, cluster: Snapshot, on_change: Callable[[Gang], None]) -> None:
        self._cluster, self._on_change = cluster, on_change
        self._waiting: dict[str, dict[Gang, None]] = {}  # Those with pending members, by namespace.
        self._gangs: dict[GangKey, Gang] = {}
        self._members: dict[str, tuple[Gang, str, Statements, Owner | None, str]] = {}

    def __iter__(self) -> Iterator[Gang]:
        return iter(self._gangs.values())

    def waiting_in(self, namespace: str) -> Collection[Gang]:
        return self._waiting.get(namespace, ())

    def object_changed(self, kind: Kind, key: Key) -> None:
        """A ResourceQuota is no kind of change that pods wait for, but it may be why a gang is short of members."""
        if kind.kind == "ResourceQuota":
            for gang in list(self.waiting_in(key[0])):
                if isinstance(size := gang.size(self._cluster), int) and gang.existing < size:
                    self._on_change(gang)

    def of(self, uid: str) -> Gang | None:
        return self._members[uid][0] if uid in self._members else None

    def get(self, key: object) -> Gang | None:
        return self._gangs.get(key) if isinstance(key, GangKey) else None

    def uids(self) -> list[str]:
        return list(self._members)

    def put(self, pod: Pod, state: str) -> None:
        key = None if pod.terminating else gang_key(pod)
        if key is None:
            self.remove(pod.uid)
            return
        # A finished pod's annotation cannot be corrected by a rollout, so it has no say in the size.
        stated = () if state == SUCCEEDED else stated_by(pod)
        old = self._members.get(pod.uid)
        if old and (old[0].key, *old[1:4]) == (key, state, stated, pod.owner):
            return
        gang = self._gangs.get(key) or Gang(key, Run(key, self._cluster), self._cluster)
        if old and old[0] is gang:
            self._leave(pod.uid)
            gang.restate(old[2], stated)
        else:
            self.remove(pod.uid)
            gang.restate((), stated)
        self._gangs[key] = gang
        self._members[pod.uid] = (gang, state, stated, pod.owner, pod.name)
        gang.scheduler_name = pod.scheduler_name
        gang.run.add(pod, has_succeeded=state == SUCCEEDED)
        gang.members[state][pod.uid] = task_of(pod)
        if state == PENDING:
            gang.newcomers[pod.uid] = None
            self._waiting.setdefault(key.namespace, {})[gang] = None
        self._on_change(gang)

    def remove(self, uid: str) -> None:
        if uid not in self._members:
            return
        gang, _, stated, _, _ = self._members[uid]
        self._leave(uid)
        gang.restate(stated, ())
        self._on_change(gang)
        if not any(gang.members.values()):
            del self._gangs[gang.key]

    def _leave(self, uid: str) -> None:
        gang, state, _, _, name = self._members.pop(uid)
        del gang.members[state][uid]
        gang.run.remove(uid, name)
        if state == PENDING and not gang.members[PENDING]:
            del self._waiting[gang.key.namespace][gang]
            if not self._waiting[gang.key.namespace]:
                del self._waiting[gang.key.namespace]
        gang.reported.pop(uid, None)
        gang.newcomers.pop(uid, None)
