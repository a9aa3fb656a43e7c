"""A user's rule that computes for 25 ms about each node, for the pods that ask for it."""

import time

from predicates import Node, Pod, node_filter


def wanted(pod: Pod) -> str | None:
    return pod.annotations.get("example.com/slow")


@node_filter(want=wanted, reason="node(s) failed the slow check")
def Slow(want: str, node: Node) -> bool:
    until = time.perf_counter() + 0.025
    while time.perf_counter() < until:
        pass
    return True
