"""What to ask an autoscaler for, on behalf of the pods whose need it cannot see. This does no I/O.

A *request* is the placeholders of one gang, or of one workload's lone pods. It stands for all of them, even those that
would fit: the autoscaler packs what it can onto the nodes that exist, and buys the rest.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from hashlib import blake2b
from itertools import islice, product
from typing import NamedTuple

from attrs import define, evolve, field

from predicates.groups import peers
from predicates.groups.pools import SPLIT
from predicates.kinds import ELASTIC_QUOTA, Kind
from predicates.model.constraints import parse_node_preference
from predicates.model.nodes import HOSTNAME
from predicates.model.pods import Pod
from predicates.model.selectors import EVERYTHING, NodeSelector, Selector
from predicates.rule import RuleError
from predicates.rules.node_pool import NodePool
from predicates.snapshot.cluster import Snapshot
from predicates.snapshot.stores import Key
from scheduler.core.engine import Engine
from scheduler.core.feature import PLACED, Feature
from scheduler.core.gangs.membership import Gangs
from scheduler.core.gangs.needs import gang_key
from scheduler.core.parts import Parts
from scheduler.core.placement import nominated_row
from scheduler.core.planning.bounds import FreeRoom
from scheduler.core.quotas.admission import Limits
from scheduler.core.quotas.charges import NodeSet
from scheduler.core.quotas.ledger import Ledger
from scheduler.core.quotas.selectors import QueueNodes
from scheduler.core.work import MAY_SET_ASIDE, Work
from scheduler.daemon.autoscaling.domains import Domain, Search, roomiest_first
from scheduler.daemon.autoscaling.quota_room import QuotaRoom
from scheduler.daemon.autoscaling.specs import Placeholder
from scheduler.daemon.autoscaling.translation import REQUEST, Translation, Unstatable

MOST_PLACEHOLDERS = 1000
MOST_FOR_LONE_PODS = 250  # Of one workload. The rest ask as those start.

_EXPENDABLE_BELOW = -10  # Cluster Autoscaler's default: it buys nothing for such a pod.
_MOST_NODE_TERMS = 64
_OPPOSITE = {"In": "NotIn", "NotIn": "In", "Exists": "DoesNotExist", "DoesNotExist": "Exists"}


@define
class Request:
    key: str  # A label's value, which is the same under any leader.
    subject: str  # Such as "gang team-a/train".
    pods: list[Pod]
    is_gang: bool
    placeholders: list[Placeholder] | None = field(factory=list)  # None if the pods must ask for themselves.
    search: Search | None = None
    where: str = ""


class Progress(NamedTuple):
    """What is known of earlier requests, by their keys."""

    searches: Mapping[str, Search]
    refused: Collection[str]  # The autoscaler has said that it cannot serve these.


def digest(content: bytes) -> str:
    return blake2b(content, digest_size=8).hexdigest()


def request_of(pod: Pod, cluster: Snapshot) -> tuple[str, str]:
    """Return the key and the subject of the request that would stand for the pod."""
    if gang := gang_key(pod):
        return digest(repr(gang).encode()), f"gang {pod.namespace}/{gang.name}"
    group, owner = peers.group_of(pod, cluster), pod.owner or pod
    name = group.name if isinstance(group, peers.Group) else pod.labels.get(peers.GROUP)
    return digest(f"{pod.namespace}/{name or owner.uid}".encode()), f"{pod.namespace}/{name or owner.name}"


class Needs(Feature):
    def __init__(self, engine: Engine, parts: Parts) -> None:
        self._engine, self._parts, self._cluster = engine, parts, parts.state.cluster
        self._gangs = engine.feature(Gangs)
        self._has_quotas_for_nodes = any(
            each.selector for each in self._cluster.workloads.elastic_quotas.items.values()
        )

    def object_changed(self, kind: Kind, key: Key) -> None:
        """Notice the first quota that is for some nodes alone."""
        if kind is ELASTIC_QUOTA and (quota := self._cluster.workloads.elastic_quotas.items.get(key)):
            self._has_quotas_for_nodes |= bool(quota.selector)

    def has_own_limits(self, pod: Pod) -> bool:
        """Return whether Berth keeps the pod off nodes for reasons that are not in its spec."""
        return bool(
            peers.policy_of(pod)
            or SPLIT in pod.annotations
            or self._parts.gangs.shared_labels(pod)
            or self._pool_limits(pod)
            or (pod.node_name and self._has_quotas_for_nodes and not self._parts.nodes_like(pod).all())
        )

    def is_misjudged(self, pod: Pod) -> bool:
        """Return whether an autoscaler would misjudge this waiting pod, so that a placeholder should ask for it."""
        nominees = self._cluster.nominees
        if pod.priority < _EXPENDABLE_BELOW:
            return False
        if nominees.node_of(pod.uid):  # Unless it holds that node, its room is being made.
            return bool(nominees.held_for(pod.uid))
        return self.has_own_limits(pod) or bool((room := self._quota_room()) and room.has_choice(pod))

    def requests(self, pods: Iterable[Pod], progress: Progress, *, counts_nominees: bool) -> Work[list[Request]]:
        """Work out the requests for these waiting pods. One that is beyond the bound gets no placeholders for now.

        `counts_nominees` says that the autoscaler takes a nominated pod to be on its node already.
        """
        requests = yield from self._group(pods)
        ranked, room, left = self._fairly(requests), self._quota_room(), MOST_PLACEHOLDERS
        if room:
            yield from _share(room, ranked, progress)
        for request, members in ranked:
            if len(members) > MOST_PLACEHOLDERS:
                request.placeholders = None
            elif len(members) <= left or not request.is_gang:
                try:
                    yield from self._fill(request, members[:left], progress, room, counts_nominees)
                except (Unstatable, RuleError):
                    request.placeholders = None
                left -= len(request.placeholders or ())
            yield MAY_SET_ASIDE
        return requests

    def _quota_room(self) -> QuotaRoom | None:
        """Begin a count of what is asked under each quota, if any is for some nodes alone."""
        if not self._has_quotas_for_nodes:
            return None
        ledger, limits = self._engine.feature(Ledger), self._engine.feature(Limits)
        return QuotaRoom(self._parts, ledger, limits) if ledger and limits else None

    def _pool_limits(self, pod: Pod, chosen: Sequence[NodeSet] | None = None) -> list[NodeSelector]:
        """Return the selectors that keep the pod to some nodes, but for those that its own `nodeSelector` implies.

        They come from `--node-selector`, a profile's `addedAffinity`, and a queue's quotas for different nodes: the
        chosen ones, or else all that have room for this pod alone.
        """
        profile, own = self._parts.profile_of(pod), pod.template.node_preference.selector
        limits: list[NodeSelector] = []
        if added := profile.args.get("NodeAffinity", {}).get("addedAffinity"):
            limits.append(parse_node_preference(None, added).required or (EVERYTHING,))
        for stage in profile.pipeline.stages:
            if type(rule := stage.rule) is NodePool:
                limits.append((rule.want(pod, self._cluster),))
            elif type(rule) is QueueNodes and (allowed := chosen or rule.want(pod, self._cluster)) is not None:
                limits.append(tuple(term for each in allowed for term in _terms(each)))
        return [each for each in limits if not any(term.requirements <= own.requirements for term in each)]

    def _group(self, pods: Iterable[Pod]) -> Work[list[Request]]:
        """Sort the pods into requests, one for each gang and one for each workload's lone pods."""
        requests: dict[str, Request] = {}
        for pod in pods:
            key, subject = request_of(pod, self._cluster)
            if key not in requests:
                requests[key] = Request(key, subject, [], self._engine.unit_key(pod) is not None)
            requests[key].pods.append(pod)
            yield MAY_SET_ASIDE
        return list(requests.values())

    def _fairly(self, requests: list[Request]) -> list[tuple[Request, list[Pod]]]:
        """Pair each request with the pods to ask for, in an order that shares the bound evenly between namespaces."""
        totals, ranked = Counter[str](), []
        for request in requests:
            request.pods.sort(key=rank)
        for request in sorted(requests, key=lambda each: rank(each.pods[0])):
            pods = request.pods
            members = self._parts.gangs.essential(pods) if request.is_gang else pods[:MOST_FOR_LONE_PODS]
            totals[pods[0].namespace] += len(members)
            ranked.append((totals[pods[0].namespace], request, members))
        return [(request, members) for _, request, members in sorted(ranked, key=lambda each: each[0])]

    def _fill(
        self, request: Request, members: list[Pod], progress: Progress, room: QuotaRoom | None, counts_nominees: bool
    ) -> Work[None]:
        """Give the request a placeholder for each of these pods that lacks room."""
        keys = self._parts.gangs.shared_labels(members[0]) if request.is_gang else ()
        domain, chosen = self._destination(request, members, keys, progress, room) if request.is_gang else ((), {})
        request.where = ", ".join(f"{key}={value}" for key, value in zip(keys, domain, strict=False))
        if counts_nominees and len(domain) == len(keys):
            members = self._without_room(members, dict(zip(keys, domain, strict=True)))
        translation, placeholders = Translation(request.key, self._parts), []
        for pod in members:
            placeholder = translation.of(pod)
            nodes = room.widen(pod) if room and not request.is_gang else chosen.get(pod.uid)
            for selector in self._pool_limits(pod, nodes):
                placeholder.require_any(selector)
            if len(placeholder.nodes) > _MOST_NODE_TERMS:
                raise Unstatable
            if placeholder.nodes:  # Or no node would help, as when every pool of its split is at its maximum.
                placeholders.append(placeholder)
            yield None
        request.placeholders = _together(placeholders, request, keys, domain)

    def _destination(
        self, request: Request, members: list[Pod], keys: Domain, progress: Progress, room: QuotaRoom | None
    ) -> tuple[Domain, Mapping[str, list[NodeSet]]]:
        """Choose a gang's domain and its quota, which are those of the members that run, if any do.

        The quota is given as its nodes, by each member's UID. A search's domain begins with the quota's name.
        """
        cluster, pod = self._cluster, members[0]
        teams, suited = (room.teams(members), room.suited(members)) if room else ([], [])
        gang = self._gangs.of(pod.uid) if self._gangs else None
        rows = (cluster.nodes.row_of(cluster.placed[uid].node_name) for uid in (gang.members[PLACED] if gang else ()))
        anchors = Counter(
            tuple(cluster.nodes[row].labels.get(key, "") for key in keys) for row in rows if row is not None
        )
        if anchors or cluster.nominees.node_of(pod.uid):
            teams = suited = teams[:1]
        domain = anchors.most_common(1)[0][0] if anchors else ()
        has_domains = bool(keys) and HOSTNAME not in keys  # No node can grow, so it must be a new one.
        names = [str(team) for team in teams] or [""]

        def ranked() -> list[Domain]:
            domains = roomiest_first(self._parts.judge(pod), keys) if has_domains else []
            found = [(name, *each) for each in domains or [()] for name in names if name or each]
            return sorted(found, key=lambda each: each[0] not in map(str, suited))

        if not anchors and (has_domains or len(teams) > 1):
            search = progress.searches.get(request.key)
            if search and (
                not search.domain or (search.domain[0] in names and len(search.domain) - 1 in (0, len(keys)))
            ):
                request.search = search.advanced(ranked, cluster.now, is_refused=request.key in progress.refused)
            else:
                request.search = Search.begin(ranked(), cluster.now)
            domain = request.search.domain[1:]
            teams = [team for team in teams if request.search.domain[:1] in ((), (str(team),))]
        return domain, room.nodes_under(members, teams) if room else {}

    def _without_room(self, members: list[Pod], labels: Mapping[str, str]) -> list[Pod]:
        """Leave out the members whose held node has these labels, and has room for them already."""
        cluster, lacking = self._cluster, []
        free: dict[int, FreeRoom] = {}
        for pod in members:
            row = nominated_row(self._parts.judge(pod))
            is_inside = row is not None and labels.items() <= cluster.nodes[row].labels.items()
            if row is not None and is_inside and not free.setdefault(row, FreeRoom(cluster, row)).lacking(pod):
                free[row].add(pod)
            else:
                lacking.append(pod)
        return lacking


def _share(room: QuotaRoom, ranked: list[tuple[Request, list[Pod]]], progress: Progress) -> Work[None]:
    """Count each unit under one quota. A gang stays with the one that its search has reached."""
    yield from room.count_others({pod.uid for request, _ in ranked for pod in request.pods})
    for request, members in ranked:
        search = progress.searches.get(request.key)
        for unit in [members] if request.is_gang else ([pod] for pod in members):
            room.admit(unit, search.domain[0] if search and search.domain else "")
            yield MAY_SET_ASIDE


def _terms(nodes: NodeSet) -> list[Selector]:
    """Write out a quota's nodes as alternatives. A node is outside another quota if it fails any one requirement."""
    opposites = [
        sorted((evolve(need, operator=_OPPOSITE[need.operator]) for need in other.requirements), key=str)
        for other in sorted(nodes.besides, key=str)
    ]
    return [nodes.selector & Selector(frozenset(each)) for each in islice(product(*opposites), _MOST_NODE_TERMS + 1)]


def rank(pod: Pod) -> tuple[int, float, str]:
    """Order pods by priority, and then by age."""
    return -pod.priority, pod.created or 0.0, pod.name


def _together(placeholders: list[Placeholder], request: Request, keys: Domain, domain: Domain) -> list[Placeholder]:
    """Keep a gang's placeholders in this domain, or with none in one that the autoscaler chooses."""
    if HOSTNAME in keys and placeholders and not domain:
        placeholders[0].requests = sum((Counter(each.requests) for each in placeholders), Counter[str]())
        return placeholders[:1]
    search = request.search
    tried = [each[-1] for each in search.tried if len(each) > 1] if search and not search.domain else []
    for placeholder in placeholders:
        for key, value in zip(keys, domain, strict=False):
            placeholder.require(key, "In", [value])
        if not domain:
            for key in keys:
                placeholder.relate(key, {REQUEST: request.key}, attracts=True)
            if tried:
                placeholder.require(keys[-1], "NotIn", tried)
    return placeholders
