"""What a release left in a cluster or in a user's files is still read.

The files in `stored/` and the names below are spelt out as each release had them. Add to them, and never edit them.
"""

import asyncio
import base64
import gzip
import json
from collections import Counter
from pathlib import Path

import msgspec
import pytest
import yaml

from scheduler.fleet.federation.home import Home
from tests.builders import node, obj, pod
from tests.kube.support import client_for
from tests.live import Service, berth, wait_bound

STORED = Path(__file__).parent / "stored"
ZONE = "topology.kubernetes.io/zone"


def stored_lease(release):
    lease = yaml.safe_load((STORED / f"lease-{release}.yaml").read_text())
    lease["spec"]["leaseDurationSeconds"] = 600  # Nobody renews it here.
    return lease


@pytest.fixture
def answer(tmp_path):
    """Run a command on some objects, and return its JSON."""

    def run(command, objects, *flags):
        (tmp_path / "objects.json").write_text(json.dumps(objects))
        done = berth(command, "-f", tmp_path / "objects.json", "-o=json", *flags)
        assert (done.returncode, "berth/" in done.stderr) == (0, False), done.stderr  # No name is warned of.
        return json.loads(done.stdout)

    return run


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_a_replica_stands_by_behind_an_old_leader_and_then_takes_over(box, release):
    box.api.create_all([stored_lease(release), node("n1"), pod("p", annotations={"berth/term": "old_1/1"})])
    Service(box).wait_for_log("Standing by: old_1 leads")
    box.api.patch("Lease", "berth", {"spec": {"holderIdentity": ""}})
    assert wait_bound(box, "p") == "n1"


def test_the_marks_of_a_lease_of_0_2_0(box):
    box.api.create_all([stored_lease("0.2.0"), node("x", labels={"pool": "x"}), node("y"), pod("p")])
    (entry,) = json.loads(berth("explain", "p", "-o=json", "--kubeconfig", box.kubeconfig).stdout)["pods"]
    assert (entry["leader"], entry["node"], entry["nodes"]["y"]["fits"]) == (f"{box.namespace}/berth", "x", False)
    rival = Service(box, "--leader-elect-resource-name=other")
    assert rival.wait_for_log("the holder of the Lease (.*) serves schedulerName berth")[1] == entry["leader"]


QUORUM = {"berth/ha-policy": "quorum", "berth/ha-topology-key": ZONE, "berth/replicas": "4"}
SPLIT = json.dumps({"topologyKey": ZONE, "pools": {"a": {"minReplicas": 1, "weight": 0}, "b": {"weight": 1}}})


@pytest.mark.parametrize(
    ("annotations", "counts"),
    [
        pytest.param(QUORUM, [1, 1], id="0.1.0 quorum"),
        pytest.param(QUORUM | {"berth/ha-enforcement": "preferred"}, [2, 2], id="0.1.0 preferred quorum"),
        pytest.param({"berth/split": SPLIT, "berth/replicas": "4"}, [1, 3], id="0.1.0 split"),
        pytest.param({"berth/gang-size": "5"}, [], id="0.1.0 gang"),
        pytest.param({"berth/gang-size": "4", "berth/topology-required": ZONE}, [4], id="0.2.0 required topology"),
        pytest.param(
            {"berth/gang-size": "4", "berth/topology-preferred": ZONE, "berth/gang-disruption": "single"},
            [4],
            id="0.2.0 preferred topology",
        ),
    ],
)
def test_the_labels_and_annotations_of_pods(answer, annotations, counts):
    labels = {"scheduling.x-k8s.io/pod-group": "g"} if "berth/gang-size" in annotations else {"berth/group": "g"}
    pods = [pod(f"p{index}", cpu=1, labels=labels, annotations=annotations) for index in range(4)]
    placed = answer("simulate", [node("a", zone="a"), node("b", zone="b"), *pods])["placed"]
    assert sorted(Counter(placed.values()).values()) == counts


def test_the_mark_of_a_hold_of_0_2_0(answer):
    message = "0/1 nodes are available: 1 Insufficient cpu. Berth holds the nominated node for it as that empties."
    refusal = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
    held = pod("held", cpu=4, status={"nominatedNodeName": "n1", "conditions": [refusal]})
    (entry,) = answer("explain", [node("n1"), pod("running", cpu=1, on="n1"), held])["pods"]
    assert entry["hold"].startswith("Held for pod default/held: n1.")


def test_the_annotations_of_a_quota_of_0_2_0(answer):
    annotations = {"berth/weight": "2.5", "berth/min-runtime": "10m"}
    quota = obj("scheduling.x-k8s.io/v1alpha1", "ElasticQuota", "q", annotations=annotations, spec={"min": {"cpu": 1}})
    (queue,) = answer("queues", [node("n1"), quota])["queues"]
    assert (queue["weight"], queue["minRuntimeSeconds"], queue["problem"]) == (2.5, 600, None)


def test_the_configuration_and_rules_of_0_1_0(answer):
    rules, driver = STORED / "rules-0.1.0", "example.com/driver"
    nodes = [
        node("old", labels={driver: "1"}),
        node("small", cpu=2, labels={driver: "2"}),
        node("good", labels={driver: "2"}),
    ]
    wanting = pod("p", cpu="1600m", annotations={"example.com/min-driver": "2"})
    (entry,) = answer("explain", [*nodes, wanting], "--config", rules / "profile.yaml", "--plugins-dir", rules)["pods"]
    assert [name for name, each in entry["nodes"].items() if each["fits"]] == ["good"]


async def test_the_state_of_a_federation_of_0_2_0(box):
    text = (STORED / "federation-0.2.0.json").read_bytes()
    packed = base64.b64encode(gzip.compress(text)).decode()
    box.api.create(obj("v1", "ConfigMap", "berth-federate", binaryData={"state.json.gz": packed}))
    async with client_for(box.kubeconfig) as client, asyncio.timeout(10):  # It waits for as long as it cannot read it.
        memory = await Home(client, box.namespace, "berth-federate").load()
    expected = json.loads(text)
    for share in expected["workloads"]["Deployment/default/web"]["shares"].values():
        share |= {"above": 0, "extra": 0, "unready": None, "most_bound": 0}  # Added since.
    assert json.loads(msgspec.json.encode(memory)) == expected
