"""A cluster full of running pods that weigh what real ones do: managedFields, env, probes and statuses.

Creating 150,000 through the API takes longer than the rest of the benchmark. So the API server makes one pod
per workload, and its stored bytes are copied in etcd with another name, UID and node, each of the same length.
"""

import base64
import uuid
from collections.abc import Iterator
from itertools import islice

import urllib3

from benchmarks import clusters
from benchmarks.clusters import RESIDENTS, Size, node_name
from scheduler.errors import BerthError
from scheduler.sandbox import Object, Sandbox
from scheduler.sandbox.api import concurrently

REPLICAS = 150
PUTS_PER_TRANSACTION = 100  # etcd allows 128 operations and 1.5 MiB.
STARTED = "2025-01-01T00:00:00Z"


def load_residents(box: Sandbox, size: Size, per_node: int = 30) -> None:
    """Leaves the API server stopped."""
    clusters.add_namespace(box.api, RESIDENTS)
    total = per_node * size.nodes
    starts = range(0, total, REPLICAS)
    originals = concurrently(lambda start: _create_original(box, size, start), starts)
    box.kill_api_server()
    with urllib3.connection_from_url(box.etcd_url, retries=False, timeout=120) as etcd:

        def call(verb: str, body: Object) -> Object:
            reply = etcd.request("POST", f"/v3/kv/{verb}", json=body)
            if reply.status != 200:
                raise BerthError(f"etcd refused a {verb}: {reply.data.decode()}")
            return dict(reply.json())

        for start, original in zip(starts, originals, strict=True):
            (stored,) = call("range", {"key": _key(original["metadata"]["name"])})["kvs"]
            puts = _copies(
                original, base64.b64decode(stored["value"]), range(start + 1, min(start + REPLICAS, total)), size
            )
            while batch := list(islice(puts, PUTS_PER_TRANSACTION)):
                call("txn", {"success": batch})


def _key(name: str) -> str:
    return base64.b64encode(f"/registry/pods/{RESIDENTS}/{name}".encode()).decode()


def _pod_name(index: int) -> str:
    return f"service-{index // REPLICAS:05}-{index:07}"


def _copies(original: Object, stored: bytes, indexes: range, size: Size) -> Iterator[Object]:
    for index in indexes:
        value = stored
        for old, new in (
            (original["metadata"]["name"], _pod_name(index)),
            (original["metadata"]["uid"], str(uuid.uuid4())),
            (original["spec"]["nodeName"], node_name(index % size.nodes)),
            (original["spec"]["volumes"][-1]["name"], f"kube-api-access-{uuid.uuid4().hex[:5]}"),
        ):
            value = value.replace(old.encode(), new.encode())
        yield {"requestPut": {"key": _key(_pod_name(index)), "value": base64.b64encode(value).decode()}}


def _create_original(box: Sandbox, size: Size, start: int) -> Object:
    workload = start // REPLICAS
    name = f"service-{workload:05}"
    template = clusters.pod(name, RESIDENTS, 100 + workload % 400, 128 + workload % 900)
    image = f"example.com/team-{workload % 40}/{name}:1.{workload % 17}"
    probe = {"httpGet": {"path": "/healthz", "port": 8080}}
    template["spec"]["containers"][0] |= {
        "image": image,
        "args": ["--listen=:8080", f"--service={name}", "--log-format=json"],
        "env": [{"name": f"SETTING_{index}", "value": f"value-{index}-of-{name}"} for index in range(12)],
        "ports": [{"name": "http", "containerPort": 8080}],
        "livenessProbe": probe,
        "readinessProbe": probe,
    }
    # With fewer nodes than replicas, anti-affinity could not have been met.
    rules = [clusters.no_rules, clusters.spread, clusters.anti_affinity][
        workload % (3 if size.nodes >= REPLICAS else 2)
    ]
    pod = clusters.add_replica_set(box.api, template, REPLICAS, rules)
    annotations = {"prometheus.io/scrape": "true", "checksum/config": uuid.uuid4().hex * 2}
    pod["metadata"] |= {"name": _pod_name(start), "annotations": annotations}
    pod["spec"]["nodeName"] = node_name(start % size.nodes)
    requests = template["spec"]["containers"][0]["resources"]["requests"]
    conditions = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    container_status = {
        "name": "app",
        "ready": True,
        "started": True,
        "image": image,
        "imageID": f"{image}@sha256:{uuid.uuid4().hex * 2}",
        "containerID": f"containerd://{uuid.uuid4().hex * 2}",
        "state": {"running": {"startedAt": STARTED}},
        "allocatedResources": requests,
        "resources": {"requests": requests},
    }
    pod["status"] = {
        "phase": "Running",
        "startTime": STARTED,
        "hostIP": "192.0.2.1",
        "podIP": "198.51.100.1",
        "conditions": [{"type": kind, "status": "True", "lastTransitionTime": STARTED} for kind in conditions],
        "containerStatuses": [container_status],
    }
    return box.api.create(pod)
