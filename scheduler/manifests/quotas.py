"""The ResourceQuota admission plugin, for pods and their claims."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from attrs import define

from predicates.model.constraints import PREFERRED, REQUIRED
from predicates.model.quantity import amount, format_amount
from predicates.model.storage import BETA_CLASS
from scheduler.manifests.objects import Object, annotations_of, has_finished, name_of
from scheduler.manifests.pod_defaults import Usage, container_totals, containers_of, millis

_ONE = 1000
_MOST_DEVICES = 32  # That a claim can be given, which is what a request for all of them is charged.
_COMPUTE = ("cpu", "memory")
# A quota on one of these refuses a container that does not state it.
_MUST_STATE = {
    f"{prefix}{name}": (prefix.removesuffix(".") or "requests", name)
    for prefix in ("", "requests.", "limits.")
    for name in _COMPUTE
}


@define
class _Quota:
    name: str
    scopes: list[Object]
    hard: dict[str, int]
    used: Usage  # By the name that a quota gives the resource.

    def covers(self, obj: Object) -> bool:
        return all(obj["kind"] == "Pod" and _in_scope(obj["spec"], scope) for scope in self.scopes)


class Quotas:
    def __init__(self, objects: Sequence[Object]) -> None:
        """`objects` exist already, so they count whether or not they are within the quotas."""
        self._quotas: dict[str, list[_Quota]] = defaultdict(list)
        reported = []
        for obj in sorted((obj for obj in objects if obj["kind"] == "ResourceQuota"), key=name_of):
            spec = obj["spec"]
            scopes = [{"scopeName": name, "operator": "Exists"} for name in spec.get("scopes", ())]
            scopes += spec.get("scopeSelector", {}).get("matchExpressions", ())
            quota = _Quota(obj["metadata"]["name"], scopes, millis(spec.get("hard")), Counter())
            self._quotas[obj["metadata"]["namespace"]].append(quota)
            reported.append((quota, millis(obj.get("status", {}).get("used"))))
        for obj in objects if reported else ():
            if obj["kind"] in ("Pod", "PersistentVolumeClaim", "ResourceClaim"):
                for quota in self._covering(obj):
                    quota.used.update(_usage(obj))
        for quota, used in reported:
            quota.used |= used  # The input may hold only some of the namespace's pods.

    def limits(self, namespace: str) -> bool:
        return namespace in self._quotas

    def charge(self, obj: Object) -> str | None:
        """Count a new object, or else say in the API server's words why it is refused."""
        quotas = list(self._covering(obj))
        usage = _usage(obj) if quotas else Counter()
        for quota in quotas:
            if obj["kind"] == "Pod" and (unstated := "; ".join(_unstated(obj["spec"], quota.hard))):
                return f"failed quota: {quota.name}: must specify {unstated}"
        for quota in quotas:
            over = sorted(key for key, hard in quota.hard.items() if usage[key] and quota.used[key] + usage[key] > hard)
            if over:
                requested, used, limited = (_spell(each, over) for each in (usage, quota.used, quota.hard))
                return f"exceeded quota: {quota.name}, requested: {requested}, used: {used}, limited: {limited}"
        for quota in quotas:
            quota.used.update(usage)
        return None

    def release(self, obj: Object) -> None:
        for quota in self._covering(obj):
            quota.used.subtract(_usage(obj))

    def _covering(self, obj: Object) -> Iterator[_Quota]:
        return (quota for quota in self._quotas.get(obj["metadata"]["namespace"], ()) if quota.covers(obj))


def _usage(obj: Object) -> Usage:
    spec = obj["spec"]
    if obj["kind"] == "PersistentVolumeClaim":
        size = millis(spec.get("resources", {}).get("requests"))["storage"]
        own = {"persistentvolumeclaims": _ONE, "requests.storage": size}
        name = annotations_of(obj).get(BETA_CLASS) or spec.get("storageClassName")
        of_class = {f"{name}.storageclass.storage.k8s.io/{key}": value for key, value in own.items()}
        return Counter({"count/persistentvolumeclaims": _ONE} | own | of_class)
    if obj["kind"] == "ResourceClaim":
        return _device_usage(spec)
    usage = Counter({"count/pods": _ONE})
    if has_finished(obj):
        return usage
    usage["pods"] = _ONE
    overhead, limits = millis(spec.get("overhead")), pod_total(spec, "limits")
    for name, value in (pod_total(spec, "requests") + overhead).items():
        usage[f"requests.{name}"] = value
        if "/" not in name:
            usage[name] = value
    for name in (*_COMPUTE, "ephemeral-storage"):
        if limits[name]:
            usage[f"limits.{name}"] = limits[name] + overhead[name]
    return usage


def _device_usage(spec: Object) -> Usage:
    """A request with alternatives is charged the largest of each class."""
    usage = Counter({"count/resourceclaims.resource.k8s.io": _ONE})
    for request in spec.get("devices", {}).get("requests") or ():
        most = Usage()
        for option in request.get("firstAvailable") or [request["exactly"]]:
            count = _MOST_DEVICES if option.get("allocationMode") == "All" else option.get("count", 1)
            most |= Counter({f"{option['deviceClassName']}.deviceclass.resource.k8s.io/devices": count * _ONE})
        usage += most
    return usage


def pod_total(spec: Object, section: str) -> Usage:
    """What the containers need, unless the pod states a figure of its own."""
    return Counter({**+container_totals(spec, section), **millis(spec.get("resources", {}).get(section))})


def _unstated(spec: Object, hard: Iterable[str]) -> Iterator[str]:
    if any(spec.get("resources", {}).values()):
        return
    containers = containers_of(spec)
    for key in sorted(_MUST_STATE.keys() & hard):
        section, resource = _MUST_STATE[key]
        if names := [each["name"] for each in containers if resource not in each.get("resources", {}).get(section, {})]:
            yield f"{key} for: {','.join(sorted(names))}"


def _in_scope(spec: Object, scope: Object) -> bool:
    match name := str(scope["scopeName"]):
        case "Terminating" | "NotTerminating":
            return ("activeDeadlineSeconds" in spec) == (name == "Terminating")
        case "BestEffort" | "NotBestEffort":
            asks = any(pod_total(spec, section)[each] for section in ("requests", "limits") for each in _COMPUTE)
            return asks == (name == "NotBestEffort")
        case "PriorityClass":
            given, operator = spec.get("priorityClassName"), scope["operator"]
            holds = given in scope.get("values", ()) if operator in ("In", "NotIn") else bool(given)
            return holds == (operator in ("In", "Exists"))
        case "CrossNamespacePodAffinity":
            sides = [spec.get("affinity", {}).get(side, {}) for side in ("podAffinity", "podAntiAffinity")]
            terms = [term for side in sides for term in side.get(REQUIRED, ())]
            terms += [each["podAffinityTerm"] for side in sides for each in side.get(PREFERRED, ())]
            return any(term.get("namespaces") or "namespaceSelector" in term for term in terms)
    return False


def _spell(amounts: dict[str, int], keys: list[str]) -> str:
    resources = {key: key.rpartition(".")[2] for key in keys}
    return ",".join(f"{key}={format_amount(name, amount(name, amounts[key]))}" for key, name in resources.items())
