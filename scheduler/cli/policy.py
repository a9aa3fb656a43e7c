"""The flags that say how to decide, which every deciding command takes, and the engine that they describe."""

import logging
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from attrs import evolve, frozen

from predicates.model.selectors import Selector
from predicates.rule import implements
from scheduler.cli import flags
from scheduler.cli.config.loading import Config, load_config
from scheduler.cli.plugins import load_rules
from scheduler.core.engine import Engine
from scheduler.core.profiles import RuleTypes
from scheduler.core.settings import ProfileSettings

log = logging.getLogger(__name__)


def add_policy_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--config", type=Path, metavar="FILE", help="a KubeSchedulerConfiguration; flags win over it")
    add("--scheduler-name", type=flags.object_name, action="append", metavar="NAME", help="repeatable (default: berth)")
    add(
        "--plugins-dir",
        type=Path,
        action="append",
        default=[],
        metavar="FOLDER",
        help="Python files with your own rules",
    )
    add("--node-selector", type=flags.selector, metavar="SELECTOR", help="place pods only on nodes with these labels")
    add(
        "--equivalence-cache",
        type=flags.boolean,
        nargs="?",
        const=True,
        default=True,
        metavar="BOOL",
        help="default: true",
    )


@frozen
class Policy:
    config: Config
    profiles: tuple[ProfileSettings, ...]
    user_rules: RuleTypes
    pool: Selector | None
    equivalence_cache: bool

    def engine(self, *, every_pod: bool = False, seed: int | None = None) -> Engine:
        return Engine(
            self.profiles,
            user_rules=self.user_rules,
            pool=self.pool,
            equivalence_cache=self.equivalence_cache,
            backoff_seconds=(self.config.initial_backoff, self.config.max_backoff),
            every_pod=every_pod,
            seed=seed,
        )


def load_policy(args: Namespace) -> Policy:
    rules = load_rules(args.plugins_dir)
    abilities = {
        name: (implements(rule, "filter", "narrow", "reserve"), implements(rule, "score"))
        for name, rule in rules.items()
    }
    config = load_config(args.config, abilities) if args.config else Config()
    for notice in config.notices:
        log.info("%s", notice)
    profiles = _named(config.profiles or (ProfileSettings(),), args.scheduler_name)
    for name in rules:
        if not any(name in profile.filters or name in profile.weights for profile in profiles):
            log.warning("Rule %s is loaded but off: enable it under plugins.multiPoint in a --config profile", name)
    return Policy(config, profiles, rules, args.node_selector, args.equivalence_cache)


def _named(profiles: Sequence[ProfileSettings], names: list[str] | None) -> tuple[ProfileSettings, ...]:
    """A name from a flag gets the profile of that name, or else the first."""
    if not names:
        return tuple(profiles)
    by_name = {profile.name: profile for profile in profiles}
    return tuple(by_name.get(name) or evolve(profiles[0], name=name) for name in dict.fromkeys(names))
