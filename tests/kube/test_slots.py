import asyncio
from collections import Counter

from scheduler.kube.slots import SharedSlots


async def test_each_namespace_leaves_room_for_the_next_and_cancelled_waits_lose_nothing():
    slots, inside, done = SharedSlots(8), Counter(), asyncio.Event()

    async def use(namespace):
        async with slots.slot(namespace):
            inside[namespace] += 1
            await done.wait()

    for _ in range(2):
        inside.clear()
        done.clear()
        tasks = [asyncio.create_task(use(namespace)) for namespace in "abcde" for _ in range(6)]
        await asyncio.sleep(0)
        assert inside == {"a": 4, "b": 2, "c": 1, "d": 1, "e": 1}
        for task in tasks[::3]:
            task.cancel()
        done.set()
        await asyncio.wait(tasks)
        assert sum(not task.cancelled() for task in tasks) == 20
