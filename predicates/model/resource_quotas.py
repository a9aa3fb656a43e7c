"""ResourceQuotas. The API server enforces them, so they only explain why a pod has not been created."""

from attrs import frozen

from predicates.model.quantity import amount, parse_millis
from predicates.model.sharing import FrozenMap, Json


@frozen
class ResourceQuota:
    namespace: str
    name: str
    hard: FrozenMap[int]
    used: FrozenMap[int]
    scopes: frozenset[str]


def limited_resource(key: str) -> str:
    """The resource that a key such as `requests.cpu` or `count/pods` limits."""
    return key.removeprefix("requests.").removeprefix("limits.").removeprefix("count/")


def parse_resource_quota(raw: Json) -> ResourceQuota:
    metadata, spec = raw["metadata"], raw.get("spec") or {}
    selected = (spec.get("scopeSelector") or {}).get("matchExpressions") or ()
    scopes = frozenset([*(spec.get("scopes") or ()), *(each["scopeName"] for each in selected)])
    used = (raw.get("status") or {}).get("used")
    return ResourceQuota(metadata["namespace"], metadata["name"], _amounts(spec.get("hard")), _amounts(used), scopes)


def _amounts(raw: Json | None) -> FrozenMap[int]:
    return FrozenMap({key: amount(limited_resource(key), parse_millis(text)) for key, text in (raw or {}).items()})
