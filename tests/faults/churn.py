"""Objects of every kind that Berth watches, which come and go. No name is used twice.

A round is one namespace with one workload of each sort. Two rounds in three have an ElasticQuota.
The native PodGroups are left out, since the sandbox's API server has none and takes no stand-in in their group.
"""

from collections import deque
from functools import partial
from itertools import count

from predicates.kinds import KINDS
from scheduler.sandbox import wait_until
from scheduler.sandbox.api import ignoring
from tests import builders as build
from tests.devices import builders as dra
from tests.groups.support import GROUP, SIZE
from tests.live import install_crd
from tests.quorum.support import QUORUM, tidb_labels
from tests.quotas.support import GPU, containers, quota
from tests.rebalance.live import budget
from tests.rebalance.support import split

NODES = 20
WORKLOADS = 40
TICKS_PER_NODE = 3

_PLUGINS, _VOLCANO = "scheduling.x-k8s.io/v1alpha1", "scheduling.volcano.sh/v1beta1"
_STORAGE = "storage.k8s.io/v1"
_DISKS = "disk.example.com"
# Only pods that will end run on these nodes, so they can be held.
_BATCH = {"nodeSelector": {"pool": "batch"}, "tolerations": [{"key": "batch", "operator": "Exists"}]}

_SORTS = []


def _sort(function):
    _SORTS.append(function)
    return function


def _replicas(name, number=3, *, kind="ReplicaSet", cpu="500m", **fields):
    """Each workload asks for an amount of its own, so that none shares another's parsed values."""
    return build.workload(kind, name, number, cpu=cpu, memory=f"{1000 + int(name[1:])}Ki", **fields)


@_sort
def _spread(name):
    service = build.obj("v1", "Service", name, spec={"clusterIP": "None", "selector": {"app": name}})
    return [service, _replicas(name, topologySpreadConstraints=[build.spread({"app": name})])]


@_sort
def _apart(name):
    return [budget(name, maxUnavailable=1), _replicas(name, affinity=build.repels({"app": name}))]


@_sort
def _together(name):
    return [_replicas(name, affinity=build.attracts({"app": name}, build.ZONE))]


@_sort
def _quorum(name):
    return [_replicas(name, kind="StatefulSet", annotations=QUORUM, labels={f"key-{name}": name})]


@_sort
def _tidb(name):
    cluster = build.obj("pingcap.com/v1alpha1", "TidbCluster", name, spec={"pd": {"replicas": 3}})
    labels = tidb_labels("pd") | {"app.kubernetes.io/instance": name}
    return [cluster, build.workload("StatefulSet", f"{name}-pd", 3, labels=labels)]


@_sort
def _split(name):
    """One of its pools is a node that has yet to come."""
    return [_replicas(name, 4, kind="Deployment", annotations=split(fixed=1, spot=1, **{f"own-{name}": 2}))]


@_sort
def _job(name):
    template = _replicas(name, labels={GROUP: name}, restartPolicy="Never")["spec"]["template"]
    return [
        build.obj(_PLUGINS, "PodGroup", name, spec={"minMember": 2}),
        build.obj("batch/v1", "Job", name, spec={"parallelism": 2, "template": template}),
    ]


@_sort
def _volcano(name):
    marks = {"scheduling.k8s.io/group-name": name, "berth/topology-required": build.ZONE}
    return [build.obj(_VOLCANO, "PodGroup", name, spec={"minMember": 2}), _replicas(name, 2, annotations=marks)]


@_sort
def _local_volume(name):
    volume = build.volume(name, zone=f"z{int(name[1:]) % 4}", storage_class=name)
    return [build.storage_class(name), volume, build.claim(name, storage_class=name), build.pod(name, claims=[name])]


@_sort
def _attached_volume(name):
    driver = f"{name}.example.com"
    attachment = {"attacher": driver, "nodeName": f"node-of-{name}", "source": {"persistentVolumeName": name}}
    return [
        build.obj(_STORAGE, "CSIDriver", driver, spec={"storageCapacity": True}),
        build.storage_class(name, provisioner=driver),
        build.obj(_STORAGE, "CSIStorageCapacity", name, storageClassName=name, capacity="1Mi", nodeTopology={}),
        build.obj(_STORAGE, "VolumeAttachment", name, spec=attachment),
        build.claim(name, storage_class=name),
        build.pod(name, claims=[name]),
    ]


@_sort
def _devices(name):
    wanted = dra.option(1, f'device.driver != "{name}"', of=name)
    pods = _replicas(name, 2, resourceClaims=dra.from_template(name))
    return [dra.device_class(name), dra.template(name, wanted), pods]


@_sort
def _nowhere(name):
    spec = {"replicas": 2, "template": _replicas(name, nodeSelector={f"absent-{name}": "true"})["spec"]["template"]}
    return [build.obj("v1", "ReplicationController", name, spec=spec)]


@_sort
def _daemons(name):
    spec = _replicas(name, cpu="10m", **_BATCH)["spec"]
    return [build.obj("apps/v1", "DaemonSet", name, spec={key: spec[key] for key in ("selector", "template")})]


@_sort
def _urgent(name):
    return [_replicas(name, 1, cpu="3900m", priorityClassName="urgent", nodeSelector={build.ZONE: "z0"})]


@_sort
def _borrower(name):
    """It takes a zone's GPUs, some of which the next round's team reclaims."""
    return [build.workload("ReplicaSet", name, 4, containers=containers(2), nodeSelector={build.ZONE: "z1"})]


@_sort
def _batch(name):
    return [build.pod(f"{name}-{index}", cpu=2, restartPolicy="Never", **_BATCH) for index in range(3)]


@_sort
def _starved_gang(name):
    marks = {"labels": {GROUP: name}, "annotations": {SIZE: "3"}}
    return [build.pod(f"{name}-{index}", cpu=3, restartPolicy="Never", **marks, **_BATCH) for index in range(3)]


ROUND = len(_SORTS)


def team(number):
    """The namespace of a round, and its quotas."""
    name = f"team-{number}"
    namespace = build.obj("v1", "Namespace", name, labels={name: "true"})
    limit = build.obj("v1", "ResourceQuota", name, namespace=name, spec={"hard": {"pods": "500"}})
    most = {GPU: 8, f"example.com/{name}": 1}
    return [namespace, limit, *([quota(name, 4, most)] if number % 3 else [])]


def workload(serial):
    objects = _SORTS[serial % ROUND](f"w{serial}")
    for each in objects:
        if each["kind"] not in _CLUSTER_WIDE:
            each["metadata"]["namespace"] = f"team-{serial // ROUND}"
    return objects


def node(serial, pool=None):
    name = f"n{serial}"
    pool = pool or ("batch", "fixed", "spot", "fixed", "spot")[serial % 5]
    fields = {
        "labels": {f"rack-{serial}": name, "pool": pool},
        "taints": {"batch": "NoSchedule"} if pool == "batch" else {},
        "extra": {GPU: "2", f"example.com/{name}": "1"},
    }
    drivers = [{"name": _DISKS, "nodeID": name, "allocatable": {"count": 8}}]
    return [
        build.node(name, zone=f"z{serial % 4}", **fields),
        build.obj(_STORAGE, "CSINode", name, spec={"drivers": drivers}),
        dra.device_slice(name, dra.gpus(2, attributes={"serial": name})),
    ]


_CLUSTER_WIDE = {kind.kind for kind in KINDS if not kind.namespaced}


def install_kinds(box):
    with_status = {"subresources": {"status": {}}}
    install_crd(box, *_PLUGINS.split("/"), "ElasticQuota", **with_status)
    install_crd(box, "pingcap.com", "v1alpha1", "TidbCluster")
    for api_version in (_PLUGINS, _VOLCANO):
        install_crd(box, *api_version.split("/"), "PodGroup", **with_status)


class Churn:
    def __init__(self, box):
        self._api = box.api
        self._nodes, self._workloads = deque(), deque()
        self._node_serials, self._serials = count(), count()
        install_kinds(box)
        self._api.create(build.priority_class("urgent", 1000))
        for _ in range(NODES):
            self._add_node()

    def tick(self):
        serial = next(self._serials)
        if serial % ROUND == 0:
            self._create(team(serial // ROUND))
        self._workloads.append(self._create(workload(serial)))
        if len(self._workloads) > WORKLOADS:
            self._delete(self._workloads.popleft())
            if (gone := serial - WORKLOADS + 1) % ROUND == 0:
                self._api.delete("Namespace", f"team-{gone // ROUND - 1}")
        if serial % TICKS_PER_NODE == 0:
            # A split's own pool comes after its pods have spilled, so that some are moved.
            late = [each for each in range(serial - 5, serial - 2) if each > 0 and _SORTS[each % ROUND] is _split]
            self._add_node(f"own-w{late[0]}" if late else None)
            self._delete(self._nodes.popleft())
        if serial % 30 == 0:
            self._api.request("DELETE", self._api.path("Event", namespace="default"))

    def _add_node(self, pool=None):
        self._nodes.append(self._create(node(next(self._node_serials), pool)))

    def _create(self, objects):
        for each in objects:
            if each["kind"] == "PodGroup":
                self._api.request("POST", _groups_path(each), each)
            else:
                wait_until(partial(self._try_create, each), f"{each['metadata']['name']} to be admitted")
        return objects

    def _try_create(self, obj):
        with ignoring(409):  # Admission gives up after a few conflicts with the controller of the ResourceQuota.
            return self._api.create(obj)
        return None

    def _delete(self, objects):
        for each in reversed(objects):
            name = each["metadata"]["name"]
            if each["kind"] == "PodGroup":
                with ignoring(404):
                    self._api.request("DELETE", f"{_groups_path(each)}/{name}")
            else:
                self._api.delete(each["kind"], name, each["metadata"].get("namespace"))


def _groups_path(group):
    """The client goes by kind, and several are called PodGroup."""
    return f"/apis/{group['apiVersion']}/namespaces/{group['metadata']['namespace']}/podgroups"
