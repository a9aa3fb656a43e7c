"""No order of arrivals, failed binds and preemptions puts a domain over its cap or takes a quorum's majority."""

from collections import Counter
from random import Random

import pytest

from tests.builders import pod, replica
from tests.offline import Offline
from tests.quorum.support import COPIES, QUORUM, database, zones

READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}


@pytest.mark.parametrize("seed", range(40))
def test_caps_hold(seed):
    dice = Random(seed)
    sizes = {"q": dice.randint(3, 7), "r": dice.randint(3, 5), "c": dice.randint(3, 7)}
    caps = {name: -(-size // 3) if name == "c" else max(1, (size - 1) // 2) for name, size in sizes.items()}
    owners = {
        name: database(size, name, annotations=COPIES if name == "c" else QUORUM, cpu=1, priority=dice.randrange(4))
        for name, size in sizes.items()
    }
    world = Offline(*zones("wxyz"[: dice.randint(2, 4)], dice.randint(1, 2), cpu=3), *owners.values(), seed=seed)
    present, assumed, bound, leaving, placements = set(), {}, {}, set(), 0

    def ready(group):
        return sum(name[0] == group and name not in leaving for name in bound)

    def delete(name):
        world.delete(name)
        present.remove(name)
        leaving.discard(name)
        assumed.pop(name, None)
        bound.pop(name, None)

    for step in range(200):
        event, group = dice.random(), dice.choice("qrc")
        if event < 0.35:
            if (name := f"{group}-{dice.randrange(sizes[group])}") not in present:
                world.apply(replica(owners[group], name[2:]))
                present.add(name)
        elif event < 0.45:
            world.apply(pod(f"other-{step}", cpu=dice.randint(1, 3), priority=dice.randrange(-2, 5)))
            present.add(f"other-{step}")
        elif event < 0.7 and assumed:
            name = dice.choice(sorted(assumed))
            world.confirm(name, status=READY)
            bound[name] = assumed.pop(name)
        elif event < 0.78 and assumed:
            world.forget(name := dice.choice(sorted(assumed)))
            del assumed[name]
            leaving.discard(name)
        elif event < 0.92 and leaving:
            delete(dice.choice(sorted(leaving)))
        elif event >= 0.92 and present:
            delete(dice.choice(sorted(present)))
        if dice.random() < 0.4:
            continue

        before = {group: ready(group) for group in "qr"}
        world.evicted.clear()
        for name, node_name in world.run(after=dice.choice([0, 1, 15])).items():
            assumed[name] = node_name
            if name[0] in caps:
                held = Counter(place[0] for peer, place in (assumed | bound).items() if peer[0] == name[0])
                assert held[node_name[0]] <= (1 if name[0] == "c" and len(held) < 3 else caps[name[0]])
                placements += 1
        leaving.update(world.evicted)
        for group, count in before.items():
            assert ready(group) >= min(count, sizes[group] // 2 + 1)
    assert placements >= 3
