"""Random choices, and the small vocabulary that all generated objects share so that they often collide."""

import random

HOST = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
REGION = "topology.kubernetes.io/region"
ZONES = ["a", "b", "c"]
NODE_LABELS = {"disk": ["ssd", "hdd"], "rack": ["r1", "r2", "r3", "r4"], "cores": ["2", "8", "16", "many"]}
POD_LABELS = {"app": ["web", "db", "cache", "queue"], "tier": ["front", "back"], "rev": ["1", "2"]}
NAMESPACES = {"default": {}, "red": {"team": "red", "stage": "live"}, "blue": {"team": "blue", "stage": "live"}}
TAINTS = {"dedicated": ["db", "web"], "spot": [""], "flaky": ["yes"]}
EFFECTS = ["NoSchedule", "NoExecute", "PreferNoSchedule"]
IMAGE_MIB = {"app:1": 40, "app:latest": 310, "example.com:5000/db:latest": 700, "example.com/model:2": 2600}
GPU = "example.com/gpu"


class Dice(random.Random):
    def chance(self, probability):
        return self.random() < probability

    def some(self, items, least=1, most=2):
        items = list(items)
        return self.sample(items, min(len(items), self.randint(least, most)))

    def several(self, make, least=1, most=2):
        return [make() for _ in range(self.randint(least, most))]

    def maybe(self, probability, **fields):
        """Each of the fields, with this probability."""
        return {key: value for key, value in fields.items() if self.chance(probability)}

    def labels(self, vocabulary, probability):
        return {key: self.choice(values) for key, values in vocabulary.items() if self.chance(probability)}

    def expression(self, vocabulary, operators=("In", "In", "NotIn", "Exists", "DoesNotExist")):
        key, operator = self.choice(list(vocabulary)), self.choice(operators)
        if operator in ("Gt", "Lt"):
            return {"key": "cores", "operator": operator, "values": [self.choice(["2", "4", "8", "16"])]}
        if operator in ("In", "NotIn"):
            return {"key": key, "operator": operator, "values": self.some(vocabulary[key])}
        return {"key": key, "operator": operator}


def manifest(kind, name, namespace=None, *, metadata=None, **fields):
    scope = {"namespace": namespace} if namespace else {}
    return {"kind": kind, "metadata": {"name": name, **scope, **(metadata or {})}, **fields}


def owned_by(kind, name):
    """`staged` fills in the UID."""
    api_version = "v1" if kind in ("Pod", "ReplicationController") else "apps/v1"
    return {"ownerReferences": [{"apiVersion": api_version, "kind": kind, "name": name, "controller": True}]}


# `staged` deletes an object that carries this, and the finalizer keeps it.
TERMINATING = {"deletionTimestamp": "2030-01-01T00:00:00Z", "finalizers": ["example.com/keep"]}
