"""How to decide: a configuration, users' rules and a node pool, and the engine that they describe."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from attrs import evolve, field, frozen

from predicates.evaluation.pipeline import Pipeline
from predicates.evaluation.supervision import UNSUPERVISED
from predicates.model.pods import Pod
from predicates.model.selectors import Selector
from predicates.rule import implements
from scheduler.config.arguments import ARGUMENTS
from scheduler.config.loading import Config, load_config
from scheduler.config.rule_timer import RuleTimer
from scheduler.config.user_rules import load_rules
from scheduler.core.engine import Engine
from scheduler.core.extenders.feature import CalledExtenders
from scheduler.core.features import FEATURES
from scheduler.core.holds.feature import Holds
from scheduler.core.holds.following import Following
from scheduler.core.profiles import MakePipeline, RuleTypes
from scheduler.core.settings import ProfileSettings
from scheduler.core.work import Clock

log = logging.getLogger(__name__)

# How long one call of a user's rule may take. In a service, every other pod and the Lease wait for it.
SERVICE_RULE_SECONDS = 0.5
OFFLINE_RULE_SECONDS = 30.0

HOLD_AFTER_SECONDS = 900.0  # Longer than an autoscaler usually takes to bring a node.


@frozen
class Policy:
    config: Config
    profiles: tuple[ProfileSettings, ...]
    user_rules: RuleTypes
    pool: Selector | None
    unread_kinds: frozenset[str] = field(default=frozenset(), kw_only=True)  # Those that the leader does not read.
    equivalence_cache: bool
    rule_seconds: float
    calls_extenders: bool = False  # Only for an engine whose questions a leading replica answers.
    hold_after_seconds: float = 0.0  # The daemon's. With 0 it holds no nodes.

    def configured_plugins(self, profile: ProfileSettings) -> list[str]:
        """The built-in plugins that have arguments."""
        return [name for name in profile.args if name in ARGUMENTS]

    def engine(
        self,
        *,
        serves: Callable[[Pod], bool] | None = None,
        seed: int | None = None,
        clock: Clock | None = None,
        pipeline: MakePipeline = Pipeline,
    ) -> Engine:
        """Build the engine. One that is given `serves` is not the daemon's, so it only heeds the leader's holds."""
        features = list(FEATURES)
        if serves:
            features.append(partial(Following, leader_holds=self.hold_after_seconds > 0))
        elif self.hold_after_seconds:
            features.append(partial(Holds, self.hold_after_seconds))
        if self.config.extenders:
            features.append(partial(CalledExtenders, self.config.extenders, calls=self.calls_extenders))
        return Engine(
            self.profiles,
            user_rules=self.user_rules,
            supervisor=RuleTimer(self.rule_seconds) if self.user_rules else UNSUPERVISED,
            pool=self.pool,
            unread_kinds=self.unread_kinds,
            equivalence_cache=self.equivalence_cache,
            backoff_seconds=(self.config.initial_backoff, self.config.max_backoff),
            serves=serves,
            features=features,
            seed=seed,
            clock=clock,
            pipeline=pipeline,
        )


def read_policy(
    path: Path | None,
    names: list[str] | None,
    rule_folders: Sequence[Path],
    pool: Selector | None,
    *,
    cache: bool,
    rule_seconds: float = OFFLINE_RULE_SECONDS,
) -> Policy:
    rules = load_rules(rule_folders)
    abilities = {
        name: (implements(rule, "filter", "narrow", "reserve"), implements(rule, "score"))
        for name, rule in rules.items()
    }
    config = load_config(path, abilities) if path else Config()
    for notice in config.notices:
        log.info("%s", notice)
    profiles = named(config.profiles or (ProfileSettings(),), names)
    return Policy(config, profiles, rules, pool, cache, rule_seconds)


def warn_of_unused(policy: Policy) -> None:
    for name in policy.user_rules:
        if not any(name in profile.filters or name in profile.weights for profile in policy.profiles):
            log.warning("Rule %s is loaded but off: enable it under plugins.multiPoint in a --config profile", name)
    for extender in () if policy.calls_extenders else policy.config.extenders:
        pods = f"pods that need {' or '.join(sorted(extender.managed))}" if extender.managed else "pods"
        log.warning(
            "Extender %s is left out, since only a scheduling `berth run` calls one. "
            "It may refuse %s, or place them elsewhere",
            extender.url,
            pods,
        )


def named(profiles: Sequence[ProfileSettings], names: Sequence[str] | None) -> tuple[ProfileSettings, ...]:
    """A name from a flag gets the profile of that name, or else the first."""
    if not names:
        return tuple(profiles)
    by_name = {profile.name: profile for profile in profiles}
    return tuple(by_name.get(name) or evolve(profiles[0], name=name) for name in dict.fromkeys(names))
