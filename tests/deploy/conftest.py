import re
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.deploy.support import CHART, ROOT, command_in, helm, sh


@pytest.fixture(scope="session")
def context(tmp_path_factory):
    """A copy of what .dockerignore lets through."""
    folder = tmp_path_factory.mktemp("context")
    for name in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, folder)
    return folder


def lend_dependencies(venv):
    """Save the download: link in all that is installed here, except Berth."""
    (theirs,) = venv.glob("lib/python*/site-packages")
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if not re.search(r"berth|^pip\b|\.pth$|__pycache__", path.name):
            (theirs / path.name).symlink_to(path)


@pytest.fixture(scope="session")
def installed(context, tmp_path_factory):
    """Installed by the Dockerfile's own steps, with its folders moved."""
    root = tmp_path_factory.mktemp("image")
    venv = root / "opt/berth"
    shutil.copytree(context, root / "src", symlinks=True)
    for step in re.findall(r"^RUN python (.+)", (ROOT / "Dockerfile").read_text(), re.MULTILINE):
        # pip must not replace a borrowed package to meet the lock file, and with no index it cannot.
        offline = "PIP_NO_INDEX=1" if " install " in step else ""
        sh(f"{offline} {sys.executable} {step.replace(' /', f' {root}/')}", root / "src")
        if step.startswith("-m venv"):
            lend_dependencies(venv)
    shutil.rmtree(root / "src")
    return command_in(venv)


@pytest.fixture
def install(box, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")  # As in any pod.
    # The server then refuses pods that could run as root or gain a privilege.
    box.api.patch(
        "Namespace", box.namespace, {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
    )
    home = box.namespace
    box.api.namespace = f"{home}-apps"
    box.api.create({"kind": "Namespace", "metadata": {"name": box.namespace}})

    def install(values):
        result = helm("install", "berth", CHART, f"--namespace={home}", values=values, kubeconfig=box.kubeconfig)
        assert result.returncode == 0, result.stderr
        return home

    return install
