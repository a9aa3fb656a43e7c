"""Keep the teams in the shape that the quotas and the namespaces' labels give, and find a pod's team."""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial

from attrs import define

from predicates.model.elastic_quotas import QUEUE, ElasticQuota
from predicates.model.selectors import EVERYTHING, Selector
from predicates.model.sharing import NONE
from predicates.snapshot.cluster import Snapshot
from scheduler.core.quotas.charges import NodeSet
from scheduler.core.quotas.teams import Team
from scheduler.core.quotas.tree import QuotaKey, Shape, key_of, overlap, read_tree


@define(eq=False)
class Queue:
    """A namespace, with those that have joined it."""

    name: str
    shape: Shape
    teams: list[Team]  # Those that its pods can be in. The last has the nodes that no selector matches.
    selectors: tuple[str, ...] = ()  # Of its quotas. Queues that have the same ones have teams for the same nodes.

    def team_on(self, labels: Mapping[str, str]) -> Team:
        """Return the team of the queue's pods on a node with these labels."""
        for team in self.teams[:-1]:
            if team.nodes.selector.matches(labels):
                return team
        return self.teams[-1]


class Queues:
    def __init__(self, cluster: Snapshot) -> None:
        self._cluster = cluster
        self.by_name: dict[str, Queue] = {}  # Those with a quota or a problem.
        self.by_quota: dict[QuotaKey, Team] = {}
        self.homes: dict[str, str] = {}  # The queue of each namespace that has joined another's.
        self.with_unknown_guarantee: set[str] = set()  # No other queue evicts their pods.
        self.outside: dict[str, Queue] = {}  # The namespaces that are in no queue, and have pods.
        self._joins = {name: home for _, name in cluster.namespaces.items if (home := self._label_of(name))}
        self._overlaps: dict[frozenset[Selector], bool] = {}  # As of the latest reading.
        self._read_at = -1  # The version of the quotas then.

    def of(self, namespace: str) -> Queue:
        """Return the namespace's queue. One that is in none, and has no pod, is made afresh."""
        found = self.by_name.get(self.homes.get(namespace, namespace)) or self.outside.get(namespace)
        return found or Queue(namespace, Shape(), [Team(namespace)])

    def leaves(self) -> Iterator[Team]:
        """Yield every team that pods can be in."""
        return (team for queues in (self.by_name, self.outside) for queue in queues.values() for team in queue.teams)

    def teams(self) -> set[Team]:
        """Return every team."""
        return {*self.leaves(), *self.by_quota.values()}

    def unknown_labels(self) -> list[tuple[str, str]]:
        """Return the namespaces' other labels under `berth/`, which are most likely misspelt, with their namespaces."""
        found = ((name, key) for (_, name), labels in self._cluster.namespaces.items.items() for key in labels)
        return sorted((name, key) for name, key in found if key.startswith("berth/") and key != QUEUE)

    def namespace_changed(self, name: str) -> bool:
        """Note the namespace's label, and return whether that has changed."""
        if (home := self._label_of(name)) == self._joins.get(name, ""):
            return False
        self._joins[name], self._read_at = home, -1
        if not home:
            del self._joins[name]
        return True

    def nodes_changed(self) -> None:
        """Have the shape read again if selectors have come to overlap, or ceased to."""
        if any(self._overlap(selectors) != before for selectors, before in self._overlaps.items()):
            self._read_at = -1

    def reshape(self, empty: Callable[[Collection[Team]], None]) -> bool:
        """Give the teams their new shape, and return whether it differs. `empty` first takes out those teams' pods."""
        store = self._cluster.workloads.elastic_quotas
        if self._read_at == store.version:
            return False
        self._read_at, self._overlaps = store.version, {}
        shapes, homes = read_tree(store.items.values(), self._joins, self._note_overlap)
        moved = {name for name, _ in homes.items() ^ self.homes.items()}
        changed = {name for name in shapes.keys() | self.by_name.keys() if shapes.get(name) != self._shape_of(name)}
        empty({team for name in moved | changed for team in self.of(name).teams})
        self.homes = homes
        self.with_unknown_guarantee = {name for name, shape in shapes.items() if shape.hides_guarantee}
        for name in moved | changed:
            self.outside.pop(name, None)
        for name in changed:
            if name in shapes:
                self.by_name[name] = self._build(name, shapes[name])
            else:
                del self.by_name[name]
        keys = {key_of(each.quota) for shape in shapes.values() for each in shape.positions}
        self.by_quota = {key: team for key, team in self.by_quota.items() if key in keys}
        return bool(moved or changed)

    def _build(self, name: str, shape: Shape) -> Queue:
        """Make a queue. A quota keeps its team, which may have children that have not changed."""
        rest = NodeSet(EVERYTHING, frozenset(each.quota.selector for each in shape.positions if each.quota.selector))
        teams = []
        for quota, ancestors, least, given, is_mixed in shape.positions:
            team, nodes = self._team_of(quota), NodeSet(quota.selector) if quota.selector else rest
            team.take(quota, nodes, least, quota.max)
            team.put_under(tuple(map(self._team_of, ancestors)))
            team.has_children, team.is_mixed = given is not None, is_mixed
            if given is not None:
                above, team = team.path, Team(name)
                team.put_under(above)
                left = {each: max(amount - given.get(each, 0), 0) for each, amount in least.items()}
                team.take(quota, nodes, left, NONE)
                team.weight = 1, 1  # The quota's own weight is against its siblings.
            teams.append(team)
        if not teams or teams[-1].nodes is not rest:
            teams.append(Team(name, nodes=rest))
        return Queue(name, shape, teams, tuple([str(each.quota.selector) for each in shape.positions]))

    def _team_of(self, quota: ElasticQuota) -> Team:
        """Return the team of this quota."""
        return self.by_quota.get(key := key_of(quota)) or self.by_quota.setdefault(key, Team(quota.namespace))

    def _shape_of(self, name: str) -> Shape | None:
        """Return the shape that the namespace's queue was last given."""
        return self.by_name[name].shape if name in self.by_name else None

    def _label_of(self, namespace: str) -> str:
        """Return the other namespace whose queue this one asks to join, or an empty name."""
        home = (self._cluster.namespaces.get(namespace) or NONE).get(QUEUE, "")
        return "" if home == namespace else home

    def _note_overlap(self, selectors: frozenset[Selector]) -> bool:
        """Return whether these selectors overlap, and remember it."""
        self._overlaps[selectors] = self._overlap(selectors)
        return self._overlaps[selectors]

    def _overlap(self, selectors: frozenset[Selector]) -> bool:
        """Return whether some node matches more than one of these selectors."""
        nodes = self._cluster.nodes
        return nodes.memo((overlap, selectors), partial(overlap, selectors, nodes))
