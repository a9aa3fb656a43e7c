"""Returning a cluster to how it started, without waiting for the namespace controller."""

from scheduler.sandbox.api import Api, Object, concurrently, ignoring
from scheduler.sandbox.waiting import wait_until

SYSTEM_NAMESPACES = ("default", "kube-system", "kube-public", "kube-node-lease")

# Whatever blocks or recreates an object goes before it.
_KINDS = (
    *("ValidatingWebhookConfiguration", "MutatingWebhookConfiguration", "ValidatingAdmissionPolicyBinding"),
    *("ValidatingAdmissionPolicy", "Namespace", "Deployment", "StatefulSet", "DaemonSet", "Job", "ReplicaSet"),
    *("ReplicationController", "Pod", "Service", "PodDisruptionBudget", "PersistentVolumeClaim", "PersistentVolume"),
    *("VolumeAttachment", "CSIStorageCapacity", "CSINode", "CSIDriver", "StorageClass", "Node", "PriorityClass"),
    *("ResourceClaimTemplate", "ResourceClaim", "ResourceSlice", "DeviceClass"),
    *("RuntimeClass", "Lease", "ClusterRoleBinding", "ClusterRole", "RoleBinding", "Role"),
    "CustomResourceDefinition",
    *("FlowSchema", "PriorityLevelConfiguration"),
)


def sweep(api: Api) -> None:
    """Delete everything that bears on scheduling, except what the control plane made for itself."""

    def swept() -> bool:
        clean = True
        for kind in _KINDS:
            with ignoring(404):  # Older servers lack the kinds for devices.
                if leftovers := [obj for obj in api.list(kind, "") if _is_leftover(obj)]:
                    concurrently(api.purge, leftovers)
                    clean = False
        return clean

    wait_until(swept, "the cluster to be empty", timeout=120, interval=0)
    for namespace in SYSTEM_NAMESPACES:
        api.request("DELETE", api.path("Event", namespace=namespace))


def _is_leftover(obj: Object) -> bool:
    kind, meta = obj["kind"], obj["metadata"]
    labels = meta.get("labels", {})
    return not (
        (kind == "Namespace" and "deletionTimestamp" in meta)  # It lingers for seconds, but admits nothing new.
        or "kubernetes.io/bootstrapping" in labels
        or "apf.kubernetes.io/autoupdate-spec" in meta.get("annotations", {})
        or (kind == "Namespace" and meta["name"] in SYSTEM_NAMESPACES)
        or (kind == "PriorityClass" and meta["name"].startswith("system-"))
        or (kind, meta.get("namespace"), meta["name"]) == ("Service", "default", "kubernetes")
    )
