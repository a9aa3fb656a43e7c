"""Why a simulation may say nothing about a release: it is missing, is not the one meant, or could not be applied."""

from collections.abc import Iterator, Mapping

from scheduler.manifests.controllers import CONTROLLERS
from scheduler.manifests.objects import Key, Object, describe, is_stored, key_of, kind_of, labels_of
from scheduler.manifests.pod_defaults import millis
from scheduler.manifests.pod_index import selector_of
from scheduler.manifests.templates import same_template


def release_faults(given: list[Object], admitted: list[Object], replaced: Mapping[Key, Object]) -> Iterator[str]:
    workloads = [obj for obj in admitted if kind_of(obj) in CONTROLLERS and is_stored(obj)]
    homes = {(obj["kind"], obj["metadata"]["name"]): obj["metadata"]["namespace"] for obj in workloads}
    for obj in (obj for obj in given if kind_of(obj) in CONTROLLERS):
        before = replaced.get(key_of(obj))
        if is_stored(obj):
            if before and not is_stored(before) and _differ(before, obj):
                yield f"{describe(obj)}: a dump that comes later undoes its new template; give the dump first"
            continue
        home = homes.get((obj["kind"], obj["metadata"]["name"]))
        if home and not before and not obj["metadata"].get("namespace"):
            yield f"{describe(obj)}: it names no namespace, and one of its name runs in {home}; say which with -n"
        if kind_of(obj)[0] == "apps":
            yield from (f"{describe(obj)}: {fault}, so it could not be applied" for fault in _invalid(obj, before))


def _differ(release: Object, dumped: Object) -> bool:
    # The server adds labels to a Job's template.
    return release["kind"] != "Job" and not same_template(release["spec"]["template"], dumped["spec"]["template"])


def _invalid(workload: Object, before: Object | None) -> Iterator[str]:
    spec = workload["spec"]
    if selector := spec.get("selector"):
        old = before["spec"].get("selector") if before and is_stored(before) else None
        if not selector_of(selector).matches(labels_of(spec["template"])):
            yield "spec.selector does not match the template's labels"
        elif old and selector_of(old) != selector_of(selector):
            yield "spec.selector differs from the cluster's and is immutable"
    if workload["kind"] == "StatefulSet" and before and is_stored(before):
        was, now = _fixed_fields(before["spec"]), _fixed_fields(spec)
        changed = (name for name in now if name in spec and now[name] != was[name])
        yield from (f"spec.{name} differs from the cluster's and is immutable" for name in changed)
    strategy = spec.get("strategy", {}) if workload["kind"] == "Deployment" else {}
    if all(strategy.get("rollingUpdate", {}).get(limit) in (0, "0%") for limit in ("maxSurge", "maxUnavailable")):
        yield "maxSurge and maxUnavailable are both 0"


def _fixed_fields(spec: Object) -> Object:
    """What no update of a StatefulSet may change, with the server's defaults."""
    return {
        "serviceName": spec.get("serviceName") or "",
        "podManagementPolicy": spec.get("podManagementPolicy") or "OrderedReady",
        "volumeClaimTemplates": [*map(_claim_fields, spec.get("volumeClaimTemplates") or ())],
    }


def _claim_fields(template: Object) -> tuple[object, ...]:
    spec = template["spec"]
    size, mode = millis(spec["resources"]["requests"]), spec.get("volumeMode") or "Filesystem"
    disk = size, mode, spec.get("storageClassName"), spec.get("accessModes")
    return template["metadata"]["name"], labels_of(template), *disk
