"""Split replicas over targets, such as clusters or node pools, as KubeFed's replica planner does."""

from collections.abc import Collection, Mapping
from typing import Any

from attrs import frozen

from predicates.model.sharing import NONE, FrozenMap

ANY_TARGET = "*"

_MAX_COUNT = 2**31 - 1
_FIELDS = ("minReplicas", "maxReplicas", "weight")


@frozen(cache_hash=True)
class Preference:
    minimum: int = 0
    maximum: int | None = None
    weight: int = 0


@frozen
class Plan:
    replicas: dict[str, int]
    overflow: dict[str, int]  # How many more to try on a target, in case room appears.


def parse_count(value: object, path: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not 0 <= value <= _MAX_COUNT:
        raise ValueError(f"{path} must be a whole number from 0 to {_MAX_COUNT}, not {value!r}")
    return value


def parse_preferences(raw: Any, path: str) -> FrozenMap[Preference]:
    """Read a map from a target's name, or `*`, to its limits and weight. A ValueError names the field."""
    if not isinstance(raw, Mapping) or not raw:
        raise ValueError(f"{path} must map each name to its {', '.join(_FIELDS)}")
    preferences = {}
    for name, entry in raw.items():
        if not isinstance(entry, Mapping | None):
            raise ValueError(f"{path}.{name} must be an object with any of {', '.join(_FIELDS)}")
        given = {key: value for key, value in (entry or {}).items() if value is not None}
        for key, value in given.items():
            if key not in _FIELDS:
                raise ValueError(f"{path}.{name}.{key} is not one of {', '.join(_FIELDS)}")
            parse_count(value, f"{path}.{name}.{key}")
        minimum, maximum = given.get("minReplicas", 0), given.get("maxReplicas")
        if maximum is not None and minimum > maximum:
            raise ValueError(f"{path}.{name}.minReplicas ({minimum}) is over its maxReplicas ({maximum})")
        preferences[str(name)] = Preference(minimum, maximum, given.get("weight", 0))
    return FrozenMap(preferences)


def plan(
    total: int,
    preferences: Mapping[str, Preference],
    targets: Collection[str],
    *,
    current: Mapping[str, int] = NONE,
    capacity: Mapping[str, int] = NONE,
    rebalance: bool = False,
    tie_key: str = "",
) -> Plan:
    """A target with no capacity given has no limit. `tie_key` varies which of equal targets gets an odd replica."""
    wishes = {name: wish for name in targets if (wish := preferences.get(name) or preferences.get(ANY_TARGET))}
    order = sorted(wishes, key=lambda name: (-wishes[name].weight, _fnv1(name + tie_key), name))
    replicas, credit, overflow = dict.fromkeys(targets, 0), dict.fromkeys(order, 0), {}
    remaining = total

    def within_maximum(name: str, count: int) -> int:
        maximum = wishes[name].maximum
        return count if maximum is None else min(count, maximum)

    for name in order:
        replicas[name] = min(wishes[name].minimum, capacity.get(name, total), remaining)
        remaining -= replicas[name]
    for name in () if rebalance else order:
        # Replicas that stay where they are will pay for the target's next shares.
        kept = min(within_maximum(name, current.get(name, 0)), capacity.get(name, total))
        credit[name] = max(0, min(kept - replicas[name], remaining))
        replicas[name] += credit[name]
        remaining -= credit[name]

    active, changed = order, True
    while changed and remaining > 0 and (weights := sum(wishes[name].weight for name in active)):
        dealt, changed, still_active = remaining, False, []
        for name in active:
            share = min(-(-dealt * wishes[name].weight // weights), remaining)
            paid = min(credit[name], share)
            credit[name] -= paid
            wanted = replicas[name] + share - paid
            allowed = within_maximum(name, wanted)
            granted = min(allowed, capacity.get(name, allowed))
            if allowed > granted:
                overflow[name] = allowed - granted
            if granted == wanted:
                still_active.append(name)
            changed |= paid > 0 or granted > replicas[name]
            remaining -= granted - replicas[name]
            replicas[name] = granted
        active = still_active

    if not rebalance:
        overflow = {name: min(count, remaining) for name, count in overflow.items() if remaining}
    return Plan(replicas, overflow)


def _fnv1(text: str) -> int:
    digest = 0x811C9DC5
    for byte in text.encode():
        digest = (digest * 0x01000193 & 0xFFFFFFFF) ^ byte
    return digest
