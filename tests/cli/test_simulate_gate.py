"""Releases that `simulate --fail-on-pending` must not pass."""

import pytest
import yaml

from scheduler.manifests.admission import admit
from scheduler.manifests.expansion import expand
from tests.builders import ZONE, container, node, obj, pod, pod_spec, repels, replica, workload
from tests.cli.releases import changed, quota, results, running, stored
from tests.quotas import support as queues

GATE = "--fail-on-pending"
GPUS = "gpu.example.com.deviceclass.resource.k8s.io/devices"


def dump(namespace="default"):
    objects = map(stored, running("Deployment", "web", 2, cpu=1))
    return [node("n"), *(each | {"metadata": each["metadata"] | {"namespace": namespace}} for each in objects)]


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("", 2),
        ("---\n# Source: chart/web.yaml\n---\n", 2),
        ("Error: chart not found\n", 2),
        ("{apiVersion: v1, kind: List, items: []}", 0),
        ("{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}", 0),
    ],
)
def test_an_empty_release(berth, tmp_path, text, status):
    (path := tmp_path / "release.yaml").write_text(text)
    assert berth("simulate", dump(), "-f", path, GATE).status == status
    result = berth("simulate", dump(), "-f", path)
    assert (result.status, "release.yaml: found no Kubernetes objects" in result.err) == (0, bool(status))


def test_a_release_without_a_namespace(berth):
    release = [changed("Deployment", "web", 1, cpu=64)]
    result = berth("simulate", dump("shop"), release, GATE)
    assert (result.status, "runs in shop; say which with -n" in result.err) == (2, True)
    assert results(berth("simulate", dump("shop"), release, "-n=shop", "-o=json")) == [("stalled", 0, 1)]
    assert berth("simulate", dump("shop"), release, "-n=default", GATE).status == 1


def test_a_release_before_the_dump(berth):
    result = berth("simulate", [changed("Deployment", "web", 2, cpu=64)], dump(), GATE)
    assert (result.status, "give the dump first" in result.err) == (2, True)
    assert berth("simulate", [changed("Deployment", "web", 2, cpu=1)], dump(), GATE).status == 0


@pytest.mark.parametrize(
    ("spec", "fault"),
    [
        ({"selector": {"matchLabels": {"app": "other"}}}, "does not match"),
        ({"selector": {"matchLabels": {"app": "web", "tier": "front"}}}, "immutable"),
        ({"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": "0%"}}}, "both 0"),
    ],
)
def test_a_release_that_could_not_be_applied(berth, spec, fault):
    result = berth("simulate", dump(), [changed("Deployment", "web", 2, labels={"tier": "front"}, spec=spec)], GATE)
    assert (result.status, fault in result.err) == (2, True)


@pytest.mark.parametrize(
    ("bounds", "limit", "message"),
    [
        ({"max": {"cpu": 2}, "min": {"cpu": 1}, "maxLimitRequestRatio": {"cpu": 2}}, 2, None),
        ({"max": {"cpu": 1}}, 2, "maximum cpu usage per Container is 1, but limit is 2"),
        ({"min": {"cpu": 2}}, 2, "minimum cpu usage per Container is 2, but request is 1"),
        ({"type": "Pod", "max": {"cpu": 1}}, None, "maximum cpu usage per Pod is 1, but limit is not specified"),
        ({"default": {"cpu": "500m"}}, None, "container app requests 1 cpu, above its limit of 0.5"),
        (
            {"maxLimitRequestRatio": {"cpu": 2}},
            3,
            "cpu max limit to request ratio per Container is 2, but limit is 3 and request is 1",
        ),
    ],
)
def test_limit_ranges(berth, bounds, limit, message):
    limits = obj("v1", "LimitRange", "bounds", spec={"limits": [{"type": "Container", **bounds}]})
    app = container(resources={"requests": {"cpu": 1}, "limits": {"cpu": limit} if limit else {}})
    result = berth("simulate", [node("n"), limits, workload("Deployment", "web", 2, containers=[app])], "-o=json")
    assert list(result.json["unschedulable"].values()) == [f"the pod is forbidden: {message}"] * 2 * bool(message)


@pytest.mark.parametrize(
    ("cpu", "hook", "runs", "status"),
    [
        (1, {}, 0, 0),
        (2, {}, 1, 2),
        (1, {"helm.sh/hook": "pre-upgrade"}, 1, 0),
        (2, {"argocd.argoproj.io/sync-options": "Force=true,Replace=true"}, 1, 0),
        (2, {"kustomize.toolkit.fluxcd.io/force": "enabled"}, 1, 0),
        (1, {"kustomize.toolkit.fluxcd.io/force": "enabled"}, 0, 0),
    ],
)
def test_a_finished_job_runs_again(berth, cpu, hook, runs, status):
    def job(cpu):
        return obj("batch/v1", "Job", "migrate", spec={"template": {"spec": pod_spec(cpu=cpu)}})

    old = stored(job(1)) | {"status": {"succeeded": 1}}
    state = [node("n"), old, stored(pod("migrate-a", owner=old, on="n")) | {"status": {"phase": "Succeeded"}}]
    release = [job(cpu) | {"metadata": {"name": "migrate", "annotations": hook}}]
    assert len(berth("simulate", state, release, "-o=json").json["placed"]) == runs
    assert berth("simulate", state, release, GATE).status == status
    assert berth("simulate", state, release, GATE, "--ignore=spec.template").status == 0
    over_live = expand(admit(release, admit(state)))
    assert sum(each["kind"] == "Pod" for each in over_live) == 1 + runs


def test_a_template_with_a_node_name_gets_a_warning(berth):
    assert "no scheduler checks" in berth("simulate", [node("n"), workload("Deployment", "web", 1, on="n")]).err


def gpu_cluster(pytestconfig, request):
    example = yaml.safe_load_all((pytestconfig.rootpath / "examples" / "gpu-cluster.yaml").read_text())
    template = obj("resource.k8s.io/v1", "ResourceClaimTemplate", "gpu")
    template["spec"] = {"spec": {"devices": {"requests": [{"name": "gpu", **request}]}}}
    return [*(each for each in example if each["kind"] in ("Node", "DeviceClass", "ResourceSlice")), template]


ONE = {"deviceClassName": "gpu.example.com"}
CLAIMS = [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]


@pytest.mark.parametrize(
    ("asked", "hard", "placed"),
    [
        ({"exactly": ONE}, {GPUS: 2}, 2),
        ({"exactly": ONE}, {"count/resourceclaims.resource.k8s.io": 1}, 1),
        ({"exactly": ONE | {"allocationMode": "All"}}, {GPUS: 32}, 1),
        ({"firstAvailable": [ONE | {"name": "two", "count": 2}, ONE | {"name": "one"}]}, {GPUS: 2}, 1),
    ],
)
def test_quotas_charge_devices(berth, pytestconfig, asked, hard, placed):
    objects = [*gpu_cluster(pytestconfig, asked), quota(hard), workload("Deployment", "web", 3, resourceClaims=CLAIMS)]
    result = berth("simulate", objects, "-o=json").json
    assert len(result["placed"]) == placed
    assert [text[:38] for text in result["unschedulable"].values()] == ["its claim is forbidden: exceeded quota"] * (
        3 - placed
    )


@pytest.mark.parametrize("hard", [{}, {GPUS: 4}])
def test_a_rollout_frees_the_old_pods_devices(berth, pytestconfig, hard):
    state = [*gpu_cluster(pytestconfig, {"exactly": ONE}), quota(hard)]
    top, *pods = running("StatefulSet", "db", 4, resourceClaims=CLAIMS)
    slices = [each["spec"] for each in state if each["kind"] == "ResourceSlice"]
    devices = [(spec, each) for spec in slices for each in spec["devices"]]
    for member, (spec, device) in zip(pods, devices, strict=True):
        name, identity = member["metadata"]["name"], {key: member["metadata"][key] for key in ("name", "uid")}
        member["spec"]["nodeName"] = spec["nodeName"]
        member["status"] = {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": name}]}
        given = {"request": "gpu", "driver": spec["driver"], "pool": spec["pool"]["name"], "device": device["name"]}
        status = {"allocation": {"devices": {"results": [given]}}, "reservedFor": [{"resource": "pods", **identity}]}
        asked = {"devices": {"requests": [{"name": "gpu", "exactly": ONE}]}}
        state.append(obj("resource.k8s.io/v1", "ResourceClaim", name, owner=member, spec=asked, status=status))
    release = [changed("StatefulSet", "db", 4, cpu=1, resourceClaims=CLAIMS)]
    assert results(berth("simulate", [*state, top, *pods], release, "-o=json")) == [("complete", 4, 0)]


def test_a_selector_in_another_order_is_the_same(berth):
    before, after = ({"selector": {"matchLabels": dict.fromkeys(keys, "x")}} for keys in ("ab", "ba"))
    labels = dict.fromkeys("ab", "x")
    state = [node("n"), stored(workload("Deployment", "web", 1, labels=labels, spec=before))]
    assert berth("simulate", state, [changed("Deployment", "web", 1, labels=labels, spec=after)], GATE).status == 0


@pytest.mark.parametrize(("replicas", "placed"), [(None, 3), (4, 4), (0, 0)])
def test_an_autoscalers_minimum(berth, replicas, placed):
    spec = {"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "minReplicas": 3, "maxReplicas": 9}
    release = [
        obj("autoscaling/v2", "HorizontalPodAutoscaler", "web", spec=spec),
        changed("Deployment", "web", replicas),
    ]
    assert len(berth("simulate", [node("n")], release, "-o=json").json["placed"]) == placed


@pytest.mark.parametrize(("kind", "spec"), [("Deployment", {}), ("Deployment", {"paused": True}), ("StatefulSet", {})])
def test_fewer_replicas_free_room(berth, kind, spec):
    release = [changed(kind, "web", 1, cpu=1, spec=spec), changed("Deployment", "api", 4, cpu=1)]
    result = berth("simulate", [node("n"), *running(kind, "web", 4, cpu=1)], release, "-o=json")
    assert (results(result), len(result.json["placed"])) == ([("complete", 1, 0)], 3)


def reasons(result):
    assert result.status == int(bool(result.json["failures"]))
    return [(each["reason"], each["subject"]) for each in result.json["failures"]]


@pytest.mark.parametrize("as_given", [stored, dict], ids=["in a dump", "written by hand"])
def test_what_waited_already_counts_only_with_neither_a_release_nor_a_drain(berth, as_given):
    state = [node("n"), node("m"), as_given(pod("queued", cpu=64))]
    assert reasons(berth("simulate", state, [changed("Deployment", "api", 1)], GATE, "-o=json")) == []
    assert reasons(berth("simulate", state, [obj("v1", "ConfigMap", "settings")], GATE, "-o=json")) == []
    assert reasons(berth("simulate", state, "--drain=m", GATE, "-o=json")) == []
    assert reasons(berth("simulate", state, GATE, "-o=json")) == [("Pending", "Pod default/queued")]


def test_a_waiting_pod_of_the_release_counts(berth):
    db = workload("StatefulSet", "db", 1, cpu=64)
    state = [node("n"), stored(db), stored(replica(db, 0))]
    result = berth("simulate", state, [changed("StatefulSet", "db", 1, cpu=64)], GATE, "-o=json")
    assert reasons(result) == [("Pending", "StatefulSet default/db")]


def test_the_pods_that_a_releases_autoscaler_adds_count(berth):
    spec = {"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "minReplicas": 5}
    result = berth(
        "simulate", dump(), [obj("autoscaling/v2", "HorizontalPodAutoscaler", "web", spec=spec)], GATE, "-o=json"
    )
    assert reasons(result) == [("Pending", "Deployment default/web")]


@pytest.mark.parametrize(("room", "failures"), [(2, []), (1, [("Down", "Deployment default/web")])])
def test_a_release_that_evicts_a_service(berth, room, failures):
    release = [changed("Deployment", "api", 1, cpu=4, priority=9)]
    assert reasons(berth("simulate", [*dump(), node("m", cpu=room)], release, GATE, "-o=json")) == failures


def test_the_victims_of_a_pod_that_waited_already_do_not_count(berth):
    state = [*dump(), stored(pod("urgent", cpu=4, priority=9))]
    result = berth("simulate", state, [changed("Deployment", "api", 1)], GATE, "-o=json")
    assert (len(result.json["preempted"]), reasons(result)) == (2, [])


@pytest.mark.parametrize("change", [("--drain=n",), ([changed("Deployment", "api", 1, cpu=4, priority=9)],)])
def test_a_pod_with_no_controller_is_lost(berth, change):
    state = [node("n"), node("m", cpu=1), stored(pod("notebook", on="n", cpu=1))]
    assert reasons(berth("simulate", state, *change, GATE, "-o=json")) == [("Down", "Pod default/notebook")]


@pytest.mark.parametrize(
    ("name", "flags", "is_served"),
    [
        ("brth", (), False),
        ("berth", (), True),
        ("default-scheduler", (), True),
        ("other", (), True),
        ("packed", ("--scheduler-name=packed",), True),
    ],
)
def test_a_scheduler_that_nobody_serves(berth, name, flags, is_served):
    state = [node("n"), stored(pod("theirs", on="n", schedulerName="other"))]
    result = berth("simulate", state, [changed("Deployment", "api", 1, schedulerName=name)], *flags, GATE, "-o=json")
    assert reasons(result) == ([] if is_served else [("NoScheduler", "Deployment default/api")])


QUORUM = {"berth/ha-policy": "quorum", "berth/ha-topology-key": ZONE}


def members(zones, annotations):
    db = workload("StatefulSet", "db", len(zones), annotations=annotations)
    pods = [replica(db, index, on=f"n{index}") for index in range(len(zones))]
    return [*(node(f"n{index}", zone=zone) for index, zone in enumerate(zones)), *map(stored, (db, *pods))]


@pytest.mark.parametrize(
    ("zones", "replicas", "fails"),
    [
        pytest.param("aabbc", 3, True, id="the majority is left in one zone"),
        pytest.param("abcab", 3, False, id="one is left in each"),
        pytest.param("aaabc", 3, False, id="it was not safe before"),
        pytest.param("abc", 5, False, id="it grows"),
        pytest.param("abc", 0, False, id="it is shut down"),
    ],
)
def test_a_release_that_costs_a_quorum_its_safety(berth, zones, replicas, fails):
    release = [changed("StatefulSet", "db", replicas, annotations=QUORUM)]
    result = berth("simulate", members(zones, QUORUM), release, GATE, "-o=json")
    assert reasons(result) == ([("Quorum", "default/db")] if fails else [])


def test_a_stateful_set_without_a_policy_gets_a_warning_unless_it_loses_its_majority(berth):
    result = berth("simulate", members("aabbc", {}), [changed("StatefulSet", "db", 3)], GATE)
    warning = (
        "default/db, if it is a quorum, ends with 2 of 3 members in zone a, and would lose its majority with zone a"
    )
    assert (result.status, result.lines[1]) == (0, f"Warning: {warning}")
    result = berth("simulate", members("aab", {}), f"--drain={ZONE}", GATE)
    assert result.lines[-1] == "default/db: loses its majority: 0 of 3 members are up, and it needs 2"


def job(labels=None, pod_annotations=None, **spec):
    template = {"metadata": {"annotations": pod_annotations or {}}, "spec": pod_spec()}
    return obj("batch/v1", "Job", "train", labels=labels, spec={"template": template, **spec})


def volcano_job(task=None, **spec):
    tasks = [{"replicas": 1, "template": {"spec": pod_spec()}, **(task or {})}]
    return obj("batch.volcano.sh/v1alpha1", "Job", "train", spec={"tasks": tasks, "queue": "default", **spec})


@pytest.mark.parametrize(
    ("released", "name"),
    [
        (obj("argoproj.io/v1alpha1", "Rollout", "web", spec={"replicas": 9}), "Rollout"),
        (obj("scheduling.sigs.k8s.io/v1alpha1", "ElasticQuota", "team"), "ElasticQuota"),
        (obj("kueue.x-k8s.io/v1beta1", "LocalQueue", "team"), "LocalQueue"),
        (job({"kueue.x-k8s.io/queue-name": "team"}, suspend=True), "kueue.x-k8s.io/queue-name"),
        (job(None, {"gang.scheduling.koordinator.sh/name": "g"}), "gang.scheduling.koordinator.sh/name"),
        (volcano_job(networkTopology={"mode": "hard"}), "networkTopology"),
        (volcano_job(queue="small"), "queue"),
        (volcano_job({"partitionPolicy": {"totalPartitions": 1}}), "partitionPolicy"),
        (obj("jobset.x-k8s.io/v1alpha2", "JobSet", "j", spec={"volumeClaimPolicies": [{}]}), "JobSet"),
        (changed("Deployment", "api", 1, on="n"), "nodeName"),
    ],
)
def test_what_cannot_be_judged_is_no_pass_until_it_is_ignored(berth, released, name):
    result = berth("simulate", dump(), [released], GATE, "-o=json")
    assert (result.status, [each["name"] for each in result.json["unjudged"]]) == (2, [name])
    assert result.err.endswith(f"give --ignore {name}\n")
    assert berth("simulate", dump(), [released], GATE, f"--ignore={name}").status == 0
    assert berth("simulate", dump(), [released]).status == 0


def test_another_schedulers_gang_matters_only_if_it_is_disturbed(berth):
    gang = running("StatefulSet", "train", 1, labels={"pod-group.scheduling.sigs.k8s.io": "g"})
    state = [node("n"), node("m"), *map(stored, (*gang, obj("scheduling.sigs.k8s.io/v1alpha1", "PodGroup", "g")))]
    assert [berth("simulate", state, f"--drain={name}", GATE).status for name in "mn"] == [0, 2]


def test_another_schedulers_quota_matters_only_in_its_namespace(berth):
    state = [node("n"), stored(obj("scheduling.sigs.k8s.io/v1alpha1", "ElasticQuota", "team", namespace="team"))]
    release = [changed("Deployment", "api", 1)]
    assert [berth("simulate", state, release, f"-n={name}", GATE).status for name in ("shop", "team")] == [0, 2]


def test_a_replica_that_waited_may_take_an_evicted_ones_place(berth):
    web = workload("ReplicaSet", "web", 2, affinity=repels({"app": "web"}, ZONE))
    state = [node("n", zone="a"), node("m", zone="a"), *map(stored, (web, replica(web, 0, on="n"), replica(web, 1)))]
    result = berth("simulate", state, "--drain=n", GATE, "-o=json")
    assert (result.json["placed"], reasons(result)) == ({"default/web-1": "m"}, [])


NEWER = {"tolerations": [{"key": "version", "operator": "SemverGt", "value": "1.2.3"}]}


def test_a_dumps_newer_value_stops_only_what_needs_it(berth):
    state = [node("n"), node("m"), *map(stored, running("StatefulSet", "db", 1, **NEWER))]
    result = berth("simulate", state, [changed("Deployment", "api", 1)], GATE)
    assert (result.status, "newer than Berth" in result.err, "not 'SemverGt'" in result.err) == (0, True, True)
    assert berth("simulate", state, "--drain=n", GATE).status == 2


def test_a_releases_unknown_value_is_refused_unless_the_cluster_is_newer_than_berth(berth):
    release = [changed("Deployment", "api", 1, **NEWER)]
    refused = berth("simulate", dump(), release, "-o=json")
    assert (refused.status, refused.out, "not 'SemverGt'" in refused.err) == (2, "", True)
    result = berth("simulate", dump(), release, "--kubernetes-version=1.99", GATE, "-o=json")
    assert (result.status, [each["subject"] for each in result.json["unjudged"]]) == (2, ["Deployment default/api"])


def disks(size="1Gi", labels=None, **spec):
    spec |= {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
    return {"volumeClaimTemplates": [{"metadata": {"name": "data", "labels": labels or {}}, "spec": spec}]}


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        (disks("1024Mi"), None),
        (disks("2Gi"), "volumeClaimTemplates"),
        (disks(labels={"chart": "db-2"}), "volumeClaimTemplates"),
        (disks(storageClassName="fast"), "volumeClaimTemplates"),
        ({"serviceName": "other"}, "serviceName"),
        ({"podManagementPolicy": "OrderedReady"}, "podManagementPolicy"),
    ],
)
def test_a_statefulset_whose_update_the_server_would_refuse(berth, spec, field):
    state = [node("n"), *map(stored, running("StatefulSet", "db", 1, spec=disks(volumeMode="Filesystem")))]
    result = berth("simulate", state, [changed("StatefulSet", "db", 1, spec=spec)], GATE)
    assert (result.status, f"spec.{field} differs" in result.err) == ((2, True) if field else (0, False))


@pytest.mark.parametrize(
    ("release", "stopped"),
    [
        pytest.param(queues.quota("a", 3, parent="top"), [], id="beside a queue that was wrong already"),
        pytest.param(queues.quota("a", 5, parent="top"), ["Queue a"], id="more than the parent has"),
        pytest.param(queues.quota("top", 6), ["Queue top"], id="less than the children have"),
        pytest.param(queues.quota("a", 4, parent="tpo"), ["Queue a"], id="a misspelt parent"),
    ],
)
def test_a_quota_that_would_stop_its_queue(berth, release, stopped):
    tree = [queues.quota("top", 8), *(queues.quota(name, 4, parent="top") for name in "ab")]
    state = [queues.gpu_node("n", 16), *map(stored, [*tree, queues.quota("other", 1, parent="absent")])]
    result = berth("simulate", state, [release], GATE, "-o=json")
    assert (result.status, [each["subject"] for each in result.json["failures"]]) == (len(stopped), stopped)
    assert len(warnings := result.err.splitlines()) == len(set(warnings))
