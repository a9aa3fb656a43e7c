"""What kube-controller-manager and a driver would do about devices as pods and nodes come and go."""

import logging
from collections.abc import Callable, Collection, Iterator

from predicates.model.device_claims import FINALIZER
from scheduler.manifests.device_schema import API_VERSION
from scheduler.manifests.objects import (
    Key,
    Object,
    controller_of,
    controller_reference,
    describe,
    key_for,
    made_up_suffix,
    made_up_uid,
    with_fields,
)

log = logging.getLogger(__name__)


def with_claims(pod: Object, state: dict[Key, Object], identity: Callable[[Key], Object], missing: set[Key]) -> Object:
    """Add to `state` the claims that the pod's templates have yet to give, and name them in the pod's status."""
    metadata, statuses = pod["metadata"], list(pod.get("status", {}).get("resourceClaimStatuses", ()))
    for entry in pod["spec"]["resourceClaims"]:
        if not entry.get("resourceClaimTemplateName") or any(each["name"] == entry["name"] for each in statuses):
            continue
        wanted = key_for("ResourceClaimTemplate", metadata["namespace"], entry["resourceClaimTemplateName"])
        if wanted not in state:
            if wanted not in missing:
                log.warning(
                    "%s needs ResourceClaimTemplate %s, which is not in its namespace", describe(pod), wanted[3]
                )
            missing.add(wanted)
            continue
        key = key_for("ResourceClaim", metadata["namespace"], f"{metadata['name']}-{entry['name']}")
        while key in state:
            key = key_for("ResourceClaim", key[2], f"{key[3]}-{made_up_suffix(metadata['uid'])}")
        own = identity(key) | {"ownerReferences": [controller_reference(_group_with(entry, pod, state) or pod)]}
        spec = state[wanted]["spec"]["spec"]
        state[key] = {"apiVersion": API_VERSION, "kind": "ResourceClaim", "metadata": own, "spec": spec}
        statuses.append({"name": entry["name"], "resourceClaimName": key[3]})
    return with_fields(pod, "status", resourceClaimStatuses=statuses) if statuses else pod


def _group_with(entry: Object, pod: Object, state: dict[Key, Object]) -> Object | None:
    """The pod's PodGroup, if that lists the same entry and so owns the claim."""
    name = (pod["spec"].get("schedulingGroup") or {}).get("podGroupName", "")
    group = state.get(key_for("PodGroup", pod["metadata"]["namespace"], name, "scheduling.k8s.io/v1beta1"))
    listed = group["spec"].get("resourceClaims") if group else None
    return group if isinstance(listed, list) and entry in listed else None


def release_claims(gone: Collection[str], state: dict[Key, Object]) -> None:
    """The pods with these UIDs have ended. Their own claims go, and so does an allocation that no other pod uses."""
    for key, claim in [item for item in state.items() if item[0][1] == "ResourceClaim"]:
        consumers = claim.get("status", {}).get("reservedFor") or ()
        left = [each for each in consumers if each["uid"] not in gone]
        if (owner := controller_of(claim)) and owner["uid"] in gone:
            del state[key]
        elif len(left) < len(consumers):
            stays = left or FINALIZER not in claim["metadata"].get("finalizers", ())
            state[key] = with_fields(claim, "status", reservedFor=left) if stays else claim | {"status": {}}


def slice_copies(slices: Collection[Object], name: str, new_name: str) -> Iterator[Object]:
    """What the drivers on a copy of a node would publish: the same devices, in pools of their own."""
    for each in slices:
        metadata, pool = each["metadata"], each["spec"]["pool"]
        pool = pool | {"name": new_name if pool["name"] == name else f"{pool['name']}-{new_name}"}
        copy = with_fields(each, "spec", nodeName=new_name, pool=pool)
        own = {"name": f"{metadata['name']}-{new_name}", "uid": made_up_uid(metadata["uid"], new_name)}
        yield with_fields(copy, "metadata", **own)
