"""The whole pods and nodes that extenders are sent. The snapshot keeps only the fields that rules read."""

import asyncio
from collections.abc import Iterable, Sequence

import orjson

from predicates.model.pods import Pod
from scheduler.daemon.extenders.client import CallError
from scheduler.kube import writes
from scheduler.kube.client import Client
from scheduler.kube.errors import ApiError, Unreachable
from scheduler.kube.writes import Object


class WholeObjects:
    """It is a sink for the watch of nodes, since every call may name them all. Pods are read when needed."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._nodes: dict[str, tuple[str, str]] = {}  # The UID and the JSON, by name.

    def apply(self, obj: Object) -> None:
        self._nodes[obj["metadata"]["name"]] = (obj["metadata"]["uid"], orjson.dumps(_trimmed(obj)).decode())

    def delete(self, obj: Object) -> None:
        self._nodes.pop(obj["metadata"]["name"], None)

    def retain(self, uids: set[str]) -> None:
        self._nodes = {name: kept for name, kept in self._nodes.items() if kept[0] in uids}

    def nodes(self, names: Iterable[str]) -> list[orjson.Fragment]:
        return [orjson.Fragment(self._nodes[name][1]) for name in names if name in self._nodes]

    async def pending(self, pod: Pod) -> Object | None:
        """None if the pod is bound or gone, as the watch is about to tell."""
        found = (await self.pods([pod])).get(pod.uid)
        return None if found is None or found["spec"].get("nodeName") else found

    async def pods(self, pods: Sequence[Pod]) -> dict[str, Object]:
        """By UID, without those that are gone."""
        try:
            found = await asyncio.gather(*(writes.read_pod(self._client, pod) for pod in pods))
        except (ApiError, Unreachable) as error:
            raise CallError(f"cannot read a pod to send to an extender: {error}") from error
        return {each["metadata"]["uid"]: _trimmed(each) for each in found if each}


def _trimmed(obj: Object) -> Object:
    return obj | {"metadata": {key: value for key, value in obj["metadata"].items() if key != "managedFields"}}
