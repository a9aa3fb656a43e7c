import pytest

from scheduler.sandbox import Sandbox
from tests.live import log_tail
from tests.proxy import Proxy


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
