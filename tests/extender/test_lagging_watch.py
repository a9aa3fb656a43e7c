"""However far the watch is behind kube-scheduler, no domain goes over its cap."""

from collections import Counter, deque
from functools import partial
from random import Random

import pytest

from tests.builders import replica
from tests.extender.support import OfflineExtender
from tests.quorum.support import database, zones


@pytest.mark.parametrize("seed", range(20))
def test_caps_hold(seed):
    dice = Random(seed)
    size, nodes = dice.randint(3, 7), zones("abcd"[: dice.randint(2, 4)], 2)
    db, names = database(size), [each["metadata"]["name"] for each in nodes]
    world, watch = OfflineExtender(*nodes, db, seed=seed), deque()
    pods, bound, binds = {}, {}, 0

    for _ in range(300):
        ordinal, event = dice.randrange(size), dice.random()
        if event < 0.4:
            if watch:
                watch.popleft()()
        elif ordinal not in pods:
            pods[ordinal] = replica(db, ordinal)
            watch.append(partial(world.apply, pods[ordinal]))
        elif event < 0.5:
            bound.pop(ordinal, None)
            watch.append(partial(world.delete, pods.pop(ordinal)["metadata"]["name"]))
        elif ordinal not in bound:
            member = pods[ordinal]
            passed = world.passes(member, dice.sample(names, dice.randint(1, len(names))))
            if passed and dice.random() < 0.7:  # Or else the bind fails, and nobody says so.
                bound[ordinal] = dice.choice(passed)
                watch.append(partial(world.apply, member | {"spec": member["spec"] | {"nodeName": bound[ordinal]}}))
                binds += 1
                assert max(Counter(name[0] for name in bound.values()).values()) <= max(1, (size - 1) // 2)
    assert binds > 3

    while watch:
        watch.popleft()()
    world.wait(3600)
    assert sorted(pod.node_name for pod in world.engine.cluster.placed.values()) == sorted(bound.values())
    assert len(world.queue.entries) == len(pods) - len(bound)
