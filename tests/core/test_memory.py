"""Once teams, nodes and pods have come and gone, an engine keeps no more for many of them than for a few."""

import gc
from collections import Counter
from functools import partial
from types import FunctionType, ModuleType

import pytest

from predicates.snapshot import nodes
from scheduler.core.engine import every_pod
from scheduler.core.features import FEATURES
from scheduler.core.holds.feature import Holds
from scheduler.core.holds.following import Following
from tests import builders as build
from tests.offline import Offline
from tests.quorum.support import QUORUM
from tests.quotas.support import gang, gpu_node, job, quota
from tests.rebalance.support import split

LEAVING = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
DAEMON = {"features": (*FEATURES, partial(Holds, 5.0)), "clock": lambda: 0.0}
READER = {"features": (*FEATURES, partial(Following, leader_holds=True)), "serves": every_pod}


def kept_by(root):
    """Count by type the objects that can be reached from this one, leaving out code and its globals."""
    seen, stack = {id(root): root}, [root]
    while stack:
        for each in gc.get_referents(stack.pop()):
            if id(each) not in seen and not isinstance(each, type | ModuleType | FunctionType):
                seen[id(each)] = each
                stack.append(each)
    return Counter(type(each).__name__ for each in seen.values())


def come_and_go(cluster, number, *, leads, contested):
    """One team's life, under names that are never used again."""
    team, host = f"team-{number}", f"node-{number}"
    owner = build.workload("ReplicaSet", team, 2, annotations=split(fixed=1, **{team: 1}))
    others = [build.obj("v1", "Namespace", team), gpu_node(host, labels={team: team, "pool": "fixed"}), owner]
    others += [quota(team, 4, 16)] if number % 3 else []
    running = [
        *gang(team, 2),
        job(team, 2, restartPolicy="Never"),
        job(team, 0, labels={"app": team}, annotations=QUORUM, affinity=build.repels({"app": team})),
        build.replica(owner, "a"),
    ]
    waiting = [*gang(team, 2, 4), job(team, 8), job(team, 4, priority=10), job(team, nodeSelector={team: "no"})]
    waiting = waiting if contested else []
    cluster.apply(*others, *running)
    for pod in running:
        if leads:
            cluster.run()
        cluster.apply(pod | {"spec": pod["spec"] | {"nodeName": host}})
    cluster.apply(*waiting)
    for pod in running:
        if leads:
            cluster.run(after=10)
        cluster.apply(pod | {"spec": pod["spec"] | {"nodeName": host}, "metadata": pod["metadata"] | LEAVING})
    for each in (*running, *waiting, *others):
        cluster.delete(each["metadata"]["name"], each["kind"])


@pytest.mark.parametrize(
    ("options", "leads", "contested"),
    [(DAEMON, True, True), (DAEMON, True, False), (DAEMON, False, True), (READER, False, True)],
    ids=["a leader", "a leader that never evicts", "a standby", "a reader"],
)
def test_what_has_gone_is_not_kept(options, leads, contested, monkeypatch):
    monkeypatch.setattr(nodes, "_MAX_COLUMNS", 16)
    cluster = Offline(quota("lasting", 1), **options)

    def kept_after(numbers):
        for number in numbers:
            come_and_go(cluster, number, leads=leads, contested=contested)
        for _ in range(2):  # What was used since the last time is spared once.
            cluster.engine.tidy()
        return kept_by(cluster.engine)

    before = kept_after(range(30))
    growth = kept_after(range(30, 120)) - before
    assert not {name: count for name, count in growth.items() if count >= 50}
