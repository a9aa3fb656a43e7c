"""What is asked for. Each placeholder is read back as a pod, and kube-scheduler's rules say where it could go."""

from collections import Counter
from functools import partial

import pytest

from predicates.model.pods import parse_pod
from predicates.model.selectors import parse_selector_text
from scheduler.core.features import FEATURES
from scheduler.core.holds.feature import Holds
from scheduler.core.settings import ProfileSettings
from scheduler.core.work import finish
from scheduler.daemon.autoscaling.domains import PATIENCE_SECONDS, Search
from scheduler.daemon.autoscaling.needs import MOST_FOR_LONE_PODS, MOST_PLACEHOLDERS, Needs, Progress
from scheduler.sandbox import Sandbox
from tests import builders as build
from tests.autoscalers.support import IN_ONE_ZONE, quorum
from tests.builders import HOSTNAME, ZONE, node, pod, replica, workload
from tests.devices import builders as dra
from tests.differential.generator import random_cluster
from tests.differential.stage import staged
from tests.groups.support import GROUP, SIZE, split
from tests.offline import Offline
from tests.quotas.support import containers, job, jobs, model_node, quota

POOL = parse_selector_text("pool=berth")
FIRST = Progress({}, ())


class Cluster(Offline):
    def __init__(self, *objects, **options):
        super().__init__(*objects, **options)
        self.needs = self.engine.add(partial(Needs, self.engine))
        for name in self.run():
            self.confirm(name)

    def requests(self, progress=FIRST, counts_nominees=True):
        waiting = filter(self.needs.is_misjudged, self.engine.pending())
        return finish(self.needs.requests(waiting, progress, counts_nominees=counts_nominees))

    def bought(self, *groups, **options):
        """Act as an autoscaler: pack each placeholder, or else add a node of the first group that takes it."""
        there = [
            each for (kind, _), each in self._objects.items() if kind == "Node" or "nodeName" in each.get("spec", ())
        ]
        view, bought = Offline(*there, serves=lambda _: True), Counter()
        for request in self.requests(**options):
            for index, placeholder in enumerate(request.placeholders):
                name = f"{request.key}-{index}"
                asked = build.obj(
                    "v1", "Pod", name, namespace="berth", labels=placeholder.labels, spec=placeholder.spec()
                )
                for group in () if view.fits(asked) else groups:
                    view.apply(node(name, labels=group))
                    if view.fits(asked):
                        bought.update(group.values())
                        break
                    view.delete(name, "Node")
                view.apply(asked)
                if not view.run():
                    view.delete(name)
        return bought


def in_zones(names):
    return [{ZONE: name} for name in names]


def nodes_in(zones):
    return [node(f"{zone}{index}", zone=zone) for index, zone in enumerate(zones)]


def gang(size, annotations=IN_ONE_ZONE, count=None, name="train", **fields):
    marks = {"labels": {GROUP: name}, "annotations": annotations | {SIZE: str(size)}}
    return [pod(f"{name}-{index}", **marks, **{"cpu": 3} | fields) for index in range(count or size)]


def replicas(owner):
    return [owner, *(replica(owner, index) for index in range(owner["spec"]["replicas"]))]


def test_ordinary_pods_and_gangs_ask_for_themselves():
    assert Cluster(node("n"), pod("large", cpu=8), *gang(3, {})).requests() == []


@pytest.mark.parametrize(
    ("zones", "size", "bought"),
    [
        pytest.param("a", 3, {"b": 1, "c": 1}, id="two zones are missing"),
        pytest.param("ab", 3, {"c": 1}, id="one is missing"),
        pytest.param("", 3, {"a": 1, "b": 1, "c": 1}, id="there is no node"),
        pytest.param("", 5, {"a": 1, "b": 1, "c": 1}, id="two members may share a node"),
        pytest.param("abc", 4, {}, id="a fourth zone cannot be had"),
    ],
)
def test_a_quorum_asks_for_the_zones_that_it_lacks(zones, size, bought):
    assert Cluster(*nodes_in(zones), *replicas(quorum(replicas=size))).bought(*in_zones("abc")) == bought


def test_a_quorum_over_hosts_asks_for_new_nodes_without_naming_a_host():
    cluster = Cluster(node("n"), *replicas(workload("StatefulSet", "db", 3, annotations={"berth/ha-policy": "quorum"})))
    assert cluster.bought({"kind": "any"}) == {"any": 2}
    assert all("nodeAffinity" not in each.spec()["affinity"] for each in cluster.requests()[0].placeholders)


def test_a_member_asks_for_the_zone_of_its_disk():
    owner = quorum()
    disk = [build.volume("disk", zone="c"), build.claim("data", bound_to="disk")]
    mount = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    assert Cluster(*disk, owner, replica(owner, 0, volumes=mount)).bought(*in_zones("abc")) == {"c": 1}


@pytest.mark.parametrize(
    ("pools", "fields", "bought"),
    [
        pytest.param({"fixed": {"minReplicas": 2}, "spot": {"weight": 1}}, {}, {"fixed": 2, "spot": 2}, id="minimum"),
        pytest.param({"spot": {"maxReplicas": 1, "weight": 1}, "fixed": {}}, {}, {"spot": 1, "fixed": 3}, id="maximum"),
        pytest.param({"spot": {"maxReplicas": 1, "weight": 1}}, {}, {"spot": 1}, id="no pool is left"),
        pytest.param({"*": {"weight": 1}, "spot": {"maxReplicas": 0}}, {}, {"fixed": 4}, id="any other pool"),
        pytest.param({"fixed": {"weight": 3}, "spot": {"weight": 1}}, {}, {"spot": 4}, id="it may spill"),
        pytest.param(
            {"fixed": {"weight": 3}, "spot": {"weight": 1}}, {"spillAfter": "1h"}, {"fixed": 3, "spot": 1}, id="shares"
        ),
    ],
)
def test_a_split_asks_for_its_pools(pools, fields, bought):
    owner = workload("ReplicaSet", "web", 4, annotations=split(pools, **fields), cpu=3)
    assert Cluster(*replicas(owner)).bought({"kind": "unpooled"}, {"pool": "spot"}, {"pool": "fixed"}) == bought


def test_the_pool_is_asked_for_although_there_is_room_outside_it():
    cluster = Cluster(node("outside"), pod("web", cpu=1), pool=POOL)
    assert cluster.bought({"pool": "other"}, {"pool": "berth"}) == {"berth": 1}


def test_a_pod_that_names_the_pool_asks_for_itself():
    assert Cluster(pod("web", nodeSelector={"pool": "berth"}), pool=POOL).requests() == []


@pytest.mark.parametrize("other", ["h100", None], ids=["a quota for them", "the quota for all other nodes"])
def test_a_pod_asks_for_the_nodes_whose_quota_has_room(other):
    quotas = quota("team", 0, 0, on="a100"), quota("team", 0, 8, on=other)
    (request,) = Cluster(model_node("a100-1"), *quotas, job("team")).requests()
    (placeholder,) = request.placeholders
    assert [any(each.matches({"model": name}) for each in placeholder.nodes) for name in ("a100", "h100")] == [
        False,
        True,
    ]


def models_asked_for(request):
    """How many of its placeholders accept each combination of models."""
    return Counter(
        " ".join(
            name for name in ("a100", "h100") if any(term.matches({"model": name, ZONE: "a"}) for term in each.nodes)
        )
        for each in request.placeholders
    )


def two_models(a100, h100, **fields):
    return [quota("team", 0, a100, on="a100", **fields), quota("team", 0, h100, on="h100", **fields)]


def gpu_gang(size, annotations, **fields):
    return gang(size, annotations, namespace="team", containers=containers(8), **fields)


@pytest.mark.parametrize(
    ("count", "asked"),
    [(2, {"a100 h100": 2}), (3, {"a100 h100": 1, "a100": 1, "h100": 1}), (4, {"a100": 2, "h100": 2})],
)
def test_the_pods_that_may_ask_for_a_model_fit_its_max_together(count, asked):
    requests = Cluster(node("cpu"), *two_models(16, 16), *jobs("team", count, 8)).requests()
    assert sum(map(models_asked_for, requests), Counter()) == asked


def test_a_parents_max_over_both_models_leaves_the_choice_open():
    quotas = quota("department", 0, 16), *two_models(16, 16, parent="department")
    requests = Cluster(node("cpu"), *quotas, *jobs("team", 2, 8)).requests()
    assert sum(map(models_asked_for, requests), Counter()) == {"a100 h100": 2}


def test_a_pod_that_only_one_model_suits_asks_for_it_even_if_an_earlier_pod_does():
    terms = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "model", "operator": "In", "values": ["a100"]}]}]}
    later = job("team", 8, name="later", affinity={"nodeAffinity": {build.REQUIRED: terms}})
    requests = Cluster(node("cpu"), *two_models(8, 8), job("team", 8, name="earlier"), later).requests()
    assert models_asked_for(requests[1]) == {"a100": 1}


def test_a_pod_that_names_its_model_asks_for_itself_and_counts_against_the_max():
    named = job("team", 8, nodeSelector={"model": "a100"})
    named["status"] = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}
    (request,) = Cluster(node("cpu"), *two_models(8, 8), named, job("team", 8)).requests()
    assert models_asked_for(request) == {"h100": 1}


@pytest.mark.parametrize("annotations", [{}, IN_ONE_ZONE], ids=["anywhere", "in one zone"])
def test_a_gang_asks_only_for_the_model_whose_max_holds_all_of_it(annotations):
    (request,) = Cluster(node("cpu", zone="a"), *two_models(16, 24), *gpu_gang(3, annotations)).requests()
    assert models_asked_for(request) == {"h100": 3}


@pytest.mark.parametrize("annotations", [{}, IN_ONE_ZONE], ids=["anywhere", "in one zone"])
def test_a_gang_asks_for_one_model_at_a_time(annotations):
    cluster = Cluster(node("cpu", zone="a"), *two_models(16, 16), *gpu_gang(2, annotations))
    (first,) = cluster.requests()
    (second,) = cluster.requests(Progress({first.key: Search.read(str(first.search))}, {first.key}))
    assert (models_asked_for(first), models_asked_for(second)) == ({"a100": 2}, {"h100": 2})


def test_a_launcher_that_needs_no_gpu_is_not_kept_to_the_gangs_model():
    launcher, workers = gang(3, namespace="team", cpu=8)[0], gpu_gang(3, IN_ONE_ZONE)[1:]
    (request,) = Cluster(node("cpu", zone="a"), *two_models(8, 16), launcher, *workers).requests()
    assert models_asked_for(request) == {"a100 h100": 1, "h100": 2}


def test_the_affinity_that_a_profile_adds_is_asked_for():
    terms = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "pool", "operator": "In", "values": ["berth"]}]}]}
    profile = ProfileSettings(args={"NodeAffinity": {"addedAffinity": {build.REQUIRED: terms}}})
    cluster = Cluster(node("outside"), pod("web"), profiles=[profile])
    assert cluster.bought({"pool": "other"}, {"pool": "berth"}) == {"berth": 1}


@pytest.mark.parametrize(
    "spec",
    [
        pytest.param({"affinity": build.repels({"app": "web"})}, id="anti-affinity"),
        pytest.param({"containers": [build.container(ports=[{"containerPort": 80, "hostPort": 80}])]}, id="host port"),
    ],
)
def test_replicas_that_keep_apart_ask_for_a_node_each(spec):
    cluster = Cluster(
        node("n", labels={"pool": "berth"}), *replicas(workload("ReplicaSet", "web", 3, **spec)), pool=POOL
    )
    assert cluster.bought({"pool": "berth"}) == {"berth": 2}


def test_a_spread_asks_for_the_zone_that_is_behind():
    owner = workload("ReplicaSet", "web", 2, topologySpreadConstraints=[build.spread({"app": "web"})], cpu=1)
    nodes = [node(zone, zone=zone, cpu=cpu, labels={"pool": "berth"}) for zone, cpu in (("a", 4), ("b", 0))]
    groups = ({ZONE: zone, "pool": "berth"} for zone in "ab")
    assert Cluster(*nodes, *replicas(owner), pool=POOL).bought(*groups) == {"b": 1, "berth": 1}


@pytest.mark.parametrize(
    "objects",
    [
        pytest.param([pod("web", claims=["absent"])], id="its claim is missing"),
        pytest.param(
            [build.storage_class("local"), build.claim("data"), pod("web", claims=["data"])], id="no local disk"
        ),
        pytest.param(
            [pod("shy", on="n", affinity=build.repels({"app": "web"})), pod("web", labels={"app": "web"})],
            id="another pod's anti-affinity",
        ),
    ],
)
def test_a_need_that_a_placeholder_cannot_state_is_left_to_the_pod(objects):
    (request,) = Cluster(node("n", labels={"pool": "berth"}), *objects, pool=POOL).requests()
    assert request.placeholders is None


def test_a_claim_is_copied_unless_its_pods_share_it():
    def asked(*pods):
        (request,) = Cluster(dra.device_class(), dra.claim("two", dra.option(2)), *pods, pool=POOL).requests()
        return request.placeholders

    (placeholder,) = asked(dra.pod("alone", "two"))
    assert [each["devices"]["requests"] for each in placeholder.claims] == [
        dra.claim_spec(dra.option(2))["devices"]["requests"]
    ]
    assert asked(*gang(2, resourceClaims=[{"name": "gpu", "resourceClaimName": "two"}])) is None


def test_a_gang_asks_for_what_its_roomiest_domain_lacks():
    assert Cluster(*nodes_in("abbb"), *gang(4)).bought(*in_zones("ab")) == {"b": 1}


def test_a_gang_asks_only_for_the_members_that_it_needs():
    assert Cluster(*nodes_in("a"), *gang(3, count=10)).bought(*in_zones("a")) == {"a": 2}


def test_a_replacement_asks_for_the_domain_that_its_gang_runs_in():
    running = gang(2, count=1, on="b2")
    assert Cluster(*nodes_in("aab"), *running, gang(2)[1]).bought(*in_zones("ab")) == {"b": 1}


def test_a_gang_that_needs_one_node_asks_for_one_that_holds_it_all():
    cluster = Cluster(node("small", cpu=2), *gang(3, {"berth/topology-required": HOSTNAME}, cpu=1))
    assert [each.requests["cpu"] for each in cluster.requests()[0].placeholders] == [3000]


def test_a_refused_domain_gives_way_to_the_next_and_last_to_any_other():
    cluster, progress, asked = Cluster(*nodes_in("aab"), *gang(3)), FIRST, []
    for _ in range(5):
        (request,) = cluster.requests(progress)
        asked.append(cluster.bought(*in_zones("abc"), progress=progress))
        progress = Progress({request.key: Search.read(str(request.search))}, {request.key})
    assert asked == [{"a": 1}, {"b": 2}, {"c": 3}, {"a": 1}, {"a": 1}]


def test_each_round_stays_on_the_roomiest_domain_twice_as_long():
    search, left_at = Search.begin([("a",)], 0), []
    for now in range(0, int(8 * PATIENCE_SECONDS), 60):
        old, search = search, search.advanced(lambda: [("a",)], now, is_refused=True)
        if old.domain and not search.domain:
            left_at.append(now - old.since)
    assert left_at == [0, PATIENCE_SECONDS, 2 * PATIENCE_SECONDS, 4 * PATIENCE_SECONDS]


def test_a_domain_of_which_the_autoscaler_says_nothing_is_given_up_in_time():
    ranked = [("a",), ("b",)]
    after = partial(Search.begin(ranked, 0).advanced, lambda: ranked, is_refused=False)
    assert (after(PATIENCE_SECONDS - 1).domain, after(PATIENCE_SECONDS).domain) == (("a",), ("b",))


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"domain": 1, "tried": [], "since": 0, "rounds": 0}'])
def test_a_damaged_search_begins_again(text):
    assert Search.read(text) is None


@pytest.mark.parametrize(("counts_nominees", "asked"), [(True, 2), (False, 3)], ids=["Cluster Autoscaler", "Karpenter"])
def test_a_gang_that_holds_nodes_asks_for_what_the_autoscaler_does_not_count(counts_nominees, asked):
    busy = [pod(f"busy-{name}", on=name, cpu=3, restartPolicy="Never") for name in ("a0", "a1")]
    cluster = Cluster(*nodes_in("aaa"), *busy, *gang(3, {}), features=(*FEATURES, partial(Holds, 60)))
    assert cluster.requests() == []
    cluster.run(after=61)
    assert len(cluster.nominations()) == 3
    assert len(cluster.requests(counts_nominees=counts_nominees)[0].placeholders) == asked


def test_a_pod_whose_victims_are_leaving_asks_for_nothing():
    cluster = Cluster(
        node("n", labels={"pool": "berth"}), pod("low", on="n", cpu=4), pod("high", cpu=4, priority=9), pool=POOL
    )
    assert (cluster.evicted, cluster.requests()) == (["low"], [])


def test_the_bound_is_shared_between_namespaces():
    noisy = [
        each for index in range(5) for each in replicas(workload("ReplicaSet", f"web{index}", MOST_FOR_LONE_PODS + 1))
    ]
    cluster = Cluster(*noisy, *gang(3, namespace="quiet"), pool=POOL)
    asked = {request.subject: len(request.placeholders) for request in cluster.requests()}
    assert (sum(asked.values()), max(asked.values()), asked["gang quiet/train"]) == (
        MOST_PLACEHOLDERS,
        MOST_FOR_LONE_PODS,
        3,
    )


@pytest.fixture(scope="module")
def api():
    with Sandbox() as box:
        yield box.api


@pytest.mark.parametrize("seed", range(2))
def test_the_server_accepts_the_placeholders_of_random_pods_and_reads_the_same_needs(api, seed):
    with staged(api, random_cluster(seed, 30)) as objects:
        cluster = Cluster(*objects, pool=parse_selector_text("pool=nowhere"))
    placeholders = [each for request in cluster.requests() for each in request.placeholders or ()]
    assert placeholders
    for each in placeholders:
        body = {"metadata": {"name": "placeholder", "labels": each.labels}, "spec": each.spec()}
        stored = parse_pod(api.request("POST", "/api/v1/namespaces/default/pods?dryRun=All", body))
        assert stored.requests == {name: amount for name, amount in each.pod.requests.items() if amount}
        assert stored.template.node_preference.required == each.nodes
        assert stored.template.tolerations.items >= each.pod.template.tolerations.items
        assert set(stored.template.ports) == set(each.pod.template.ports)
