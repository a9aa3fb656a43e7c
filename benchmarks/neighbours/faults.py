"""Teams with something slow or broken. For most of them, making room is mending it."""

import base64
import re
import socket
from pathlib import Path

import orjson

from benchmarks.neighbours.accounts import ACCOUNTS
from benchmarks.neighbours.team import FULL_MILLIS, Team, amended
from benchmarks.neighbours.webhook import Webhook
from benchmarks.neighbours.workloads import GANG_LABEL
from scheduler.errors import BerthError
from scheduler.sandbox import Object, wait_until
from scheduler.sandbox.api import ignoring


class SlowWebhook(Team):
    name, title = "slow-webhook", "a webhook takes 8 s over each of 300 binds"

    def prepare(self) -> None:
        self.add_nodes(self.scaled(100))
        self._webhook = Webhook(self.box)
        self.stack.enter_context(self._webhook.serving())
        authority = base64.b64encode(self.box.ca_file.read_bytes()).decode()
        binds = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]}
        hook = {
            "name": "slow.example.com",
            "clientConfig": {"url": f"https://127.0.0.1:{self._webhook.server_port}", "caBundle": authority},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.name}},
            "rules": [binds],
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        self.api.create({"kind": "ValidatingWebhookConfiguration", "metadata": {"name": self.name}, "webhooks": [hook]})
        wait_until(self._is_called, "the API server to call the webhook")

    def disturb(self) -> None:
        self.submit(self.pod(f"web-{index}") for index in range(self.scaled(300)))

    def make_room(self) -> int:
        self._webhook.mended.set()
        return len(self.submitted)

    def _is_called(self) -> bool:
        binding = {"metadata": {"name": "none"}, "target": {"name": self.nodes[0]}}
        with ignoring(404):
            self.api.request("POST", f"{self.api.path('Pod', 'none', self.name)}/binding?dryRun=All", binding)
        return self._webhook.called.is_set()


class Throttling(SlowWebhook):
    """The scheduler's account gets a priority level of one seat, which a slow bind then keeps."""

    name, title = "throttling", "API Priority and Fairness throttles the scheduler's account"

    def disturb(self) -> None:
        limited = {"nominalConcurrencyShares": 1, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}
        level = {"type": "Limited", "limited": limited}
        self.api.create({"kind": "PriorityLevelConfiguration", "metadata": {"name": self.name}, "spec": level})
        everything = {"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": True}
        subjects = [{"kind": "ServiceAccount", "serviceAccount": account} for account in ACCOUNTS.values()]
        rules = [{"subjects": subjects, "resourceRules": [everything]}]
        flow = {"priorityLevelConfiguration": {"name": self.name}, "matchingPrecedence": 500, "rules": rules}
        self.api.create({"kind": "FlowSchema", "metadata": {"name": self.name}, "spec": flow})
        wait_until(lambda: self.api.get("FlowSchema", self.name).get("status"), "the FlowSchema to take effect")
        super().disturb()

    def make_room(self) -> int:
        rejections = rf'^apiserver_flowcontrol_rejected_requests_total{{flow_schema="{self.name}"'
        if not re.search(rejections, self.api.request("GET", "/metrics"), re.MULTILINE):
            raise BerthError("the API server rejected none of the scheduler's requests")
        self.api.delete("FlowSchema", self.name)
        return super().make_room()


class DeepPod(Team):
    """It fills the team's only node, so the next pod waits if the scheduler counts it."""

    name, title = "deep-pod", "a pod has `managedFields` nested 1,500 deep"

    def prepare(self) -> None:
        self.add_nodes(1)

    def disturb(self) -> None:
        fields = orjson.Fragment('{"f:a":' * 1500 + "{}" + "}" * 1500)
        entry = {"manager": "m", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1"}
        deep = self.pod(f"on-{self.nodes[0]}", FULL_MILLIS, nodeName=self.nodes[0])
        self.api.create(amended(deep, managedFields=[entry | {"fieldsV1": fields}]))
        self.submit([self.pod("next", FULL_MILLIS)])

    def make_room(self) -> int:
        self.empty(self.nodes)
        return 1


class BrokenConversion(Team):
    """PodGroups are stored in another version than the one that Berth reads."""

    name, title = "conversion", "the PodGroup CRD's conversion webhook is down"
    _GROUP = "scheduling.x-k8s.io"
    _CRD = f"podgroups.{_GROUP}"

    def prepare(self) -> None:
        self.add_nodes(1)
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        versions = [{"name": v, "served": True, "storage": v == "v1", "schema": schema} for v in ("v1", "v1alpha1")]
        names = {"kind": "PodGroup", "plural": "podgroups"}
        spec = {"group": self._GROUP, "scope": "Namespaced", "names": names, "versions": versions}
        metadata = {"name": self._CRD, "annotations": {"api-approved.kubernetes.io": "unapproved"}}
        self.api.create({"kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec})
        wait_until(lambda: self._add_group("earlier"), "PodGroups to be served")

    def disturb(self) -> None:
        down = self.stack.enter_context(socket.socket())
        down.bind(("127.0.0.1", 0))  # It never listens, so connections are refused.
        hook = {
            "clientConfig": {"url": f"https://127.0.0.1:{down.getsockname()[1]}"},
            "conversionReviewVersions": ["v1"],
        }
        self._convert({"strategy": "Webhook", "webhook": hook})
        wait_until(self._is_broken, "conversions to fail")
        self._add_group("gang")
        self.submit(amended(self.pod(f"worker-{index}"), labels={GANG_LABEL: "gang"}) for index in range(8))

    def make_room(self) -> int:
        self._convert(None)
        return len(self.submitted)

    def _convert(self, conversion: Object | None) -> None:
        self.api.patch("CustomResourceDefinition", self._CRD, {"spec": {"conversion": conversion}})

    def _path(self, version: str) -> str:
        return f"/apis/{self._GROUP}/{version}/namespaces/{self.name}/podgroups"

    def _add_group(self, name: str) -> bool:
        group = {"apiVersion": f"{self._GROUP}/v1", "kind": "PodGroup", "metadata": {"name": name}}
        with ignoring(404):
            return bool(self.api.request("POST", self._path("v1"), group | {"spec": {"minMember": 8}}))
        return False

    def _is_broken(self) -> bool:
        with ignoring(500):
            return not self.api.request("GET", f"{self._path('v1alpha1')}/earlier")
        return True


class SlowRule(Team):
    """It has room from the start, and the rule stays slow."""

    name, title, berth_only = "slow-rule", "a pod asks for a user's rule that takes 25 ms a node, on 500 nodes", True

    def prepare(self) -> None:
        self.add_nodes(self.scaled(500))
        folder = Path(__file__).with_name("rules")
        self.berth_flags = {"plugins-dir": folder, "config": folder / "profile.yaml"}

    def disturb(self) -> None:
        self.submit([amended(self.pod("asks"), annotations={"example.com/slow": "yes"})])

    def make_room(self) -> int:
        return 1
