"""What to scale next. There is no I/O and no clock here.

For one workload, a cluster is one of three things:

    in reach   its figures are known, and it may be scaled
    unknown    its last count stays charged to the total, and it is left alone
    lost       it is failed over or lacks the workload, so the others run its share

Two plans are kept. One is over every cluster, and the other makes up for those that are not in reach. So the replicas
that a failover added are known, and they are the ones to go when the cluster returns. On top of the second come the
extra replicas of `readiness.py`, and those that wait for room as pending pods.
"""

from collections.abc import Callable, Collection, Mapping

from attrs import evolve, frozen

from scheduler.fleet.federation.inputs import Options, Reading
from scheduler.fleet.federation.memory import Cause, Ceiling, Outage, Share, WorkloadMemory
from scheduler.fleet.federation.readiness import (
    MakeUp,
    follow_most_bound,
    follow_unready,
    is_mostly_ready,
    make_up,
    moments_of,
)
from scheduler.fleet.federation.steps import next_scales, without_losses
from scheduler.fleet.preference import ReplicaPreference
from scheduler.fleet.proposal import Proposal, deal_unplaced, propose_by_trial

_MAX_RETRY_SECONDS = 1800.0

Simulate = Callable[[str, int], int]  # How many of so many replicas fit in a cluster.


@frozen
class Decision:
    memory: WorkloadMemory
    proposal: Proposal  # For the clusters in reach.
    total: int  # The preference's, and what the autoscalers of lost clusters had added.
    wanted: dict[str, int]  # Where each cluster in reach is heading.
    scales: dict[str, int]  # What may be written now.
    full: Collection[str]  # The clusters that would get more if they had room.
    unplaced: int
    waiting: int  # Those of the unplaced that are asked for all the same, and so will be pending.
    unready: Collection[str]  # The clusters whose replicas have been unready for long enough to report.
    made_up: MakeUp
    retry_at: list[float]

    @property
    def state(self) -> str:
        # It stays so until a recovery has lasted, or pods that are Ready now and then would keep an alert from firing.
        if self.unready or any(self.memory.shares[name].counted is not None for name in self.wanted):
            return "unready"
        if not self.memory.settled or any(self.memory.shares[name].unready for name in self.wanted):
            return "scaling"
        return "short" if self.unplaced else "settled"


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
    simulate: Simulate,
    options: Options,
    now: float,
) -> Decision:
    """Plan one workload, and choose the next writes. `readings` has None for a cluster that is unknown or lost."""
    reached = {name: reading for name, reading in readings.items() if reading}
    unknown = [name for name in readings if name not in reached and name not in lost]
    shares = _shares_so_far(before, readings, options, now)
    limits = _within_autoscalers(preference, reached)
    charged = {name: min(seen, shares[name].target) for name in unknown if (seen := shares[name].seen) is not None}

    def fitting(name: str, count: int) -> int:
        if name not in reached:
            return min(count, charged.get(name, count))
        return _fitting(count, shares[name], reached[name], lambda count: simulate(name, count), options, now)

    rebalance = preference.rebalance and not any(reading.rolling for reading in reached.values())
    goal = evolve(limits, rebalance=rebalance)
    current = {name: share.planned for name, share in shares.items()}
    whole = final = propose_by_trial(goal, current, fitting, options.method)
    planned = whole.plan.replicas
    total = preference.total and preference.total + sum(shares[name].above for name in lost)
    if len(reached) < len(readings):
        # A cluster that has never been seen is taken to run its share.
        elsewhere = sum(_at_most(charged.get(name, planned[name]), shares[name].counted) for name in unknown)
        goal = evolve(goal, total=max(total - elsewhere, 0))
        final = propose_by_trial(goal, {name: shares[name].target for name in reached}, fitting, options.method)
    targets, waiting = final.plan.replicas, deal_unplaced(goal, final, options.method)
    after = {
        name: evolve(share, planned=planned[name], target=targets.get(name, share.target))
        for name, share in shares.items()
    }
    moved = any(share.target != shares[name].target for name, share in after.items())
    lacked_room = {*final.capacity, *(before.full if before and not moved else ())}
    made_up = make_up(limits, after, reached, lacked_room, fitting, options.method)

    wanted = {}
    for name, reading in reached.items():
        share = evolve(after[name], extra=made_up.extra.get(name, 0))
        after[name] = evolve(share, unready=follow_unready(share, reading, options, now))
        overflow = final.plan.overflow.get(name, 0) if options.overflow else 0
        pending = max(waiting.get(name, 0) + made_up.waiting.get(name, 0), overflow)
        count = _at_most(share.target + share.extra + pending, limits.wish_for(name).maximum)
        wanted[name] = max(count, reading.least)

    settled = all(reading.replicas == wanted[name] for name, reading in reached.items())
    full = tuple(name for name in reached if name in whole.capacity or name in final.capacity or name in made_up.full)
    was_full = before.full if before and not moved else full
    memory = WorkloadMemory(preference, after, tuple(sorted(lost)), tuple(unknown), settled=settled, full=was_full)
    waits_for_more = any(count and wanted[name] > reached[name].replicas for name, count in made_up.waiting.items())
    memory = evolve(memory, cause=_cause(before, memory, waits_for_more=waits_for_more))
    unplaced = goal.total - sum(targets.values())
    scales = next_scales(reached, wanted, preference.total)
    if unplaced and memory.cause is not Cause.DRIFT:
        scales = without_losses(scales, reached, wanted, full, unplaced)
    return Decision(
        memory,
        final,
        total,
        wanted,
        scales,
        full,
        unplaced,
        sum(waiting.values()),
        [name for name in reached if _is_long_unready(after[name], reached[name], options, now)],
        made_up,
        [moment for name in reached for moment in _moments(after[name], reached[name], options) if moment > now],
    )


def _shares_so_far(
    before: WorkloadMemory | None, readings: Mapping[str, Reading | None], options: Options, now: float
) -> dict[str, Share]:
    """Add what the readings show to the last plan. Starting from that, and not from what runs, undoes drift."""
    shares = {}
    for name, reading in readings.items():
        replicas = reading.replicas if reading else 0
        share = (before.shares.get(name) if before else None) or Share(replicas, replicas)
        if reading:
            ceiling = _ceiling(share.ceiling, reading, options, now)
            share = evolve(share, most_bound=follow_most_bound(share, reading))
            unready = follow_unready(share, reading, options, now)
            share = evolve(share, seen=replicas, above=reading.above, ceiling=ceiling, unready=unready)
        shares[name] = share
    return shares


def _within_autoscalers(preference: ReplicaPreference, reached: Mapping[str, Reading]) -> ReplicaPreference:
    """Lower each cluster's limits to its autoscaler's `maxReplicas`."""
    capped = {name: preference.wish_for(name).capped_at(each.maximum) for name, each in reached.items() if each.maximum}
    return evolve(preference, clusters={**preference.clusters, **capped})


def _fitting(
    count: int, share: Share, reading: Reading, simulate: Callable[[int], int], options: Options, now: float
) -> int:
    """Say how many of so many replicas a cluster in reach can run, by what its pods have shown and then by a trial."""
    # Replicas that lose their nodes keep their place. With no failover to make up for them, a limit ends that.
    given = _at_most(share.most_bound, reading.limit if options.failover_after is None else None)
    if share.unready and share.unready.had_nodes and options.failover_after is not None:
        # It keeps its share though its nodes may be dead, so that the replicas come back to it.
        given = share.target + share.extra
        if count <= given or (share.counted is not None and not is_mostly_ready(share, reading)):
            return min(count, given)
    elif reading.rolling or reading.leaving:  # A trial would mislead, so what it has been given stands.
        given = max(given, _at_most(share.target + share.extra, reading.limit))
    if count <= given:
        return count
    count = _at_most(count, reading.limit)
    if share.ceiling and now < share.ceiling.retry_at:
        count = min(count, max(share.ceiling.limit, reading.bound))
    return max(count if count <= max(reading.bound, given) else simulate(count), given)


def _at_most(count: int, limit: int | None) -> int:
    return count if limit is None else min(count, limit)


def _is_long_unready(share: Share, reading: Reading, options: Options, now: float) -> bool:
    if share.unready is None or reading.ready_at_most >= share.target + share.extra + reading.above:
        return False
    return share.counted is not None or now >= share.unready.since + options.unschedulable_after


def _moments(share: Share, reading: Reading, options: Options) -> list[float]:
    """List the times at which to decide again, though nothing in the cluster has changed."""
    moments = moments_of(share.unready, options) if share.unready else []
    if share.ceiling:
        moments.append(share.ceiling.retry_at)
    if reading.limit_at is not None:
        moments.append(reading.limit_at)
    return moments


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


def _cause(before: WorkloadMemory | None, after: WorkloadMemory, *, waits_for_more: bool) -> Cause:
    """`waits_for_more` is whether a full cluster is to get pending pods for replicas that are unready elsewhere."""
    if before is None or before.preference != after.preference or before.shares.keys() != after.shares.keys():
        return Cause.PREFERENCE
    if before.lost != after.lost:
        return Cause.RECOVERY if set(after.lost) < set(before.lost) else Cause.FAILOVER
    if any(share.target != before.shares[name].target for name, share in after.shares.items()):
        if set(after.unknown) - set(before.unknown):
            return Cause.OUTAGE
        return Cause.RECOVERY if set(after.unknown) < set(before.unknown) else Cause.CAPACITY
    if added := sum(share.extra - before.shares[name].extra for name, share in after.shares.items()):
        return Cause.FAILOVER if added > 0 else Cause.RECOVERY
    if before.settled and not after.settled:
        by_hand = any(share.seen != before.shares[name].seen for name, share in after.shares.items())
        if by_hand or not waits_for_more:
            return Cause.DRIFT if by_hand else Cause.CAPACITY
    return Cause.FAILOVER if waits_for_more else before.cause
