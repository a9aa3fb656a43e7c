"""The API server and the controllers, as far as they go on acting while a simulation places pods."""

from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from attrs import define, field, frozen

from predicates.model.pod_groups import gang_named_by
from scheduler.manifests.bounds import Bounds
from scheduler.manifests.budgets import Budgets
from scheduler.manifests.collector import collector_paused
from scheduler.manifests.controllers import OwnerIndex, Shortfall
from scheduler.manifests.drain import Drain
from scheduler.manifests.expansion import Factory
from scheduler.manifests.hooks import Hooks, find_hooks
from scheduler.manifests.jobs import eviction_fails_job
from scheduler.manifests.kinds import KINDS
from scheduler.manifests.objects import (
    Key,
    Object,
    controller_of,
    controllers_above,
    describe,
    is_active,
    is_pending,
    is_stored,
    is_up,
    key_for,
    key_of,
    kind_of,
    name_of,
    object_error,
    uid_of,
    with_fields,
)
from scheduler.manifests.quotas import Quotas
from scheduler.manifests.rollouts import ROLLOUTS
from scheduler.manifests.rollouts.base import Rollout

_MOST_EVICTIONS = 50  # Of one pod, so that a simulation ends even if a user's rule has pods evict each other.
_POD_GROUP_APIS = [group for group, kind in KINDS if kind == "PodGroup"]


@define
class Changes:
    """What a scheduler's watches would report. Deletions come first."""

    finished: list[Object] = field(factory=list)  # The pods of hooks, which have run to their end.
    deleted: list[Object] = field(factory=list)
    written: list[Object] = field(factory=list)


@frozen
class Forbidden:
    """A pod that a quota or a bound keeps from being created."""

    pod: Object
    message: str


@frozen
class _Phase:
    """Pods that are created together: those of one hook, or with no hook the rest of a release."""

    hook: Object | None
    pods: list[Object] = field(factory=list)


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
    def __init__(
        self,
        objects: list[Object],
        previous: Mapping[Key, Object],
        drained: Collection[str] = (),
        *,
        drains_last: bool = False,
    ) -> None:
        """`previous` has the workloads that files replaced, and `drained` the names of the cordoned nodes to empty.

        With `drains_last`, their pods are evicted only once the release has gone as far as it can.
        """
        self._drain_waits = drains_last
        hooks = find_hooks(objects, previous)
        objects = [obj for obj in objects if key_of(obj) not in hooks.unused] if hooks.unused else objects
        self._store = _Store({key_of(obj): obj for obj in objects})
        self._factory, self._owners = Factory(self._store), OwnerIndex(self._store)
        self.rollouts = list(self._find_rollouts(objects, previous))
        # A rollout makes its own pods, as its strategy lets it.
        self.left_out = self._factory.add_all(leave={uid_of(each.workload) for each in self.rollouts})
        self._store.written.clear()

        existing = [obj for obj in objects if not (is_pending(obj) and not is_stored(obj) and not controller_of(obj))]
        self._quotas, self._bounds, self._budgets = Quotas(existing), Bounds(existing), Budgets(self._store)
        self._charged = {uid_of(obj) for obj in existing}
        self._pods = {uid_of(obj): obj for obj in self._store.values() if obj["kind"] == "Pod" and is_active(obj)}
        self._placed: set[str] = set()
        self._changes = Changes()
        self._rollout_of = {uid: each for each in self.rollouts for uid in (*each.old, *each.new)}
        self._due: dict[Rollout, None] = {}
        # By namespace and then by controller, whose pods are alike and so are refused alike.
        self._forbidden: dict[str, dict[str, dict[str, Forbidden]]] = defaultdict(lambda: defaultdict(dict))
        self._freed: dict[str, None] = {}
        self.drain = Drain(set(drained), self._pods.values() if drained else (), self._budgets)
        self.lost: dict[str, str] = {}  # The evicted pods that nothing makes again, by namespace/name, and why.
        self._evictions: Counter[str] = Counter()  # By namespace/name, and for a Job by its UID.
        self._in_turn: dict[str, list[Object]] = defaultdict(list)  # By the UID of an ordered StatefulSet.

        for pod in (obj for obj in existing if obj["kind"] == "Pod" and not is_active(obj)):
            if uid_of(self._store[key_of(pod)]) != uid_of(pod):  # A StatefulSet's member has taken its name.
                self._release(pod)
        self._phases = self._plan_phases(hooks)
        self._hook: Object | None = None
        self._hook_pods: set[str] = set()  # The UIDs of those that have yet to run.
        later = {uid_of(pod) for phase in self._phases for pod in phase.pods}
        self.objects = [
            obj
            for obj in self._store.values()
            if obj["kind"] != "Pod" or (uid_of(obj) not in later and self._admit(obj))
        ]
        self.next_phase()

    def pod(self, key: str) -> Object:
        """The latest pod of this namespace/name."""
        namespace, _, name = key.partition("/")
        return self._store["", "Pod", namespace, name]

    def lineage(self, key: str) -> list[Object]:
        """That pod, and then its controllers."""
        pod = self.pod(key)
        return [pod, *controllers_above(pod, self._store)]

    def gangs_of(self, pod: Object) -> list[Object]:
        """The PodGroups that the pod names."""
        keys = [(group, "PodGroup", pod["metadata"]["namespace"], gang_named_by(pod)) for group in _POD_GROUP_APIS]
        return [self._store[key] for key in keys if key in self._store]

    def never_created(self) -> Iterator[tuple[Object, str]]:
        """Once nothing more happens: the pods that the scheduler has not seen, though they are due, and why."""
        for owners in self._forbidden.values():
            yield from ((each.pod, each.message) for pods in owners.values() for each in pods.values())
        for pod in (pod for pods in self._in_turn.values() for pod in pods):
            yield pod, f"the pod is not made again: its StatefulSet waits for {self._awaited(pod)} to be Ready"
        for rollout in self.rollouts:
            if rollout.has_begun and (stuck := rollout.stuck_pod()):
                yield stuck
        if self._hook:
            message = f"the pod is not created: the release waits for its hook, {describe(self._hook)}"
            yield from ((pod, message) for phase in self._phases for pod in phase.pods)

    def next_phase(self) -> bool:
        """Once nothing more happens: go on with the release, or else begin a drain that waited, if either can."""
        if self._hook_pods or not self._phases:
            waited, self._drain_waits = self._drain_waits, False
            return waited
        phase = self._phases.pop(0)
        self._hook = phase.hook
        if phase.hook:
            self._hook_pods = {uid_of(pod) for pod in phase.pods if is_pending(pod)}
        else:
            self._due |= dict.fromkeys(self.rollouts)
        self._changes.written += filter(self._admit, phase.pods)
        return True

    def placed(self, uid: str) -> None:
        self._placed.add(uid)
        self._budgets.set_healthy(uid)
        if rollout := self._rollout_of.get(uid):
            rollout.placed(uid)
            self._wake(rollout)

    def preempted(self, uid: str, *, is_failure: bool) -> None:
        """The scheduler has deleted a pod. `is_failure` says whether a Job counts that against its limit."""
        if pod := self._pods.get(uid):
            self._replace(pod, is_failure=is_failure)

    def step(self) -> Changes | None:
        """Let each controller act once on what has happened. None if none of them has anything to do."""
        for uid in sorted(self._hook_pods & self._placed):
            self._hook_pods.remove(uid)
            self._changes.finished.append(self._pods[uid])
            self._remove(self._pods[uid])
        if not self._drain_waits:
            for pod in self.drain.evictions(self._pods):
                self._changes.deleted.append(pod)
                self._replace(pod, is_drained=True)
        due, self._due = self._due, {}
        for rollout in due:
            self._roll(rollout)
        self._create_in_turn()
        self._retry_forbidden()
        self._changes.written += self._budgets.written()
        # A pod that came and went within the step was never seen.
        self._changes.written = [
            obj for obj in self._changes.written if obj["kind"] != "Pod" or uid_of(obj) in self._pods
        ]
        changes, self._changes = self._changes, Changes()
        return changes if self._due or changes != Changes() else None

    def create(self, rollout: Rollout, shortfall: Shortfall) -> list[Object]:
        self._factory.add_missing(rollout.workload, shortfall)
        pods = self._take_written()
        self._rollout_of |= dict.fromkeys(map(uid_of, pods), rollout)
        self._changes.written += filter(self._admit, pods)
        return pods

    def delete(self, pod: Object) -> None:
        self._changes.deleted.append(pod)
        self._rollout_of.pop(uid_of(pod), None)
        self._forbidden[pod["metadata"]["namespace"]][_controller_uid(pod)].pop(uid_of(pod), None)
        if pod in (waiting := self._in_turn.get(_controller_uid(pod), [])):
            waiting.remove(pod)
        self._remove(pod)

    def _plan_phases(self, hooks: Hooks) -> list[_Phase]:
        """The new pods that must wait their turn. With no hook before it, the rest of a release exists at once."""
        rest = _Phase(None)
        before, after = ([_Phase(hook) for hook in each] for each in (hooks.before, hooks.after))
        by_hook = {uid_of(phase.hook): phase for phase in (*before, *after) if phase.hook}
        for uid, pod in self._pods.items() if by_hook else ():
            if uid in self._charged:
                continue
            top = [pod, *controllers_above(pod, self._store)][-1]
            if uid_of(top) in by_hook:
                by_hook[uid_of(top)].pods.append(pod)
            elif before and not is_stored(top):
                rest.pods.append(pod)
        return [*before, rest, *after]

    def _roll(self, rollout: Rollout) -> None:
        before = len(self._changes.deleted), len(self._rollout_of)
        if not rollout.has_begun:
            for pod in rollout.terminating:
                self.delete(pod)
            rollout.has_begun = True
            rollout.begin(self._owners, self)
            self._wake(rollout)
            return
        rollout.step(self)
        if before != (len(self._changes.deleted), len(self._rollout_of)):
            self._wake(rollout)

    def _wake(self, rollout: Rollout) -> None:
        if rollout.has_begun:
            self._due[rollout] = None

    def _replace(self, pod: Object, *, is_failure: bool = True, is_drained: bool = False) -> None:
        """Do what an evicted pod's controller does. A drained pod that has none is tried too, to show if it fits."""
        uid = uid_of(pod)
        self._remove(pod)
        if rollout := self._rollout_of.pop(uid, None):
            if any(phase.hook is None for phase in self._phases):  # The new template has yet to be applied.
                rollout.replace(uid, self._make_again(pod, rollout))
            else:
                rollout.lose(uid, lambda: self._make_again(pod, rollout))
            self._wake(rollout)
        elif (why := self._why_lost(pod, is_failure)) and not (is_drained and not controller_of(pod)):
            self.lost[name_of(pod)] = why
        elif uid in self._hook_pods:
            self._hook_pods ^= {uid, uid_of(self._make_again(pod))}
        else:
            self._make_again(pod)

    def _why_lost(self, pod: Object, is_failure: bool) -> str | None:
        """Count the pod's eviction, and say why nothing makes it again, if nothing does."""
        self._evictions[name_of(pod)] += 1
        if self._evictions[name_of(pod)] > _MOST_EVICTIONS:
            return "it is evicted again and again"
        if not (owner := controller_of(pod)) or owner["kind"] == "Node":
            return "it has no controller"
        if owner["kind"] == "Pod" and owner["uid"] not in self._pods:
            return "the pod that owns it has gone"
        job = next(controllers_above(pod, self._store), None)
        if job and is_failure and kind_of(job) == ("batch", "Job"):
            self._evictions[uid_of(job)] += 1
            if eviction_fails_job(job, self._evictions[uid_of(job)] - 1):
                return "its Job counts the eviction as a failure, and gives up"
        return None

    def _make_again(self, pod: Object, rollout: Rollout | None = None) -> Object:
        again = self._factory.make_again(pod)
        self._take_written()
        owner = next(controllers_above(again, self._store), None)
        if rollout:
            self._rollout_of[uid_of(again)] = rollout
        if (
            owner
            and kind_of(owner) == ("apps", "StatefulSet")
            and owner["spec"].get("podManagementPolicy") != "Parallel"
        ):
            # By length first, so that ordinals are in order.
            insort(self._in_turn[uid_of(owner)], again, key=lambda each: (len(name_of(each)), name_of(each)))
        elif self._admit(again):
            self._changes.written.append(again)
        return again

    def _create_in_turn(self) -> None:
        for uid, pods in list(self._in_turn.items()):
            if pods and not self._awaited(pods[0]):
                self._changes.written += filter(self._admit, [pods.pop(0)])
            if not pods:
                del self._in_turn[uid]

    def _awaited(self, member: Object) -> str | None:
        """The first member before this one of an ordered StatefulSet that is not Ready."""
        stem, _, ordinal = member["metadata"]["name"].rpartition("-")
        for earlier in range(min(int(ordinal), len(self._store)) if ordinal.isdecimal() else 0):
            pod = self._store.get(key_for("Pod", member["metadata"]["namespace"], f"{stem}-{earlier}"))
            if pod and uid_of(pod) in self._pods and not (is_up(pod) or uid_of(pod) in self._placed):
                return f"{stem}-{earlier}"
        return None

    def _take_written(self) -> list[Object]:
        """Report what the factory has made, but for the pods, which are returned and have yet to be admitted."""
        written, self._store.written = self._store.written, []
        self._changes.written += [obj for obj in written if obj["kind"] != "Pod"]
        pods = [obj for obj in written if obj["kind"] == "Pod"]
        for pod in pods:
            self._pods[uid_of(pod)] = pod
            self._budgets.add(pod)
        return pods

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
        self._pods.pop(uid_of(pod), None)
        self._budgets.remove(uid_of(pod))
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
