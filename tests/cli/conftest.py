import json
import logging
from itertools import count
from typing import NamedTuple

import pytest

from scheduler.cli.main import main


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def lines(self):
        """With runs of spaces squeezed, so that a table's widths do not matter."""
        return [" ".join(line.split()) for line in self.out.splitlines()]


@pytest.fixture
def berth(capsys, tmp_path, monkeypatch):
    """Run a command in this process. An argument that is a list of objects becomes `-f FILE`."""
    serials = count()
    # No test may find a cluster that it did not start.
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-kubeconfig"))
    for name in ("KUBERNETES_SERVICE_HOST", "FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(logging.root, "handlers", [])

    def run(*arguments):
        argv = []
        for argument in arguments:
            if isinstance(argument, list):
                path = tmp_path / f"objects-{next(serials)}.json"
                path.write_text(json.dumps(argument))
                argv += ["-f", str(path)]
            else:
                argv.append(str(argument))
        return Result(main(argv), *capsys.readouterr())

    yield run
    logging.captureWarnings(False)


@pytest.fixture
def example(pytestconfig):
    return pytestconfig.rootpath / "examples" / "cluster.yaml"
