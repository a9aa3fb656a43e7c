import pytest

from tests.kube.support import client_for


@pytest.fixture
async def client(proxy):
    async with client_for(proxy.kubeconfig) as client:
        yield client
