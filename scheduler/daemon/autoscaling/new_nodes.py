"""Hold the nodes that join for a gang until the rest have come, or other pods would take them one by one. No I/O.

The core's holds cannot serve, since they plan a whole unit on the nodes that exist. Nor is a member nominated, since an
autoscaler would then count it beside its placeholder. The gangs hold in one order and each may use the nodes of those
after it, so that they cannot deadlock.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from heapq import nsmallest
from itertools import takewhile
from typing import NamedTuple

from predicates.evaluation.results import Stage
from predicates.kinds import NODE, Kind
from predicates.model.nodes import HOSTNAME
from predicates.model.pods import SYSTEM_PRIORITY, Pod, belongs_to_node
from predicates.model.selectors import NodeSelector, equal_to
from predicates.rule import Reason, Refusals, Rule, RuleError
from predicates.snapshot.arrays import Rows
from predicates.snapshot.changes import NODE_CHANGED, Change
from predicates.snapshot.cluster import Snapshot
from predicates.snapshot.stores import Key
from scheduler.core.actions import UNSCHEDULABLE
from scheduler.core.engine import Engine
from scheduler.core.feature import PENDING, Feature, PodState
from scheduler.core.gangs.needs import gang_key
from scheduler.core.parts import Parts
from scheduler.core.placement import only
from scheduler.core.planning.bounds import room, share_claims
from scheduler.core.quotas.ledger import Ledger
from scheduler.core.quotas.requests import Requests
from scheduler.core.quotas.teams import NOWHERE
from scheduler.daemon.autoscaling.domains import PATIENCE_SECONDS
from scheduler.daemon.autoscaling.needs import rank, request_of
from scheduler.daemon.autoscaling.specs import Placeholder

WAITING_FOR_NODES = "WaitingForNodes"

# The choice is made between steps and is charged to no namespace, so its work is bounded.
_MOST_GANGS = 32
_MOST_SHAPES = 4


class _Precedence(NamedTuple):
    queue: str
    level: int  # Of the nearest guarantee that covers the unit.
    priority: int

    def outranks(self, other: "_Precedence") -> bool:
        """Compare as evictions do: between queues the nearer guarantee counts first, and then priority."""
        if self.queue == other.queue or self.priority >= SYSTEM_PRIORITY:
            return self.priority > other.priority
        return (-self.level, self.priority) > (-other.level, other.priority)


class _Held(NamedTuple):
    holder: str  # Such as "gang team-a/train".
    nodes: frozenset[str]
    precedence: _Precedence


class NewNodes(Rule[tuple[_Held, ...]]):
    def __init__(self, held_against: Callable[[Pod], tuple[_Held, ...]]) -> None:
        super().__init__()
        self._held_against = held_against

    def want(self, pod: Pod, cluster: Snapshot) -> tuple[_Held, ...] | None:
        """Return the holds that the pod must respect, or None if there are none."""
        return self._held_against(pod) or None

    def filter(self, want: tuple[_Held, ...], cluster: Snapshot, rows: Rows) -> Refusals:
        """Refuse the held nodes."""
        return {Reason(f"new node(s) were held for {each.holder}"): only(each.nodes, cluster)[rows] for each in want}


class Joins(Feature):
    """Notes when each node joined. A standby does so too, and so goes on with the last leader's holds."""

    def __init__(self, is_synced: Callable[[], bool], parts: Parts) -> None:
        self._is_synced, self._cluster = is_synced, parts.state.cluster
        self.times: dict[str, float] = {}  # In the order of joining.

    def object_changed(self, kind: Kind, key: Key) -> None:
        """Note a node that has come or gone. One that a list has brought may be of any age, and counts as old."""
        if kind is NODE and self._cluster.nodes.row_of(key[1]) is None:
            self.times.pop(key[1], None)
        elif kind is NODE:
            self.times.setdefault(key[1], self._cluster.now if self._is_synced() else -math.inf)


class NewNodeHolds(Feature):
    """It is in a leader's engine while there is an autoscaler. A gang is known by the key of its unit."""

    def __init__(self, engine: Engine, joins: Joins, parts: Parts) -> None:
        self._engine, self._joins, self._parts = engine, joins, parts
        self._state, self._cluster = parts.state, parts.state.cluster
        self.stage = Stage(NewNodes(self._held_against), filters=True, weight=0)
        self._asking: dict[Hashable, dict[str, Pod]] = {}  # The members whose conditions ask for nodes, by UID.
        self._gang_of: dict[str, Hashable] = {}  # Of those members.
        self._asked: dict[Hashable, NodeSelector] = {}  # What placeholders ask for, by gang and template.
        self._holds: dict[Hashable, _Held] = {}  # In the order in which they were chosen.
        self._precedences: dict[Hashable, _Precedence] = {}  # Of gangs, since theirs cost as much as they are large.
        self._requests: Requests | None = None
        self._due_at = math.inf
        for pod in engine.pending():
            self.pod_changed(pod, PENDING)

    def follow(self, placeholders: Iterable[Placeholder]) -> None:
        """Hold only nodes that these placeholders ask for, such as those of one domain. Call it between steps."""
        before = self._asked
        self._asked = {(key, each.pod.template): each.nodes for each in placeholders if (key := gang_key(each.pod))}
        if self._asked != before:
            self._choose_again()

    def end(self) -> None:
        """Leave the engine, and wake the pods that were kept out. Call it between steps."""
        self._parts.remove(self)
        self._state.changes |= NODE_CHANGED

    def pod_changed(self, pod: Pod, state: PodState) -> None:
        """Note that a member has begun or ceased to ask for nodes."""
        if not (state == PENDING and pod.unscheduled and pod.unscheduled[0] in (UNSCHEDULABLE, WAITING_FOR_NODES)):
            self.pod_removed(pod.uid)
        elif pod.uid not in self._gang_of and (gang := self._engine.unit_key(pod)):
            if gang not in self._asking:
                self._choose_again()
            self._asking.setdefault(gang, {})[pod.uid] = pod
            self._gang_of[pod.uid] = gang

    def pod_removed(self, uid: str) -> None:
        """Note that a member asks no more."""
        if gang := self._gang_of.pop(uid, None):
            del self._asking[gang][uid]
            if not self._asking[gang]:
                del self._asking[gang]
            if gang in self._holds:
                self._choose_again()

    def object_changed(self, kind: Kind, key: Key) -> None:
        """Note a change that may make a new node usable, which it seldom is at once."""
        is_new = kind is NODE and self._joins.times.get(key[1], math.inf) > self._cluster.now - PATIENCE_SECONDS
        if self._asking and (is_new or kind.change & (Change.DEVICES | Change.ALL_DEVICES)):
            self._choose_again()

    def before_deciding(self) -> None:
        """Choose the nodes again if that is due, before any other pod has had its turn."""
        if self._cluster.now >= self._due_at:
            before = self._holds
            self._choose()
            if self._holds != before:
                self._state.changes |= NODE_CHANGED
        self._state.wake_at(self._due_at)

    def _choose_again(self) -> None:
        self._due_at = self._cluster.now
        self._state.wake_at(self._due_at)

    def _choose(self) -> None:
        """Give each gang in turn the nodes that it needs, of those that joined lately and while it waited."""
        self._holds, self._precedences, self._due_at = {}, {}, math.inf
        oldest = self._cluster.now - PATIENCE_SECONDS
        new = {name: moment for name, moment in self._joins.times.items() if moment > oldest}
        if not (new and self._parts.hold_after_seconds):
            return
        if ledger := self._engine.feature(Ledger):
            ledger.refresh()
        self._requests = Requests(self._parts, ledger) if ledger else None
        firsts = nsmallest(_MOST_GANGS, (next(iter(each.values())) for each in self._asking.values()), key=rank)
        for pod in sorted(filter(self._lacks_nodes, firsts), key=lambda each: self._precedence(each).level):
            gang, members = self._gang_of[pod.uid], self._parts.gangs.unit_of(pod)
            since = min(each.created or 0.0 for each in members)
            with suppress(RuleError):  # The gang's own attempt reports that.
                if names := self._needed(members, [name for name, moment in new.items() if moment >= since]):
                    self._holds[gang] = _Held(
                        request_of(pod, self._cluster)[1], frozenset(names), self._precedence(pod)
                    )
                    self._due_at = min(self._due_at, *(new.pop(name) + PATIENCE_SECONDS for name in names))

    def _lacks_nodes(self, pod: Pod) -> bool:
        """Return whether this member still waits with its gang, and not for victims."""
        nominees, uid = self._cluster.nominees, pod.uid
        return self._engine.unit_key(pod) == self._gang_of[uid] and nominees.node_of(uid) == nominees.held_for(uid)

    def _needed(self, members: list[Pod], names: list[str]) -> list[str]:
        """Return as few of these nodes as have room for the members that the other nodes have none for."""
        nodes, keys = self._cluster.nodes, self._parts.gangs.shared_labels(members[0])
        rows = [row for row in map(nodes.row_of, names) if row is not None]
        shapes = defaultdict[Hashable, list[Pod]](list)
        for pod in self._parts.gangs.essential(members) if rows else ():
            shapes[pod.template].append(pod)
        taken, domain = dict[int, None](), None
        for pods in sorted(shapes.values(), key=len, reverse=True)[:_MOST_SHAPES]:
            counts = room(self._parts.judge(pods[0]), counts_devices=not share_claims(pods))
            counts[only((name for each in self._holds.values() for name in each.nodes), self._cluster)] = 0
            if asked := self._asked.get((gang_key(pods[0]), pods[0].template)):
                counts *= nodes.matching_any(asked, nodes.rows)
            if HOSTNAME in keys:
                counts[counts < len(pods)] = 0
            if keys and domain is None:  # It is the one in which most room has joined.
                joined = Counter[tuple[str, ...]]()
                for row in rows:
                    joined[tuple(nodes[row].labels.get(key, "") for key in keys)] += int(counts[row])
                domain = equal_to(dict(zip(keys, joined.most_common(1)[0][0], strict=True)))
            if domain is not None:
                counts *= nodes.matching(domain, nodes.rows)
            lacking = len(pods) - counts.sum() + counts[rows].sum()
            for row in sorted(rows, key=lambda row: row not in taken):
                if lacking > 0 and counts[row]:
                    taken[row] = None
                    lacking -= counts[row]
        return [nodes[row].name for row in taken]

    def _held_against(self, pod: Pod) -> tuple[_Held, ...]:
        """Return the holds of the gangs that come before this pod. One that runs may be moved onto none."""
        if not self._holds or belongs_to_node(pod):
            return ()
        if not self._engine.unbound(pod.uid):
            return tuple(self._holds.values())
        own, precedence = self._engine.unit_key(pod), self._precedence(pod)
        earlier = [self._holds[gang] for gang in takewhile(lambda gang: gang != own, self._holds)]
        if node_name := self._cluster.nominees.node_of(pod.uid):
            earlier = [each._replace(nodes=each.nodes - {node_name}) for each in earlier]
        return tuple(each for each in earlier if not precedence.outranks(each.precedence))

    def _precedence(self, pod: Pod) -> _Precedence:
        """Return the precedence of the pod's unit."""
        if (precedence := self._precedences.get(gang := self._engine.unit_key(pod))) is None:
            request = self._requests and self._requests.starting(pod)[1]
            level = request.level if request and request.team.quota and request.resources else NOWHERE
            priority = max(each.priority for each in self._parts.gangs.unit_of(pod))
            precedence = _Precedence(request.team.name if request else "", level, priority)
            if gang:
                self._precedences[gang] = precedence
        return precedence
