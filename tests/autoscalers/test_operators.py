"""Gangs whose operators create their members in steps, and what a waiting gang says as nodes join."""

import pytest

from scheduler.manifests.admission import admit
from scheduler.manifests.expansion import expand
from tests.autoscalers.support import (
    JOB_SET_EXCLUSIVE,
    LEADER_EXCLUSIVE,
    MIN_PARALLELISM,
    gang_job,
    job_set,
    job_spec,
    leader_worker_set,
)
from tests.builders import node, obj, pod
from tests.groups.support import members
from tests.offline import Offline

NODES = [node(f"n{index}", cpu=16, labels={"rack": f"r{index}"}) for index in range(2)]
EXCLUSIVE = job_set("train", {"workers": [job_spec("train", 4, 4)]}, {JOB_SET_EXCLUSIVE: "rack"})


def in_steps(status="Ready", size=3, first_gang="train"):
    after = {"dependsOn": [{"name": "first", "status": status}]}
    first = job_spec(first_gang, 1, size if first_gang == "train" else 1)
    return job_set("train", {"first": [first], "rest": [job_spec("train", 2, size), after]})


def in_order():
    built = job_set("train", {"first": [job_spec("train", 1, 3)], "rest": [job_spec("train", 2, 3)]})
    built["spec"]["startupPolicy"] = {"startupPolicyOrder": "InOrder"}
    return built


def sized_by_pod_group():
    after = {"dependsOn": [{"name": "first", "status": "Ready"}]}
    jobs = {"first": [job_spec("train", 1, None)], "rest": [job_spec("train", 2, None), after]}
    return [job_set("train", jobs), obj("scheduling.x-k8s.io/v1alpha1", "PodGroup", "train", spec={"minMember": 3})]


@pytest.mark.parametrize(
    ("objects", "cause"),
    [
        pytest.param([EXCLUSIVE], JOB_SET_EXCLUSIVE, id="an exclusive JobSet"),
        pytest.param(
            [each for each in expand(admit([EXCLUSIVE])) if each["kind"] in ("Job", "Pod")],
            JOB_SET_EXCLUSIVE,
            id="its Job and first pod, as a cluster has them",
        ),
        pytest.param([in_steps()], "has created 1 of its 2 Jobs", id="dependsOn Ready"),
        pytest.param([in_steps("Complete")], "has created 1 of its 2 Jobs", id="dependsOn Complete"),
        pytest.param([in_order()], "InOrder", id="InOrder"),
        pytest.param(sized_by_pod_group(), "dependsOn", id="Trainer's PodGroup"),
        pytest.param(
            [leader_worker_set("train", 4, {LEADER_EXCLUSIVE: "rack"})], LEADER_EXCLUSIVE, id="exclusive leader"
        ),
        pytest.param([leader_worker_set("train", 4, startupPolicy="LeaderReady")], "LeaderReady", id="LeaderReady"),
    ],
)
def test_a_gang_that_waits_for_itself_is_not_placed_and_names_the_cause(berth, objects, cause):
    result = berth("simulate", [*NODES, *objects], "-o=json").json
    (message,) = result["unschedulable"].values()
    assert not result["placed"]
    assert cause in message
    assert "raise the" not in message


@pytest.mark.parametrize(
    ("workload", "placed"),
    [
        pytest.param(
            job_set(
                "train",
                {"workers": [job_spec("train", 4, 4)]},
                {JOB_SET_EXCLUSIVE: "rack", "alpha.jobset.sigs.k8s.io/node-selector": "true"},
            ),
            4,
            id="the node-selector strategy",
        ),
        pytest.param(
            job_set("train", {name: [job_spec("train", 2, 2)] for name in "ab"}, {JOB_SET_EXCLUSIVE: "rack"}),
            4,
            id="the first pods are enough",
        ),
        pytest.param(in_steps(size=2, first_gang="other"), 3, id="what it waits for is outside the gang"),
        pytest.param(leader_worker_set("train", 4), 4, id="LeaderCreated"),
    ],
)
def test_a_gang_whose_members_all_come_starts(berth, workload, placed):
    assert len(berth("simulate", [*NODES, workload], "-o=json").json["placed"]) == placed


@pytest.mark.parametrize(("annotations", "placed"), [({MIN_PARALLELISM: "2"}, 3), ({}, 0)])
def test_a_job_that_kueue_has_shrunk_is_a_gang_of_its_new_size(berth, annotations, placed):
    job = gang_job("train", 3, 4)
    job["metadata"]["annotations"] = annotations
    assert len(berth("simulate", [*NODES, job], "-o=json").json["placed"]) == placed
    assert not berth("simulate", [node("small", cpu=6), job], "-o=json").json["placed"]


def test_a_waiting_gangs_message_follows_the_nodes():
    world = Offline(*members("train", 4, cpu=3))
    world.run()
    world.apply(node("n1"), node("n2"), node("n3", taints={"node.kubernetes.io/not-ready": "NoSchedule"}))
    world.run(after=3)
    world.run(after=0.2)  # A trial that is only for the message lets other work go first.
    assert "and 2 fit" in world.refusals["train-0"].message
    world.apply(node("n3"))
    world.run(after=3)
    world.run(after=0.2)
    assert "and 3 fit" in world.refusals["train-0"].message


def test_the_commands_take_no_placeholder_for_a_pod_that_waits(berth):
    objects = [*NODES, pod("placeholder", schedulerName="berth-placeholder")]
    result = berth("simulate", objects, "-o=json").json
    assert (result["placed"], result["unschedulable"]) == ({}, {})
    assert "placeholder" not in berth("explain", objects).out
