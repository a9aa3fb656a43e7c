"""Stand-ins for other projects' CustomResourceDefinitions."""

from scheduler.sandbox.api import ignoring
from scheduler.sandbox.control_plane import Sandbox
from scheduler.sandbox.waiting import wait_until


def install_crd(box: Sandbox, group: str, version: str, kind: str, **version_fields: object) -> None:
    """A namespaced kind that takes any fields. Returns once it is served."""
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema, **version_fields}],
    }
    metadata = {"name": f"{plural}.{group}", "annotations": {"api-approved.kubernetes.io": "unapproved"}}
    box.api.create({"kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec})

    def is_served() -> bool:
        # The list of groups and the group's own list are updated separately, and a client needs both.
        with ignoring(404):
            is_listed = any(each["name"] == group for each in box.api.request("GET", "/apis")["groups"])
            return is_listed and bool(box.api.request("GET", f"/apis/{group}/{version}")["resources"])
        return False

    wait_until(is_served, f"{plural} to be served")
