"""What becomes of a Job when a release gives it again, and when one of its pods is evicted."""

from scheduler.manifests.hooks import ARGO_HOOK, HELM_HOOK
from scheduler.manifests.objects import Object, annotations_of, is_stored, kind_of, labels_of, made_up_uid, with_fields
from scheduler.manifests.templates import same_template, same_value

OWN_LABELS = tuple(prefix + key for prefix in ("", "batch.kubernetes.io/") for key in ("job-name", "controller-uid"))

_IMMUTABLE = ("completions", "completionMode", "podFailurePolicy", "successPolicy", "backoffLimitPerIndex", "managedBy")
_PLACEMENT = ("nodeSelector", "tolerations", "schedulingGates")


def job_run_again(obj: Object, before: Object) -> Object | None:
    """A Job as a new object, if it is a hook or can be applied only by deleting the cluster's."""
    if not (_is_given_again(obj, before) and (_is_hook(obj) or _immutable_changes(obj, before))):
        return None
    return with_fields(obj, "metadata", uid=made_up_uid("again", before["metadata"].get("uid", "")))


def refused_changes(obj: Object, before: Object) -> list[str]:
    """The fields for which the API server would refuse this update of a Job, unless a tool deletes it first."""
    is_update = _is_given_again(obj, before) and not (_is_hook(obj) or _is_forced(obj))
    return _immutable_changes(obj, before) if is_update else []


def _immutable_changes(obj: Object, before: Object) -> list[str]:
    new, old = obj["spec"], before["spec"]
    changed = [name for name in _IMMUTABLE if name in new and not same_value(new[name], old.get(name))]
    if new.get("completionMode") == "Indexed" and new.get("completions") == new.get("parallelism"):
        changed = [name for name in changed if name != "completions"]
    has_never_run = old.get("suspend") and not before.get("status", {}).get("startTime")
    if not same_template(*(_immutable_part(each["template"], has_never_run) for each in (new, old))):
        changed.append("template")
    return [f"spec.{name}" for name in changed]


def _is_given_again(obj: Object, before: Object) -> bool:
    return kind_of(obj) == ("batch", "Job") and not is_stored(obj) and is_stored(before)


def _is_hook(job: Object) -> bool:
    return HELM_HOOK in annotations_of(job) or ARGO_HOOK in annotations_of(job)


def _is_forced(job: Object) -> bool:
    """Whether Flux or Argo CD deletes the cluster's Job where it cannot be updated."""
    said = labels_of(job) | annotations_of(job)
    by_flux = said.get("kustomize.toolkit.fluxcd.io/force", "").lower() == "enabled"
    return by_flux or "Force=true" in said.get("argocd.argoproj.io/sync-options", "")


def _immutable_part(template: Object, has_never_run: bool) -> Object:
    """A Job that is suspended and has never run may still be told where its pods are to go."""
    if not has_never_run:
        labels = {key: value for key, value in labels_of(template).items() if key not in OWN_LABELS}
        return with_fields(template, "metadata", labels=labels)
    spec = {key: value for key, value in template["spec"].items() if key not in _PLACEMENT}
    return {"spec": with_fields(spec, "affinity", nodeAffinity=None)}


def eviction_fails_job(job: Object, earlier: int) -> bool:
    """Whether a Job gives up when a pod is evicted. `earlier` counts the evictions that its status does not."""
    spec = job["spec"]
    for rule in spec.get("podFailurePolicy", {}).get("rules", ()):
        conditions = [(each.get("type"), each.get("status", "True")) for each in rule.get("onPodConditions", ())]
        if ("DisruptionTarget", "True") in conditions:
            if rule.get("action") == "Count":
                break
            return bool(rule.get("action") != "Ignore")
    if "backoffLimitPerIndex" in spec:
        return not spec["backoffLimitPerIndex"]
    return bool(job["status"].get("failed", 0) + earlier >= spec.get("backoffLimit", 6))
