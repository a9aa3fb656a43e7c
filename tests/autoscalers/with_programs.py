"""`make programs`: the chart's Berth beside the real Cluster Autoscaler, Kueue, JobSet and LeaderWorkerSet.

A node has 4 CPUs, and a gang's member asks for 3.
"""

import pytest

from benchmarks.operators import start_kueue, start_operator
from scheduler.sandbox import wait_until
from tests.autoscalers.programs import SCAN_SECONDS, UNNEEDED_SECONDS, ClusterAutoscaler
from tests.autoscalers.support import (
    IN_ONE_ZONE,
    JOB_SET_EXCLUSIVE,
    LEADER_EXCLUSIVE,
    MIN_PARALLELISM,
    conditions,
    gang_job,
    job_set,
    job_spec,
    leader_worker_set,
    placeholders,
    quorum,
    reasons,
)
from tests.builders import container, node, obj, pod, workload
from tests.devices import builders as dra
from tests.groups.support import GROUP, split
from tests.live import placements
from tests.quotas.support import quota

CARD = "example.com/gpu"  # The autoscaler waits 30 s before it acts on nvidia.com/gpu.
TO_SCALE_DOWN = 2 * UNNEEDED_SECONDS // SCAN_SECONDS


def zones(*names, **fields):
    return {name: {"zone": name, **fields} for name in names}


def started(box, count, **selection):
    """Wait until so many pods are bound, and return their nodes."""

    def nodes():
        return len(found := placements(box, **selection)) == count and found

    return wait_until(nodes, f"{count} pods to be bound", timeout=90)


def wait_saying(box, words):
    return wait_until(lambda: [each for each in conditions(box) if words in each[1]], f"a message with {words!r}")


def test_a_queue_gets_only_the_nodes_that_its_max_can_use(box, release):
    autoscaler = ClusterAutoscaler(box, {"gpu": {"extra": {CARD: "8"}}})
    start = release(queues={"installCRD": True})
    box.api.create(quota(box.namespace, most={CARD: 16}))
    start()
    box.api.create_all(
        pod(f"p{index}", containers=[container(resources={"limits": {CARD: "8"}})]) for index in range(8)
    )
    started(box, 2)
    autoscaler.scan()
    assert (autoscaler.bought(), reasons(box)) == ({"gpu": 2}, {"OverQuota": 6})


@pytest.mark.parametrize("is_late", [False, True], ids=["the autoscaler starts first", "Berth starts first"])
def test_each_model_gets_only_the_nodes_that_its_max_can_use(box, release, is_late):
    most = {"a100": 16, "h100": 8}
    groups = {name: {"extra": {CARD: "8"}, "labels": {"model": name}} for name in most}
    autoscaler = None if is_late else ClusterAutoscaler(box, groups)
    start = release(queues={"installCRD": True})
    box.api.create_all(quota(box.namespace, most={CARD: count}, on=name) for name, count in most.items())
    start()
    box.api.create_all(
        pod(f"p{index}", containers=[container(resources={"limits": {CARD: "8"}})]) for index in range(5)
    )
    if is_late:
        wait_until(lambda: reasons(box) == {"Unschedulable": 3, "OverQuota": 2}, "the pods to ask for themselves")
        autoscaler = ClusterAutoscaler(box, groups)
    started(box, 3)
    autoscaler.scan()
    assert (autoscaler.bought(), reasons(box)) == ({"a100": 2, "h100": 1}, {"OverQuota": 2})


def test_under_a_shared_max_a_gang_gets_the_nodes_that_are_bought_for_it(box, release):
    autoscaler = ClusterAutoscaler(box, zones("a", extra={CARD: "8"}), scales_down=False)
    start = release(queues={"installCRD": True})
    box.api.create(quota(box.namespace, most={CARD: 32}))
    start()
    whole_node = {"containers": [container(resources={"limits": {CARD: "8"}})]}
    box.api.create(gang_job("train", 3, 3, IN_ONE_ZONE, **whole_node))
    wait_until(lambda: len(box.api.list("Pod")) == 3, "the gang's members")
    box.api.create(workload("Deployment", "web", 10, **whole_node))
    started(box, 3, labels=GROUP)
    started(box, 4)
    autoscaler.scan()
    assert (autoscaler.bought(), reasons(box)) == ({"a": 4}, {"OverQuota": 9})


def test_a_gang_that_no_node_can_help_gets_none(box, release):
    autoscaler = ClusterAutoscaler(box, {"cpu": {}})
    release()()
    box.api.create_all([gang_job("short", 3, 4), gang_job("typo", 3, "three"), gang_job("unsized", 2, None)])
    wait_until(lambda: reasons(box) == {"WaitingForGang": 5, "InvalidAnnotation": 3}, "the refusals")
    autoscaler.scan()
    assert not autoscaler.bought()


def test_a_gang_gets_the_nodes_that_it_lacks_in_one_zone(box, release):
    autoscaler = ClusterAutoscaler(box, zones("a", "b", nodes=2), scales_down=False)
    release()()
    box.api.create(gang_job("train", 4, 4, IN_ONE_ZONE))
    used = started(box, 4)
    autoscaler.scan()
    assert autoscaler.bought() == {"a": 2}
    assert {autoscaler.nodes()[name] for name in used.values()} == {"a"}
    assert not placeholders(box)


def test_a_gang_that_claims_devices_gets_the_nodes_that_it_lacks_in_one_zone(box, release):
    autoscaler, published = ClusterAutoscaler(box, zones("a", "b", nodes=2), scales_down=False), set()

    def has_started():
        for name in autoscaler.nodes().keys() - published:  # As a driver would.
            box.api.create(dra.device_slice(name, dra.gpus(1)))
            published.add(name)
        return len(placements(box)) == 4

    box.api.create_all([dra.device_class(), dra.template("gpu")])
    has_started()
    autoscaler.scan(2)
    release()()
    box.api.create(
        gang_job(
            "train", 4, 4, IN_ONE_ZONE, cpu=0, resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "gpu"}]
        )
    )
    wait_until(has_started, "the gang to start", timeout=90)
    autoscaler.scan()
    assert autoscaler.bought() == {"a": 2}
    wait_until(lambda: len(box.api.list("ResourceClaim", "")) == 4, "the placeholders' claims to go")


@pytest.mark.parametrize("in_b", [2, 0], ids=["a zone with nodes", "a zone with none"])
def test_if_one_zone_cannot_grow_a_gang_gets_another(box, release, in_b):
    autoscaler = ClusterAutoscaler(box, zones("a", nodes=3, most=3) | zones("b", nodes=in_b), scales_down=False)
    release()()
    box.api.create(gang_job("train", 4, 4, IN_ONE_ZONE))
    started(box, 4)
    autoscaler.scan()
    assert autoscaler.bought() == {"b": 4 - in_b}


def test_a_quorums_only_node_in_a_zone_stays_and_a_spare_one_goes(box, release):
    autoscaler = ClusterAutoscaler(box, zones("a", "b", "c", nodes=1))
    release()()
    box.api.create(quorum())
    members = started(box, 3)
    box.api.create(autoscaler.new_node("spare", "a"))
    wait_until(lambda: len(autoscaler.nodes()) == 3, "a node to be removed", timeout=60)
    autoscaler.scan(TO_SCALE_DOWN)
    assert placements(box) == members
    assert (set(autoscaler.nodes()), autoscaler.bought()) == (set(members.values()), {"a": 1})


def test_of_two_nodes_that_could_take_each_others_member_one_goes(box, release):
    autoscaler = ClusterAutoscaler(box, zones("a", "b", nodes=1) | zones("c", nodes=2))
    release()()
    box.api.create_all([quorum("one", cpu="500m"), quorum("two", cpu="500m")])
    assert len(set(started(box, 6).values())) == 4
    wait_until(lambda: len(autoscaler.nodes()) == 3, "a node to be removed", timeout=60)
    autoscaler.scan(TO_SCALE_DOWN)
    assert len(placements(box)) == 6
    assert (sorted(autoscaler.nodes().values()), autoscaler.bought()) == (["a", "b", "c"], {})


def test_a_quorum_gets_its_missing_zones(box, release):
    autoscaler = ClusterAutoscaler(box, zones("a", nodes=1) | zones("b", "c"))
    release()()
    box.api.create(quorum())
    started(box, 3)
    autoscaler.scan(TO_SCALE_DOWN)
    assert (autoscaler.bought(), len(autoscaler.nodes())) == ({"b": 1, "c": 1}, 3)


def test_a_split_gets_the_pool_that_it_owes_replicas(box, release):
    groups = {"spot": {"nodes": 1, "cpu": 16, "labels": {"pool": "spot"}}, "fixed": {"labels": {"pool": "fixed"}}}
    autoscaler = ClusterAutoscaler(box, groups)
    release()()
    box.api.create(
        workload(
            "Deployment", "web", 4, annotations=split({"fixed": {"minReplicas": 2}, "spot": {"weight": 1}}), cpu="500m"
        )
    )
    owed = {name: place for name, place in started(box, 4).items() if place != "spot-0"}
    autoscaler.scan(TO_SCALE_DOWN)
    assert (autoscaler.bought(), len(owed)) == ({"fixed": 1}, 2)
    assert owed.items() <= placements(box).items()


def test_a_gang_that_holds_nodes_gets_the_rest_once_a_stock_out_has_ended(box, release):
    autoscaler = ClusterAutoscaler(box, {"cpu": {"nodes": 3}}, scales_down=False)
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["nodes"]}
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false"}]}
    binding = {"policyName": "stock-out", "validationActions": ["Deny"]}
    for kind, spec in (("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)):
        box.api.create(obj("admissionregistration.k8s.io/v1", kind, "stock-out", spec=spec))
    box.api.create_all(pod(f"busy-{index}", on=f"cpu-{index}", cpu=3, restartPolicy="Never") for index in range(2))
    release(holdAfter="2s")()
    box.api.create(gang_job("train", 3, 3))
    wait_until(lambda: len(wait_saying(box, "Berth holds the nominated node")) == 3, "the hold")
    autoscaler.scan()
    assert not autoscaler.bought()
    box.api.delete("ValidatingAdmissionPolicyBinding", "stock-out")
    started(box, 3, labels=GROUP)
    autoscaler.scan()
    assert autoscaler.bought() == {"cpu": 2}


def test_a_node_is_bought_in_berths_pool(box, release):
    groups = {"other": {"labels": {"pool": "other"}}, "ours": {"cpu": 16, "labels": {"pool": "berth"}}}
    autoscaler = ClusterAutoscaler(box, groups)
    release(nodePool="pool=berth")()
    box.api.create(workload("Deployment", "web", 2, cpu=1))
    started(box, 2)
    autoscaler.scan()
    assert autoscaler.bought() == {"ours": 1}


def test_a_backlog_buys_no_more_for_a_change_of_leader(box, release):
    autoscaler = ClusterAutoscaler(
        box, {"ours": {"cpu": 20, "most": 100, "labels": {"pool": "berth"}}}, scales_down=False
    )
    start = release(nodePool="pool=berth")
    first, _ = start(), start()
    box.api.create(workload("Deployment", "web", 400, cpu=1))
    wait_until(lambda: len(placeholders(box)) > 50, "some placeholders")
    first.process.stop()
    started(box, 400)
    autoscaler.scan()
    assert autoscaler.bought() == {"ours": 20}


def test_a_waiting_gangs_message_follows_the_nodes_that_join(box, release):
    ClusterAutoscaler(box, {"cpu": {"most": 3}})
    release()()
    box.api.create(gang_job("train", 4, 4))
    wait_until(lambda: len(box.api.list("Node")) == 3, "three nodes")
    wait_until(lambda: all("3 fit" in message for _, message in conditions(box)), "the message to follow", timeout=10)


@pytest.fixture
def racks(box, release):
    box.api.create_all(node(f"n{index}", cpu=16, zone="a", labels={"rack": f"r{index}"}) for index in range(2))
    release()()


def test_job_set(box, racks):
    start_operator(box, "jobset")
    box.api.create(job_set("exclusive", {"workers": [job_spec("exclusive", 4, 4)]}, {JOB_SET_EXCLUSIVE: "rack"}))
    assert wait_saying(box, JOB_SET_EXCLUSIVE)[0][0] == "WaitingForGang"

    after = {"dependsOn": [{"name": "first", "status": "Ready"}]}
    box.api.create(
        job_set("ordered", {"first": [job_spec("ordered", 1, 3)], "rest": [job_spec("ordered", 2, 3), after]})
    )
    assert wait_saying(box, "dependsOn")[0][0] == "WaitingForGang"

    box.api.create(job_set("advised", {"workers": [job_spec("advised", 4, 4, {"berth/topology-required": "rack"})]}))
    assert len(set(started(box, 4).values())) == 1


def test_leader_worker_set(box, racks):
    start_operator(box, "lws")
    box.api.create(leader_worker_set("exclusive", 4, {LEADER_EXCLUSIVE: "rack"}))
    assert wait_saying(box, LEADER_EXCLUSIVE)[0][0] == "WaitingForGang"

    box.api.create(leader_worker_set("ordered", 4, startupPolicy="LeaderReady"))
    assert wait_saying(box, "LeaderReady")[0][0] == "WaitingForGang"

    box.api.create(leader_worker_set("advised", 4, pod_annotations={"berth/topology-required": "rack"}))
    assert len(set(started(box, 4).values())) == 1


def test_a_gang_that_kueue_admits_in_part_starts_at_that_size(box, racks):
    start_kueue(box)
    version = "kueue.x-k8s.io/v1beta2"
    flavor = {"name": "any", "resources": [{"name": "cpu", "nominalQuota": 9}]}
    spec = {"namespaceSelector": {}, "resourceGroups": [{"coveredResources": ["cpu"], "flavors": [flavor]}]}
    box.api.create(obj(version, "ResourceFlavor", "any"))
    box.api.create(obj(version, "ClusterQueue", "all", spec=spec))
    box.api.create(obj(version, "LocalQueue", "team", spec={"clusterQueue": "all"}))
    job = gang_job("train", 4, 4)
    job["metadata"] |= {"labels": {"kueue.x-k8s.io/queue-name": "team"}, "annotations": {MIN_PARALLELISM: "2"}}
    box.api.create(job)
    started(box, 3)
    assert box.api.get("Job", "train")["spec"]["parallelism"] == 3
