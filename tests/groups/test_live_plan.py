import json

import pytest

from scheduler.sandbox import Sandbox, wait_until
from scheduler.sandbox.fleet import write_kubeconfig
from tests.builders import node, pod, workload
from tests.groups.support import preference
from tests.live import Service, berth, grant, placements


@pytest.fixture(scope="module")
def second_sandbox():
    with Sandbox(controllers=True) as sandbox:
        yield sandbox


@pytest.fixture
def other(second_sandbox):
    second_sandbox.reset()
    return second_sandbox


@pytest.fixture
def plan(tmp_path):
    def plan(document, *flags, tokens=None, **boxes):
        write_kubeconfig(tmp_path / "config", boxes, tokens)
        flags = [*flags, "--kubeconfig", tmp_path / "config", *(f"--context={name}" for name in boxes)]
        return berth("plan", "-f", "-", "-o", "json", *flags, input=json.dumps(document))

    return plan


def replicas(*boxes):
    return [box.api.get("Deployment", "web")["spec"]["replicas"] for box in boxes]


def test_apply_across_two_clusters_one_nearly_full_leaves_every_replica_bound(box, other, plan):
    box.api.create_all([node("n1", cpu=8), pod("tenant", on="n1", cpu=6), workload("Deployment", "web", 6, cpu=1)])
    other.api.create_all([node("n1", cpu=16), workload("Deployment", "web", 0, cpu=1)])
    Service(box)
    Service(other)
    wait_until(lambda: len(placements(box, labels="app=web")) == 2, "the full cluster to take what it can")
    wish = preference(12, {"*": {"weight": 1}}, rebalance=True)
    expected = {"plan": {"full": 2, "roomy": 10}, "overflow": {"full": 4}}

    assert json.loads(plan(wish, full=box, roomy=other).stdout) == expected
    assert replicas(box, other) == [6, 0]

    done = plan(wish, "--apply", full=box, roomy=other)
    assert (done.returncode, json.loads(done.stdout)) == (0, expected)
    assert done.stderr.index("Scaled roomy from 0 to 10") < done.stderr.index("Scaled full from 6 to 2")
    assert replicas(box, other) == [2, 10]

    def bound(sandbox):
        return ["nodeName" in each["spec"] for each in sandbox.api.list("Pod", labels="app=web")]

    wait_until(lambda: (bound(box), bound(other)) == ([True] * 2, [True] * 10), "every replica to be bound")


def test_a_cluster_that_fails_is_named_and_nothing_changes(box, other, plan):
    def refusal(status=1, **options):
        done = plan(preference(4, {"*": {"weight": 1}}), "--apply", good=box, **options)
        assert (done.returncode, replicas(box)) == (status, [0])
        return done.stderr

    box.api.create_all([node("n1"), workload("Deployment", "web", 0)])
    assert f"context bad: there is no Deployment {other.namespace}/web; nothing was changed" in refusal(bad=other)
    assert "contexts good and twin lead to the same Deployment" in refusal(2, twin=box)

    reader = grant(other, "reader", [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["list"]}])
    other.api.create_all([node("n1"), workload("Deployment", "web", 0)])
    message = refusal(bad=other, tokens={"bad": reader})
    assert 'context bad: deployments.apps "web" is forbidden' in message

    other.kill_api_server()
    assert f"context bad: GET {other.url}" in refusal(bad=other)
