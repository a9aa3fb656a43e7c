"""The part of a backlog in which pods are evicted: two gangs, a reclaim and a split's moves, and the audit of each.

It has tainted nodes and namespaces of its own, and needs a sandbox with controllers and a kubelet.
"""

from collections import Counter
from itertools import count

from scheduler.sandbox.api import concurrently
from tests import builders as build
from tests.faults.churn import install_kinds
from tests.quotas.support import GPU, containers, gang, gpu_node, quota
from tests.rebalance.live import is_up
from tests.rebalance.support import split

FLAGS = ("--rebalance=split", "--rebalance-rate=600")

_BORROWER, _OWNER, _OTHERS = _NAMESPACES = ("borrower", "owner", "others")
_TAINT = {"contest": "NoSchedule"}
_GPUS, _GPU_NODES = 2, 4
_GUARANTEE = _GPUS * _GPU_NODES // 2
_REPLICAS = 4
_MEMBERS = 4

_serials = count()


def _on(contest):
    return {"tolerations": [{"key": "contest", "operator": "Exists"}], "nodeSelector": {"contest": contest}}


def _node(name, contest, **labels):
    return build.node(name, labels={"contest": contest, **labels}, taints=_TAINT)


def _in(namespace, obj):
    return obj | {"metadata": obj["metadata"] | {"namespace": namespace}}


def add_pools(box):
    install_kinds(box)
    box.api.create_all(build.obj("v1", "Namespace", name) for name in _NAMESPACES)
    box.api.create_all(
        [
            *(gpu_node(f"gpu-{n}", _GPUS, labels={"contest": "gpu"}, taints=_TAINT) for n in range(_GPU_NODES)),
            *(_node(f"gang-{n}", "gangs") for n in range(_MEMBERS // 2)),
            _node("fixed", "split", pool="fixed"),
            *(quota(team, _GUARANTEE) for team in (_BORROWER, _OWNER)),
        ]
    )


class Contests:
    """Starts with a move and a reclaim under way, each with an eviction held in the leader's proxy."""

    def __init__(self, backlog):
        self._backlog, self._api = backlog, backlog.box.api
        self._name = name = f"r{next(_serials)}"  # A workload whose move failed is left alone for half an hour.
        self._workloads = [
            _in(_BORROWER, build.workload("ReplicaSet", name, 2 * _GUARANTEE, containers=containers(1), **_on("gpu"))),
            _in(
                _OTHERS,
                build.workload(
                    "ReplicaSet", name, _REPLICAS, cpu=1, annotations=split(fixed=1, spot=1), **_on("split")
                ),
            ),
        ]
        self._api.create_all(self._workloads)
        backlog.until(lambda: sum(map(is_up, self._pods())) == 2 * _GUARANTEE + _REPLICAS, "the workloads to run")
        self._first = {pod["metadata"]["uid"]: pod["metadata"]["namespace"] for pod in self._pods()}

        dice, proxy = backlog.dice, backlog.proxy
        self._gates = [
            proxy.when("POST", "/eviction", skip=dice.randint(0, 2)).hold(),
            proxy.when("DELETE", "/pods/", skip=dice.randint(0, _GUARANTEE - 1)).hold(),
        ]
        self._api.create(_node("spot", "split", pool="spot"))
        self._until_held(self._gates[0])
        self._api.create_all(gang(_OWNER, _GUARANTEE // _GPUS, _GPUS, name=name, **_on("gpu")))
        self._until_held(self._gates[1])

    def gangs(self):
        """One fills its nodes exactly, and the other has a member too many."""
        sizes = {self._name: _MEMBERS, "too-large": _MEMBERS + 1}
        return [pod for name, size in sizes.items() for pod in gang(_OTHERS, size, 0, name=name, cpu=2, **_on("gangs"))]

    def let_evictions_go(self, *, reply):
        for gate in self._gates:
            gate.release(reply=reply)

    def verify(self):
        self._backlog.until(self._is_settled, "the gangs to start, and the moves to end")
        pods = self._pods()
        left = {pod["metadata"]["uid"] for pod in pods}
        evicted = Counter(namespace for uid, namespace in self._first.items() if uid not in left)
        assert evicted[_BORROWER] == _GUARANTEE, f"the reclaim evicted {evicted[_BORROWER]} pods"
        assert evicted[_OTHERS] <= _REPLICAS // 2, f"the moves evicted {evicted[_OTHERS]} pods"

    def clear(self):
        for each in self._workloads:
            self._api.purge(each)

        def gone():
            concurrently(self._api.purge, pods := self._pods())
            return not pods

        self._backlog.until(gone, "the contests' pods to go")
        self._api.delete("Node", "spot")

    def _until_held(self, gate):
        self._backlog.until(lambda: gate.hits or not self._backlog.leader.leads(), "an eviction to be held")

    def _pods(self):
        return [pod for pod in self._api.list("Pod", "") if pod["metadata"]["namespace"] in _NAMESPACES]

    def _is_settled(self):
        pods = self._pods()
        bound = [pod for pod in pods if "nodeName" in pod["spec"]]
        gpus = Counter()
        for pod in bound:
            assert "too-large" not in pod["metadata"]["labels"].values(), "a gang that cannot start has a member bound"
            gpus[pod["spec"]["nodeName"]] += int(pod["spec"]["containers"][0]["resources"]["requests"].get(GPU, 0))
        assert max(gpus.values()) <= _GPUS, f"a node has given out too many GPUs: {gpus}"
        running = Counter(pod["metadata"]["namespace"] for pod in bound if is_up(pod))
        wanted = {_BORROWER: _GUARANTEE, _OWNER: _GUARANTEE // _GPUS, _OTHERS: _REPLICAS + _MEMBERS}
        return running == wanted and len(bound) == running.total() and self._have_moves_ended(bound)

    def _have_moves_ended(self, bound):
        leader, _ = self._backlog.deployment.roles()
        is_even = sum(pod["spec"]["nodeName"] == "spot" for pod in bound) == _REPLICAS // 2
        has_given_up = f"Stopped rebalancing for {_OTHERS}/{self._name}," in leader.process.log()
        return (is_even or has_given_up) and leader.metric("berth_rebalance_holds") == 0
