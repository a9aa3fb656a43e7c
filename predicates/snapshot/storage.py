"""Storage objects, and the volumes promised to pods that are not yet bound."""

from attrs import frozen

from predicates.model.sharing import FrozenMap
from predicates.model.storage import Attachment, Capacity, Claim, StorageClass, Volume
from predicates.snapshot.stores import GroupedStore, Store


@frozen
class Promise:
    """A claim will get this volume, or, with None, one provisioned for this node."""

    claim: Claim
    volume: Volume | None
    node_name: str


def _index_key(volume: Volume) -> tuple[str, ...]:
    """Where a claim looks for a volume: among those that name it, or the unclaimed ones of its class."""
    ref = volume.claim_ref
    return (ref.namespace, ref.name) if ref else (volume.class_name,)


class Storage:
    def __init__(self) -> None:
        self.claims: Store[Claim] = Store()
        self.volumes: GroupedStore[Volume] = GroupedStore(_index_key)
        self.classes: Store[StorageClass] = Store()
        self.attach_limits: Store[FrozenMap[int]] = Store()
        self.publishes_capacity: Store[bool] = Store()
        self.capacities: GroupedStore[Capacity] = GroupedStore(lambda capacity: capacity.class_name)
        self.attachments: GroupedStore[Attachment] = GroupedStore(lambda attachment: attachment.node_name)
        self._by_pod: dict[str, tuple[Promise, ...]] = {}
        # Pods that share a claim share its promise, so each is kept until the last of them lets go.
        self._by_claim: dict[str, dict[str, Promise]] = {}
        self._by_volume: dict[str, int] = {}

    def promises_of(self, pod_uid: str) -> tuple[Promise, ...]:
        return self._by_pod.get(pod_uid, ())

    def promise_to(self, claim: Claim) -> Promise | None:
        return next(iter(self._by_claim.get(claim.uid, {}).values()), None)

    def is_promised(self, volume: Volume) -> bool:
        return volume.name in self._by_volume

    def promise(self, pod_uid: str, promises: tuple[Promise, ...]) -> None:
        """Replace what is promised to a pod."""
        for old in self._by_pod.pop(pod_uid, ()):
            del self._by_claim[old.claim.uid][pod_uid]
            if not self._by_claim[old.claim.uid]:
                del self._by_claim[old.claim.uid]
            if old.volume:
                self._by_volume[old.volume.name] -= 1
                if not self._by_volume[old.volume.name]:
                    del self._by_volume[old.volume.name]
        if promises:
            self._by_pod[pod_uid] = promises
        for new in promises:
            self._by_claim.setdefault(new.claim.uid, {})[pod_uid] = new
            if new.volume:
                self._by_volume[new.volume.name] = self._by_volume.get(new.volume.name, 0) + 1
