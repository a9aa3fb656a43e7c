"""Upper bounds on how many pods fit, from columns alone. They rule work out, and never place anything."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import islice

import numpy as np

from predicates.evaluation.pipeline import Verdict
from predicates.evaluation.results import Result
from predicates.model.pods import Pod
from predicates.rule import ANY_NUMBER, Refusals, Requested, RuleError, blaming
from predicates.rules.pod_affinity import InterPodAffinity
from predicates.rules.resources import NodeResourcesFit
from predicates.snapshot.arrays import Ints, Rows, row_count, row_list
from predicates.snapshot.changes import POD_CHANGED, Change
from predicates.snapshot.cluster import Snapshot
from predicates.snapshot.resources import Resources
from scheduler.core.work import MAY_SET_ASIDE, Work, in_one_go, noting_change

Judge = Callable[[Pod], Verdict]
_ROWS_PER_YIELD = 16
_MOST_PIECES = 4


def amounts(pod: Pod) -> dict[str, int]:
    """Return what the pod takes of a node: its requests, and one of the node's places for pods."""
    return {**pod.requests, "pods": 1}


class Sums:
    """What the pods that pass `test` request on each node. The test must keep its answers for unchanged rows."""

    def __init__(self, test: Callable[[Pod], bool], cluster: Snapshot) -> None:
        self.test, self._cluster = test, cluster
        self._amounts = Resources()
        self._counted_at = -1

    def refresh(self) -> Work[None]:
        """Bring the sums up to date. They are so when this ends, even if it was set aside."""
        _, changed = yield from noting_change(self._count_changed_rows())
        if changed:
            yield from in_one_go(self._count_changed_rows())

    def of(self, resource: str, rows: Rows) -> Ints:
        """Return how much of the resource those pods request on each of these nodes."""
        return self._amounts[resource][rows]

    def remaining(self, resource: str, rows: Rows) -> Ints:
        """Return what would still be requested with all of those pods gone."""
        return self._cluster.load.requested(resource, rows) - self._amounts[resource][rows]

    def _count_changed_rows(self) -> Work[None]:
        """Sum the requests again on the nodes whose pods have changed."""
        cluster = self._cluster
        version = cluster.versions.now
        self._amounts.make_room(len(cluster.nodes))
        stale = cluster.versions.rows_since(self._counted_at, POD_CHANGED, len(cluster.nodes))
        self._amounts.clear_rows(stale)
        for done, row in enumerate(row_list(stale), 1):
            shapes = Counter([pod.requests for pod in cluster.load.pods_on(row) if self.test(pod)])
            for requests, pods in shapes.items():
                self._amounts["pods"][row] += pods
                self._amounts.add(requests, row, pods)
            if done % _ROWS_PER_YIELD == 0:
                yield MAY_SET_ASIDE
        self._counted_at = version


class FreeRoom(dict[str, int]):
    """What one node has free, by resource. One that it does not list is unlimited, since devices may serve that."""

    def __init__(self, cluster: Snapshot, row: int, gone: Iterable[Pod] = ()) -> None:
        self._cluster, self._row = cluster, row
        for pod in gone:
            self.add(pod, -1)

    def __missing__(self, name: str) -> int:
        if not (allocatable := self._cluster.nodes[self._row].allocatable.get(name)):
            return self.setdefault(name, 2**62)
        return self.setdefault(
            name, allocatable - int(self._cluster.load.requested(name, slice(self._row, self._row + 1))[0])
        )

    def add(self, pod: Pod, count: int = 1) -> None:
        """Count the pod as on the node, or with -1 as gone from it."""
        for name, amount in amounts(pod).items():
            self[name] -= count * amount

    def lacking(self, pod: Pod) -> dict[str, int]:
        """Return how much more of each resource the node would need in order to take the pod."""
        return {name: amount - self[name] for name, amount in amounts(pod).items() if amount > max(self[name], 0)}

    def fitting(self, pod: Pod) -> int:
        """Return how many pods with the same requests the node could take."""
        return max(0, min(self[name] // amount for name, amount in amounts(pod).items() if amount))


def requests_fit_somewhere(pod: Pod, cluster: Snapshot) -> bool:
    """Return whether some node has what the pod requests free."""
    rows = cluster.nodes.rows
    fits = np.ones(len(cluster.nodes), bool)
    for name, amount in amounts(pod).items():
        # A rule may ignore a resource that no node has, and devices may serve it on any node.
        if amount and name not in cluster.devices.classes.served and cluster.nodes.allocatable(name, rows).any():
            fits &= cluster.free(name, rows) >= amount
    return bool(fits.any())


def nothing_requested(resource: str, rows: Rows) -> Ints:
    """Return zero for each node, as what remains requested once every pod has gone."""
    return np.zeros(row_count(rows), np.int64)


def room(
    verdict: Verdict, remaining: Requested | None = None, *, counts_devices: bool = True, any_labels: bool = False
) -> Ints:
    """Return, by row, at most how many pods like the verdict's each node could take. It is never below the truth.

    `remaining` is what would still be requested once some pods had gone. Do not count devices for pods that share a
    claim. With `any_labels` the bound holds for every pod of the same template.
    """
    cluster, pod = verdict.cluster, verdict.pod
    if verdict.rejection:
        return np.full(len(cluster.nodes), ANY_NUMBER if any_labels and verdict.rejection[0].sees_labels else 0)
    filters = [each for each in verdict.filters if not (any_labels and each.stage.sees_labels)]
    feasible = verdict.feasible()
    if remaining or any_labels or any(may_relent(each, pod) for each in filters):
        bound = np.full(len(cluster.nodes), ANY_NUMBER)
        for result in (each for each in filters if not may_relent(each, pod)):
            with blaming(result.stage.rule):  # A costly rule has left out the nodes that an earlier one refuses now.
                result.refresh_filter(cluster, bound == 0 if result.stage.works_ahead else None)
            for reason, mask in result.refusals.items():
                if not (remaining and result.stage.reads_pods and reason.preemption_may_help):
                    bound[mask] = 0
    else:
        bound = np.zeros(len(cluster.nodes), np.int64)
        bound[feasible] = ANY_NUMBER
    for result in filters:
        rows: Rows = cluster.nodes.rows
        if result.stage.reads & Change.DEVICES:
            if remaining or not counts_devices:  # Devices are counted only as they are now.
                continue
            rows = np.flatnonzero(bound)
        with blaming(rule := result.stage.rule):
            if (limit := rule.copies(result.want, cluster, rows, remaining or cluster.load.requested)) is not None:
                bound[rows] = np.minimum(bound[rows], limit)
    return bound


def room_by_requests(verdict: Verdict, remaining: Requested | None) -> Ints | None:
    """Return, by row, at most how many pods that request as much or more each node could take, whatever they are."""
    cluster = verdict.cluster
    for result in verdict.filters:
        if isinstance(rule := result.stage.rule, NodeResourcesFit):
            return rule.copies(
                verdict.pod.template.requests, cluster, cluster.nodes.rows, remaining or cluster.load.requested
            )
    return None


def _room_beside_nominees(verdict: Verdict, gone: Sums | None) -> Ints | int:
    """Return the room by requests once the nominees have arrived, but for those of a hold, which some pods may pass."""
    cluster = verdict.cluster
    held = cluster.nominees.held_against(verdict.pod, passes_hold=True)
    remaining = gone.remaining if gone else cluster.load.requested
    bound = room_by_requests(verdict, lambda name, rows: remaining(name, rows) + held[name][rows])
    return ANY_NUMBER if bound is None else bound


def refusals_without(verdict: Verdict, gone: Sums) -> Iterator[Refusals]:
    """Yield, filter by filter, the refusals that would surely stand with these pods gone. Call `feasible` first."""
    cluster = verdict.cluster
    for result in verdict.filters:
        refusals = result.stage.rule.filter_amounts(result.want, cluster, cluster.nodes.rows, gone.remaining)
        if refusals is not None:
            yield refusals
        elif not result.stage.reads_pods:
            yield result.refusals


def may_relent(result: Result, pod: Pod) -> bool:
    """Return whether placing another pod could make this filter accept a node that it refuses now."""
    if isinstance(result.stage.rule, InterPodAffinity):
        return bool(companion_keys(pod))
    return result.stage.reads_pods and result.stage.rule.arrivals_may_help


def companion_keys(pod: Pod) -> list[str]:
    """Return the topology keys of the pod's required affinities to other pods."""
    return [term.topology_key for term in pod.template.affinity_terms if term.attracts and term.weight is None]


def share_claims(pods: Iterable[Pod]) -> bool:
    """Return whether any two of the pods name the same device claim."""
    uses = [use for pod in pods for use in pod.device_claims]
    return len(set(uses)) < len(uses)


def most_that_fit(
    judge: Judge, pods: list[Pod], victims_of: Callable[[Pod], Work[Sums | None]] | None = None
) -> Work[int]:
    """Return at most how many of these pods could start, once those that `victims_of` sums for each had gone."""
    alike: dict[Hashable, list[Pod]] = defaultdict(list)
    for pod in pods:
        alike[pod.template, pod.claims, pod.scheduler_name, pod.priority, pod.may_preempt].append(pod)
    total = 0
    for some in alike.values():
        gone = (yield from victims_of(some[0])) if victims_of else None
        verdict = judge(some[0])
        yield from verdict.work_ahead(everywhere=gone is not None)
        bound = room(verdict, gone.remaining if gone else None, counts_devices=not share_claims(some), any_labels=True)
        nominees = verdict.cluster.nominees
        if nominees.by_node and not any(nominees.node_of(pod.uid) for pod in pods):
            bound = np.minimum(bound, _room_beside_nominees(verdict, gone))
        total += min(len(some), int(bound.sum()))
        yield None
    return total


def nodes_to_start_on(judge: Judge, pods: list[Pod]) -> int:
    """Return how many nodes would take the first of these pods now, or 0 if those could not take them all.

    Another pod waits for the answer, so it is also 0 if it would take a long search.
    """
    try:
        verdict = judge(pods[0])
        if next(islice(verdict.pieces(), _MOST_PIECES, None), None) is not None:
            return 0
        if not row_count(rows := verdict.feasible()):
            return 0
        return row_count(rows) if len(pods) == 1 or room(verdict, any_labels=True)[rows].sum() >= len(pods) else 0
    except RuleError:
        return 0
