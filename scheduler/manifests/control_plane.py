"""The API server and the controllers, as far as they go on acting while a simulation places pods."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from attrs import define, field, frozen

from scheduler.manifests.bounds import Bounds
from scheduler.manifests.collector import collector_paused
from scheduler.manifests.controllers import OwnerIndex, Shortfall
from scheduler.manifests.expansion import Factory
from scheduler.manifests.objects import (
    Key,
    Object,
    controller_of,
    is_active,
    key_for,
    key_of,
    kind_of,
    object_error,
    with_fields,
)
from scheduler.manifests.quotas import Quotas
from scheduler.manifests.rollouts import ROLLOUTS
from scheduler.manifests.rollouts.base import Rollout, uid_of


@define
class Changes:
    """What a scheduler's watches would report. Deletions come first."""

    deleted: list[Object] = field(factory=list)
    written: list[Object] = field(factory=list)


@frozen
class Forbidden:
    """A pod that a quota or a bound keeps from being created."""

    pod: Object
    message: str


class _Store(dict[Key, Object]):
    """Objects by key, with a note of those that have been written."""

    def __init__(self, objects: dict[Key, Object]) -> None:
        super().__init__(objects)
        self.written: list[Object] = []

    def __setitem__(self, key: Key, obj: Object) -> None:
        super().__setitem__(key, obj)
        self.written.append(obj)


class ControlPlane:
    @collector_paused()
    def __init__(self, objects: list[Object], previous: Mapping[Key, Object], applied: Collection[str]) -> None:
        """`previous` has the workloads that files replaced, and `applied` the UIDs of the pods that files create."""
        self._store = _Store({key_of(obj): obj for obj in objects})
        self._factory, self._owners = Factory(self._store), OwnerIndex(self._store)
        self.rollouts = list(self._find_rollouts(objects, previous))
        # A rollout makes its own pods, as its strategy lets it.
        self._factory.add_all(leave={uid_of(each.workload) for each in self.rollouts})
        self._store.written.clear()

        existing = [obj for obj in objects if uid_of(obj) not in applied]
        self._quotas, self._bounds = Quotas(existing), Bounds(existing)
        self._charged = {uid_of(obj) for obj in existing}
        self._changes = Changes()
        self._rollout_of = {uid: each for each in self.rollouts for uid in (*each.old, *each.new)}
        self._due = dict.fromkeys(self.rollouts)
        # By namespace and then by controller, whose pods are alike and so are refused alike.
        self._forbidden: dict[str, dict[str, dict[str, Forbidden]]] = defaultdict(lambda: defaultdict(dict))
        self._freed: dict[str, None] = {}

        for pod in (obj for obj in existing if obj["kind"] == "Pod" and not is_active(obj)):
            if uid_of(self._store[key_of(pod)]) != uid_of(pod):  # A StatefulSet's member has taken its name.
                self._release(pod)
        self.objects = [obj for obj in self._store.values() if obj["kind"] != "Pod" or self._admit(obj)]
        self._has_begun = False

    def never_created(self) -> Iterator[tuple[Object, str]]:
        """Once nothing more happens: the pods that the scheduler has not seen, though they are due, and why."""
        for owners in self._forbidden.values():
            yield from ((each.pod, each.message) for pods in owners.values() for each in pods.values())
        for rollout in self.rollouts:
            if stuck := rollout.stuck_pod():
                yield stuck

    def placed(self, uid: str) -> None:
        if rollout := self._rollout_of.get(uid):
            rollout.placed(uid)
            self._due[rollout] = None

    def preempted(self, uid: str) -> None:
        """Only a rollout notices. Other victims keep their quota, as the pods that would replace them would."""
        if rollout := self._rollout_of.pop(uid, None):
            self._remove(rollout.old.get(uid) or rollout.new[uid])
            rollout.forget(uid)
            self._due[rollout] = None

    def step(self) -> Changes | None:
        """Let each controller act once on what has happened. None if none of them has anything to do."""
        due, self._due = self._due, {}
        for rollout in due:
            before = len(self._changes.deleted), len(self._rollout_of)
            if not self._has_begun:
                for pod in rollout.terminating:
                    self.delete(pod)
                rollout.begin(self._owners, self)
            else:
                rollout.step(self)
            if not self._has_begun or before != (len(self._changes.deleted), len(self._rollout_of)):
                self._due[rollout] = None
        self._has_begun = True
        self._retry_forbidden()
        changes, self._changes = self._changes, Changes()
        return changes if self._due or changes.deleted or changes.written else None

    def create(self, rollout: Rollout, shortfall: Shortfall) -> list[Object]:
        self._factory.add_missing(rollout.workload, shortfall)
        written, self._store.written = self._store.written, []
        pods = [obj for obj in written if obj["kind"] == "Pod"]
        self._rollout_of |= dict.fromkeys(map(uid_of, pods), rollout)
        self._changes.written += [obj for obj in written if obj["kind"] != "Pod"]
        self._changes.written += filter(self._admit, pods)
        return pods

    def delete(self, pod: Object) -> None:
        self._changes.deleted.append(pod)
        self._rollout_of.pop(uid_of(pod), None)
        self._forbidden[pod["metadata"]["namespace"]][_controller_uid(pod)].pop(uid_of(pod), None)
        self._remove(pod)

    def _find_rollouts(self, objects: list[Object], previous: Mapping[Key, Object]) -> Iterable[Rollout]:
        for obj in objects:
            if kind_of(obj) in ROLLOUTS and not obj["metadata"].get("deletionTimestamp"):
                rollout = ROLLOUTS[kind_of(obj)](obj, previous.get(key_of(obj)))
                try:
                    rollout.survey(self._owners)
                except RecursionError:
                    raise object_error(obj, "spec.template: nested too many levels deep") from None
                if rollout.is_needed and self._factory.admitted_spec(obj, obj["spec"]["template"]):
                    yield rollout

    def _remove(self, pod: Object) -> None:
        """The pod stays in the store as a finished one, so that a successor of its name gets another UID."""
        self._release(pod)
        dict.__setitem__(self._store, key_of(pod), with_fields(pod, "status", phase="Failed"))
        for claim in self._claims(pod):
            if _controller_uid(claim) == uid_of(pod):
                self._release(claim)
                self._changes.deleted.append(claim)

    def _admit(self, pod: Object) -> bool:
        namespace = pod["metadata"]["namespace"]
        if uid_of(pod) in self._charged:
            return True
        if refusal := self._bounds.refusal(pod):
            return self._forbid(pod, f"the pod is forbidden: {refusal}")
        if not self._quotas.limits(namespace):
            return True
        claims = self._claims(pod)
        # A StatefulSet's claims are made before its pod, and those that the pod owns after it.
        ephemeral = [claim for claim in claims if _controller_uid(claim) == uid_of(pod)]
        for obj in (*(claim for claim in claims if claim not in ephemeral), pod, *ephemeral):
            if uid_of(obj) not in self._charged:
                if refusal := self._quotas.charge(obj):
                    return self._forbid(pod, f"{'the pod' if obj is pod else 'its claim'} is forbidden: {refusal}")
                self._charged.add(uid_of(obj))
        return True

    def _forbid(self, pod: Object, message: str) -> bool:
        self._forbidden[pod["metadata"]["namespace"]][_controller_uid(pod)][uid_of(pod)] = Forbidden(pod, message)
        self._release(pod, wakes=False)
        return False

    def _release(self, obj: Object, *, wakes: bool = True) -> None:
        if uid_of(obj) in self._charged:
            self._charged.remove(uid_of(obj))
            self._quotas.release(obj)
            if wakes:
                self._freed[obj["metadata"]["namespace"]] = None

    def _retry_forbidden(self) -> None:
        freed, self._freed = self._freed, {}
        for namespace in freed:
            for pods in self._forbidden[namespace].values():
                while pods and self._admit(pod := next(iter(pods.values())).pod):
                    del pods[uid_of(pod)]
                    self._changes.written.append(pod)

    def _claims(self, pod: Object) -> list[Object]:
        metadata, names = pod["metadata"], []
        for volume in pod["spec"].get("volumes") or ():
            if "ephemeral" in volume:
                names.append(f"{metadata['name']}-{volume['name']}")
            elif "persistentVolumeClaim" in volume:
                names.append(volume["persistentVolumeClaim"]["claimName"])
        keys = [key_for("PersistentVolumeClaim", metadata["namespace"], name) for name in names]
        for each in pod.get("status", {}).get("resourceClaimStatuses") or ():
            keys.append(key_for("ResourceClaim", metadata["namespace"], each.get("resourceClaimName", "")))
        return [self._store[key] for key in keys if key in self._store]


def _controller_uid(obj: Object) -> str:
    return str((controller_of(obj) or obj["metadata"])["uid"])
