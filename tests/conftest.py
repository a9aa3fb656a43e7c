import pytest

from scheduler.sandbox import Sandbox

LOG_TAIL_LINES = 60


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
        # pytest shows this only for a test that failed.
        print(f"--- {process.log_path.name}", *process.log().splitlines()[-LOG_TAIL_LINES:], sep="\n")
