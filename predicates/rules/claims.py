"""From a pod to its claims and volumes, for the rules that need them."""

from predicates.model.pods import ClaimUse, Pod
from predicates.model.storage import Claim, Volume
from predicates.rule import Reason
from predicates.snapshot.storage import Storage


def not_found(resource: str, name: str) -> Reason:
    return Reason(f'{resource} "{name}" not found')


def usable_claim(pod: Pod, use: ClaimUse, storage: Storage) -> Claim | Reason:
    claim = storage.claims.get(use.name, pod.namespace)
    if claim is None:
        if use.owner_uid:
            return Reason(f'waiting for ephemeral volume controller to create the persistentvolumeclaim "{use.name}"')
        return not_found("persistentvolumeclaim", use.name)
    if claim.lost:
        return Reason(
            f'persistentvolumeclaim "{use.name}" bound to non-existent persistentvolume "{claim.volume_name}"'
        )
    if claim.terminating:
        return Reason(f'persistentvolumeclaim "{use.name}" is being deleted')
    if use.owner_uid and claim.owner_uid != use.owner_uid:
        return Reason(f"PVC {pod.namespace}/{use.name} was not created for pod {pod.key} (pod is not owner)")
    return claim


def bound_volumes(pod: Pod, storage: Storage) -> list[Volume]:
    claims = [storage.claims.get(use.name, pod.namespace) for use in pod.claims]
    volumes = [storage.volumes.get(claim.volume_name) for claim in claims if claim and claim.bound]
    return [volume for volume in volumes if volume]
