"""What we make of a file, beside what the real API server and controllers make of it."""

from collections import Counter

from predicates.model.pods import parse_pod
from scheduler.manifests.admission import admit
from scheduler.manifests.expansion import expand
from scheduler.sandbox import stand_in_node, wait_until
from tests.builders import REQUIRED
from tests.manifests.builders import claim_spec, obj, of_kind, pod, pod_spec, workload

MADE_UP_LABELS = ("pod-template-hash", "controller-revision-hash", "controller-uid")


def in_namespace(box, objects):
    return [each | {"metadata": each["metadata"] | {"namespace": box.api.namespace}} for each in objects]


def meaning(raw):
    parsed = parse_pod(raw)
    return parsed.template, parsed.priority, parsed.may_preempt, parsed.scheduler_name


def test_pods_are_admitted_alike(box, read):
    limit = {"type": "Container", "max": {"memory": "2Gi"}, "defaultRequest": {"cpu": "50m"}}
    scheduling = {"nodeSelector": {"vm": "yes"}, "tolerations": [{"key": "vm", "operator": "Exists"}]}
    policies = [
        obj("PriorityClass", "meek", value=7, preemptionPolicy="Never"),
        obj("RuntimeClass", "vm", handler="vm", overhead={"podFixed": {"cpu": "250m"}}, scheduling=scheduling),
        obj("LimitRange", "limits", spec={"limits": [limit]}),
    ]
    term = {"topologyKey": "zone", "labelSelector": {}, "matchLabelKeys": ["a", "absent"], "mismatchLabelKeys": ["b"]}
    sidecar = {"name": "side", "image": "x", "restartPolicy": "Always", "resources": {"limits": {"cpu": "300m"}}}
    whole = pod("whole", resources={"requests": {"cpu": "1"}}, initContainers=[sidecar])
    whole["spec"]["resources"] = {"limits": {"cpu": "4", "memory": "5Gi"}}
    pods = [
        pod("plain"),
        pod("limits", resources={"limits": {"cpu": "2", "memory": "1Gi"}, "requests": {"cpu": "1"}}),
        pod("meek", priorityClassName="meek"),
        pod("critical", priorityClassName="system-node-critical"),
        pod("vm", runtimeClassName="vm"),
        pod("tolerant", tolerations=[{"operator": "Exists"}]),
        pod("host", hostNetwork=True, containers=[{"name": "app", "image": "x", "ports": [{"containerPort": 80}]}]),
    ]
    keys = pod("keys", {"labels": {"a": "1", "b": "2"}}, affinity={"podAntiAffinity": {REQUIRED: [term]}})
    # Older servers drop these fields.
    minor = int(box.api.request("GET", "/version")["gitVersion"].split(".")[1])
    pods += [each for since, each in ((31, keys), (34, whole)) if minor >= since]
    ours = of_kind(admit(read(in_namespace(box, policies + pods))), "Pod")
    for policy in policies:
        box.api.create(policy)

    def dry_run(raw):
        return box.api.request("POST", box.api.path("Pod") + "?dryRun=All", raw | {"apiVersion": "v1"})

    assert {name: meaning(raw) for name, raw in ours.items()} == {
        raw["metadata"]["name"]: meaning(dry_run(raw)) for raw in pods
    }


def test_workloads_are_expanded_alike(box, read):
    nodes = [
        stand_in_node("plain", labels={"rack": "2"}),
        stand_in_node("tainted", labels={"rack": "2"}, taints=[{"key": "gpu", "effect": "NoSchedule"}]),
        stand_in_node("low-rack", labels={"rack": "1"}),
    ]
    racks = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "Gt", "values": ["1"]}]}]}
    scratch = [{"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": claim_spec()}}}]
    database = {"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim_spec()}], "replicas": 2}
    batch = {"parallelism": 2, "completions": 5, "completionMode": "Indexed"}
    workloads = [
        workload("Deployment", "web", pod_spec({"limits": {"cpu": "1"}}), replicas=2),
        workload("StatefulSet", "db", pod_spec(volumes=scratch), podManagementPolicy="Parallel", **database),
        workload("Job", "batch", pod_spec(restartPolicy="Never"), **batch),
        workload("DaemonSet", "agent", pod_spec(hostNetwork=True, affinity={"nodeAffinity": {REQUIRED: racks}})),
    ]
    ours = expand(admit(read(nodes + in_namespace(box, workloads))))
    for each in nodes + workloads:
        box.api.create(each)

    def summary(raw):
        parsed = parse_pod(raw)
        labels = {key: "" if key.endswith(MADE_UP_LABELS) else value for key, value in parsed.labels.items()}
        labels.pop("pod-template-generation", None)
        return meaning(raw), parsed.owner.kind, frozenset(labels.items()), tuple(use.name for use in parsed.claims)

    claims = of_kind(ours, "PersistentVolumeClaim")
    wait_until(lambda: len(box.api.list("Pod")) >= 7, "the controllers' pods")
    wait_until(lambda: len(box.api.list("PersistentVolumeClaim")) >= 4, "the controllers' claims")
    assert Counter(map(summary, of_kind(ours, "Pod").values())) == Counter(map(summary, box.api.list("Pod")))
    assert claims.keys() == of_kind(box.api.list("PersistentVolumeClaim"), "PersistentVolumeClaim").keys()

    dump = [each for kind in ("Node", "Deployment", "ReplicaSet", "StatefulSet", "Job") for each in box.api.list(kind)]
    dump += [each for kind in ("DaemonSet", "Pod", "PersistentVolumeClaim") for each in box.api.list(kind)]
    assert len(expand(admit(read(dump)))) == len(dump) + 1  # Only the Namespace is missing.
    reapplied = expand(admit(read(in_namespace(box, workloads)), dump))
    assert of_kind(reapplied, "Pod") == of_kind(dump, "Pod")
