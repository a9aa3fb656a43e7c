import pytest

from tests.kube.support import client_for
from tests.proxy import Proxy


@pytest.fixture
def proxy(box):
    with Proxy(box) as proxy:
        yield proxy


@pytest.fixture
async def client(proxy):
    async with client_for(proxy.kubeconfig) as client:
        yield client
