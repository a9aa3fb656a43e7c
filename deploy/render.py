"""Make what is installed from the chart.

With no arguments, rewrite berth.yaml, the manifest for those who do not use Helm. With an image and a folder, write a
release's chart and manifest there, both of which name that image.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from scheduler import __version__
from scheduler.sandbox import tool

HERE = Path(__file__).parent
HEAD = """\
# Rendered from deploy/chart by deploy/render.py. Edit the chart, not this file.
apiVersion: v1
kind: Namespace
metadata:
  name: berth
"""


def render(chart: Path = HERE / "chart") -> str:
    output = subprocess.check_output([tool("helm"), "template", "berth", chart, "--namespace=berth"], text=True)
    # Helm's versions differ in the blank lines that they leave.
    return HEAD + "".join(f"{line}\n" for line in output.splitlines() if line.strip())


def package(image: str, folder: Path) -> None:
    repository, _, tag = image.rpartition(":")
    if not repository or tag != __version__:
        sys.exit(f"the image is {image!r}, but this is Berth {__version__}: give REPOSITORY:{__version__}")
    with tempfile.TemporaryDirectory() as scratch:
        chart = shutil.copytree(HERE / "chart", Path(scratch, "berth"))
        values = chart / "values.yaml"  # Edited as text, to keep the comments that `helm show values` prints.
        values.write_text(values.read_text().replace("repository: localhost/berth", f"repository: {repository}"))
        subprocess.run([tool("helm"), "package", chart, "--destination", folder], check=True)
        (folder / "berth.yaml").write_text(render(chart))


if __name__ == "__main__":
    if sys.argv[1:]:
        image, folder = sys.argv[1:]
        package(image, Path(folder))
    else:
        (HERE / "berth.yaml").write_text(render())
