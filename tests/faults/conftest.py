import asyncio
import logging

import pytest

from scheduler.sandbox import Sandbox
from tests.faults.embedded import Embedded
from tests.faults.replicas import check_log
from tests.proxy import Proxy

LOG_TAIL_LINES = 60


@pytest.fixture(scope="package")
def bare_sandbox():
    """Without controllers or a kubelet, so that it is really quiet, and restarts disturb no other test."""
    with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture
def box(bare_sandbox):
    bare_sandbox.reset()
    yield bare_sandbox
    processes = bare_sandbox.end_spawned()
    for process in processes:
        print(f"--- {process.log_path.name}", *process.log().splitlines()[-LOG_TAIL_LINES:], sep="\n")
    for process in processes:
        check_log(process)


@pytest.fixture
def proxy(box):
    with Proxy(box) as proxy:
        yield proxy


@pytest.fixture
async def replica(proxy, caplog):
    """A leader in this process. It must stop cleanly, leave no task behind, and log no error."""
    before = asyncio.all_tasks()
    embedded = Embedded()
    await embedded.start(proxy.kubeconfig)
    yield embedded
    proxy.heal()
    await embedded.stop()
    assert asyncio.all_tasks() - before - {asyncio.current_task()} == set()
    assert [record.getMessage() for record in caplog.get_records("call") if record.levelno >= logging.ERROR] == []
