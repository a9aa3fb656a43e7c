import pytest

from scheduler.sandbox import Sandbox, stand_in_node
from tests.differential.comparison import PROFILES, compare_seed, differences, pending_pods
from tests.differential.devices import GATES
from tests.differential.dice import manifest
from tests.differential.oracle import KUBERNETES_VERSION, Oracle, Verdict
from tests.differential.stage import staged


@pytest.fixture(scope="module")
def oracle():
    # Not the shared sandbox: its controllers and kubelet would change the cluster.
    with Sandbox(version=KUBERNETES_VERSION, gates=GATES) as box:
        yield Oracle(box)


@pytest.mark.parametrize("seed", range(4))
def test_berth_agrees_with_kube_scheduler(oracle, seed, tmp_path):
    lines = compare_seed(oracle, seed, 100, PROFILES, tmp_path)
    assert not lines, "\n".join([str(tmp_path / "cluster.json"), *lines])


@pytest.mark.parametrize("seed", range(2))
def test_berth_agrees_on_devices(oracle, seed, tmp_path):
    lines = compare_seed(oracle, seed, 100, ["default"], tmp_path, devices=True)
    assert not lines, "\n".join([str(tmp_path / "cluster.json"), *lines])


def test_the_oracle_judges_each_pod_alone(oracle):
    def pod(name, cpu):
        container = {"name": "app", "image": "app", "resources": {"requests": {"cpu": cpu}}}
        return manifest("Pod", name, "default", spec={"schedulerName": "berth", "containers": [container]})

    rivals = [pod(f"rival-{index}", "4") for index in range(30)]
    cluster = [stand_in_node("large", cpu=4), stand_in_node("small", cpu=1), pod("huge", "5"), *rivals]
    with staged(oracle.box.api, cluster) as objects:
        verdicts = oracle.judge(PROFILES["default"], pending_pods(objects))
    assert verdicts.pop("default/huge") == Verdict(message="0/2 nodes are available: 2 Insufficient cpu.")
    assert list(verdicts.values()) == [Verdict(fits={"large"})] * 30


def fitting(**scores):
    return {name: {"fits": True, "scores": {"ImageLocality": score}} for name, score in scores.items()}


@pytest.mark.parametrize(
    ("node", "nodes", "found"),
    [
        pytest.param("a", fitting(a=9, b=1), [], id="agreement"),
        pytest.param("a", fitting(a=9, b=2), ["ImageLocality should score b 1, not 2"], id="score"),
        pytest.param("b", fitting(a=9, b=1), ["the choice should be a, not b"], id="choice"),
        pytest.param("a", fitting(a=9, b=1, c=0), ["c should not fit"], id="fit"),
    ],
)
def test_the_comparison_sees(node, nodes, found):
    expected = Verdict({"a", "b"}, {"a": {"ImageLocality": 9}, "b": {"ImageLocality": 1}})
    assert list(differences(expected, {"node": node, "nodes": nodes})) == found
