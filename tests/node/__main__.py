"""Run on_kubelet.py inside namespaces, with the image that `make image` built. Arguments go to pytest."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from scheduler.sandbox import tool
from tests.deploy.support import ROOT
from tests.node.namespaces import run_isolated
from tests.node.real_node import BERTH_IMAGE, SHELL_IMAGE

PROGRAMS = "kubelet", "containerd", "containerd-shim-runc-v2", "ctr", "runc", "busybox"
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


def buildah(*arguments):
    return subprocess.check_output(["buildah", *map(str, arguments)], text=True).strip()


def save_images(folder):
    """The second holds only busybox. It is the pods' sandbox image, and runs their commands."""
    buildah("push", "--quiet", "--disable-compression", BERTH_IMAGE, f"docker-archive:{folder}/berth.tar:{BERTH_IMAGE}")
    container = buildah("from", "scratch")
    try:
        buildah("copy", "--quiet", container, shutil.which("busybox"), "/busybox")
        buildah("config", '--entrypoint=["/busybox", "sleep", "3600"]', container)
        buildah("commit", "--quiet", container, f"docker-archive:{folder}/shell.tar:{SHELL_IMAGE}")
    finally:
        buildah("rm", container)
    for path in (folder, *folder.iterdir()):
        path.chmod(0o755)


def main():
    if missing := [name for name in (*PROGRAMS, "buildah") if not shutil.which(name)]:
        return f"not in PROGRAMS or on PATH: {', '.join(missing)}. See docs/development.md"
    if os.geteuid():
        return "this needs root, to map the user IDs of its namespaces"
    folders = list(dict.fromkeys(Path(shutil.which(name)).absolute().parent for name in PROGRAMS))
    fetched = [tool(name).parents[1] for name in ("kube-apiserver", "helm")]  # There is no network inside.
    with tempfile.TemporaryDirectory(prefix="berth-node-") as scratch:
        save_images(Path(scratch))
        env = {
            name: os.environ[name] for name in ("BERTH_KUBERNETES_VERSION", "KUBEBUILDER_ASSETS") if name in os.environ
        }
        env |= {"PATH": ":".join([*map(str, folders), SYSTEM_PATH]), "HOME": "/run", "TMPDIR": "/run"}
        env |= {"XDG_CACHE_HOME": str(fetched[-1].parents[1]), "BERTH_IMAGES": scratch, "LANG": "C.UTF-8"}
        tests = ROOT / "tests/node/on_kubelet.py"
        command = [sys.executable, "-B", "-m", "pytest", "-p", "no:cacheprovider", tests, *sys.argv[1:]]
        readable = [ROOT, Path(sys.prefix), Path(sys.base_prefix), *folders, *fetched]
        return run_isolated(command, env, readable, Path(scratch))


if __name__ == "__main__":
    sys.exit(main())
