import json

import pytest

from tests.builders import ZONE, node, pod, replica, workload

NODES = [node(f"{zone}{index}", zone=zone, labels={"pool": zone}) for zone in "abc" for index in (1, 2)]
QUORUM, COPIES = {"berth/ha-policy": "quorum"}, {"berth/ha-policy": "copies"}


def placed(hosts, replicas=None, kind="StatefulSet", **template):
    owner = workload(kind, "db", replicas or len(hosts.split()), schedulerName="default-scheduler", **template)
    return [owner, *(replica(owner, index, on=host) for index, host in enumerate(hosts.split()))]


def findings(berth, objects, *flags):
    return [each["message"] for each in berth("audit", objects, "-o=json", *flags).json["findings"]]


@pytest.mark.parametrize(
    ("objects", "survives", "found"),
    [
        pytest.param(placed("a1 b1 c1"), [True, True], [], id="one in each zone"),
        pytest.param(
            placed("a1 a2 b1"), [True, False], ["would lose its majority with zone a, leaving 1 of 3"], id="two in one"
        ),
        pytest.param(
            placed("a1 a2 b1 c1"), [True, False], ["would lose its majority with zone a, leaving 2 of 4"], id="half"
        ),
        pytest.param(placed("a1 a2 b1 b2 c1"), [True, True], [], id="five as 2, 2 and 1"),
        pytest.param(placed("a1 a2 b1", annotations=COPIES), [True, True], [], id="a copy is enough"),
        pytest.param(
            placed("a1 a2", annotations=COPIES),
            [True, False],
            ["would lose its last copy with zone a, leaving 0 of 2"],
            id="every copy in one zone",
        ),
        pytest.param(placed("a1", 3), [False, False], ["has 1 of 3 members up, and needs 2"], id="already lost"),
        pytest.param(placed("", 3), [False, False], ["has 0 of 3 members up, and needs 2"], id="no pods"),
        pytest.param(placed("a1"), [False, False], [], id="a single replica with no policy"),
        pytest.param(placed("a1 b1 c1 a1 a1", 3), [True, True], [], id="members on their way out do not count"),
        pytest.param(placed("a1 b1 c1")[1:], [True, True], [], id="pods without their StatefulSet"),
        pytest.param(placed("a1 b1 c1", annotations=QUORUM)[1:], [True, True], [], id="the same with a policy"),
        pytest.param(placed("a1 b1 c1", kind="ReplicaSet", annotations=QUORUM), [True, True], [], id="another kind"),
    ],
)
def test_survival_by_node_and_zone(berth, objects, survives, found):
    result = berth("audit", NODES + objects, "-o=json", "--fail-on-finding")
    (group,) = result.json["groups"]
    assert [each["survives"] for each in group["exposures"]] == survives
    assert [each["message"] for each in result.json["findings"]] == found
    assert result.status == (1 if found else 0)


def test_the_table(berth):
    result = berth("audit", NODES + placed("a1 a1 b1", annotations=QUORUM))
    assert result.status == 0
    assert result.lines == [
        "2 findings in 1 group and 0 splits",
        "default/db: would lose its majority with node a1, leaving 1 of 3",
        "default/db: would lose its majority with zone a, leaving 1 of 3",
        "",
        "GROUP POLICY UP LOSING A SURVIVES MEMBERS",
        "default/db quorum 3/3 node no a1=2, b1=1",
        "zone no a=2, b=1",
    ]


def test_a_member_that_is_not_ready_is_no_survivor(berth):
    objects = placed("a1 b1 c1")
    objects[-1]["status"] = {"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]}
    assert "would lose its majority with node a1 or b1, leaving 1 of 3" in findings(berth, NODES + objects)


def test_a_single_zone_is_a_finding_only_if_the_policy_is_about_zones(berth):
    nodes = [node(name, zone="a") for name in "xyz"]
    assert findings(berth, nodes + placed("x y z", annotations=QUORUM)) == []
    assert len(findings(berth, nodes + placed("x y z", annotations=QUORUM | {"berth/ha-topology-key": ZONE}))) == 1


def test_a_policys_own_key_is_audited_too(berth):
    nodes = [node("x", labels={"rack": "r"}), node("y", labels={"rack": "r"}), node("z")]
    assert findings(berth, nodes + placed("x y z", annotations=QUORUM | {"berth/ha-topology-key": "rack"})) == [
        "has 1 member(s) on nodes without the label rack",
        "would lose its majority with rack r, leaving 1 of 3",
    ]


def test_a_named_group_and_the_namespace_flag(berth):
    marks = {"labels": {"berth/group": "raft"}, "annotations": QUORUM | {"berth/replicas": "3"}, "namespace": "shop"}
    objects = NODES + placed("a1 b1 c1") + [pod(host, on=host, **marks) for host in ("a1", "a2", "b1")]
    assert [each["name"] for each in berth("audit", objects, "-o=json").json["groups"]] == ["db", "raft"]
    assert findings(berth, objects, "-n", "default") == []
    assert findings(berth, objects, "-n", "shop") == ["would lose its majority with zone a, leaving 1 of 3"]


@pytest.mark.parametrize(
    ("hosts", "drift"), [("a1 b1 b1 b2", 0), ("a1 b1", 0), ("a1 a1 a2 b1", 2), ("a1 b1 b1 c1", 1)], ids=str
)
def test_drift_counts_the_pods_that_would_have_to_move(berth, hosts, drift):
    split = json.dumps({"topologyKey": "pool", "pools": {"a": {"weight": 1}, "b": {"weight": 3}}})
    result = berth("audit", NODES + placed(hosts, 4, "ReplicaSet", annotations={"berth/split": split}), "-o=json").json
    (audited,) = result["splits"]
    assert {name: pool["plan"] for name, pool in audited["pools"].items()} == {"a": 1, "b": 3}
    assert (audited["drift"], len(result["findings"])) == (drift, min(drift, 1))


@pytest.mark.parametrize("hosts", ["a1 a2 b1 c1", "a1 b1 b2 c1", "a1 b1 c1 c1", "a1 a2 b1 b2"])
def test_no_way_of_breaking_a_tie_is_drift(berth, hosts):
    split = json.dumps({"topologyKey": ZONE, "pools": {"*": {"weight": 1}}})
    result = berth("audit", NODES + placed(hosts, 4, "ReplicaSet", annotations={"berth/split": split}), "-o=json").json
    assert result["splits"][0]["drift"] == ("c1" not in hosts)


@pytest.mark.parametrize(
    ("annotations", "words"),
    [
        ({"berth/ha-policy": "quorom"}, "must be quorum or copies"),
        ({"berth/ha-polcy": "quorum"}, "did you mean berth/ha-policy?"),
        ({"berth/split": "{"}, "it is not JSON"),
        ({"berth/gang-size": "0"}, "a whole number above 0"),
    ],
)
def test_a_wrong_annotation_is_one_finding_for_its_workload(berth, annotations, words):
    (message,) = findings(berth, NODES + placed("a1 b1 c1", annotations=annotations))
    assert words in message


def test_a_policy_that_another_scheduler_ignores(berth):
    annotations = {"berth/ha-policy": "copies", "berth/replicas": "2"}
    objects = [node("a"), node("b")]
    for name, scheduler in (("ours", "berth"), ("theirs", "default-scheduler")):
        labels = {"berth/group": name}
        objects += [
            pod(f"{name}-{on}", on=on, labels=labels, annotations=annotations, schedulerName=scheduler) for on in "ab"
        ]
    text = "Berth does not schedule its pods (default-scheduler does), so nothing enforces its berth/ha-policy"

    guessed = berth("audit", objects, "--fail-on-finding")
    assert (guessed.status, f"default/theirs-a: {text}" in guessed.err, "ours" in guessed.err) == (0, True, False)
    told = berth("audit", objects, "--fail-on-finding", "--scheduler-name=berth", "-o=json")
    assert (told.status, [each["message"] for each in told.json["findings"]]) == (1, [text] * 2)
    assert (
        berth("audit", objects, "--scheduler-name=berth", "--scheduler-name=default-scheduler", "-o=json").json[
            "findings"
        ]
        == []
    )
