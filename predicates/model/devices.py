"""What drivers and administrators publish for dynamic resource allocation: ResourceSlices and DeviceClasses."""

from sys import intern

import orjson
from attrs import frozen

from predicates.model.meta import parse_time
from predicates.model.nodes import Taint
from predicates.model.quantity import parse_millis
from predicates.model.selectors import NodeSelector, parse_node_selector
from predicates.model.sharing import FrozenMap, Json, remembered, shared

Attribute = tuple[str, int | bool | str]  # Its type's name and its value. Devices match only if both are equal.

_ATTRIBUTE_TYPES = ("int", "bool", "string", "version")


@frozen(cache_hash=True)
class Capacity:
    """One capacity of a device, and the policy for shares of it. Amounts are in thousandths."""

    total: int
    default: int | None = None
    valid: tuple[int, ...] = ()
    least: int | None = None
    most: int | None = None
    step: int | None = None

    def consumed_by(self, asked: int | None) -> int | None:
        """What a request is charged, rounded up as the policy says. None if the device can never give that."""
        if asked is None:
            return self.total if self.default is None else self.default if self.default <= self.total else None
        if self.least is not None:
            asked = max(asked, self.least)
            asked += -(asked - self.least) % self.step if self.step else 0
        elif self.valid:
            asked = min((value for value in self.valid if value >= asked), default=self.total + 1)
        return asked if asked <= self.total and (self.most is None or asked <= self.most) else None


@frozen(cache_hash=True)
class Reach:
    """The nodes from which a device can be used. With neither a name nor a selector, that is all of them."""

    node_name: str = ""
    selector: NodeSelector | None = None
    term: str = "{}"  # The selector's one term as JSON, which an allocation repeats.


@frozen
class Device:
    id: str  # driver/pool/name. Only the pool's name can hold a slash.
    driver: str
    attributes: FrozenMap[Attribute]  # By domain/name.
    capacity: FrozenMap[Capacity]  # By name as it is published, since requests and allocations must spell it so.
    shareable: bool
    taints: tuple[Taint, ...]
    counters: tuple[tuple[str, str, int], ...]  # The set, the counter, and how much of it the device takes.
    reach: Reach
    binds_to_node: bool
    binding_conditions: tuple[str, ...]
    failure_conditions: tuple[str, ...]


@frozen
class Slice:
    name: str
    pool: str  # driver/pool
    generation: int
    slice_count: int
    reach: Reach | None  # None if each device has its own.
    devices: tuple[Device, ...]
    counters: FrozenMap[FrozenMap[int]]  # By set, and then by name.


@frozen
class DeviceClass:
    name: str
    selectors: tuple[str, ...]
    config: tuple[str, ...]  # Each entry as JSON.
    extended_resource: str
    created: float


def as_text(value: object) -> str:
    """JSON that Berth only passes on, in a form that can be hashed."""
    return orjson.dumps(value).decode()


def qualified(name: str, driver: str) -> str:
    return name if "/" in name else f"{driver}/{name}"


def split_id(device_id: str) -> tuple[str, str, str]:
    driver, _, rest = device_id.partition("/")
    pool, _, name = rest.rpartition("/")
    return driver, pool, name


def parse_selectors(raw: list[Json] | None) -> tuple[str, ...]:
    """A selector of an unknown type gives an empty expression, which does not compile."""
    return tuple([(item.get("cel") or {}).get("expression", "") for item in raw or ()])


def parse_class(raw: Json) -> DeviceClass:
    metadata, spec = raw["metadata"], raw.get("spec") or {}
    return DeviceClass(
        metadata["name"],
        parse_selectors(spec.get("selectors")),
        tuple(map(as_text, spec.get("config") or ())),
        spec.get("extendedResourceName") or "",
        parse_time(metadata.get("creationTimestamp")) or 0.0,
    )


def parse_slice(raw: Json) -> Slice:
    spec = raw["spec"]
    driver, pool = intern(spec["driver"]), spec["pool"]
    pool_id, reach = f"{driver}/{pool['name']}", None if spec.get("perDeviceNodeSelection") else _reach(spec)
    return Slice(
        name=raw["metadata"]["name"],
        pool=pool_id,
        generation=pool.get("generation", 0),
        slice_count=pool["resourceSliceCount"],
        reach=reach,
        devices=tuple([_device(item, driver, pool_id, reach or _reach(item)) for item in spec.get("devices") or ()]),
        counters=FrozenMap({item["name"]: _counters(item) for item in spec.get("sharedCounters") or ()}),
    )


def _reach(raw: Json) -> Reach:
    if raw.get("nodeName") or raw.get("allNodes"):
        return Reach(raw.get("nodeName") or "")
    selector = raw.get("nodeSelector") or {}  # With none of the three, a way that we do not know: it reaches no node.
    return Reach("", parse_node_selector(selector), as_text(next(iter(selector.get("nodeSelectorTerms") or ()), {})))


def _counters(raw: Json) -> FrozenMap[int]:
    return FrozenMap({name: parse_millis(counter["value"]) for name, counter in (raw.get("counters") or {}).items()})


@remembered
def _attribute(name: str, driver: str, kind: str, value: int | bool | str) -> tuple[str, Attribute]:
    return qualified(name, driver), (kind, value)


def _device(raw: Json, driver: str, pool: str, reach: Reach) -> Device:
    attributes = [
        _attribute(name, driver, kind, value[kind])
        for name, value in (raw.get("attributes") or {}).items()
        for kind in _ATTRIBUTE_TYPES
        if value.get(kind) is not None
    ]
    return Device(
        id=f"{pool}/{raw['name']}",
        driver=driver,
        attributes=FrozenMap(attributes),
        capacity=_capacities(raw.get("capacity") or {}),
        shareable=bool(raw.get("allowMultipleAllocations")),
        taints=tuple([Taint(item["key"], item.get("value", ""), item["effect"]) for item in raw.get("taints") or ()]),
        counters=tuple(
            [
                (use["counterSet"], name, amount)
                for use in raw.get("consumesCounters") or ()
                for name, amount in _counters(use).items()
            ]
        ),
        reach=reach,
        binds_to_node=bool(raw.get("bindsToNode")),
        binding_conditions=tuple(raw.get("bindingConditions") or ()),
        failure_conditions=tuple(raw.get("bindingFailureConditions") or ()),
    )


@shared
def _capacities(raw: Json) -> FrozenMap[Capacity]:
    def optional(text: str | None) -> int | None:
        return None if text is None else parse_millis(text)

    capacities = {}
    for name, item in sorted(raw.items()):
        policy = item.get("requestPolicy") or {}
        span = policy.get("validRange") or {}
        capacities[name] = Capacity(
            parse_millis(item["value"]),
            optional(policy.get("default")),
            tuple(map(parse_millis, policy.get("validValues") or ())),
            *(optional(span.get(field)) for field in ("min", "max", "step")),
        )
    return FrozenMap(capacities)
