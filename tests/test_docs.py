"""The manual is true: its commands print what it shows, its links lead somewhere, and it names every flag.

Each `sh` block is run. A `text` block right after it is its whole output. A `console` block is not run.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from predicates.kinds import KINDS
from scheduler.cli.main import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```sh\n(.*?)^```\s*(?:^```text\n(.*?)^```)?", re.S | re.M)
BLOCKS = [
    pytest.param(block, shown, id=f"{page.name}:{number}")
    for page in PAGES
    for number, (block, shown) in enumerate(EXAMPLE.findall(page.read_text()), 1)
]


@pytest.mark.parametrize(("block", "shown"), BLOCKS)
def test_commands_run(block, shown):
    env = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "KUBECONFIG": os.devnull,
    }
    script = block.replace("make test", "make --dry-run test")  # It is what runs this.
    done = subprocess.run(["bash", "-euc", script], cwd=ROOT, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert done.stdout.strip()
    if shown:
        assert [line.rstrip() for line in done.stdout.splitlines()] == shown.splitlines()


@pytest.mark.parametrize("name", ["explain.md", "simulate.md", "audit.md", "plan.md"])
def test_all_output_on_these_pages_is_compared(name):
    page = (ROOT / "docs" / name).read_text()
    assert 0 < sum(bool(shown) for _, shown in EXAMPLE.findall(page)) == page.count("```text")


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    "command",
    ["run", "explain", "simulate", "audit", "queues", "rebalance", "ui", "extender", "plan", "federate", "demo"],
)
def test_every_flag_is_documented(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    manual = "".join(page.read_text() for page in PAGES)
    spellings = [
        re.findall(r"(?<!\S)--?[a-zA-Z][\w-]*", line)
        for line in re.findall(r"^  (-\S.*?)(?:  |$)", capsys.readouterr().out, re.M)
    ]
    assert len(spellings) > 2
    assert [names for names in spellings if "-h" not in names and not any(f"`{name}" in manual for name in names)] == []


def test_the_dump_command_names_the_kinds_of_queues_and_gangs():
    page = (ROOT / "docs" / "input-files.md").read_text()
    kinds = {str(kind) for kind in KINDS if kind.kind in ("ElasticQuota", "PodGroup")}
    assert set() < kinds <= set(re.findall(r"`([^`\s]+)`", page))
