"""What a scheduling profile asks for, by kube-scheduler's plugin names."""

from collections.abc import Mapping
from typing import Any

from attrs import field, frozen

UPSTREAM_FILTERS = (
    "NodeUnschedulable",
    "TaintToleration",
    "NodeAffinity",
    "NodePorts",
    "NodeResourcesFit",
    "VolumeRestrictions",
    "NodeVolumeLimits",
    "VolumeBinding",
    "VolumeZone",
    "PodTopologySpread",
    "InterPodAffinity",
)
OWN_FILTERS = ("HighAvailability", "StableScheduling", "PoolSplit")
DEFAULT_WEIGHTS: Mapping[str, int] = {
    "TaintToleration": 3,
    "NodeAffinity": 2,
    "NodeResourcesFit": 1,
    "PodTopologySpread": 2,
    "InterPodAffinity": 2,
    "NodeResourcesBalancedAllocation": 1,
    "ImageLocality": 1,
}


@frozen
class ProfileSettings:
    """One scheduler name and its rules. The defaults are kube-scheduler's, plus Berth's own filters."""

    name: str = "berth"
    filters: tuple[str, ...] = UPSTREAM_FILTERS + OWN_FILTERS  # In order: a node reports its first refusal.
    weights: Mapping[str, int] = DEFAULT_WEIGHTS  # The rules that score.
    preempts: bool = True
    # Checked `pluginConfig` arguments by plugin name, in upstream's JSON form. Absent keys take their defaults.
    args: Mapping[str, Mapping[str, Any]] = field(factory=dict)
