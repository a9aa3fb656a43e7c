import subprocess

import pytest
import yaml

from scheduler.sandbox import wait_until
from tests.builders import node
from tests.deploy.support import ROOT
from tests.live import placements


@pytest.mark.parametrize("source", ["from_wheel", "from_git"])
def test_an_install_outside_the_checkout_binds_a_deployments_pods(box, request, source):
    command = [request.getfixturevalue(source), "run", "--kubeconfig", box.kubeconfig, "--listen-address=127.0.0.1:0"]
    berth = box.spawn(command, "berth")
    box.api.create_all([node("n1"), yaml.safe_load((ROOT / "examples/web.yaml").read_text())])
    wait_until(lambda: berth.check_running() or len(placements(box)) == 3, "the pods to be bound", timeout=60)
    assert set(placements(box).values()) == {"n1"}


def test_the_wheel_holds_the_page(from_wheel, tmp_path):
    command = [from_wheel, "ui", "-f", ROOT / "examples/cluster.yaml", "--export", "-"]
    page = subprocess.check_output(command, cwd=tmp_path, encoding="utf-8")
    for path in (ROOT / "scheduler/ui/static").iterdir():
        assert path.suffix == ".html" or path.read_text(encoding="utf-8") in page
