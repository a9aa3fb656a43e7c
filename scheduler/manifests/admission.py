"""Objects from files, laid over a live cluster's and completed as the API server would complete them."""

from collections.abc import Iterable

from predicates.model.storage import BIND_COMPLETED
from scheduler.documents.checks import Invalid
from scheduler.manifests.budgets import Budgets
from scheduler.manifests.collector import collector_paused
from scheduler.manifests.controllers import CONTROLLERS
from scheduler.manifests.jobs import OWN_LABELS, job_run_again
from scheduler.manifests.objects import (
    UNSTORED,
    Key,
    Object,
    after_newest,
    annotations_of,
    api_version_of,
    is_stored,
    keep_replicas,
    key_for,
    key_of,
    kind_of,
    labels_of,
    made_up_uid,
    object_error,
    with_defaults,
    with_fields,
)
from scheduler.manifests.pod_defaults import default_pod_spec, merge_label_keys
from scheduler.manifests.policies import Policies

# What a controller has written, and applying a file would leave in place.
_KEPT_FROM_LIVE = {"PersistentVolumeClaim": ("volumeName", "storageClassName"), "PersistentVolume": ("claimRef",)}


@collector_paused()
def admit(objects: Iterable[Object], live: Iterable[Object] = ()) -> list[Object]:
    """Everything in `live` and `objects`, as a server would list it. Neither argument is changed."""
    state = {key_of(obj): obj for obj in live}
    given = {key_of(obj): obj for obj in objects}
    for _, _, namespace, _ in [*state, *given]:
        if namespace and (key := key_for("Namespace", "", namespace)) not in state and key not in given:
            given[key] = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}

    now = after_newest([*state.values(), *given.values()])
    # For each object whose UID is not the file's, the one that the file gave it, if any.
    file_uids: dict[Key, str | None] = {}
    for key, obj in given.items():
        if key in state and (job := job_run_again(obj, state[key])):
            obj = job
            del state[key]
        if key in state or not obj["metadata"].get("uid"):
            file_uids[key] = obj["metadata"].get("uid") or (state[key]["metadata"]["uid"] if key in state else None)
        state[key] = _with_identity(_over_live(obj, state[key]) if key in state else obj, key, now)

    policies = Policies(state.values())
    for key in given:
        state[key] = _complete(state[key], policies)
    for key, obj in state.items():
        if obj["metadata"].get("ownerReferences"):
            state[key] = _link_owners(obj, state, file_uids)
    for key in given:
        if key[1] == "PersistentVolume":
            state[key] = _link_claim(state[key], state, file_uids)
        elif key[1] == "ResourceClaim" and state[key].get("status", {}).get("reservedFor"):
            state[key] = _link_consumers(state[key], state, file_uids)
        elif key[1] == "HorizontalPodAutoscaler" and "scaleTargetRef" in state[key]["spec"]:
            _scale_to_minimum(state[key], state)
    _fill_budgets(state, [key for key in given if key[1] == "PodDisruptionBudget"])
    return list(state.values())


def _over_live(obj: Object, live: Object) -> Object:
    kept = {field: live["metadata"][field] for field in ("uid", "creationTimestamp") if field in live["metadata"]}
    obj = with_fields(obj, "metadata", **kept)
    if obj["kind"] == "Pod":
        return obj
    if "ownerReferences" in live["metadata"]:
        obj = with_defaults(obj, "metadata", ownerReferences=live["metadata"]["ownerReferences"])
    if kind_of(obj) in CONTROLLERS:
        obj = keep_replicas(obj, live)
    if obj["kind"] == "ResourceClaim" and "finalizers" in live["metadata"]:
        obj = with_defaults(obj, "metadata", finalizers=live["metadata"]["finalizers"])
    if fields := _KEPT_FROM_LIVE.get(obj["kind"]):
        annotations = annotations_of(live) | annotations_of(obj)
        obj = with_fields(obj, "metadata", annotations=annotations)
        obj = with_fields(obj, "spec", **{field: live["spec"][field] for field in fields if field in live["spec"]})
        return with_fields(obj, "status", **live.get("status", {}))
    # A budget's status follows from its spec, so it is worked out afresh.
    if "status" in live and obj["kind"] != "PodDisruptionBudget":
        return with_defaults(obj, "status", **live["status"])
    return obj


def _with_identity(obj: Object, key: Key, now: str) -> Object:
    metadata = {"creationTimestamp": now, "resourceVersion": UNSTORED, **obj["metadata"], "namespace": key[2]}
    if not metadata["namespace"]:
        del metadata["namespace"]
    metadata["uid"] = metadata.get("uid") or made_up_uid(*key)
    return {"apiVersion": api_version_of(obj), **obj, "metadata": metadata}


def _complete(obj: Object, policies: Policies) -> Object:
    match obj["kind"]:
        case "Pod":
            return _complete_pod(obj, policies)
        case "Node":
            capacity = obj.get("status", {}).get("capacity", {})
            return with_defaults(with_defaults(obj, "spec"), "status", allocatable=capacity)
        case "Namespace":
            labels = labels_of(obj) | {"kubernetes.io/metadata.name": obj["metadata"]["name"]}
            return with_defaults(with_fields(obj, "metadata", labels=labels), "status", phase="Active")
        case _ if kind_of(obj) in CONTROLLERS:
            return _complete_workload(obj)
        case "PersistentVolumeClaim":
            return complete_claim(obj, policies)
        case "PersistentVolume":
            return with_defaults(obj, "spec", volumeMode="Filesystem")
        case "StorageClass":
            return {"volumeBindingMode": "Immediate", **obj}
        case "PriorityClass":
            return {"value": 0, "preemptionPolicy": "PreemptLowerPriority", **obj}
        case "CSIDriver":
            return with_defaults(obj, "spec", attachRequired=True, storageCapacity=False)
        case "RuntimeClass" | "CSIStorageCapacity":
            return obj
        case _:
            return with_defaults(obj, "spec")


def _complete_pod(pod: Object, policies: Policies) -> Object:
    if is_stored(pod):
        spec = {"priority": 0, **default_pod_spec(pod["spec"])}
    else:
        try:
            spec = policies.admit_pod_spec(pod["spec"], pod["metadata"]["namespace"])
        except Invalid as error:
            raise object_error(pod, f"spec.{error.lines()[0]}") from None
        spec = merge_label_keys(spec, labels_of(pod))
    return {**pod, "spec": spec, "status": {"phase": "Pending", **pod.get("status", {})}}


def _complete_workload(obj: Object) -> Object:
    obj = with_defaults(obj, "status")
    kind, spec = obj["kind"], obj["spec"]
    if kind == "Job":
        if "parallelism" not in spec:
            obj = with_defaults(obj, "spec", parallelism=1, completions=1)
        if spec.get("manualSelector") or is_stored(obj):
            return obj
        name, uid = obj["metadata"]["name"], obj["metadata"]["uid"]
        own = {key: name if key.endswith("name") else uid for key in OWN_LABELS}
        template = with_fields(spec["template"], "metadata", labels=labels_of(spec["template"]) | own)
        selector = {"matchLabels": {"batch.kubernetes.io/controller-uid": uid}}
        return with_fields(obj, "spec", template=template, selector=selector)
    if not spec.get("selector"):
        labels = labels_of(spec["template"])
        obj = with_fields(obj, "spec", selector=labels if kind == "ReplicationController" else {"matchLabels": labels})
    return obj if kind == "DaemonSet" else with_defaults(obj, "spec", replicas=1)


def complete_claim(claim: Object, policies: Policies) -> Object:
    claim = with_defaults(with_defaults(claim, "spec", volumeMode="Filesystem"), "status", phase="Pending")
    if is_stored(claim):
        return claim
    if not claim["spec"].get("volumeName") or claim["status"]["phase"] != "Bound":
        return policies.admit_claim(claim)
    annotations = {BIND_COMPLETED: "yes", **annotations_of(claim)}
    return with_fields(claim, "metadata", annotations=annotations)


def _resolve(reference: Object, target: Key, state: dict[Key, Object], file_uids: dict[Key, str | None]) -> str:
    """The UID that a reference means. One that contradicts the target's own names an earlier object of that name."""
    uid = reference.get("uid")
    if target not in state:
        return uid or made_up_uid(*target)
    if not uid or (target in file_uids and file_uids[target] in (None, uid)):
        return str(state[target]["metadata"]["uid"])
    return str(uid)


def _link_owners(obj: Object, state: dict[Key, Object], file_uids: dict[Key, str | None]) -> Object:
    owners = []
    for owner in obj["metadata"]["ownerReferences"]:
        api_version = api_version_of(owner)
        target = key_for(owner["kind"], obj["metadata"].get("namespace", ""), owner["name"], api_version)
        owners.append({**owner, "apiVersion": api_version, "uid": _resolve(owner, target, state, file_uids)})
    return obj if owners == obj["metadata"]["ownerReferences"] else with_fields(obj, "metadata", ownerReferences=owners)


def _link_consumers(claim: Object, state: dict[Key, Object], file_uids: dict[Key, str | None]) -> Object:
    consumers = [
        {**each, "uid": _resolve(each, key_for("Pod", claim["metadata"]["namespace"], each["name"]), state, file_uids)}
        for each in claim["status"]["reservedFor"]
    ]
    return with_fields(claim, "status", reservedFor=consumers)


def _link_claim(volume: Object, state: dict[Key, Object], file_uids: dict[Key, str | None]) -> Object:
    is_bound = False
    if reference := volume["spec"].get("claimRef"):
        target = key_for("PersistentVolumeClaim", reference.get("namespace", ""), reference.get("name", ""))
        reference = {**reference, "namespace": target[2]}
        is_bound = target in state and state[target]["spec"].get("volumeName") == volume["metadata"]["name"]
        # A released volume belongs to a claim that is gone, whatever now has its name.
        is_released = volume.get("status", {}).get("phase") in ("Released", "Failed")
        if target in state and not is_released and (is_bound or not is_stored(volume)):
            reference["uid"] = _resolve(reference, target, state, file_uids)
        volume = with_fields(volume, "spec", claimRef=reference)
    return with_defaults(volume, "status", phase="Bound" if is_bound else "Available")


def _scale_to_minimum(autoscaler: Object, state: dict[Key, Object]) -> None:
    """What an autoscaler does at once, whatever the load. It leaves a workload of no replicas alone."""
    reference, least = autoscaler["spec"]["scaleTargetRef"], autoscaler["spec"].get("minReplicas", 1)
    key = key_for(reference["kind"], autoscaler["metadata"]["namespace"], reference["name"], api_version_of(reference))
    if key[:2] not in CONTROLLERS or key not in state or (is_stored(autoscaler) and is_stored(state[key])):
        return
    if 0 < state[key]["spec"].get("replicas", 0) < least:
        state[key] = with_fields(state[key], "spec", replicas=least)


def _fill_budgets(state: dict[Key, Object], budgets: list[Key]) -> None:
    """Stand in for the disruption controller, without which a new budget would allow no eviction at all."""
    budgets = [key for key in budgets if "disruptionsAllowed" not in state[key].get("status", {})]
    counted = Budgets(state).by_key if budgets else {}
    for key in budgets:
        state[key] = counted[key].with_status()
