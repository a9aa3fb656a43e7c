"""`explain` names what to change, finds a workload's pods, and serves a user who may read only one namespace."""

import pytest

from scheduler.analysis.explanation import group_key
from scheduler.sandbox import wait_until
from tests.builders import HOSTNAME, claim, node, obj, pod, repels, replica, volume, workload
from tests.devices import builders as dra
from tests.live import Service, wait_pending
from tests.offline import Offline
from tests.quotas.support import quota

GPU = "nvidia.com/gpu"
TOLERANT = {"tolerations": [{"key": GPU, "operator": "Exists"}]}


def cluster():
    """The nodes that could serve a pod come last, by name and in the file."""
    gpus = {"cpu": 32, "extra": {GPU: "4"}, "taints": {GPU: "NoSchedule"}}
    return [
        *(node(f"a{index}") for index in range(4)),
        node(
            "cordoned",
            labels={"pool": "closed"},
            cordoned=True,
            taints={"node.kubernetes.io/unschedulable": "NoSchedule"},
        ),
        node("db", labels={"pool": "db"}, taints={"dedicated": "NoSchedule"}),
        node("down", labels={"pool": "edge"}, taints={"node.kubernetes.io/not-ready": "NoSchedule"}),
        node("dra", cpu=2),
        dra.device_class(),
        dra.device_slice("dra", dra.gpus(2)),
        node("gpu1", **gpus),
        node("gpu2", **gpus),
        with_gpus("runs", 2, on="gpu1", **TOLERANT),
    ]


def with_gpus(name, count, cpu=1, **fields):
    amounts = {"cpu": str(cpu), GPU: str(count)}
    return pod(name, containers=[{"name": "c", "resources": {"requests": amounts, "limits": amounts}}], **fields)


def gang(count, gpus=1, size=None, annotations=None, last=None, **fields):
    stated = {"berth/gang-size": str(size or count), **(annotations or {})}
    fields |= {"labels": {"scheduling.x-k8s.io/pod-group": "g"}, "annotations": stated}
    names = ["p", *(f"p{index}" for index in range(1, count))]
    return [with_gpus(name, gpus, **fields, **(last or {} if name == names[-1] else {})) for name in names]


def on_node(name, most):
    made = quota("default", 0, most, name=name)
    made["metadata"]["annotations"]["berth/node-selector"] = f"{HOSTNAME}={name}"
    return made


GATED = {"schedulingGates": [{"name": "example.com/approval"}]}
CASES = {
    "a GPU pod's taint": ([with_gpus("p", 1)], [("taint", f"{GPU}:NoSchedule", "gpu1")]),
    "a large GPU pod's taint": ([with_gpus("p", 1, cpu=8)], [("taint", f"{GPU}:NoSchedule", "gpu1")]),
    "its pool's taint": ([pod("p", nodeSelector={"pool": "db"})], [("taint", "dedicated:NoSchedule", "db")]),
    "its pool's cordon": ([pod("p", nodeSelector={"pool": "closed"})], [("cordon", "", "cordoned")]),
    "its pool is down": ([pod("p", nodeSelector={"pool": "edge"})], [("not-ready", "", "down")]),
    "a misspelt selector": ([pod("p", nodeSelector={"pool": "bd"})], [("selector", "NodeAffinity", "a0")]),
    "too many GPUs": ([with_gpus("p", 8, **TOLERANT)], [("size", GPU, "gpu2")]),
    "GPU nodes are no place for a large pod": ([pod("p", cpu=6)], [("size", "cpu", "a0")]),
    "too many devices": (dra.asking("p", dra.option(4)), [("size", "devices", "dra")]),
    "its devices lack CPU": (dra.asking("p", cpu=3), [("size", "cpu", "dra")]),
    "its devices are taken": ([*dra.asking("p"), *dra.holding("h", "dra", "gpu-0", "gpu-1")], [("room", "", "dra")]),
    "its disk's node, however much that needs": (
        [volume("v", host="db"), claim("c", bound_to="v"), pod("p", claims=["c"], cpu=1), pod("all", cpu=4, on="db")],
        [("taint", "dedicated:NoSchedule", "db"), ("room", "", "db")],
    ),
    "a gate": ([pod("p", **GATED)], [("gate", "example.com/approval")]),
    "a quota": ([quota("default", 1, 2), with_gpus("p", 1, **TOLERANT)], [("quota", "OverQuota")]),
    "a gate, a quota and a taint": (
        [quota("default", 1, 2), with_gpus("p", 1, **GATED)],
        [("gate", "example.com/approval"), ("quota", "OverQuota"), ("taint", f"{GPU}:NoSchedule", "gpu1")],
    ),
    "the quotas for both of its nodes": (
        [on_node("gpu1", 2), on_node("gpu2", 0), with_gpus("p", 1, **TOLERANT)],
        [("quota", "OverQuota")],
    ),
    "the quota for the only node that it selects": (
        [on_node("gpu1", 2), on_node("gpu2", 4), with_gpus("p", 1, nodeSelector={HOSTNAME: "gpu1"}, **TOLERANT)],
        [("quota", "OverQuota")],
    ),
    "a gang's quota": ([quota("default", 1, 4), *gang(3, **TOLERANT)], [("quota", "OverQuota")]),
    "a gang's quota for some nodes, and room on each": (
        [
            quota("default", 0, 4, on="h100"),
            *(node(name, extra={GPU: "8"}, labels={"model": "h100"}) for name in ("h1", "h2")),
            *(with_gpus(name, 1, on=name, namespace="other") for name in ("h1", "h2")),
            *gang(2, 8),
        ],
        [("quota", "OverQuota"), ("room", "", "h1", "h2")],
    ),
    "a gang's taint": (gang(3), [("taint", f"{GPU}:NoSchedule", "gpu1")]),
    "a gang's room": (gang(2, 4, **TOLERANT), [("room", "", "gpu1")]),
    "a gated member": (gang(3, last=GATED, **TOLERANT), [("gate", "example.com/approval")]),
    "a member's claim": (gang(3, last={"claims": ["absent"]}, **TOLERANT), [("pod", "")]),
    "a missing member": (gang(2, size=3, **TOLERANT), [("gang", "")]),
    "a misspelt topology": (gang(2, annotations={"berth/topology-required": "rak"}, **TOLERANT), [("gang", "rak")]),
}


@pytest.mark.parametrize(("objects", "changes"), CASES.values(), ids=CASES)
def test_names_the_smallest_change_and_its_node_first(berth, objects, changes):
    (cause,) = (each["cause"] for each in berth("explain", cluster() + objects, "p", "-o=json").json["pods"])
    assert [(each["kind"], each["subject"], *each["nodes"]) for each in cause["changes"]] == changes
    lines = berth("explain", cluster() + objects, "p").lines
    assert [line.partition(": ")[2] for line in lines[1 : len(changes) + 1]] == [c["text"] for c in cause["changes"]]
    misses = [line.partition(":")[0] for line in lines if line.partition(": ")[2].startswith(("has ", "is ", "does "))]
    assert misses[:1] == list(changes[-1][2:3]) or not changes[-1][2:]


def advice(berth, objects):
    return [each["text"] for each in berth("explain", objects, "p", "-o=json").json["pods"][0]["cause"]["changes"]]


@pytest.mark.parametrize(
    ("asked", "change", "lack"),
    [
        (
            dra.option(share={"memory": "100Gi"}),
            "Claim less, or add a node with more",
            "that can give request a 100Gi of memory: the most is 80Gi",
        ),
        (
            dra.option(share={"cores": "3"}),
            "Claim less, or add a node with more",
            "that can give request a 3 of cores: the most is 0",
        ),
        (dra.option(1, "false"), "Add a node with such devices, or change the claim", "that matches request a"),
    ],
)
def test_a_claim_that_no_device_could_serve(berth, asked, change, lack):
    devices = [dra.device(f"gpu-{size}", capacity={"memory": f"{size}Gi"}, shared=True) for size in (40, 80)]
    objects = [node("plain"), node("z"), dra.device_class(), dra.device_slice("z", devices), *dra.asking("p", asked)]
    assert advice(berth, objects) == [f"{change}: {'z' if 'most' in lack else 'plain'} has no gpu device {lack}."]


def test_a_gangs_own_members_are_not_counted_as_used_room(berth):
    objects = [node("n", cpu=32, extra={GPU: "4"}), with_gpus("runs", 2, on="n"), *gang(3)]
    assert advice(berth, objects) == [
        f"Free room on n, or add a node like it: 3 members would need 3 {GPU}, and it has 2 free."
    ]


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        (4, ["Free room on b, or add a node like it: 2 members would need more devices than it has free."]),
        (
            5,
            [
                "Free room on b, or add a node like it: 2 members would need more devices than it has free.",
                "Add a node like a: the gang's other members fill it.",
            ],
        ),
    ],
)
def test_room_is_not_to_be_freed_where_the_gang_itself_has_the_devices(berth, size, expected):
    nodes = [*map(node, "abc"), dra.device_class(), *(dra.device_slice(name, dra.gpus(2)) for name in "ab")]
    members = gang(size)
    members = [each | {"spec": dra.pod(each["metadata"]["name"])["spec"]} for each in members]
    claims = [dra.claim(each["metadata"]["name"]) for each in members]
    assert advice(berth, [*nodes, *dra.holding("h", "b", "gpu-0", "gpu-1"), *members, *claims]) == expected


def test_nodes_that_could_never_serve_it_are_no_near_misses(berth):
    assert "0 of 0" not in berth("explain", cluster() + dra.asking("p", dra.option(4))).out


def test_a_quota_is_given_with_its_figures(berth):
    lines = berth("explain", [*cluster(), quota("default", 1, 4), *gang(3, **TOLERANT)], "p").lines
    assert lines[0] == "default/p waits for its queue's quota (alone, 2 of 10 nodes can take it)"
    assert f"uses 2 {GPU} of its max of 4, and this gang's 3 pods need 3" in lines[1]


PROTECTED = {"annotations": {"berth/preemptible": "false"}}
LESS, WAIT = "Raise the quota, or ask for less", "Raise the quota, or let the queue's other work end"


@pytest.mark.parametrize(
    ("objects", "advice"),
    [
        pytest.param([quota("default", 1, 3), with_gpus("p", 3)], WAIT, id="just its max"),
        pytest.param([quota("default", 1, 3), with_gpus("p", 4)], LESS, id="above its max"),
        pytest.param([quota("default", 1, 3), with_gpus("p", 4, **GATED)], LESS, id="behind a gate"),
        pytest.param([quota("default", 1, 3), *gang(3)], WAIT, id="a gang of just its max"),
        pytest.param([quota("default", 1, 3), *gang(4)], LESS, id="a gang above its max"),
        pytest.param([quota("default", 1, 3), *gang(4, last={"on": "gpu2"})], LESS, id="with a running member"),
        pytest.param([quota("default", 0, 9, parent="up"), quota("up", 0, 3), *gang(4)], LESS, id="a parent's max"),
        pytest.param([quota("default", 1, 9), with_gpus("p", 2, **PROTECTED)], LESS, id="protected, above its min"),
        pytest.param([on_node("gpu1", 3), on_node("gpu2", 0), with_gpus("p", 2, **TOLERANT)], WAIT, id="one of two"),
    ],
)
def test_waiting_is_advised_only_for_what_the_quota_could_hold(berth, objects, advice):
    (answer,) = berth("explain", cluster() + objects, "p", "-o=json").json["pods"]
    texts = [each["text"] for each in answer["cause"]["changes"] if each["kind"] == "quota"]
    assert [text.partition(":")[0] for text in texts] == [advice]


def test_a_gang_is_told_of_its_queues_rights_only_if_it_lacks_room(berth):
    def told(members):
        return berth("explain", [*cluster(), quota("default", 1), *members], "p").out

    assert "Queue default would borrow" in told(gang(2, 4, **TOLERANT))
    for members in (
        gang(3),
        gang(3, last={"claims": ["absent"]}, **TOLERANT),
        gang(2, annotations={"berth/topology-required": "rak"}, **TOLERANT),
    ):
        assert "Its gang g needs" in (out := told(members))
        assert not any(words in out for words in ("would borrow", "within its guarantee", "It needs room"))


def test_a_queue_whose_quota_is_invalid_is_not_next(berth):
    quotas = [quota("bad", 4, 2), quota("two", 4, name="a"), quota("two", 4, name="b"), quota("valid", 0)]
    objects = [*cluster(), *quotas, *(with_gpus("p", 1, namespace=name) for name in ("bad", "two", "valid"))]
    waiting = [each for each in berth("queues", objects, "-o=json").json["queues"] if each["waiting"]]
    assert [each["namespace"] for each in waiting] == ["valid", "bad", "two"]
    assert not any(each["waiting"][0]["guaranteed"] for each in waiting)
    assert berth("queues", objects).lines[-1].endswith("no: its quota is invalid")


def workloads():
    deployment = workload("Deployment", "web", 3, cpu=9)
    revision = workload("ReplicaSet", "web-1", 3, owner=deployment, cpu=9, labels={"app": "web"})
    job = obj(
        "batch/v1", "Job", "train", namespace="ml", spec={"parallelism": 2, "template": {"spec": pod("")["spec"]}}
    )
    job["spec"]["template"]["spec"]["restartPolicy"] = "Never"
    db = workload("StatefulSet", "db", 1)
    pods = [replica(revision, 0, on="n"), replica(revision, 1), replica(revision, 2), replica(db, 0, on="n")]
    return [node("n", cpu=10), deployment, revision, job, db, *pods, pod("db", namespace="job")]


@pytest.mark.parametrize(
    ("words", "found"),
    [
        (["deployment/web"], ["web-1", "web-1"]),
        (["deploy/web", "rs/web-1", "web-1-1"], ["web-1", "web-1"]),
        (["jobs.batch/train", "-n", "ml"], ["train", "train"]),
        (["job/train"], ["train", "train"]),
        (["sts/db"], []),
        (["job/db"], ["db"]),  # The pod of a namespace that has a kind's name.
    ],
)
def test_finds_a_workloads_pending_pods(berth, words, found):
    assert [each["name"][:5] for each in berth("explain", workloads(), *words, "-o=json").json["pods"]] == found


def test_says_so_if_a_workload_has_no_pending_pod_or_does_not_exist(berth):
    assert berth("explain", workloads(), "sts/db").lines == [
        "No pod of statefulset default/db is pending: 1 has a node."
    ]
    assert "1 more pod like it: web-1-2" in berth("explain", workloads(), "deploy/web").lines
    wrong = berth("explain", workloads(), "job/trian")
    assert (wrong.status, "no job 'trian' in any namespace; did you mean ml/train?" in wrong.err) == (2, True)


def test_says_why_a_live_workloads_pods_cannot_be_created(box, berth):
    bounded = obj("v1", "ResourceQuota", "team", spec={"hard": {"requests.cpu": "1"}})
    box.api.create_all([node("n"), bounded])
    wait_until(lambda: box.api.get("ResourceQuota", "team").get("status", {}).get("used"), "the quota's status")
    box.api.create_all([workload("ReplicaSet", "web", 2, cpu=2), workload("ReplicaSet", "idle", 0, cpu=2)])
    web, idle = berth("explain", "--kubeconfig", box.kubeconfig_for(), "rs/web", "rs/idle").lines
    assert "2 pods cannot be created, since the pod is forbidden: exceeded quota: team" in web
    assert idle.endswith("it has no active pod.")


def test_replicas_with_labels_of_their_own_are_shown_once(berth):
    lines = berth("explain", [node("n"), workload("StatefulSet", "db", 12, cpu=9)], "sts/db").lines
    assert lines[0] == "default/db-0 cannot be placed: 0 of 1 node can take it"
    assert lines[3].startswith("11 more pods like it")


def test_labels_split_an_overview_only_where_a_rule_could_refuse_them():
    def groups(*others):
        pods = (pod(f"p{index}", labels={"id": str(index)}) for index in range(20))
        engine = Offline(node("n"), *others, *pods).engine
        return len({group_key(engine, each, ownerless_too=True) for each in engine.pending() if each.name != "picky"})

    assert groups() == 1
    assert groups(pod("picky", on="n", affinity=repels({"id": "3"}))) == 2
    assert groups(pod("picky", affinity=repels({"id": "3"}), status={"nominatedNodeName": "n"})) == 2


def test_a_namespaces_admin_gets_the_record_and_is_told_what_is_hidden(box, berth):
    box.api.create({"kind": "ServiceAccount", "metadata": {"name": "tenant"}})
    subjects = [{"kind": "ServiceAccount", "name": "tenant", "namespace": box.namespace}]
    for role in ("admin", "edit", "view"):  # Together they are the role admin, which no controller gathers here.
        reference = {"kind": "ClusterRole", "name": f"system:aggregate-to-{role}"}
        binding = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": {"name": role}}
        box.api.create(binding | {"subjects": subjects, "roleRef": reference})
    tenant = "explain", "--kubeconfig", box.kubeconfig_for(token=box.service_account_token("tenant"))
    box.api.create_all([node("n"), pod("p", cpu=9), pod("gated", **GATED), workload("Deployment", "web", 2, cpu=8)])
    Service(box)
    recorded = wait_pending(box, "p")

    def reasons():
        result = berth(*tenant, "deployment/web", "-o=json")
        return [{event["reason"] for event in each["events"]} for each in result.json["pods"]] if result.out else []

    wait_until(lambda: reasons() == [{"ScalingReplicaSet", "SuccessfulCreate", "FailedScheduling"}] * 2, "the events")
    result = berth(*tenant, "p")
    assert (result.status, result.lines[0]) == (0, f"{box.namespace}/p waits (Unschedulable): {recorded['message']}")
    assert "Berth cannot see nodes or other namespaces' pods and quotas" in result.lines[-1]
    assert "To change: Remove the scheduling gate example.com/approval from gated." in berth(*tenant).lines
    assert berth(*tenant, "-o=json").json["cannotSee"] == ["nodes", "other namespaces' pods and quotas"]
    for words, status, said in (
        (["absent"], 2, "there is no pod 'absent'"),
        (["-n", "kube-system"], 1, "you may not list the pods of namespace kube-system"),
        (["kube-system/p"], 1, "you may not list pods in namespace kube-system"),
        (["p", "-A"], 1, "cannot list nodes"),
    ):
        result = berth(*tenant, *words)
        assert (result.status, said in result.err) == (status, True), result.err
