"""Two pods cannot have the same host port on one node."""

from collections.abc import Hashable

import numpy as np
from attrs import evolve

from predicates.model.pods import ANY_ADDRESS, HostPort, Pod
from predicates.rule import Reason, Refusals, Requested, Rule, Sees
from predicates.snapshot.arrays import Ints, Rows, row_count
from predicates.snapshot.changes import Change
from predicates.snapshot.cluster import Snapshot

Ports = tuple[HostPort, ...]


def _rivals(port: HostPort) -> list[Hashable]:
    """The wildcard address overlaps every other, whichever of the two came first."""
    return [(port.protocol, port.number)] if port.address == ANY_ADDRESS else [port, evolve(port, address=ANY_ADDRESS)]


class NodePorts(Rule[Ports]):
    reads = Change.NODE_PODS
    sees = Sees.TEMPLATE
    arrivals_may_help = False
    REFUSAL = Reason("node(s) didn't have free ports for the requested pod ports", preemption_may_help=True)

    def want(self, pod: Pod, cluster: Snapshot) -> Ports | None:
        return pod.template.ports or None

    def filter(self, want: Ports, cluster: Snapshot, rows: Rows) -> Refusals:
        return {self.REFUSAL: cluster.load.holding([rival for port in want for rival in _rivals(port)], rows)}

    def copies(self, want: Ports, cluster: Snapshot, rows: Rows, requested: Requested) -> Ints:
        return np.ones(row_count(rows), np.int64)

    def nominees_in_play(self, want: Ports, cluster: Snapshot) -> list[Pod]:
        return [pod for pod in cluster.nominees if pod.template.ports]

    def detail(self, want: Ports, cluster: Snapshot, row: int) -> str | None:
        for pod in cluster.load.pods_on(row):
            for held in pod.template.ports:
                if any(held in _rivals(port) or (held.protocol, held.number) in _rivals(port) for port in want):
                    return f"has {pod.key} on port {held.number}/{held.protocol}"
        return None
