"""Misspellings of the annotations that Berth reads on a pod."""

from difflib import get_close_matches

from predicates.groups.peers import ENFORCEMENT, POLICY, REPLICAS, TOPOLOGY_KEY
from predicates.groups.pools import SPLIT
from scheduler.core.gangs.needs import DISRUPTION, PREFERRED, REQUIRED, SIZE

_OF_PLACEMENT = (POLICY, TOPOLOGY_KEY, ENFORCEMENT, REPLICAS, SPLIT, SIZE, DISRUPTION, REQUIRED, PREFERRED)
_KNOWN = (*_OF_PLACEMENT, "berth/preemptible", "berth/expected-runtime")


def meant_by(key: str) -> str | None:
    """The annotation that this one is a slip for, if it is one."""
    return None if key in _KNOWN else next(iter(get_close_matches(key, _KNOWN, n=1, cutoff=0.85)), None)
