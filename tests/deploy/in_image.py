"""The image that `make image` built, run as the chart's pod would run it."""

import json
import re
import subprocess
from pathlib import Path

import psutil
import pytest
import urllib3
import yaml

from scheduler.sandbox import free_port, wait_until
from tests.builders import node, pod
from tests.deploy.kubelet import Kubelet
from tests.deploy.support import ROOT
from tests.live import wait_bound, wait_pending

IMAGE, USER = "localhost/berth:test", 65532
RULES = ROOT / "examples/rules"


def buildah(*arguments):
    return subprocess.run(["buildah", *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


@pytest.fixture
def container():
    name = buildah("from", "--pull-never", IMAGE)
    yield name
    buildah("rm", name)


def write_account(box, name, namespace, folder):
    folder.mkdir()
    token = box.service_account_token(name, namespace)
    for file, text in {"token": token, "namespace": namespace, "ca.crt": box.ca_file.read_text()}.items():
        (folder / file).write_text(text)


def test_the_image_schedules_as_its_user_with_the_charts_account(container, box, install, tmp_path):
    assert buildah("run", container, "--", "id", "-u") == str(USER)
    profiles = yaml.safe_load((RULES / "profile.yaml").read_text())["profiles"]
    files = {name: (RULES / name).read_text() for name in ("min_driver.py", "headroom.py")}
    home = install({"profiles": profiles, "rules": {"files": files}})
    kubelet = Kubelet(box, home, "scheduler", tmp_path)
    (spec,) = kubelet.spec["containers"]
    (account,) = (volume["name"] for volume in kubelet.spec["volumes"] if "projected" in volume)
    write_account(box, kubelet.spec["serviceAccountName"], home, tmp_path / account)
    # /var/run is a link to /run, which Buildah would follow out of the container.
    mounts = {mount["name"]: mount["mountPath"].replace("/var/run/", "/run/") for mount in spec["volumeMounts"]}
    options = [f"--volume={tmp_path / name}:{path}:ro" for name, path in mounts.items()]
    options += ["--cap-drop=ALL", "--network=host", "--env=KUBERNETES_SERVICE_HOST=127.0.0.1"]
    options += [f"--env=KUBERNETES_SERVICE_PORT={box.port}"]
    address = f"127.0.0.1:{free_port()}"
    arguments = [re.sub("(?<=^--listen-address=).*", address, each) for each in spec["args"]]
    entrypoint = json.loads(buildah("inspect", container))["OCIv1"]["config"]["Entrypoint"]
    berth = box.spawn(["buildah", "run", *options, container, "--", *entrypoint, *arguments], "berth")

    box.api.create_all([node("n1"), pod("plain"), pod("picky", annotations={"example.com/min-driver": "1"})])
    wait_until(lambda: berth.check_running() or "Scheduling pods" in berth.log(), "Berth to lead", timeout=120)
    assert wait_bound(box, "plain") == "n1"
    wait_pending(box, "picky", "too old a GPU driver")
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        assert urllib3.request("GET", f"http://{address}{spec[probe]['httpGet']['path']}").status == 200
    assert box.api.get("Lease", "berth", home)["spec"]["holderIdentity"]

    # Buildah would answer a signal of its own with SIGKILL.
    (inside,) = (each for each in psutil.Process(berth.pid).children(recursive=True) if each.name() == "berth")
    inside.terminate()
    assert berth.wait(30) == 0
    assert not box.api.get("Lease", "berth", home)["spec"].get("holderIdentity")
    assert "forbidden" not in berth.log()
    # The chart makes the root file system read-only, which Buildah cannot.
    assert [path for path in Path(buildah("mount", container)).rglob("*") if path.lstat().st_uid == USER] == []
