import asyncio
import logging

import pytest

from scheduler.sandbox import Sandbox
from tests.faults.embedded import Embedded
from tests.faults.replicas import check_log
from tests.live import log_tail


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
        print(log_tail(process))
    for process in processes:
        check_log(process)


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
