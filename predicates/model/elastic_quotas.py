"""ElasticQuotas. One that is wrong is still read, so that its own namespace can be told what is wrong."""

import re
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache

from attrs import field, frozen

from predicates.model.duration import parse_duration
from predicates.model.meta import parse_time
from predicates.model.quantity import amount, format_amount, parse_millis
from predicates.model.selectors import Requirement, Selector, parse_selector_text
from predicates.model.sharing import NONE, FrozenMap, Json

WEIGHT = "berth/weight"
MIN_RUNTIME = "berth/min-runtime"
PARENT = "berth/parent"
NODE_SELECTOR = "berth/node-selector"
ANNOTATIONS = (WEIGHT, MIN_RUNTIME, PARENT, NODE_SELECTOR)
QUEUE = "berth/queue"  # A label of a Namespace.

_shared_selector = lru_cache(maxsize=256)(parse_selector_text)  # Equal objects compare faster if they are the same.


@frozen
class ElasticQuota:
    namespace: str
    name: str
    min: FrozenMap[int] = NONE
    max: FrozenMap[int] = NONE
    weight: Fraction = Fraction(1)
    min_runtime_seconds: float = 0.0
    created: float = 0.0
    problem: str = ""
    parent: str = ""  # A namespace.
    selector: Selector | None = None  # Of the nodes that it governs.
    # For whoever writes its status. A change in these concerns no decision.
    uid: str = field(default="", eq=False)
    used: FrozenMap[int] = field(default=NONE, eq=False)
    unknown_annotations: tuple[str, ...] = ()  # Under `berth/`, so most likely misspelt.
    hides_guarantee: bool = False  # Its problem is with a value that protects running pods.


def parse_elastic_quota(raw: Json) -> ElasticQuota:
    metadata, spec, problems = raw["metadata"], raw.get("spec") or {}, list[str]()
    annotations = metadata.get("annotations") or {}
    least = FrozenMap(_amounts(spec.get("min"), "spec.min", problems))
    min_runtime = _min_runtime(annotations.get(MIN_RUNTIME, "0s"), problems)
    selector = _selector(annotations.get(NODE_SELECTOR, ""), problems)
    hides_guarantee = bool(problems)
    most = FrozenMap(_amounts(spec.get("max"), "spec.max", problems))
    for name in least:
        if least[name] > most.get(name, least[name]):
            low, high = format_amount(name, least[name]), format_amount(name, most[name])
            problems.append(f"its min of {name}, {low}, is above its max, {high}")
    weight = _weight(annotations.get(WEIGHT, "1"), problems)
    return ElasticQuota(
        metadata["namespace"],
        metadata["name"],
        least,
        most,
        weight,
        min_runtime,
        parse_time(metadata.get("creationTimestamp")) or 0.0,
        "; ".join(problems[:3]),
        annotations.get(PARENT, "").strip(),
        selector,
        metadata["uid"],
        FrozenMap(_amounts((raw.get("status") or {}).get("used"), "status.used", [])),
        tuple(key for key in sorted(annotations) if key.startswith("berth/") and key not in ANNOTATIONS),
        hides_guarantee,
    )


def _amounts(raw: Json | None, where: str, problems: list[str]) -> Iterator[tuple[str, int]]:
    for name, text in (raw or {}).items():
        try:
            millis = parse_millis(str(text))
        except ValueError:
            millis = -1
        if millis < 0:
            problems.append(f"{where}[{name}] is {str(text)[:64]!r}, but must be a quantity of 0 or more")
        else:
            yield name, amount(name, millis)


def _weight(text: str, problems: list[str]) -> Fraction:
    if re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9})?", text) and Fraction(text):
        return Fraction(text)
    problems.append(f"annotation {WEIGHT} is {text[:64]!r}, but must be a number above 0")
    return Fraction(1)


def _min_runtime(text: str, problems: list[str]) -> float:
    try:
        if (seconds := parse_duration(text)) >= 0:
            return seconds
    except ValueError:
        pass
    problems.append(f"annotation {MIN_RUNTIME} is {text[:64]!r}, but must be a duration such as 90s or 1h30m")
    return 0.0


def _selector(text: str, problems: list[str]) -> Selector | None:
    try:
        return _shared_selector(text) if text.strip() else None
    except ValueError:
        problems.append(f"annotation {NODE_SELECTOR} is {text[:64]!r}, but must be a label selector such as gpu=h100")
        return Selector(frozenset({Requirement(text[:64], "Exists")}))  # It matches nothing, and prints as written.
