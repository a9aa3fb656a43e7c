from tests import builders as build
from tests.quotas.support import GPU, containers, gang, gpu_node, job, jobs, joined, model_node, quota


def test_json_has_each_queue_in_the_order_of_their_turns(berth):
    objects = [gpu_node("n1"), quota("a", {GPU: 2, "cpu": "1500m"}, 7, weight=2), quota("b", 2), quota("idle", 0)]
    objects += [*jobs("a", 6, on="n1"), job("a", name="more"), job("b", name="low"), job("web", 0, cpu=0, on="n1")]
    report = berth("queues", [*objects, *gang("b", 2, name="train", priority=5)], "-o", "json").json
    assert report["resources"] == {
        "cpu": {"allocatable": 64, "guaranteed": 1.5, "used": 0, "held": 0},
        GPU: {"allocatable": 8, "guaranteed": 4, "used": 6, "held": 0},
    }
    b, a, idle = report["queues"]
    assert [unit.pop("overQuota") for unit in b["waiting"]] == [False, False]
    assert b["waiting"] == [
        {
            "kind": "gang",
            "namespace": "b",
            "name": "train",
            "pods": 2,
            "priority": 5,
            "needs": {GPU: 2},
            "guaranteed": True,
        },
        {
            "kind": "pod",
            "namespace": "b",
            "name": "low",
            "pods": 1,
            "priority": 0,
            "needs": {GPU: 1},
            "guaranteed": False,
        },
    ]
    assert (a["max"], a["used"], a["borrowed"], a["share"]) == ({GPU: 7}, {GPU: 6}, {GPU: 4}, 0.25)
    assert (idle["namespace"], idle["waiting"], report["problems"]) == ("idle", [], [])


def test_a_workloads_missing_pods_wait_and_a_long_list_is_cut_unless_its_queue_is_named(berth):
    workload = build.workload("Deployment", "train", 7, containers=containers(1))
    objects = [gpu_node("n1"), quota("default", 1), workload]
    assert berth("queues", objects).lines[-1] == "and 2 more"
    assert sum("train-" in line for line in berth("queues", objects, "-n", "default").lines) == 7
    assert berth("queues", objects, "-n", "defualt").status == 2


def test_faults_are_named_by_queues_and_by_simulate(berth):
    objects = [gpu_node("n1"), quota("a", 6, weight="\x1b[2J"), quota("b", 6), job("a"), job("b")]
    for command in ("queues", "simulate"):
        result = berth(command, objects)
        assert (result.status, "\x1b" in result.out) == (0, False)
        assert "ElasticQuota a/a is invalid: annotation berth/weight" in result.out
        assert "add up to 12, but the pool has 8" in result.out


def test_with_no_quota_it_says_so(berth):
    assert berth("queues", [gpu_node("n1")]).out.startswith("There is no ElasticQuota")
    assert berth("queues", [gpu_node("n1")], "-o", "json").json == {"resources": {}, "queues": [], "problems": []}


def test_a_change_of_quota_can_be_tried_first(berth):
    cluster = [gpu_node("n1", 1), quota("a", 1), quota("b", 0), job("a", name="old", on="n1"), job("b", name="new")]
    assert berth("simulate", cluster, "-o", "json").json["preempted"] == []
    changed = [quota("a", 0), quota("b", 1)]
    assert berth("simulate", cluster, changed, "-o", "json").json["preempted"] == ["a/old"]
    (answer,) = berth("explain", cluster, changed, "-o", "json").json["pods"]
    assert answer["preemption"] == {"node": "n1", "victims": ["a/old"]}
    young = [quota("a", 0, min_runtime="1h"), quota("b", 1)]
    assert berth("simulate", cluster, young, "-o", "json").json["preempted"] == []


def test_each_command_shows_the_tree(berth):
    quotas = [quota("research", 8, 8, on="h100"), quota("a", 4, on="h100", parent="research"), joined("dev", "a")]
    cluster = [model_node("h100-1"), *quotas, job("a", 6, on="h100-1"), job("dev", 2, name="tune")]
    assert f"\n  a on model=h100 (with dev)       1  25.0%  {GPU}    4    -     6" in berth("queues", cluster).out
    assert f"research on model=h100 1 0.0% {GPU} 8 8 8 0 0" in berth("simulate", cluster).lines
    assert [each["parent"] for each in berth("simulate", cluster, "-o", "json").json["queues"]] == [None, "research"]
    said = f"Queue a on model=h100 (uses 6 {GPU}, min 4), in research on model=h100 (uses 6 {GPU}, min 8, max 8)"
    assert said in " ".join(berth("explain", cluster).lines)
    ((own, parent),) = berth("explain", cluster, "-o", "json").json["pods"][0]["quotas"]
    assert (own["namespace"], parent["namespace"], parent["max"]) == ("a", "research", {GPU: 8})


def test_what_a_parents_guarantee_has_left_goes_to_the_first_unit_below_it(berth):
    names = [f"t{index}" for index in range(12)]
    objects = [gpu_node("n"), quota("top", 3), *(quota(name, 0, parent="top") for name in names)]
    report = berth("queues", objects + [job(name, priority=index) for index, name in enumerate(names)], "-o=json").json
    waiting = [unit for queue in report["queues"] for unit in queue["waiting"]]
    assert {unit["namespace"] for unit in waiting if unit["guaranteed"]} == {"t9", "t10", "t11"}
