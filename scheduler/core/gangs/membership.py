"""Which pods make up each gang, and how many it needs."""

import math
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from attrs import define, field

from predicates.groups.peers import positive_annotation
from predicates.model.pods import Pod
from predicates.rule import Reason
from predicates.snapshot.cluster import Snapshot
from scheduler.core.state import PENDING, PLACED, SUCCEEDED

GROUP_LABEL = "scheduling.x-k8s.io/pod-group"
VOLCANO_ANNOTATION = "scheduling.k8s.io/group-name"
SIZE = "berth/gang-size"


class GangKey(NamedTuple):
    namespace: str
    name: str


def gang_key(pod: Pod) -> GangKey | None:
    name = pod.labels.get(GROUP_LABEL) or pod.annotations.get(VOLCANO_ANNOTATION)
    return GangKey(pod.namespace, name) if name else None


@define(eq=False)
class Gang:
    key: GangKey
    # Members' UIDs by state. Terminating and failed pods are not members.
    members: dict[str, dict[str, None]] = field(factory=lambda: {PENDING: {}, PLACED: {}, SUCCEEDED: {}})
    stated_sizes: Counter[int | Reason] = field(factory=Counter)
    holds_until: float | None = None  # When its nominations lapse.
    preempts_from: float = 0.0
    cools_down_until: float = 0.0  # No trial before then.
    tried_with: tuple[int, int, int] | None = None  # Its size, started and existing members at a trial that failed.
    message: str = ""  # From its latest trial.
    reported_at: float = -math.inf  # When all its waiting members were last given a message.
    reported: dict[str, tuple[str, str]] = field(factory=dict)  # Each waiting member's last message and nomination.
    newcomers: dict[str, None] = field(factory=dict)  # The waiting members that have had no message.

    @property
    def started(self) -> int:
        return len(self.members[PLACED]) + len(self.members[SUCCEEDED])

    @property
    def existing(self) -> int:
        return self.started + len(self.members[PENDING])

    def size(self, cluster: Snapshot) -> int | Reason:
        sizes = []
        for stated in self.stated_sizes:
            if isinstance(stated, Reason):
                return stated
            sizes.append(stated)
        if len(sizes) > 1:
            return Reason(f"its members disagree on {SIZE}: {min(sizes)} and {max(sizes)}")
        if sizes:
            return sizes[0]
        stores = cluster.workloads.pod_groups, cluster.workloads.volcano_pod_groups
        for groups in stores:
            if (size := groups.get(self.key.name, self.key.namespace)) is not None:
                if groups.problem:
                    return Reason(f"its size is unknown, because {groups.problem}")
                return (
                    size if size >= 0 else Reason(f"its PodGroup's spec.minMember is {size}, but must not be negative")
                )
        if problem := next((groups.problem for groups in stores if groups.problem), ""):
            return Reason(f"its size is unknown, because {problem}")
        return Reason(f"its size is unknown: set the annotation {SIZE}, or create a PodGroup of that name")


class Gangs:
    def __init__(self, on_change: Callable[[Gang], None]) -> None:
        self._on_change = on_change
        self._gangs: dict[GangKey, Gang] = {}
        self._members: dict[str, tuple[Gang, str, int | Reason | None]] = {}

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
        stated = None if state == SUCCEEDED else positive_annotation(pod, SIZE)
        old = self._members.get(pod.uid)
        if old and (old[0].key, *old[1:]) == (key, state, stated):
            return
        gang = self._gangs.get(key) or Gang(key)
        self.remove(pod.uid)
        self._gangs[key] = gang
        self._members[pod.uid] = (gang, state, stated)
        gang.members[state][pod.uid] = None
        if stated is not None:
            gang.stated_sizes[stated] += 1
        if state == PENDING:
            gang.newcomers[pod.uid] = None
        self._on_change(gang)

    def remove(self, uid: str) -> None:
        if uid not in self._members:
            return
        gang, state, stated = self._members.pop(uid)
        del gang.members[state][uid]
        if stated is not None:
            gang.stated_sizes -= Counter([stated])
        gang.reported.pop(uid, None)
        gang.newcomers.pop(uid, None)
        self._on_change(gang)
        if not any(gang.members.values()):
            del self._gangs[gang.key]
