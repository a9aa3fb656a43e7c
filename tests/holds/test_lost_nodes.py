"""A preemptor whose node can no longer take it plans again, without waiting for its victims to go."""

import pytest

from tests.builders import HOSTNAME, node, pod
from tests.groups.support import members
from tests.offline import Offline

UNITS = {"pod": lambda: [pod("a-0", cpu=4, priority=5)], "gang": lambda: members("a", 1, cpu=4, priority=5)}


def preempting(unit):
    victims = [pod("least", cpu=3, on="n1"), pod("lesser", cpu=3, on="n2", priority=1)]
    world = Offline(node("n1"), node("n2"), *victims, *UNITS[unit]())
    world.run()
    assert (world.nominations(), world.evicted) == ({"a-0": "n1"}, ["least"])
    return world


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize(
    "loss",
    [
        lambda world: world.delete("n1", "Node"),
        lambda world: world.apply(node("n1", cordoned=True)),
        lambda world: world.apply(node("n1", cpu=3)),
        lambda world: world.apply(pod("foreign", cpu=1, on="n1", priority=9)),
        lambda world: world.apply(pod("above", cpu=1, priority=9, nodeSelector={HOSTNAME: "n1"})),
    ],
    ids=["deleted", "cordoned", "shrunk", "foreign pod", "outranked"],
)
def test_it_moves_to_another_node_at_once(unit, loss):
    world = preempting(unit)
    loss(world)
    world.run()
    assert (world.nominations(), world.evicted) == ({"a-0": "n2"}, ["least", "lesser"])


@pytest.mark.parametrize("unit", UNITS)
def test_a_harmless_change_evicts_nobody_more(unit):
    world = preempting(unit)
    world.apply(node("n1", labels={"new": "label"}), pod("tiny", on="n1", priority=9))
    world.run(after=1)
    assert (world.nominations(), world.evicted) == ({"a-0": "n1"}, ["least"])
