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
    wait_for_crd(box, group, version, plural)


def wait_for_crd(box: Sandbox, group: str, version: str, plural: str) -> None:
    """Wait until discovery lists a new kind. It is served a moment sooner, but a client would not find it."""

    def is_discovered() -> bool:
        # The list of groups and the group's own list are updated separately, and a client needs both.
        with ignoring(404):
            is_listed = any(each["name"] == group for each in box.api.request("GET", "/apis")["groups"])
            resources = box.api.request("GET", f"/apis/{group}/{version}")["resources"]
            return is_listed and any(each["name"] == plural for each in resources)
        return False

    wait_until(is_discovered, f"{plural} to be served")
