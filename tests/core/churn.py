"""Seeded sequences of cluster changes, made by moving objects between random clusters that share their names."""

from random import Random

from scheduler.manifests.admission import admit
from tests.differential.generator import random_cluster

POLICIES = [
    {"berth/ha-policy": "quorum", "berth/replicas": "5", "berth/ha-topology-key": "topology.kubernetes.io/zone"},
    {"berth/ha-policy": "copies", "berth/replicas": "4"},
    {
        "berth/split": '{"topologyKey": "topology.kubernetes.io/zone", "pools": {"*": {"weight": 1}}}',
        "berth/replicas": "6",
    },
]


def objects(seed, pending):
    random, found = Random(seed), admit(random_cluster(seed, pending))
    for index, obj in enumerate(found):
        if obj["kind"] == "Pod":
            annotations = (
                random.choice(POLICIES) if obj["metadata"].get("ownerReferences") and random.random() < 0.3 else {}
            )
            metadata = obj["metadata"] | {"annotations": annotations}
            found[index] = obj | {"metadata": metadata, "spec": obj["spec"] | {"priority": random.choice([0, 0, 5, 9])}}
    return found


def changes(seed, count):
    """Yield (verb, object): first a whole cluster, then `count` changes. Many new pods are an earlier one's sibling."""
    random = Random(seed)
    first = objects(seed, 12)
    yield from (("apply", obj) for obj in first)
    present, pool = {_key(obj): obj for obj in first}, [*first, *objects(seed + 10_000, 12)]
    kinds = sorted({obj["kind"] for obj in pool}) + ["Pod"] * 12 + ["Node"] * 4
    for step in range(count):
        kind = random.choice(kinds)
        if random.random() < 0.35 and (keys := [key for key in present if key[0] == kind]):
            yield "delete", present.pop(random.choice(keys))
            continue
        obj = random.choice([obj for obj in pool if obj["kind"] == kind])
        if kind == "Pod":
            obj = obj | {"metadata": obj["metadata"] | {"name": f"new-{step}", "uid": f"new-{step}"}}
        present[_key(obj)] = obj
        yield "apply", obj


def _key(obj):
    return obj["kind"], obj["metadata"].get("namespace"), obj["metadata"]["name"]
