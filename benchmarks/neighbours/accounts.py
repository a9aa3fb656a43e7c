"""Starting each scheduler with a Lease that is quick to lose, as an administrator or under its usual account."""

from pathlib import Path

import yaml

from benchmarks.contenders import Berth, Contender, KubeScheduler
from scheduler.sandbox import Object, Sandbox

MANIFEST = Path(__file__).parents[2] / "deploy/berth.yaml"  # What the chart renders by default.
_ACCESS_KINDS = (
    "Namespace",
    "ServiceAccount",
    "ClusterRole",
    "ClusterRoleBinding",
    "Role",
    "RoleBinding",
    "FlowSchema",
)

# Each one's Lease has the name and the namespace of its account.
ACCOUNTS = {
    Berth.name: {"name": "berth", "namespace": "berth"},
    KubeScheduler.name: {"name": "scheduler", "namespace": "kube-system"},
}
LEASE_SECONDS, RENEW_SECONDS, RETRY_SECONDS = 5, 3, 1


def start(box: Sandbox, scheduler: str, berth_flags: Object, *, own_account: bool) -> Contender:
    """API Priority and Fairness exempts an administrator."""
    account = ACCOUNTS[scheduler]
    name, namespace = account["name"], account["namespace"]
    if scheduler == Berth.name:
        objects = [obj for obj in yaml.safe_load_all(MANIFEST.read_text()) if obj and obj["kind"] in _ACCESS_KINDS]
    else:
        role, subjects = {"kind": "ClusterRole", "name": "cluster-admin"}, [{"kind": "ServiceAccount", **account}]
        binding = {"kind": "ClusterRoleBinding", "metadata": {"name": name}, "roleRef": role, "subjects": subjects}
        objects = [{"kind": "ServiceAccount", "metadata": account}, binding]
    for obj in objects:
        box.api.create(obj)
    kubeconfig = box.kubeconfig_for(token=box.service_account_token(name, namespace) if own_account else None)
    if scheduler == Berth.name:
        flags = {
            "leader-elect-resource-name": name,
            "leader-elect-resource-namespace": namespace,
            "leader-elect-lease-duration": f"{LEASE_SECONDS}s",
            "leader-elect-renew-deadline": f"{RENEW_SECONDS}s",
            "leader-elect-retry-period": f"{RETRY_SECONDS}s",
        }
        return Berth(box, True, kubeconfig, flags | berth_flags)
    election = {
        "resourceName": name,
        "resourceNamespace": namespace,
        "leaseDuration": f"{LEASE_SECONDS}s",
        "renewDeadline": f"{RENEW_SECONDS}s",
        "retryPeriod": f"{RETRY_SECONDS}s",
    }
    return KubeScheduler(box, True, kubeconfig, election)


def lease(box: Sandbox, scheduler: str) -> Object:
    return dict(box.api.get("Lease", **ACCOUNTS[scheduler])["spec"])
