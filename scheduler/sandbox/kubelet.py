"""Stands in for every node's kubelet: bound pods become Running and Ready, and graceful deletions finish.

A pod stays terminating for as long as its annotation `HOLD_TERMINATING` is "true".
"""

import sys
import time
from pathlib import Path

from predicates.model.meta import format_time
from scheduler.sandbox.api import Api, ApiError, Object, ignoring

HOLD_TERMINATING = "sandbox.berth/hold-terminating"


def main() -> None:
    """Run until killed. The arguments are the server's URL, its CA file and a file with a token."""
    url, ca_file, token_file = sys.argv[1:]
    api = Api(url, Path(ca_file), Path(token_file).read_text())
    while True:
        try:
            # Each new watch replays the pods that exist, which also retries whatever failed.
            for event, pod in api.watch("Pod", "", fields="spec.nodeName!="):
                if event != "DELETED":
                    with ignoring(404, 409):  # The pod has changed, so another event is on its way.
                        _tend(api, pod)
        except ApiError as error:
            print(error, file=sys.stderr)
            time.sleep(0.25)


def _tend(api: Api, pod: Object) -> None:
    meta, status = pod["metadata"], pod["status"]
    annotations = meta.get("annotations", {})
    if "deletionTimestamp" in meta:
        if annotations.get(HOLD_TERMINATING) != "true" and meta.get("deletionGracePeriodSeconds"):
            api.delete("Pod", meta["name"], meta["namespace"], grace_seconds=0, uid=meta["uid"])
        return
    if status["phase"] in ("Succeeded", "Failed"):
        return
    conditions = {condition["type"]: condition["status"] for condition in status.get("conditions", ())}
    if status["phase"] == "Running" and conditions.get("Ready") == "True":
        return
    now = format_time(time.time())
    patch = {
        "metadata": {"resourceVersion": meta["resourceVersion"]},
        "status": {
            "phase": "Running",
            "startTime": status.get("startTime", now),
            "conditions": [
                {"type": name, "status": "True", "lastTransitionTime": now}
                for name in ("PodScheduled", "Initialized", "ContainersReady", "Ready")
                if conditions.get(name) != "True"
            ],
        },
    }
    api.patch("Pod", meta["name"], patch, meta["namespace"], subresource="status", style="strategic")
