"""ResourceClaims, and the two ways in which a pod asks for devices: by a claim, or by an extended resource."""

from enum import Enum
from typing import NamedTuple

from attrs import field, frozen

from predicates.model.devices import as_text, parse_selectors, unqualified
from predicates.model.meta import parse_owner, parse_time
from predicates.model.nodes import Tolerations, parse_tolerations
from predicates.model.quantity import parse_millis, parse_whole
from predicates.model.requests import is_sidecar
from predicates.model.selectors import NOTHING, NodeSelector, parse_node_selector
from predicates.model.sharing import MALFORMED, Json, shared

FINALIZER = "resource.kubernetes.io/delete-protection"
EXTENDED_CLAIM = "resource.kubernetes.io/extended-resource-claim"
MAX_DEVICES = 32  # In one claim.
MAX_CONSUMERS = 256

Shares = tuple[tuple[str, int], ...]  # Thousandths by capacity, in the order of the names.


@frozen(cache_hash=True)
class DeviceRequest:
    """An `exactly` request, or one alternative of a `firstAvailable`."""

    name: str  # `request`, or `request/alternative`.
    class_name: str
    count: int | None  # None asks for all.
    selectors: tuple[str, ...] = ()
    admin: bool = False
    capacity: Shares = ()
    tolerations: Tolerations = field(factory=Tolerations)
    tolerations_text: str = "[]"  # As JSON, which an allocation repeats.

    def is_among(self, names: frozenset[str]) -> bool:
        """Whether a constraint or a configuration for these requests covers this one. No names means all."""
        return not names or self.name in names or self.name.partition("/")[0] in names


@frozen(cache_hash=True)
class Constraint:
    attribute: str
    distinct: bool
    requests: frozenset[str]


@frozen(cache_hash=True)
class ClaimSpec:
    """What decides which devices a claim can get. Claims from one template share it."""

    requests: tuple[tuple[DeviceRequest, ...], ...]  # Each request's alternatives, the best first.
    constraints: tuple[Constraint, ...] = ()
    unsupported: str = ""  # What in it is of a type that Berth does not know, worded to follow the claim's name.


class Allocated(NamedTuple):
    """One device of an allocation."""

    request: str
    device: str  # driver/pool/name
    admin: bool
    shares: Shares | None  # None if the claim has the device to itself.


class Readiness(Enum):
    """What the drivers have said about an allocation's binding conditions."""

    READY = 1
    WAITING = 2
    FAILED = 3


@frozen
class Allocation:
    devices: tuple[Allocated, ...]
    nodes: NodeSelector | None  # None if it can be used anywhere.
    readiness: Readiness = Readiness.READY
    made_at: float | None = None


@frozen
class DeviceClaim:
    uid: str
    namespace: str
    name: str
    resource_version: str
    spec: ClaimSpec
    config: tuple[str, ...] = ()  # Each entry as JSON.
    owner_uid: str = ""
    owner_kind: str = ""
    extended: bool = False  # A scheduler made it, for its owner's extended resources.
    terminating: bool = False
    finalizers: tuple[str, ...] = ()
    allocation: Allocation | None = None
    consumers: frozenset[str] = frozenset()  # The UIDs in `reservedFor`.
    opaque: bool = False  # Its spec or its allocation has a `config`.
    unreadable: str = ""  # Why a part of it could not be read. It keeps its devices, and no pod may start with it.
    stored: Json | None = field(default=None, eq=False, repr=False)  # The whole object, until it is allocated.

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def protected(self) -> bool:
        """Without the finalizer, kube-controller-manager never deallocates it."""
        return FINALIZER in self.finalizers


class DeviceClaimUse(NamedTuple):
    name: str  # Empty until kube-controller-manager has made the claim from its template.
    from_template: bool


class ExtendedRequest(NamedTuple):
    """One container's request for a resource that a DeviceClass may serve."""

    resource: str
    count_: int
    container: str
    request_name: str  # What the request is called in a claim.
    exits: bool  # A plain init container, which has ended before the later ones start.


def parse_claim_uses(spec: Json, status: Json) -> tuple[DeviceClaimUse, ...]:
    made = {item["name"]: item.get("resourceClaimName") for item in status.get("resourceClaimStatuses") or ()}
    uses = []
    for item in spec["resourceClaims"]:
        if item.get("resourceClaimName"):
            uses.append(DeviceClaimUse(item["resourceClaimName"], False))
        elif (name := made.get(item["name"], "")) is not None:  # A status with no name says that none is needed.
            uses.append(DeviceClaimUse(name, True))
    return tuple(dict.fromkeys(uses))


def parse_extended_requests(spec: Json) -> tuple[ExtendedRequest, ...]:
    inits, found = spec.get("initContainers") or [], []
    for index, container in enumerate(inits + (spec.get("containers") or [])):
        exits = index < len(inits) and not is_sidecar(container)
        for place, (name, text) in enumerate(
            sorted(((container.get("resources") or {}).get("requests") or {}).items())
        ):
            if "/" in name and (count := parse_whole(text)):
                request_name = f"container-{index}-request-{place}"
                found.append(ExtendedRequest(name, count, container.get("name", ""), request_name, exits))
    return tuple(found)


def parse_device_claim(raw: Json) -> DeviceClaim:
    """A claim with a value that cannot be read is kept, since the devices that it holds must not look free."""
    metadata, status, unreadable = raw["metadata"], raw.get("status") or {}, ""
    asked, given, owner = (raw.get("spec") or {}).get("devices") or {}, status.get("allocation"), parse_owner(metadata)
    try:
        spec, config = _spec(asked)
    except MALFORMED as error:
        spec, config, unreadable = ClaimSpec(()), (), repr(error)[:200]
    try:
        allocation = None if given is None else parse_allocation(given, status.get("devices"))
    except MALFORMED as error:
        allocation, unreadable = _whole_devices(given or {}), repr(error)[:200]
    return DeviceClaim(
        uid=metadata["uid"],
        namespace=metadata["namespace"],
        name=metadata["name"],
        resource_version=metadata.get("resourceVersion", ""),
        spec=spec,
        config=config,
        owner_uid=owner.uid if owner else "",
        owner_kind=owner.kind if owner else "",
        extended=(metadata.get("annotations") or {}).get(EXTENDED_CLAIM) == "true",
        terminating=metadata.get("deletionTimestamp") is not None,
        finalizers=tuple(metadata.get("finalizers") or ()),
        allocation=allocation,
        consumers=frozenset([item["uid"] for item in status.get("reservedFor") or ()]),
        opaque=bool(asked.get("config") or (given and (given.get("devices") or {}).get("config"))),
        unreadable=unreadable,
        stored=None if allocation else {**raw, "metadata": {k: v for k, v in metadata.items() if k != "managedFields"}},
    )


def parse_allocation(raw: Json, statuses: list[Json] | None = None) -> Allocation:
    results, selector = (raw.get("devices") or {}).get("results") or (), raw.get("nodeSelector")
    devices = [
        Allocated(
            item["request"],
            _device_id(item),
            bool(item.get("adminAccess")),
            _shares(item.get("consumedCapacity"), item["driver"]) if item.get("shareID") else None,
        )
        for item in results
    ]
    return Allocation(
        tuple(devices),
        None if selector is None else parse_node_selector(selector),
        _readiness([item for item in results if item.get("bindingConditions")], statuses or []),
        parse_time(raw.get("allocationTimestamp")),
    )


def _whole_devices(raw: Json) -> Allocation:
    """The safest reading of an allocation: it has all of each device that it names, and can be used nowhere."""
    results = (raw.get("devices") or {}).get("results") or ()
    devices = [Allocated("", _device_id(item), bool(item.get("adminAccess")), None) for item in results]
    return Allocation(tuple(devices), (NOTHING,))


def _device_id(item: Json) -> str:
    return f"{item['driver']}/{item['pool']}/{item['device']}"


def _shares(raw: Json | None, driver: str = "") -> Shares:
    return tuple(sorted([(unqualified(name, driver), parse_millis(text)) for name, text in (raw or {}).items()]))


def _readiness(results: list[Json], statuses: list[Json]) -> Readiness:
    readiness = Readiness.READY
    for result in results:
        true = {
            condition["type"]
            for status in statuses
            if _device_id(status) == _device_id(result) and status.get("shareID") in (None, result.get("shareID"))
            for condition in status.get("conditions") or ()
            if condition.get("status") == "True"
        }
        if not true.isdisjoint(result.get("bindingFailureConditions") or ()):
            return Readiness.FAILED
        if not true.issuperset(result["bindingConditions"]):
            readiness = Readiness.WAITING
    return readiness


@shared
def _spec(raw: Json) -> tuple[ClaimSpec, tuple[str, ...]]:
    requests, constraints, unsupported = [], [], ""
    for item in raw.get("requests") or ():
        name = item["name"]
        options = [(f"{name}/{each['name']}", each) for each in item.get("firstAvailable") or ()]
        options = [(name, item["exactly"])] if item.get("exactly") else options
        if not options:
            unsupported = f", request {name}: unknown request type"
        for _, option in options:
            if (mode := option.get("allocationMode") or "ExactCount") not in ("ExactCount", "All"):
                unsupported = f", request {name}: unsupported count mode {mode}"
            if option.get("derivedAttributes"):
                unsupported = f", request {name}: Berth does not support derivedAttributes"
        requests.append(tuple([_request(*option) for option in options]))
    for index, item in enumerate(raw.get("constraints") or ()):
        if attribute := item.get("matchAttribute") or item.get("distinctAttribute"):
            covered = frozenset(item.get("requests") or ())
            constraints.append(Constraint(attribute, not item.get("matchAttribute"), covered))
        else:
            unsupported = f", constraint #{index}: empty constraint (unsupported constraint type?)"
    return ClaimSpec(tuple(requests), tuple(constraints), unsupported), tuple(map(as_text, raw.get("config") or ()))


def _request(name: str, raw: Json) -> DeviceRequest:
    return DeviceRequest(
        name=name,
        class_name=raw["deviceClassName"],
        count=None if raw.get("allocationMode") == "All" else raw.get("count") or 1,
        selectors=parse_selectors(raw.get("selectors")),
        admin=bool(raw.get("adminAccess")),
        capacity=_shares((raw.get("capacity") or {}).get("requests")),
        tolerations=parse_tolerations(raw.get("tolerations")),
        tolerations_text=as_text(raw.get("tolerations") or []),
    )
