"""Share connections between namespaces, so that one whose requests hang cannot take them all."""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class SharedSlots:
    """A namespace may take a slot while it has fewer than are free: half of them alone, and always at least one."""

    def __init__(self, total: int) -> None:
        self._free = total
        self._held: Counter[str] = Counter()
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}

    @asynccontextmanager
    async def slot(self, namespace: str) -> AsyncIterator[None]:
        turn = None
        if namespace not in self._waiting and self._may_take(namespace):
            self._take(namespace)
        else:
            turn = asyncio.get_running_loop().create_future()
            self._waiting.setdefault(namespace, deque()).append(turn)
        try:
            if turn:
                await turn
            yield
        finally:
            if not (turn and turn.cancelled()):
                self._release(namespace)

    def _may_take(self, namespace: str) -> bool:
        return self._held[namespace] < max(self._free, 1)

    def _take(self, namespace: str) -> None:
        self._held[namespace] += 1
        self._free -= 1

    def _release(self, namespace: str) -> None:
        self._free += 1
        self._held[namespace] -= 1
        if not self._held[namespace]:
            del self._held[namespace]
        while self._waiting and self._may_take(name := min(self._waiting, key=self._held.__getitem__)):
            turn = self._waiting[name].popleft()
            if not self._waiting[name]:
                del self._waiting[name]
            if not turn.cancelled():
                self._take(name)
                turn.set_result(None)
