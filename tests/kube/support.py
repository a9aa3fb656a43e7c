"""What the tests of the client and of the election share."""

import asyncio
import time
from contextlib import asynccontextmanager

from scheduler.kube.client import Client
from scheduler.kube.credentials import connect


@asynccontextmanager
async def client_for(kubeconfig, **options):
    async with Client(await connect(str(kubeconfig), None, None), **options) as client:
        yield client


@asynccontextmanager
async def running(coroutine):
    """Run a task for the length of a block. A test that expects it to fail awaits it."""
    task = asyncio.create_task(coroutine)
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


async def until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        await asyncio.sleep(0.005)
    return result


def account(box, name, rules=()):
    """The token of a new service account that may do this much in the test's namespace."""
    box.api.create({"kind": "ServiceAccount", "metadata": {"name": name}})
    box.api.create({"kind": "Role", "metadata": {"name": name}, "rules": list(rules)})
    subjects = [{"kind": "ServiceAccount", "name": name, "namespace": box.namespace}]
    role = {"kind": "Role", "name": name}
    box.api.create({"kind": "RoleBinding", "metadata": {"name": name}, "subjects": subjects, "roleRef": role})
    return box.service_account_token(name)
