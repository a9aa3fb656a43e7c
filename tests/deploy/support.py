import json
import os
import subprocess
from pathlib import Path

import yaml

from scheduler.sandbox import tool

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy/chart"


def helm(*arguments, values=None, kubeconfig=os.devnull):
    command = [tool("helm"), *arguments, f"--kubeconfig={kubeconfig}", *(["--values=-"] if values else [])]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True, timeout=120, check=False)


def rendered(values=None, release="berth"):
    """The chart's objects, by kind and name."""
    result = helm("template", release, CHART, "--namespace=berth", values=values)
    assert result.returncode == 0, result.stderr
    return {(obj["kind"], obj["metadata"]["name"]): obj for obj in yaml.safe_load_all(result.stdout) if obj}


def sh(command, cwd):
    result = subprocess.run(command, shell=True, cwd=cwd, capture_output=True, text=True, timeout=600, check=False)
    assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"
    return result.stdout


def command_in(venv):
    """The new install's `berth`, having made sure that it does not run the checkout."""
    script = "import leaderelection as a, predicates as b, scheduler as c; print(a.__file__, b.__file__, c.__file__)"
    assert sh(f"bin/python -c '{script}'", venv).count(str(venv)) == 3
    return venv / "bin/berth"
