import copy

import pytest

from scheduler.errors import InputError
from scheduler.manifests.admission import admit
from scheduler.manifests.expansion import expand
from tests.manifests.builders import claim_spec, obj, of_kind, owned_by, pod, pod_spec, stored, workload

ENDING = {"deletionTimestamp": "2025-01-01T00:00:00Z"}
INDEX = "batch.kubernetes.io/job-completion-index"
SCRATCH = [{"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": claim_spec()}}}]


@pytest.fixture
def created(read):
    def created(given, live=(), kind="Pod"):
        objects = admit(read(given), live)
        before = copy.deepcopy(objects)
        expanded = expand(objects)
        assert objects == before
        assert expand(expanded) == expand(objects) == expanded
        known = {each["metadata"]["uid"] for each in objects}
        return of_kind([each for each in expanded if each["metadata"]["uid"] not in known], kind)

    return created


def test_only_active_pods_count(created):
    owner = owned_by("ReplicaSet", "web")
    pods = [pod("a", owner), pod("b", owner | ENDING), pod("c", owner, {"phase": "Failed"})]
    adopted = pod("d", {"labels": {"app": "web"}})
    assert len(created([workload("ReplicaSet", "web", replicas=5), *pods, adopted])) == 3


@pytest.mark.parametrize(("image", "new_sets"), [("app", 0), ("app:2", 1)])
def test_scaling_a_live_deployment(read, created, image, new_sets):
    live = stored(expand(admit(read([workload("Deployment", "web", replicas=2)]))))
    scaled = [workload("Deployment", "web", {"containers": [{"name": "app", "image": image}]}, replicas=5)]
    assert [each["spec"]["containers"][0]["image"] for each in created(scaled, live).values()] == [image] * 3
    assert len(created(scaled, live, "ReplicaSet")) == new_sets


def test_a_dump_without_replica_sets_is_not_doubled(created):
    member = pod("web-abc-x", owned_by("ReplicaSet", "web-abc") | {"labels": {"pod-template-hash": "abc"}})
    assert len(created([workload("Deployment", "web", replicas=3), member])) == 2


def test_a_stateful_set_fills_its_gaps_and_keeps_its_claims(created):
    templates = [{"metadata": {"name": "data"}, "spec": claim_spec()}]
    given = [
        workload("StatefulSet", "db", replicas=3, ordinals={"start": 1}, volumeClaimTemplates=templates),
        pod("db-1", owned_by("StatefulSet", "db")),
        pod("db-2", owned_by("StatefulSet", "db") | ENDING),
        obj("PersistentVolumeClaim", "data-db-2", spec=claim_spec()),
    ]
    assert list(created(given)) == ["db-2", "db-3"]
    assert list(created(given, kind="PersistentVolumeClaim")) == ["data-db-3"]


@pytest.mark.parametrize(
    ("spec", "status", "count"),
    [
        ({}, {}, 1),
        ({"completions": 9}, {}, 1),
        ({"parallelism": 4}, {}, 4),
        ({"parallelism": 4}, {"succeeded": 1}, 0),
        ({"parallelism": 4, "completions": 9}, {"succeeded": 7}, 2),
        ({"suspend": True}, {}, 0),
        ({}, {"conditions": [{"type": "Failed", "status": "True"}]}, 0),
    ],
)
def test_jobs(created, spec, status, count):
    assert len(created([workload("Job", "j", **spec) | {"status": status}])) == count


def test_an_indexed_job_takes_the_lowest_free_indexes(created):
    job = workload("Job", "j", parallelism=4, completions=2_000_000_000, completionMode="Indexed")
    running = pod("j-4-x", owned_by("Job", "j") | {"annotations": {INDEX: "4"}})
    pods = created([job | {"status": {"succeeded": 3, "completedIndexes": "0,2-3"}}, running])
    assert [each["metadata"]["annotations"][INDEX] for each in pods.values()] == ["1", "5", "6"]


def test_a_pending_pod_gets_its_ephemeral_claim(created):
    given = [pod("p", {"uid": "u"}, volumes=SCRATCH), pod("placed", volumes=SCRATCH, nodeName="n")]
    claims = created(given, kind="PersistentVolumeClaim")
    assert {name: each["metadata"]["ownerReferences"][0]["uid"] for name, each in claims.items()} == {"p-tmp": "u"}


def test_generated_names_never_collide(read):
    assert len(of_kind(expand(admit(read([workload("Deployment", "web", replicas=20_000)]))), "Pod")) == 20_000


@pytest.mark.parametrize(
    "given",
    [
        [workload("Deployment", "w", replicas=2**31 - 1)],
        [workload("StatefulSet", "w", replicas=2**31 - 1)],
        [workload("Job", "w", parallelism=2**31 - 1, completions=2**31 - 1, completionMode="Indexed")],
        [workload("ReplicaSet", "v", replicas=300_000), workload("ReplicaSet", "w", replicas=300_000)],
    ],
)
def test_too_many_replicas(read, given):
    with pytest.raises(InputError, match=r"default/w: brings the pods to create to .*; the limit is 500,000"):
        expand(admit(read(given)))


def test_a_refused_template_stops_a_file_but_not_a_cluster(read, caplog):
    objects = admit(read([workload("Deployment", "web", pod_spec(priorityClassName="absent"))]))
    with pytest.raises(InputError, match=r"Deployment default/web: spec\.template\.spec\.priorityClassName"):
        expand(objects)
    assert of_kind(expand(stored(objects)), "Pod") == {}
    assert "its missing pods are left out" in caplog.text


def test_a_replication_controller_defaults_to_one_pod_of_its_labels(created):
    assert len(created([workload("ReplicationController", "old")])) == 1
    assert created([workload("ReplicationController", "old"), pod("p", {"labels": {"app": "old"}})]) == {}


@pytest.mark.parametrize("kind", ["Job", "Deployment", "StatefulSet"])
def test_a_foreign_kind_is_not_taken_for_the_built_in_one(kind):
    foreign = workload(kind, "w") | {"apiVersion": "example.com/v1"}
    objects = expand(admit([foreign]))
    assert of_kind(objects, kind)["w"]["spec"] == foreign["spec"]
    assert not of_kind(objects, "Pod")
