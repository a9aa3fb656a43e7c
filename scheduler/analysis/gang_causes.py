"""What would have to change for a gang to start."""

from collections import Counter, defaultdict
from collections.abc import Collection, Container, Hashable, Sequence
from random import Random

import numpy as np
from attrs import evolve

from predicates.model.nodes import Taint
from predicates.model.pods import Pod
from predicates.model.quantity import format_amount
from predicates.rules.node_affinity import NodeAffinity
from predicates.snapshot.arrays import Ints
from predicates.snapshot.cluster import Snapshot
from scheduler.analysis.changes import ADMITTING, Change, Kind, lift_gates, mend, some, tolerating
from scheduler.analysis.misses import Misses
from scheduler.core.engine import Engine
from scheduler.core.feature import PENDING
from scheduler.core.gangs.index import goal_of
from scheduler.core.gangs.membership import Gang
from scheduler.core.gangs.needs import Goal, Needs
from scheduler.core.messages import counted
from scheduler.core.placement import choose
from scheduler.core.planning.bounds import amounts
from scheduler.core.planning.trial import Trial

_MOST_TAINTS = 8
_SEATING = (*ADMITTING, Kind.QUOTA, Kind.ROOM)  # A trial can suppose these changes made, and seat the member.


def gang_changes(
    engine: Engine, gang: Gang, gated: Sequence[Pod], drained: Collection[str], *, is_denied: bool
) -> list[Change]:
    """`gated` are the members that their gates keep out of it. A gang that a quota denies may need no other change."""
    cluster, name = engine.cluster, gang.key.name or "with no name"
    if not isinstance(needs := gang.needs(cluster), Needs):
        return [Change(Kind.GANG, "", "Its gang is wrongly defined", f"Mend gang {name}: {needs.text}.")]
    if gang.existing < needs.size:
        changes = [evolve(lift_gates(gated), title="A member of its gang has scheduling gates")] if gated else []
        if (lacking := needs.size - gang.existing - len(gated)) > 0:
            text = f"Create {counted(lacking, 'more member')} of gang {name}, or lower its size of {needs.size}."
            changes.append(Change(Kind.GANG, "", "Its gang lacks members", text))
        return changes
    for key in needs.topology.required:
        if not cluster.nodes.label(key).codes[cluster.nodes.rows].any():
            text = f"Correct the gang's topology key {key}, or label nodes with it: no node has that label."
            return [Change(Kind.GANG, key, f"No node has the label {key}", text)]
    goal = goal_of(gang, needs, [cluster.unbound[uid].pod for uid in gang.members[PENDING]], cluster)
    if not goal.is_met_by(goal.pods):
        text = f"Create the members of each task that the minTaskMember of gang {name} asks for."
        return [Change(Kind.GANG, "", "Its gang lacks members", text)]
    changes, _ = _seat(engine, goal, drained)
    # Each member took its own nearest node, where one change might have served them all.
    for only in _single_changes(engine, goal) if len(changes) > 1 else ():
        alone, is_enough = _seat(engine, goal, drained, only)
        if is_enough:
            changes = alone
            break
    if is_denied or any(each.kind is not Kind.ROOM for each in changes):
        return changes
    if required := needs.topology.required:
        text = f"Free room for the whole gang within one {required[-1]}, or make that topology only preferred."
        return [Change(Kind.GANG, required[-1], f"No one {required[-1]} has room for its gang", text)]
    return changes or [Change(Kind.GANG, "", "Its gang does not fit", "Free more room, or add a node.")]


def _single_changes(engine: Engine, goal: Goal) -> list[tuple[Kind, str]]:
    """Each kind and subject of a change that might be enough alone."""
    tolerations = goal.pods[0].template.tolerations
    counts = Counter(taint for node in engine.cluster.nodes for taint in node.taints)
    barring = [str(taint) for taint, _ in counts.most_common() if tolerations.barred_by((taint,))]
    taints = [(Kind.TAINT, each) for each in barring[:_MOST_TAINTS]]
    return [(Kind.ROOM, ""), (Kind.CORDON, ""), (Kind.NOT_READY, ""), *taints, (Kind.SELECTOR, NodeAffinity.name)]


def _seat(
    engine: Engine, goal: Goal, drained: Collection[str], only: tuple[Kind, str] | None = None
) -> tuple[list[Change], bool]:
    """Seat the members in turn, wherever their domains. For one that finds no node, change the nearest.

    Return the changes, and whether they seat the gang. If not, they end with those that the next member would need.
    With `only`, no other change is made.
    """
    cluster, uids, random = engine.cluster, {pod.uid for pod in goal.pods}, Random(0)
    taken: dict[str, Ints] = defaultdict(lambda: np.zeros(len(cluster.nodes), np.int64))  # By the seated members.
    made: dict[tuple[Kind, str], list[Change]] = defaultdict(list)
    seated_on: dict[str, list[Pod]] = defaultdict(list)
    filled: dict[Hashable, set[int]] = defaultdict(set)  # By the members' size.
    seated, tolerated, unmet, is_enough = list[Pod](), set[Taint](), list[Change](), False
    with Trial(cluster, {}) as trial:
        trial.let_go(goal.pods)
        # Small members would otherwise scatter over the only nodes that can take the large ones.
        for pod in sorted(goal.pods, key=_size, reverse=True):
            verdict = engine.judge(tolerating(pod, tolerated))
            if verdict.rejection:
                unmet = unmet or [mend(verdict.rejection[1].text, pod.name)]
                continue
            if (row := choose(verdict, random)) is None:
                if unmet:
                    continue
                misses = Misses(verdict, lambda name, rows: taken[name][rows], drained)
                row, needed = _nearest(misses, cluster, only, uids, filled[_size(pod)])
                if row is None:
                    break
                if any(each.kind not in _SEATING for each in needed):
                    unmet = needed
                    continue
                if any(each.kind is Kind.ROOM for each in needed):
                    trial.evict([each for each in cluster.load.pods_on(row) if each.uid not in uids])
                    verdict = engine.judge(verdict.pod)
                for each in needed:
                    made[each.kind, each.subject].append(each)
                tolerated.update(each for each in cluster.nodes[row].taints if (Kind.TAINT, str(each)) in made)
            trial.place(verdict, row)
            for name, amount in amounts(pod).items():
                taken[name][row] += amount
            seated.append(pod)
            seated_on[cluster.nodes[row].name].append(pod)
            if is_enough := len(seated) >= goal.needed and goal.is_met_by(seated):
                break
    if rooms := made.get((Kind.ROOM, "")):
        rooms[0] = _room_for_all(rooms[0], seated_on[rooms[0].nodes[0]], cluster)
    if not is_enough:
        rest = goal.needed - len(seated)
        for each in unmet:
            remark = f" {rest:,} members need a place." if each.kind is Kind.SIZE and rest > 1 else ""
            made[each.kind, each.subject].append(evolve(each, text=each.text + remark))
    return [_on_every_node(alike) for alike in made.values()], is_enough


def _nearest(
    misses: Misses, cluster: Snapshot, only: tuple[Kind, str] | None, members: Container[str], filled: set[int]
) -> tuple[int | None, list[Change]]:
    """The nearest node's row, and its changes.

    To free room is no answer where the gang's own members have taken it. `filled` gathers the rows of those nodes.
    """
    for row in misses.needing_only(only[0]) if only else misses.order:
        if row in filled:
            continue
        if filled and not misses.could_serve(row):
            break
        needed = misses.changes(row)
        if only and needed[0].subject != only[1]:
            continue
        others = [each for each in cluster.load.pods_on(row) if each.uid not in members]
        if any(each.kind not in _SEATING for each in needed) or misses.has_room_without(others, row):
            return row, needed
        filled.add(row)
    if only or not filled:
        return None, []
    name = cluster.nodes[row := min(filled)].name
    text = f"Add a node like {name}: the gang's other members fill it."
    return row, [Change(Kind.SIZE, "", "Its nodes have too little room for the gang", text, (name,))]


def _room_for_all(change: Change, members: list[Pod], cluster: Snapshot) -> Change:
    """One member's figures count the members before it as used room, so give those of all that go to the node."""
    name = change.nodes[0]
    if len(members) == 1 or (row := cluster.nodes.row_of(name)) is None:
        return change
    needs = Counter[str]()
    for pod in members:
        needs.update(amounts(pod))
    free, offered = (
        {each: max(0, int(cluster.free(each, slice(row, row + 1))[0])) for each in needs},
        cluster.nodes[row],
    )
    lacks = [
        f"{format_amount(each, needed)} {each}, and it has {format_amount(each, free[each])} free"
        for each, needed in needs.items()
        if free[each] < needed <= offered.allocatable.get(each, 0)
    ]
    need = "; ".join(lacks) or "more devices than it has free"
    text = f"Free room on {name}, or add a node like it: {len(members):,} members would need {need}."
    return evolve(change, text=text)


def _size(pod: Pod) -> tuple[int, int, int]:
    devices = len(pod.device_claims) + sum(amount for name, amount in pod.requests.items() if "/" in name)
    return devices, pod.requests.get("cpu", 0), pod.requests.get("memory", 0)


def _on_every_node(alike: list[Change]) -> Change:
    nodes = tuple(dict.fromkeys([name for each in alike for name in each.nodes]))
    more = f" The gang needs the same for {some(nodes[1:])}." if nodes[1:] else ""
    return evolve(alike[0], nodes=nodes, text=alike[0].text + more)
