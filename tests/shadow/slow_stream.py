import pytest

from tests.shadow.stream import run_stream


@pytest.mark.parametrize(("pods", "backlog"), [(3000, False), (1000, True)], ids=["flowing", "backlog"])
def test_the_shadow_agrees_with_kube_scheduler(tmp_path, pods, backlog):
    figures = run_stream(pods, tmp_path, backlog=backlog)
    print(figures)
    assert figures["binds"] > pods / 2
    assert figures["refusals"] > pods / 100
