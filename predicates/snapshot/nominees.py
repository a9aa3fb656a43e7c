"""Pending pods for which room is being made. They are in no index, and bar only pods of no higher priority."""

from collections.abc import Collection, Iterator

from predicates.model.pods import Pod
from predicates.snapshot.changes import Change, Versions
from predicates.snapshot.pods import PodQuery


class Nominees:
    """Each nominee is kept as it would be once placed, with its node name set."""

    def __init__(self, versions: Versions) -> None:
        self._versions = versions
        self._by_uid: dict[str, Pod] = {}
        self.by_node: dict[str, dict[str, Pod]] = {}

    def __iter__(self) -> Iterator[Pod]:
        return iter(self._by_uid.values())

    def node_of(self, uid: str) -> str:
        return self._by_uid[uid].node_name if uid in self._by_uid else ""

    def on(self, node_name: str) -> Collection[Pod]:
        return self.by_node[node_name].values() if node_name in self.by_node else ()

    def matching(self, query: PodQuery, besides_uid: str) -> list[Pod]:
        return [pod for pod in self if pod.uid != besides_uid and query.selects_pod(pod)]

    def put(self, pod: Pod, node_name: str) -> None:
        self.remove(pod.uid)
        nominee = self._by_uid[pod.uid] = pod.placed_on(node_name)
        self.by_node.setdefault(node_name, {})[pod.uid] = nominee
        self._versions.bump(int(Change.ALL_PODS))

    def remove(self, uid: str) -> bool:
        nominee = self._by_uid.pop(uid, None)
        if nominee is None:
            return False
        del self.by_node[nominee.node_name][uid]
        if not self.by_node[nominee.node_name]:
            del self.by_node[nominee.node_name]
        self._versions.bump(int(Change.ALL_PODS))
        return True
