"""The part of a backlog that takes every device, and the audit of its claims.

Each node has one GPU, and a pool that every node can reach has as many again. Some pods join while the fault is on.
"""

from scheduler.sandbox.api import concurrently, ignoring
from tests.devices import builders as dra

CLAIM_LIST = r"/resourceclaims\?"
CLAIM_STATUS = r"/resourceclaims/.*/status"
APP = {"app": "device"}


def add_devices(api, nodes):
    with ignoring(404):  # A server before 1.34 has no such kinds, and its backlog has no such pods.
        api.create(dra.device_class())
        api.create_all(dra.device_slice(name, dra.gpus(1)) for name in nodes)
        api.create(dra.device_slice(None, dra.gpus(len(nodes)), pool="fabric", allNodes=True))


def history_faults(api, since):
    """Replay every version of every claim, since an allocation may be taken back before a list would see it."""
    last = api.create(dra.claim("end-of-history"))
    twice = {device for claims in _history(api, since, last) for device in dra.given_twice(claims)}
    api.purge(last)
    return [f"{device} was in two claims" for device in sorted(twice)]


def _history(api, since, last):
    claims = {}
    with ignoring(410):
        for event, claim in api.watch("ResourceClaim", since=since):
            if claim["metadata"]["uid"] == last["metadata"]["uid"]:
                return
            claims[claim["metadata"]["uid"]] = {} if event == "DELETED" else claim
            yield claims.values()
    # A restarted API server cannot watch from before its start, but etcd still has every version.
    for version in range(int(since), int(last["metadata"]["resourceVersion"])):
        query = f"resourceVersion={version}&resourceVersionMatch=Exact"
        yield api.request("GET", f"{api.path('ResourceClaim')}?{query}")["items"]


def mismatches(pods, claims):
    """Once all is quiet, a claim is allocated if and only if its pod is bound, and then for that pod on that node."""
    bound = {pod["metadata"]["name"]: pod for pod in pods if "nodeName" in pod["spec"]}
    for claim in claims:
        name, status = claim["metadata"]["name"], claim.get("status", {})
        pools = [each["pool"] for each in status.get("allocation", {}).get("devices", {}).get("results", ())]
        if name not in bound:
            if status:
                yield f"claim {name} has leaked: {status}"
        elif pools not in (["fabric"], [bound[name]["spec"]["nodeName"]]):
            yield f"pod {name} is on {bound[name]['spec']['nodeName']} with devices of {pools}"
        elif [each["uid"] for each in status["reservedFor"]] != [bound[name]["metadata"]["uid"]]:
            yield f"claim {name} is reserved for {status['reservedFor']}"


class DevicePods:
    def __init__(self, api):
        self._api, self._names = api, []
        with ignoring(404):
            self._names = [
                f"device-{n}" for n in range(sum(len(s["spec"]["devices"]) for s in api.list("ResourceSlice")))
            ]
        # Any pod can have any device, so however early ones are placed, the later ones fit.
        claims = api.create_all(map(dra.claim, self._names))
        self._since = str(min((int(each["metadata"]["resourceVersion"]) for each in claims), default=0))
        self.early = [dra.pod(name, labels=APP) for name in self._names[:4]]
        self._late = [dra.pod(name, labels=APP) for name in self._names[4:]]

    def add_the_rest(self):
        late, self._late = self._late, []
        self._api.create_all(late)

    def faults(self):
        if not self._names:
            return []
        found = history_faults(self._api, self._since)
        return found + list(mismatches(self._api.list("Pod"), self._api.list("ResourceClaim")))

    def clear(self):
        if self._names:
            concurrently(self._api.purge, self._api.list("ResourceClaim"))
