"""Rewrite berth.yaml, the manifest for those who do not use Helm, from the chart's defaults."""

import subprocess
from pathlib import Path

from scheduler.sandbox import tool

HERE = Path(__file__).parent
HEAD = """\
# Rendered from deploy/chart by deploy/render.py. Edit the chart, not this file.
apiVersion: v1
kind: Namespace
metadata:
  name: berth
"""


def render() -> str:
    output = subprocess.check_output(
        [tool("helm"), "template", "berth", HERE / "chart", "--namespace=berth"], text=True
    )
    # Helm's versions differ in the blank lines that they leave.
    return HEAD + "".join(f"{line}\n" for line in output.splitlines() if line.strip())


if __name__ == "__main__":
    (HERE / "berth.yaml").write_text(render())
