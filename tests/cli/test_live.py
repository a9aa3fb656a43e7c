"""The read-only commands against the real control plane."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from scheduler.sandbox import tool, wait_until
from scheduler.sandbox.api import ignoring
from tests.builders import container, node, obj, pod, pod_spec, repels, workload
from tests.live import Service, placements, wait_pending
from tests.proxy import Proxy


def kubectl(box, *arguments):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = os.environ | {"KUBECONFIG": str(box.kubeconfig), "PATH": path}
    return subprocess.run([tool("kubectl"), *arguments], env=env, capture_output=True, text=True, check=True).stdout


def test_reads_the_cluster_and_writes_nothing(box, berth, monkeypatch):
    box.api.create_all([node("n"), pod("low", on="n", cpu=4), pod("p", cpu=1)])
    before = box.api.list("Pod")
    with Proxy(box) as proxy:
        monkeypatch.setenv("KUBECONFIG", str(proxy.kubeconfig))
        assert berth("explain", [node("m"), pod("q")]).lines[0] == "default/q would go to m (1 of 1 node can take it)"
        assert proxy.seen() == []

        assert "n: has 0 cpu free, needs 1" in berth("explain", "p").lines
        assert berth("simulate", [node("m")], "--live", "-o=json").json["placed"] == {f"{box.namespace}/p": "m"}
        both = berth("explain", [workload("StatefulSet", "db", 2)], "--kubeconfig", proxy.kubeconfig, "-o=json")
        assert {each["name"]: each["node"] for each in both.json["pods"]} == {"p": None, "db-0": "n"}
        assert berth("audit").status == 0
        assert {(request.method, request.is_watch) for request in proxy.seen()} == {("GET", False)}
    assert [each["spec"] for each in box.api.list("Pod")] == [each["spec"] for each in before]


def test_as_a_kubectl_plugin(box):
    box.api.create_all([node("n"), pod("p")])
    assert kubectl(box, "berth", "explain", "pod/p").startswith(f"{box.namespace}/p would go to n")


def test_a_server_that_refuses_or_is_silent(box, berth, monkeypatch):
    box.api.create_all([node("n"), pod("p")])
    with Proxy(box) as proxy:
        command = ("explain", "--kubeconfig", proxy.kubeconfig)
        proxy.when(path="/limitranges").answer(403)
        tolerated = berth(*command)
        assert (tolerated.status, "would go to n" in tolerated.out) == (0, True)
        assert "Not allowed to list limitranges" in tolerated.err

        proxy.when(path="/persistentvolumes").answer(403)
        failures = {"cannot list persistentvolumes": berth("audit", "--kubeconfig", proxy.kubeconfig)}
        proxy.when().hang()
        monkeypatch.setattr("scheduler.kube.live._FIRST_ANSWER_SECONDS", 0.2)
        failures["no answer in time"] = berth(*command)
    failures["connection refused"] = berth(*command)
    failures["401 Unauthorized"] = berth("audit", "--kubeconfig", box.kubeconfig_for(token="wrong"))
    for words, result in failures.items():
        assert (result.status, result.out, result.err.count("\n")) == (1, "", 1)
        assert words in result.err


def test_a_simulated_dump_agrees_with_the_daemon(box, berth, tmp_path, pytestconfig):
    box.api.create(obj("scheduling.k8s.io/v1", "PriorityClass", f"high-{box.namespace}", value=100))
    box.api.create_all([*(node(zone, zone=zone) for zone in "abc"), node("gpu", taints={"gpu": "NoSchedule"})])
    gang = {"labels": {"scheduling.x-k8s.io/pod-group": "train"}, "annotations": {"berth/gang-size": "4"}}
    box.api.create_all(
        [
            pod("low", on="a", cpu=3),
            pod(
                "urgent", cpu=2, priorityClassName=f"high-{box.namespace}", nodeSelector={"kubernetes.io/hostname": "a"}
            ),
            pod("huge", cpu=5),
            pod("gated", schedulingGates=[{"name": "quota"}]),
            *(pod(f"train-{index}", cpu=3, **gang) for index in range(4)),
            workload("StatefulSet", "db", 3, cpu=0.5, annotations={"berth/ha-policy": "quorum"}),
            workload("Deployment", "web", 3, cpu=0.5, affinity=repels({"app": "web"})),
        ]
    )
    wait_until(lambda: len(box.api.list("Pod")) == 14, "the controllers to create their pods")
    dump = tmp_path / "dump.yaml"
    kinds = re.search(r"ns,no,po,\S+", (pytestconfig.rootpath / "docs" / "input-files.md").read_text())[0]
    dump.write_text(kubectl(box, "get", kinds, "-A", "-o", "yaml"))
    simulated = json.loads(berth("simulate", "-f", dump, "-o=json").out.replace(f"{box.namespace}/", ""))
    assert (len(simulated["placed"]), simulated["preempted"]) == (7, ["low"])

    Service(box, "--leader-elect=false")
    wait_until(lambda: placements(box).keys() == simulated["placed"].keys(), "the same pods to be bound")
    for name in simulated["unschedulable"]:
        wait_pending(box, name)
    assert {p["metadata"]["name"] for p in box.api.list("Pod") if "nodeName" not in p["spec"]} == set(
        simulated["unschedulable"]
    )


NEVER = {"restartPolicy": "Never"}
INDEXED = {"completionMode": "Indexed", "completions": 2, "parallelism": 2}
IGNORING = {"podFailurePolicy": {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}}
# A Job's spec, and what a release changes in it. `pod` and `labels` are of its template.
JOB_UPDATES = {
    "same": ({}, {}),
    "same-policy": (IGNORING, {}),
    "parallelism": ({"completions": 2}, {"parallelism": 2}),
    "requests": ({}, {"pod": {"cpu": 1}}),
    "labels": ({}, {"labels": {"chart": "2"}}),
    "selector": ({}, {"pod": {"nodeSelector": {"a": "b"}}}),
    "suspended-selector": ({"suspend": True}, {"pod": {"nodeSelector": {"a": "b"}}, "labels": {"chart": "2"}}),
    "suspended-container": ({"suspend": True}, {"pod": {"containers": [container("other")]}}),
    "completions": ({"completions": 2}, {"completions": 3}),
    "elastic": (INDEXED, {"completions": 3, "parallelism": 3}),
    "mode": ({"completions": 2, "parallelism": 2}, INDEXED),
    "policy": ({}, IGNORING),
}


def test_the_gate_refuses_the_changes_to_a_job_that_the_server_refuses(box, berth):
    def job(name, pod=None, labels=None, **spec):
        template = {"metadata": {"labels": labels or {}}, "spec": pod_spec(**NEVER, **(pod or {}))}
        metadata = {"name": name, "namespace": box.namespace}
        return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"template": template, **spec}}

    box.api.create_all([node("n"), *(job(name, **spec) for name, (spec, _) in JOB_UPDATES.items())])
    release, refused = [job(name, **spec | change) for name, (spec, change) in JOB_UPDATES.items()], set()
    for name, each in zip(JOB_UPDATES, release, strict=True):
        with ignoring(422):
            box.api.request("PATCH", box.api.path("Job", name) + "?dryRun=All", each, "application/merge-patch+json")
            continue
        refused.add(f"Job {box.namespace}/{name}")
    result = berth("simulate", release, "--kubeconfig", box.kubeconfig, "--fail-on-pending", "-o=json")
    assert (result.status, len(refused)) == (2, 7)
    assert {each["subject"] for each in result.json["unjudged"]} == refused
