"""The API server and the controllers, as far as they go on acting while a simulation places pods."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping

from attrs import define, field, frozen

from scheduler.manifests.budgets import Budgets
from scheduler.manifests.collector import collector_paused
from scheduler.manifests.controllers import OwnerIndex, Shortfall, pod_groups_of, starts_in_order
from scheduler.manifests.drain import Drain
from scheduler.manifests.expansion import Factory
from scheduler.manifests.hooks import Hooks, find_hooks
from scheduler.manifests.jobs import eviction_fails_job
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
    key_of,
    kind_of,
    name_of,
    object_error,
    uid_of,
    with_fields,
)
from scheduler.manifests.ordered_members import OrderedMembers
from scheduler.manifests.pod_admission import PodAdmission
from scheduler.manifests.rollouts import ROLLOUTS
from scheduler.manifests.rollouts.base import Rollout

_MOST_EVICTIONS = 50  # Of one pod, so that a simulation ends even if a user's rule has pods evict each other.


@define
class Changes:
    """What a scheduler's watches would report. Deletions come first."""

    finished: list[Object] = field(factory=list)  # The pods of hooks, which have run to their end.
    deleted: list[Object] = field(factory=list)
    written: list[Object] = field(factory=list)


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
        self._admission, self._budgets = PodAdmission(existing, self._store), Budgets(self._store)
        self._pods = {uid_of(obj): obj for obj in self._store.values() if obj["kind"] == "Pod" and is_active(obj)}
        self._placed: set[str] = set()
        self._changes = Changes()
        self._rollout_of = {uid: each for each in self.rollouts for uid in (*each.old, *each.new)}
        self._due: dict[Rollout, None] = {}
        self.drain = Drain(set(drained), self._pods.values() if drained else (), self._budgets)
        self.lost: dict[str, str] = {}  # The evicted pods that nothing makes again, by namespace/name, and why.
        self._evictions: Counter[str] = Counter()  # By namespace/name, and for a Job by its UID.
        self._in_turn = OrderedMembers(self._is_starting)

        for pod in (obj for obj in existing if obj["kind"] == "Pod" and not is_active(obj)):
            if uid_of(self._store[key_of(pod)]) != uid_of(pod):  # A StatefulSet's member has taken its name.
                self._admission.release(pod)
        self._phases = self._plan_phases(hooks)
        self._hook: Object | None = None
        self._hook_pods: set[str] = set()  # The UIDs of those that have yet to run.
        later = {uid_of(pod) for phase in self._phases for pod in phase.pods}
        self.objects = [
            obj
            for obj in self._store.values()
            if obj["kind"] != "Pod" or (uid_of(obj) not in later and self._admission.admit(obj))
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
        return pod_groups_of(pod, pod["metadata"]["namespace"], self._store)

    def never_created(self) -> Iterator[tuple[Object, str]]:
        """Once nothing more happens: the pods that the scheduler has not seen, though they are due, and why."""
        yield from self._admission.refused()
        yield from self._in_turn.refused()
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
        self._changes.written += filter(self._admission.admit, phase.pods)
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
        self._changes.written += filter(self._admission.admit, self._in_turn.due())
        self._changes.written += self._admission.retry()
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
        self._changes.written += filter(self._admission.admit, pods)
        return pods

    def delete(self, pod: Object) -> None:
        self._changes.deleted.append(pod)
        self._rollout_of.pop(uid_of(pod), None)
        self._in_turn.discard(pod)
        self._remove(pod)

    def _plan_phases(self, hooks: Hooks) -> list[_Phase]:
        """The new pods that must wait their turn. With no hook before it, the rest of a release exists at once."""
        rest = _Phase(None)
        before, after = ([_Phase(hook) for hook in each] for each in (hooks.before, hooks.after))
        by_hook = {uid_of(phase.hook): phase for phase in (*before, *after) if phase.hook}
        for uid, pod in self._pods.items() if by_hook else ():
            if self._admission.is_charged(uid):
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
        if owner and starts_in_order(owner):
            self._in_turn.add(again, owner)
        elif self._admission.admit(again):
            self._changes.written.append(again)
        return again

    def _is_starting(self, key: Key) -> bool:
        pod = self._store.get(key)
        return pod is not None and uid_of(pod) in self._pods and not (is_up(pod) or uid_of(pod) in self._placed)

    def _take_written(self) -> list[Object]:
        """Report what the factory has made, but for the pods, which are returned and have yet to be admitted."""
        written, self._store.written = self._store.written, []
        self._changes.written += [obj for obj in written if obj["kind"] != "Pod"]
        pods = [obj for obj in written if obj["kind"] == "Pod"]
        for pod in pods:
            self._pods[uid_of(pod)] = pod
            self._budgets.add(pod)
            self._in_turn.note_new(pod)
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
        owned_claims = self._admission.remove(pod)
        self._pods.pop(uid_of(pod), None)
        self._budgets.remove(uid_of(pod))
        dict.__setitem__(self._store, key_of(pod), with_fields(pod, "status", phase="Failed"))
        self._changes.deleted += owned_claims
