"""What would have to change for each node to take a pod, and so which nodes come nearest.

A pod's message puts each node down to the first rule that refuses it. Here every rule is heard on every node, since
only a node with nothing else against it shows that a change would be enough.
"""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from predicates.devices.rule import DynamicResources
from predicates.evaluation.pipeline import Verdict
from predicates.evaluation.results import Result
from predicates.model.nodes import NODE_TROUBLES, Taint, Tolerations
from predicates.model.pods import Pod
from predicates.model.quantity import format_amount
from predicates.rule import NOT_NAMED, Reason, Requested, blaming
from predicates.rules.node_affinity import NodeAffinity
from predicates.rules.node_pool import NodePool
from predicates.rules.resources import NodeResourcesFit
from predicates.rules.taints import TaintToleration
from predicates.rules.unschedulable import CORDON, NodeUnschedulable
from predicates.rules.volume_binding import VolumeBinding
from predicates.rules.volume_zone import VolumeZone
from predicates.snapshot.arrays import Ints, Mask, Rows
from scheduler.analysis.changes import Change, Kind, some
from scheduler.analysis.gpus import is_gpu
from scheduler.core.evidence import detail_of
from scheduler.core.placement import only
from scheduler.core.planning.bounds import amounts, nothing_requested

_RANKS = {kind: rank for rank, kind in enumerate(Kind)}
# The pod's data, or its controller, ties it to other nodes. No small change would bring it to these.
_TIED_ELSEWHERE = (NOT_NAMED, VolumeBinding.UNREACHABLE, VolumeZone.REFUSAL, DynamicResources.UNAVAILABLE)
_CONTROL_PLANE = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
_QUEUE_NODES = "QueueNodes"  # The rule that keeps a pod to the nodes for which its queue has quota left.
_ADVICE = {
    "NodeAffinity": "Change its node selector or affinity, or the node's labels",
    "NodePorts": "Use another host port, or free this one",
    "PodTopologySpread": "Relax its topology spread constraints",
    "InterPodAffinity": "Relax the required pod affinity or anti-affinity",
    "VolumeBinding": "Give it a volume that the node can use",
    "VolumeZone": "Give it a volume that the node can use",
    "NodeVolumeLimits": "Let the node attach its volumes",
    "VolumeRestrictions": "End the other pod that uses its volume",
    "DynamicResources": "Give it devices that it can claim there",
    "HighAvailability": "Add a node in another failure domain, or relax its berth/ha-policy",
    "PoolSplit": "Make room in a pool that its berth/split allows, or change that",
}


class _Obstacle(NamedTuple):
    kind: Kind
    counts: Mask | Ints  # By row, how many changes of this kind the node needs.
    changes: Callable[[int], list[Change]]


class Misses:
    """It borrows from the verdict, so use it before another pod is judged."""

    def __init__(self, verdict: Verdict, staying: Requested = nothing_requested, drained: Collection[str] = ()) -> None:
        """`staying` is what would still be requested of each node if all the pods that may end had done so.

        The `drained` nodes are being given up, so to take one back is no answer.
        """
        self._verdict, self._cluster, self._staying = verdict, verdict.cluster, staying
        size = len(nodes := self._cluster.nodes)
        self._never = only(drained, self._cluster)
        self._shortfall = np.zeros(size)
        self._busy: list[tuple[Result, dict[Reason, Mask]]] = []
        for result in verdict.filters:
            with blaming(result.stage.rule):
                result.refresh_filter(self._cluster)
        self._obstacles = [each for result in verdict.filters if result.refusals for each in self._of_rule(result)]
        self._obstacles += self._of_node_state()
        self._obstacles += self._of_room()
        self._obstacles.sort(key=lambda each: -_RANKS[each.kind])
        # A taint that keeps nodes for another sort of work is the last thing to tolerate.
        counts, ranks = np.zeros(size, np.int64), nodes.taints.map(self._is_reserved, nodes.rows) * len(Kind)
        for each in self._obstacles:
            counts += each.counts
            ranks += each.counts * _RANKS[each.kind]
        self._counts = counts
        # The rows of all nodes, the nearest first.
        self.order: list[int] = np.lexsort((self._shortfall, ranks, counts, self._never)).tolist()

    def changes(self, row: int) -> list[Change]:
        """What must all change for this node to take the pod, with the most lasting trouble first."""
        return [change for each in self._obstacles if each.counts[row] for change in each.changes(row)]

    def needing_only(self, kind: Kind) -> list[int]:
        """The rows that need one change, of this kind, the nearest first."""
        needs = np.zeros(len(self._counts), bool)
        for each in self._obstacles:
            needs |= (each.counts > 0) & (each.kind is kind)
        order = np.array(self.order)
        rows: list[int] = order[(needs & (self._counts == 1) & ~self._never)[order]].tolist()
        return rows

    def could_serve(self, row: int) -> bool:
        """False if the node has none of something that the pod needs, or the pod is tied to other nodes."""
        return not self._never[row]

    def has_room_without(self, pods: Collection[Pod], row: int) -> bool:
        """Whether a node would have enough of what is in use on it, were these pods gone."""
        busy = [result for result, refusals in self._busy if any(mask[row] for mask in refusals.values())]
        with self._cluster.trial():
            for pod in pods if busy else ():
                self._cluster.suppose_evicted(pod.uid)
            refusals = (each.stage.rule.filter(each.want, self._cluster, slice(row, row + 1)) for each in busy)
            return not any(mask.any() for each in refusals for mask in each.values())

    def detail(self, row: int) -> str:
        """The figures behind each rule's refusal of a node."""
        refusing = [each for each in self._verdict.filters if each.refused is not None and each.refused[row]]
        if not refusing:
            return f"is held for {some([pod.key for pod in self._verdict.nominated_pods(row)])}"
        return "; ".join(filter(None, [detail_of(result, self._cluster, row) for result in refusing]))

    def _of_rule(self, result: Result) -> Iterator[_Obstacle]:
        rule, refusals = result.stage.rule, dict(result.refusals)
        if isinstance(rule, NodeUnschedulable | TaintToleration):
            return
        assert result.refused is not None
        rows = np.flatnonzero(result.refused)
        if (shortfall := rule.shortfall(result.want, self._cluster, rows)) is not None:
            self._never[rows] |= np.isinf(shortfall)
            self._shortfall[rows] += np.where(np.isinf(shortfall), 0, shortfall)
        for reason in refusals.keys() & _TIED_ELSEWHERE:
            self._never |= refusals[reason]
        if isinstance(rule, NodeResourcesFit):
            yield from self._of_resources(result)
            return
        if isinstance(rule, DynamicResources):
            if rule.IN_USE in refusals:
                self._busy.append((result, {Reason("Insufficient devices"): refusals.pop(rule.IN_USE)}))
            if rule.TOO_FEW in refusals:
                yield _Obstacle(Kind.SIZE, refusals.pop(rule.TOO_FEW), partial(self._fewer_devices, result))
        if refusals:
            kind = Kind.POOL if isinstance(rule, NodePool) else Kind.RULE
            kind = Kind.SELECTOR if isinstance(rule, NodeAffinity) else kind
            yield _Obstacle(kind, _any(refusals), partial(self._by_rule, kind, result, refusals))

    def _of_resources(self, result: Result) -> Iterator[_Obstacle]:
        """Tell the nodes that are too small from those that are only busy."""
        cluster, rows, requests = self._cluster, self._cluster.nodes.rows, self._verdict.pod.requests
        busy = {}
        names = {f"Insufficient {name}": name for name in requests}
        for text in dict.fromkeys([reason.text for reason in result.refusals]):
            short = _any({reason: mask for reason, mask in result.refusals.items() if reason.text == text})
            if name := names.get(text):
                allocatable, kept = cluster.nodes.allocatable(name, rows), self._kept(name, rows)
                most = allocatable - self._staying(name, rows)
                small = short & (most < requests[name])
                self._never |= small & (allocatable == 0)
                yield _Obstacle(Kind.SIZE, small, partial(self._less_of, name))
                # To ask for less is enough only where some is free.
                short = short & (~small | ((cluster.free(name, rows) <= kept * (kept < most)) & (most > 0)))
            busy[Reason(text)] = short
        self._busy.append((result, busy))

    def _kept(self, resource: str, rows: Rows) -> Ints:
        """What is held for the nominees that the pod must leave room for."""
        pod, nominees = self._verdict.pod, self._cluster.nominees
        if not nominees.by_node:
            return nothing_requested(resource, rows)
        return nominees.held_against(pod, passes_hold=nominees.passes_hold(pod))[resource][rows]

    def _of_room(self) -> Iterator[_Obstacle]:
        """Whatever is in use on a node comes free by one change, which is that pods there end."""
        busy = np.zeros(len(self._cluster.nodes), bool)
        for _, refusals in self._busy:
            busy |= _any(refusals)
        yield _Obstacle(Kind.ROOM, busy, self._room)
        if self._cluster.nominees.by_node:
            yield _Obstacle(Kind.HELD, self._held_rows(busy), self._held)

    def _held_rows(self, busy: Mask) -> Mask:
        """The nodes whose nominees are in the way, and would be even if the pods that run there ended."""
        cluster, rows, held = self._cluster, self._cluster.nodes.rows, np.zeros_like(busy)
        for name, needed in amounts(self._verdict.pod).items():
            kept, most = self._kept(name, rows), cluster.nodes.allocatable(name, rows) - self._staying(name, rows)
            left = np.where(busy, most, cluster.free(name, rows)) - kept
            held |= (kept > 0) & (most > 0) & (left < np.where(most < needed, 1, needed))
        refused = {result.stage: result.refused for result in self._verdict.filters}
        for stage, refusals in self._verdict.with_nominees().items():
            if refusals and not isinstance(stage.rule, NodeResourcesFit):
                before = refused[stage]
                held |= _any(refusals) if before is None else _any(refusals) & ~before
        return held

    def _of_node_state(self) -> Iterator[_Obstacle]:
        """A cordon, and a node's being down, each bring taints that go when they do."""
        nodes = self._cluster.nodes
        cordoned = np.zeros(len(nodes), bool)
        for result in self._verdict.filters:
            if isinstance(result.stage.rule, NodeUnschedulable) and result.refused is not None:
                cordoned |= result.refused
            elif isinstance(result.stage.rule, TaintToleration) and result.refused is not None:
                barring = partial(_barring, self._verdict.pod.template.tolerations)
                cordoned |= nodes.taints.map(partial(barring, Kind.CORDON), nodes.rows) > 0
                down = nodes.taints.map(partial(barring, Kind.NOT_READY), nodes.rows) > 0
                yield _Obstacle(Kind.NOT_READY, down, self._bring_back)
                counts = nodes.taints.map(partial(barring, Kind.TAINT), nodes.rows)
                yield _Obstacle(Kind.TAINT, counts, self._tolerate)
        yield _Obstacle(Kind.CORDON, cordoned, self._uncordon)

    def _is_reserved(self, taints: tuple[Taint, ...] | None) -> bool:
        pod = self._verdict.pod
        keys = [each.key for each in taints or () if pod.template.tolerations.barred_by((each,))]
        uses_gpus = pod.device_claims or pod.template.extended_requests
        return any(key in _CONTROL_PLANE or (is_gpu(key) and not uses_gpus) for key in keys)

    def _name(self, row: int) -> str:
        return self._cluster.nodes[row].name

    def _uncordon(self, row: int) -> list[Change]:
        name = self._name(row)
        return [Change(Kind.CORDON, "", "Its nodes are cordoned", f"Uncordon {name}.", (name,))]

    def _bring_back(self, row: int) -> list[Change]:
        name = self._name(row)
        return [
            Change(Kind.NOT_READY, "", "Its nodes are not ready", f"Bring back {name}, which is not ready.", (name,))
        ]

    def _tolerate(self, row: int) -> list[Change]:
        name, tolerations = self._name(row), self._verdict.pod.template.tolerations
        return [
            Change(
                Kind.TAINT, str(taint), f"Untolerated taint {taint}", f"Tolerate the taint {taint} of {name}.", (name,)
            )
            for taint in self._cluster.nodes[row].taints
            if _barring(tolerations, Kind.TAINT, (taint,))
        ]

    def _room(self, row: int) -> list[Change]:
        name, titles, details = self._name(row), [], []
        for result, refusals in self._busy:
            if texts := [reason.text for reason, mask in refusals.items() if mask[row]]:
                titles += texts
                details.append(detail_of(result, self._cluster, row) or "")
        text = f"Free room on {name}, or add a node like it: it {'; '.join(details)}."
        return [Change(Kind.ROOM, "", ", ".join(sorted(titles)), text, (name,))]

    def _held(self, row: int) -> list[Change]:
        name, nominees = self._name(row), self._cluster.nominees
        pods = self._verdict.nominated_pods(row)
        title, holder = "Room is held for other pods", some([pod.key for pod in pods])
        if nominees.hold and any(nominees.held_for(pod.uid) for pod in pods):
            title, holder = f"Nodes are held for {nominees.hold.holder}", nominees.hold.holder
        text = f"Wait, or add a node like {name}: its room is held for {holder}."
        return [Change(Kind.HELD, "", title, text, (name,))]

    def _less_of(self, resource: str, row: int) -> list[Change]:
        name, rows = self._name(row), slice(row, row + 1)
        asked = f"{format_amount(resource, self._verdict.pod.requests[resource])} {resource}"
        if not (has := self._cluster.nodes[row].allocatable.get(resource, 0)):
            text = f"Add a node with {asked}, or ask for none: {name} has none."
            return [Change(Kind.SIZE, resource, f"Its nodes have no {resource}", text, (name,))]
        if self._staying(resource, rows)[0]:
            text = f"Add a node with {asked}: the gang's other members leave {name} too little."
            return [Change(Kind.SIZE, resource, f"Its nodes have too little {resource} for the gang", text, (name,))]
        kept = int(self._kept(resource, rows)[0])
        kept *= kept < has  # Or else it has to wait for the nominees, however little it asks.
        free = int(self._cluster.free(resource, rows)[0]) - kept
        most = free if free > 0 else has - kept
        offer = f"{format_amount(resource, most)} {resource} that {name} has{' free' * (free > 0)}"
        text = f"Add a node with {asked}, or ask for no more than the {offer}."
        return [Change(Kind.SIZE, resource, f"It asks for more {resource} than its nodes have", text, (name,), most)]

    def _fewer_devices(self, result: Result, row: int) -> list[Change]:
        name, detail = self._name(row), detail_of(result, self._cluster, row)
        if self._never[row]:
            title, text = "Its nodes have no matching device", "Add a node with such devices, or change the claim"
        else:
            title, text = "It claims more than its nodes' devices offer", "Claim less, or add a node with more"
        return [Change(Kind.SIZE, "devices", title, f"{text}: {name} {detail}.", (name,))]

    def _by_rule(self, kind: Kind, result: Result, refusals: dict[Reason, Mask], row: int) -> list[Change]:
        name, rule = self._name(row), result.stage.rule.name
        reason = next(reason.text for reason, mask in refusals.items() if mask[row])
        detail = detail_of(result, self._cluster, row)
        title = "Its node selector or affinity does not match" if kind is Kind.SELECTOR else reason
        title = title.replace("node(s)", "Nodes", 1)
        if kind is Kind.POOL:
            return [Change(kind, "", title, f"Bring {name} into the scheduler's node pool: {detail}.", (name,))]
        if rule == _QUEUE_NODES:
            text = f"Raise the queue's quota for nodes like {name}, or let its other work there end."
            return [Change(Kind.QUOTA, rule, "Over quota on the nodes that have room", text, (name,))]
        advice = _ADVICE.get(rule, f"Meet the rule {rule}")
        why = f"{name} {detail}" if detail else reason.replace("node(s)", name, 1)
        return [Change(kind, rule, title, f"{advice}: {why}.", (name,))]


def _any(refusals: dict[Reason, Mask]) -> Mask:
    mask: Mask = np.logical_or.reduce(list(refusals.values()))
    return mask


def _barring(tolerations: Tolerations, kind: Kind, taints: tuple[Taint, ...] | None) -> int:
    """How many of the taints that keep the pod off would go by a change of this kind."""
    return sum(kind_of_taint(each) is kind and tolerations.barred_by((each,)) for each in taints or ())


def kind_of_taint(taint: Taint) -> Kind:
    """The kind of change that answers it."""
    return Kind.CORDON if taint.key == CORDON.key else Kind.NOT_READY if taint.key in NODE_TROUBLES else Kind.TAINT
