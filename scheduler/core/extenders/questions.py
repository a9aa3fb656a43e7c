"""What the engine asks of extenders, and what comes back. Every question gets exactly one answer."""

from collections.abc import Mapping

from attrs import frozen

from predicates.model.pods import Pod
from predicates.rule import Reason
from scheduler.core.extenders.settings import ExtenderSettings


@frozen
class Victims:
    pods: tuple[Pod, ...]
    budgets_violated: int


@frozen(eq=False)
class AskNodes:
    """Filter each offer in turn until some node passes, then prioritize those. The last offer has every node."""

    pod: Pod
    extenders: tuple[ExtenderSettings, ...]
    offers: tuple[tuple[str, ...], ...]


@frozen(eq=False)
class AskVictims:
    pod: Pod
    extenders: tuple[ExtenderSettings, ...]
    victims: Mapping[str, Victims]  # By node.
    residents: Mapping[str, Mapping[str, Pod]]  # The pods on those nodes by UID, any of which an extender may name.


Ask = AskNodes | AskVictims


@frozen
class Nodes:
    passed: Mapping[str, int]  # Each with the sum of its weighted scores.
    refused: Mapping[str, Reason]  # A node that was dropped without a reason is in neither.


@frozen
class Answer:
    """The result is Nodes for AskNodes, victims by node for AskVictims, or the text of an error.

    It is None if the pod turned out to be bound or gone, so that nobody was asked.
    """

    ask: Ask
    result: Nodes | Mapping[str, Victims] | str | None
