"""Releases that `simulate --fail-on-pending` must not pass."""

import pytest
import yaml

from scheduler.manifests.admission import admit
from scheduler.manifests.expansion import expand
from tests.builders import container, node, obj, pod, pod_spec, workload
from tests.cli.releases import changed, quota, results, running, stored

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


@pytest.mark.parametrize(("cpu", "hook", "runs"), [(1, {}, 0), (2, {}, 1), (1, {"helm.sh/hook": "pre-upgrade"}, 1)])
def test_a_finished_job_runs_again(berth, cpu, hook, runs):
    def job(cpu):
        return obj("batch/v1", "Job", "migrate", spec={"template": {"spec": pod_spec(cpu=cpu)}})

    old = stored(job(1)) | {"status": {"succeeded": 1}}
    state = [node("n"), old, stored(pod("migrate-a", owner=old, on="n")) | {"status": {"phase": "Succeeded"}}]
    release = [job(cpu) | {"metadata": {"name": "migrate", "annotations": hook}}]
    assert len(berth("simulate", state, release, "-o=json").json["placed"]) == runs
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
