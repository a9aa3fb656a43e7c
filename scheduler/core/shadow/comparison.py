"""Compare another scheduler's binds and refusals with Berth's filters.

The watches do not show what that scheduler saw. It sends binds concurrently, so they land out of order, and the cluster
changes while they are on their way. So a decision that looks wrong is first only in doubt:

    bind ── passes now, or in the cluster as it was ──> agreed
      └──> in doubt ── passes after later changes ──> agreed
               └────── time is up ── passes in another order ──> agreed
                            └──────> would_refuse

    refusal ── no node now, or in the cluster as it was ──> agreed
      └──> in doubt ── no node after later changes ──> agreed
               ├────── the pod is bound or deleted ──> skipped
               └────── time is up ──> would_place

The engine is not told of a bind in doubt, and one moves ahead of others only if they still pass. So the binds that are
agreed pass in one order together: of two that exclude each other, one is reported.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice

import numpy as np
from attrs import Factory, define, frozen

from predicates.kinds import NODE, POD
from predicates.model.pods import Pod
from predicates.rule import RuleError
from predicates.rules.pod_affinity import InterPodAffinity
from predicates.rules.spread import PodTopologySpread
from predicates.snapshot.arrays import row_array, row_count
from scheduler.core.actions import SCHEDULER_ERROR, UNSCHEDULABLE, Bind
from scheduler.core.engine import Engine
from scheduler.core.evidence import detail_of
from scheduler.core.inputs import Delete, Observation, Put, Relisted
from scheduler.core.shadow.history import Change, History, PodPosition, SeenBind, Subject
from scheduler.core.shadow.orders import MAX_CHECKS, Search
from scheduler.core.work import finish

AGREED, WOULD_REFUSE, WOULD_PLACE = "agreed", "would_refuse", "would_place"

BIND_SECONDS = 3.0  # How far concurrent binds are taken to land out of order.
LATE_BIND_SECONDS = 30.0  # How long a bind in doubt waits for that of a pod which it may have counted.
REFUSAL_SECONDS = 15.0  # Longer than kube-scheduler's back-off, after which it would have used any new room.
VOLUME_SECONDS = 600.0  # How long kube-scheduler counts a pod on its node, unseen, while its volumes are bound.

_REFUSAL_PERIOD_SECONDS = 1.0
_MAX_UNDONE = 128  # On either side of a bind, which bounds the search for an order.
_MAX_GUESSES = 4  # Of the domain of a pod whose bind never landed.


@frozen
class Judgement:
    pod: Pod  # With the node that the other scheduler gave it, if any.
    result: str
    rule: str = ""  # Which refuses that node.
    reason: str = ""
    node_name: str = ""  # Where Berth would place a pod that was refused.


@frozen
class _Objection:
    rule: str
    reason: str
    spans_nodes: bool = False
    reads_pods: bool = False

    @property
    def breadth(self) -> tuple[bool, bool]:
        """A sort key: an objection is broader if other pods, and then other nodes, can change it."""
        return self.reads_pods, self.spans_nodes


@define
class _Doubt:
    pod: Pod
    pending_since: float
    seen_at: float
    objection: _Objection | None = None
    widest: _Objection | None = None  # Of those met so far. A cordon that came later, say, hides that of a spread.
    held: list[Put | Delete] = Factory(list)  # A bind, and what has happened to its pod since.


class Comparison:
    """Stands between the watches and an engine that never steps. Times come from the snapshot."""

    def __init__(self, engine: Engine, report: Callable[[Judgement], None], in_step: Callable[[], bool]) -> None:
        """`in_step` says whether the watches are up to date. While they are not, nothing is judged."""
        self._engine, self._cluster, self._report, self._in_step = engine, engine.cluster, report, in_step
        self._history = History(engine.cluster)
        self._pending_since: dict[str, float] = {}  # Or since its last refusal.
        self._binds: dict[str, _Doubt] = {}
        self._refusals: dict[str, _Doubt] = {}
        self._reviewed = -1  # The snapshot's version when binds in doubt were last tried.
        self._refusals_due = 0.0
        self.skipped = 0

    @property
    def in_doubt(self) -> int:
        """How many binds and refusals look wrong, and have yet to be reported."""
        return len(self._binds) + len(self._refusals)

    def observe(self, change: Observation) -> None:
        """Pass a watch's change to the engine, and judge any bind or refusal that it shows."""
        if not self._in_step():
            self._skip_binds()
        if isinstance(change, Put | Delete) and change.kind is POD:
            self._observe_pod(change)
        elif isinstance(change, Put | Delete) and change.kind is NODE:
            self._apply(change)
        else:
            self._engine.observe(change)
            if isinstance(change, Relisted) and change.kind is POD:
                for uid in [uid for uid in self._pending_since if uid not in change.uids]:
                    self._forget(uid)

    def review(self) -> None:
        """Look again at what is in doubt. Call it several times a second."""
        if not self._in_step():
            self._skip_binds()
            for doubt in self._refusals.values():
                doubt.seen_at = self._cluster.now
            return
        self._review_binds()
        self._review_refusals()

    def _observe_pod(self, change: Put | Delete) -> None:
        """Judge the other scheduler's bind or refusal if this change shows one, and otherwise apply it."""
        uid, now = change.uid, self._cluster.now
        if doubt := self._binds.get(uid):
            doubt.held.append(change)
            return
        pod = change.value if isinstance(change, Put) and isinstance(change.value, Pod) else None
        old = self._engine.unbound(uid)
        if old and pod and pod.node_name:
            doubt = _Doubt(pod, self._pending_since.get(uid, now), now, held=[change])
            self._forget(uid)
            self._judge_bind(doubt)
            return
        said = (
            pod.unscheduled[0] if pod and pod.unscheduled and not (old and old.unscheduled == pod.unscheduled) else ""
        )
        # Its scheduler may have counted it on some node until now, while its bind was on the way.
        lost = old if pod is None or pod.terminating or said == SCHEDULER_ERROR else None
        self._apply(change, SeenBind(lost, now) if lost else None)
        if not (pod := self._engine.unbound(uid)):
            self._forget(uid)
            return
        self._pending_since.setdefault(uid, now)
        if said == UNSCHEDULABLE:
            self._pending_since[uid] = now
            if uid in self._refusals:
                return
            if self._in_step() and self._had_no_node(pod):
                self._report(Judgement(pod, AGREED))
            else:
                self._refusals[uid] = _Doubt(pod, now, now)

    def _forget(self, uid: str) -> None:
        """Stop following a pod that no longer waits."""
        self._pending_since.pop(uid, None)
        self.skipped += self._refusals.pop(uid, None) is not None

    def _apply(self, change: Put | Delete, bind: SeenBind | None = None) -> None:
        """Give the engine a change, and add it to the history."""
        subject = Subject(True, change.key[1]) if change.kind is NODE else Subject(False, change.uid)
        before = self._history.value(subject)
        self._engine.observe(change)
        if self._in_step():
            after = self._history.value(subject)
            self._history.add(Change(self._cluster.now, subject, before, after, bind))

    # Binds.

    def _judge_bind(self, doubt: _Doubt) -> None:
        """Agree with a bind that passes now or passed a moment ago, and otherwise keep it in doubt."""
        # The claim that the other scheduler made for an extended resource would be taken for a second demand.
        if not self._in_step() or doubt.pod.uid in self._cluster.devices.extended_by_owner:
            self.skipped += 1
            self._admit(doubt)
        elif not (self._passes_now(doubt) or self._passed_earlier(doubt)):
            self._binds[doubt.pod.uid] = doubt

    def _review_binds(self) -> None:
        """Try the binds in doubt again, and report those that still fail when their time is up."""
        while self._binds and self._reviewed != self._cluster.versions.now:
            self._reviewed = self._cluster.versions.now
            for doubt in list(self._binds.values()):
                self._passes_now(doubt)
        now = self._cluster.now
        due = [each for each in self._binds.values() if now >= each.seen_at + BIND_SECONDS]
        unseen = self._awaiting_volumes() if due else {}
        checks = 0
        for doubt in due:
            if checks >= MAX_CHECKS:  # The rest wait for the next review, so that the watches are not held up.
                break
            if self._passes_now(doubt):
                continue
            objection, widest, pod = doubt.objection, doubt.widest, doubt.pod
            assert objection
            assert widest
            if widest.spans_nodes and (unseen.get(pod.namespace, now) < doubt.seen_at or self._awaits_peer(doubt)):
                continue
            if self._passed_earlier(doubt):
                continue
            search = Search(pod, widest.rule, self._history, self._refuser, partial(self._places, pod))
            if not (widest.reads_pods and self._passes_reordered(doubt, search)):
                self._report(Judgement(pod, WOULD_REFUSE, objection.rule, self._detailed(pod, objection)))
                self._admit(doubt)
            checks += search.checks

    def _awaits_peer(self, doubt: _Doubt) -> bool:
        """Return whether to wait for the bind of another pod, which its scheduler may have counted before this one."""
        if self._cluster.now >= doubt.seen_at + LATE_BIND_SECONDS or not _has_known_peers(doubt):
            return False
        pending = (self._engine.unbound(uid) for uid, since in self._pending_since.items() if since < doubt.seen_at)
        return any(other and _are_peers(doubt.pod, other) for other in pending)

    def _awaiting_volumes(self) -> dict[str, float]:
        """Return by namespace since when some pod may have had a node, unseen, while its claims are bound."""
        since: dict[str, float] = {}
        for uid, moment in self._pending_since.items():
            pod = self._engine.unbound(uid)
            waits = pod and (pod.claims or pod.device_claims) and not pod.unscheduled
            if pod and waits and self._cluster.now < moment + VOLUME_SECONDS:
                since.setdefault(pod.namespace, moment)
        return since

    def _passes_now(self, doubt: _Doubt) -> bool:
        """Agree with a bind if it passes in the cluster as it is, and return whether it does."""
        doubt.objection = self._try(doubt)
        return doubt.objection is None and self._agree(doubt)

    def _try(self, doubt: _Doubt) -> _Objection | None:
        """Return the objection to a bind in doubt, and remember the broadest so far."""
        objection = self._objection(doubt.pod)
        if objection and (doubt.widest is None or objection.breadth > doubt.widest.breadth):
            doubt.widest = objection
        return objection

    @contextmanager
    def _with_bound(self, pods: Iterable[Pod]) -> Iterator[None]:
        """Show these pods on their nodes in the snapshot, until the block ends."""
        with self._history.supposing() as show:
            for pod in pods:
                show(Subject(False, pod.uid), PodPosition(pod, False))
            yield

    def _passed_earlier(self, doubt: _Doubt) -> bool:
        """Agree with a bind if it passes with some recent changes undone, and return whether it does."""
        # A bind can wait long for its scheduler's rate limit, behind those that were decided before it.
        others = self._history.latest(doubt.pending_since - BIND_SECONDS, lambda each: _matters(doubt, each))
        return self._held_before(others, lambda: self._try(doubt) is None) and self._agree(doubt)

    def _passes_reordered(self, doubt: _Doubt, search: Search) -> bool:
        """Agree with a bind if it passes in another order of the recent changes, and return whether it does."""
        since, matters = doubt.pending_since - BIND_SECONDS, partial(_matters, doubt)
        # A bind that needed another order needs it again.
        starts = (each.bind.reordered_since for each in self._history.latest(since, matters) if each.bind)
        since = min([since, *(start for start in starts if start > -math.inf)])
        changes = list(self._history.latest(since, matters))[::-1]
        middle = bisect_right(changes, doubt.seen_at, key=lambda each: each.at)
        if (first := max(middle - _MAX_UNDONE, 0)) > 0:
            since = changes[first].at
        doubted = (each.pod for each in self._binds.values() if each is not doubt and _concerns(doubt, each.pod))
        with self._history.supposing() as show:
            for change in reversed(changes[first:]):
                show(change.subject, change.before)
            near = changes[first : middle + _MAX_UNDONE]
            is_found = search.finds_order(near, since, doubt.seen_at, list(islice(doubted, _MAX_UNDONE)))
        return is_found and self._agree(doubt, reordered_since=max(since, doubt.pending_since - BIND_SECONDS))

    def _places(self, pod: Pod, lost: Pod) -> list[str]:
        """Return the nodes to try for `lost`, a pod whose bind never landed, when explaining the bind of `pod`.

        They are the node of `pod`, and one in each of a few domains of its spread, if `lost` passes there.
        """
        nodes, names = self._cluster.nodes, [pod.node_name]
        with suppress(RuleError):
            ours, theirs = (row_array(self._engine.judge(each).feasible()) for each in (pod.placed_on(""), lost))
            rows = np.intersect1d(ours, theirs)
            for constraint in pod.template.spread:
                _, firsts = np.unique(nodes.label(constraint.topology_key).codes[rows], return_index=True)
                names += [nodes[int(row)].name for row in rows[firsts[:_MAX_GUESSES]]]
        return [name for name in dict.fromkeys(names) if not self._objection(lost.placed_on(name))][::-1]

    def _objection(self, pod: Pod) -> _Objection | None:
        """Return which rule refuses the pod the node that it names, and why, or None if it passes."""
        if (row := self._cluster.nodes.row_of(pod.node_name)) is None:
            return _Objection("", "there is no such node")
        try:
            refusal = self._engine.judge(pod.placed_on("")).refusal_at(row)
        except RuleError as error:
            return _Objection("", str(error))
        if refusal is None:
            return None
        stage, reasons = refusal
        return _Objection(
            stage.rule.name, ", ".join(each.text for each in reasons), stage.spans_nodes, stage.reads_pods
        )

    def _refuser(self, pod: Pod) -> str | None:
        """Return the name of the rule that refuses the pod the node that it names, if one does."""
        objection = self._objection(pod)
        return objection.rule if objection else None

    def _detailed(self, pod: Pod, objection: _Objection) -> str:
        """Return an objection's reason, with the figures behind it."""
        if objection.rule and (row := self._cluster.nodes.row_of(pod.node_name)) is not None:
            verdict = self._engine.judge(pod.placed_on(""))
            if verdict.rejection or verdict.nominated_pods(row):
                return objection.reason
            for result in verdict.filters:
                if result.stage.rule.name == objection.rule and (detail := detail_of(result, self._cluster, row)):
                    return f"{objection.reason} ({detail})"
        return objection.reason

    def _agree(self, doubt: _Doubt, *, reordered_since: float = -math.inf) -> bool:
        """Report that Berth agrees with a bind, and apply it."""
        self._report(Judgement(doubt.pod, AGREED))
        self._admit(doubt, reordered_since)
        return True

    def _admit(self, doubt: _Doubt, reordered_since: float = -math.inf) -> None:
        """Apply a bind that was held back, and the changes to its pod since."""
        self._binds.pop(doubt.pod.uid, None)
        self._apply(doubt.held[0], SeenBind(doubt.pod, doubt.seen_at, reordered_since))
        for change in doubt.held[1:]:
            self._apply(change)

    def _skip_binds(self) -> None:
        """Apply the binds in doubt without judging them."""
        for doubt in list(self._binds.values()):
            self.skipped += 1
            self._admit(doubt)

    # Refusals.

    def _review_refusals(self) -> None:
        """Try the refusals in doubt again, and report each pod that Berth would still place when its time is up."""
        now = self._cluster.now
        if not self._refusals or now < self._refusals_due:
            return
        self._refusals_due = now + _REFUSAL_PERIOD_SECONDS
        unseen_since = min(self._awaiting_volumes().values(), default=now)
        with self._with_bound(each.pod for each in self._binds.values()):  # Right or wrong, they take up room.
            for uid, doubt in list(self._refusals.items()):
                pod, node_name = self._engine.unbound(uid) or doubt.pod, ""
                if not self._has_no_node(pod):
                    is_being_placed = bool(pod.nominated_node)
                    if now < doubt.seen_at + REFUSAL_SECONDS or unseen_since < doubt.seen_at or is_being_placed:
                        continue
                    # Its gang or its quota may keep it waiting, although it fits.
                    actions = finish(self._engine.dry_run(pod)).actions
                    node_name = next((each.placements[0].node_name for each in actions if isinstance(each, Bind)), "")
                del self._refusals[uid]
                self._report(Judgement(pod, WOULD_PLACE if node_name else AGREED, node_name=node_name))

    def _had_no_node(self, pod: Pod) -> bool:
        """Return whether no node takes the pod now, or none did a moment ago, as before its victims left."""
        if self._has_no_node(pod):
            return True
        changes = self._history.latest(self._cluster.now - BIND_SECONDS, lambda each: True)
        return self._held_before(changes, partial(self._has_no_node, pod))

    def _has_no_node(self, pod: Pod) -> bool:
        """Return whether every node refuses the pod."""
        try:
            return not row_count(self._engine.judge(pod).feasible())
        except RuleError:
            return True

    def _held_before(self, changes: Iterable[Change], condition: Callable[[], bool]) -> bool:
        """Return whether the condition holds at some point as these changes, except for binds, are undone."""
        with self._history.supposing() as show:
            for change in islice(
                (each for each in changes if not (each.bind and each.bind.pod.node_name)), _MAX_UNDONE
            ):
                show(change.subject, change.before)
                if condition():
                    return True
        return False


def _matters(doubt: _Doubt, change: Change) -> bool:
    """Return whether the change could bear on the objection."""
    if change.subject.is_node:
        return change.subject.name == doubt.pod.node_name or bool(doubt.widest and doubt.widest.spans_nodes)
    return change.subject.name != doubt.pod.uid and any(_concerns(doubt, other) for other in change.pods)


def _concerns(doubt: _Doubt, other: Pod) -> bool:
    """Return whether another pod could bear on the objection to this bind."""
    pod = doubt.pod
    if other.node_name == pod.node_name:
        return True
    if not (doubt.widest and doubt.widest.spans_nodes):
        return False
    return _are_peers(pod, other) or (other.namespace == pod.namespace and not _has_known_peers(doubt))


def _has_known_peers(doubt: _Doubt) -> bool:
    """Return whether the objection counts only pods that the specs select."""
    rule = doubt.widest and doubt.widest.rule
    return rule == InterPodAffinity.name or (rule == PodTopologySpread.name and bool(doubt.pod.template.spread))


def _are_peers(pod: Pod, other: Pod) -> bool:
    """Return whether the pod's spread counts the other, or a required affinity of either may select the other."""
    if other.namespace == pod.namespace and any(
        each.hard and each.selector.matches(other.labels) for each in pod.template.spread
    ):
        return True
    return any(
        term.weight is None and term.selector.matches(selected.labels)
        for carrier, selected in ((pod, other), (other, pod))
        for term in carrier.template.affinity_terms
    )
