"""Carry cases out side by side in one cluster, with Helm, the eviction API, the real controllers and `berth run`.

What happened is read from the API server alone, by code that shares nothing with the gate.
"""

import io
import json
import time
from collections import Counter, defaultdict
from contextlib import redirect_stderr, redirect_stdout
from random import Random

from attrs import frozen

from scheduler.analysis.scenario import DEPENDS_ON_ORDER
from scheduler.cli.main import main
from scheduler.sandbox import tool, wait_until
from scheduler.sandbox.api import ApiError, ignoring
from tests.builders import ZONE
from tests.gate.cases import CLASSES
from tests.live import Service

_QUIET_SECONDS = 5  # A stall shows only in that nothing more happens. Helm looks every two seconds.
_TIMEOUT_SECONDS = 300
_TIE_TRIES = 40
_DUMPED = (
    "Node",
    "PriorityClass",
    "Pod",
    "Deployment",
    "ReplicaSet",
    "StatefulSet",
    "Job",
    "PodDisruptionBudget",
    "ResourceQuota",
)
# From outside, a pod that waits looks the same whatever the gate calls it.
_SEEN_AS = {"Pending": "pods", "Down": "pods", "NoScheduler": "pods", "Budget": "budget", "Quorum": "quorum"}


@frozen
class Result:
    seed: int
    reasons: frozenset[str]  # The gate's.
    happened: frozenset[str]  # What went wrong, of pods, budget and quorum.
    is_tie: bool  # The verdicts differ, and the gate gives the other with another seed or order.

    @property
    def agrees(self):
        return bool(self.reasons) == bool(self.happened)

    @property
    def agrees_on_why(self):
        return {_SEEN_AS[each] for each in self.reasons} == self.happened


def simulate(*arguments):
    """The gate's reasons, and whether it would have none with the release and the drain in the other order."""
    with redirect_stdout(out := io.StringIO()), redirect_stderr(err := io.StringIO()):
        status = main(["simulate", "--fail-on-pending", "-o=json", *map(str, arguments)])
    assert status in (0, 1), err.getvalue()
    reasons = frozenset(each["reason"] for each in json.loads(out.getvalue())["failures"])
    assert status == bool(reasons)
    return reasons, DEPENDS_ON_ORDER in err.getvalue()


class Stage:
    def __init__(self, box, cases, directory):
        self._box, self._api, self._cases, self._directory = box, box.api, cases, directory
        self._helm, self._to_evict = {}, {}

    def compare(self, patience_seconds):
        """A verdict that differs is given `patience_seconds` more to come true."""
        self._set_up()
        before = self._settle(lambda _: True, quiet_seconds=0)
        dump = [each for kind in _DUMPED for each in self._api.list(kind, "")]
        predicted = {
            case.seed: simulate("--kubeconfig", self._box.kubeconfig, *self._flags(case))[0] for case in self._cases
        }
        for case in self._cases:
            self._begin(case, before[case.namespace])
        deadline = time.monotonic() + patience_seconds

        def results(after):
            faults = {
                case.seed: self._faults(case, before[case.namespace], after[case.namespace]) for case in self._cases
            }
            return [Result(seed, predicted[seed], frozenset(each), False) for seed, each in faults.items()]

        after = self._settle(
            lambda pods: all(each.agrees_on_why for each in results(pods)) or time.monotonic() > deadline
        )
        for case in self._cases:
            own = [each for each in dump if _belongs(each, case)]
            (self._directory / case.namespace / "before.json").write_text(json.dumps(own))
            (self._directory / case.namespace / "after.json").write_text(json.dumps(after[case.namespace]))
        return [
            Result(case.seed, each.reasons, each.happened, not each.agrees and self._is_tie(case))
            for case, each in zip(self._cases, results(after), strict=True)
        ]

    def _set_up(self):
        """Start every pod on the node that its case names, so that a seed always gives the same cluster."""
        api = self._api
        api.create_all([*CLASSES, *(each for case in self._cases for each in case.nodes)])
        api.create_all({"kind": "Namespace", "metadata": {"name": case.namespace}} for case in self._cases)
        api.create_all(app.manifest(case.namespace) for case in self._cases for app in case.others)
        for case in self._cases:
            (self._directory / case.namespace / "templates").mkdir(parents=True)
        installs = [self._run_helm(case, case.installed, "install") for case in self._cases if case.release]
        for process in installs:
            assert process.wait(_TIMEOUT_SECONDS) == 0, process.log()
        left = {(case.namespace, name): nodes[::-1] for case in self._cases for name, nodes in case.places.items()}

        def bind():
            for pod in api.list("Pod", "", fields="spec.nodeName="):
                namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
                if nodes := left.get((namespace, _app(pod))):
                    binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": nodes.pop()}}
                    api.request("POST", api.path("Pod", name, namespace) + "/binding", binding)
            return not any(left.values())

        wait_until(bind, "the first pods", timeout=_TIMEOUT_SECONDS, interval=0.2)
        wanted = sum(app.replicas for case in self._cases for app in case.installed + case.others)
        wait_until(lambda: len(api.list("Pod", "")) == wanted, "the pods that wait", timeout=_TIMEOUT_SECONDS)
        api.create_all(each for case in self._cases for each in case.policies)
        self._daemon = Service(self._box)
        self._daemon.wait_for_log("Became the leader")
        wait_until(lambda: all(each["status"].get("used") for each in api.list("ResourceQuota", "")), "the quotas")

    def _run_helm(self, case, apps, *command):
        chart = self._write_chart(case, apps)
        flags = [
            f"--namespace={case.namespace}",
            f"--kubeconfig={self._box.kubeconfig}",
            "--disable-openapi-validation",
        ]
        homes = {f"HELM_{each}_HOME": str(self._directory / "helm") for each in ("CACHE", "CONFIG", "DATA")}
        return self._box.spawn([tool("helm"), *command, "app", chart, *flags], "helm", homes)

    def _write_chart(self, case, apps):
        chart = self._directory / case.namespace
        (chart / "Chart.yaml").write_text("{apiVersion: v2, name: app, version: 1.0.0}")
        documents = [json.dumps(app.manifest(case.namespace)) for app in apps]
        (chart / "templates" / "all.yaml").write_text("".join(f"---\n# An app\n{each}\n" for each in documents))
        return chart

    def _flags(self, case):
        release = ["-f", self._write_chart(case, case.release) / "templates"] if case.release else []
        return [*release, *(f"--drain={name}" for name in case.drain)]

    def _begin(self, case, pods):
        for name in case.drain:
            self._api.patch("Node", name, {"spec": {"unschedulable": True}})
        self._to_evict[case.seed] = [pod["metadata"] for pod in pods if pod["spec"].get("nodeName") in case.drain]
        if case.release:
            self._helm[case.seed] = self._run_helm(case, case.release, "upgrade", "--wait", "--timeout=1h")

    def _settle(self, is_done, quiet_seconds=_QUIET_SECONDS):
        """Go on with the drains and end the hooks until nothing happens any more. Return the pods by namespace."""
        seen, since, deadline = None, 0.0, time.monotonic() + _TIMEOUT_SECONDS
        while True:
            pods = self._api.list("Pod", "")
            self._act(pods)
            state = {(pod["metadata"]["uid"], pod["status"]["phase"], pod["spec"].get("nodeName")) for pod in pods}
            if state != seen or self._is_busy(pods):
                seen, since = state, time.monotonic()
            elif time.monotonic() >= since + quiet_seconds:
                by_namespace = defaultdict(list)
                for pod in pods:
                    by_namespace[pod["metadata"]["namespace"]].append(pod)
                if is_done(by_namespace):
                    return by_namespace
            assert time.monotonic() < deadline + quiet_seconds, "the cluster does not settle"
            time.sleep(0.4)

    def _is_busy(self, pods):
        for pod in pods:
            is_starting = pod["spec"].get("nodeName") and pod["status"]["phase"] == "Pending"
            is_untried = pod["spec"]["schedulerName"] == "berth" and not pod["status"].get("conditions")
            if is_starting or is_untried or "deletionTimestamp" in pod["metadata"]:
                return True
        if any(self._daemon.metric("scheduler_pending_pods", queue=queue) for queue in ("active", "backoff")):
            return True
        # A Job waits ten seconds or more before it replaces a pod that has failed.
        for job in self._api.list("Job", ""):
            status = job["status"]
            if (
                status.get("failed")
                and not status.get("conditions")
                and status.get("active", 0) < job["spec"]["parallelism"]
            ):
                return self._api.find("ResourceQuota", "team", job["metadata"]["namespace"]) is None
        return False

    def _act(self, pods):
        api = self._api
        for left in self._to_evict.values():
            left[:] = [each for each in left if not self._evict(each)]
        for pod in pods:
            if _app(pod).startswith("hook") and pod["status"]["phase"] == "Running":
                with ignoring(404):
                    name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
                    api.patch("Pod", name, {"status": {"phase": "Succeeded"}}, namespace, subresource="status")
        # A controller that a quota has refused backs off for up to minutes, and is not told when there is room.
        for case in self._cases:
            if any(each["kind"] == "ResourceQuota" for each in case.policies):
                for each in (each for kind in ("ReplicaSet", "StatefulSet") for each in api.list(kind, case.namespace)):
                    touch = {"metadata": {"annotations": {"touched": str(time.monotonic())}}}
                    api.patch(each["kind"], each["metadata"]["name"], touch, case.namespace)

    def _evict(self, metadata):
        """Return whether the pod has gone."""
        name, namespace = metadata["name"], metadata["namespace"]
        options = {"preconditions": {"uid": metadata["uid"]}}
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}, "deleteOptions": options}
        if (self._api.find("Pod", name, namespace) or {}).get("metadata", {}).get("uid") != metadata["uid"]:
            return True
        try:
            self._api.request("POST", self._api.path("Pod", name, namespace) + "/eviction", eviction)
        except ApiError as error:
            if error.status not in (404, 409, 429):
                raise
            return False
        return True

    def _faults(self, case, before, after):
        running, ran = ([pod for pod in pods if pod["status"]["phase"] == "Running"] for pods in (after, before))
        counts, earlier = Counter(map(_app, running)), Counter(map(_app, ran))
        updated = Counter((_app(pod), pod["spec"]["containers"][0]["image"]) for pod in running)
        if any(counts[app.name] < earlier[app.name] for app in case.others):
            yield "pods"
        if any(updated[app.name, app.image] < app.replicas for app in case.release if not app.hook):
            yield "pods"
        if case.release and self._helm[case.seed].poll() != 0:
            assert self._helm[case.seed].poll() is None, self._helm[case.seed].log()
            yield "pods"
        if self._to_evict[case.seed]:
            yield "budget"
        sizes = {app.name: app.replicas for app in case.release}
        for app in (app for app in case.installed + case.others if app.kind == "StatefulSet"):
            was, now = (
                _safety(case, app, size, pods)
                for size, pods in ((app.replicas, ran), (sizes.get(app.name, app.replicas), running))
            )
            if was - now and (app.is_quorum or sizes.get(app.name, app.replicas) >= 3):
                yield "quorum"

    def _is_tie(self, case):
        """Whether the gate gives both verdicts, as ties between nodes and the order of pods or of events change."""
        folder, verdicts = self._directory / case.namespace, set()
        dump = json.loads((folder / "before.json").read_text())
        for seed in range(_TIE_TRIES):
            Random(seed).shuffle(dump)
            (folder / "shuffled.json").write_text(json.dumps(dump))
            reasons, is_race = simulate("-f", folder / "shuffled.json", *self._flags(case), f"--seed={seed}")
            verdicts |= {bool(reasons), bool(reasons) and not is_race}
        return len(verdicts) == 2


def _app(pod):
    return pod["metadata"]["labels"]["app"]


def _belongs(obj, case):
    metadata = obj["metadata"]
    return obj["kind"] == "PriorityClass" or case.namespace in (
        metadata.get("namespace"),
        metadata.get("labels", {}).get("case"),
    )


def _safety(case, app, replicas, pods):
    """What a StatefulSet has: a majority, and for a quorum the kinds of domain of which it could lose any one."""
    zones = {each["metadata"]["name"]: each["metadata"]["labels"][ZONE] for each in case.nodes}
    nodes = [pod["spec"]["nodeName"] for pod in pods if _app(pod) == app.name]
    if (spare := len(nodes) - (replicas // 2 + 1)) < 0:
        return set()
    domains = {"node": Counter(nodes), "zone": Counter(map(zones.get, nodes))} if app.is_quorum else {}
    return {"majority", *(kind for kind, counts in domains.items() if max(counts.values()) <= spare)}
