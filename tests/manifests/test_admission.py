import copy

import pytest

from scheduler.errors import InputError
from scheduler.manifests.admission import admit
from tests.manifests.builders import claim_spec, obj, of_kind, owned_by, pod, stored, workload


def volume(name, claim_ref=None, **fields):
    return obj("PersistentVolume", name, spec={"capacity": {"storage": "1Gi"}, "claimRef": claim_ref}, **fields)


def test_namespaces_and_uids_are_made_up_repeatably(read):
    given = read([pod("a"), pod("a", {"namespace": "shop"}), obj("Node", "n", {"namespace": "shop"})])
    before = copy.deepcopy(given)
    objects = admit(given)
    assert [each["metadata"].get("namespace") for each in objects[:3]] == ["default", "shop", None]
    assert of_kind(objects, "Namespace")["shop"]["metadata"]["labels"] == {"kubernetes.io/metadata.name": "shop"}
    assert len({each["metadata"]["uid"] for each in objects}) == 5
    assert given == before
    assert admit(given) == admit(objects) == objects


@pytest.mark.parametrize(
    ("owner_uid", "reference_uid", "linked"),
    [(None, None, True), ("a", None, True), (None, "a", True), ("a", "a", True), ("a", "b", False)],
)
def test_owners_are_found_by_name_unless_uids_differ(read, owner_uid, reference_uid, linked):
    owner = workload("ReplicaSet", "web", meta={"uid": owner_uid})
    owner, member, _ = admit(read([owner, pod("p", owned_by("ReplicaSet", "web", uid=reference_uid))]))
    assert (member["metadata"]["ownerReferences"][0]["uid"] == owner["metadata"]["uid"]) == linked


def test_volumes_find_their_claims(read):
    objects = admit(
        read(
            [
                obj("PersistentVolumeClaim", "c", spec=claim_spec(volumeName="bound"), status={"phase": "Bound"}),
                volume("bound", {"name": "c"}),
                volume("released", {"name": "c", "uid": "old"}, status={"phase": "Released"}),
                volume("free"),
            ]
        )
    )
    claim, bound, released, free, _ = objects
    assert claim["metadata"]["annotations"] == {"pv.kubernetes.io/bind-completed": "yes"}
    assert bound["spec"]["claimRef"] == {"namespace": "default", "name": "c", "uid": claim["metadata"]["uid"]}
    assert released["spec"]["claimRef"]["uid"] == "old"
    assert [each["status"]["phase"] for each in (bound, released, free)] == ["Bound", "Released", "Available"]


def test_a_file_over_a_live_claim_keeps_its_uid_and_binding(read):
    spec, status = claim_spec(volumeName="v", storageClassName="fast"), {"phase": "Bound"}
    live = stored(admit(read([obj("PersistentVolumeClaim", "c", {"uid": "live"}, spec=spec, status=status)])))
    claim, _ = admit(read([obj("PersistentVolumeClaim", "c", {"labels": {"a": "b"}}, spec=claim_spec())]), live)
    assert (claim["spec"], claim["status"]) == (live[0]["spec"], status)
    assert claim["metadata"] == live[0]["metadata"] | {"labels": {"a": "b"}, "resourceVersion": "0"}


def test_only_new_objects_meet_admission(read):
    limits = obj("LimitRange", "l", spec={"limits": [{"type": "Container", "default": {"cpu": 1}}]})
    storage = obj("StorageClass", "s", {"annotations": {"storageclass.kubernetes.io/is-default-class": True}})
    given = [limits, storage | {"provisioner": "p"}, obj("PriorityClass", "usual", value=5, globalDefault=True)]
    for name, meta in (("new", {}), ("old", {"resourceVersion": "7"})):
        given += [pod(name, meta), obj("PersistentVolumeClaim", name, meta, spec=claim_spec())]
    given.append(obj("PersistentVolumeClaim", "classless", spec=claim_spec(storageClassName="")))
    objects = admit(read(given))
    specs = [each["spec"] for each in of_kind(objects, "Pod").values()]
    assert [(spec["priority"], spec["containers"][0]["resources"].get("requests")) for spec in specs] == [
        (5, {"cpu": "1"}),
        (0, None),
    ]
    claims = of_kind(objects, "PersistentVolumeClaim").values()
    assert [claim["spec"].get("storageClassName") for claim in claims] == ["s", None, ""]


def test_a_missing_priority_class_is_learnt_from_a_dump_or_refused(read):
    new = pod("new", priorityClassName="high")
    old = pod("old", {"resourceVersion": "7"}, priorityClassName="high", priority=9)
    assert admit(read([new, old]))[0]["spec"]["priority"] == 9
    with pytest.raises(InputError, match=r"Pod default/new: spec\.priorityClassName: there is no PriorityClass 'high'"):
        admit(read([new]))


def test_a_node_offers_its_capacity(read):
    (node,) = admit(read([obj("Node", "n", status={"capacity": {"cpu": 4}})]))
    assert node["status"]["allocatable"] == {"cpu": "4"}


@pytest.mark.parametrize(
    ("rule", "allowed"), [({"minAvailable": 1}, 2), ({"minAvailable": "60%"}, 0), ({"maxUnavailable": 2}, 1)]
)
def test_a_new_budget_gets_a_status(read, rule, allowed):
    pods = [pod(f"p{n}", {"labels": {"app": "a"}}, nodeName="n" if n else None) for n in range(4)]
    budget = obj("PodDisruptionBudget", "b", spec={"selector": {"matchLabels": {"app": "a"}}, **rule})
    assert admit(read([budget, pod("other", nodeName="n"), *pods]))[0]["status"] == {"disruptionsAllowed": allowed}
