"""The entry point: choose a command, and turn its failure into one line and an exit status."""

import argparse
import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType
from typing import NoReturn

from scheduler import __version__
from scheduler.cli.logs import configure_logging
from scheduler.documents.text import printable
from scheduler.errors import BerthError, InputError
from scheduler.manifests.collector import collector_paused

# Each is a module of this package with `add_arguments(parser)` and `run(args)`, imported only when chosen.
_COMMANDS = {
    "run": "schedule pods",
    "explain": "say why each node takes or refuses a pod",
    "simulate": "place pending pods and workloads, and write nothing",
    "audit": "find the workloads that would lose their majority with one node or zone",
    "queues": "show each team's guarantee, use and waiting work",
    "ui": "show the cluster as a read-only page",
    "rebalance": "plan the moves that would mend quorums and splits, or make room",
    "extender": "serve Berth's own rules to a kube-scheduler",
    "plan": "split replicas over clusters",
    "federate": "keep replicas spread over clusters",
    "demo": "watch Berth work on a local control plane",
}
_SERVICES = ("run", "extender", "federate")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")


def main(argv: Sequence[str] | None = None) -> int:
    try:
        status = _dispatch(list(sys.argv[1:] if argv is None else argv))
        print(end="", flush=True)  # So that a failure to write is met here, and not at exit.
    except BerthError as error:
        print(f"berth: {printable(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except MemoryError:
        print("berth: out of memory", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except OSError as error:  # Such as a full disk.
        if not isinstance(error, BrokenPipeError):  # That is only `berth explain | head`.
            print(f"berth: {printable(str(error))}", file=sys.stderr)
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or the flush at exit would fail again.
        return 1
    return status


def _dispatch(argv: list[str]) -> int:
    parser = _Parser(prog="berth", description="A secondary Kubernetes scheduler.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"berth {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", allow_abbrev=False
        )
        if argv[:1] == [name]:
            module = _import_command(name)
            module.add_arguments(command)
            command.add_argument("-v", "--v", type=int, default=0, metavar="LEVEL", help="2 or more logs each decision")
            command.add_argument("--logging-format", choices=("text", "json"), default="text")
            args = command.parse_intermixed_args(argv[1:])
            configure_logging(args.v, args.logging_format, timed=name in _SERVICES)
            return module.run(args) or 0
    if not argv or not argv[0].startswith("-") or argv[0] in ("-h", "--help", "--version"):
        parser.parse_args(argv)  # It prints what was asked for, or fails.
    raise InputError(f"the command must come first, before {argv[0]} (see `berth --help`)")


@collector_paused()
def _import_command(name: str) -> ModuleType:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy would start a thread for each core, and use none.
    module = import_module(f"scheduler.cli.{name}")
    gc.freeze()
    gc.unfreeze()  # The pair moves what was imported to the oldest generation, which spares it the next collection.
    return module
