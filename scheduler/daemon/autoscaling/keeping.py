"""Keep an autoscaler from removing a node whose pods Berth could place nowhere else.

The autoscaler believes that such a pod can move, since it does not know Berth's rules. So one pod of the node is marked
with the annotations that stop Cluster Autoscaler and Karpenter, for as long as a trial cannot empty the node.
"""

import asyncio
import logging
from collections.abc import Collection
from random import Random

from attrs import evolve

from predicates.model.meta import KEPT
from predicates.model.nodes import Node
from predicates.model.pods import Pod, belongs_to_node
from predicates.model.selectors import equal_to
from predicates.rule import RuleError
from predicates.snapshot.arrays import Mask
from predicates.snapshot.changes import NODE_CHANGED
from scheduler.core.feature import Feature
from scheduler.core.parts import Parts
from scheduler.core.placement import choose, only
from scheduler.core.planning.trial import Trial
from scheduler.core.work import MAY_SET_ASIDE, Work
from scheduler.daemon.autoscaling.needs import Needs
from scheduler.daemon.autoscaling.presence import KARPENTER, Presence
from scheduler.daemon.between_steps import in_slices
from scheduler.kube import writes
from scheduler.kube.client import Client
from scheduler.kube.errors import RequestError
from scheduler.service.informers import Informers

log = logging.getLogger(__name__)

_MARKS = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}
_CANDIDATE = "DeletionCandidateOfClusterAutoscaler"  # The taint of a node that will go unless it is needed meanwhile.
_DRAINING = ("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted")
_PERIOD_SECONDS = 2.0
_PAUSE_FACTOR = 20  # It pauses for so many times as long as the trials took.


class NodesToKeep(Feature):
    """Works out which pods to mark, with no I/O."""

    def __init__(self, needs: Needs, parts: Parts) -> None:
        self._needs, self._parts, self._cluster = needs, parts, parts.state.cluster

    def pods_to_mark(self, scheduler_names: Collection[str], *, empty_nodes_go: bool) -> Work[dict[str, Pod]]:
        """Return by UID one pod of each node that must stay.

        A pod may not count on a node that is itself about to go. Those nodes are tried last and in one trial, so that
        two of them do not count on the same room.
        """
        cluster, at_stake, going = self._cluster, dict[str, list[Pod]](), set[str]()
        for name in [node.name for node in cluster.nodes]:
            if (row := cluster.nodes.row_of(name)) is not None and not _is_draining(node := cluster.nodes[row]):
                pods = [pod for pod in cluster.load.pods_on(row) if not (pod.terminating or belongs_to_node(pod))]
                ours = (pod for pod in pods if pod.scheduler_name in scheduler_names)
                if limited := list(filter(self._needs.has_own_limits, ours)):
                    at_stake[name] = limited
                is_going = any(taint.key == _CANDIDATE for taint in node.taints) or (empty_nodes_go and not pods)
                if is_going and not any(KEPT in pod.annotations for pod in limited):
                    going.add(name)
            yield MAY_SET_ASIDE
        marked: dict[str, Pod] = {}
        staying, masked_at = ~only(going, cluster), cluster.versions.now
        with self._parts.trial() as trial:
            for name in sorted(at_stake, key=lambda name: (name in going, name)):
                if cluster.versions.of(NODE_CHANGED) > masked_at:
                    staying, masked_at = ~only(going, cluster), cluster.versions.now
                if (row := cluster.nodes.row_of(name)) is None:
                    continue
                pods, mark = [pod for pod in at_stake[name] if pod.uid in cluster.placed], trial.mark()
                stuck = yield from self._first_stuck(trial, pods, row, staying)
                if stuck or name not in going:
                    trial.rewind(mark)
                if stuck:
                    pod = next((pod for pod in pods if KEPT in pod.annotations), stuck)
                    marked[pod.uid] = pod
                    going.discard(name)
                    staying[row] = True
                yield MAY_SET_ASIDE
        return marked

    def _first_stuck(self, trial: Trial, pods: list[Pod], row: int, staying: Mask) -> Work[Pod | None]:
        """Move these pods off their node in the trial, and return the first whose replacement finds no other."""
        nodes, elsewhere = self._cluster.nodes, staying.copy()
        elsewhere[row] = False
        allowed = [elsewhere & self._parts.nodes_like(pod) for pod in pods]
        trial.evict(pods)
        for pod, among in zip(pods, allowed, strict=True):
            domain = equal_to({key: nodes[row].labels.get(key, "") for key in self._parts.gangs.shared_labels(pod)})
            try:
                verdict = self._parts.judge(evolve(pod, node_name="", created=self._cluster.now))
                if (target := choose(verdict, Random(0), among & nodes.matching(domain, nodes.rows))) is None:
                    return pod
                trial.place(verdict, target)
            except RuleError:
                return pod
            yield None
        return None


def _is_draining(node: Node) -> bool:
    """Return whether it is too late to keep the node. A mark would then only hold up its drain."""
    return any(taint.key in _DRAINING for taint in node.taints)


class Keeping:
    """Writes the marks, and takes them away again."""

    def __init__(self, informers: Informers, client: Client, nodes: NodesToKeep, presence: Presence) -> None:
        """`client` must be guarded by the Lease."""
        self._informers, self._client, self._nodes, self._presence = informers, client, nodes, presence
        self.kept = 0

    async def run(self) -> None:
        """Keep the marks up to date until cancelled. With no autoscaler, it only clears an earlier leader's."""
        informers, engine, presence = self._informers, self._informers.engine, self._presence
        while True:
            await informers.synced()
            found, wanted, seconds = presence.found, dict[str, Pod](), 0.0
            if found:
                informers.submit(lambda: None)  # This moves the engine's clock.
                work = self._nodes.pods_to_mark(engine.profiles, empty_nodes_go=KARPENTER in found)
                wanted, seconds = await in_slices(informers, work)
            self.kept = len(wanted)
            is_done = await self._apply(wanted)
            await asyncio.sleep(max(_PERIOD_SECONDS, _PAUSE_FACTOR * seconds))
            while is_done and not (found or presence.found):
                await presence.changed.wait()

    async def _apply(self, wanted: dict[str, Pod]) -> bool:
        """Mark these pods, and then unmark the others. Return whether every write went through."""
        engine = self._informers.engine
        marked = await self._informers.between_steps(
            lambda: {uid: pod for uid, pod in engine.cluster.placed.items() if KEPT in pod.annotations}
        )
        is_done = True
        for uid, pod in (*wanted.items(), *marked.items()):
            if (uid in wanted) == (uid in marked) or pod.scheduler_name not in engine.profiles:
                continue
            if engine.unbound(uid):  # A write would fail its bind, so it is marked in the next pass.
                continue
            if uid in wanted:  # What the pod's owner has said stands.
                added = {key: value for key, value in _MARKS.items() if key not in pod.annotations}
                changes: dict[str, str | None] = {**added, KEPT: ",".join(added)}
            else:
                changes = dict.fromkeys([KEPT, *(key for key in pod.annotations[KEPT].split(",") if key in _MARKS)])
            try:
                await writes.annotate(self._client, pod, changes)
            except RequestError as error:
                log.debug("Cannot mark or unmark %s: %s", pod.key, error)
                is_done = False
            else:
                log.info(
                    "%s node %s for %s", "Keeping" if uid in wanted else "No longer keeping", pod.node_name, pod.key
                )
        return is_done
