"""The flags of leader election."""

from argparse import ArgumentParser, Namespace, _ArgumentGroup
from typing import TypeVar

from leaderelection import Timing
from scheduler.cli import flags
from scheduler.config.loading import Config
from scheduler.errors import InputError

T = TypeVar("T")

_DEFAULT_SCHEDULERS_LEASE = ("kube-system", "kube-scheduler")


def add_election_flags(parser: ArgumentParser, default_name: str) -> _ArgumentGroup:
    group = parser.add_argument_group("leader election")
    add = group.add_argument
    flags.add_boolean_flag(group, "--leader-elect", "default: true", default=None)
    for flag, text in (
        ("lease-duration", "how long standbys wait for a silent leader (default: 15s)"),
        ("renew-deadline", "how long a leader may write without renewing (default: 10s)"),
        ("retry-period", "how often the leader renews (default: 2s)"),
    ):
        add(f"--leader-elect-{flag}", type=flags.duration, metavar="DURATION", help=text)
    add("--leader-elect-resource-lock", choices=("leases",), help="the kind of lock")
    for part, text in (("name", default_name), ("namespace", "the pod's own, or the context's")):
        add(f"--leader-elect-resource-{part}", type=flags.object_name, metavar="NAME", help=f"default: {text}")
    return group


def _first(*values: T | None, default: T) -> T:
    return next((value for value in values if value is not None), default)


def election_timing(args: Namespace, config: Config) -> Timing | None:
    """None if there is to be no election."""
    if not _first(args.leader_elect, config.leader_elect, default=True):
        return None
    usual = Timing()
    try:
        return Timing(
            _first(args.leader_elect_lease_duration, config.lease_duration, default=usual.lease_duration),
            _first(args.leader_elect_renew_deadline, config.renew_deadline, default=usual.renew_deadline),
            _first(args.leader_elect_retry_period, config.retry_period, default=usual.retry_period),
        )
    except ValueError as error:
        raise InputError(f"leader election: {error}") from error


def check_lease(namespace: str, name: str) -> None:
    if (namespace, name) == _DEFAULT_SCHEDULERS_LEASE:
        raise InputError(
            "the Lease kube-system/kube-scheduler is the default scheduler's, and winning it would stop that one: "
            "choose another with --leader-elect-resource-name"
        )
