"""containerd and a kubelet, as one node of a sandbox. Only for use inside the namespaces of namespaces.py."""

import json
import os
import subprocess
from pathlib import Path

from scheduler.sandbox import wait_until
from tests.node.namespaces import is_isolated

NODE = "127.0.0.2"
BERTH_IMAGE, SHELL_IMAGE = "localhost/berth:test", "localhost/shell:test"
MAX_PODS = 12

_CONTAINERD = f"""
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.monitor.v1.cgroups"]
[plugins."io.containerd.grpc.v1.cri"]
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
sandbox_image = "{SHELL_IMAGE}"
cni = {{ bin_dir = "/run/cni", conf_dir = "/run/cni" }}
"""
# It names an address and makes no interface, so only a pod with hostNetwork can reach anything.
_CNI_PLUGIN = """#!/bin/sh
cat > /dev/null
echo '{"cniVersion": "0.3.1", "interfaces": [{"name": "eth0", "sandbox": "x"}],
       "ips": [{"version": "4", "address": "127.0.1.1/8", "interface": 0}]}'
"""
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "featureGates": {"KubeletInUserNamespace": True},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "makeIPTablesUtilChains": False,
    "failSwapOn": False,
    "localStorageCapacityIsolation": False,
    "enableServer": False,
    "address": NODE,
    "healthzPort": 0,
    "resolvConf": "",
    "volumePluginDir": "/run/volume-plugins",
    "maxPods": MAX_PODS,
    # The default thresholds judge the machine's disks, and would remove the images.
    "evictionHard": {"memory.available": "100Mi"},
    "imageGCHighThresholdPercent": 100,
}


def start_node(box):
    """Return the kubelet's process once its node is Ready."""
    assert is_isolated(), "a kubelet would change this machine: run `make node`"
    cni = Path("/run/cni")
    cni.mkdir()
    for name in ("loopback", "stub"):
        (cni / name).write_text(_CNI_PLUGIN)
        (cni / name).chmod(0o755)
    (cni / "stub.conf").write_text(json.dumps({"cniVersion": "0.3.1", "name": "stub", "type": "stub"}))
    (box.directory / "containerd.toml").write_text(_CONTAINERD)
    containerd = box.spawn(["containerd", "--config", box.directory / "containerd.toml"], "containerd")
    wait_until(lambda: containerd.check_running() or "successfully booted" in containerd.log(), "containerd")
    for archive in Path(os.environ["BERTH_IMAGES"]).glob("*.tar"):
        subprocess.run(["ctr", "--namespace=k8s.io", "images", "import", archive], check=True)

    (box.directory / "kubelet.json").write_text(json.dumps(_KUBELET))
    flags = f"--config={box.directory}/kubelet.json", f"--kubeconfig={box.kubeconfig}", f"--hostname-override={NODE}"
    kubelet = box.spawn(["kubelet", *flags], "kubelet")

    def is_ready():
        kubelet.check_running()
        conditions = (box.api.find("Node", NODE) or {}).get("status", {}).get("conditions", ())
        return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)

    wait_until(is_ready, "the node to be Ready", timeout=120)
    return kubelet


def container_log(pod):
    meta = pod["metadata"]
    folder = Path("/var/log/pods", f"{meta['namespace']}_{meta['name']}_{meta['uid']}")
    return "".join(path.read_text() for path in sorted(folder.glob("*/*.log")))
