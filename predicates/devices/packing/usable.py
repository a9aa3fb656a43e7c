"""What a node's free GPU capacity is worth to the common shapes of pod, and how much of that a pod would cost.

Placing a pod where the worth falls least is fragmentation gradient descent (Weng et al., "Beware of Fragmentation",
USENIX ATC 2023). The worth here has three parts. The last two are means over the shapes.

- What each GPU can expect to have filled, if it may take its pick of the next few pods. This avoids useless remainders.
- What a shape can use: the free shares that are large enough, so far as the node's CPU and memory go. The lesser of the
  two is taken smoothly, so that a shortage shows long before the last pod's worth has gone.
- What whole pods of a shape would take. This keeps nodes whole for large jobs, so here the large shapes weigh most.

The second part alone would spread small pods over idle nodes. That pays only where CPU or memory is short. So while
there is enough of everything, whole GPUs that are free together have a worth of their own, for large jobs to come.
"""

from collections import Counter
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from predicates.devices.packing.layouts import Gpu, Layouts
from predicates.devices.packing.shapes import Mix, Need
from predicates.devices.selection import keep
from predicates.devices.usage import WHOLE
from predicates.rule import Requested
from predicates.rules.node_affinity import acceptable
from predicates.rules.taints import barred
from predicates.snapshot.arrays import Amounts, Ints, Rows, row_array, row_list
from predicates.snapshot.changes import ROW_LOCAL, Change
from predicates.snapshot.cluster import Snapshot
from predicates.snapshot.nodes import NodeTable

Floats = NDArray[np.float64]
State = tuple[Gpu, ...]  # A node's GPUs that have anything free, in order.

_FILL_WEIGHT, _USABLE_WEIGHT, _WHOLE_PODS_WEIGHT = 8.0, 2.0, 0.05  # Found by trial, on many mixes.
_OFFERS = 24  # A shape much rarer than one in this many is not relied on to fill a gap.
_GRAIN = 1000  # Millionths of a GPU, to which combinations of shares are worked out.
_SMALLEST_SIZE = 0.05
_FULLNESS_WEIGHT = 2e-4  # Of equal losses, take the one on the node with less free.
_UNSEEN_JOBS, _UNSEEN_WEIGHT = (2, 4, 8), 0.1  # In GPUs.
_SHORTAGE = 0.05  # The part of the free GPUs that may lack CPU or memory while there still counts as being enough.
_MAX_STATES = 50_000
_FEW_NODES = 16
_ALL_DEVICES, _NODE = int(Change.ALL_DEVICES), int(Change.NODE)


class Move(NamedTuple):
    """One way to put a pod on a node."""

    state: int  # What it leaves.
    taken: tuple[Gpu, ...]  # The GPUs that it uses, as they were before.


class Ask(NamedTuple):
    needs: tuple[Need, ...]
    cpu_millis: int
    memory_bytes: int


class Usable:
    """For one mix of shapes, and one set of device classes. Nodes are reduced to numbered states, which they share."""

    def __init__(self, mix: Mix, cluster: Snapshot, *, spare: bool = False) -> None:
        self.mix, self.spare, self._classes_version = mix, spare, cluster.devices.classes.version
        numbers = {need: number for number, need in enumerate(dict.fromkeys([shape.need for shape in mix]))}
        self._needs = list(numbers)
        self.layouts = Layouts({need.selection for need in numbers}, {need.resource for need in numbers} - {""})
        self._need_of_shape = np.array([numbers[shape.need] for shape in mix], np.int64)
        # A shape that asks for none of a resource is never short of it.
        self._cpu = np.array([shape.cpu_millis or 1e-6 for shape in mix])
        self._memory = np.array([shape.memory_bytes or 1e-6 for shape in mix])
        self._counts = np.array([need.request.count for need in numbers], np.float64)
        self._frequencies = np.array(list(mix.values()))
        self._by_model: dict[int, tuple[Ints, Floats]] = {}
        self._states: list[State] = []
        self._numbers: dict[State, int] = {}
        self._moves: dict[Hashable, dict[int, list[Move]]] = {}
        # By state and need: the GPUs' worth that is usable, what one pod takes, and how many pods it would do for.
        self._by_need = np.zeros((0, 3, len(numbers)))
        self._free, self._worth = np.zeros(0), np.zeros(0)  # By state. The worth is what needs no CPU or memory.
        self._may_run = np.zeros((0, len(mix)), bool)  # By node and shape.
        self._weights = np.zeros((2, len(mix)))
        self._by_row, self._counted_at = Amounts(), -1
        self._value = np.zeros(0)

    def is_current(self, cluster: Snapshot) -> bool:
        return self._classes_version == cluster.devices.classes.version and len(self._states) < _MAX_STATES

    def has_spare(self, waiting: Mapping[Need, int], cluster: Snapshot) -> bool:
        """Whether more GPUs are free than these needs would take, and the shapes have the CPU and memory for them."""
        self._refresh(cluster)
        rows = row_array(cluster.nodes.rows)
        states = self._by_row["state"][rows]
        if self._free[states].sum() <= sum(self.layouts.size(need) * count for need, count in waiting.items()):
            return False
        usable, size, _ = self._by_need[states].take(self._need_of_shape, axis=2).transpose(1, 0, 2)
        busy = self._pods(cluster.free("cpu", rows), cluster.free("memory", rows)) * size
        weights = self._may_run * self._frequencies
        return bool((np.maximum(usable - busy, 0) * weights).sum() <= _SHORTAGE * (usable * weights).sum())

    def losses(self, ask: Ask, cluster: Snapshot, rows: Rows) -> Floats:
        """For each node, the least that the pod would cost there, in GPUs. Infinite where it does not seem to fit."""
        self._refresh(cluster)
        distinct = row_array(rows)
        like: Rows = slice(0, len(distinct))
        if len(distinct) > _FEW_NODES:  # Most nodes of a packed pool are empty or full, and one can stand for its like.
            _, first, like = np.unique(self._by_row["likeness"][rows], return_index=True, return_inverse=True)
            distinct = distinct[first]
        places, _, losses = self._weigh(ask, cluster, distinct)
        least = np.full(len(distinct), np.inf)
        np.minimum.at(least, places, losses)
        return least[like]

    def best_move(self, ask: Ask, cluster: Snapshot, row: int) -> Move | None:
        _, moves, losses = self._weigh(ask, cluster, np.array([row]))
        return moves[int(losses.argmin())] if moves else None

    def stranded(self, cluster: Snapshot, left: Requested) -> Floats:
        """By row, the GPUs' worth that is free but of no use to any of the shapes."""
        self._refresh(cluster)
        rows = row_array(cluster.nodes.rows)
        states, stranded = self._by_row["state"][rows], np.zeros(len(rows))
        fits = self._pods(left("cpu", rows), left("memory", rows)) >= 1
        fits &= self._by_need[states, 0].take(self._need_of_shape, axis=1) > 0
        for row in self._free[states].nonzero()[0].tolist():
            for (model, free), count in Counter(self._states[states[row]]).items():
                shares = self._model(model)[0][self._need_of_shape]
                # GPUs on a node that none of their pods selects are idle, so those shapes stand for the pods to come.
                may_run = self._may_run[row] | ~(self._may_run[row] & (shares <= WHOLE)).any()
                stranded[row] += 0 if (fits[row] & may_run & (shares <= free)).any() else free * count
        return stranded / WHOLE

    def _weigh(self, ask: Ask, cluster: Snapshot, rows: Ints) -> tuple[Ints, list[Move], Floats]:
        """Every move on these nodes: its node's place among them, the move, and its loss."""
        self._refresh(cluster)
        needs = tuple(filter(self.layouts.has_any, ask.needs))
        cpu, memory = cluster.free("cpu", rows) - ask.cpu_millis, cluster.free("memory", rows) - ask.memory_bytes
        has_room = ((cpu >= 0) | (not ask.cpu_millis)) & ((memory >= 0) | (not ask.memory_bytes))
        if any(need.request.count for need in needs):
            has_room &= self._free[self._by_row["state"][rows]] > 0
        (roomy,) = has_room.nonzero()
        known = self._moves.get(needs) or keep(self._moves, needs, {})
        by_node = [
            known[state] if state in known else known.setdefault(state, self._list_moves(needs, state))
            for state in self._by_row["state"][rows[roomy]].tolist()
        ]
        moves = [move for each in by_node for move in each]
        places, after = roomy.repeat(list(map(len, by_node))), np.array([move.state for move in moves], np.int64)
        left = self._values(rows[places], after, cpu[places], memory[places])
        return places, moves, self._value[rows[places]] - left + _FULLNESS_WEIGHT * self._free[after]

    def _refresh(self, cluster: Snapshot) -> None:
        if self._counted_at == cluster.versions.now:
            return
        size, wide = len(cluster.nodes), cluster.versions.of(_ALL_DEVICES) > self._counted_at
        stale = cluster.nodes.rows if wide else cluster.versions.rows_since(self._counted_at, ROW_LOCAL, size)
        nodes_changed = self._counted_at < 0 or cluster.versions.of(_NODE) > self._counted_at
        self._counted_at, rows = cluster.versions.now, row_array(stale)
        self._by_row.make_room(size)
        self._value = self._value if len(self._value) >= size else np.resize(self._value, 2 * size)
        states = np.array([self._number(self.layouts.gpus(cluster, row)) for row in row_list(stale)], np.int64)
        if nodes_changed:
            self._weigh_shapes(cluster.nodes)
        self._by_row["state"][rows] = states
        cpu, memory = cluster.free("cpu", rows), cluster.free("memory", rows)
        self._value[rows] = self._values(rows, states, cpu, memory)
        traits = zip(states.tolist(), cpu.tolist(), memory.tolist(), map(bytes, self._may_run[rows]), strict=True)
        self._by_row["likeness"][rows] = list(map(hash, traits))

    def _values(self, rows: Ints, states: Ints, cpu: Ints, memory: Ints) -> Floats:
        """The worth of nodes with these GPUs and this much else free."""
        usable, size, room = self._by_need[states].take(self._need_of_shape, axis=2).transpose(1, 0, 2)
        pods = self._pods(cpu, memory)
        usable, busy = usable * self._may_run[rows], pods * size
        smooth = usable * busy / np.sqrt(usable * usable + busy * busy + 1e-18)
        whole = np.minimum(np.floor(pods), room) * size * self._may_run[rows]
        # Not a matrix product, whose rounding depends on how many rows there are.
        values: Floats = (smooth * self._weights[0] + whole * self._weights[1]).sum(axis=1)
        return values + self._worth[states]

    def _pods(self, cpu: Ints, memory: Ints) -> Floats:
        """By node and shape, how many such pods this much CPU and memory would do for."""
        pods: Floats = np.minimum(cpu.clip(1)[:, None] / self._cpu, memory.clip(1)[:, None] / self._memory)
        return pods

    def _weigh_shapes(self, nodes: NodeTable) -> None:
        """A shape counts by how common it is, and only on the nodes where it may run."""
        masks = {
            where: acceptable(where[0], nodes, nodes.rows) & ~barred(where[1], nodes, nodes.rows)
            for where in {shape[3:] for shape in self.mix}
        }
        self._may_run = np.zeros((len(nodes), len(self.mix)), bool)
        for number, shape in enumerate(self.mix):
            self._may_run[:, number] = masks[shape[3:]]
        roots = np.sqrt([max(self.layouts.size(shape.need), _SMALLEST_SIZE) for shape in self.mix])
        small, large = self._frequencies / roots, self._frequencies * roots
        self._weights = np.array([_USABLE_WEIGHT * small / small.sum(), _WHOLE_PODS_WEIGHT * large / large.sum()])

    def _list_moves(self, needs: tuple[Need, ...], state: int) -> list[Move]:
        """Try each different GPU for the first need. Any more that the pod takes are the fullest that have room."""
        gpus = self._states[state]
        wanted = [need for need in needs for _ in range(min(need.request.count or 0, len(gpus) + 1))]
        if not wanted:
            return [Move(state, ())]
        moves = []
        for first in dict.fromkeys(gpus):
            left = sorted(gpus, key=lambda gpu: (gpu != first, gpu[1]))
            taken: list[Gpu] = []
            after = []
            for need in wanted:
                shares = ((gpu, self.layouts.share(need, gpu[0])) for gpu in (left if taken else left[:1]))
                if (found := next(((gpu, share) for gpu, share in shares if share and share <= gpu[1]), None)) is None:
                    break
                left.remove(found[0])
                taken.append(found[0])
                after.append((found[0][0], found[0][1] - found[1]))
            else:
                moves.append(Move(self._number(left + after), tuple(taken)))
        return moves

    def _number(self, gpus: list[Gpu]) -> int:
        state = tuple(sorted([gpu for gpu in gpus if gpu[1]]))
        number = self._numbers.setdefault(state, len(self._states))
        if number < len(self._states):
            return number
        self._states.append(state)
        if number == len(self._free):
            self._by_need = np.pad(self._by_need, ((0, number + 64), (0, 0), (0, 0)))
            self._free, self._worth = np.pad(self._free, (0, number + 64)), np.pad(self._worth, (0, number + 64))
        if state:
            free = np.array([free for _, free in state])[:, None]
            shares = np.array([self._model(model)[0] for model, _ in state], np.int64)
            fits = shares <= free
            enough = fits.sum(axis=0) >= self._counts
            self._by_need[number] = (
                (free * fits).sum(axis=0) * enough / WHOLE,
                np.where(fits, shares, WHOLE).min(axis=0) * self._counts / WHOLE,
                (free // shares).sum(axis=0) // self._counts * enough,
            )
            self._free[number] = free.sum() / WHOLE
            self._worth[number] = _FILL_WEIGHT * sum(self._model(model)[1][left // _GRAIN] for model, left in state)
            if self.spare:
                whole = int((free == WHOLE).sum())
                self._worth[number] += _UNSEEN_WEIGHT * sum(whole - whole % size for size in _UNSEEN_JOBS)
        return number

    def _model(self, model: int) -> tuple[Ints, Floats]:
        """Each need's share, which is more than a whole GPU if it cannot use one, and what such a GPU can expect."""
        if model not in self._by_model:
            shares = np.array([self.layouts.share(need, model) or 2 * WHOLE for need in self._needs], np.int64)
            suited = shares[self._need_of_shape] <= WHOLE
            self._by_model[model] = (
                shares,
                expected_fill(shares[self._need_of_shape][suited], self._frequencies[suited]),
            )
        return self._by_model[model]


def expected_fill(shares: Ints, frequencies: Floats, offers: int = _OFFERS) -> Floats:
    """By grains free, the GPUs' worth that is filled on average, if each share that is offered may be taken or left."""
    steps, which = np.unique(np.maximum(shares // _GRAIN, 1), return_inverse=True)
    chances = np.bincount(which, frequencies / frequencies.sum())[:, None]
    fill = np.zeros(WHOLE // _GRAIN + 1)
    left = np.arange(len(fill)) - steps[:, None]
    for _ in range(offers):
        taken = np.where(left >= 0, fill[left] + steps[:, None] * _GRAIN / WHOLE, 0)
        fill = (chances * np.maximum(fill, taken)).sum(axis=0)
    return fill
