"""Putting a cluster on an API server that has no controllers, so that it stays exactly as given."""

import contextlib
import copy
import uuid

from scheduler.sandbox.api import concurrently

# These outlast a case: a namespace cannot go without its controller, and admission caches runtime classes.
LASTING = ("Namespace", "RuntimeClass")
# Each of these may refer by UID to what comes before it.
LATE = ("Pod", "PersistentVolumeClaim", "PersistentVolume", "ResourceClaim")


@contextlib.contextmanager
def staged(api, objects):
    """Create the objects, yield them as the server holds them, and remove them again."""
    stored = {}

    def uid_of(kind, namespace, name):
        target = stored.get((kind, namespace, name))
        return target["metadata"]["uid"] if target else str(uuid.uuid4())

    def create(obj):
        obj = copy.deepcopy(obj)
        kind, meta = obj["kind"], obj["metadata"]
        name, namespace = meta["name"], meta.get("namespace")
        if kind in LASTING and api.find(kind, name):
            return api.patch(kind, name, {"metadata": {"labels": meta.get("labels", {})}})
        for owner in meta.get("ownerReferences", []):
            owner["uid"] = uid_of(owner["kind"], namespace, owner["name"])
        if claim := obj.get("spec", {}).get("claimRef"):
            claim["uid"] = uid_of("PersistentVolumeClaim", claim["namespace"], claim["name"])
        for consumer in obj.get("status", {}).get("reservedFor", ()):
            consumer["uid"] = uid_of("Pod", namespace, consumer["name"])
        terminating = meta.pop("deletionTimestamp", None)
        created = api.create(obj)
        if not terminating:
            return created
        api.delete(kind, name, namespace)
        return api.get(kind, name, namespace)

    early = {obj["kind"] for obj in objects} - {*LASTING, *LATE}
    for kinds in (LASTING, early, *([kind] for kind in LATE)):
        for obj in concurrently(create, [obj for obj in objects if obj["kind"] in kinds]):
            stored[obj["kind"], obj["metadata"].get("namespace"), obj["metadata"]["name"]] = obj
    try:
        yield list(stored.values())
    finally:
        concurrently(api.purge, [obj for obj in stored.values() if obj["kind"] not in LASTING])
