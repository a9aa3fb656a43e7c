"""Replicas that stay unready in a cluster that is in reach, and the extra ones that other clusters run for them.

A share with too few Ready replicas has an `Unready`. After `--failover-after` it is *failing*: only its Ready replicas
count, and the rest are made up elsewhere. They also stay where they are, since only they can show a recovery.
"""

from collections.abc import Callable, Collection, Mapping

from attrs import evolve, field, frozen

from predicates.planner import Preference
from predicates.turns import UNLIMITED
from scheduler.fleet.federation.inputs import Options, Reading
from scheduler.fleet.federation.memory import Share, Unready
from scheduler.fleet.preference import ReplicaPreference
from scheduler.fleet.proposal import deal_unplaced, propose_by_trial


@frozen
class MakeUp:
    extra: Mapping[str, int] = field(factory=dict)
    waiting: Mapping[str, int] = field(factory=dict)  # Further ones, for which there is no room.
    short: tuple[str, ...] = ()  # The failing clusters that lack Ready replicas now.
    unplaced: int = 0  # How many of those the other clusters cannot take, because they are one of these:
    full: frozenset[str] = frozenset()
    capped: frozenset[str] = frozenset()
    weightless: frozenset[str] = frozenset()


def follow_unready(share: Share, reading: Reading, options: Options, now: float) -> Unready | None:
    """Return what to remember of the share's unready replicas. Those that wait for room are not expected to run."""
    old, ready = share.unready, reading.ready_at_most
    expected = share.target + share.extra + reading.above
    if old and old.counted is not None and options.failover_after is not None:
        if ready > old.counted:
            old = evolve(old, better_since=now if old.better_since is None else old.better_since)
            if now < _recovery_at(old, options):
                return old
        return None if ready >= expected else evolve(old, counted=ready, better_since=None)
    if ready >= expected:
        return None
    if old is None or ready >= old.expected:  # A workload that keeps growing is not one that fails.
        old = Unready(now, expected)
    had_nodes = old.had_nodes or reading.bound >= expected or reading.bound < share.target <= share.most_bound
    # Pods evicted from dead nodes leave unschedulable replacements, which need wait no longer than in a full cluster.
    is_stuck = had_nodes and reading.limit is not None and reading.limit < expected
    is_due = options.failover_after is not None and (is_stuck or now >= old.since + options.failover_after)
    return Unready(old.since, old.expected, had_nodes, counted=ready if is_due else None)


def follow_most_bound(share: Share, reading: Reading) -> int:
    """Return how many of the share's replicas have had nodes. A new template has yet to show that it fits."""
    return 0 if reading.rolling else min(max(share.most_bound, reading.bound), reading.replicas, share.target)


def moments_of(unready: Unready, options: Options) -> list[float]:
    """Return the times at which it may be judged otherwise, though no pod has changed."""
    moments = [unready.since + options.unschedulable_after]
    if options.failover_after is not None:
        moments.append(unready.since + options.failover_after)
    if unready.better_since is not None:
        moments.append(_recovery_at(unready, options))
    return moments


def is_mostly_ready(share: Share, reading: Reading) -> bool:
    return 2 * reading.ready_at_most > share.target


def make_up(
    preference: ReplicaPreference,
    shares: Mapping[str, Share],
    reached: Mapping[str, Reading],
    lacked_room: Collection[str],
    fitting: Callable[[str, int], int],
    method: str,
) -> MakeUp:
    """Deal the replicas that failing clusters lack over those that show that they can run the workload.

    Extra replicas that fail in their turn are tried in another cluster, but never add to the number that is lacking.
    The clusters in `lacked_room` had too little room for their own shares.
    """
    counted = {name: count for name in reached if (count := shares[name].counted) is not None}
    if not counted:
        return MakeUp()
    allowed = {name: _beyond(preference.wish_for(name), shares[name].target) for name in reached}
    takers = _takers({name: reached[name] for name, wish in allowed.items() if wish.weight and wish.maximum}, shares)
    # A negative figure is for a failing cluster in which some extra replicas are Ready.
    needs = {name: shares[name].target + reached[name].above for name in counted if name not in takers}
    lacking = [need - counted[name] for name, need in needs.items()]
    missing = sum(need - max(counted[name], min(reached[name].ready_at_most, need)) for name, need in needs.items())
    wishes = {}
    for name, wish in allowed.items():
        if name in takers and reached[name].ready_at_most:
            wishes[name] = wish
        elif name in takers:  # One replica tells dead nodes elsewhere from a workload that runs nowhere.
            wishes[name] = wish.capped_at(max(shares[name].extra, 1))
        elif name not in counted:
            wishes[name] = wish.capped_at(shares[name].extra)

    def fitting_extra(name: str, count: int) -> int:
        return count and max(fitting(name, shares[name].target + count) - shares[name].target, 0)

    # Replicas that are Ready again, but not yet for long enough, keep the extra ones that exist and call for no more.
    existing = sum(fitting_extra(name, min(shares[name].extra, wish.maximum or 0)) for name, wish in wishes.items())
    total = max(missing, min(sum(lacking), existing), 0)
    wanted = evolve(preference, total=total, clusters=wishes, rebalance=False)
    proposal = propose_by_trial(wanted, {name: shares[name].extra for name in wishes}, fitting_extra, method)
    extra, most = dict(proposal.plan.replicas), sum(count for count in lacking if count > 0)
    for name in counted:  # Without its failed extra replicas it would seem well, and be given them again.
        extra[name] = max(extra.get(name, 0), min(shares[name].extra, most, allowed[name].maximum or 0))
    bounded = {
        name: wish.capped_at(proposal.plan.replicas[name] + _most_pending(shares[name], reached[name]))
        for name, wish in wishes.items()
        if name in lacked_room
    }
    waiting = deal_unplaced(evolve(wanted, clusters=wishes | bounded), proposal, method)
    short = tuple(name for name, need in needs.items() if reached[name].ready_at_most < need)
    others = {name: wish for name, wish in allowed.items() if name not in short}
    full = frozenset(proposal.capacity)
    capped = frozenset(name for name, wish in others.items() if extra.get(name, 0) >= (wish.maximum or 0))
    weightless = frozenset(name for name, wish in others.items() if not wish.weight)
    # While some cluster may yet take them, as after its first replica, they are only on their way.
    is_blocked = bool(others) and others.keys() <= full | capped | weightless
    unplaced = max(missing - sum(proposal.plan.replicas.values()), 0) if is_blocked else 0
    return MakeUp(extra, waiting, short, unplaced, full, capped, weightless)


def _most_pending(share: Share, reading: Reading) -> int:
    """Return how many extra replicas may wait in a cluster that had no room for its own share.

    A few are enough to show a node autoscaler the need. If it has only just recovered, the others may be about to.
    """
    is_recovering = share.unready is not None and share.unready.better_since is not None
    return 0 if is_recovering else max(reading.ready_at_most, 1)


def _takers(candidates: Mapping[str, Reading], shares: Mapping[str, Share]) -> list[str]:
    """Choose the clusters whose own share is all Ready, or else those where most of it is.

    A rollout of a bad image leaves most replicas Ready in every cluster, so there that proves nothing.
    """
    well = [
        name
        for name, reading in candidates.items()
        if shares[name].counted is None and reading.ready_at_most >= shares[name].target
    ]
    return well or [
        name for name, each in candidates.items() if is_mostly_ready(shares[name], each) and not each.rolling
    ]


def _beyond(wish: Preference, target: int) -> Preference:
    """Return what the preference allows a cluster on top of its target."""
    return Preference(0, UNLIMITED if wish.maximum is None else max(wish.maximum - target, 0), wish.weight)


def _recovery_at(unready: Unready, options: Options) -> float:
    """Return when more Ready replicas count: after as long as they were missing, up to `--recover-after`."""
    better_since = unready.since if unready.better_since is None else unready.better_since
    return better_since + min(options.recover_after, better_since - unready.since)
