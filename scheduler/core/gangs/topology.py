"""How close together a gang asks to be."""

from collections.abc import Mapping

from attrs import frozen

from predicates.groups.peers import is_label_key, wrong_annotation
from predicates.model.pods import Pod
from predicates.rule import Reason

REQUIRED = "berth/topology-required"
PREFERRED = "berth/topology-preferred"

_MOST_PREFERRED = 8


@frozen
class Topology:
    required: tuple[str, ...] = ()
    preferred: tuple[str, ...] = ()  # Widest first.

    def __bool__(self) -> bool:
        return bool(self.required or self.preferred)

    @property
    def levels(self) -> tuple[str, ...]:
        """Node labels, widest first. A domain is a path of their values, since a rack's name may repeat."""
        return (*(key for key in self.required if key not in self.preferred), *self.preferred)

    @property
    def depth(self) -> int:
        """How many of the levels all members must share."""
        return max((self.levels.index(key) + 1 for key in self.required), default=0)


NO_TOPOLOGY = Topology()


def stated_keys(pod: Pod, annotation: str) -> str | Reason | None:
    """The annotation's node labels, separated by bare commas."""
    if (text := pod.annotations.get(annotation)) is None:
        return None
    keys = dict.fromkeys(key.strip() for key in text.split(","))
    most, expected = 1, "the key of one node label"
    if annotation == PREFERRED:
        most, expected = _MOST_PREFERRED, f"the keys of up to {_MOST_PREFERRED} node labels, separated by commas"
    is_valid = len(keys) <= most and all(map(is_label_key, keys))
    return ",".join(keys) if is_valid else wrong_annotation(annotation, text, expected)


def topology_of(stated: Mapping[str, object], native_key: str) -> Topology:
    required, preferred = (str(stated.get(name, "")).split(",") for name in (REQUIRED, PREFERRED))
    return Topology(tuple(dict.fromkeys(filter(None, (native_key, *required)))), tuple(filter(None, preferred)))
