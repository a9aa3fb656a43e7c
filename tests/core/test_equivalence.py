from random import Random

import pytest

from predicates.evaluation.equivalence import EquivalenceCache
from predicates.snapshot.arrays import row_list
from scheduler.core.actions import Bind, Evict, Refuse
from scheduler.core.engine import Engine, every_pod
from scheduler.core.inputs import BindFailed, Delete
from scheduler.core.profiles import build_profile
from scheduler.core.settings import ProfileSettings
from tests.builders import REQUIRED, ZONE, claim, container, node, obj, pod, repels, replica, volume, workload
from tests.core.churn import changes
from tests.offline import Offline, due_actions, observe


def decisions(seed, *, cache):
    """Everything that an engine decides as the cluster changes and some of its binds fail."""
    engine, random, made = Engine(equivalence_cache=cache, serves=every_pod, seed=seed), Random(seed), []
    for now, (verb, changed) in enumerate(changes(seed, 200)):
        observe(engine, verb, changed)
        for action in list(due_actions(engine, now)):
            if isinstance(action, Bind):
                made += [(each.pod.name, each.node_name, each.annotations) for each in action.placements]
                if random.random() < 0.2:
                    engine.report(BindFailed(action.placements))
            elif isinstance(action, Refuse):
                made.append((action.pod.name, action.reason, action.message, action.nominated_node))
            elif isinstance(action, Evict):
                made.append([victim.name for victim in action.victims])
                for victim in action.victims if random.random() < 0.7 else ():
                    engine.observe(Delete.of(victim))
    return made, engine


@pytest.mark.parametrize("seed", range(12))
def test_decisions_are_the_same_with_the_cache_on_and_off(seed):
    (cached, on), (uncached, off) = decisions(seed, cache=True), decisions(seed, cache=False)
    assert cached == uncached
    assert not any("SchedulerError" in each for each in cached)
    assert on.status().cache_hits > 20
    assert off.status().cache_hits == 0


def verdict(engine, waiting):
    judged = engine.judge(waiting)
    feasible = judged.feasible()
    names = [engine.cluster.nodes[row].name for row in row_list(feasible)]
    scores = judged.scores(feasible) if names else {}
    scores.pop("ImageLocality", None)  # An image's size is the first that any node reported, so it has a history.
    by_node = {
        (rule, name): score for rule, each in scores.items() for name, score in zip(names, each, strict=True) if score
    }
    return sorted(names), by_node, judged.diagnose().message


@pytest.mark.parametrize("seed", [*range(8), 18, 34])
def test_indexes_kept_through_changes_and_trials_equal_fresh_ones(seed):
    kept, present = Engine(serves=every_pod), {}
    for step, (verb, changed) in enumerate(changes(seed, 150)):
        observe(kept, verb, changed)
        key = changed["kind"], changed["metadata"].get("namespace"), changed["metadata"]["name"]
        present[key] = changed if verb == "apply" else None
        if step % 25 or not kept.cluster.nodes:
            continue
        fresh = Engine(serves=every_pod, equivalence_cache=False)
        for each in filter(None, present.values()):
            observe(fresh, "apply", each)
        for _, departed in kept.cluster.on_missing_nodes():  # A list cannot tell which domain a deleted node was in.
            fresh.cluster.put_node(departed)
            fresh.cluster.remove_node(departed.name)
        with kept.cluster.what_if(0, remove=list(kept.cluster.load.pods_on(0))):
            assert not kept.cluster.load.pods_on(0)
        with kept.cluster.trial():
            for uid in list(kept.cluster.placed)[::2]:
                kept.cluster.remove_pod(uid)
            for entry in kept._queue.entries.values():
                kept.cluster.put_pod(entry.pod.placed_on(kept.cluster.nodes[0].name))
        if step % 50 == 0:
            kept.cluster.pods.drop_unused()
            kept.cluster.pods.drop_unused()
        for entry in kept._queue.entries.values():
            assert verdict(kept, entry.pod) == verdict(fresh, entry.pod)


@pytest.mark.parametrize("order", [1, -1])
def test_one_owners_pods_with_different_requests_are_different_classes(order):
    owner = workload("ReplicaSet", "web", 2)
    pods = [replica(owner, name, containers=[container(cpu=cpu)]) for name, cpu in (("a", 1), ("b", 4))]
    cluster = Offline(node("n1", cpu=2), owner, *pods[::order])
    assert cluster.run() == {"web-a": "n1"}
    assert cluster.engine.status().cache_misses == 2


def test_a_daemon_sets_pods_each_keep_to_their_node():
    owner = obj("apps/v1", "DaemonSet", "agent")

    def pinned(name):
        terms = [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}]
        return pod(name, owner=owner, affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}})

    assert Offline(*map(node, "abc"), *map(pinned, "cab")).run() == {name: name for name in "abc"}


def test_per_pod_labels_and_token_volumes_share_a_class_yet_labels_are_still_heard():
    owner = workload("StatefulSet", "db", 3)
    members = [
        replica(
            owner, i, labels={"app": "db", "index": str(i)}, volumes=[{"name": f"kube-api-access-{i}", "projected": {}}]
        )
        for i in range(3)
    ]
    cluster = Offline(node("n1"), owner, pod("picky", on="n1", affinity=repels({"index": "1"})), *members)
    assert list(cluster.run()) == ["db-0", "db-2"]
    assert cluster.engine.status().cache_misses == 1


def test_own_claims_make_own_classes_and_so_does_a_recreated_claim():
    owner = workload("StatefulSet", "db", 2)
    cluster = Offline(node("n1"), owner, volume("v"), claim("a", bound_to="v"), claim("b", bound_to="v"))
    for name in "aba":
        cluster.fits(replica(owner, 0, claims=[name]))
    assert cluster.engine.status().cache_misses == 2
    cluster.apply(claim("a", bound_to="v"))
    cluster.fits(replica(owner, 0, claims=["a"]))
    assert cluster.engine.status().cache_misses == 3


def test_a_cached_fit_does_not_outlive_a_rival_on_another_node():
    labels = {"app": "x"}
    cluster = Offline(
        node("n1", zone="z"), node("n2", zone="z"), pod("a", labels=labels, affinity=repels(labels, ZONE))
    )
    cluster.run()
    cluster.forget("a")
    cluster.apply(pod("b", labels=labels, affinity=repels(labels, ZONE)))
    assert list(cluster.run()) == ["b"]
    assert cluster.run(after=5) == {}
    assert cluster.refusals["a"].message.startswith("0/2 nodes are available: 2 node(s) didn't match pod anti-affinity")


def test_a_sibling_sees_a_taint_added_since_the_last_verdict():
    cluster = Offline(node("n1"), node("n2"))
    assert cluster.fits(pod("p")) == ["n1", "n2"]
    cluster.apply(node("n1", taints={"t": "NoSchedule"}))
    assert (cluster.fits(pod("p")), cluster.engine.status().cache_misses) == (["n2"], 1)


def test_the_cache_stays_within_its_bytes():
    cluster, cache = Offline(*(node(f"n{i}") for i in range(300))), EquivalenceCache(max_bytes=400_000)
    pipeline, sizes = build_profile(ProfileSettings(), cache).pipeline, []
    cluster.apply(*(pod(f"p{i}", cpu=f"{i // 2 + 1}m") for i in range(600)))
    for entry in cluster.queue.entries.values():
        judged = pipeline.judge(entry.pod, cluster.engine.cluster)
        judged.best(judged.feasible(), Random(0))
        sizes.append(cache.nbytes)
    assert 200_000 < max(sizes) <= 400_000
