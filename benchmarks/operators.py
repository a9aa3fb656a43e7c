"""Start Kueue, JobSet or LeaderWorkerSet on loopback, from the folder that BERTH_PROGRAMS names."""

import base64
import json
import os
import shutil
import socket
import time
from functools import partial
from pathlib import Path

import yaml

from scheduler.errors import BerthError
from scheduler.sandbox import Process, Sandbox, free_port, wait_until
from scheduler.sandbox.custom_kinds import wait_for_crd

_CONFIG_VERSIONS = {
    "jobset": "config.jobset.x-k8s.io/v1alpha1",
    "lws": "config.lws.x-k8s.io/v1alpha1",
    "kueue": "config.kueue.x-k8s.io/v1beta2",
}
# Kueue reads its metrics' certificate from a fixed path, so it gets an /etc of its own.
_WITH_KUEUE_CERTS = (
    'mount -t tmpfs none /etc && mkdir -p /etc/kueue/metrics && ln -s "$0" /etc/kueue/metrics/certs && exec "$@"'
)


def program(name: str) -> Path:
    folder = os.environ.get("BERTH_PROGRAMS")
    if not folder:
        raise BerthError(f"no folder is named for {name}; give PROGRAMS=DIR, as docs/autoscalers.md describes")
    if not (path := Path(folder, name).resolve()).is_file():
        raise BerthError(f"{name} is not in PROGRAMS={folder}: see docs/autoscalers.md")
    return path


def start_kueue(box: Sandbox, **settings: object) -> None:
    integrations = {"frameworks": ["batch/job"]}
    start_operator(box, "kueue", "--feature-gates=VisibilityOnDemand=false", integrations=integrations, **settings)


def start_operator(box: Sandbox, name: str, *flags: str, **settings: object) -> None:
    """Install the CRDs and webhooks in NAME.yaml, and start the program NAME to serve them."""
    port = free_port()
    certs = box.directory / f"{name}-{port}"
    certs.mkdir()
    for suffix in ("crt", "key"):  # The API server's own certificate is valid for 127.0.0.1.
        shutil.copy(box.directory / f"apiserver.{suffix}", certs / f"tls.{suffix}")
    objects = list(filter(None, yaml.load_all(program(f"{name}.yaml").read_text(), yaml.CSafeLoader)))
    for crd in (each for each in objects if each["kind"] == "CustomResourceDefinition"):
        crd["spec"].pop("conversion", None)
        crd["spec"]["versions"] = [each for each in crd["spec"]["versions"] if each["storage"]]
        box.api.create(crd | {"status": None})
        wait_for_crd(box, crd["spec"]["group"], crd["spec"]["versions"][0]["name"], crd["spec"]["names"]["plural"])
    config = {
        "apiVersion": _CONFIG_VERSIONS[name],
        "kind": "Configuration",
        "leaderElection": {"leaderElect": False},
        "internalCertManagement": {"enable": False},
        "webhook": {"host": "127.0.0.1", "port": port, "certDir": str(certs)},
        "metrics": {"bindAddress": "0"},
        "health": {"healthProbeBindAddress": "0"},
    }
    (file := certs / "config.json").write_text(json.dumps(config | settings))
    command: list[str | Path] = [program(name), f"--config={file}", f"--kubeconfig={box.kubeconfig}", *flags]
    if name == "kueue":
        command = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", _WITH_KUEUE_CERTS, certs, *command]
    process = box.spawn(command, name, {"KUBECONFIG": str(box.kubeconfig), "NAMESPACE": box.namespace})
    wait_until(partial(_listens, process, port), f"{name}'s webhooks", timeout=60)
    authority = base64.b64encode(box.ca_file.read_bytes()).decode()
    for each in (each for each in objects if each["kind"].endswith("WebhookConfiguration")):
        for hook in each["webhooks"]:
            hook["clientConfig"] = {
                "url": f"https://127.0.0.1:{port}{hook['clientConfig']['service']['path']}",
                "caBundle": authority,
            }
        box.api.create(each | {"metadata": {"name": name}})
    time.sleep(1)  # Nothing shows when the API server has begun to call them.


def _listens(process: Process, port: int) -> bool:
    process.check_running()
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
