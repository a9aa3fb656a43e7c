"""The placed pods that one query selects, kept so that a rule looks at each of them only once."""

from collections.abc import Callable, Hashable

from predicates.model.meta import Owner
from predicates.model.pods import Pod


class Selection:
    def __init__(self, pods: list[Pod]) -> None:
        self._by_owner: dict[Owner | None, dict[str, Pod]] = {}
        self._untested: dict[str, Pod] = {}
        self._passed: dict[str, Pod] = {}
        self._test_name: Hashable = None
        for pod in pods:
            self.add(pod)

    def add(self, pod: Pod) -> None:
        self._by_owner.setdefault(pod.owner, {})[pod.uid] = self._untested[pod.uid] = pod

    def remove(self, pod: Pod) -> None:
        del self._by_owner[pod.owner][pod.uid]
        if not self._by_owner[pod.owner]:
            del self._by_owner[pod.owner]
        self._untested.pop(pod.uid, None)
        self._passed.pop(pod.uid, None)

    def one_of_each_owner(self) -> list[Pod]:
        return [next(reversed(pods.values())) for pods in self._by_owner.values()]

    def passing(self, name: Hashable, test: Callable[[Pod], bool]) -> list[Pod]:
        """`name` stands for the test. All pods are tested again only when it changes."""
        if name != self._test_name:
            self._test_name, self._passed = name, {}
            self._untested = {uid: pod for pods in self._by_owner.values() for uid, pod in pods.items()}
        self._passed.update({uid: pod for uid, pod in self._untested.items() if test(pod)})
        self._untested = {}
        return list(self._passed.values())
