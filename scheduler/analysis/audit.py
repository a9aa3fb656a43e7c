"""Where replicated workloads stand now: what one lost node or zone would cost them, and how splits have drifted."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from typing import Any

from attrs import asdict, define, evolve, field, frozen

from predicates.groups import peers as groups
from predicates.groups.peers import Group
from predicates.groups.pool_split import PoolSplit, SplitShare
from predicates.groups.pools import SPLIT
from predicates.groups.tidb import tidb_component
from predicates.model.meta import Owner
from predicates.model.nodes import HOSTNAME, ZONE, Node
from predicates.model.pods import Pod
from predicates.model.selectors import label_in
from predicates.model.workloads import WORKLOAD_KINDS
from predicates.rule import Reason
from predicates.snapshot.cluster import Snapshot
from predicates.snapshot.pods import OWNER, PodQuery
from scheduler.core.gangs.needs import SIZE, stated_by
from scheduler.core.work import MAY_SET_ASIDE, Work, finish
from scheduler.documents.annotations import meant_by

NODE = "node"

_NO_POLICY = ""
_PODS_PER_YIELD = 1000
_MOST_CHECKED = 32  # Annotations of one pod to look for misspellings in, which is slow and also runs in the daemon.


@frozen
class Exposure:
    """A group's members over one kind of domain: NODE, or a node label's key."""

    key: str
    members: dict[str, int]
    fatal: list[str]  # The domains whose loss would leave too few.
    survives: bool | None  # None if no member's node has the label.


@frozen
class GroupAudit:
    namespace: str
    name: str
    policy: str | None  # None for a StatefulSet without one, which is held to a majority.
    replicas: int
    up: int
    needed: int
    exposures: list[Exposure]  # By node, by zone, and by the policy's own key if that is neither.


@frozen
class SplitAudit:
    namespace: str
    name: str
    topology_key: str
    counts: dict[str, int]
    targets: dict[str, int]
    outside: int  # Pods on nodes that are in none of the pools.

    @property
    def drift(self) -> int:
        """How many pods would have to move. One that has no node yet need not."""
        return self.outside + sum(max(0, count - self.targets[pool]) for pool, count in self.counts.items())


@frozen(order=True)
class Finding:
    namespace: str
    name: str
    message: str


@define
class Audit:
    groups: list[GroupAudit] = field(factory=list)
    splits: list[SplitAudit] = field(factory=list)
    findings: list[Finding] = field(factory=list)
    at_risk: list[GroupAudit] = field(factory=list)  # The groups whose placement is among the findings.


def audit(cluster: Snapshot, pending: Iterable[Pod], unready: Container[str], namespace: str | None = None) -> Audit:
    """`unready` holds the UIDs of the pods that are known to be down, which survive nothing."""
    return finish(auditing(cluster, pending, unready, namespace))


def auditing(
    cluster: Snapshot, pending: Iterable[Pod], unready: Container[str], namespace: str | None = None
) -> Work[Audit]:
    """As `audit`, for a daemon that must go on deciding."""
    survey = _Survey(cluster)
    yield from survey.read([*cluster.placed.values(), *pending], namespace)
    report, zones = Audit(), {node.labels.get(ZONE) for node in cluster.nodes} - {None}
    for space, group in survey.groups.values():
        nodes = [_node_of(pod, cluster) for pod in groups.members(group, cluster) if pod.uid not in unready]
        report.groups.append(audited := _audit_group(space, group, nodes))
        if risks := [Finding(space, group.name, text) for text in _risks(audited, group, len(zones))]:
            report.at_risk.append(audited)
            survey.findings.update(risks)
        yield MAY_SET_ASIDE
    for space, name, share in survey.shares.values():
        report.splits.append(split := _audit_split(space, name, share, cluster))
        if split.drift:
            survey.findings.add(Finding(space, name, f"{split.drift} pod(s) would have to move to meet its {SPLIT}"))
        yield MAY_SET_ASIDE
    report.groups.sort(key=lambda each: (each.namespace, each.name))
    report.splits.sort(key=lambda each: (each.namespace, each.name))
    report.findings = sorted(survey.findings)
    return report


def unenforced(cluster: Snapshot, pods: Iterable[Pod], is_berth: Callable[[str], bool]) -> list[Finding]:
    """Policies on pods that another scheduler places. `is_berth` is asked about each scheduler name."""
    found = set()
    for pod in pods:
        if pod.terminating or is_berth(pod.scheduler_name):
            continue
        for key in (groups.POLICY, SPLIT, SIZE):
            if key in pod.annotations:
                top = cluster.workloads.top_owner(pod)
                text = f"Berth does not schedule its pods ({pod.scheduler_name} does), so nothing enforces its {key}"
                found.add(Finding(pod.namespace, top.name if top else pod.name, text))
    return sorted(found)


class _Survey:
    """The groups and splits that pods declare, and what is wrong with their declarations."""

    def __init__(self, cluster: Snapshot) -> None:
        self._cluster = cluster
        self.groups: dict[Hashable, tuple[str, Group]] = {}
        self.shares: dict[Hashable, tuple[str, str, SplitShare]] = {}
        self.findings: set[Finding] = set()
        self._covered: set[str] = set()  # The UIDs of the controllers whose pods have a policy.
        self._seen: dict[Hashable, int] = Counter()

    def read(self, pods: list[Pod], namespace: str | None) -> Work[None]:
        cluster, alike = self._cluster, defaultdict[Hashable, list[Pod]](list)
        for done, pod in enumerate(pods):
            if done % _PODS_PER_YIELD == 0:
                yield MAY_SET_ASIDE
            if pod.terminating or namespace not in (None, pod.namespace):
                continue
            labels = pod.labels.get(groups.GROUP), tidb_component(pod)
            alike[pod.owner or pod.uid, pod.annotations, labels, bool(pod.claims)].append(pod)
        owners = Counter[tuple[str, Owner]]()
        for pod, *others in alike.values():
            if pod.owner and pod.owner.kind == "StatefulSet":
                owners[pod.namespace, pod.owner] += 1 + len(others)
            if pod.annotations or tidb_component(pod):
                self._read(pod, 1 + len(others))
                yield MAY_SET_ASIDE

        # A dump may hold a StatefulSet's pods without it, and a StatefulSet may have no pods.
        sets = {owner.uid: (space, owner.name, size) for (space, owner), size in owners.items()}
        for each in cluster.workloads.controllers["StatefulSet"].items.values():
            sets[each.uid] = (each.namespace, each.name, each.replicas)
        for uid, (space, name, replicas) in sets.items():
            if replicas and uid not in self._covered and namespace in (None, space):
                peers = PodQuery(frozenset({space}), label_in(OWNER, [uid]), live_only=True)
                self.groups[uid] = space, Group(name, _NO_POLICY, HOSTNAME, False, peers, replicas)

    def _read(self, pod: Pod, copies: int) -> None:
        top = self._cluster.workloads.top_owner(pod)
        name = top.name if top else pod.name
        group, share = groups.group_of(pod, self._cluster), PoolSplit().want(pod, self._cluster)
        stated = [groups.positive_annotation(pod, groups.REPLICAS), *(value for _, value in stated_by(pod))]
        problems = [each.text for each in (group, share, *stated) if isinstance(each, Reason)]
        for key in [key for key in pod.annotations if key.startswith("berth")][:_MOST_CHECKED]:
            if meant := meant_by(key):
                problems.append(f"annotation {key} is unknown; did you mean {meant}?")
        self.findings.update(Finding(pod.namespace, name, text) for text in problems)
        if isinstance(share, SplitShare):
            self.shares[share.peers, share.split] = pod.namespace, name, share
        if isinstance(group, Group):
            self._add(pod, group, copies)

    def _add(self, pod: Pod, group: Group, copies: int) -> None:
        key, owner = (group.peers, group.policy, group.topology_key), pod.owner
        self._seen[key] += copies
        if owner:
            self._covered.add(owner.uid)
        left_out = owner and owner.kind in WORKLOAD_KINDS and not self._cluster.workloads.find(pod.namespace, owner)
        if group.replicas is None and not left_out:
            text = f"its number of replicas is unknown: set the annotation {groups.REPLICAS}"
            self.findings.add(Finding(pod.namespace, group.name, text))
        if lost := groups.lost_peer(pod, group, self._cluster):
            self.findings.add(Finding(pod.namespace, group.name, f"{pod.name} {groups.needs_label(lost)}"))
        # Members can disagree during a rollout, and the larger count is the harder to keep a majority of.
        replicas = self._seen[key] if group.replicas is None else group.replicas
        earlier = self.groups[key][1].replicas if key in self.groups else 0
        if replicas := max(replicas, earlier or 0):
            self.groups[key] = pod.namespace, evolve(group, replicas=replicas)


def _node_of(pod: Pod, cluster: Snapshot) -> Node:
    row = cluster.nodes.row_of(pod.node_name)
    assert row is not None  # A pod whose node is absent is in no index.
    return cluster.nodes[row]


def _audit_group(namespace: str, group: Group, nodes: list[Node]) -> GroupAudit:
    """`nodes` has an entry for each member that is up."""
    replicas = group.replicas or 0
    needed = 1 if group.policy == "copies" else max(replicas, len(nodes)) // 2 + 1
    exposures = []
    for key in dict.fromkeys((NODE, ZONE, NODE if group.topology_key == HOSTNAME else group.topology_key)):
        held = Counter(node.name if key == NODE else node.labels.get(key) for node in nodes)
        members = dict(sorted((domain, count) for domain, count in held.items() if domain is not None))
        fatal = [domain for domain, count in members.items() if len(nodes) - count < needed]
        survives = None if nodes and not members else len(nodes) >= needed and not fatal
        exposures.append(Exposure(key, members, fatal, survives))
    return GroupAudit(namespace, group.name, group.policy or None, replicas, len(nodes), needed, exposures)


def _risks(audited: GroupAudit, group: Group, zones: int) -> Iterator[str]:
    """What nobody asked for and no placement could give is no finding: it would fail nearly every cluster."""
    if not audited.policy and audited.replicas < 3:
        return
    stake = "its last copy" if audited.policy == "copies" else "its majority"
    if audited.up < audited.needed:
        yield f"has {audited.up} of {audited.replicas} members up, and needs {audited.needed}"
        return
    for exposure in audited.exposures:
        asked = exposure.key == group.topology_key
        if asked and (unlabelled := audited.up - sum(exposure.members.values())):
            yield f"has {unlabelled} member(s) on nodes without the label {exposure.key}"
        if exposure.fatal and (asked or exposure.key != ZONE or zones > 1):
            noun = "zone" if exposure.key == ZONE else exposure.key
            which = " or ".join(exposure.fatal) if len(exposure.fatal) <= 3 else f"(any of {len(exposure.fatal)})"
            left = audited.up - max(exposure.members.values())
            yield f"would lose {stake} with {noun} {which}, leaving {left} of {audited.replicas}"


def _audit_split(namespace: str, name: str, share: SplitShare, cluster: Snapshot) -> SplitAudit:
    pools, (held, shares, outside) = share.pools(cluster), share.tally(cluster)
    names = sorted((pools.name(pool), pool) for pool in range(pools.size))
    counts, targets = ({label: int(figures[pool]) for label, pool in names} for figures in (held, shares))
    return SplitAudit(namespace, name, share.split.topology_key, counts, targets, outside)


def audit_json(report: Audit) -> dict[str, Any]:
    splits = [
        {
            "namespace": split.namespace,
            "name": split.name,
            "topologyKey": split.topology_key,
            "pools": {pool: {"pods": count, "plan": split.targets[pool]} for pool, count in split.counts.items()},
            "outside": split.outside,
            "drift": split.drift,
        }
        for split in report.splits
    ]
    return {"groups": [*map(asdict, report.groups)], "splits": splits, "findings": [*map(asdict, report.findings)]}
