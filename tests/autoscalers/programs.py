"""Cluster Autoscaler, from the folder that BERTH_PROGRAMS names, on loopback."""

from collections import Counter

import yaml

from benchmarks.operators import program
from scheduler.sandbox import free_port, wait_until
from tests.builders import node, obj

NODE_GROUP = "node-group"
SCAN_SECONDS = 2
UNNEEDED_SECONDS = 8
_KWOK = "cluster-autoscaler.kwok.nodegroup/"


class ClusterAutoscaler:
    """With its kwok provider, whose nodes are only objects. `groups` has each group's node and limits, by name."""

    def __init__(self, box, groups, *, scales_down=True):
        self.box, self._groups, self._seen = box, groups, {}
        templates = [self.new_node(name, name) for name in groups]
        for name, fields in groups.items():
            box.api.create_all(self.new_node(f"{name}-{index}", name) for index in range(fields.get("nodes", 0)))
        self._first = set(self.nodes())
        config = {
            "apiVersion": "v1alpha1",
            "readNodesFrom": "configmap",
            "nodegroups": {"fromNodeLabelKey": NODE_GROUP},
            "nodes": {"skipTaint": True},
            "configmap": {"name": "kwok-provider-templates"},
        }
        listed = {"apiVersion": "v1", "kind": "List", "items": templates}
        for name, content in (("config", config), ("templates", listed)):
            box.api.create(obj("v1", "ConfigMap", f"kwok-provider-{name}", data={name: yaml.safe_dump(content)}))
        flags = {
            "cloud-provider": "kwok",
            "kubeconfig": box.kubeconfig,
            "namespace": box.namespace,
            "address": f"127.0.0.1:{free_port()}",
            "leader-elect": "false",
            "scan-interval": f"{SCAN_SECONDS}s",
            "scale-down-unneeded-time": f"{UNNEEDED_SECONDS if scales_down else 3600}s",
            "scale-down-delay-after-add": "0s",
            "unremovable-node-recheck-timeout": "2s",
            "node-delete-delay-after-taint": "1s",
            "initial-node-group-backoff-duration": "4s",
            "max-node-group-backoff-duration": "4s",
            "kube-client-qps": 100,
            "v": 2,
        }
        env = {"KWOK_PROVIDER_MODE": "local", "POD_NAMESPACE": box.namespace, "KUBECONFIG": str(box.kubeconfig)}
        command = [program("cluster-autoscaler"), *(f"--{name}={value}" for name, value in flags.items())]
        self.process = box.spawn(command, "cluster-autoscaler", env)
        self.scan(1)

    def new_node(self, name, group):
        fields = dict(self._groups[group])
        fields.pop("nodes", None)
        most, labels = fields.pop("most", 10), fields.pop("labels", {})
        built = node(name, labels={NODE_GROUP: group} | labels, **fields)
        built["metadata"]["annotations"] = {
            "kwok.x-k8s.io/node": "fake",
            f"{_KWOK}name": group,
            f"{_KWOK}max-count": str(most),
        }
        built["spec"]["providerID"] = f"kwok:{name}"
        built["status"]["conditions"] = [{"type": "Ready", "status": "True"}]
        return built

    def nodes(self):
        """Each node's group, by its name."""
        found = {each["metadata"]["name"]: each["metadata"]["labels"][NODE_GROUP] for each in self.box.api.list("Node")}
        self._seen |= found
        return found

    def bought(self):
        """How many nodes each group has been seen to gain, even if they have gone again."""
        self.nodes()
        return Counter(group for name, group in self._seen.items() if name not in self._first)

    def scan(self, times=4):
        """Wait until it has looked at the cluster so many more times, as its status shows."""
        moments = set()

        def has_scanned():
            self.process.check_running()
            self.nodes()
            if status := self.box.api.find("ConfigMap", "cluster-autoscaler-status"):
                moments.add(status["metadata"]["resourceVersion"])
            return len(moments) > times

        wait_until(has_scanned, "the autoscaler's scans", timeout=60 + 5 * times, interval=0.2)
