"""From a profile's settings to its pipeline of rules."""

from collections.abc import Mapping
from typing import Any

from attrs import frozen

from predicates.evaluation.equivalence import EquivalenceCache
from predicates.evaluation.guarded import guarded
from predicates.evaluation.pipeline import Pipeline
from predicates.evaluation.results import Stage
from predicates.groups.high_availability import HighAvailability
from predicates.groups.pool_split import PoolSplit
from predicates.groups.stable_scheduling import StableScheduling
from predicates.model.selectors import Selector
from predicates.model.sharing import NONE
from predicates.rule import Rule, RuleError
from predicates.rules.balanced import NodeResourcesBalancedAllocation
from predicates.rules.image_locality import ImageLocality
from predicates.rules.node_affinity import NodeAffinity
from predicates.rules.node_pool import NodePool
from predicates.rules.pod_affinity import InterPodAffinity
from predicates.rules.ports import NodePorts
from predicates.rules.resources import NodeResourcesFit
from predicates.rules.spread import PodTopologySpread
from predicates.rules.supported import SupportedFeatures
from predicates.rules.taints import TaintToleration
from predicates.rules.unschedulable import NodeUnschedulable
from predicates.rules.volume_binding import VolumeBinding
from predicates.rules.volume_limits import NodeVolumeLimits
from predicates.rules.volume_restrictions import VolumeRestrictions
from predicates.rules.volume_zone import VolumeZone
from scheduler.core.settings import ProfileSettings
from scheduler.errors import InputError

RuleTypes = Mapping[str, type[Rule[Any]]]

_RULES: tuple[type[Rule[Any]], ...] = (
    NodeUnschedulable,
    TaintToleration,
    NodeAffinity,
    NodePorts,
    NodeResourcesFit,
    VolumeRestrictions,
    NodeVolumeLimits,
    VolumeBinding,
    VolumeZone,
    PodTopologySpread,
    InterPodAffinity,
    NodeResourcesBalancedAllocation,
    ImageLocality,
    HighAvailability,
    StableScheduling,
    PoolSplit,
)
BUILT_IN: RuleTypes = {rule.name: rule for rule in _RULES}


@frozen
class Profile:
    name: str
    pipeline: Pipeline
    preempts: bool
    min_candidates: int
    min_candidates_percent: int
    volume_timeout_seconds: float


def build_profile(
    settings: ProfileSettings, cache: EquivalenceCache, user_rules: RuleTypes = NONE, pool: Selector | None = None
) -> Profile:
    stages = [Stage(SupportedFeatures(), filters=True, weight=0)]
    if pool is not None:
        stages.append(Stage(NodePool(pool), filters=True, weight=0))
    for name in dict.fromkeys([*settings.filters, *settings.weights]):
        kind = BUILT_IN.get(name) or guarded(user_rules[name])
        try:
            rule = kind(settings.args.get(name, NONE))
        except Exception as error:
            raise InputError(f"profile {settings.name}: {RuleError(kind, error)}") from error
        stages.append(Stage(rule, filters=name in settings.filters, weight=settings.weights.get(name, 0)))
    preemption = settings.args.get("DefaultPreemption", NONE)
    return Profile(
        settings.name,
        Pipeline(stages, cache),
        settings.preempts,
        preemption.get("minCandidateNodesAbsolute", 100),
        preemption.get("minCandidateNodesPercentage", 10),
        settings.args.get("VolumeBinding", NONE).get("bindTimeoutSeconds", 600),
    )
