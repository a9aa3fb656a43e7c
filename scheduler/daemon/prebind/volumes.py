"""Bind the volumes promised to a pod, and wait until the volume controller has finished."""

import asyncio

from predicates.model.storage import SELECTED_NODE, Claim, Volume
from predicates.snapshot.cluster import Snapshot
from predicates.snapshot.storage import Promise
from scheduler.core.actions import Placement
from scheduler.kube.client import MERGE_PATCH, Client
from scheduler.kube.errors import ApiError, OutcomeUnknown, Unreachable
from scheduler.kube.resources import CLAIM, VOLUME
from scheduler.kube.writes import Object
from scheduler.service.informers import Informers

_POLL_SECONDS = 0.1  # It reads only the snapshot.
_RETRY_SECONDS = 0.5


class VolumeError(Exception):
    """The pod's volumes will not be bound on this node. What was written stays, as with kube-scheduler."""


async def bind_volumes(placement: Placement, informers: Informers, client: Client, timeout: float) -> None:
    try:
        async with asyncio.timeout(timeout):
            # The version that each of our writes replaced. Until the snapshot moves past it, it tells us nothing.
            replaced = {promise: await _write(promise, placement, informers, client) for promise in placement.promises}
            while True:
                cluster = _current(placement, informers)
                replaced = {each: version for each, version in replaced.items() if not _is_kept(each, version, cluster)}
                if not replaced:
                    return
                await asyncio.sleep(_POLL_SECONDS)
    except TimeoutError:
        names = ", ".join(promise.claim.name for promise in placement.promises)
        raise VolumeError(f"{names} not bound after {timeout:g}s") from None


def _current(placement: Placement, informers: Informers) -> Snapshot:
    if informers.state.assumed.get(placement.pod.uid) is not placement:
        raise VolumeError(f"pod {placement.pod.name} does not exist any more")
    if informers.state.cluster.nodes.row_of(placement.node_name) is None:
        raise VolumeError(f'node "{placement.node_name}" was deleted')
    return informers.state.cluster


def _objects(promise: Promise, cluster: Snapshot) -> tuple[Claim, Volume | None]:
    claim = cluster.storage.claims.get(promise.claim.name, promise.claim.namespace)
    if claim is None or claim.uid != promise.claim.uid or claim.terminating:
        raise VolumeError(f'persistentvolumeclaim "{promise.claim.name}" was deleted')
    volume = cluster.storage.volumes.get(promise.volume.name) if promise.volume else None
    if promise.volume and (volume is None or volume.terminating):
        raise VolumeError(f'persistentvolume "{promise.volume.name}" was deleted')
    return claim, volume


async def _write(promise: Promise, placement: Placement, informers: Informers, client: Client) -> str | None:
    while True:
        claim, volume = _objects(promise, _current(placement, informers))
        if volume and volume.claim_ref and not volume.claim_ref.names(claim):
            raise VolumeError(f'persistentvolume "{volume.name}" was taken by another claim')
        if not volume and claim.selected_node not in (None, promise.node_name):
            raise VolumeError(f'persistentvolumeclaim "{claim.name}" is being provisioned for "{claim.selected_node}"')
        if claim.volume_name or (volume.claim_ref and volume.claim_ref.uid if volume else claim.selected_node):
            return None  # Done already: by an earlier attempt, or for another pod that shares the claim.
        version = (volume or claim).resource_version
        try:
            await _send(client, promise, version)
            return version
        except ApiError as error:
            if error.status != 409:
                raise VolumeError(str(error)) from error
            await asyncio.sleep(_POLL_SECONDS)
        except (Unreachable, OutcomeUnknown):
            await asyncio.sleep(_RETRY_SECONDS)  # The version makes a repeat harmless.


def _is_kept(promise: Promise, replaced: str | None, cluster: Snapshot) -> bool:
    claim, volume = _objects(promise, cluster)
    if claim.bound:
        # It need not be the volume that we chose, but it must serve this node.
        bound, row = cluster.storage.volumes.get(claim.volume_name), cluster.nodes.row_of(promise.node_name)
        if bound and bound.affinity is not None and row is not None and not cluster.nodes[row].matches(bound.affinity):
            raise VolumeError(f'pv "{bound.name}" node affinity doesn\'t match node "{promise.node_name}"')
        return bound is not None
    if claim.volume_name or (volume or claim).resource_version == replaced:
        return False
    if volume and not (volume.claim_ref and volume.claim_ref.names(claim)):
        raise VolumeError(f'ClaimRef got reset for pv "{volume.name}"')
    if not volume and claim.selected_node != promise.node_name:
        raise VolumeError(f'provisioning failed for PVC "{claim.name}"')
    return False


async def _send(client: Client, promise: Promise, version: str) -> Object:
    """Point the volume at its claim, or tell the provisioner the node. The volume controller does the rest."""
    claim, volume = promise.claim, promise.volume
    metadata: Object = {"resourceVersion": version}
    if volume is None:
        metadata["annotations"] = {SELECTED_NODE: promise.node_name}
        path = CLAIM.path(claim.namespace, claim.name)
        return await client.write("PATCH", path, {"metadata": metadata}, content_type=MERGE_PATCH)
    if volume.claim_ref is None:
        metadata["annotations"] = {"pv.kubernetes.io/bound-by-controller": "yes"}
    reference = {
        "apiVersion": "v1",
        "kind": CLAIM.kind,
        "namespace": claim.namespace,
        "name": claim.name,
        "uid": claim.uid,
    }
    patch = {"metadata": metadata, "spec": {"claimRef": reference}}
    return await client.write("PATCH", VOLUME.path(name=volume.name), patch, content_type=MERGE_PATCH)
