"""The simple form of a rule: a plain function of a want and one node."""

from collections.abc import Callable, Hashable
from numbers import Real
from typing import Any, TypeVar

import numpy as np

from predicates.model.nodes import Node
from predicates.model.pods import Pod
from predicates.rule import MAX_SCORE, Reason, Refusals, Rule
from predicates.snapshot.arrays import Ints, Rows, row_list
from predicates.snapshot.cluster import Snapshot

W = TypeVar("W", bound=Hashable)
Want = Callable[[Pod], W | Reason | None]


class EachNode:
    """The `filter` or `score` of a simple rule. The scheduler calls `answer` itself, for one node at a time."""

    def __init__(self, answer: Callable[[Any, Node], int], refusal: Reason | None = None) -> None:
        self.answer = answer  # Whether the node is refused, or its score.
        self.refusal = refusal

    def __call__(self, want: object, cluster: Snapshot, rows: Rows) -> Refusals | Ints:
        answers = np.array([self.answer(want, cluster.nodes[row]) for row in row_list(rows)], np.int64)
        return {self.refusal: answers.astype(bool)} if self.refusal else answers


def node_filter(*, want: Want[W], reason: str) -> Callable[[Callable[[W, Node], bool]], type[Rule[W]]]:
    """Make a rule, named after the function, that keeps pods off the nodes for which it returns False.

    `want` picks from the pod the hashable value that the function needs, or None to leave the pod alone.
    """
    refusal = Reason(reason)

    def decorate(fits: Callable[[W, Node], bool]) -> type[Rule[W]]:
        def refuses(wanted: W, node: Node) -> bool:
            answer: object = fits(wanted, node)
            # By truth alone, a forgotten `return` would refuse every node, and a returned reason would accept it.
            if not isinstance(answer, bool | np.bool_):
                raise TypeError(f"it returned {answer!r:.80} for node {node.name}, not True or False")
            return not answer

        return _rule(fits, want, filter=EachNode(refuses, refusal))

    return decorate


def node_score(*, want: Want[W]) -> Callable[[Callable[[W, Node], float]], type[Rule[W]]]:
    """Make a rule, named after the function, that prefers the nodes for which it returns more, from 0 to 100."""

    def decorate(rate: Callable[[W, Node], float]) -> type[Rule[W]]:
        def checked(wanted: W, node: Node) -> int:
            answer: object = rate(wanted, node)
            if not isinstance(answer, Real) or not 0 <= float(answer) <= MAX_SCORE:
                raise ValueError(f"it returned {answer!r:.80} for node {node.name}, not a number from 0 to {MAX_SCORE}")
            return int(float(answer))

        return _rule(rate, want, score=EachNode(checked))

    return decorate


def _rule(function: Callable[..., object], want: Want[W], **methods: Any) -> type[Rule[W]]:
    def extract(self: Rule[W], pod: Pod, cluster: Snapshot) -> W | Reason | None:
        return want(pod)

    members = {"__module__": function.__module__, "__doc__": function.__doc__, "want": extract, **methods}
    return type(function.__name__, (Rule,), members)
