"""Whether a pod template has changed, when one copy is as written and the other as a server completed it."""

from typing import Any

from predicates.model.quantity import parse_quantity
from scheduler.documents.scalars import Unquoted
from scheduler.manifests.objects import Object, annotations_of, labels_of
from scheduler.manifests.pod_defaults import containers_of

TEMPLATE_HASH = "pod-template-hash"

# What the API server gives each field that a template leaves out, wherever in the template it stands.
_DEFAULTS: dict[str, tuple[Any, ...]] = {
    "restartPolicy": ("Always",),
    "dnsPolicy": ("ClusterFirst",),
    "schedulerName": ("default-scheduler",),
    "terminationGracePeriodSeconds": (30,),
    "imagePullPolicy": ("IfNotPresent", "Always"),
    "pullPolicy": ("IfNotPresent", "Always"),
    "terminationMessagePath": ("/dev/termination-log",),
    "terminationMessagePolicy": ("File",),
    "protocol": ("TCP",),
    "timeoutSeconds": (1,),
    "periodSeconds": (10,),
    "successThreshold": (1,),
    "failureThreshold": (3,),
    "scheme": ("HTTP",),
    "path": ("/",),
    "apiVersion": ("v1",),
    "divisor": ("0",),
    "defaultMode": (0o644,),
    "expirationSeconds": (3600,),
    "volumeMode": ("Filesystem",),
    "status": ("True",),  # Of a condition in a Job's podFailurePolicy.
}
_QUANTITIES = ("requests", "limits", "overhead", "sizeLimit", "divisor")
_EMPTY_MEANS_ALL = ("labelSelector", "namespaceSelector")


def same_template(new: Object, old: Object) -> bool:
    # Applying a file keeps the annotations that others have added, as `kubectl rollout restart` does.
    given = annotations_of(new)
    kept = {key: value for key, value in annotations_of(old).items() if key in given or key.startswith("berth/")}
    return given == kept and _labels(new) == _labels(old) and same_value(_spec(new), _spec(old))


def could_have_made(template: Object, pod: Object) -> bool:
    """A weaker test, for when the old template is unknown. Admission may have added to the pod."""
    wanted, spec = template["spec"], pod["spec"]
    found = {each["name"]: each for each in containers_of(spec)}
    for container in containers_of(wanted):
        other = found.get(container["name"])
        if other is None or other.get("image") != container.get("image"):
            return False
        for section in ("requests", "limits"):
            amounts = other.get("resources", {}).get(section, {})
            for name, amount in container.get("resources", {}).get(section, {}).items():
                if not same_value(amount, amounts.get(name, "0"), is_quantity=True):
                    return False
    return bool(wanted.get("nodeSelector", {}).items() <= spec.get("nodeSelector", {}).items())


def _labels(template: Object) -> dict[str, str]:
    return {key: value for key, value in labels_of(template).items() if key != TEMPLATE_HASH}


def _spec(template: Object) -> Object:
    spec = dict(template["spec"])
    spec.setdefault("serviceAccountName", spec.pop("serviceAccount", None))  # The server mirrors each in the other.
    return spec


def same_value(one: Any, other: Any, *, is_quantity: bool = False) -> bool:
    """Equal but for the server's defaults and the spelling of numbers."""
    if isinstance(one, dict) and isinstance(other, dict):
        return all(
            same_value(one[key], other[key], is_quantity=is_quantity or key in _QUANTITIES)
            if one.get(key) is not None and other.get(key) is not None
            else _is_default(key, one.get(key)) and _is_default(key, other.get(key))
            for key in one.keys() | other.keys()
        )
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same_value, one, other))
    if one == other or _meaning(one) == _meaning(other):
        return True
    try:
        return is_quantity and parse_quantity(str(one)) == parse_quantity(str(other))
    except ValueError:
        return False


def _is_default(key: str, value: Any) -> bool:
    if key in _EMPTY_MEANS_ALL:
        return value is None
    if isinstance(value, dict):
        return all(_is_default(*field) for field in value.items())
    return not _meaning(value) or _meaning(value) in _DEFAULTS.get(key, ())


def _meaning(value: Any) -> Any:
    return value.meaning if isinstance(value, Unquoted) else value
