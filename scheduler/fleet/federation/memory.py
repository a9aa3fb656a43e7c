"""What must survive a restart and a change of leader. These classes are the stored format: only add to them."""

from enum import StrEnum

from attrs import define, field, frozen

from scheduler.fleet.preference import ReplicaPreference


class Cause(StrEnum):
    """Why a workload is being scaled."""

    PREFERENCE = "preference"
    CAPACITY = "capacity"
    OUTAGE = "outage"
    FAILOVER = "failover"
    RECOVERY = "recovery"
    DRIFT = "drift"


@frozen
class Ceiling:
    """A cluster ran no more replicas than `limit`. The pods that showed it are removed, so it must be remembered."""

    limit: int
    retry_at: float
    delay: float
    template: int  # A checksum. Another template may fit where this one did not.


@frozen
class Unready:
    """Fewer replicas have been Ready than were expected, `since` then."""

    since: float
    expected: int
    had_nodes: bool = False  # All had a node at some time since, so it is not room that they lack.
    counted: int | None = None  # Once it is failing: the Ready replicas that count towards the total.
    better_since: float | None = None  # Since when more than those have been Ready.


@frozen
class Share:
    """One workload in one cluster."""

    planned: int  # Its share once every cluster is in reach.
    target: int  # Its share now, with what it runs in the stead of others.
    seen: int | None = None  # Its `spec.replicas`, or its autoscaler's `minReplicas`, when it was last in reach.
    ceiling: Ceiling | None = None
    above: int = 0  # What its autoscaler had added to that.
    extra: int = 0  # What it runs beyond its target, for replicas that stay unready elsewhere.
    unready: Unready | None = None
    most_bound: int = 0  # How many of its target have had nodes, which is remembered if an eviction takes them all.

    @property
    def counted(self) -> int | None:
        """The Ready replicas that count, if it is failing."""
        return self.unready.counted if self.unready else None


@frozen
class WorkloadMemory:
    preference: ReplicaPreference
    shares: dict[str, Share] = field(factory=dict)
    lost: tuple[str, ...] = ()  # The clusters that are failed over, or lack the workload.
    unknown: tuple[str, ...] = ()  # The other clusters that are out of reach.
    cause: Cause = Cause.PREFERENCE
    settled: bool = False
    full: tuple[str, ...] = ()  # The clusters that were short of room when the targets last changed.


@frozen
class Outage:
    """A cluster is out of reach, or has not been back for long enough."""

    since: float
    failed_over: bool = False


@frozen
class Source:
    path: str
    preference: ReplicaPreference


@define
class Memory:
    preferences: dict[str, Source] = field(factory=dict)  # The last good version of each.
    workloads: dict[str, WorkloadMemory] = field(factory=dict)
    outages: dict[str, Outage] = field(factory=dict)
