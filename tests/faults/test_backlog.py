from random import Random

import pytest

from tests import builders as build
from tests.faults.backlog import add_nodes, violations
from tests.faults.catalogue import strike
from tests.faults.replicas import PATIENT_LEASE, Deployment

# The others wait for a timer. They are in `python -m tests.faults`, and the files beside this one cover their paths.
QUICK = (
    *("cut_watches", "gone_as_event", "gone_as_status", "expired_page", "throttling", "server_errors"),
    *("lost_replies", "rotated_token", "api_server_restart", "sigterm"),
)


def test_a_backlog_comes_through_each_fault(box):
    add_nodes(box.api)
    with Deployment(box, *PATIENT_LEASE, "--kube-api-qps=100") as deployment:
        for name in QUICK:
            print("striking with", name)
            strike(name, box, deployment, Random(name))
        assert deployment.lost_leases == 0


@pytest.mark.parametrize(
    ("app", "nodes", "found"),
    [
        ("plain", ["n1"] * 3, "n1 holds 3 plain pods"),
        ("apart", ["n1"] * 2, "n1 holds 2 apart pods"),
        ("spread", ["n0", "n3", "n3"], "z0 holds 3 spread pods"),
        ("quorum", ["n0", "n3", "n3"], "z0 holds 3 quorum pods"),
    ],
)
def test_the_audit_finds_one_pod_too_many(app, nodes, found):
    pods = [build.pod("p", labels={"app": app}, on=node) for node in nodes]
    assert (violations(pods), violations(pods[1:])) == ([found], [])
