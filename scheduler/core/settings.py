"""What a scheduling profile asks for, by kube-scheduler's plugin names."""

from collections.abc import Mapping
from typing import Any

from attrs import field, frozen

from predicates.model.selectors import Selector
from predicates.registry import DEFAULT_WEIGHTS, OWN_FILTERS, UPSTREAM_FILTERS


@frozen
class ProfileSettings:
    """One scheduler name and its rules. The defaults are kube-scheduler's, plus Berth's own filters."""

    name: str = "berth"
    filters: tuple[str, ...] = UPSTREAM_FILTERS + OWN_FILTERS  # In order: a node reports its first refusal.
    weights: Mapping[str, int] = DEFAULT_WEIGHTS  # The rules that score.
    preempts: bool = True
    # Checked `pluginConfig` arguments by plugin name, in upstream's JSON form. Absent keys take their defaults.
    args: Mapping[str, Mapping[str, Any]] = field(factory=dict)
    pool: Selector | None = None  # Used if the engine has none. Several daemons' profiles may each have their own.
