import re

from scheduler.sandbox import free_port, wait_until
from tests.live import Service


class Kubelet:
    """Runs one of the release's pods as processes: its volumes become folders, and its ports move to loopback."""

    def __init__(self, box, namespace, component, folder):
        self.box, self.folder = box, folder
        self.pods = wait_until(
            lambda: (
                len(pods := box.api.list("Pod", namespace, labels=f"app.kubernetes.io/component={component}")) == 2
                and pods
            ),
            "the release's pods",
        )
        self.spec = self.pods[0]["spec"]
        token = box.service_account_token(self.spec["serviceAccountName"], namespace)
        self.kubeconfig = box.kubeconfig_for(token=token, namespace=namespace)
        for source in filter(lambda source: "configMap" in source, self.spec["volumes"]):
            (folder / source["name"]).mkdir()
            for name, text in box.api.get("ConfigMap", source["configMap"]["name"], namespace)["data"].items():
                (folder / source["name"] / name).write_text(text)

    def arguments(self, container):
        arguments = container["args"]
        for mount in container["volumeMounts"]:
            arguments = [each.replace(mount["mountPath"], str(self.folder / mount["name"])) for each in arguments]
        return arguments

    def start_berth(self, container):
        port = free_port()
        command, *flags = (
            re.sub(r"(?<=^--listen-address=).*", f"127.0.0.1:{port}", a) for a in self.arguments(container)
        )
        berth = Service(self.box, *flags, command=command, kubeconfig=self.kubeconfig, wait=False)
        berth.url = f"http://127.0.0.1:{port}"
        berth.wait_for_log("Synced")
        return berth
