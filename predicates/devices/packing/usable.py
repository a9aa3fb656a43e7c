"""What a node's free GPU capacity is worth to the common shapes of pod, and how much of that a pod would cost.

The worth, in GPUs, has three parts. The last two are means over the shapes.

- Twice what the shapes could fill, in their best combination on each GPU. The rest is certain to be wasted.
- Plus what a shape can use: the free shares that are large enough, if there are as many as it needs. This is the
  measure of fragmentation gradient descent (Weng et al., "Beware of Fragmentation", USENIX ATC 2023).
- Less what it cannot use after all for want of CPU or memory: all of it if not one such pod fits, and besides that
  whatever such pods could not keep busy, so that a shortage shows before the last pod's worth has gone.

A shape weighs by how common it is, over its size, because small pods are what fills the gaps.
"""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from predicates.devices.packing.layouts import Gpu, Layouts
from predicates.devices.packing.shapes import Mix, Need
from predicates.devices.selection import keep
from predicates.devices.usage import WHOLE
from predicates.rules.node_affinity import acceptable
from predicates.rules.taints import barred
from predicates.snapshot.arrays import Amounts, Ints, Rows, row_array, row_list
from predicates.snapshot.changes import ROW_LOCAL, Change
from predicates.snapshot.cluster import Snapshot

Floats = NDArray[np.float64]
State = tuple[Gpu, ...]  # A node's GPUs that have anything free, in order.

_FILL_WEIGHT = 2
_GRAIN = 100  # Millionths of a GPU, to which combinations of shares are worked out.
_SMALLEST_SIZE = 0.05
_FULLNESS_WEIGHT = 2e-4  # Of equal losses, take the one on the node with less free.
_MAX_STATES = 50_000
_ALL_DEVICES = int(Change.ALL_DEVICES)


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

    def __init__(self, mix: Mix, cluster: Snapshot) -> None:
        self.mix, self._classes_version = mix, cluster.devices.classes.version
        numbers = {need: number for number, need in enumerate(dict.fromkeys([shape.need for shape in mix]))}
        self._needs = list(numbers)
        self.layouts = Layouts({need.selection for need in numbers}, {need.resource for need in numbers} - {""})
        self._need_of_shape = np.array([numbers[shape.need] for shape in mix], np.int64)
        # A shape that asks for none of a resource is never short of it.
        self._cpu = np.array([shape.cpu_millis or 1e-6 for shape in mix])
        self._memory = np.array([shape.memory_bytes or 1e-6 for shape in mix])
        self._counts = np.array([need.request.count for need in numbers], np.float64)
        self._by_model: dict[int, tuple[Ints, int]] = {}
        self._states: list[State] = []
        self._numbers: dict[State, int] = {}
        self._moves: dict[Hashable, dict[int, list[Move]]] = {}
        # By state and need: the GPUs' worth that is usable, and that one pod takes.
        self._usable, self._size = np.zeros((0, len(numbers))), np.zeros((0, len(numbers)))
        self._free, self._fillable = np.zeros(0), np.zeros(0)
        self._by_row, self._counted_at = Amounts(), -1
        self._value = np.zeros(0)

    def is_current(self, cluster: Snapshot) -> bool:
        return self._classes_version == cluster.devices.classes.version and len(self._states) < _MAX_STATES

    def losses(self, ask: Ask, cluster: Snapshot, rows: Rows) -> Floats:
        """For each node, the least that the pod would cost there, in GPUs. Infinite where it does not seem to fit."""
        places, _, losses = self._weigh(ask, cluster, row_array(rows))
        least = np.full(len(row_array(rows)), np.inf)
        np.minimum.at(least, places, losses)
        return least

    def best_move(self, ask: Ask, cluster: Snapshot, row: int) -> Move | None:
        _, moves, losses = self._weigh(ask, cluster, np.array([row]))
        return moves[int(losses.argmin())] if moves else None

    def stranded(self, cluster: Snapshot) -> Floats:
        """By row, the GPUs' worth that is free but of no use to any of the shapes."""
        self._refresh(cluster)
        rows = row_array(cluster.nodes.rows)
        states, stranded = self._by_row["state"][rows], np.zeros(len(rows))
        fits = self._pods(_free(cluster, "cpu", rows), _free(cluster, "memory", rows)) >= 1
        fits &= (self._usable[states].take(self._need_of_shape, axis=1) > 0) & (self._weights(cluster) > 0)
        for row in self._free[states].nonzero()[0].tolist():
            needs, gpus = self._need_of_shape[fits[row]], self._states[states[row]]
            stranded[row] = sum(free for model, free in gpus if not (self._model(model)[0][needs] <= free).any())
        return stranded / WHOLE

    def _weigh(self, ask: Ask, cluster: Snapshot, rows: Ints) -> tuple[Ints, list[Move], Floats]:
        """Every move on these nodes: its node's place among them, the move, and its loss."""
        self._refresh(cluster)
        needs = tuple(filter(self.layouts.has_any, ask.needs))
        cpu, memory = _free(cluster, "cpu", rows) - ask.cpu_millis, _free(cluster, "memory", rows) - ask.memory_bytes
        (roomy,) = (((cpu >= 0) | (not ask.cpu_millis)) & ((memory >= 0) | (not ask.memory_bytes))).nonzero()
        known = self._moves.get(needs) or keep(self._moves, needs, {})
        by_node = [
            known[state] if state in known else known.setdefault(state, self._list_moves(needs, state))
            for state in self._by_row["state"][rows[roomy]].tolist()
        ]
        moves = [move for each in by_node for move in each]
        places, after = roomy.repeat(list(map(len, by_node))), np.array([move.state for move in moves], np.int64)
        left = self._values(cluster, rows[places], after, cpu[places], memory[places])
        return places, moves, self._value[rows[places]] - left + _FULLNESS_WEIGHT * self._free[after]

    def _refresh(self, cluster: Snapshot) -> None:
        if self._counted_at == cluster.versions.now:
            return
        size, wide = len(cluster.nodes), cluster.versions.of(_ALL_DEVICES) > self._counted_at
        stale = cluster.nodes.rows if wide else cluster.versions.rows_since(self._counted_at, ROW_LOCAL, size)
        self._counted_at, rows = cluster.versions.now, row_array(stale)
        self._by_row.make_room(size)
        self._value = self._value if len(self._value) >= size else np.resize(self._value, 2 * size)
        states = np.array([self._number(self.layouts.gpus(cluster, row)) for row in row_list(stale)], np.int64)
        self._by_row["state"][rows] = states
        self._value[rows] = self._values(
            cluster, rows, states, _free(cluster, "cpu", rows), _free(cluster, "memory", rows)
        )

    def _values(self, cluster: Snapshot, rows: Ints, states: Ints, cpu: Ints, memory: Ints) -> Floats:
        """The worth of nodes with these GPUs and this much else free."""
        pods = self._pods(cpu, memory)
        usable = self._usable[states].take(self._need_of_shape, axis=1)
        reached = usable * (pods >= 1)
        busy = np.minimum(reached, pods * self._size[states].take(self._need_of_shape, axis=1))
        weights = cluster.nodes.memo(self, lambda: self._weights(cluster))[rows]
        values: Floats = np.einsum("ij,ij->i", reached + busy - usable, weights)
        return values + _FILL_WEIGHT * self._fillable[states]

    def _pods(self, cpu: Ints, memory: Ints) -> Floats:
        """By node and shape, how many such pods this much CPU and memory would do for."""
        pods: Floats = np.minimum(cpu.clip(1)[:, None] / self._cpu, memory.clip(1)[:, None] / self._memory)
        return pods

    def _weights(self, cluster: Snapshot) -> Floats:
        """By node and shape. A shape counts only on the nodes where it may run."""
        nodes = cluster.nodes
        masks = {
            where: acceptable(where[0], nodes, nodes.rows) & ~barred(where[1], nodes, nodes.rows)
            for where in {shape[3:] for shape in self.mix}
        }
        by_size = [share / max(self.layouts.size(shape.need), _SMALLEST_SIZE) for shape, share in self.mix.items()]
        weights, total = np.zeros((len(nodes), len(self.mix))), sum(by_size)
        for number, (shape, weight) in enumerate(zip(self.mix, by_size, strict=True)):
            weights[masks[shape[3:]], number] = weight / total
        return weights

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
            more = ((0, number + 64), (0, 0))
            self._usable, self._size = np.pad(self._usable, more), np.pad(self._size, more)
            self._free, self._fillable = np.pad(self._free, more[0]), np.pad(self._fillable, more[0])
        if state:
            free = np.array([free for _, free in state])[:, None]
            shares = np.array([self._model(model)[0] for model, _ in state], np.int64)
            fits = shares <= free
            self._usable[number] = (free * fits).sum(axis=0) * (fits.sum(axis=0) >= self._counts) / WHOLE
            self._size[number] = np.where(fits, shares, WHOLE).min(axis=0) * self._counts / WHOLE
            self._free[number] = free.sum() / WHOLE
            sums = [self._model(model)[1] & (2 << left // _GRAIN) - 1 for model, left in state]
            self._fillable[number] = sum(each.bit_length() - 1 for each in sums) * _GRAIN / WHOLE
        return number

    def _model(self, model: int) -> tuple[Ints, int]:
        """Each need's share, which is more than a whole GPU if it cannot use one. Also a bit for each sum of shares."""
        if model not in self._by_model:
            shares, sums = [self.layouts.share(need, model) or 2 * WHOLE for need in self._needs], 1
            for step in {max(share // _GRAIN, 1) for share in shares}:
                while step <= WHOLE // _GRAIN:
                    sums, step = (sums | sums << step) & (2 << WHOLE // _GRAIN) - 1, 2 * step
            self._by_model[model] = np.array(shares, np.int64), sums
        return self._by_model[model]


def _free(cluster: Snapshot, resource: str, rows: Ints) -> Ints:
    return cluster.nodes.allocatable(resource, rows) - cluster.load.requested(resource, rows)
