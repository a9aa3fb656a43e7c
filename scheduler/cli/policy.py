"""The flags that say how to decide, which every deciding command takes."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from scheduler.cli import flags
from scheduler.config.policy import Policy, read_policy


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


def load_policy(args: Namespace, *, calls_extenders: bool = False) -> Policy:
    return read_policy(
        args.config,
        args.scheduler_name,
        args.plugins_dir,
        args.node_selector,
        cache=args.equivalence_cache,
        calls_extenders=calls_extenders,
    )
