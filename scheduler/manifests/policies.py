"""The admission plugins that change a new pod or claim according to other objects."""

import logging
from collections import defaultdict
from collections.abc import Iterable

from predicates.model.nodes import NODE_TROUBLES
from predicates.model.pods import SYSTEM_PRIORITY
from predicates.model.storage import BETA_CLASS
from scheduler.documents.checks import fail, show
from scheduler.documents.text import printable
from scheduler.manifests.objects import Object, annotations_of, is_stored, with_defaults
from scheduler.manifests.pod_defaults import containers_of, default_pod_spec

log = logging.getLogger(__name__)

_SYSTEM_PRIORITIES = {"system-cluster-critical": SYSTEM_PRIORITY, "system-node-critical": SYSTEM_PRIORITY + 1000}
_DEFAULT_CLASS_MARKS = (
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
)


class Policies:
    """A cluster's PriorityClasses, RuntimeClasses, LimitRanges and default StorageClass."""

    def __init__(self, objects: Iterable[Object]) -> None:
        by_kind = defaultdict(list)
        for obj in objects:
            by_kind[obj["kind"]].append(obj)
        self._priorities: dict[str, Object] = {name: {"value": value} for name, value in _SYSTEM_PRIORITIES.items()}
        self._runtimes: dict[str, Object] = {}
        for pod in filter(is_stored, by_kind["Pod"]):
            self._learn_classes(pod["spec"])
        self._priorities |= {obj["metadata"]["name"]: obj for obj in by_kind["PriorityClass"]}
        self._runtimes |= {obj["metadata"]["name"]: obj for obj in by_kind["RuntimeClass"]}
        defaults = [obj for obj in by_kind["PriorityClass"] if obj.get("globalDefault")]
        self._default_priority = min(defaults, key=lambda obj: obj.get("value", 0), default=None)
        self._default_storage = _default_storage_class(by_kind["StorageClass"])
        self._limits: dict[str, list[Object]] = defaultdict(list)
        for obj in by_kind["LimitRange"]:
            limits = obj.get("spec", {}).get("limits") or ()
            self._limits[obj["metadata"]["namespace"]] += [each for each in limits if each["type"] == "Container"]

    def _learn_classes(self, spec: Object) -> None:
        """Dumps often leave the classes out, but their pods show what those hold."""
        if spec.get("priorityClassName") and "priority" in spec:
            policy = spec.get("preemptionPolicy")
            self._priorities[spec["priorityClassName"]] = {"value": spec["priority"], "preemptionPolicy": policy}
        if spec.get("runtimeClassName"):
            self._runtimes[spec["runtimeClassName"]] = {"overhead": {"podFixed": spec.get("overhead")}}

    def admit_pod_spec(self, spec: Object, namespace: str) -> Object:
        """Raises Invalid, with a path from the spec, where the API server would refuse the pod."""
        spec = self.with_limit_defaults(spec, namespace)
        self._apply_priority(spec)
        _tolerate_node_troubles(spec)
        self._apply_runtime(spec)
        return spec

    def with_limit_defaults(self, spec: Object, namespace: str) -> Object:
        """A copy, down to each container, with the server's defaults and those of the LimitRanges."""
        spec = default_pod_spec(spec)
        for limit in self._limits.get(namespace, ()):
            _apply_limit(spec, limit)
        return spec

    def admit_claim(self, claim: Object) -> Object:
        if self._default_storage and BETA_CLASS not in annotations_of(claim):
            return with_defaults(claim, "spec", storageClassName=self._default_storage)
        return claim

    def _apply_priority(self, spec: Object) -> None:
        name = spec.get("priorityClassName")
        found = self._priorities.get(name) if name else self._default_priority
        if name and found is None and "priority" not in spec:
            fail(f"there is no PriorityClass {show(name)}; add it to the input", ".priorityClassName")
        if found and not name and "priority" not in spec:
            spec["priorityClassName"] = found["metadata"]["name"]
        spec.setdefault("priority", (found or {}).get("value", 0))
        spec.setdefault("preemptionPolicy", (found or {}).get("preemptionPolicy") or "PreemptLowerPriority")

    def _apply_runtime(self, spec: Object) -> None:
        if not (name := spec.get("runtimeClassName")):
            return
        if name not in self._runtimes and "overhead" not in spec:
            log.warning("%s", printable(f"there is no RuntimeClass {show(name)}, so its pods get no overhead"))
            self._runtimes[name] = {}
        runtime = self._runtimes.get(name, {})
        if overhead := runtime.get("overhead", {}).get("podFixed"):
            spec.setdefault("overhead", overhead)
        scheduling = runtime.get("scheduling", {})
        for key, value in scheduling.get("nodeSelector", {}).items():
            if spec.get("nodeSelector", {}).get(key, value) != value:
                fail(f"conflicts with RuntimeClass {show(name)}, which needs {show(value)}", f".nodeSelector[{key}]")
            spec["nodeSelector"] = {**spec.get("nodeSelector", {}), key: value}
        spec["tolerations"] += [each for each in scheduling.get("tolerations", ()) if each not in spec["tolerations"]]


def _default_storage_class(classes: list[Object]) -> str | None:
    """Of several defaults, the newest, and then the first by name."""
    marked = [
        obj["metadata"]
        for obj in sorted(classes, key=lambda obj: obj["metadata"]["name"])
        if any(annotations_of(obj).get(mark) == "true" for mark in _DEFAULT_CLASS_MARKS)
    ]
    return max(marked, key=lambda metadata: metadata.get("creationTimestamp", ""))["name"] if marked else None


def _apply_limit(spec: Object, limit: Object) -> None:
    limits = limit.get("max", {}) | limit.get("default", {})
    requests = limit.get("min", {}) | limits | limit.get("defaultRequest", {})
    for container in containers_of(spec):
        for section, defaults in (("limits", limits), ("requests", requests)):
            if defaults:
                container["resources"] = with_defaults(container["resources"], section, **defaults)


def _tolerate_node_troubles(spec: Object) -> None:
    given = spec.get("tolerations", [])
    covered = {each.get("key", "") for each in given if each.get("effect", "") in ("", "NoExecute")}
    spec["tolerations"] = given + [
        {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
        for key in NODE_TROUBLES
        if not covered & {key, ""}
    ]
