"""Which nodes a DaemonSet covers, and how its controller ties a pod to one."""

from scheduler.cli.manifests.objects import Object, labels_of, with_fields
from scheduler.cli.manifests.policies import NODE_TROUBLES
from scheduler.cli.manifests.selector_schema import REQUIRED, whole_number

_NODE_STATES = ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")


def with_daemon_tolerations(spec: Object) -> Object:
    states = (*_NODE_STATES, "network-unavailable") if spec.get("hostNetwork") else _NODE_STATES
    added = [{"key": key, "operator": "Exists", "effect": "NoExecute"} for key in NODE_TROUBLES]
    added += [{"key": f"node.kubernetes.io/{state}", "operator": "Exists", "effect": "NoSchedule"} for state in states]
    given = spec.get("tolerations", [])
    return {**spec, "tolerations": given + [toleration for toleration in added if toleration not in given]}


def should_run(spec: Object, node: Object) -> bool:
    name, labels = node["metadata"]["name"], labels_of(node)
    if (spec.get("nodeName") or name) != name or not spec.get("nodeSelector", {}).items() <= labels.items():
        return False
    terms = _required_terms(spec)
    if terms is not None and not any(_term_holds(term, name, labels) for term in terms):
        return False
    return all(
        taint["effect"] == "PreferNoSchedule" or any(_tolerates(each, taint) for each in spec["tolerations"])
        for taint in node.get("spec", {}).get("taints") or ()
    )


def pin(spec: Object, node: str) -> Object:
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    affinity = with_fields(spec.get("affinity", {}), "nodeAffinity", **{REQUIRED: {"nodeSelectorTerms": [term]}})
    return {**spec, "affinity": affinity}


def pinned_node(spec: Object) -> str | None:
    fields = (field for term in _required_terms(spec) or () for field in term.get("matchFields", ()))
    return spec.get("nodeName") or next((field["values"][0] for field in fields if field["operator"] == "In"), None)


def _required_terms(spec: Object) -> list[Object] | None:
    required = spec.get("affinity", {}).get("nodeAffinity", {}).get(REQUIRED)
    return None if required is None else required.get("nodeSelectorTerms") or []


def _term_holds(term: Object, name: str, labels: dict[str, str]) -> bool:
    results = [_holds(each, labels.get(each["key"])) for each in term.get("matchExpressions", ())]
    results += [_holds(each, name) for each in term.get("matchFields", ())]
    return bool(results) and all(results)


def _holds(requirement: Object, value: str | None) -> bool:
    operator: str = requirement["operator"]
    if operator in ("In", "NotIn"):
        return (value in requirement["values"]) == (operator == "In")
    if operator in ("Exists", "DoesNotExist"):
        return (value is not None) == (operator == "Exists")
    found, bound = whole_number(value or ""), whole_number(requirement["values"][0])
    return found is not None and bound is not None and (found > bound if operator == "Gt" else found < bound)


def _tolerates(toleration: Object, taint: Object) -> bool:
    return (
        toleration.get("effect", "") in ("", taint["effect"])
        and toleration.get("key", "") in ("", taint["key"])
        and (toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", ""))
    )
