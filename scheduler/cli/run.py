"""`berth run`: the daemon."""

import asyncio
import logging
from argparse import ArgumentParser, Namespace
from typing import TypeVar

from leaderelection import Timing
from scheduler.cli import flags
from scheduler.cli.policy import add_policy_flags, load_policy
from scheduler.config.loading import Config
from scheduler.daemon.replica import Election, Settings, run_replica
from scheduler.errors import InputError
from scheduler.kube.credentials import connect
from scheduler.service.process import run_service, unless_stopped

log = logging.getLogger(__name__)

T = TypeVar("T")

_DEFAULT_SCHEDULERS_LEASE = ("kube-system", "kube-scheduler")


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_cluster_flags(parser)
    add_policy_flags(parser)
    flags.add_listen_flag(parser, "127.0.0.1:10251")
    parser.add_argument("--kube-api-qps", type=flags.rate, metavar="N", help="writes per second (default: 500)")
    parser.add_argument("--kube-api-burst", type=flags.positive, metavar="N", help="default: 1000")
    add = parser.add_argument_group("leader election").add_argument
    add("--leader-elect", type=flags.boolean, nargs="?", const=True, metavar="BOOL", help="default: true")
    for flag, text in (
        ("lease-duration", "how long standbys wait for a silent leader (default: 15s)"),
        ("renew-deadline", "how long a leader may write without renewing (default: 10s)"),
        ("retry-period", "how often the leader renews (default: 2s)"),
    ):
        add(f"--leader-elect-{flag}", type=flags.duration, metavar="DURATION", help=text)
    add("--leader-elect-resource-lock", choices=("leases",), help="the kind of lock")
    for part, text in (("name", "the first scheduler name"), ("namespace", "the pod's own, or the context's")):
        add(f"--leader-elect-resource-{part}", type=flags.object_name, metavar="NAME", help=f"default: {text}")
        add(
            f"--lock-object-{part}",
            type=flags.object_name,
            metavar="NAME",
            help=f"deprecated: --leader-elect-resource-{part}",
        )


def run(args: Namespace) -> None:
    policy = load_policy(args)
    config, engine = policy.config, policy.engine()
    timing = _timing(args, config) if _first(args.leader_elect, config.leader_elect, default=True) else None
    for part in ("name", "namespace"):
        if getattr(args, f"lock_object_{part}"):
            log.warning("--lock-object-%s is deprecated: use --leader-elect-resource-%s", part, part)
    name = args.leader_elect_resource_name or args.lock_object_name or config.resource_name or policy.profiles[0].name
    namespace = args.leader_elect_resource_namespace or args.lock_object_namespace or config.resource_namespace
    qps = args.kube_api_qps or config.qps or 500

    async def serve(stop: asyncio.Event) -> None:
        if timing and namespace:
            _check_lease(namespace, name)  # Before credentials are needed, where it can be.
        login = connect(args.kubeconfig or config.kubeconfig, args.context, args.master)
        if not (connection := await unless_stopped(stop, login)):
            return
        election = Election(namespace or connection.namespace, name, timing) if timing else None
        if election:
            _check_lease(election.namespace, name)
        burst = args.kube_api_burst or config.burst or 1000
        await run_replica(
            engine, connection, Settings(args.listen_address, qps if qps > 0 else None, burst, election), stop
        )

    run_service(serve)


def _first(*values: T | None, default: T) -> T:
    return next((value for value in values if value is not None), default)


def _timing(args: Namespace, config: Config) -> Timing:
    usual = Timing()
    try:
        return Timing(
            _first(args.leader_elect_lease_duration, config.lease_duration, default=usual.lease_duration),
            _first(args.leader_elect_renew_deadline, config.renew_deadline, default=usual.renew_deadline),
            _first(args.leader_elect_retry_period, config.retry_period, default=usual.retry_period),
        )
    except ValueError as error:
        raise InputError(f"leader election: {error}") from error


def _check_lease(namespace: str, name: str) -> None:
    if (namespace, name) == _DEFAULT_SCHEDULERS_LEASE:
        raise InputError(
            "the Lease kube-system/kube-scheduler is the default scheduler's, and winning it would stop that one: "
            "choose another with --leader-elect-resource-name"
        )
