"""API objects for tests, by keyword. They suit both the engine and a real API server."""

from datetime import UTC, datetime
from itertools import count

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
CONFIG_HEADER = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}

_uids = count(1)


def stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def obj(api_version, kind, name, *, labels=None, annotations=None, owner=None, namespace=None, **fields):
    """The API server replaces the UID, so make an owner's reference from what it returns."""
    metadata = {"name": name, "uid": f"uid-{next(_uids)}", "labels": labels or {}, "annotations": annotations or {}}
    if namespace:
        metadata["namespace"] = namespace
    if owner:
        reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True}
        metadata["ownerReferences"] = [reference | {key: owner["metadata"][key] for key in ("name", "uid")}]
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def node(name, *, cpu="4", memory="16Gi", pods="110", zone=None, labels=None, taints=None, cordoned=False, extra=None):
    """`taints` maps a key to its effect."""
    allocatable = {"cpu": str(cpu), "memory": memory, "pods": str(pods), **(extra or {})}
    return obj(
        "v1",
        "Node",
        name,
        labels={HOSTNAME: name, **({ZONE: zone} if zone else {}), **(labels or {})},
        spec={"unschedulable": cordoned, "taints": [{"key": key, "effect": e} for key, e in (taints or {}).items()]},
        status={"allocatable": allocatable, "capacity": allocatable},
    )


def container(name="app", *, cpu=None, memory=None, **fields):
    requests = {key: str(value) for key, value in (("cpu", cpu), ("memory", memory)) if value is not None}
    return {"name": name, "image": "app", "resources": {"requests": requests}, **fields}


def pod_spec(*, cpu=None, memory=None, on=None, claims=(), **fields):
    spec = {"schedulerName": "berth", "containers": [container(cpu=cpu, memory=memory)]}
    if on:
        spec["nodeName"] = on
    if claims:
        spec["volumes"] = [{"name": f"v{i}", "persistentVolumeClaim": {"claimName": c}} for i, c in enumerate(claims)]
    return spec | fields


def pod(
    name,
    *,
    labels=None,
    annotations=None,
    owner=None,
    namespace=None,
    ready=False,
    terminating=False,
    status=None,
    **spec,
):
    """Other keywords go to `pod_spec`, and from there into the spec as they are."""
    built = obj(
        "v1",
        "Pod",
        name,
        labels=labels,
        annotations=annotations,
        owner=owner,
        namespace=namespace,
        spec=pod_spec(**spec),
    )
    if ready or status:
        built["status"] = (
            {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]} if ready else {}
        ) | (status or {})
    if terminating:
        built["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    return built


def workload(kind, name, replicas, *, labels=None, annotations=None, owner=None, spec=None, **pod_fields):
    """A Deployment, ReplicaSet or StatefulSet. Labels and annotations are its pods'; `spec` adds to its own."""
    template = {
        "metadata": {"labels": {"app": name, **(labels or {})}, "annotations": annotations or {}},
        "spec": pod_spec(**pod_fields),
    }
    own = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    if kind == "StatefulSet":
        own |= {"serviceName": name, "podManagementPolicy": "Parallel"}
    return obj("apps/v1", kind, name, owner=owner, spec=own | (spec or {}))


def replica(owner, suffix, **changes):
    """A pod as this workload's controller would make it."""
    template = owner["spec"]["template"]
    return pod(
        f"{owner['metadata']['name']}-{suffix}", owner=owner, **(template["metadata"] | template["spec"] | changes)
    )


def priority_class(name, value, **fields):
    return obj("scheduling.k8s.io/v1", "PriorityClass", name, value=value, **fields)


def term(labels, key=HOSTNAME, **fields):
    return {"labelSelector": {"matchLabels": labels}, "topologyKey": key, **fields}


def repels(labels, key=HOSTNAME):
    return {"podAntiAffinity": {REQUIRED: [term(labels, key)]}}


def attracts(labels, key=HOSTNAME):
    return {"podAffinity": {REQUIRED: [term(labels, key)]}}


def spread(labels, key=ZONE, **fields):
    return term(labels, key) | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", **fields}


def storage_class(name, *, provisioner="kubernetes.io/no-provisioner", mode="WaitForFirstConsumer", **fields):
    return obj("storage.k8s.io/v1", "StorageClass", name, provisioner=provisioner, volumeBindingMode=mode, **fields)


def volume(name, *, host=None, zone=None, size="10Gi", storage_class="local", driver="disk.example.com", **fields):
    spec = {
        "capacity": {"storage": size},
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": storage_class,
        "csi": {"driver": driver, "volumeHandle": name},
    }
    if host or zone:
        place = {"key": HOSTNAME if host else ZONE, "operator": "In", "values": [host or zone]}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": [place]}]}}
    return obj("v1", "PersistentVolume", name, spec=spec | fields, status={"phase": "Available"})


def claim(name, *, bound_to=None, size="1Gi", storage_class="local", mode="ReadWriteOnce", annotations=None):
    spec = {"accessModes": [mode], "storageClassName": storage_class, "resources": {"requests": {"storage": size}}}
    if bound_to:
        spec["volumeName"] = bound_to
        annotations = {"pv.kubernetes.io/bind-completed": "yes", **(annotations or {})}
    return obj("v1", "PersistentVolumeClaim", name, annotations=annotations, spec=spec)
