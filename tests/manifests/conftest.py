from textwrap import dedent

import pytest
import yaml

from scheduler.manifests.reader import read_files


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Write text, bytes or a list of objects to a file, and return its short name."""
    monkeypatch.chdir(tmp_path)

    def write(content, name="in.yaml"):
        if isinstance(content, list):
            content = yaml.safe_dump_all(content, sort_keys=False)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else dedent(content).encode())
        return name

    return write


@pytest.fixture
def read(write):
    return lambda content: read_files([write(content)]).objects
