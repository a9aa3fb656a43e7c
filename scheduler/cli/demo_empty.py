"""`berth demo --empty`: clusters with a running Berth and nothing else, on which to follow a walk-through."""

from collections.abc import Sequence

from scheduler.cli.demo_replica import Replica
from scheduler.cli.demo_text import heading, stay_up
from scheduler.sandbox.custom_kinds import install_crd
from scheduler.sandbox.fleet import sandboxes, write_kubeconfig


def keep_empty(names: Sequence[str]) -> None:
    heading(f"Starting Kubernetes and Berth on 127.0.0.1: {', '.join(names)}")
    with sandboxes(names) as boxes:
        for box in boxes.values():
            install_crd(box, "scheduling.x-k8s.io", "v1alpha1", "ElasticQuota", subresources={"status": {}})
        replicas = [Replica(box, 1) for box in boxes.values()]
        for replica in replicas:
            replica.wait_for_election()
        first = boxes[names[0]]
        kubeconfig = write_kubeconfig(first.directory / "fleet.json", boxes) if names[1:] else first.kubeconfig
        stay_up("Up until Ctrl-C, with no nodes yet. In another terminal:", kubeconfig, [])
    heading("Done. Everything is stopped and its files are removed.")
