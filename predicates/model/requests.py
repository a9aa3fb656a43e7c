"""What a pod costs, following upstream's `PodRequests`."""

from typing import Any

from attrs import frozen

from predicates.model.quantity import MAX_AMOUNT, amount, parse_millis
from predicates.model.sharing import FrozenMap, Json, shared

Millis = dict[str, int]

# For scoring only, a container that names no request counts as this much.
_STAND_INS: Millis = {"cpu": 100, "memory": 200 * 2**20 * 1000}


@frozen(cache_hash=True)
class Requests:
    """Amounts by resource name: millicores for `cpu`, bytes or whole units for the rest."""

    actual: FrozenMap[int]
    # CPU and memory with the stand-ins. In 1.34, pod-level requests count in this only once the pod is placed.
    scored_incoming: FrozenMap[int]
    scored_resident: FrozenMap[int]


def is_sidecar(container: Json) -> bool:
    return container.get("restartPolicy") == "Always"


def parse_requests(spec: Json, status: Json) -> Requests:
    held: dict[str, list[Any]] = {}
    for field in ("containerStatuses", "initContainerStatuses"):
        for state in status.get(field) or ():
            if state.get("resources") is not None:
                held[state["name"]] = [state["resources"].get("requests"), state.get("allocatedResources")]
    infeasible = bool(held) and any(
        condition.get("type") == "PodResizePending" and condition.get("reason") == "Infeasible"
        for condition in status.get("conditions") or ()
    )

    def figures(container: Json, resizable: bool) -> list[Any]:
        """Every figure that the kubelet may be holding for the container; the largest counts."""
        asked = [(container.get("resources") or {}).get("requests")]
        if not resizable or container.get("name") not in held:
            return asked
        return held[container["name"]] + ([] if infeasible else asked)

    return _requests(
        (
            [figures(container, True) for container in spec.get("containers") or ()],
            [(is_sidecar(init), figures(init, is_sidecar(init))) for init in spec.get("initContainers") or ()],
            (spec.get("resources") or {}).get("requests"),
            spec.get("overhead"),
        )
    )


@shared
def _requests(raw: list[Any]) -> Requests:
    apps = [_largest(*map(_millis, figures)) for figures in raw[0]]
    inits = [(sidecar, _largest(*map(_millis, figures))) for sidecar, figures in raw[1]]
    pod_level = {
        name: value
        for name, value in _millis(raw[2]).items()
        if name in ("cpu", "memory") or name.startswith("hugepages-")
    }

    def total(stand_ins: Millis, pod_level: Millis) -> FrozenMap[int]:
        sidecars: Millis = {}
        start_up: Millis = {}
        for sidecar, asked in inits:
            with_sidecars = _sum(sidecars, stand_ins | asked)
            start_up = _largest(start_up, with_sidecars)
            if sidecar:
                sidecars = with_sidecars
        steady = _sum(sidecars, *(stand_ins | asked for asked in apps))
        cost = _sum(_largest(steady, start_up) | pod_level, _millis(raw[3]))
        # One more than any node can have, so that an absurd request fits nowhere.
        return FrozenMap({name: min(amount(name, value), MAX_AMOUNT + 1) for name, value in cost.items()})

    actual = total({}, pod_level)
    missing = {name: value for name, value in _STAND_INS.items() if not (pod_level and name in actual)}
    return Requests(actual, total(_STAND_INS, {}), total(missing, pod_level))


def _millis(raw: Json | None) -> Millis:
    return {name: parse_millis(text) for name, text in (raw or {}).items()}


def _sum(*parts: Millis) -> Millis:
    result: Millis = {}
    for part in parts:
        for name, value in part.items():
            result[name] = result.get(name, 0) + value
    return result


def _largest(*parts: Millis) -> Millis:
    result: Millis = {}
    for part in parts:
        for name, value in part.items():
            result[name] = max(result.get(name, 0), value)
    return result
