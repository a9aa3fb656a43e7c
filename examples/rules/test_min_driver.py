from min_driver import MinDriver

from predicates.testing import fits, make_node, make_pod

NODES = [
    make_node("old", labels={"example.com/driver": "535.54.3"}),
    make_node("new", labels={"example.com/driver": "535.161.8"}),
    make_node("no-gpu"),
]


def test_versions_compare_as_numbers():
    pod = make_pod(annotations={"example.com/min-driver": "535.104"})
    assert fits(MinDriver, pod, NODES) == ["new"]


def test_other_pods_are_left_alone():
    assert fits(MinDriver, make_pod(), NODES) == ["old", "new", "no-gpu"]
