"""What each team holds. It follows real changes only, so a trial on the snapshot does not move it.

Changes to quotas, classes and nodes are only noted, since they come in bursts. Call `refresh` before reading.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping
from functools import cache
from heapq import heapify, heappop, heappush

from predicates.groups.high_availability import HighAvailability
from predicates.groups.peers import policy_of
from predicates.kinds import DEVICE_CLAIM, NODE, Kind
from predicates.model.pods import Pod
from predicates.model.sharing import NONE
from predicates.snapshot.changes import NODE_CHANGED, POD_CHANGED, Change
from predicates.snapshot.stores import Key
from scheduler.core.feature import PLACED, SUCCEEDED, Feature, PodState
from scheduler.core.findings import Protection
from scheduler.core.nominations import Purpose
from scheduler.core.parts import Parts
from scheduler.core.quotas.charges import ALL_NODES, Amounts, Charge, NodeSet, Prices, summed
from scheduler.core.quotas.queues import Queue, Queues
from scheduler.core.quotas.teams import LEAVING, NOMINATED, RUNNING, ChargedPod, ChargeState, Request, Team
from scheduler.core.quotas.tree import Shape
from scheduler.core.quotas.usage import Usage
from scheduler.core.quotas.waiting import quota_freed

PREEMPTIBLE = "berth/preemptible"


class Ledger(Feature):
    def __init__(self, parts: Parts) -> None:
        self._parts, self._state, self._cluster = parts, parts.state, parts.state.cluster
        self.store = self._cluster.workloads.elastic_quotas
        self.queues = Queues(self._cluster)
        self.charged_pods: dict[str, ChargedPod] = {}
        self.members: dict[Hashable, dict[str, ChargedPod]] = {}  # The running pods of each job.
        self.prices = Prices(self._cluster, frozenset(), parts.pool)
        self.totals: Amounts = NONE
        self.guaranteed: Counter[str] = Counter()  # The sum of the minimums.
        self.usage = Usage()
        self.version = 0  # It moves with every change here.
        self.rules_version = 0  # It moves when a quota or a device class changes.
        self.departures = 0
        self.has_selectors = False
        self.moved: set[Team] = set()  # Those whose shares may have changed, until the order clears it.
        self.stopped_at = math.inf  # No pod grows older after this.
        self._is_stale, self._classes_version = True, -1
        self._totals_at: Hashable = None
        self._labels = {node.name: node.labels for node in self._cluster.nodes}  # As the pods were charged by them.
        self._relabelled: set[str] = set()
        self._dependants: dict[Key, set[str]] = {}  # The pods that each claim or PodGroup is charged to.
        self._young: list[tuple[float, str]] = []
        self._borrowers: dict[Team, float] = {}
        self._unranked: set[Team] = set()
        for pod in self._cluster.placed.values():
            self.pod_changed(pod, PLACED)
        for pod in self._cluster.nominees:
            self.nomination_changed(pod.uid)

    def team_on(self, namespace: str, node_name: str) -> Team:
        """Return the team that a pod of this namespace is in, on this node."""
        queue = self.queues.of(namespace)
        team = queue.teams[0] if len(queue.teams) == 1 else queue.team_on(self._labels.get(node_name, NONE))
        team.totals = team.totals or self.totals  # One that is made afresh has none.
        return team

    def has_nodes(self, among: NodeSet) -> bool:
        """Return whether any node is in this set."""
        return bool(among.mask(self._cluster.nodes, self._cluster.nodes.rows).any())

    def request(self, pods: list[Pod], team: Team) -> Request:
        """Work out what these pods ask of this team's quota, and what it would then have."""
        if team.latest and team.latest[0] is pods[0] and len(pods) == 1:
            return team.latest[1]
        new: list[Charge] = []
        resources: set[str] = set()
        for pod in pods:
            charged, gang = self.charged_pods.get(pod.uid), self._parts.gangs.gang_of(pod)
            charges = charged.charges if charged else self.prices.charges(pod, gang)
            new += () if charged and charged.team is team else charges
            for charge in charges:
                resources.update(charge.amounts, charge.floor)
        request = Request(team, new, resources, team.claimed.after(new), any(map(self._is_protected, pods)), pods)
        if not (gang or pod.device_claims or charged) and len(pods) == 1:
            team.latest = pod, request
        return request

    def borrowers(self) -> Mapping[Team, float]:
        """Return the teams that run more than their guarantees, with their shares."""
        while self._unranked:
            for team in self._unranked.pop().path:
                if team.quota and (share := team.share(team.running.amounts)):
                    self._borrowers[team] = share
                else:
                    self._borrowers.pop(team, None)
        return self._borrowers

    def age(self) -> None:
        """Let the pods that have had their minimum run time be reclaimed, and have waiting pods told of the next."""
        now = min(self._cluster.now, self.stopped_at)
        while self._young and self._young[0][0] <= now:
            if (charged := self.charged_pods.get(heappop(self._young)[1])) and self._safe_until(charged) <= now:
                charged.is_young = False
                self._worth_changed(charged)
        if self._young and self._young[0][0] <= self.stopped_at:
            self._state.changes_due = min(self._state.changes_due, self._young[0][0])

    def pod_changed(self, pod: Pod, state: PodState) -> None:
        """Charge a placed pod, and stop charging one that is no longer placed or nominated."""
        if state == PLACED and pod.terminating and self._is_stranded(pod):
            self.pod_removed(pod.uid)
        elif state == PLACED:
            node_name = pod.node_name or self._cluster.placed[pod.uid].node_name  # An assumed pod does not say.
            self._charge(pod, node_name, LEAVING if self._state.is_leaving(pod) else RUNNING)
        elif (charged := self.charged_pods.get(pod.uid)) and charged.state != NOMINATED:
            self.pod_removed(pod.uid)
        elif state == SUCCEEDED and (gang := self._parts.gangs.gang_of(pod)):
            member = next(iter(self.members.get(gang.key, {}).values()), None)
            if member and member.gang != gang:  # It was charged for the finished member too.
                self._recharge([self.charged_pods[uid] for uid in self._dependants[pod.namespace, gang.name]])

    def pod_removed(self, uid: str) -> None:
        """Stop charging the pod."""
        if charged := self.charged_pods.get(uid):
            self.departures += 1
            self._leave(charged)

    def nomination_changed(self, uid: str) -> None:
        """Charge a pod for which room is held, or note that a placed one has become a victim or been spared."""
        if pod := self._cluster.placed.get(uid):
            self.pod_changed(pod, PLACED)
            if charged := self.charged_pods.get(uid):
                self._worth_changed(charged)
        elif (node_name := self._cluster.nominees.node_of(uid)) and (pod := self._nominee(uid, node_name)):
            self._charge(pod, node_name, NOMINATED)
            protection = self._state.nominations.protection(uid, node_name)
            self.charged_pods[uid].has_reclaimed = protection is Protection.FROM_ALL
        else:
            self.pod_removed(uid)

    def object_changed(self, kind: Kind, key: Key) -> None:
        """Note the change for later, and charge again the pods that a changed node, claim or PodGroup bears on."""
        self._is_stale = True
        if kind.kind == "Namespace":
            if self.queues.namespace_changed(key[1]):
                self._state.changes |= NODE_CHANGED | POD_CHANGED | int(Change.WORKLOADS)  # As if a quota had changed.
            if self._cluster.namespaces.get(key[1]) is None:
                self.usage.forget(key[1])
        elif kind is NODE:
            self._note_labels(key[1])
            for pod in map(self._cluster.placed.__getitem__, sorted(self._state.marks.overdue)):
                if pod.node_name == key[1]:
                    self.pod_changed(pod, PLACED)
                    self._state.changes |= POD_CHANGED
        elif kind.kind == "PodGroup" or (kind is DEVICE_CLAIM and self._cluster.devices.claims.get(key[1], key[0])):
            # A claim's deletion may be seen before its pod's end, and the pod is charged until then.
            self._recharge([self.charged_pods[uid] for uid in self._dependants.get(key, ())])

    def refresh(self) -> None:
        """Apply the changes to quotas, namespaces, device classes and nodes that have only been noted."""
        if not self._is_stale:
            return
        self._is_stale, cluster, taken_out = False, self._cluster, list[ChargedPod]()

        def empty(teams: Collection[Team]) -> None:
            for charged in [charged for team in teams for charged in team.charged_pods.values()]:
                self._leave(charged)
                taken_out.append(charged)

        if relabelled := self._relabelled:
            self.queues.nodes_changed()
            on_them = (each for each in self.charged_pods.values() if each.node_name in relabelled)
            self._recharge(
                [each for each in on_them if each.team is not self.team_on(each.pod.namespace, each.node_name)]
            )
            relabelled.clear()
        if self.queues.reshape(empty) or cluster.devices.classes.version != self._classes_version:
            self._reprice(empty)
            self._enter_again(taken_out)
        if (
            moment := (cluster.versions.of(NODE_CHANGED), cluster.devices.slices.version, self.rules_version)
        ) != self._totals_at:
            self._totals_at, self.totals = moment, self.prices.totals(ALL_NODES)
            totals_of = cache(self.prices.totals)
            for team in self.queues.teams():
                if (totals := totals_of(team.nodes)) != team.totals:
                    team.totals = totals
                    self._moved(team)

    def tidy(self) -> None:
        """Let go of the teams that have gone, which only a search for victims would otherwise do."""
        self.refresh()
        self.borrowers()

    def _note_labels(self, node_name: str) -> None:
        """Note a node whose labels may put its pods in other teams. If it has gone, they stay where they are."""
        nodes, before = self._cluster.nodes, self._labels.pop(node_name, None)
        if (row := nodes.row_of(node_name)) is not None:
            self._labels[node_name] = nodes[row].labels
        if self.has_selectors and self._labels.get(node_name) != before:
            self._relabelled.add("" if row is None else node_name)

    def _reprice(self, empty: Callable[[Collection[Team]], None]) -> None:
        """Work out again which resources are governed, and take every pod out if its charge may have changed."""
        self.rules_version += 1
        self.guaranteed, teams = Counter(), self.queues.by_quota.values()
        self.has_selectors = any(selector for _, selector in self.queues.by_quota)
        for team in teams:
            self.guaranteed.update(NONE if team.ancestors else team.min)
        governed = frozenset(self.guaranteed).union(*(team.max for team in teams))
        if (governed, self._cluster.devices.classes.version) != (self.prices.governed, self._classes_version):
            empty(list(self.queues.leaves()))
            self._classes_version = self._cluster.devices.classes.version
            self.prices = Prices(self._cluster, governed, self._parts.pool)
            for team in self.queues.teams():
                for tally in (team.used, team.claimed, team.running, team.protected):
                    tally.amounts = {}
        for team in (*self._borrowers, *self.queues.teams()):
            self._moved(team)

    def _charge(self, pod: Pod, node_name: str, state: ChargeState) -> None:
        """Record the pod as nominated, running or leaving, in place of any earlier record."""
        old = self.charged_pods.get(pod.uid)
        if old and (old.state, old.node_name) == (state, node_name) and _charged_alike(old.pod, pod):
            old.pod = pod
            return
        was_bound = old is not None and old.state != NOMINATED
        if old:
            self._leave(old)
        since = old.since if old and was_bound else pod.started or self._cluster.now
        charged = ChargedPod(pod, node_name, self.team_on(pod.namespace, node_name), state, since)
        charged.has_reclaimed = bool(old and old.has_reclaimed)
        self._enter(charged)
        if state == RUNNING and not was_bound and (old or self._makes_borrowers(charged)):
            self._state.changes |= POD_CHANGED  # It may be a victim, or have made others so.

    def _makes_borrowers(self, charged: ChargedPod) -> bool:
        """Return whether a pod that has started takes a team past its guarantee, or puts another pod beyond it."""
        team = charged.team
        for above in team.ancestors:  # Its guarantee may have covered a sibling's pod until now.
            if any(above.running.amounts[name] > above.min.get(name, 0) for name in charged.held):
                return True
        over = [(team.running.amounts[name] - team.min.get(name, 0), amount) for name, amount in charged.held.items()]
        goes_first = charged.is_protected or min(team.priorities) < charged.pod.priority
        return any(beyond > 0 and (goes_first or beyond <= amount) for beyond, amount in over)

    def _nominee(self, uid: str, node_name: str) -> Pod | None:
        """Return a nominee that is to be charged: a pod of ours, or the stand-in for a moved pod's replacement."""
        if (pod := self._state.unbound(uid)) or not self._state.nominations.node_of(uid, Purpose.MOVE):
            return pod
        return next(each for each in self._cluster.nominees.on(node_name) if each.uid == uid)

    def _is_stranded(self, pod: Pod) -> bool:
        """Return whether the pod has outstayed its grace period on a node that is down or gone."""
        row = self._cluster.nodes.row_of(pod.node_name)
        return pod.uid in self._state.marks.overdue and (row is None or self._cluster.nodes[row].is_down)

    def _is_protected(self, pod: Pod) -> bool:
        """Return whether the pod is a quorum's or not preemptible, and so could not be reclaimed if it borrowed."""
        if pod.annotations.get(PREEMPTIBLE, "true") != "true":  # A running pod's mistyped "false" protects it too.
            return True
        return policy_of(pod) == "quorum" and HighAvailability.name in self._parts.profile_of(pod).filters

    def _recharge(self, charged_pods: list[ChargedPod]) -> None:
        """Work out these pods' charges again."""
        for charged in charged_pods:
            self._leave(charged)
        self._enter_again(charged_pods)

    def _enter_again(self, charged_pods: list[ChargedPod]) -> None:
        """Charge these pods, which have been taken out, to the teams that they are in now."""
        for charged in charged_pods:
            charged.team = self.team_on(charged.pod.namespace, charged.node_name)
            self._enter(charged)

    def _enter(self, charged: ChargedPod) -> None:
        """Price a pod, and add it to its team's sums."""
        pod, team = charged.pod, charged.team
        if not team.charged_pods and team.name not in self.queues.by_name:
            self.queues.outside[team.name] = Queue(team.name, Shape(), [team])
        gang = charged.gang = self._parts.gangs.gang_of(pod)
        charged.charges = self.prices.charges(pod, gang)
        charged.actual = self.prices.charges(pod, None) if gang and gang.resources else charged.charges
        charged.held = summed(charged.actual)
        charged.is_ours = pod.scheduler_name == self._parts.profile_of(pod).name
        charged.is_protected = self._is_protected(pod)
        self.charged_pods[pod.uid] = charged
        team.count(charged, 1)
        if charged.state != NOMINATED:
            self.usage.count(pod.namespace, charged.held, 1, self._cluster.now)
        if gang or pod.device_claims:
            for key in _depends_on(charged):
                self._dependants.setdefault(key, set()).add(pod.uid)
            if gang and charged.state == RUNNING:
                self.members.setdefault(gang.key, {})[pod.uid] = charged
        charged.is_young = bool(team.quota and team.quota.min_runtime_seconds and charged.state == RUNNING)
        if charged.is_young:
            self._watch_age(charged)
        self._moved(team)

    def _leave(self, charged: ChargedPod) -> None:
        """Take a pod out of its team's sums."""
        uid, team = charged.pod.uid, charged.team
        del self.charged_pods[uid]
        team.count(charged, -1)
        quota_freed(self._state.queue.backlog, team)
        if charged.state != NOMINATED:
            self.usage.count(charged.pod.namespace, charged.held, -1, self._cluster.now)
        if not team.charged_pods:
            self.queues.outside.pop(team.name, None)
        if charged.gang or charged.pod.device_claims:
            for key in _depends_on(charged):
                self._dependants[key].remove(uid)
                if not self._dependants[key]:
                    del self._dependants[key]
            if charged.gang and charged.state == RUNNING:
                del self.members[charged.gang.key][uid]
                if not self.members[charged.gang.key]:
                    del self.members[charged.gang.key]
        self._moved(team)

    def _moved(self, team: Team) -> None:
        """Note that the team's use has changed, so that its share and its place are worked out again."""
        self.version += 1
        team.latest = None
        for each in team.path:
            each.standing = None
        self.moved.add(team)
        if team.quota:
            self._unranked.add(team)

    def _safe_until(self, charged: ChargedPod) -> float:
        """Return when the pod will have had its queue's minimum run time."""
        quota = charged.team.quota
        return charged.since + (quota.min_runtime_seconds if quota else 0.0)

    def _watch_age(self, charged: ChargedPod) -> None:
        """Remember when the pod's minimum run time ends, unless it already has."""
        if (until := self._safe_until(charged)) <= min(self._cluster.now, self.stopped_at):
            charged.is_young = False
        elif len(self._young) < 2 * len(self.charged_pods) + 256:
            heappush(self._young, (until, charged.pod.uid))
        else:  # Only a search for victims pops the heap.
            self._young = [(self._safe_until(each), uid) for uid, each in self.charged_pods.items() if each.is_young]
            heapify(self._young)

    def _worth_changed(self, charged: ChargedPod) -> None:
        """Discard the victims remembered for the pod's node, since the pod's cost as a victim has changed."""
        self.version += 1
        self._cluster.touch(charged.pod.uid)


def _charged_alike(old: Pod, new: Pod) -> bool:
    """Return whether two copies of a pod are charged the same."""
    return (old.template, old.device_claims, old.labels, old.annotations) == (
        (new.template, new.device_claims, new.labels, new.annotations)
    )


def _depends_on(charged: ChargedPod) -> set[Key]:
    """Return the keys of the device claims and the PodGroup that the pod's charge depends on."""
    names = [use.name for use in charged.pod.device_claims] + ([charged.gang.name] if charged.gang else [])
    return {(charged.pod.namespace, name) for name in names}
