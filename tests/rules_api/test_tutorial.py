"""docs/rules.md, and the examples that it walks through."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import yaml

import predicates
from predicates import Snapshot, testing
from tests.builders import pod
from tests.live import Service, berth, wait_bound, wait_pending

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples/rules"
PAGE = (ROOT / "docs/rules.md").read_text()
FLAGS = ["--plugins-dir", EXAMPLES, "--config", EXAMPLES / "profile.yaml"]


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)


def test_the_code_shown_is_the_code_that_is_tested():
    sources = [path.read_text() for path in EXAMPLES.iterdir() if path.is_file()]
    shown = blocks("python") + blocks("yaml")
    assert len(shown) >= 4
    assert [block for block in shown if not any(block in source for source in sources)] == []


def test_the_commands_run():
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    env["KUBECONFIG"] = os.devnull
    output = subprocess.check_output(["sh", "-ec", "".join(blocks("sh"))], cwd=ROOT, env=env, text=True)
    assert "6 passed" in output
    assert "node(s) had too old a GPU driver" in output


def test_each_rule_changes_the_answer():
    def explained(*flags):
        return json.loads(berth("explain", "-f", EXAMPLES / "cluster.yaml", "-o", "json", *flags).stdout)["pods"][0]

    ruled = explained(*FLAGS)
    assert (explained()["node"], ruled["node"]) == ("old", "small")
    small, large = ruled["nodes"]["small"], ruled["nodes"]["large"]
    assert (small["scores"]["Headroom"], large["scores"]["Headroom"]) == (5 * 66, 5 * 16)
    assert small["score"] - small["scores"]["Headroom"] < large["score"] - large["scores"]["Headroom"]


def test_the_reference_names_what_exists():
    roots = {"pod": testing.make_pod(), "node": testing.make_node("n"), "cluster": Snapshot()}
    named = re.findall(r"`(pod|node|cluster)\.([a-z_.]+)", PAGE)
    assert len(named) > 20
    for root, path in named:
        value = roots[root]
        for attribute in path.split("."):
            value = getattr(value, attribute)
    assert [name for name in [*predicates.__all__, *testing.__all__] if not re.search(rf"`@?{name}\b", PAGE)] == []


def test_the_rules_steer_a_real_bind_and_a_fault_fails_one_pod(box):
    Service(box, *FLAGS)
    *nodes, trainer = yaml.safe_load_all((EXAMPLES / "cluster.yaml").read_text())
    box.api.create_all(nodes)
    box.api.create(pod("typo", annotations={"example.com/min-driver": "latest"}))
    box.api.create(pod("future", annotations={"example.com/min-driver": "999"}))
    assert wait_pending(box, "typo", "rule MinDriver failed: ValueError")["reason"] == "SchedulerError"
    # Only once Berth has seen all three nodes is the choice between them certain.
    assert wait_pending(box, "future", "3 node(s) had too old a GPU driver")["reason"] == "Unschedulable"
    box.api.create(trainer)
    assert wait_bound(box, "trainer") == "small"
