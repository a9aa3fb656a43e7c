"""Each team's guarantee, ceiling, use and waiting work, as plain JSON data."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from scheduler.core.engine import Engine
from scheduler.core.quotas.feature import Quotas

if TYPE_CHECKING:
    from scheduler.core.quotas.status import QueueStatus, QuotaStatus, Waiting

Json = dict[str, Any]


def quota_status(engine: Engine) -> "QuotaStatus | None":
    """None while there is no ElasticQuota."""
    return quotas.status if (quotas := engine.feature(Quotas)) else None


def queues_report(engine: Engine, namespace: str | None = None) -> Json:
    """What `berth queues -o json` prints. With no ElasticQuota, all of it is empty."""
    if (status := quota_status(engine)) is None:
        return {"resources": {}, "queues": [], "problems": []}
    (totals, guaranteed), teams = status.totals(), status.teams()
    tops = [team for team in teams if not team.ancestors]
    namespace = namespace and (status.queue_of(namespace) or namespace)
    resources = {
        name: {
            "allocatable": in_units(name, total),
            "guaranteed": in_units(name, guaranteed.get(name, 0)),
            "used": in_units(name, sum(team.used.get(name, 0) for team in tops)),
            "held": in_units(name, sum(team.held.get(name, 0) for team in tops)),
        }
        for name, total in sorted(totals.items())
    }
    return {
        "resources": resources,
        "queues": [_queue(team) for team in teams if namespace in (None, team.namespace, *team.ancestors)],
        "problems": list(
            dict.fromkeys(text for where, text in status.problems() if namespace is None or where in (None, namespace))
        ),
    }


def quotas_of(engine: Engine, namespace: str) -> list[list[Json]]:
    """Each quota that the namespace's pods can be under, followed by its ancestors."""
    paths = status.paths(namespace) if (status := quota_status(engine)) else []
    keys = ("namespace", "nodeSelector", "min", "max", "used")
    return [[{key: queue[key] for key in keys} for queue in map(_queue, path)] for path in paths]


def in_units(resource: str, amount: int) -> float:
    """Cores for CPU, and bytes or whole units for the rest."""
    return amount if resource != "cpu" else amount / 1000 if amount % 1000 else amount // 1000


def _queue(team: "QueueStatus") -> Json:
    quota = team.quota
    return {
        "namespace": team.namespace,
        "quota": quota and quota.name,
        "parent": team.ancestors[0] if team.ancestors else None,
        "depth": len(team.ancestors),
        "nodeSelector": str(quota.selector) if quota and quota.selector else None,
        "joinedBy": list(team.namespaces),
        "allocatable": _amounts(team.allocatable),
        "weight": float(quota.weight) if quota else 1.0,
        "minRuntimeSeconds": quota.min_runtime_seconds if quota else 0.0,
        "min": _amounts(team.min),
        "max": _amounts(quota.max if quota else {}),
        "used": _amounts(team.used),
        "held": _amounts(team.held),
        "borrowed": _amounts(team.borrowed),
        "share": team.share,
        "problem": team.problem or None,
        "waiting": [_unit(each) for each in team.waiting],
    }


def _unit(unit: "Waiting") -> Json:
    return {
        "kind": "gang" if unit.gang else "pod",
        "namespace": unit.pods[0].namespace,
        "name": unit.gang or unit.pods[0].name,
        "pods": len(unit.pods),
        "priority": max(pod.priority for pod in unit.pods),
        "needs": _amounts(unit.needs),
        "guaranteed": unit.is_guaranteed,
        "overQuota": unit.is_over_quota,
    }


def _amounts(amounts: Mapping[str, int]) -> dict[str, float]:
    return {name: in_units(name, amount) for name, amount in sorted(amounts.items())}
