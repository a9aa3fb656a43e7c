"""A StatefulSet's rollout, after upstream's `updateStatefulSet`."""

from scheduler.manifests.controllers import (
    REVISION,
    OwnerIndex,
    Shortfall,
    member,
    ordinals_of,
    revision_template,
    starts_in_order,
)
from scheduler.manifests.objects import Object, labels_of, scaled, uid_of, with_fields
from scheduler.manifests.rollouts.base import Rollout, Server


class StatefulSetRollout(Rollout):
    def survey(self, owners: OwnerIndex) -> None:
        revision = (self._previous or self.workload).get("status", {}).get("updateRevision")
        is_old = self._age_test(lambda pod: bool(revision) and labels_of(pod).get(REVISION, revision) != revision)
        members = [pod for pod in owners.pods(self.workload) if self._ordinal(pod) is not None]
        self._sort(members, is_old)

    def begin(self, owners: OwnerIndex, server: Server) -> None:
        self.replicas = self._spec["replicas"]
        self._ordinals = ordinals_of(self.workload)
        start = self._ordinals.start
        strategy = self._spec.get("updateStrategy", {})
        limits = strategy.get("rollingUpdate", {})
        self._is_ordered = starts_in_order(self.workload)
        self._most_unavailable = limits.get("maxUnavailable")
        self._lowest = start + limits.get("partition", 0)
        self._updates = strategy.get("type") != "OnDelete"
        self.held_by = "the OnDelete strategy" if not self._updates else "its partition" if self._lowest > start else ""

        # The status names the revision of the template that the server has, which need not be this one.
        labelled = (labels_of(pod).get(REVISION) for pod in self.new.values())
        self._template = revision_template(with_fields(self.workload, "status", updateRevision=next(labelled, None)))
        self._old_template = revision_template(self._previous) if self._previous else self._template
        ordinals = {uid: self._ordinal(pod) or 0 for uid, pod in (self.old | self.new).items()}
        self._ordinal_of = ordinals
        present = set(ordinals.values())
        self._missing = [ordinal for ordinal in reversed(self._ordinals) if ordinal not in present]
        self._extra = sorted((uid for uid in ordinals if ordinals[uid] not in self._ordinals), key=ordinals.__getitem__)
        outdated = (uid for uid in self.old if ordinals[uid] in self._ordinals and ordinals[uid] >= self._lowest)
        self._outdated = sorted(outdated, key=ordinals.__getitem__) if self._updates else []

    def forget(self, uid: str) -> None:
        is_known = self.has_begun and (uid in self.old or uid in self.new)
        if is_known and (ordinal := self._ordinal_of.pop(uid)) in self._ordinals:
            self._missing.append(ordinal)
            self._missing.sort(reverse=True)
        super().forget(uid)

    def step(self, server: Server) -> None:
        down = [ordinal for uid in self.unavailable if (ordinal := self._ordinal_of[uid]) in self._ordinals]
        if self._missing and not (self._is_ordered and any(ordinal < self._missing[-1] for ordinal in down)):
            for _ in range(1 if self._is_ordered else len(self._missing)):
                self._create_member(server, self._missing.pop())
            return
        if self._is_ordered and down:
            return
        if self._extra:
            pods = self.old | self.new
            self._delete(server, [pods[uid] for uid in self._extra if uid in pods])
            self._extra.clear()
            return
        allowed = 1
        if self._most_unavailable is not None:
            allowed = max(1, scaled(self._most_unavailable, self.replicas, round_up=False)) - len(down)
        while allowed > 0 and (pod := self._next_to_replace()):
            if self._most_unavailable is None and any(ordinal > self._ordinal_of[uid_of(pod)] for ordinal in down):
                return
            self._delete(server, [pod])
            allowed -= 1

    @property
    def is_held(self) -> bool:
        return bool(self.held_by) and not self._next_to_replace()

    def stuck_pod(self) -> tuple[Object, str] | None:
        down = list(self.unavailable.values())
        if (pod := self._next_to_replace()) and down and all(each["spec"].get("nodeName") for each in down):
            return pod, f"the pod is not replaced: its StatefulSet waits for {down[0]['metadata']['name']} to be Ready"
        return None

    def _next_to_replace(self) -> Object | None:
        while self._outdated and self._outdated[-1] not in self.old:
            self._outdated.pop()
        return self.old[self._outdated[-1]] if self._outdated else None

    def _create_member(self, server: Server, ordinal: int) -> None:
        old = self._updates and ordinal < self._lowest and self._previous is not None
        new = member(self.workload["metadata"]["name"], ordinal)
        shortfall = Shortfall(self.workload, self._old_template if old else self._template, 1, [new])
        self._ordinal_of |= {uid_of(pod): ordinal for pod in self._create(server, shortfall, old=old)}

    def _ordinal(self, pod: Object) -> int | None:
        name, _, digits = pod["metadata"]["name"].rpartition("-")
        return int(digits) if name == self.workload["metadata"]["name"] and digits.isdecimal() else None
