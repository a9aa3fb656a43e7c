"""The leader's moves, with real controllers and disruption budgets."""

from collections import Counter

from scheduler.sandbox import wait_until
from tests import builders as build
from tests.live import berth as command
from tests.live import read_decisions
from tests.rebalance.live import budget, is_up, layout, rebalancer, wait_for_layout, wait_for_moves
from tests.rebalance.support import QUORUM, split


def test_a_split_and_a_quorum_are_restored_when_their_nodes_return(box, tmp_path):
    spot = build.node("spot", cpu=8, labels={"pool": "spot"})
    zoned = [build.node(name, cpu=8, zone=name[0], labels={"pool": "db"}) for name in ("a1", "a2")]
    small = [build.node(name, cpu=1, zone=name[0], labels={"pool": "db"}) for name in ("b1", "c1")]
    marks = QUORUM | {"berth/ha-enforcement": "preferred"}
    box.api.create_all(
        [
            *(build.node("fixed", cpu=8, labels={"pool": "fixed"}), spot, *zoned, *small),
            build.workload("Deployment", "web", 4, cpu=1, annotations=split(fixed=1, spot=3)),
            build.workload("StatefulSet", "db", 5, cpu=1, annotations=marks, nodeSelector={"pool": "db"}),
            *(budget("web", minAvailable=4), budget("db", maxUnavailable=1)),
        ]
    )
    berth = rebalancer(box, "quorum,split", "--decision-log", path := tmp_path / "decisions.jsonl")
    wait_for_layout(box, "web", f=1, s=3)
    wait_for_layout(box, "db", a=3, b=1, c=1)
    box.api.delete("Node", "spot")
    for pod in box.api.list("Pod", fields="spec.nodeName=spot"):
        box.api.delete("Pod", pod["metadata"]["name"], grace_seconds=0)
    wait_for_layout(box, "web", f=4)
    wait_until(lambda: berth.metric("berth_split_drift_pods", workload="web") == 3, "the drift to show")
    assert berth.metric("berth_group_at_risk", group="db", policy="quorum") == 1

    members, fewest = {}, 5
    box.api.create_all([spot, build.node("b2", zone="b", labels={"pool": "db"})])
    for event, pod in box.api.watch("Pod", box.namespace):  # It starts with the pods that exist.
        if pod["metadata"]["labels"]["app"] == "db":
            members[pod["metadata"]["name"]] = event != "DELETED" and is_up(pod) and pod["spec"]["nodeName"][0]
            up = Counter(filter(None, members.values()))
            fewest = min(fewest, up.total()) if len(members) == 5 else fewest
            if up == {"a": 2, "b": 2, "c": 1}:
                break
    assert fewest == 4
    wait_for_moves(berth, 1)
    assert layout(box, "web") == {"f": 4}
    assert "budget web, which allows no eviction" in command("rebalance", "--kubeconfig", box.kubeconfig).stdout

    box.api.patch("PodDisruptionBudget", "web", {"spec": {"minAvailable": 3}})
    wait_for_layout(box, "web", f=1, s=3)
    wait_for_moves(berth, 4)
    wait_until(lambda: not (berth.metric("berth_split_drift_pods") or berth.metric("berth_group_at_risk")), "no drift")
    assert command("rebalance", "--kubeconfig", box.kubeconfig).stdout == "No moves\n"

    berth.process.stop()
    lines = read_decisions(path)
    moving, moved = ([line for line in lines if line["result"] == result] for result in ("moving", "moved"))
    assert [(line["goal"], line["node"][0], line["target"], line["cause"]) for line in moving] == [
        ("quorum", "a", "b2", "db has 3 in zone a, over its cap of 2"),
        *[("split", "f", "spot", f"web has {count} in pool fixed, over its share of 1") for count in (4, 3, 2)],
    ]
    assert [line["uid"] for line in moved] == [line["uid"] for line in moving]
    placed = {line["pod"]: line["node"] for line in lines if line["result"] == "placed"}
    assert [placed[line["replacement"]] for line in moved] == ["b2", "spot", "spot", "spot"]
