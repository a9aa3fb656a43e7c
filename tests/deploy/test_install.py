"""Every command runs from the wheel, outside the checkout. `test_demo.py` has the demo."""

import re
import subprocess

import yaml

from scheduler.cli.main import main
from scheduler.sandbox import wait_until
from tests.builders import node
from tests.deploy.support import ROOT
from tests.live import Service, placements

EXAMPLES = ROOT / "examples"
ON_FILES = {
    "explain": ["analytics", "-f", EXAMPLES / "cluster.yaml"],
    "simulate": ["-f", EXAMPLES / "cluster.yaml", "--drain", "topology.kubernetes.io/zone=a"],
    "audit": ["-f", EXAMPLES / "cluster.yaml"],
    "queues": ["-f", EXAMPLES / "teams.yaml"],
    "rebalance": ["-f", EXAMPLES / "drifted.yaml"],
    "plan": ["-f", EXAMPLES / "replica-preference.yaml", "--clusters", "east,west", "--method", "even"],
}


def test_the_services_scale_a_deployment_bind_its_pods_and_answer(box, installed, tmp_path):
    preference = yaml.safe_load((EXAMPLES / "replica-preference.yaml").read_text())
    preference["metadata"] = {"name": "frontend", "namespace": box.namespace}
    preference["spec"] |= {"totalReplicas": 4, "clusters": {"*": {"weight": 1}}}
    (file := tmp_path / "web.yaml").write_text(yaml.safe_dump(preference))
    box.api.create_all([node("n1", cpu=16), yaml.safe_load((EXAMPLES / "web.yaml").read_text())])
    context = yaml.safe_load(box.kubeconfig.read_text())["current-context"]
    Service(box, program=[installed])
    Service(box, "-f", file, "--context", context, command="federate", program=[installed])
    assert Service(box, command="extender", program=[installed]).get("/readyz")[0] == 200
    wait_until(lambda: list(placements(box).values()) == ["n1"] * 4, "the pods to be bound", timeout=60)


def test_the_commands_on_files_print_what_they_do_in_the_checkout(installed, tmp_path, capsys):
    listed = re.findall(r"^    (\w+) ", subprocess.check_output([installed, "--help"], text=True), re.MULTILINE)
    assert {*listed} - {*ON_FILES} == {"run", "federate", "extender", "ui", "demo"}
    for command, arguments in ON_FILES.items():
        done = subprocess.run(
            [installed, command, *arguments], cwd=tmp_path, capture_output=True, text=True, check=False
        )
        assert (main([command, *map(str, arguments)]), capsys.readouterr().out) == (done.returncode, done.stdout)
        assert done.stdout


def test_the_page_is_whole(installed, tmp_path):
    command = [installed, "ui", "-f", EXAMPLES / "cluster.yaml", "--export", "-"]
    page = subprocess.check_output(command, cwd=tmp_path, encoding="utf-8")
    for path in (ROOT / "scheduler/ui/static").iterdir():
        assert path.suffix == ".html" or path.read_text(encoding="utf-8") in page
