import os

import pytest

from scheduler.sandbox import Sandbox, processes
from tests.live import log_tail
from tests.proxy import Proxy

# A port is free when it is chosen and taken a little later, so each process of the tests chooses among its own.
if worker := os.environ.get("PYTEST_XDIST_WORKER"):
    processes._PORTS = processes._PORTS[int(worker.removeprefix("gw")) :: int(os.environ["PYTEST_XDIST_WORKER_COUNT"])]


@pytest.fixture(scope="session")
def shared_sandbox():
    with Sandbox(controllers=True, kubelet=True) as sandbox:
        yield sandbox


@pytest.fixture
def box(shared_sandbox):
    """The control plane, with no nodes or pods and a namespace of this test's own."""
    shared_sandbox.reset()
    yield shared_sandbox
    for process in shared_sandbox.end_spawned():
        print(log_tail(process))  # pytest shows this only for a test that failed.


@pytest.fixture
def proxy(box):
    with Proxy(box) as proxy:
        yield proxy
