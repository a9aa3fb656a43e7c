"""One quota and its use, and the two measures that the order and reclaim have in common."""

from collections.abc import Hashable, Iterable
from typing import Final, Literal, NamedTuple

from attrs import Factory, define, field

from predicates.model.elastic_quotas import ElasticQuota
from predicates.model.pods import Pod
from predicates.model.sharing import NONE, FrozenMap
from scheduler.core.gang_index import GangInfo
from scheduler.core.quotas.charges import ALL_NODES, Amounts, Charge, NodeSet, Tally, add

_PODS = ""  # Under this name, a sum of amounts counts its pods.
NOWHERE: Final = 1000  # A level above the top of any tree.
ChargeState = Literal["nominated", "running", "leaving"]
NOMINATED: Final = "nominated"
RUNNING: Final = "running"
LEAVING: Final = "leaving"


@define(eq=False)
class ChargedPod:
    """A pod that counts against its queue's quota."""

    pod: Pod
    node_name: str
    team: "Team"
    state: ChargeState
    since: float  # When it was bound.
    gang: GangInfo | None = None
    charges: tuple[Charge, ...] = ()
    actual: tuple[Charge, ...] = ()  # The same, without what is promised to its gang.
    held: FrozenMap[int] = NONE  # The sum of those.
    is_ours: bool = False
    is_young: bool = False
    is_protected: bool = False  # It counts first towards the guarantee, and must fit within that.
    has_reclaimed: bool = False  # It got its room by a right that priority alone would not give.


class Request(NamedTuple):
    """What a unit asks of its team."""

    team: "Team"
    charges: list[Charge]  # Of its pods that do not count yet.
    resources: set[str]  # The governed ones that any of its pods needs.
    after: Amounts  # What the team would have with it, once the pods that are leaving have gone.
    is_protected: bool
    pods: list[Pod]
    others: tuple["Request", ...] = ()  # For a gang's members that cannot run on this team's nodes.

    @property
    def is_guaranteed(self) -> bool:
        """Whether the team's own guarantee covers the unit. Protected work counts before all of its other pods."""
        team = self.team
        return team.covers(self.resources, team.protected.after(self.charges) if self.is_protected else self.after)

    @property
    def level(self) -> int:
        """How far up the tree the nearest guarantee is that covers the unit: 0 for the team's own, or else NOWHERE."""
        if self.is_guaranteed:
            return 0
        for level, team in enumerate(self.team.ancestors, 1):
            if team.covers(self.resources, team.claimed.after(self.charges)):
                return level
        return NOWHERE

    def charges_in(self, team: "Team") -> list[Charge]:
        """Return what the unit adds to one of its teams, or to an ancestor."""
        if not self.others:
            return self.charges
        return [charge for part in (self, *self.others) if team in part.team.path for charge in part.charges]


@define(eq=False)
class Team:
    """A quota, with the pods below it in its tree. Pods belong to teams that have no children.

    So a parent's own pods are in a child that stands for them, whose guarantee is what the others leave.
    """

    name: str  # Its queue's.
    quota: ElasticQuota | None = None
    nodes: NodeSet = ALL_NODES
    ancestors: tuple["Team", ...] = field(default=(), init=False)  # The parent first.
    # The team and its ancestors, so that an index is a level.
    path: tuple["Team", ...] = field(default=Factory(lambda team: (team,), takes_self=True), init=False, repr=False)
    has_children: bool = False
    is_mixed: bool = False  # Its children are on different nodes, so it guarantees nothing beyond theirs.
    totals: Amounts = NONE  # What the pool has on its nodes.
    min: Amounts = NONE
    max: Amounts = NONE
    weight: tuple[int, int] = (1, 1)  # As a fraction.
    charged_pods: dict[str, ChargedPod] = field(factory=dict)
    leaves: dict["Team", None] = field(factory=dict)  # The teams that those pods are in.
    used: Tally = field(factory=Tally)  # By every charged pod. It must stay within `max`.
    claimed: Tally = field(factory=Tally)  # By those that are not leaving. It decides what more the team may have.
    # By those that run. It decides what the team may lose, since room that is only promised cannot be taken back.
    running: Tally = field(factory=Tally)
    # The rest is not kept for a team with children.
    protected: Tally = field(factory=Tally)  # By the protected pods that are not leaving. It must stay within `min`.
    priorities: dict[int, dict[str, int]] = field(factory=dict)  # What the pods that run hold, by their priority.
    nominees: dict[str, ChargedPod] = field(factory=dict)  # The pods for which room is only held.
    latest: tuple[Pod, Request] | None = None  # The order asks about a lone pod, and then the admission does.
    standing: tuple[Amounts, bool, float] | None = None  # The latest needs, whether they are covered, and the share.
    _covered: frozenset[str] | None = field(default=None, init=False)

    def __str__(self) -> str:
        return f"{self.name} on {self.quota.selector}" if self.quota and self.quota.selector else self.name

    def put_under(self, ancestors: tuple["Team", ...]) -> None:
        """Set the team's place in its tree."""
        self.ancestors, self.path = ancestors, (self, *ancestors)

    def take(self, quota: ElasticQuota, nodes: NodeSet, least: Amounts, most: Amounts) -> None:
        """Set the team's quota, its nodes and its limits."""
        self.quota, self.nodes, self.min, self.max, self._covered = quota, nodes, least, most, None
        self.weight = quota.weight.as_integer_ratio()

    @property
    def has_young_pods(self) -> bool:
        """Whether some of its pods have yet to have their minimum run time."""
        return bool(self.quota and self.quota.min_runtime_seconds) and any(
            each.is_young for each in self.charged_pods.values()
        )

    def share(self, amounts: Amounts) -> float:
        """Return the largest fraction of its nodes that these amounts borrow, divided by the weight.

        There is one division, so that equal shares compare equal.
        """
        share, (over, under) = 0.0, self.weight
        for name, amount in amounts.items():
            if (borrowed := amount - self.min.get(name, 0)) > 0:
                share = max(share, borrowed * under / ((self.totals.get(name) or 1) * over))
        return share

    def is_held_to_min(self, resource: str) -> bool:
        """Return whether work must stay within `min` of this resource to be guaranteed, although that may be none.

        Every pod needs some CPU and memory, so a quota that leaves those out is not held to none of them. One that
        leaves out a device is, or a guarantee of CPU would keep other teams' GPUs.
        """
        return resource in self.min or "/" in resource

    def covers(self, resources: Iterable[str], amounts: Amounts) -> bool:
        """Return whether the guarantee names some of these resources, and these amounts are within it."""
        is_named = False
        for name in () if self.is_mixed else resources:
            if self.is_held_to_min(name):
                if amounts.get(name, 0) > self.min.get(name, 0):
                    return False
                is_named = True
        return is_named

    def standing_with(self, needs: Amounts) -> tuple[int, float]:
        """Return the lowest level at which so much more would be guaranteed, and the share that it would give."""
        share = 0.0
        for level, team in enumerate(self.path):
            if not (known := team.standing) or known[0] is not needs:
                amounts = {name: team.claimed.amounts.get(name, 0) + amount for name, amount in needs.items()}
                known = team.standing = needs, team.covers(needs, amounts), 0.0 if level else team.share(amounts)
            share = share or known[2]
            if known[1]:
                return level, share
        return NOWHERE, share

    def beyond_min(self, resources: Iterable[str], amounts: Amounts) -> dict[str, int]:
        """Return the minimums that these amounts pass, of those that work with these resources is held to."""
        limits = {name: self.min.get(name, 0) for name in resources if self.is_held_to_min(name)}
        return {name: limit for name, limit in limits.items() if amounts.get(name, 0) > limit}

    def covered(self) -> frozenset[str]:
        """Return the UIDs of the running pods that are guaranteed.

        A child's guaranteed pods are its parent's too. What is left of the guarantee goes to protected work, then by
        priority, and then by age, to each unit that still fits in it.
        """
        if self._covered is None:
            tally, uids, borrowing = Tally(), set[str](), set[Hashable]()
            if self.has_children:
                uids.update(*(child.covered() for child in {leaf.path[-len(self.path) - 1] for leaf in self.leaves}))
                tally.add([charge for uid in uids for charge in self.charged_pods[uid].actual], 1)
            for pods in self._units() if self.min else ():
                gang = pods[0].gang.key if pods[0].gang and pods[0].gang.goes_whole else None
                unit = [each for each in pods if each.pod.uid not in uids]
                charges = [charge for each in unit for charge in each.actual]
                if gang not in borrowing and self.covers(
                    {name for each in unit for name in each.held}, tally.after(charges)
                ):
                    tally.add(charges, 1)
                    uids.update(each.pod.uid for each in unit)
                elif gang and unit:  # An extra cannot outlast its gang.
                    borrowing.add(gang)
            self._covered = frozenset(uids)
        return self._covered

    def charges_of(self, victims: Iterable[Pod]) -> list[Charge]:
        """Return what the team is charged for those of these pods that are below it, and are not leaving yet."""
        own = (self.charged_pods.get(pod.uid) for pod in victims)
        return [charge for each in own if each and each.state == RUNNING for charge in each.charges]

    def outranked_nominees(self, pods: list[Pod]) -> list[ChargedPod]:
        """Return the team's nominees whose quota gives way to this unit, as the nodes that are held for them do."""
        if not self.nominees:
            return []
        own = {pod.uid for pod in pods}
        return [each for uid, each in self.nominees.items() if each.pod.priority < pods[0].priority and uid not in own]

    def _units(self) -> list[list[ChargedPod]]:
        """Return the running pods as they could be evicted, the most senior first. A gang's extras go one by one."""
        running = [each for each in self.charged_pods.values() if each.state == RUNNING]
        running.sort(key=lambda each: (not each.is_protected, -each.pod.priority, each.since, each.pod.created or 0))
        units, gangs = list[list[ChargedPod]](), dict[Hashable, list[ChargedPod]]()
        for each in running:
            gang = each.gang if each.gang and each.gang.goes_whole else None
            if gang and 0 < len(gangs.get(gang.key, ())) < gang.size:
                gangs[gang.key].append(each)
            else:
                units.append([each])
                if gang:
                    gangs.setdefault(gang.key, units[-1])
        return units

    def borrowed(self, amounts: Amounts) -> dict[str, int]:
        """Return by how much these amounts pass the guarantee."""
        return {name: over for name, amount in amounts.items() if (over := amount - self.min.get(name, 0)) > 0}

    def count(self, charged: ChargedPod, step: int) -> None:
        """Add a pod to the sums of the team and its ancestors, or with a step of -1 take it out."""
        uid, state = charged.pod.uid, charged.state
        for team in self.path:
            if step > 0:
                team.charged_pods[uid], team.leaves[self] = charged, None
            else:
                del team.charged_pods[uid]
                if not self.charged_pods:
                    del team.leaves[self]
            team.used.add(charged.charges, step)
            if state != LEAVING:
                team.claimed.add(charged.charges, step)
            if state == RUNNING:
                team.running.add(charged.actual, step)
                team._covered = None
        if charged.is_protected and state != LEAVING:
            self.protected.add(charged.charges, step)
        if state == NOMINATED and step > 0:
            self.nominees[uid] = charged
        elif state == NOMINATED:
            del self.nominees[uid]
        elif state == RUNNING:
            add(held := self.priorities.setdefault(charged.pod.priority, {}), {**charged.held, _PODS: 1}, step)
            if not held[_PODS]:
                del self.priorities[charged.pod.priority]
