from tests.walk_throughs.support import followed


def test_the_walk_through_does_what_it_says(tmp_path):
    with followed("clusters.md", tmp_path) as terminal:
        events = terminal.run("kubectl --context east get events --field-selector reason=Scaled")
    assert "Scaled from 6 to 8" in events
    assert "Scaled from 8 to 6" in events
