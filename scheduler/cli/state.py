"""The objects that a read-only command works on: from files, from a live cluster, or the first over the second."""

import logging
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import TYPE_CHECKING

from attrs import evolve, frozen

from predicates.model import releases
from scheduler.cli import flags
from scheduler.cli.output import listed
from scheduler.cli.policy import policy_of_flags
from scheduler.config.policy import Policy, warn_of_unused
from scheduler.core.engine import Engine, every_pod
from scheduler.errors import InputError
from scheduler.manifests.admission import admit
from scheduler.manifests.objects import Object, key_of
from scheduler.manifests.reader import Files, read_files
from scheduler.manifests.warnings import input_warnings

if TYPE_CHECKING:
    from scheduler.kube.credentials import Connection
    from scheduler.kube.leaders import Leaders

log = logging.getLogger(__name__)


@frozen
class State:
    objects: list[Object]
    files: Files  # As written, before admission. Its `replaced` has the live objects that they replace too.
    namespace: str | None = None  # The context's, if a cluster was read.
    release: int = releases.DEFAULT  # For `Engine.follow`.
    policy: Policy | None = None  # The flags' over the leaders'. None for a command that has no such flags.
    leaders: "Leaders | None" = None  # None unless they were looked for.

    def engine(self, *, seed: int | None = None) -> Engine:
        """An empty engine that decides every pod as the daemon would."""
        engine = self.policy.engine(serves=every_pod, seed=seed) if self.policy else Engine(serves=every_pod)
        engine.follow(self.release)
        return engine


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
    parser.add_argument(
        "--leader",
        type=_lease,
        metavar="NAMESPACE/NAME",
        help="the Lease of the daemon whose configuration to use, or none (default: look for it in a live cluster)",
    )
    flags.add_cluster_flags(parser)


def _lease(text: str) -> tuple[str, str] | str:
    if text == "none":
        return text
    if text.count("/") != 1:
        raise ArgumentTypeError(f"{text!r} is not none or NAMESPACE/NAME, such as berth/berth")
    namespace, name = map(flags.object_name, text.split("/"))
    return namespace, name


def load_state(args: Namespace, *, quotas: bool = False, namespace: str | None = None) -> State:
    """With `quotas`, there is a warning if a live cluster's ResourceQuotas may not be read.

    `namespace` is for the objects in files that name none.
    """
    policy, leaders = policy_of_flags(args) if "config" in args else None, None
    if args.filename.count("-") > 1:
        raise InputError("-f - is given twice, but standard input can be read only once")
    if (release := args.kubernetes_version) is not None and (doubt := releases.doubt_about(release)):
        log.warning("%s", doubt)
    is_live = not args.filename or bool(args.live or args.kubeconfig or args.context or args.master)
    files, may_be_newer = Files(), is_live or (release or 0) > releases.NEWEST
    if args.filename:
        files = read_files(args.filename, namespace, allow_none=is_live and quotas, may_be_newer=may_be_newer)
    given = files.objects
    if not is_live:
        if isinstance(args.leader, tuple):
            raise InputError("--leader names a Lease in a live cluster, so give --live too")
        if policy:
            warn_of_unused(policy)
        state = State(admit(given), files, None, release or releases.DEFAULT)
    else:
        import asyncio  # Imported late, like the client: files alone need neither, and they are slow to load.

        with asyncio.Runner() as runner:
            live, connection, served = runner.run(_read_live(args, quotas))
            policy, leaders = runner.run(follow_leaders(args, connection, policy))
        keys = set(map(key_of, given))
        files.replaced |= {key: obj for obj in live if keys and (key := key_of(obj)) in keys}
        state = State(admit(given, live), files, connection.namespace, release or served)
    for each in files.newer.values():
        if each.refusal and state.release <= releases.NEWEST:
            raise each.refusal
    for doubt, names in input_warnings(files, state.objects).items():
        log.warning("%s: %s", listed(names, 60), doubt)
    return evolve(state, policy=policy, leaders=leaders)


async def follow_leaders(
    args: Namespace, connection: "Connection", policy: Policy | None
) -> tuple[Policy | None, "Leaders | None"]:
    """Lay `policy_of_flags` over the leaders' configuration. A command that watches calls this itself."""
    from scheduler.config.agreement import agree
    from scheduler.kube.client import Client
    from scheduler.kube.leaders import find_leaders, unread_kinds

    leaders = None
    if args.leader != "none":
        async with Client(connection) as client:
            leaders = await find_leaders(client, args.leader)
            if policy:
                policy = evolve(policy, unread_kinds=await unread_kinds(client, leaders))
    if policy:
        if leaders:
            policy = agree(policy, leaders, has_config=bool(args.config), names=args.scheduler_name)
        warn_of_unused(policy)
    return policy, leaders


async def log_in(args: Namespace) -> "Connection":
    from scheduler.kube.credentials import connect

    try:
        return await connect(args.kubeconfig, args.context, args.master)
    except InputError as error:
        if args.filename or args.kubeconfig or args.context or args.master:
            raise
        raise InputError(f"{error}; to work without a cluster, give -f FILE") from error


async def _read_live(args: Namespace, quotas: bool) -> tuple[list[Object], "Connection", int]:
    from scheduler.kube.live import read_cluster
    from scheduler.kube.version import release_of

    connection = await log_in(args)
    return await read_cluster(connection, quotas=quotas), connection, await release_of(connection)


def check_namespace(engine: Engine, name: str | None) -> None:
    """A misspelt namespace has nothing wrong in it, and so would pass for a healthy one."""
    if name and engine.cluster.namespaces.get(name) is None:
        raise InputError(f"there is no namespace {name!r}")
