"""The bounds that the API server puts on one pod's resources: its own limits, and those of LimitRanges."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from predicates.model.quantity import amount, format_amount
from scheduler.manifests.objects import Object
from scheduler.manifests.pod_defaults import Usage, containers_of, millis
from scheduler.manifests.quotas import pod_total

_SECTIONS = ("requests", "limits")


class Bounds:
    def __init__(self, objects: Iterable[Object]) -> None:
        self._ranges: dict[str, list[Object]] = defaultdict(list)
        for obj in objects:
            if obj["kind"] == "LimitRange":
                self._ranges[obj["metadata"]["namespace"]] += obj["spec"].get("limits") or ()
        self._last: tuple[object, str | None] = (None, None)

    def refusal(self, pod: Object) -> str | None:
        spec = pod["spec"]
        # Replicas come in a row, and share their containers.
        if self._last[0] is not spec["containers"]:
            self._last = spec["containers"], next(self._faults(spec, pod["metadata"]["namespace"]), None)
        return self._last[1]

    def _faults(self, spec: Object, namespace: str) -> Iterator[str]:
        asked = {"Container": [], "Pod": [[pod_total(spec, section) for section in _SECTIONS]]}
        for container in containers_of(spec):
            requests, limits = (millis(container.get("resources", {}).get(section)) for section in _SECTIONS)
            asked["Container"].append([requests, limits])
            for name, limit in limits.items():
                if requests[name] > limit:
                    yield (
                        f"container {container['name']} requests {_spell(name, requests)} {name}, "
                        f"above its limit of {_spell(name, limits)}"
                    )
        for bounds in self._ranges.get(namespace, ()):
            for requests, limits in asked.get(bounds["type"], ()):
                yield from _beyond(bounds, requests, limits)


def _beyond(bounds: Object, requests: Usage, limits: Usage) -> Iterator[str]:
    least, most, per = millis(bounds.get("min")), millis(bounds.get("max")), f"per {bounds['type']} is"
    for name in least:
        if requests[name] < least[name]:
            yield f"minimum {name} usage {per} {_spell(name, least)}, but request is {_spell(name, requests)}"
    for name in most:
        if name not in limits or limits[name] > most[name]:
            yield f"maximum {name} usage {per} {_spell(name, most)}, but limit is {_spell(name, limits)}"
    for name, ratio in millis(bounds.get("maxLimitRequestRatio")).items():
        if not limits[name] or limits[name] * 1000 > ratio * requests[name]:
            yield (
                f"{name} max limit to request ratio {per} {ratio / 1000:g}, "
                f"but limit is {_spell(name, limits)} and request is {_spell(name, requests)}"
            )


def _spell(name: str, amounts: Usage) -> str:
    return format_amount(name, amount(name, amounts[name])) if name in amounts else "not specified"
