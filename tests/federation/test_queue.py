import asyncio

import pytest

from scheduler.fleet.federation.queue import DelayedQueue


async def test_keys_come_once_at_the_earliest_time_asked_for():
    queue = DelayedQueue()
    for key, delay in [
        ("late", 0.02),
        ("a", 60),
        ("never", 0),
        ("a", 0),
        ("a", 0),
        *[("b", 60 - n) for n in range(61)],
    ]:
        queue.add(key, delay)
    queue.forget("never")
    assert sorted([await queue.get() for _ in range(3)]) == ["a", "b", "late"]
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(queue.get(), 0.05)


async def test_a_waiting_reader_is_woken_by_an_earlier_key():
    queue = DelayedQueue()
    queue.add("late", 60)
    reader = asyncio.create_task(queue.get())
    await asyncio.sleep(0)
    queue.add("now")
    assert await reader == "now"


def test_pauses_grow_for_each_cause_until_it_succeeds():
    queue = DelayedQueue()
    pauses = [queue.back_off("web", "east") for _ in range(9)]
    assert pauses[0] <= 1 < 10 <= pauses[-1] <= 20
    assert queue.back_off("web", "west") <= 1
    queue.succeeded("web", "east")
    assert queue.back_off("web", "east") <= 1
