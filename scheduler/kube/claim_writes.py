"""The writes to ResourceClaims. Each names the claim's UID, and each change of its status names its version too."""

from collections.abc import Sequence
from datetime import UTC, datetime

from predicates.model.device_claims import EXTENDED_CLAIM, FINALIZER, DeviceClaim, ExtendedRequest, parse_device_claim
from predicates.model.pods import Pod
from predicates.model.sharing import Json
from scheduler.kube.access import Need
from scheduler.kube.client import MERGE_PATCH, STRATEGIC_MERGE_PATCH, Client
from scheduler.kube.errors import ApiError
from scheduler.kube.resources import DEVICE_CLAIM, POD
from scheduler.kube.writes import TERM, Object

# Not checked at start: without them, only the pods that have devices fail. The server asks for `binding` from 1.36.
NEEDS = (
    *(Need(verb, DEVICE_CLAIM) for verb in ("get", "patch", "create", "delete")),
    *(Need("patch", DEVICE_CLAIM, part) for part in ("status", "binding")),
)


async def read(client: Client, claim: DeviceClaim) -> DeviceClaim | None:
    try:
        found = parse_device_claim(await client.get(DEVICE_CLAIM.path(claim.namespace, claim.name), timeout=10))
    except ApiError as error:
        if error.status != 404:
            raise
        return None
    return found if found.uid == claim.uid else None


async def protect(client: Client, claim: DeviceClaim) -> DeviceClaim:
    """A write of its own, since one to `/status` drops a finalizer in silence."""
    return await _patch(client, claim, {"finalizers": [*claim.finalizers, FINALIZER]})


async def reserve(client: Client, claim: DeviceClaim, pod: Pod, allocation: Json | None) -> DeviceClaim:
    status: Object = {"reservedFor": [{"resource": "pods", "name": pod.name, "uid": pod.uid}]}
    if allocation is not None:
        # A server without binding conditions drops the time.
        status["allocation"] = {**allocation, "allocationTimestamp": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")}
    return await _patch(client, claim, {}, status, merge_lists=bool(claim.consumers))


async def unreserve(client: Client, claim: DeviceClaim, pod: Pod) -> DeviceClaim:
    return await _patch(client, claim, {}, {"reservedFor": [{"$patch": "delete", "uid": pod.uid}]}, merge_lists=True)


async def deallocate(client: Client, claim: DeviceClaim) -> DeviceClaim:
    return await _patch(client, claim, {}, dict.fromkeys(("allocation", "reservedFor", "devices")))


async def fence(client: Client, claim: DeviceClaim, token: str) -> DeviceClaim | None:
    """Give the claim a new version, after which no earlier write can land. Return it, or None if it is gone."""
    try:
        return await _patch(client, claim, {"resourceVersion": None, "annotations": {TERM: token}})
    except ApiError as error:
        if error.status not in (404, 409, 422) or await read(client, claim):
            raise
        return None


async def create_extended(client: Client, claim: DeviceClaim, pod: Pod) -> DeviceClaim:
    metadata = {
        "generateName": f"{pod.name}-extended-resources-",
        "annotations": {EXTENDED_CLAIM: "true"},
        "finalizers": [FINALIZER],
        "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid, "controller": True}],
    }
    requests = [
        {"name": each.name, "exactly": {"deviceClassName": each.class_name, "count": each.count}}
        for (each,) in claim.spec.requests
    ]
    body = {
        "apiVersion": DEVICE_CLAIM.api_version,
        "kind": DEVICE_CLAIM.kind,
        "metadata": metadata,
        "spec": {"devices": {"requests": requests}},
    }
    return parse_device_claim(await client.write("POST", DEVICE_CLAIM.path(pod.namespace), body))


async def name_extended(
    client: Client, claim: DeviceClaim, pod: Pod, mappings: Sequence[tuple[ExtendedRequest, str]]
) -> bool:
    """Tell the kubelet which claim serves the pod's extended resources. False if the server drops the field."""
    listed = [
        {"containerName": each.container, "resourceName": each.resource, "requestName": name} for each, name in mappings
    ]
    status = {"extendedResourceClaimStatus": {"resourceClaimName": claim.name, "requestMappings": listed}}
    patch = {"metadata": {"uid": pod.uid}, "status": status}
    stored = await client.write("PATCH", POD.path(pod.namespace, pod.name, "status"), patch, content_type=MERGE_PATCH)
    return "extendedResourceClaimStatus" in stored["status"]


async def delete(client: Client, claim: DeviceClaim) -> None:
    if claim.protected:
        await _patch(client, claim, {"finalizers": [each for each in claim.finalizers if each != FINALIZER]})
    if not claim.terminating:
        path = DEVICE_CLAIM.path(claim.namespace, claim.name)
        await client.write("DELETE", path, {"preconditions": {"uid": claim.uid}})


async def _patch(
    client: Client, claim: DeviceClaim, metadata: Object, status: Object | None = None, *, merge_lists: bool = False
) -> DeviceClaim:
    metadata = {"uid": claim.uid, "resourceVersion": claim.resource_version, **metadata}
    patch: Object = {"metadata": {field: value for field, value in metadata.items() if value is not None}}
    path = DEVICE_CLAIM.path(claim.namespace, claim.name, "status" if status else None)
    content_type = STRATEGIC_MERGE_PATCH if merge_lists else MERGE_PATCH
    body = patch | {"status": status} if status else patch
    return parse_device_claim(await client.write("PATCH", path, body, content_type=content_type))
