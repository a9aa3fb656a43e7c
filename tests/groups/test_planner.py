from random import Random

import pytest

from predicates.planner import Plan, Preference, plan

EVEN = {"*": Preference(weight=1)}


@pytest.mark.parametrize(
    ("total", "preferences", "options", "expected"),
    [
        pytest.param(8, {"a": Preference(weight=3), **EVEN}, {}, Plan({"a": 6, "b": 2}, {}), id="weights"),
        pytest.param(8, {"a": Preference(weight=1)}, {}, Plan({"a": 8, "b": 0}, {}), id="no entry gets none"),
        pytest.param(8, {"a": Preference(4, None, 1), **EVEN}, {}, Plan({"a": 6, "b": 2}, {}), id="minimum first"),
        pytest.param(8, {"a": Preference(0, 1, 9), **EVEN}, {}, Plan({"a": 1, "b": 7}, {}), id="maximum"),
        pytest.param(8, {"*": Preference(1)}, {}, Plan({"a": 1, "b": 1}, {}), id="no weight gets only its minimum"),
        pytest.param(8, EVEN, {"current": {"a": 7}}, Plan({"a": 7, "b": 1}, {}), id="replicas stay"),
        pytest.param(8, EVEN, {"current": {"a": 7}, "rebalance": True}, Plan({"a": 4, "b": 4}, {}), id="rebalance"),
        pytest.param(8, EVEN, {"capacity": {"a": 1}}, Plan({"a": 1, "b": 7}, {}), id="capacity"),
        pytest.param(
            8, EVEN, {"capacity": {"a": 1}, "rebalance": True}, Plan({"a": 1, "b": 7}, {"a": 3}), id="overflow"
        ),
    ],
)
def test_plans(total, preferences, options, expected):
    assert plan(total, preferences, ["a", "b"], **options) == expected


def test_workloads_differ_in_who_gets_the_odd_replica():
    plans = [plan(1, EVEN, ["east", "west"], tie_key=f"default/{name}") for name in ("web", "api", "db", "cache")]
    assert {each.replicas["east"] for each in plans} == {0, 1}


def random_preference(random):
    minimum = random.choice([0, 0, random.randint(1, 8)])
    return Preference(minimum, random.choice([None, minimum + random.randint(0, 20)]), random.choice([0, 1, 1, 2, 7]))


@pytest.mark.parametrize("seed", range(5))
def test_invariants(seed):
    random = Random(seed)
    for _ in range(400):
        targets = list("abcde"[: random.randint(0, 5)])
        preferences = {name: random_preference(random) for name in "abcde*" if random.random() < 0.7}
        current, capacity = ({name: random.randint(0, 20) for name in targets if random.random() < 0.5} for _ in "12")
        total, rebalance = random.choice([random.randint(0, 60), 2**31 - 1]), random.random() < 0.5
        options = {"capacity": capacity, "rebalance": rebalance}
        result = plan(total, preferences, targets, current=current, **options)
        replicas = result.replicas

        wishes = {name: preferences.get(name, preferences.get("*", Preference(0, 0))) for name in targets}
        ceilings = {
            name: min(total if wish.maximum is None else wish.maximum, capacity.get(name, total))
            for name, wish in wishes.items()
        }
        floors = {name: min(wish.minimum, ceilings[name]) for name, wish in wishes.items()}
        kept = {name: max(floors[name], min(current.get(name, 0), ceilings[name])) for name in targets}
        unplaced = total - sum(replicas.values())

        assert list(replicas) == targets
        assert unplaced >= 0
        assert all(0 <= replicas[name] <= ceilings[name] for name in targets)
        assert not unplaced or all(replicas[name] == ceilings[name] for name in targets if wishes[name].weight)
        assert sum(floors.values()) > total or all(replicas[name] >= floors[name] for name in targets)
        assert all(count > 0 and replicas[name] == capacity[name] for name, count in result.overflow.items())
        assert plan(total, preferences, targets[::-1], current=current, **options) == result
        assert plan(total, preferences, targets, current=replicas, **options).replicas == replicas
        if not rebalance:
            assert sum(kept.values()) > total or all(replicas[name] >= kept[name] for name in targets)
            assert all(count <= unplaced for count in result.overflow.values())


def test_a_multiple_of_the_weights_is_split_exactly():
    random = Random(0)
    for _ in range(200):
        weights, times = {name: random.randint(1, 9) for name in "abcd"}, random.randint(0, 50)
        preferences = {name: Preference(weight=weight) for name, weight in weights.items()}
        replicas = plan(times * sum(weights.values()), preferences, weights).replicas
        assert replicas == {name: times * weight for name, weight in weights.items()}
