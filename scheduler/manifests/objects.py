"""Identity and ownership of API objects."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any

from predicates.model.pods import MIRROR
from scheduler.documents.text import printable
from scheduler.errors import InputError
from scheduler.manifests.kinds import KINDS, USUAL_KINDS, GroupKind, api_group

Object = dict[str, Any]
Key = tuple[str, str, str, str]  # API group, kind, namespace, name.

UNSTORED = "0"  # The resourceVersion of an object that no server has seen.
_MOST_CONTROLLERS = 8  # Objects may own one another in a circle.
_NAME_LETTERS = "bcdfghjklmnpqrstvwxz2456789"  # Those of generated names.


def api_version_of(obj: Object) -> str:
    """That of an object or of a reference to one. People leave it out of both."""
    usual = USUAL_KINDS.get(obj["kind"])
    return obj.get("apiVersion") or (usual.api_version if usual else "v1")


def kind_of(obj: Object) -> GroupKind:
    return api_group(api_version_of(obj)), obj["kind"]


def key_for(kind: str, namespace: str, name: str, api_version: str = "") -> Key:
    group = api_group(api_version or api_version_of({"kind": kind}))
    known = KINDS.get((group, kind))
    return group, kind, "" if known and not known.namespaced else namespace or "default", name


def key_of(obj: Object) -> Key:
    metadata = obj["metadata"]
    return key_for(obj["kind"], metadata.get("namespace", ""), metadata["name"], obj.get("apiVersion", ""))


def uid_of(obj: Object) -> str:
    return str(obj["metadata"]["uid"])


def name_of(obj: Object) -> str:
    return f"{obj['metadata']['namespace']}/{obj['metadata']['name']}"


def describe(obj: Object | Key) -> str:
    _, kind, namespace, name = obj if isinstance(obj, tuple) else key_of(obj)
    return f"{kind} {namespace}/{name}" if namespace else f"{kind} {name}"


def object_error(obj: Object, problem: str) -> InputError:
    return InputError(printable(f"{describe(obj)}: {problem}"))


def is_stored(obj: Object) -> bool:
    """Whether it comes from a server, and so has been through admission."""
    return (obj["metadata"].get("resourceVersion") or UNSTORED) != UNSTORED


def has_finished(pod: Object) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def is_active(pod: Object) -> bool:
    return not has_finished(pod) and not pod["metadata"].get("deletionTimestamp")


def is_pending(obj: Object) -> bool:
    return obj["kind"] == "Pod" and is_active(obj) and not obj["spec"].get("nodeName")


def is_unready(pod: Object) -> bool:
    """A pod that says nothing, as in a file written by hand, is taken to be up."""
    conditions = pod.get("status", {}).get("conditions") or ()
    return any(each.get("type") == "Ready" and each.get("status") != "True" for each in conditions)


def is_up(pod: Object) -> bool:
    return bool(pod["spec"].get("nodeName")) and not is_unready(pod)


def belongs_to_node(pod: Object) -> bool:
    """A DaemonSet's pod or a static one, which a drain leaves and a copy of the node has too."""
    owner = controller_of(pod)
    return MIRROR in annotations_of(pod) or bool(owner and owner["kind"] in ("DaemonSet", "Node"))


def unready_uids(objects: Iterable[Object]) -> set[str]:
    return {obj["metadata"]["uid"] for obj in objects if obj["kind"] == "Pod" and is_unready(obj)}


def labels_of(obj: Object) -> dict[str, str]:
    return obj.get("metadata", {}).get("labels") or {}


def annotations_of(obj: Object) -> dict[str, str]:
    return obj.get("metadata", {}).get("annotations") or {}


def controller_of(obj: Object) -> Object | None:
    return next((owner for owner in obj["metadata"].get("ownerReferences") or () if owner.get("controller")), None)


def controller_uid(obj: Object) -> str:
    """Its own, if it has no controller."""
    return str((controller_of(obj) or obj["metadata"])["uid"])


def controllers_above(obj: Object, state: Mapping[Key, Object]) -> Iterator[Object]:
    """Its controller, that one's controller and so on, as far as the state has them."""
    for _ in range(_MOST_CONTROLLERS):
        if not (owner := controller_of(obj)):
            return
        key = key_for(owner["kind"], obj["metadata"].get("namespace", ""), owner["name"], owner.get("apiVersion", ""))
        if key not in state or uid_of(state[key]) != owner["uid"]:
            return
        yield (obj := state[key])


def controller_reference(owner: Object) -> Object:
    identity = {"name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"]}
    return {"apiVersion": owner["apiVersion"], "kind": owner["kind"], **identity, "controller": True}


def with_fields(obj: Object, section: str, /, **fields: Any) -> Object:
    """A copy with these fields set. Objects share their parts, so none is ever changed in place."""
    return {**obj, section: {**obj.get(section, {}), **fields}}


def with_defaults(obj: Object, section: str, /, **fields: Any) -> Object:
    return {**obj, section: {**fields, **obj.get(section, {})}}


def keep_replicas(workload: Object, replaced: Object) -> Object:
    """A file leaves `replicas` out where an autoscaler sets it, and applying the file then keeps the number."""
    replicas = replaced["spec"].get("replicas")
    return workload if replicas is None else with_defaults(workload, "spec", replicas=replicas)


def made_up_uid(*identity: str) -> str:
    digits = hashlib.sha256("\0".join(identity).encode()).hexdigest()
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-8{digits[17:20]}-{digits[20:32]}"


def made_up_suffix(seed: str | Iterator[str], length: int = 5) -> str:
    digest = hashlib.sha256()
    for piece in [seed] if isinstance(seed, str) else seed:
        digest.update(piece.encode())
    return "".join([_NAME_LETTERS[byte % len(_NAME_LETTERS)] for byte in digest.digest()[:length]])


def after_newest(objects: Iterable[Object]) -> str:
    """A creation time for new objects that puts them last in the queue without reading a clock."""
    times = (obj["metadata"].get("creationTimestamp") or "" for obj in objects)
    newest = min(max(max(times, default=""), "2000-01-01T00:00:00Z"), "9999-01-01T00:00:00Z")
    return (datetime.fromisoformat(newest) + timedelta(seconds=1)).strftime("%Y-%m-%dT%H:%M:%SZ")


def scaled(amount: int | str, total: int, *, round_up: bool) -> int:
    """A count, or a percentage of the total."""
    if isinstance(amount, int):
        return amount
    return (int(amount.removesuffix("%")) * total + (99 if round_up else 0)) // 100
