import pytest

from scheduler.sandbox import Sandbox
from tests.differential.oracle import KUBERNETES_VERSION, Oracle


@pytest.fixture(scope="module")
def oracle():
    # Not the shared sandbox: its controllers and kubelet would change the cluster.
    with Sandbox(version=KUBERNETES_VERSION) as box:
        yield Oracle(box)
