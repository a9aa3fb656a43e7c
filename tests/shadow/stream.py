"""The shadow beside the real kube-scheduler, on a cluster that changes while both work."""

import json
import time
from collections import Counter
from random import Random

from scheduler.sandbox import Sandbox, wait_until
from tests.builders import (
    HOSTNAME,
    ZONE,
    attracts,
    claim,
    container,
    node,
    pod,
    priority_class,
    repels,
    spread,
    storage_class,
    volume,
    workload,
)
from tests.deploy.support import rendered
from tests.live import Service, grant, placements, read_decisions

ACCOUNT = "system:serviceaccount:default:shadow"
AUDIT = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{"level": "Metadata", "users": [ACCOUNT]}]}
THEIRS = {"schedulerName": "default-scheduler"}
BATCH = 50


def make_node(index):
    gpu = {"taints": {"gpu": "NoSchedule"}, "extra": {"example.com/gpu": "8"}} if index % 10 == 9 else {}
    return node(f"n{index}", cpu=16, zone="abc"[index % 3], labels={"disk": "ssd" if index % 2 else "hdd"}, **gpu)


def make_pod(index, random, nodes):
    """A pod, after whatever it needs. Pods come in groups that constrain one another."""
    name, sort = f"p{index}", random.randrange(12)
    group = {"app": f"s{sort}-{index // 200}"}
    gpu = container(resources={"limits": {"example.com/gpu": "1"}})
    pinned = {"cpu": "7", "nodeSelector": {HOSTNAME: f"n{random.randrange(nodes)}"}}  # So that some must preempt.
    fields = [
        {},
        {"memory": "1Gi", "nodeSelector": {"disk": "ssd"}},
        {"containers": [gpu], "tolerations": [{"key": "gpu", "operator": "Exists"}]},
        {"topologySpreadConstraints": [spread(group)]},
        {"topologySpreadConstraints": [spread(group), spread(group, HOSTNAME, nodeTaintsPolicy="Honor")]},
        {"affinity": repels(group)},
        {"affinity": attracts(group, ZONE)},
        {"containers": [container(ports=[{"containerPort": 80, "hostPort": 8000 + index // 400}])]},
        {"claims": [name], "topologySpreadConstraints": [spread(group, maxSkew=2)]},
        {"cpu": random.choice(["1", "2", "2", "40"])},
        {"cpu": "2", "priorityClassName": "high", **(pinned if index % 3 == 0 else {})},
        {"labels": {"app": f"s3-{index // 200}"}},  # Counted by a spread that it need not keep.
    ][sort]
    hosts = [f"n{each}" for each in random.sample(range(nodes), 3)] if sort == 8 else []
    needs = [*(volume(f"{name}-{host}", host=host) for host in hosts), *([claim(name)] if hosts else [])]
    return [*needs, pod(name, **{"labels": group, "cpu": "200m", **THEIRS, **fields})]


def run_stream(pods, tmp_path, *, backlog=False):
    """Assert that the shadow agrees on everything but a quorum, and writes nothing. Return the figures.

    With `backlog`, kube-scheduler starts once every pod exists, so that its binds wait long for its rate limit.
    """
    random, nodes, path = Random(backlog), max(10, pods // 30), tmp_path / "decisions.jsonl"
    with Sandbox(controllers=True, kubelet=True, audit=AUDIT) as box:
        api = box.api
        api.create_all([*map(make_node, range(nodes)), storage_class("local"), priority_class("high", 100)])
        token = grant(box, "shadow", rendered({"shadow": {"enabled": True}})["ClusterRole", "berth-read"]["rules"])
        shadow = Service(box, "--shadow", "--decision-log", path, kubeconfig=box.kubeconfig_for(token=token))
        if not backlog:
            box.start_kube_scheduler({"clientConnection": {"qps": 500, "burst": 1000}})

        def all_judged():
            shadow.process.check_running()
            last = {line["pod"]: line.get("node") for line in read_decisions(path)}
            if len(last) < 0.95 * pods:
                return False
            now = {f"default/{each['metadata']['name']}": each["spec"].get("nodeName") for each in api.list("Pod")}
            return now.items() <= last.items() and not shadow.metric("berth_shadow_in_doubt")

        def churn():
            judged = sorted({line["pod"] for line in read_decisions(path) if "node" in line})
            for key in random.sample(judged, min(3, len(judged))):
                api.delete("Pod", key.removeprefix("default/"), grace_seconds=0)
            api.patch("Node", f"n{random.randrange(3)}", {"spec": {"unschedulable": random.random() < 0.3}})

        for start in range(0, pods, BATCH):
            api.create_all([obj for index in range(start, start + BATCH) for obj in make_pod(index, random, nodes)])
            churn()
        if backlog:
            box.start_kube_scheduler()
            for _ in range(pods // BATCH):
                time.sleep(1)
                churn()
        wait_until(all_judged, "every pod to be judged", timeout=600, interval=1)
        stream = read_decisions(path)
        assert [line for line in stream if line["result"] != "agreed"] == []

        api.create_all([node(f"db{index}", labels={"db": "yes"}, taints={"db": "NoSchedule"}) for index in (1, 2)])
        place = {"nodeSelector": {"db": "yes"}, "tolerations": [{"key": "db", "operator": "Exists"}]}
        api.create(workload("StatefulSet", "db", 3, annotations={"berth/ha-policy": "quorum"}, **THEIRS, **place))
        shadow.wait_for_log(r"bound default/db-\d to db\d, which Berth would refuse: HighAvailability: ")
        wait_until(lambda: len(placements(box, labels="app=db")) == 3 and all_judged(), "the quorum", interval=0.5)
        differences = [line for line in read_decisions(path) if line["result"] != "agreed"]
        assert [(line["result"], line["rule"]) for line in differences] == [("would_refuse", "HighAvailability")]
        assert shadow.metric("berth_shadow_decisions_total", result="would_refuse") == 1
        assert shadow.metric("berth_shadow_decisions_total", result="agreed") >= len(stream)
        figures = {
            "pods": len({line["pod"] for line in stream}),  # A victim can go before its bind is sent.
            "binds": sum("node" in line for line in stream),
            "refusals": sum("node" not in line for line in stream),
            "skipped": shadow.metric("berth_shadow_skipped_total"),
            "preemptors": len({e["message"] for e in api.list("Event") if e["reason"] == "Preempted"}),
            "cpu seconds": shadow.metric("process_cpu_seconds_total"),
            "difference": differences[0]["message"],
        }
        assert shadow.process.stop() == 0

        requests = {
            each["auditID"]: each for each in map(json.loads, (box.directory / "audit.log").read_text().splitlines())
        }
        verbs = Counter(each["verb"] for each in requests.values() if "objectRef" in each)
        assert verbs.keys() == {"list", "watch"}
        assert {each["verb"] for each in requests.values() if "objectRef" not in each} == {"get"}  # Of /version.
        return figures | verbs
