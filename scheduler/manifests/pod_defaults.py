"""What the API server fills into a pod by itself, with no other object to consult."""

from collections import Counter

from predicates.model.constraints import PREFERRED, REQUIRED
from predicates.model.quantity import amount, exact_quantity, parse_millis
from scheduler.manifests.objects import Object

CONTAINER_LISTS = ("initContainers", "containers")
Usage = Counter[str]  # In thousandths, by resource.


def default_pod_spec(spec: Object) -> Object:
    spec = {**spec, "schedulerName": spec.get("schedulerName") or "default-scheduler"}
    spec["restartPolicy"] = spec.get("restartPolicy") or "Always"
    for field in CONTAINER_LISTS:
        if field in spec:
            spec[field] = [_default_container(each, spec.get("hostNetwork", False)) for each in spec[field]]
    if spec.get("resources", {}).get("limits"):
        # What the containers ask for comes before the pod's limit.
        given, totals = spec["resources"], container_totals(spec, "requests")
        asked = {name: exact_quantity(name, amount(name, totals[name])) for name in ("cpu", "memory") if name in totals}
        spec["resources"] = {**given, "requests": given["limits"] | asked | given.get("requests", {})}
    return spec


def _default_container(container: Object, on_host_network: bool) -> Object:
    resources = container.get("resources", {})
    if "limits" in resources:
        resources = {**resources, "requests": resources["limits"] | resources.get("requests", {})}
    container = {**container, "resources": resources}
    if "ports" in container:
        container["ports"] = [{**port, "protocol": port.get("protocol") or "TCP"} for port in container["ports"]]
        for port in container["ports"]:
            if on_host_network and not port.get("hostPort"):
                port["hostPort"] = port.get("containerPort", 0)
    return container


def container_totals(spec: Object, section: str) -> Usage:
    """The most that the containers need at once, by their requests or by their limits."""
    running, peak = Usage(), Usage()
    for field in CONTAINER_LISTS:
        for container in spec.get(field) or ():
            needed = running.copy()  # Adding counters would drop a request of 0.
            needed.update(millis(container.get("resources", {}).get(section)))
            peak.update({name: max(each - peak[name], 0) for name, each in needed.items()})
            if field == "containers" or container.get("restartPolicy") == "Always":
                running = needed
    return peak


def millis(amounts: Object | None) -> Usage:
    return Usage({name: parse_millis(text) for name, text in (amounts or {}).items()})


def containers_of(spec: Object) -> list[Object]:
    return [each for field in CONTAINER_LISTS for each in spec.get(field) or ()]


def merge_label_keys(spec: Object, labels: dict[str, str]) -> Object:
    """Fold the pod's own label values into its affinity selectors. The same spec if that changes nothing."""
    if "affinity" not in spec:
        return spec
    affinity = dict(spec["affinity"])
    for field in affinity.keys() & {"podAffinity", "podAntiAffinity"}:
        terms = affinity[field] = dict(affinity[field])
        if REQUIRED in terms:
            terms[REQUIRED] = [_merge_term(term, labels) for term in terms[REQUIRED]]
        if PREFERRED in terms:
            terms[PREFERRED] = [
                {**each, "podAffinityTerm": _merge_term(each["podAffinityTerm"], labels)} for each in terms[PREFERRED]
            ]
    return spec if affinity == spec["affinity"] else {**spec, "affinity": affinity}


def _merge_term(term: Object, labels: dict[str, str]) -> Object:
    if "labelSelector" not in term:
        return term
    given = term["labelSelector"].get("matchExpressions", [])
    wanted = [
        {"key": key, "operator": operator, "values": [labels[key]]}
        for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn"))
        for key in term.get(field, ())
        if key in labels
    ]
    added = [requirement for requirement in wanted if requirement not in given]
    return {**term, "labelSelector": {**term["labelSelector"], "matchExpressions": given + added}} if added else term
