"""A backlog that fills a cluster exactly, and the checks that must hold whatever befalls it on the way.

Plain pods take every CPU, once two residents have left. Pods with a hard rule take none, so that the backlog can be
finished in any order, and all prefer one node, so that only their rule keeps them apart. Pods with a claim each
take every device, so one that was leaked leaves a pod pending.
"""

from collections import Counter

from tests import builders as build
from tests.faults.contests import Contests
from tests.faults.devices import APP, DevicePods, add_devices
from tests.faults.replicas import BINDS, counts_agree

ZONES = {f"n{number}": f"z{number % 3}" for number in range(6)}
CPUS = 2
RESIDENTS = ("n0", "n4")
SPREAD_PODS = 6

# For each `app`: whether its domain is the zone, and the most that one domain may ever hold.
_CAPS = {"plain": (False, CPUS), "apart": (False, 1), "spread": (True, SPREAD_PODS // 3), "quorum": (True, 2)}
_FAVOURITE = {"matchExpressions": [{"key": build.HOSTNAME, "operator": "In", "values": ["n0"]}]}
_CROWDING = {"nodeAffinity": {build.PREFERRED: [{"weight": 100, "preference": _FAVOURITE}]}}


def add_nodes(api):
    api.create_all(build.node(name, cpu=CPUS, zone=zone) for name, zone in ZONES.items())
    add_devices(api, ZONES)


def _plain(name, **fields):
    return build.pod(name, cpu=1, labels={"app": "plain"}, **fields)


def _pods():
    quorum = {"berth/ha-policy": "quorum", "berth/ha-topology-key": build.ZONE, "berth/replicas": "5"}
    apart, spread = {"app": "apart"}, {"app": "spread"}
    return [
        *(_plain(f"plain-{n}") for n in range(CPUS * len(ZONES))),
        *(build.pod(f"apart-{n}", labels=apart, affinity=_CROWDING | build.repels(apart)) for n in range(len(ZONES))),
        *(
            build.pod(
                f"spread-{n}", labels=spread, affinity=_CROWDING, topologySpreadConstraints=[build.spread(spread)]
            )
            for n in range(SPREAD_PODS)
        ),
        *(
            build.pod(
                f"quorum-{n}", labels={"app": "quorum", "berth/group": "db"}, annotations=quorum, affinity=_CROWDING
            )
            for n in range(5)
        ),
    ]


def violations(pods):
    held = Counter()
    for pod in pods:
        if (node := pod["spec"].get("nodeName")) and pod["metadata"]["labels"] != APP:
            app = pod["metadata"]["labels"]["app"]
            held[app, ZONES[node] if _CAPS[app][0] else node] += 1
    return [f"{domain} holds {n} {app} pods" for (app, domain), n in held.items() if n > _CAPS[app][1]]


class Backlog:
    """Starts with some pods bound, more binds held in the leader's proxy, and the rest undecided.

    Pods only ever join a node, except when we delete one. So a cluster that is sound just before each deletion and
    at the end was sound at every moment.
    """

    def __init__(self, box, deployment, dice, *, contests=False):
        self.box, self.deployment, self.dice = box, deployment, dice
        self.leader, self.standby = deployment.roles()
        self.proxy = self.leader.proxy
        self._api = box.api
        for replica in deployment.replicas:  # What a fault waits to see must be of this backlog.
            replica.proxy.requests.clear()
        self._residents = [self._api.create(_plain(f"resident-{node}", on=node)) for node in RESIDENTS]
        self._until_counts_agree()  # No scheduler can allow for a resident that it has yet to hear of.
        self._contests = [Contests(self)] if contests else []
        self._gate = self.proxy.when("POST", BINDS, skip=dice.randint(3, 15)).hold()
        self._devices = DevicePods(self._api)
        pods = _pods() + self._devices.early + [pod for each in self._contests for pod in each.gangs()]
        dice.shuffle(pods)
        self._api.create_all(pods)
        deployment.until(lambda: self._gate.hits or not self.leader.leads(), "a bind to be held")

    def undecided(self):
        """The names of the pods for which no bind has been seen."""
        held = {hit.json()["metadata"]["name"] for hit in self._gate.hits}
        return sorted({pod["metadata"]["name"] for pod in self._pending()} - held)

    def let_binds_go(self, *, reply=True):
        self._gate.release(reply=reply)
        for each in self._contests:
            each.let_evictions_go(reply=reply)

    def go_on(self):
        """Also free the last room, which a replica must learn of through whatever fault is on."""
        self.let_binds_go()
        self._devices.add_the_rest()
        while self._residents:
            self._delete(self._residents.pop())

    def until(self, condition, what):
        return self.deployment.until(condition, what)

    def until_bound(self):
        self.until(lambda: not self._pending(), "every pod to be bound")

    def verify(self):
        self.until_bound()
        for each in self._contests:
            each.verify()
        self._until_counts_agree()
        assert not (faults := self._devices.faults()), faults
        self._probe()
        self.deployment.check_logs()

    def clear(self):
        for pod in self._pending():
            self._api.purge(pod)
        self._api.request("DELETE", self._api.path("Pod"), {"gracePeriodSeconds": 0})
        self._devices.clear()
        for each in self._contests:
            each.clear()

    def _probe(self):
        """A snapshot that equals the cluster has no room left, and exactly one place after one deletion."""
        self._api.create_all(_plain(f"extra-{n}") for n in range(2))
        self.until(lambda: self._refused() == 2, "both extra pods to be refused")
        plain = self._api.list("Pod", labels="app=plain", fields="spec.nodeName!=")
        self._delete(self.dice.choice(plain))
        self.until(lambda: self._refused() == 1, "one extra pod to take the free place")
        self._until_counts_agree()
        assert len(self._pending()) == 1

    def _refused(self):
        conditions = [condition for pod in self._pending() for condition in pod["status"].get("conditions", ())]
        return sum(f"{len(ZONES)} Insufficient cpu" in condition["message"] for condition in conditions)

    def _pending(self):
        pods = self._api.list("Pod")
        assert not violations(pods), violations(pods)
        return [pod for pod in pods if "nodeName" not in pod["spec"]]

    def _delete(self, pod):
        path = self._api.path("Pod", pod["metadata"]["name"])
        deleted = self._api.request("DELETE", path, {"gracePeriodSeconds": 0})["metadata"]
        just_before = f"resourceVersion={int(deleted['resourceVersion']) - 1}&resourceVersionMatch=Exact"
        pods = self._api.request("GET", f"{self._api.path('Pod')}?{just_before}")["items"]
        assert deleted["uid"] in {each["metadata"]["uid"] for each in pods}
        assert not violations(pods), violations(pods)

    def _until_counts_agree(self):
        self.until(
            lambda: counts_agree(self._api, *self.deployment.replicas),
            "every replica's counts to equal a fresh list",
        )
