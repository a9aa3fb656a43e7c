"""One Deployment in several clusters: read them side by side, and scale it in each."""

import asyncio
import logging
from collections.abc import Coroutine, Mapping, Sequence
from typing import Any, TypeVar

from attrs import field, frozen

from scheduler.errors import BerthError, InputError
from scheduler.kube import writes
from scheduler.kube.client import Client
from scheduler.kube.credentials import Connection, connect
from scheduler.kube.errors import OutcomeUnknown
from scheduler.kube.live import read_cluster
from scheduler.kube.version import release_of
from scheduler.manifests.objects import Object, key_for, key_of

log = logging.getLogger(__name__)

T = TypeVar("T")


@frozen(eq=False)
class MemberCluster:
    context: str
    connection: Connection
    deployment: Object
    objects: list[Object] = field(repr=False)
    release: int

    @property
    def replicas(self) -> int:
        return int(self.deployment["spec"]["replicas"])


async def read_fleet(kubeconfig: str | None, contexts: Sequence[str], namespace: str, name: str) -> list[MemberCluster]:
    """With an empty namespace, each context's own is used."""
    members = await _in_each({context: _read(kubeconfig, context, namespace, name) for context in contexts})
    seen: dict[str, MemberCluster] = {}
    for member in members:
        if (first := seen.setdefault(member.deployment["metadata"]["uid"], member)) is not member:
            raise InputError(f"contexts {first.context} and {member.context} lead to the same Deployment; give one")
    return members


async def scale_fleet(members: Sequence[MemberCluster], replicas: Mapping[str, int]) -> None:
    """Grow first, so that a failure part of the way leaves too many replicas and never too few."""
    changing = [member for member in members if member.replicas != replicas[member.context]]
    changing.sort(key=lambda member: replicas[member.context] < member.replicas)
    await _in_each({member.context: _scale(member, replicas[member.context], dry_run=True) for member in changing})
    for index, member in enumerate(changing):
        try:
            await _scale(member, replicas[member.context], dry_run=False)
        except BerthError as error:
            done = ", ".join(each.context for each in changing[:index]) or "none"
            doubt = "may or may not have been" if isinstance(error, OutcomeUnknown) else "was not"
            raise BerthError(f"context {member.context} {doubt} scaled: {error}; scaled before it: {done}") from error
        log.info("Scaled %s from %d to %d", member.context, member.replicas, replicas[member.context])


async def _in_each(work: Mapping[str, Coroutine[Any, Any, T]]) -> list[T]:
    """Run all to their end, so that one error can name every context that failed."""
    results, failures = [], {}
    for context, outcome in zip(work, await asyncio.gather(*work.values(), return_exceptions=True), strict=True):
        if isinstance(outcome, BerthError):
            failures[context] = outcome
        elif isinstance(outcome, BaseException):
            raise outcome
        else:
            results.append(outcome)
    if failures:
        kind = InputError if any(isinstance(error, InputError) for error in failures.values()) else BerthError
        raise kind("".join(f"context {name}: {error}; " for name, error in failures.items()) + "nothing was changed")
    return results


async def _read(kubeconfig: str | None, context: str, namespace: str, name: str) -> MemberCluster:
    connection = await connect(kubeconfig, context, None)
    objects = await read_cluster(connection)
    key = key_for("Deployment", namespace or connection.namespace, name)
    for obj in objects:
        if obj["kind"] == "Deployment" and key_of(obj) == key and not obj["metadata"].get("deletionTimestamp"):
            return MemberCluster(context, connection, obj, objects, await release_of(connection))
    raise BerthError(f"there is no Deployment {key[2]}/{name}")


async def _scale(member: MemberCluster, replicas: int, *, dry_run: bool) -> None:
    async with Client(member.connection) as client:
        await writes.scale(client, member.deployment["metadata"], replicas, dry_run=dry_run)
