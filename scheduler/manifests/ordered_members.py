"""The evicted members of ordered StatefulSets, each of which is made again once those before it are Ready."""

from bisect import insort
from collections import defaultdict
from collections.abc import Callable, Iterator

from scheduler.manifests.controllers import ordinals_of
from scheduler.manifests.objects import Key, Object, controller_uid, key_for


class OrderedMembers:
    def __init__(self, is_starting: Callable[[Key], bool]) -> None:
        self._is_starting = is_starting
        self._waiting: dict[str, list[Object]] = defaultdict(list)  # By the StatefulSet's UID, the next one last.
        self._unchecked: dict[str, range] = {}  # Likewise: its ordinals, from the first that may not be Ready.

    def add(self, member: Object, stateful_set: Object) -> None:
        self._unchecked.setdefault(controller_uid(member), ordinals_of(stateful_set))
        insort(self._waiting[controller_uid(member)], member, key=lambda each: -_ordinal(each))

    def discard(self, pod: Object) -> None:
        if pod in (waiting := self._waiting.get(controller_uid(pod), [])):
            waiting.remove(pod)

    def note_new(self, pod: Object) -> None:
        if (known := self._unchecked.get(uid := controller_uid(pod))) is not None:
            self._unchecked[uid] = range(min(known.start, _ordinal(pod)), known.stop)

    def due(self) -> list[Object]:
        """Take the members whose turn has come."""
        self._waiting = defaultdict(list, {uid: pods for uid, pods in self._waiting.items() if pods})
        return [pods.pop() for pods in self._waiting.values() if not self._awaited(pods[-1])]

    def refused(self) -> Iterator[tuple[Object, str]]:
        for pod in (pod for pods in self._waiting.values() for pod in reversed(pods)):
            yield pod, f"the pod is not made again: its StatefulSet waits for {self._awaited(pod)} to be Ready"

    def _awaited(self, member: Object) -> str | None:
        """The first member before this one that is not Ready."""
        metadata, uid = member["metadata"], controller_uid(member)
        unchecked = self._unchecked[uid]
        for earlier in range(unchecked.start, min(unchecked.stop, _ordinal(member))):
            self._unchecked[uid] = range(earlier, unchecked.stop)
            name = f"{metadata['name'].rpartition('-')[0]}-{earlier}"
            if self._is_starting(key_for("Pod", metadata["namespace"], name)):
                return name
        return None


def _ordinal(pod: Object) -> int:
    digits = pod["metadata"]["name"].rpartition("-")[2]
    return int(digits) if digits.isdecimal() else 0
