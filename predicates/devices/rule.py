"""A pod's claims must be allocatable on the node, and those that are allocated must be usable from it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from attrs import evolve
from numpy.typing import NDArray

from predicates.devices.allocation import inventory_of, reserve_devices
from predicates.devices.allocator import Allocator, Candidates, fresh_search
from predicates.devices.demand import Demand, claims_of, demand_of, usable_from
from predicates.devices.rearranging import rearrange
from predicates.devices.search import Failed, Fault, Option, Outcome, members
from predicates.devices.what_ifs import supposed_uses
from predicates.model.device_claims import Allocation, DeviceRequest
from predicates.model.devices import Device, unqualified
from predicates.model.duration import parse_duration
from predicates.model.pods import Pod
from predicates.model.quantity import amount, format_amount
from predicates.model.releases import Since
from predicates.model.selectors import NOTHING
from predicates.model.sharing import NONE
from predicates.rule import ANY_NUMBER, FAILS_THE_POD, Reason, Refusals, Requested, Rule, Sees, Withdrawal
from predicates.rules.scaling import share_of_highest
from predicates.snapshot.arrays import Ints, Mask, Rows, any_of, row_count, row_list
from predicates.snapshot.changes import Change
from predicates.snapshot.cluster import Snapshot
from predicates.snapshot.devices import DeviceReservation, Use

_MAX_ALTERNATIVES = 8
_PIECE = 500  # Steps between two pauses.
_FEW_NODES = 256
_NO_CLAIMS: Outcome = ()


def binding_timeout(args: Mapping[str, Any]) -> float:
    return parse_duration(args.get("bindingTimeout") or "10m")


class DynamicResources(Rule[Demand]):
    reads = Change.NODE | Change.NODE_PODS | Change.DEVICES | Change.ALL_DEVICES
    sees = Sees.POD_IF_ANY
    arrivals_may_help = False
    IN_USE = Reason("cannot allocate all claims", preemption_may_help=True)
    TOO_FEW = Reason("cannot allocate all claims")
    UNAVAILABLE = Reason("resourceclaim not available on the node")
    TIMED_OUT = Reason("timed out trying to allocate devices")
    BROKEN_POOL = Reason("asks for all devices, but a resource pool is incomplete or invalid")
    LEFT_OVER = Reason("cannot schedule extended resource claim")

    def __init__(self, args: Mapping[str, Any] = NONE) -> None:
        super().__init__(args)
        self.binding_timeout = binding_timeout(args)

    def want(self, pod: Pod, cluster: Snapshot) -> Demand | Reason | None:
        return demand_of(pod, cluster, self.binding_timeout)

    def work_ahead(self, want: Demand, cluster: Snapshot, rows: Rows) -> Iterator[int]:
        if row_count(rows) < _FEW_NODES and _is_plain(want):
            return
        paused_at, listed = dict[Allocator, int](), row_list(rows)
        for place, allocator, _, _ in _outcomes(want, cluster, rows):
            if allocator and allocator.steps_spent - paused_at.setdefault(allocator, allocator.steps_spent) > _PIECE:
                paused_at[allocator] = allocator.steps_spent
                yield listed[place]

    def filter(self, want: Demand, cluster: Snapshot, rows: Rows) -> Refusals:
        size = row_count(rows)
        if want.left_over:
            return {self.LEFT_OVER: np.ones(size, bool)}
        unavailable = np.zeros(size, bool)
        for nodes in want.pins:
            unavailable |= ~cluster.nodes.matching_any(nodes, rows)
        refused: dict[Reason, list[int]] = {}
        for place, allocator, candidates, outcome in _outcomes(want, cluster, rows):
            if outcome is Failed.NO_ROOM and allocator and candidates:
                helps = not (want.pins and unavailable[place]) and allocator.fits_when_idle(candidates)
                lack = _left_out(candidates.left_out) if candidates.left_out else self.TOO_FEW
                refused.setdefault(self.IN_USE if helps else lack, []).append(place)
            elif isinstance(outcome, Fault):
                refused.setdefault(self.BROKEN_POOL if outcome.of_node else FAILS_THE_POD, []).append(place)
            elif not isinstance(outcome, tuple):
                refused.setdefault(self.TIMED_OUT, []).append(place)
        refusals: dict[Reason, Mask] = {self.UNAVAILABLE: unavailable} if want.pins else {}
        for reason, places in refused.items():
            refusals[reason] = np.zeros(size, bool)
            refusals[reason][places], unavailable[places] = True, False
        return refusals

    def copies(self, want: Demand, cluster: Snapshot, rows: Rows, requested: Requested) -> Ints:
        """By the devices that are free now, and for pods that each have claims of their own."""
        copies, use_of = np.full(row_count(rows), ANY_NUMBER), cluster.devices.uses.get
        known: dict[object, int] = {}
        for place, _, candidates, _ in _outcomes(want, cluster, rows):
            if candidates:
                if (key := (candidates.problem, *map(use_of, candidates.ids))) not in known:
                    known[key] = _copies(candidates, use_of)
                copies[place] = known[key]
        return copies

    def failure(self, want: Demand, cluster: Snapshot, pod: Pod, row: int) -> str:
        ((_, _, _, fault),), claims = _outcomes(want, cluster, slice(row, row + 1)), claims_of(pod, cluster)
        assert isinstance(fault, Fault)
        assert not isinstance(claims, Reason)
        names = [claim.key for claim in claims if not cluster.devices.reservation_of(claim)]
        names.append(f"{pod.namespace}/<extended-resources>")
        return fault.text if fault.claim is None else f"claim {names[fault.claim]}{fault.text}"

    def score(self, want: Demand, cluster: Snapshot, rows: Rows) -> Ints | None:
        """The earlier the alternatives that a node can give, the better."""
        has_choices = any("/" in each.name for spec in want.specs for options in spec.requests for each in options)
        if not has_choices or want.release < Since.ALTERNATIVES_SCORE:
            return None
        scores = np.zeros(row_count(rows), np.int64)
        for place, allocator, _, outcome in _outcomes(want, cluster, rows):
            if allocator and isinstance(outcome, tuple):
                chosen = {pick[:2] for pick in outcome if "/" in allocator.requests[pick.request][1][0].name}
                scores[place] = sum(_MAX_ALTERNATIVES - option for _, option in chosen)
        return scores

    def normalize(self, scores: Ints) -> Ints:
        return share_of_highest(scores)

    def reserve(self, want: Demand, cluster: Snapshot, pod: Pod, row: int) -> None:
        reserve_devices(want, cluster, pod, row)

    def unreserve(self, want: Demand, cluster: Snapshot, pod: Pod) -> None:
        cluster.reserve(pod.uid, DeviceReservation, ())

    def rearrange(self, want: Demand, cluster: Snapshot, pod: Pod, row: int, others: Iterable[Pod]) -> bool:
        if self.IN_USE not in self.filter(want, cluster, slice(row, row + 1)):
            return False
        return rearrange(want, cluster, pod, row, list(others))

    def withdrawal(self, want: Demand, cluster: Snapshot, pod: Pod, blamed: Refusals) -> Withdrawal | None:
        """A claim that keeps the pod off some node, and that no other pod uses."""
        devices, claims = cluster.devices, claims_of(pod, cluster)
        if want.left_over:
            claim = next(iter(devices.extended_by_owner[pod.uid].values()))
            return Withdrawal(
                pod, DeviceReservation(claim, Allocation((), None)), f"deletion of ResourceClaim {claim.name} is needed"
            )
        if self.UNAVAILABLE not in blamed or isinstance(claims, Reason):
            return None
        rows = np.flatnonzero(blamed[self.UNAVAILABLE])
        for claim in claims:
            if claim.allocation and devices.consumers(claim.uid) <= {pod.uid}:
                nodes = usable_from(claim.allocation, cluster.now, self.binding_timeout)
                if nodes is not None and any_of(~cluster.nodes.matching_any(nodes, rows)):
                    remark = f"deallocation of ResourceClaim {claim.name} is needed"
                    return Withdrawal(pod, DeviceReservation(claim, claim.allocation), remark)
        return None

    def awaits_room(self, want: Demand, cluster: Snapshot, row: int) -> bool:
        """A victim's claims are deallocated a moment after it has gone."""
        devices = cluster.devices
        ((_, _, candidates, _),) = _outcomes(want, cluster, slice(row, row + 1))
        holders = {claim for each in (candidates.ids if candidates else ()) for claim in devices.holders(each)}
        return any(devices.ends_with(claim, cluster.has_departed) for claim in holders)

    def nominees_in_play(self, want: Demand, cluster: Snapshot) -> Iterable[Pod]:
        return [pod for pod in cluster.nominees if pod.device_claims or pod.template.extended_requests]

    def changes_at(self, want: Demand) -> float | None:
        return want.changes_at

    def shortfall(self, want: Demand, cluster: Snapshot, rows: Rows) -> NDArray[np.float64]:
        lacking, use_of, known = np.zeros(row_count(rows)), cluster.devices.uses.get, dict[object, float]()
        for place, _, candidates, outcome in _outcomes(want, cluster, rows):
            if candidates and outcome is Failed.NO_ROOM:
                if (key := (candidates.problem, *map(use_of, candidates.ids))) not in known:
                    known[key] = _lacking(candidates, use_of)
                lacking[place] = known[key]
        return lacking

    def detail(self, want: Demand, cluster: Snapshot, row: int) -> str | None:
        ((_, allocator, candidates, outcome),) = _outcomes(want, cluster, slice(row, row + 1))
        if allocator and candidates and outcome is Failed.NO_ROOM:
            return _shortage(allocator, candidates, cluster)
        if outcome is Failed.OUT_OF_STEPS:
            return "has too many combinations of devices to try"
        if isinstance(outcome, Fault) and outcome.of_node:
            return f"cannot serve {outcome.text.removeprefix(', ')}"
        missed = [nodes for nodes in want.pins if not cluster.nodes[row].matches(nodes)]
        if missed and not want.left_over:
            where = " or ".join(str(term) for term in missed[0] if term != NOTHING)
            return f"is outside an allocated claim's {where}" if where else "cannot use devices that failed to attach"
        return None


def unused_allocations(pods: list[Pod], cluster: Snapshot) -> Iterator[Withdrawal]:
    """Yield a withdrawal for each claim that is allocated, and reserved for none but these pending pods."""
    devices, by_uid = cluster.devices, {pod.uid: pod for pod in pods}
    claims = {
        claim.uid: claim
        for pod in pods
        for use in pod.device_claims
        if (claim := devices.claims.get(use.name, pod.namespace))
    }
    for uid in by_uid.keys() & devices.extended_by_owner.keys():
        claims |= {claim.uid: claim for claim in devices.extended_by_owner[uid].values()}
    for claim in claims.values():
        if claim.allocation and claim.consumers and devices.consumers(claim.uid) <= by_uid.keys():
            first, *others = (by_uid[uid] for uid in sorted(claim.consumers))
            yield Withdrawal(first, DeviceReservation(claim, claim.allocation), sharers=tuple(others))


def _left_out(why: str) -> Reason:
    return Reason(f"node(s) had devices with {why}")


def _is_plain(want: Demand) -> bool:
    """One request with no constraint takes no backtracking, and only the pod's own selectors can be costly."""
    requests = [options for spec in want.specs for options in spec.requests]
    has_selectors = any(each.selectors for options in requests for each in options)
    return len(requests) <= 1 and not has_selectors and not any(spec.constraints for spec in want.specs)


def _outcomes(
    want: Demand, cluster: Snapshot, rows: Rows
) -> Iterator[tuple[int, Allocator | None, Candidates | None, Outcome]]:
    """For each of these nodes: its place among them, and what the search for the unallocated claims gave."""
    nodes, use_of = cluster.nodes, cluster.devices.uses.get
    allocators: dict[object, Allocator | None] = {}
    last: tuple[Candidates | None, Outcome] = None, _NO_CLAIMS
    for place, row in enumerate(row_list(rows)):
        basis = nodes[row].allocatable if want.extended else None
        if basis not in allocators:
            allocators[basis] = want.allocator(nodes[row], cluster)
        if (allocator := allocators[basis]) is None:
            yield place, None, None, _NO_CLAIMS
        elif isinstance(candidates := allocator.candidates(inventory_of(cluster, row)), Fault):
            yield place, allocator, None, candidates
        else:
            if candidates is not last[0]:  # Else both nodes draw on one shared pool, or on none.
                last = (
                    candidates,
                    allocator.solve(candidates, supposed_uses(cluster, row) if cluster.supposing else use_of),
                )
            yield place, allocator, candidates, last[1]


def _copies(candidates: Candidates, use_of: Callable[[str], Use]) -> int:
    """Only a plain request for whole devices sets a limit."""
    search, needs = fresh_search(candidates, use_of), Counter[int]()
    for option, *alternatives in (request.options for request in candidates.problem.requests):
        if option.count_ and not (alternatives or option.admin or any(each is not None for each in option.takes)):
            needs[search.free(option)] += option.count_
    return min((free.bit_count() // count for free, count in needs.items()), default=ANY_NUMBER)


def _lacking(candidates: Candidates, use_of: Callable[[str], Use]) -> float:
    """The share of each request that is not free, summed. It is infinite if one of them selects no device."""
    search = fresh_search(candidates, use_of)

    def share(option: Option) -> float:
        if not option.matching:
            return 1 if option.too_small else np.inf
        return max(0, 1 - search.free(option).bit_count() / (option.count_ or option.matching.bit_count()))

    return sum(min(map(share, request.options)) for request in candidates.problem.requests)


def _shortage(allocator: Allocator, candidates: Candidates, cluster: Snapshot) -> str:
    """Blame the first request that cannot be met along with those before it."""
    problem, use_of = candidates.problem, cluster.devices.uses.get
    for at in range(len(problem.requests)):
        shorter = candidates._replace(problem=evolve(problem, requests=problem.requests[: at + 1]))
        if not isinstance(fresh_search(shorter, use_of).run(), tuple):
            break
    idle, parts = fresh_search(candidates, use_of), []
    for request, option in zip(allocator.requests[at][1], problem.requests[at].options, strict=True):
        if not option.matching:
            parts.append(_unmatched(request, [candidates.devices[number] for number in members(option.too_small)]))
            continue
        free, matching = idle.free(option).bit_count(), option.matching.bit_count()
        part = f"{free} of {matching} matching {request.class_name} devices free for request {request.name}"
        part += f", needs {request.count or 'all'}"
        if free and free >= (request.count or matching):
            causes = ["under its constraints"] * bool(option.constraints) + ["besides the earlier requests"] * bool(at)
            part += f" {' and '.join(causes) or 'at once'}"
        barred = [device for number in members(option.barred) if (device := candidates.devices[number])]
        if taints := [
            taint
            for each in barred
            for taint in each.taints
            if taint.is_hard and not request.tolerations.tolerate(taint)
        ]:
            part += f", and does not tolerate the taint {taints[0]}"
        parts.append(part)
    return f"has {'; '.join(parts)}"


def _unmatched(request: DeviceRequest, too_small: list[Device | None]) -> str:
    """Say that a request selects no device, or else which capacity those that it selects cannot give."""
    none = f"no {request.class_name} device"
    for name, asked in request.capacity if too_small else ():
        offers = [each.capacity.get(unqualified(name, each.driver)) for each in too_small if each]
        if all(each is None or each.consumed_by(asked) is None for each in offers):
            most = max((min(each.total, each.most or each.total) for each in offers if each), default=0)
            needed, offered = (format_amount("memory", amount("memory", each)) for each in (asked, most))
            why = f"the most is {offered}" if most < asked else "their requestPolicy allows no such share"
            return f"{none} that can give request {request.name} {needed} of {name}: {why}"
    return f"{none} {'with the capacities of' if too_small else 'that matches'} request {request.name}"
