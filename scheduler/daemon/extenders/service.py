"""A replica's extenders, as the rest of the daemon sees them."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Self

from predicates.kinds import NODE
from predicates.model.pods import Pod
from scheduler.core.actions import Ask
from scheduler.core.settings import ExtenderSettings
from scheduler.daemon.extenders.binds import Binds
from scheduler.daemon.extenders.calls import Calls
from scheduler.daemon.extenders.client import ExtenderClient, tls_of
from scheduler.daemon.extenders.objects import WholeObjects
from scheduler.kube.client import Client
from scheduler.kube.pool import Pool
from scheduler.service.informers import Informers

_IDLE_SECONDS = 4.0  # Below common servers' own limits, since a call on a connection that is closing is not repeated.


class Extenders:
    """Use it as an async context manager, entered before the watches start. `guard` is that of `client`."""

    def __init__(
        self,
        extenders: Sequence[ExtenderSettings],
        informers: Informers,
        reads: Client,
        client: Client,
        guard: Callable[[], object] | None,
    ) -> None:
        for extender in extenders:
            if extender.url.lower().startswith("https"):
                tls_of(extender)  # A wrong file stops the start, and not the first pod.
        self._informers = informers
        self._filters = [each for each in extenders if each.judges_nodes]
        self._pool = Pool(_IDLE_SECONDS)
        callers = {each: ExtenderClient(each, self._pool, guard) for each in extenders}
        objects = WholeObjects(reads)
        if not all(each.takes_names for each in self._filters):
            informers.also_tell(NODE, objects)
        self._calls = Calls(callers, objects)
        self._binds = next((Binds(each, callers[each], client) for each in extenders if each.bind_verb), None)
        self._asking: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._pool.close()

    def ask(self, question: Ask, tasks: asyncio.TaskGroup) -> None:
        task = tasks.create_task(self._answer(question), name="ask extenders")
        self._asking.add(task)
        task.add_done_callback(self._asking.discard)

    def stop_asking(self) -> None:
        for task in self._asking:
            task.cancel()

    def binder_of(self, pod: Pod) -> Binds | None:
        return self._binds if self._binds and self._binds.extender.manages(pod) else None

    def may_write_to(self, pod: Pod) -> bool:
        """A filter may record its choice in the pod's labels and annotations."""
        return any(each.manages(pod) for each in self._filters)

    async def _answer(self, question: Ask) -> None:
        self._informers.report(await self._calls.answer(question))
