"""What to scale next. There is no I/O and no clock here.

For one workload, a cluster is one of three things:

    in reach   its figures are known, and it may be scaled
    unknown    its last count stays charged to the total, and it is left alone
    lost       it is failed over or lacks the workload, so the others run its share

Two plans are kept. One is over every cluster, and the other makes up for those that are not in reach. So the replicas
that a failover added are known, and they are the ones to go when the cluster returns.
"""

from collections.abc import Callable, Collection, Mapping

from attrs import evolve, field, frozen

from predicates.planner import ANY_TARGET, Preference, plan
from scheduler.fleet.federation.memory import Cause, Ceiling, Outage, Share, WorkloadMemory
from scheduler.fleet.preference import ReplicaPreference
from scheduler.fleet.proposal import Proposal, propose_by_trial

_MAX_RETRY_SECONDS = 1800.0


@frozen
class Options:
    """Times are in seconds."""

    method: str = "even"
    overflow: bool = False
    failover_after: float | None = None
    recover_after: float = 60.0
    unschedulable_after: float = 60.0


@frozen
class Reading:
    """A workload in a cluster that is in reach. Terminating pods are in none of the counts."""

    replicas: int
    bound: int
    # The pods and the workload's status each lag at times, so the Ready count is known only to lie in between.
    ready_at_least: int
    ready_at_most: int
    limit: int | None = None  # The most that can run, if pods stay unschedulable or cannot be created.
    template: int = 0
    rolling: bool = False  # Pods of an older template are left.
    mixed: bool = False  # Several revisions have replicas, so there is no telling which pods a smaller size would lose.
    leaving: bool = False  # Terminating pods hold room that is about to be free.
    lagging: bool = False  # Its controller has not yet seen its latest spec.
    refusing: bool = False  # The last write to it failed.


@frozen
class Decision:
    memory: WorkloadMemory
    wanted: dict[str, int]  # Where each cluster in reach is heading, overflow included.
    scales: dict[str, int]  # What may be written now.
    full: Collection[str] = ()  # The clusters that would get more if they had room.
    unplaced: int = 0
    retry_at: list[float] = field(factory=list)


def follow_outage(
    outage: Outage | None, options: Options, now: float, *, in_step: bool, since: float, answers: bool
) -> Outage | None:
    """A cluster has been in step, or out of step, `since` then. One that answers is slow, and is not failed over."""
    if in_step:
        return outage if outage and now - since < min(options.recover_after, since - outage.since) else None
    outage = outage or Outage(since)
    is_due = options.failover_after is not None and now - outage.since >= options.failover_after
    return evolve(outage, failed_over=True) if is_due and not answers else outage


def decide(
    preference: ReplicaPreference,
    before: WorkloadMemory | None,
    readings: Mapping[str, Reading | None],
    lost: Collection[str],
    simulate: Callable[[str, int], int],
    options: Options,
    now: float,
) -> Decision:
    """`readings` has None for a cluster that is unknown or lost. `simulate` says how many of so many replicas fit."""
    reached = {name: reading for name, reading in readings.items() if reading}
    # Later plans start from earlier ones and not from what runs, which is how a change by hand is undone.
    shares = {name: Share(each.replicas, each.replicas) if each else Share(0, 0) for name, each in readings.items()}
    shares |= {name: share for name, share in (before.shares if before else {}).items() if name in readings}
    ceilings = {name: _ceiling(shares[name].ceiling, reading, options, now) for name, reading in reached.items()}
    unknown = [name for name in readings if name not in reached and name not in lost]
    charged = {name: min(seen, shares[name].target) for name in unknown if (seen := shares[name].seen) is not None}

    def fitting(name: str, count: int) -> int:
        if (reading := reached.get(name)) is None:
            return min(count, charged.get(name, count))
        if reading.rolling or reading.leaving:  # A trial would mislead, so what it has been given stands.
            given = shares[name].target
            if count <= given:
                return count if reading.limit is None else min(count, reading.limit)
        else:
            given = 0
        if reading.limit is not None:
            count = min(count, reading.limit)
        if (ceiling := ceilings[name]) and now < ceiling.retry_at:
            count = min(count, max(ceiling.limit, reading.bound))
        return count if count <= max(reading.bound, given) else max(simulate(name, count), given)

    def propose(total: int, current: Mapping[str, int]) -> Proposal:
        rebalance = preference.rebalance and not any(reading.rolling for reading in reached.values())
        return propose_by_trial(evolve(preference, total=total, rebalance=rebalance), current, fitting, options.method)

    whole = final = propose(preference.total, {name: share.planned for name, share in shares.items()})
    planned = whole.plan.replicas
    # A cluster that has never been seen is taken to run its share.
    elsewhere = sum(charged.get(name, planned[name]) for name in unknown)
    if len(reached) < len(readings):
        final = propose(max(preference.total - elsewhere, 0), {name: shares[name].target for name in reached})
    targets, overflow = final.plan.replicas, final.plan.overflow if options.overflow else {}
    wanted = {name: targets[name] + overflow.get(name, 0) for name in reached}

    after = {name: evolve(share, planned=planned[name]) for name, share in shares.items()}
    after |= {name: Share(planned[name], targets[name], reached[name].replicas, ceilings[name]) for name in reached}
    settled = all(reading.replicas == wanted[name] for name, reading in reached.items())
    full = tuple(name for name in reached if name in whole.capacity or name in final.capacity)
    moved = any(share.target != shares[name].target for name, share in after.items())
    was_full = before.full if before and not moved else full
    memory = WorkloadMemory(preference, after, tuple(sorted(lost)), tuple(unknown), settled=settled, full=was_full)
    cause, unplaced = _cause(before, memory), max(preference.total - elsewhere - sum(targets.values()), 0)
    scales = _next_scales(reached, wanted, preference.total)
    if unplaced and cause is not Cause.DRIFT:
        scales = _without_losses(scales, reached, wanted, full, unplaced)
    return Decision(
        evolve(memory, cause=cause),
        wanted,
        scales,
        full,
        unplaced,
        [ceiling.retry_at for ceiling in ceilings.values() if ceiling and now < ceiling.retry_at],
    )


def _ceiling(old: Ceiling | None, reading: Reading, options: Options, now: float) -> Ceiling | None:
    """With overflow the pods that show a limit stay, so there is nothing to remember."""
    if options.overflow:
        return None
    if old and old.template != reading.template:
        old = None
    if reading.limit is None:
        return None if old and old.limit < reading.replicas <= reading.bound else old
    if old and now < old.retry_at:
        return evolve(old, limit=reading.limit)
    delay = min(2 * (old.delay if old else max(options.unschedulable_after, 1)), _MAX_RETRY_SECONDS)
    return Ceiling(reading.limit, now + delay, delay, reading.template)


def _next_scales(reached: Mapping[str, Reading], wanted: Mapping[str, int], total: int) -> dict[str, int]:
    """Grow first. Then remove replicas that are not Ready, and Ready ones only as far as the total is exceeded."""
    grown = {name: count for name, count in wanted.items() if count > reached[name].replicas}
    if not all(reached[name].refusing for name in grown):
        return grown
    over = {name: each for name, each in reached.items() if each.replicas > wanted[name]}
    over = {name: each for name, each in over.items() if not (each.lagging or (each.mixed and wanted[name]))}
    spare = sum(reading.ready_at_least for reading in reached.values()) - total
    if spare < 0:
        kept = {name: max(wanted[name], reading.ready_at_most) for name, reading in over.items()}
    else:
        excess = {name: max(reading.ready_at_least - wanted[name], 0) for name, reading in over.items()}
        if staying := max(sum(excess.values()) - spare, 0):  # The largest excess is cut first.
            level = {ANY_TARGET: Preference(weight=1)}
            excess = plan(staying, level, excess, current=excess, method="even").replicas
        kept = {name: wanted[name] + (excess[name] if staying else 0) for name in over}
    kept = {name: count for name, count in kept.items() if not (over[name].mixed and count)}
    return grown | {name: count for name, count in kept.items() if count < reached[name].replicas}


def _without_losses(
    scales: Mapping[str, int],
    reached: Mapping[str, Reading],
    wanted: Mapping[str, int],
    full: Collection[str],
    unplaced: int,
) -> dict[str, int]:
    """Leave replicas that have room where they are, for as long as the plan has no other place for them.

    Otherwise a preference that places too few would lose a replica for good each time that a pod restarts.
    """
    counts = {name: scales.get(name, reading.replicas) for name, reading in reached.items()}
    unplaced -= sum(max(count - wanted[name], 0) for name, count in counts.items())
    for name, reading in reached.items():
        if name not in full:
            fitting = reading.replicas if reading.limit is None else reading.limit
            staying = max(min(fitting - counts[name], unplaced), 0)
            counts[name], unplaced = counts[name] + staying, unplaced - staying
    return {name: count for name, count in counts.items() if count != reached[name].replicas}


def _cause(before: WorkloadMemory | None, after: WorkloadMemory) -> Cause:
    if before is None or before.preference != after.preference or before.shares.keys() != after.shares.keys():
        return Cause.PREFERENCE
    if before.lost != after.lost:
        return Cause.RECOVERY if set(after.lost) < set(before.lost) else Cause.FAILOVER
    if any(share.target != before.shares[name].target for name, share in after.shares.items()):
        if set(after.unknown) - set(before.unknown):
            return Cause.OUTAGE
        return Cause.RECOVERY if set(after.unknown) < set(before.unknown) else Cause.CAPACITY
    if before.settled and not after.settled:
        by_hand = any(share.seen != before.shares[name].seen for name, share in after.shares.items())
        return Cause.DRIFT if by_hand else Cause.CAPACITY
    return before.cause
