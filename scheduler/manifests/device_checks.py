"""Checks of device objects that go beyond their schema: the API's version, selectors, and the slices of a pool."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cache

from scheduler.documents.checks import fail
from scheduler.manifests.device_schema import API_VERSION
from scheduler.manifests.objects import Key, Object, is_stored, key_for

log = logging.getLogger(__name__)

# Their objects have other shapes. Those of v1beta2 are as in v1, and so is a DeviceTaintRule in any version.
OLDER_VERSIONS = frozenset(f"resource.k8s.io/{each}" for each in ("v1alpha1", "v1alpha2", "v1alpha3", "v1beta1"))
_TOWARDS_SELECTORS = ("spec", "devices", "requests", "exactly", "firstAvailable", "deviceSelector", "selectors", "cel")


@cache
def warn_of_older(api_version: str) -> None:
    log.warning("Skipping objects of %s: Berth reads devices as %s, from Kubernetes 1.34", api_version, API_VERSION)


def check_selectors(obj: Object) -> None:
    """Refuse a selector that the API server would. An object that it has stored has passed already."""
    if obj["kind"] == "ResourceSlice" or ("metadata" in obj and is_stored(obj)):
        return
    for path, expression in _expressions(obj.get("spec"), ".spec"):
        from predicates.devices.cel import why_refused  # Here, so that files without selectors load no interpreter.

        if problem := why_refused(expression):
            fail(f"the API server would refuse this selector: {problem}", path)


def _expressions(value: object, path: str) -> Iterator[tuple[str, str]]:
    """Each selector's expression below this value, and where it is."""
    if isinstance(value, list):
        for index, each in enumerate(value):
            yield from _expressions(each, f"{path}[{index}]")
    elif isinstance(value, dict):
        if path.endswith(".cel") and isinstance(value.get("expression"), str):
            yield f"{path}.expression", value["expression"]
        for name in filter(value.get, _TOWARDS_SELECTORS):
            yield from _expressions(value[name], f"{path}.{name}")


def slice_doubts(slices: Collection[Object], state: dict[Key, Object]) -> Iterator[tuple[Object, str]]:
    """What comes of copying one node's slice for another, and changing too little of it."""
    pools: dict[tuple[str, str], list[int]] = defaultdict(list)  # The generation of each slice.
    for spec in (obj["spec"] for key, obj in state.items() if key[1] == "ResourceSlice") if slices else ():
        pools[spec["driver"], spec["pool"]["name"]].append(spec["pool"].get("generation", 0))
    newest = {pool: (max(each), each.count(max(each))) for pool, each in pools.items()}
    for obj in slices:
        spec, pool = obj["spec"], obj["spec"]["pool"]
        generation, count = newest[spec["driver"], pool["name"]]
        if spec.get("nodeName") and key_for("Node", "", spec["nodeName"]) not in state:
            yield obj, "its node is not in the input, so no pod can have its devices"
        elif pool.get("generation", 0) == generation and count > pool["resourceSliceCount"]:
            yield obj, "its pool has more slices than its resourceSliceCount; give each node's pool a name of its own"
        elif pool.get("generation", 0) == generation and count < pool["resourceSliceCount"]:
            yield obj, "its pool has fewer slices than its resourceSliceCount, so its devices may not be given out"
