import pytest
from headroom import Headroom

from predicates.testing import fits, make_node, make_pod, refusals, scores

NODES = [make_node(name, allocatable={"cpu": 10}) for name in ("empty", "busy", "full")]
RUNNING = [make_pod(on="busy", requests={"cpu": 6}), make_pod(on="full", requests={"cpu": 7})]
POD = make_pod(requests={"cpu": 2})


def test_an_ordinary_pod_stays_out_of_the_headroom():
    assert refusals(Headroom, POD, NODES, running=RUNNING) == {"full": ["node(s) had only their headroom left"]}


def test_an_urgent_pod_may_use_it():
    urgent = make_pod(requests={"cpu": 2}, priority=1000)
    assert fits(Headroom, urgent, NODES, running=RUNNING) == ["empty", "busy", "full"]


def test_the_tightest_fit_wins():
    assert scores(Headroom, POD, NODES, running=RUNNING) == {"empty": 25, "busy": 100}


def test_the_share_is_an_argument():
    assert fits(Headroom, POD, NODES, running=RUNNING, args={"percent": 50}) == ["empty"]
    with pytest.raises(ValueError, match="percent is 100"):
        fits(Headroom, POD, NODES, args={"percent": 100})
