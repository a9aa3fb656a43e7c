from collections import Counter

from tests.walk_throughs.support import followed


def test_the_walk_through_does_what_it_says(tmp_path):
    with followed("database.md", tmp_path) as terminal:
        zones = Counter(pod["spec"]["nodeName"][0] for pod in terminal.pods())
    assert sorted(zones.values()) == [1, 2, 2]
