"""Keep the placeholder pods in Berth's namespace equal to those that the requests call for.

A placeholder is named by its content and a number, so two leaders that want the same ones make them once.
"""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import count

import orjson

from predicates.kinds import DEVICE_CLAIM, POD, Kind
from predicates.model.nodes import Node
from predicates.model.pods import Pod, parse_pod
from scheduler.core.actions import UNSCHEDULABLE
from scheduler.daemon.autoscaling.domains import Search
from scheduler.daemon.autoscaling.needs import Request, digest
from scheduler.daemon.autoscaling.translation import REQUEST
from scheduler.kube import writes
from scheduler.kube.client import Client
from scheduler.kube.errors import ApiError, RequestError
from scheduler.kube.writes import Object

log = logging.getLogger(__name__)

PLACEHOLDER = "berth/placeholder"  # Its value tells apart the daemons of one namespace.
_STANDS_FOR = "berth/stands-for"
_SEARCH = "berth/domain-search"

_EVENT = Kind("v1", "Event", "events")
_REFUSALS = ("NotTriggerScaleUp", "FailedScheduling")  # Cluster Autoscaler's event, and Karpenter's.
_WHO_AM_I = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
_MESSAGE = "It asks an autoscaler for room for {}, and is never bound."
_RELIST_SECONDS = 30.0
_FAILING_SECONDS = 30.0  # An error that lasts so long, as from a broken webhook, counts as a refusal.
_BEFORE_BIND_SECONDS = 2.0
_WRITERS = 16


class Placeholders:
    def __init__(self, client: Client, namespace: str, daemon: str) -> None:
        """`client` must be guarded by the Lease."""
        self._client, self.namespace, self._daemon = client, namespace, digest(daemon.encode())
        self._pods: dict[str, dict[str, Pod]] = defaultdict(dict)  # By request, and then by name.
        self._listed_at: float | None = None  # None while a write's outcome is unknown.
        self._has_listed = asyncio.Event()
        self._deleting: set[str] = set()
        self._deleted: set[str] = set()  # The UIDs of those that a list which is under way may still show.
        self._owners: list[Object] | None = None
        self._outdated: set[str] = set()  # The requests of which a pod was bound since they were worked out.
        self._failing_since: dict[str, float] = {}  # By request.
        self._slots = asyncio.Semaphore(client.background_writes(_WRITERS))

    def __len__(self) -> int:
        return sum(map(len, self._pods.values()))

    @property
    def may_exist(self) -> bool:
        return bool(self._pods) or self._listed_at is None

    def outdate(self, key: str) -> None:
        """Make no more placeholders for this request until it has been worked out again."""
        self._outdated.add(key)

    async def refresh(self) -> None:
        """List them if that is due, since anybody may delete one. Call this before requests are worked out."""
        if self._listed_at is None or (self._pods and time.monotonic() > self._listed_at + _RELIST_SECONDS):
            self._deleted = set(self._deleting)
            query = {"labelSelector": f"{PLACEHOLDER}={self._daemon}"}
            try:
                listed = await self._client.get(POD.path(self.namespace), query)
            finally:
                self._has_listed.set()
            self._pods.clear()
            self._listed_at = time.monotonic()
            for pod in map(parse_pod, listed.get("items") or ()):
                if pod.uid not in self._deleted:
                    self._pods[pod.labels.get(REQUEST, "")][pod.name] = pod
        self._deleted.clear()
        self._outdated.clear()

    def searches(self) -> dict[str, Search]:
        """Return how far each gang's search for a domain has got."""
        found = {}
        for key, pods in self._pods.items():
            stated = filter(None, map(Search.read, {pod.annotations.get(_SEARCH, "") for pod in pods.values()}))
            if latest := max(stated, key=lambda each: (each.rounds, len(each.tried)), default=None):
                found[key] = latest
        return found

    async def refused(self, keys: Collection[str]) -> set[str]:
        """Return those of these requests with a placeholder for which the autoscaler has said that it adds no node."""
        uids: set[str] = set()
        for reason in _REFUSALS if keys else ():
            with suppress(ApiError):  # Without the right to read events, a domain is given up only in time.
                events = await self._client.get(_EVENT.path(self.namespace), {"fieldSelector": f"reason={reason}"})
                uids.update(each["involvedObject"].get("uid") for each in events.get("items") or ())
        return {key for key in keys if any(pod.uid in uids for pod in self._pods.get(key, {}).values())}

    async def apply(self, requests: Iterable[Request]) -> dict[str, RequestError]:
        """Delete the unwanted placeholders, and then make the missing ones. Return what the server refused."""
        wanted = {request.key: dict(self._named(request)) for request in requests}
        self._failing_since = {key: since for key, since in self._failing_since.items() if key in wanted}
        unwanted = [
            pod
            for key, pods in self._pods.items()
            for name, pod in pods.items()
            if name not in wanted.get(key, ()) or not _asks(pod)
        ]
        async with asyncio.TaskGroup() as deletes:
            for pod in unwanted:
                deletes.create_task(self._delete_in_turn(pod), name="delete placeholder")
        refusals: dict[str, RequestError] = {}
        async with asyncio.TaskGroup() as creates:
            for key, manifests in wanted.items():
                for name in manifests.keys() - self._pods.get(key, {}).keys():
                    creates.create_task(self._create(key, name, manifests[name], refusals), name="create placeholder")
        return refusals

    async def withdraw_one(self, key: str, node: Node | None) -> None:
        """Delete a placeholder of this request, since a pod is about to be bound and the two would both ask."""
        self.outdate(key)
        with suppress(TimeoutError):
            async with asyncio.timeout(_BEFORE_BIND_SECONDS):
                await self._has_listed.wait()
                if pods := list(self._pods.get(key, {}).values()):
                    suited = (pod for pod in pods if node and node.matches(pod.template.node_preference.required or ()))
                    await self._delete(next(suited, pods[0]))

    def _named(self, request: Request) -> Iterator[tuple[str, Object]]:
        """Yield the request's manifests by name. Of those that are alike, the ones that exist keep their names."""
        annotations = {_STANDS_FOR: request.subject} | ({_SEARCH: str(request.search)} if request.search else {})
        alike: dict[str, list[Object]] = defaultdict(list)
        for placeholder in request.placeholders or ():
            metadata = {"labels": placeholder.labels | {PLACEHOLDER: self._daemon}, "annotations": annotations}
            manifest = {"metadata": metadata, "spec": placeholder.spec(), "claims": placeholder.claims}
            alike[f"placeholder-{digest(orjson.dumps(manifest, option=orjson.OPT_SORT_KEYS))}-"].append(manifest)
        existing = self._pods.get(request.key, {})
        for prefix, manifests in alike.items():
            names = [name for name, pod in existing.items() if name.startswith(prefix) and _asks(pod)]
            free = (name for number in count() if (name := f"{prefix}{number}") not in existing)
            for manifest in manifests:
                yield names.pop() if names else next(free), manifest

    async def _create(self, key: str, name: str, manifest: Object, refusals: dict[str, RequestError]) -> None:
        """Create a placeholder and mark it as unschedulable, unless its request is outdated or has just failed."""
        async with self._slots:
            if key in self._outdated:
                return
            try:
                pod = await self._create_objects(key, name, manifest)
                message = _MESSAGE.format(pod.annotations.get(_STANDS_FOR))
                marked = await writes.report_unscheduled(self._client, pod, UNSCHEDULABLE, message, "")
                if name in self._pods.get(key, ()):
                    self._pods[key][name] = parse_pod(marked)
            except RequestError as error:
                self._listed_at = None
                self.outdate(key)
                since = self._failing_since.setdefault(key, time.monotonic())
                if error.status in (400, 403, 422) or time.monotonic() > since + _FAILING_SECONDS:
                    refusals[key] = error
            else:
                self._failing_since.pop(key, None)

    async def _create_objects(self, key: str, name: str, manifest: Object) -> Pod:
        """Create the pod, and then the ResourceClaims that it owns, which are collected when it goes."""
        claims = {f"{name}-{index}": spec for index, spec in enumerate(manifest["claims"])}
        uses = [{"name": f"claim-{index}", "resourceClaimName": each} for index, each in enumerate(claims)]
        metadata = manifest["metadata"] | {"name": name, "ownerReferences": await self._owner_references()}
        body = {"metadata": metadata, "spec": manifest["spec"] | {"resourceClaims": uses}}
        pod = self._pods[key][name] = parse_pod(await self._client.write("POST", POD.path(self.namespace), body))
        owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": pod.uid, "controller": True}
        for claim, spec in claims.items():
            body = {"metadata": {"name": claim, "ownerReferences": [owner]}, "spec": spec}
            await self._client.write("POST", DEVICE_CLAIM.path(self.namespace), body)
        return pod

    async def _delete_in_turn(self, pod: Pod) -> None:
        async with self._slots:
            await self._delete(pod)

    async def _delete(self, pod: Pod) -> None:
        """Delete a placeholder. If that fails, the next list finds it again."""
        key = pod.labels.get(REQUEST, "")
        self._pods[key].pop(pod.name, None)
        if not self._pods[key]:
            del self._pods[key]
        self._deleting.add(pod.uid)
        self._deleted.add(pod.uid)
        try:
            await writes.delete_victim(self._client, pod)
        except (RequestError, asyncio.CancelledError) as error:
            self._listed_at = None
            self.outdate(key)
            if not isinstance(error, RequestError):
                raise
            log.warning("Cannot delete the placeholder %s: %s", pod.key, error)
        finally:
            self._deleting.discard(pod.uid)

    async def _owner_references(self) -> list[Object]:
        """Name Berth's ServiceAccount as their owner if it is in their namespace, so that uninstalling deletes them."""
        if self._owners is None:
            user = {}
            with suppress(ApiError):
                user = (await self._client.write("POST", _WHO_AM_I, {}))["status"]["userInfo"]
            prefix, _, name = user.get("username", "").rpartition(":")
            is_ours = prefix == f"system:serviceaccount:{self.namespace}" and user.get("uid")
            account = {"apiVersion": "v1", "kind": "ServiceAccount", "name": name, "uid": user.get("uid")}
            self._owners = [account | {"controller": True}] if is_ours else []
        return self._owners


def _asks(pod: Pod) -> bool:
    """Return whether an autoscaler would act on this placeholder. A leader may have stopped before it marked it."""
    return not (pod.terminating or pod.node_name) and (pod.unscheduled or ("",))[0] == UNSCHEDULABLE
