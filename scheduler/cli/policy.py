"""The flags that say how to decide, which every deciding command takes."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from attrs import evolve

from scheduler.cli import flags
from scheduler.config.policy import HOLD_AFTER_SECONDS, OFFLINE_RULE_SECONDS, Policy, read_policy, warn_of_unused


def add_policy_flags(parser: ArgumentParser, rule_seconds: float = OFFLINE_RULE_SECONDS) -> None:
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
    add(
        "--rule-timeout",
        type=_rule_timeout,
        default=rule_seconds,
        metavar="DURATION",
        help=f"how long one of your rules may run at a time (default: {rule_seconds:g}s)",
    )
    add("--node-selector", type=flags.selector, metavar="SELECTOR", help="place pods only on nodes with these labels")
    flags.add_boolean_flag(parser, "--equivalence-cache", "default: true", default=True)


def _rule_timeout(text: str) -> float:
    seconds = flags.duration(text)
    if not 0.001 <= seconds <= 86400:
        raise ArgumentTypeError(f"{text!r} is not between 1ms and 24h")
    return seconds


def load_policy(args: Namespace, *, calls_extenders: bool = False) -> Policy:
    """For a command that does not follow a leader. One that does gets its policy from `load_state`."""
    policy = evolve(_read(args), calls_extenders=calls_extenders)
    warn_of_unused(policy)
    return policy


def policy_of_flags(args: Namespace) -> Policy:
    """For a command that says what a leader would do. Until it finds one, it takes that to hold nodes as by default."""
    return evolve(_read(args), hold_after_seconds=HOLD_AFTER_SECONDS)


def _read(args: Namespace) -> Policy:
    given = args.config, args.scheduler_name, args.plugins_dir, args.node_selector
    return read_policy(*given, cache=args.equivalence_cache, rule_seconds=args.rule_timeout)
