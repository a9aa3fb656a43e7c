"""What controllers, budgets, storage drivers and Helm go on to do while `simulate` places pods."""

import pytest

from scheduler.manifests.control_plane import ControlPlane
from tests.builders import HOSTNAME, claim, node, obj, pod, pod_spec, replica, stamp, storage_class, workload
from tests.cli.releases import budget, changed, quota, results, running, stored

UNREADY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]}


def job(name, *, annotations=None, cpu=1, **spec):
    return obj("batch/v1", "Job", name, annotations=annotations, spec={"template": {"spec": pod_spec(cpu=cpu)}, **spec})


def pinned(name, cpu):
    return pod(name, cpu=cpu, priority=9, nodeSelector={HOSTNAME: "n"})


@pytest.mark.parametrize("kind", ["Deployment", "ReplicaSet", "StatefulSet"])
def test_victims_are_made_again_and_go_where_there_is_room(berth, kind):
    objects = [node("n"), node("m", cpu=2), *running(kind, "web", 2, cpu=2), pinned("top", 4)]
    result = berth("simulate", objects, "-o=json").json
    assert sorted(result["placed"].values()) == ["m", "n"]
    assert (len(result["preempted"]), len(result["unschedulable"]), result["lost"]) == (2, 1, {})


def test_a_victim_that_is_made_again_preempts_in_turn(berth):
    low = workload("ReplicaSet", "low", 1, cpu=4)
    objects = [node("n"), node("m"), *running("ReplicaSet", "web", 1, cpu=4, priority=5), low, replica(low, 0, on="m")]
    result = berth("simulate", [*objects, pinned("top", 4)], "-o=json").json
    assert result["placed"] == {"default/top": "n", "default/web-0": "m"}
    assert list(result["unschedulable"]) == ["default/low-0"]


def test_a_daemon_sets_victim_waits_for_its_own_node(berth):
    agent = workload("DaemonSet", "agent", None, cpu=1)
    objects = [node("n"), node("m"), agent, replica(agent, "n", on="n"), replica(agent, "m", on="m"), pinned("top", 4)]
    assert list(berth("simulate", objects, "-o=json").json["unschedulable"]) == ["default/agent-n"]


def test_a_victim_must_pass_the_quota_again(berth):
    objects = [node("n"), node("m"), *running("ReplicaSet", "web", 2, cpu=1), quota({"cpu": 1})]
    result = berth("simulate", objects, "--drain=n", "-o=json").json
    assert [text[:36] for text in result["unschedulable"].values()] == ["the pod is forbidden: exceeded quota"]


def test_an_ordered_stateful_set_makes_a_member_again_only_after_those_before_it(berth):
    members = running("StatefulSet", "db", 3, cpu=1, spec={"podManagementPolicy": "OrderedReady"})
    result = berth("simulate", [node("n"), node("m", cpu=1), *members], "--drain=n", "-o=json").json
    assert result["placed"] == {"default/db-0": "m"}
    assert result["unschedulable"]["default/db-2"].endswith("its StatefulSet waits for db-1 to be Ready")


def policy(action):
    return {"podFailurePolicy": {"rules": [{"action": action, "onPodConditions": [{"type": "DisruptionTarget"}]}]}}


@pytest.mark.parametrize(
    ("spec", "is_lost"),
    [
        ({}, False),
        ({"backoffLimit": 0}, True),
        ({"backoffLimit": 1}, False),
        ({"backoffLimitPerIndex": 0}, True),
        ({"backoffLimit": 0, **policy("Ignore")}, False),
        ({"backoffLimit": 0, **policy("Count")}, True),
        (policy("FailJob"), True),
    ],
)
def test_a_job_may_give_up_on_an_evicted_pod(berth, spec, is_lost):
    train = job("train", **spec)
    result = berth("simulate", [node("n"), node("m"), train, pod("p", on="n", owner=train)], "--drain=n", "-o=json")
    assert (list(result.json["lost"]), list(result.json["placed"]))[not is_lost] == ["default/p"]


@pytest.mark.parametrize(
    ("rule", "room", "moved", "blocked"),
    [
        pytest.param({"maxUnavailable": 0}, 4, 0, 3, id="no eviction"),
        pytest.param({"minAvailable": "100%"}, 4, 0, 3, id="all needed"),
        pytest.param({"maxUnavailable": 1}, 4, 3, 0, id="one at a time"),
        pytest.param({"maxUnavailable": 1}, 1, 1, 1, id="until a replacement has no room"),
        pytest.param({"minAvailable": 1}, 0, 0, 1, id="the last one stays"),
    ],
)
def test_a_drain_obeys_budgets(berth, rule, room, moved, blocked):
    objects = [node("n"), node("m", cpu=room), *running("Deployment", "web", 3, cpu=1), budget("web", **rule)]
    result = berth("simulate", objects, "--drain=n", "-o=json").json
    assert (len(result["placed"]), len(result["blocked"])) == (moved, blocked)
    assert all("the disruption budget default/web needs" in text for text in result["blocked"].values())


@pytest.mark.parametrize(
    ("rule", "blocked"),
    [
        ({"minAvailable": 1}, 0),
        ({"minAvailable": 2}, 1),
        ({"minAvailable": 2, "unhealthyPodEvictionPolicy": "AlwaysAllow"}, 0),
    ],
)
def test_a_pod_that_is_down_may_go_while_its_budget_is_met(berth, rule, blocked):
    web = workload("ReplicaSet", "web", 2)
    objects = [node("n"), node("m"), web, replica(web, 0, on="n", status=UNREADY), replica(web, 1, on="m")]
    assert len(berth("simulate", [*objects, budget("web", **rule)], "--drain=n", "-o=json").json["blocked"]) == blocked


def test_a_pod_with_two_budgets_cannot_be_evicted(berth):
    budgets = [budget("web", maxUnavailable=1), budget("all", selector={}, maxUnavailable=1)]
    result = berth("simulate", [node("n"), node("m"), *running("ReplicaSet", "web", 1), *budgets], "--drain=n")
    assert "the disruption budgets default/all and default/web both select it" in result.lines[-1]


def test_a_budget_cannot_count_a_jobs_replicas(berth):
    train = job("train")
    objects = [node("n"), node("m"), train, pod("p", on="n", owner=train, labels={"app": "train"})]
    for rule, blocked in (({"maxUnavailable": 1}, ["default/p"]), ({"minAvailable": 0}, [])):
        assert (
            list(berth("simulate", [*objects, budget("train", **rule)], "--drain=n", "-o=json").json["blocked"])
            == blocked
        )


def test_a_release_can_unblock_a_drain(berth):
    state = [node("n"), node("m"), *running("Deployment", "web", 1), budget("web", minAvailable=1)]
    assert berth("simulate", state, "--drain=n", "--fail-on-pending").status == 1
    assert berth("simulate", state, [changed("Deployment", "web", 2)], "--drain=n", "--fail-on-pending").status == 0


def test_a_drain_that_takes_the_room_of_a_rollouts_surge_is_named_as_the_cause(berth):
    web, api = workload("Deployment", "web", 1, cpu=2), running("StatefulSet", "api", 1, cpu=2)
    revision = workload("ReplicaSet", "web-old", 1, owner=web) | {"spec": web["spec"]}
    state = [*map(stored, [node("n"), node("m"), web, revision, replica(revision, 0, on="m"), *api])]
    release = [changed("Deployment", "web", 1, cpu=2, memory="1Gi", priority=-1)]
    result = berth("simulate", state, release, "--drain=n", "--fail-on-pending")
    assert (result.status, "if the drain is the quicker" in result.out) == (1, True)


@pytest.mark.parametrize(("cpu", "failures"), [(3, ["Down"]), (4, [])])
def test_a_release_and_a_drain_must_pass_in_either_order(berth, cpu, failures):
    """If the release frees its CPU first, `api` takes that and preempts nothing, which leaves `db` no room."""
    kept = {"nodeSelector": {"pool": "kept"}}
    nodes = [node("n", labels={"pool": "kept"}), node("m", cpu=cpu, labels={"pool": "kept"}), node("other")]
    drained = [
        *running("StatefulSet", "api", 1, cpu=1, priority=1, **kept),
        *running("StatefulSet", "db", 1, cpu=1, **kept),
    ]
    web, batch = workload("StatefulSet", "web", 1, cpu=1), workload("StatefulSet", "batch", 1, cpu=1)
    older = replica(web, 0, on="m", status={"startTime": stamp(0)})  # So that `batch` is the victim.
    staying = [web, batch, older, replica(batch, 0, on="m"), pod("big", cpu=1, priority=9, on="m")]
    state = [*map(stored, nodes + drained + staying)]
    result = berth("simulate", state, [changed("StatefulSet", "web", 0, cpu=1)], "--drain=n", "-o=json")
    assert [each["reason"] for each in result.json["failures"]] == failures
    assert ("if the release is the quicker" in result.err) == bool(failures)


def local_disks(*hosts, capacity="10Gi", **fields):
    objects = [
        storage_class("local", provisioner="lvm"),
        obj("storage.k8s.io/v1", "CSIDriver", "lvm", spec={"storageCapacity": True}),
    ]
    for host in hosts:
        pool = {"storageClassName": "local", "capacity": capacity, "nodeTopology": {"matchLabels": {HOSTNAME: host}}}
        objects += [node(host), obj("storage.k8s.io/v1", "CSIStorageCapacity", host, **pool, **fields)]
    return objects


def database(replicas, size, **fields):
    claims = [{"metadata": {"name": "data"}, "spec": claim("", size=size)["spec"]}]
    return workload("StatefulSet", "db", replicas, spec={"volumeClaimTemplates": claims}, **fields)


@pytest.mark.parametrize(
    ("size", "fields", "placed"), [("6Gi", {}, 2), ("5Gi", {}, 4), ("4Gi", {"maximumVolumeSize": "4Gi"}, 4)]
)
def test_disks_use_up_the_published_capacity(berth, size, fields, placed):
    result = berth("simulate", [*local_disks("n", "m", **fields), database(5, size)], "-o=json").json
    assert len(result["placed"]) == placed
    assert all("did not have enough free storage" in text for text in result["unschedulable"].values())


@pytest.mark.parametrize(("topology", "placed"), [([], 2), (["zone"], 0)])
def test_an_immediate_claim_gets_its_disk_if_every_node_would_reach_it(berth, topology, placed):
    drivers = obj("storage.k8s.io/v1", "CSINode", "n", spec={"drivers": [{"name": "nfs", "topologyKeys": topology}]})
    objects = [node("n"), drivers, storage_class("local", provisioner="nfs", mode="Immediate"), database(2, "1Gi")]
    assert len(berth("simulate", objects, "-o=json").json["placed"]) == placed


def test_one_pods_disks_must_fit_together(berth):
    objects = [*local_disks("n"), claim("a", size="6Gi"), claim("b", size="6Gi"), pod("p", claims=["a", "b"])]
    assert (
        "did not have enough free storage" in berth("simulate", objects, "-o=json").json["unschedulable"]["default/p"]
    )


def test_a_copy_of_a_node_has_room_for_disks(berth):
    result = berth("simulate", [*local_disks("n"), database(3, "6Gi")], "--add-nodes=n=auto", "-o=json").json
    assert (result["addedNodes"], result["unschedulable"]) == ({"n": 2}, {})


def test_a_rollout_gets_back_the_room_of_ephemeral_volumes(berth):
    scratch = [{"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": claim("", size="6Gi")["spec"]}}}]
    state = [*local_disks("n", capacity="0"), *running("StatefulSet", "db", 2, volumes=scratch)]
    state += [claim(f"db-{index}-tmp", size="6Gi", bound_to=f"old-{index}") for index in range(2)]
    release = [changed("StatefulSet", "db", 2, cpu=1, volumes=scratch)]
    assert results(berth("simulate", state, release, "-o=json")) == [("complete", 2, 0)]


def hook(name, events, cpu, **spec):
    key = "helm.sh/hook" if events.islower() else "argocd.argoproj.io/hook"
    return job(name, annotations={key: events}, cpu=cpu, **spec)


def hooks_run(result):
    return sorted({key.split("/")[1].split("-")[0] for key in result.json["placed"]} - {"web"})


@pytest.mark.parametrize(
    ("is_upgrade", "expected"), [(False, ["both", "first", "presync"]), (True, ["again", "both", "presync"])]
)
def test_hooks_run_one_at_a_time_and_only_for_their_event(berth, is_upgrade, expected):
    state = [node("n"), *map(stored, running("Deployment", "web", 1) if is_upgrade else ())]
    events = {"first": "pre-install", "again": "pre-upgrade", "both": "pre-install, pre-upgrade", "presync": "PreSync"}
    events |= {"test": "test", "clean": "pre-delete", "back": "pre-rollback", "failed": "SyncFail"}
    release = [changed("Deployment", "web", 1, cpu=4), *(hook(name, each, 4) for name, each in events.items())]
    result = berth("simulate", state, release, "--fail-on-pending", "-o=json")
    assert (result.status, hooks_run(result)) == (0, expected)


def test_a_hook_before_an_upgrade_does_not_get_the_room_that_it_frees(berth):
    state = [node("n"), *map(stored, running("Deployment", "web", 4, cpu=1))]
    smaller = [changed("Deployment", "web", 1, cpu=1), changed("StatefulSet", "db", 1)]
    result = berth("simulate", state, [*smaller, hook("migrate", "pre-upgrade", 2)], "-o=json")
    assert (result.json["placed"], results(result)) == ({}, [])
    assert result.json["unschedulable"]["default/db-0"].endswith("waits for its hook, Job default/migrate")
    assert hooks_run(berth("simulate", state, [*smaller, hook("migrate", "post-upgrade", 2)], "-o=json")) == [
        "db",
        "migrate",
    ]


def test_a_hook_after_an_install_needs_room_beside_it(berth):
    release = [hook("aaa", "post-install", 2), changed("Deployment", "web", 3, cpu=1)]
    result = berth("simulate", [node("n")], release, "-o=json")
    assert [key[:11] for key in result.json["unschedulable"]] == ["default/aaa"]


def test_a_quorum_that_has_started_can_spare_a_member_for_a_hook(berth):
    db = changed("StatefulSet", "db", 3, cpu=1, priority=-1, annotations={"berth/ha-policy": "quorum"})
    result = berth("simulate", [*map(node, "abc")], [db, hook("check", "post-install", 4)], "-o=json").json
    assert (len(result["preempted"]), len(result["placed"]), result["unschedulable"]) == (1, 4, {})


def test_a_hooks_pods_take_turns_for_room(berth):
    result = berth("simulate", [node("n")], [hook("load", "pre-install", 3, parallelism=3)], "-o=json")
    assert (len(result.json["placed"]), result.json["unschedulable"]) == (3, {})


def test_an_ordered_statefulset_is_looked_through_once_in_a_drain(berth, monkeypatch):
    looks, is_starting = [], ControlPlane._is_starting
    monkeypatch.setattr(ControlPlane, "_is_starting", lambda *given: looks.append(1) or is_starting(*given))
    members = running("StatefulSet", "db", 100, spec={"podManagementPolicy": "OrderedReady"})
    result = berth("simulate", [node("n"), node("m"), *members], "--drain=n", "-o=json").json
    assert list(result["placed"]) == [f"default/db-{ordinal}" for ordinal in range(100)]
    assert len(looks) < 500
