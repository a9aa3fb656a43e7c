"""The new pods that a quota or a bound keeps from being created, until their namespace has freed something."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from scheduler.manifests.bounds import Bounds
from scheduler.manifests.objects import Key, Object, controller_uid, key_for, uid_of
from scheduler.manifests.quotas import Quotas


class PodAdmission:
    def __init__(self, existing: list[Object], store: Mapping[Key, Object]) -> None:
        self._quotas, self._bounds, self._store = Quotas(existing), Bounds(existing), store
        self._charged = set(map(uid_of, existing))
        # By namespace and then by controller, whose pods are alike and so are refused alike.
        self._refused: dict[str, dict[str, dict[str, tuple[Object, str]]]] = defaultdict(lambda: defaultdict(dict))
        self._freed: dict[str, None] = {}

    def is_charged(self, uid: str) -> bool:
        return uid in self._charged

    def admit(self, pod: Object) -> bool:
        if uid_of(pod) in self._charged or not (refusal := self._charge(pod)):
            return True
        self._refused[pod["metadata"]["namespace"]][controller_uid(pod)][uid_of(pod)] = pod, refusal
        self.release(pod, wakes=False)
        return False

    def retry(self) -> Iterator[Object]:
        """Admit the refused pods for which there is quota now."""
        freed, self._freed = self._freed, {}
        for pods in (pods for namespace in freed for pods in self._refused[namespace].values()):
            while pods and self.admit(pod := next(iter(pods.values()))[0]):
                del pods[uid_of(pod)]
                yield pod

    def refused(self) -> Iterator[tuple[Object, str]]:
        return (each for owners in self._refused.values() for pods in owners.values() for each in pods.values())

    def remove(self, pod: Object) -> list[Object]:
        """Forget a pod that has gone, and return the claims that go with it."""
        self._refused[pod["metadata"]["namespace"]][controller_uid(pod)].pop(uid_of(pod), None)
        owned = [claim for claim in self._claims(pod) if controller_uid(claim) == uid_of(pod)]
        for obj in (pod, *owned):
            self.release(obj)
        return owned

    def release(self, obj: Object, *, wakes: bool = True) -> None:
        if uid_of(obj) in self._charged:
            self._charged.remove(uid_of(obj))
            self._quotas.release(obj)
            if wakes:
                self._freed[obj["metadata"]["namespace"]] = None

    def _charge(self, pod: Object) -> str | None:
        """Count the pod and its claims, or else say why one of them is forbidden."""
        if refusal := self._bounds.refusal(pod):
            return f"the pod is forbidden: {refusal}"
        if not self._quotas.limits(pod["metadata"]["namespace"]):
            return None
        claims = self._claims(pod)
        # A StatefulSet's claims are made before its pod, and those that the pod owns after it.
        owned = [claim for claim in claims if controller_uid(claim) == uid_of(pod)]
        for obj in (*(claim for claim in claims if claim not in owned), pod, *owned):
            if uid_of(obj) not in self._charged:
                if refusal := self._quotas.charge(obj):
                    return f"{'the pod' if obj is pod else 'its claim'} is forbidden: {refusal}"
                self._charged.add(uid_of(obj))
        return None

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
