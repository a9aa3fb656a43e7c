"""That the benchmark counts and checks correctly. How fast anything is does not matter here."""

import time
from xml.etree import ElementTree

import pytest

from benchmarks import clusters
from benchmarks.chart import chart
from benchmarks.observer import Observer, revision_of
from benchmarks.placements import verify
from benchmarks.report import judge, tables
from benchmarks.residents import load_residents
from benchmarks.workloads import WORKLOADS
from scheduler.errors import BerthError
from scheduler.sandbox import Sandbox


@pytest.fixture(scope="module")
def quiet():
    with Sandbox() as box:
        clusters.load_nodes(box.api, clusters.Size(nodes=6, pods=0))
        yield box


def placed(nodes, rules=clusters.no_rules, cpu_millis=100):
    pods = [clusters.pod(f"p{index}", cpu_millis=cpu_millis, **rules({})) for index in range(len(nodes))]
    for pod, node in zip(pods, nodes, strict=True):
        pod["spec"]["nodeName"] = clusters.node_name(node)
    return pods


@pytest.mark.parametrize(
    ("pods", "fault"),
    [
        pytest.param(placed([0, 1, 9]), "2 of 3 pods are on a node", id="unknown node"),
        pytest.param(placed([0, 0, 1], cpu_millis=16001), "node-000000 is overfull", id="overfull"),
        pytest.param(placed([0, 0, 1], lambda _: {"gpus": 5}), "ask for 10 GPUs", id="too many GPUs"),
        pytest.param(placed([0, 0, 1], clusters.anti_affinity), "share a node", id="anti-affinity"),
        pytest.param(placed([0, 3, 1], clusters.spread), r"spread \[0, 1, 2\]", id="spread"),
    ],
)
def test_a_wrong_placement_fails_the_run(quiet, pods, fault):
    with pytest.raises(BerthError, match=fault):
        verify(quiet.api, pods, 3)


def test_the_observer_places_a_write_between_its_neighbours(quiet):
    with Observer(quiet, quiet.spawn(["sleep", "60"]).pid) as observer:
        before = time.monotonic()
        first, second = (quiet.api.create(clusters.pod(name)) for name in "ab")
    moments = [observer.at(revision_of(pod)).seconds for pod in (first, second)]
    assert observer.before_first_write().seconds < moments[0] < moments[1]
    assert before < moments[1] < time.monotonic()


def test_copied_residents_are_distinct_pods_on_every_node(quiet):
    load_residents(quiet, clusters.Size(nodes=6, pods=0))
    quiet.start_api_server()
    pods = quiet.api.list("Pod", clusters.RESIDENTS)
    assert len({pod["metadata"]["uid"] for pod in pods}) == len({pod["metadata"]["name"] for pod in pods}) == 180
    assert sorted(pod["spec"]["nodeName"] for pod in pods) == sorted([*map(clusters.node_name, range(6))] * 30)
    assert all(pod["metadata"]["managedFields"] and pod["status"]["containerStatuses"] for pod in pods)


def results(failures=()):
    def rates(*values):
        return [{"pods_per_second": value} for value in values]

    plain = {"berth": rates(100, 500, 9000), "kube-scheduler": rates(250, 250, 250)}
    runs = {"plain": plain, "gangs": {"berth": rates(450)}, "ceiling": {"ceiling": rates(1000)}}
    unused = {"decisions": {}, "left_out": ["kueue-fit: no folder"]}
    return {"nodes": 3, "pods": 9, "machine": "<2 cores>", "runs": runs, "failures": list(failures)} | unused


def test_targets_are_judged_on_medians():
    verdicts = [judge(results(), "plain", target) for target in WORKLOADS["plain"].targets]
    assert verdicts == ["≥ 2x: met", "≥ 0.8x ceiling: **missed** (0.5x)", "≤ 0.5x: not judged", "≤ 1.5: not judged"]


def test_a_workload_may_be_judged_against_another():
    assert judge(results(), "gangs", WORKLOADS["gangs"].targets[0]) == "≥ 0.8x plain: met (0.9x)"


def test_a_workload_with_a_failed_run_meets_no_target():
    assert judge(results(["plain, berth: dropped"]), "plain", WORKLOADS["plain"].targets[0]) == "≥ 2x: not judged"


def test_a_partial_run_prints_its_own_rows_and_what_was_left_out():
    lines = tables(results()).replace("\N{EN DASH}", "-").splitlines()
    assert lines[2:5] == [
        "| plain replicas | 500 (100-9,000) | 250 (250-250) | 2 | ≥ 2x: met; ≥ 0.8x ceiling: **missed** (0.5x) |",
        "| in gangs of 8 | 450 |  |  | ≥ 0.8x plain: met (0.9x) |",
        "| the ceiling: binding blindly | 1,000 |  |  |  |",
    ]
    assert lines[-1] == "LEFT OUT kueue-fit: no folder"


def test_the_chart_is_valid_and_shows_the_medians():
    texts = set(ElementTree.fromstring(chart(results())).itertext())
    assert {"plain replicas", "500 (2.0x)", "250", "<2 cores>"} <= texts
