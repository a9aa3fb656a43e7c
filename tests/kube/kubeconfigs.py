"""Kubeconfig files, and an exec plugin that replies with what a test issues."""

import json

EXEC_VERSION = "client.authentication.k8s.io/v1"


def write_config(path, *, name="c", cluster=None, user=None, context=None):
    path.parent.mkdir(exist_ok=True)
    config = {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, **(context or {})}}],
        "clusters": [{"name": name, "cluster": {"server": f"https://127.0.0.1:1/{name}", **(cluster or {})}}],
        "users": [{"name": name, "user": user or {}}],
    }
    path.write_text(json.dumps(config))
    return str(path)


def config_for(box, folder, user=None, **cluster):
    cluster = {"server": box.url, "certificate-authority": str(box.ca_file)} | {
        key.replace("_", "-"): value for key, value in cluster.items()
    }
    return write_config(folder / "config", cluster=cluster, user=user or {"token": box.token})


def plugin(folder, script='echo "$KUBERNETES_EXEC_INFO" >> "$0.runs"; cat "$0.reply"'):
    (folder / "plugin").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "plugin").chmod(0o755)
    return {"exec": {"apiVersion": EXEC_VERSION, "command": "./plugin", "provideClusterInfo": True}}


def issue(folder, **status):
    (folder / "plugin.reply").write_text(json.dumps({"apiVersion": EXEC_VERSION, "status": status}))


def runs(folder):
    return [json.loads(line) for line in (folder / "plugin.runs").read_text().splitlines()]
