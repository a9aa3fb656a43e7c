"""The objects that a read-only command works on: from files, from a live cluster, or the first over the second."""

import logging
from argparse import ArgumentParser, Namespace

from attrs import field, frozen

from predicates.model import releases
from scheduler.cli import flags
from scheduler.cli.output import listed
from scheduler.core.engine import Engine
from scheduler.errors import InputError
from scheduler.manifests.admission import admit
from scheduler.manifests.objects import Key, Object, key_of
from scheduler.manifests.reader import Files, read_files
from scheduler.manifests.warnings import input_warnings

log = logging.getLogger(__name__)


@frozen
class State:
    objects: list[Object]
    from_files: list[Object]  # As written, before admission.
    namespace: str | None = None  # The context's, if a cluster was read.
    release: int = releases.DEFAULT  # For `Engine.follow`.
    replaced: dict[Key, Object] = field(factory=dict)  # What stood, live or in an earlier file, where a file's does.
    skipped: dict[str, bool] = field(factory=dict)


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
    parser.add_argument(
        "--kubernetes-version",
        type=flags.flag_type(releases.parse_release),
        metavar="1.NN",
        help=f"whose scores and totals to use (default: the live cluster's, or 1.{releases.DEFAULT})",
    )
    flags.add_cluster_flags(parser)


def load_state(args: Namespace, *, quotas: bool = False) -> State:
    """With `quotas`, a live cluster's ResourceQuotas are read too."""
    if args.filename.count("-") > 1:
        raise InputError("-f - is given twice, but standard input can be read only once")
    if (release := args.kubernetes_version) is not None and (doubt := releases.doubt_about(release)):
        log.warning("%s", doubt)
    files = read_files(args.filename) if args.filename else Files()
    given = files.objects
    if args.filename and not (args.live or args.kubeconfig or args.context or args.master):
        state = State(admit(given), given, None, release or releases.DEFAULT, files.replaced, files.skipped)
    else:
        import asyncio  # Imported late, like the client: files alone need neither, and they are slow to load.

        live, namespace, served = asyncio.run(_read_live(args, quotas))
        keys = set(map(key_of, given))
        replaced = files.replaced | {key: obj for obj in live if keys and (key := key_of(obj)) in keys}
        state = State(admit(given, live), given, namespace, release or served, replaced, files.skipped)
    for doubt, names in input_warnings(given, state.objects).items():
        log.warning("%s: %s", listed(names, 60), doubt)
    return state


async def _read_live(args: Namespace, quotas: bool) -> tuple[list[Object], str, int]:
    from scheduler.kube.credentials import connect
    from scheduler.kube.live import read_cluster
    from scheduler.kube.version import release_of

    try:
        connection = await connect(args.kubeconfig, args.context, args.master)
    except InputError as error:
        if args.filename or args.kubeconfig or args.context or args.master:
            raise
        raise InputError(f"{error}; to work without a cluster, give -f FILE") from error
    return await read_cluster(connection, quotas=quotas), connection.namespace, await release_of(connection)


def check_namespace(engine: Engine, name: str | None) -> None:
    """A misspelt namespace has nothing wrong in it, and so would pass for a healthy one."""
    if name and engine.cluster.namespaces.get(name) is None:
        raise InputError(f"there is no namespace {name!r}")
