"""The objects that a read-only command works on: from files, from a live cluster, or the first over the second."""

import logging
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable

from attrs import frozen

from predicates.model.pods import Pod, parse_pod
from scheduler.cli import flags
from scheduler.cli.manifests.admission import admit
from scheduler.cli.manifests.cautions import cautions
from scheduler.cli.manifests.collector import collector_paused
from scheduler.cli.manifests.objects import Object, group_of
from scheduler.cli.manifests.reader import read_objects
from scheduler.cli.output import listed
from scheduler.core.engine import Engine
from scheduler.errors import InputError
from scheduler.kube.resources import WATCHED

log = logging.getLogger(__name__)

_KEYS = {(resource.group, resource.kind): resource.key for resource in WATCHED}


@frozen
class State:
    objects: list[Object]
    from_files: list[Object]  # As written, before admission.
    namespace: str | None = None  # The context's, if a cluster was read.


def add_state_flags(parser: ArgumentParser, *, several_paths: bool = True) -> None:
    """Without `several_paths`, each -f takes one word, which leaves the next free to be an argument."""
    parser.add_argument(
        "-f",
        "--filename",
        action="extend",
        nargs="+" if several_paths else 1,
        default=[],
        metavar="PATH",
        help="a file, a folder, or - for standard input; repeatable (default: read the live cluster)",
    )
    parser.add_argument("--live", action="store_true", help="read the live cluster too, and lay the files over it")
    flags.add_cluster_flags(parser)


def load_state(args: Namespace) -> State:
    if args.filename.count("-") > 1:
        raise InputError("-f - is given twice, but standard input can be read only once")
    given = read_objects(args.filename) if args.filename else []
    if args.filename and not (args.live or args.kubeconfig or args.context or args.master):
        state = State(admit(given), given)
    else:
        import asyncio  # Imported late, like the client: files alone need neither, and they are slow to load.

        live, namespace = asyncio.run(_read_live(args))
        state = State(admit(given, live), given, namespace)
    for doubt, names in cautions(given, state.objects).items():
        log.warning("%s: %s", listed(names, 60), doubt)
    return state


async def _read_live(args: Namespace) -> tuple[list[Object], str]:
    from scheduler.cli.live import read_cluster
    from scheduler.kube.credentials import connect

    try:
        connection = await connect(args.kubeconfig, args.context, args.master)
    except InputError as error:
        if args.filename or args.kubeconfig or args.context or args.master:
            raise
        raise InputError(f"{error}; to work without a cluster, give -f FILE") from error
    return await read_cluster(connection), connection.namespace


@collector_paused()
def fill(engine: Engine, objects: Iterable[Object]) -> None:
    """Give the engine what the daemon's watches would."""
    engine.cluster.now = time.time()
    for obj in objects:
        if key := _KEYS.get((group_of(obj["apiVersion"]), obj["kind"])):
            engine.ledger.apply(key, obj)


def waiting_pods(engine: Engine, objects: Iterable[Object]) -> list[Pod]:
    """The pending pods of a filled engine, in the order given. Its queue lacks those that have scheduling gates."""
    entries, gated = engine.queue.entries, engine.ledger.gated
    pods = ((obj["metadata"]["uid"], obj) for obj in objects if obj["kind"] == "Pod")
    return [
        entries[uid].pod if uid in entries else parse_pod(obj) for uid, obj in pods if uid in entries or uid in gated
    ]


def check_namespace(engine: Engine, name: str | None) -> None:
    """A misspelt namespace has nothing wrong in it, and so would pass for a healthy one."""
    if name and engine.cluster.namespaces.get(name) is None:
        raise InputError(f"there is no namespace {name!r}")
