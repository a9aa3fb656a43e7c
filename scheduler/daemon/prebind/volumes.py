"""Bind the volumes reserved for a pod, and wait until the volume controller has finished."""

import asyncio
from collections.abc import Sequence

from predicates.model.storage import SELECTED_NODE, Claim, Volume
from predicates.rules.claims import reaches
from predicates.rules.volume_binding import VolumeReservation
from predicates.snapshot.cluster import Snapshot
from scheduler.core.actions import Placement
from scheduler.daemon.prebind.pre_binder import PreBinder, PreBindError, why_void
from scheduler.kube.access import Need
from scheduler.kube.client import MERGE_PATCH, Client
from scheduler.kube.errors import ApiError, OutcomeUnknown, Unreachable
from scheduler.kube.resources import CLAIM, VOLUME
from scheduler.kube.writes import Object
from scheduler.service.informers import Informers

_POLL_SECONDS = 0.1  # It reads only the snapshot.
_RETRY_SECONDS = 0.5


class VolumeBinder(PreBinder[VolumeReservation]):
    """After a failure, what was written stays, as with kube-scheduler."""

    needs = (Need("patch", CLAIM), Need("patch", VOLUME))

    async def prepare(self, placement: Placement, reserved: Sequence[VolumeReservation]) -> None:
        informers, timeout = self.informers, reserved[0].timeout_seconds
        try:
            async with asyncio.timeout(timeout):
                # The version that each of our writes replaced. Until the snapshot moves past it, it tells us nothing.
                replaced = {each: await _write(each, placement, informers, self.client) for each in reserved}
                while True:
                    cluster = _current(placement, informers)
                    replaced = {each: old for each, old in replaced.items() if not _is_bound(each, old, cluster)}
                    if not replaced:
                        return
                    await asyncio.sleep(_POLL_SECONDS)
        except TimeoutError:
            raise _VolumeError(
                f"{', '.join(each.claim.name for each in reserved)} not bound after {timeout:g}s"
            ) from None


class _VolumeError(PreBindError):
    def __init__(self, problem: str) -> None:
        super().__init__(f'running PreBind plugin "VolumeBinding": binding volumes: {problem}')


def _current(placement: Placement, informers: Informers) -> Snapshot:
    if problem := why_void(placement, informers.engine):
        raise _VolumeError(problem)
    return informers.engine.cluster


def _objects(reserved: VolumeReservation, cluster: Snapshot) -> tuple[Claim, Volume | None]:
    claim = cluster.storage.claims.get(reserved.claim.name, reserved.claim.namespace)
    if claim is None or claim.uid != reserved.claim.uid or claim.terminating:
        raise _VolumeError(f'persistentvolumeclaim "{reserved.claim.name}" was deleted')
    volume = cluster.storage.volumes.get(reserved.volume.name) if reserved.volume else None
    if reserved.volume and (volume is None or volume.terminating):
        raise _VolumeError(f'persistentvolume "{reserved.volume.name}" was deleted')
    return claim, volume


async def _write(reserved: VolumeReservation, placement: Placement, informers: Informers, client: Client) -> str | None:
    while True:
        claim, volume = _objects(reserved, _current(placement, informers))
        if volume and volume.claim_ref and not volume.claim_ref.names(claim):
            raise _VolumeError(f'persistentvolume "{volume.name}" was taken by another claim')
        if not volume and claim.selected_node not in (None, reserved.node_name):
            raise _VolumeError(f'persistentvolumeclaim "{claim.name}" is being provisioned for "{claim.selected_node}"')
        if claim.volume_name or (volume.claim_ref and volume.claim_ref.uid if volume else claim.selected_node):
            return None  # Done already: by an earlier attempt, or for another pod that shares the claim.
        version = (volume or claim).resource_version
        try:
            await _send(client, reserved, version)
            return version
        except ApiError as error:
            if error.status != 409:
                raise _VolumeError(str(error)) from error
            await asyncio.sleep(_POLL_SECONDS)
        except (Unreachable, OutcomeUnknown):
            await asyncio.sleep(_RETRY_SECONDS)  # The version makes a repeat harmless.


def _is_bound(reserved: VolumeReservation, replaced: str | None, cluster: Snapshot) -> bool:
    claim, volume = _objects(reserved, cluster)
    if claim.bound:
        # It need not be the volume that we chose, but it must serve this node.
        bound, row = cluster.storage.volumes.get(claim.volume_name), cluster.nodes.row_of(reserved.node_name)
        if (
            bound
            and row is not None
            and not all(each.nodes(cluster, slice(row, row + 1))[0] for each in reaches([bound]))
        ):
            raise _VolumeError(f'pv "{bound.name}" node affinity doesn\'t match node "{reserved.node_name}"')
        return bound is not None
    if claim.volume_name or (volume or claim).resource_version == replaced:
        return False
    if volume and not (volume.claim_ref and volume.claim_ref.names(claim)):
        raise _VolumeError(f'ClaimRef got reset for pv "{volume.name}"')
    if not volume and claim.selected_node != reserved.node_name:
        raise _VolumeError(f'provisioning failed for PVC "{claim.name}"')
    return False


async def _send(client: Client, reserved: VolumeReservation, version: str) -> Object:
    """Point the volume at its claim, or tell the provisioner the node. The volume controller does the rest."""
    claim, volume = reserved.claim, reserved.volume
    metadata: Object = {"resourceVersion": version}
    if volume is None:
        metadata["annotations"] = {SELECTED_NODE: reserved.node_name}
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
