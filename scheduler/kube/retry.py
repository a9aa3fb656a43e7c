"""The one policy for trying a request again.

Pauses double from 0.1 s to 2 s. The second half of each is random, so that requests which failed together do not
return together.
"""

from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from tenacity import (
    AsyncRetrying,
    RetryCallState,
    retry_if_exception_type,
    stop_after_attempt,
    stop_never,
    wait_exponential,
    wait_random_exponential,
)

from scheduler.kube.errors import OutcomeUnknown, Unreachable

T = TypeVar("T")

_WAIT = wait_exponential(multiplier=0.05, max=1) + wait_random_exponential(multiplier=0.05, max=1)


async def retried(
    request: Callable[[], Awaitable[T]],
    *,
    on: tuple[type[Exception], ...] = (Unreachable, OutcomeUnknown),
    attempts: int | None = None,
    before_pause: Callable[[BaseException | None, float], object] = lambda error, seconds: None,
) -> T:
    """Repeat a request that is safe to repeat. After the last attempt, its error is raised."""

    def announce(state: RetryCallState) -> None:
        before_pause(state.outcome.exception() if state.outcome else None, state.upcoming_sleep)

    stop = stop_after_attempt(attempts) if attempts else stop_never
    retrying = AsyncRetrying(
        wait=_WAIT, stop=stop, retry=retry_if_exception_type(on), before_sleep=announce, reraise=True
    )

    async def attempt() -> T:
        # tenacity awaits only what it can tell is a coroutine function, which a lambda is not.
        return await request()

    return await retrying(attempt)


def pauses() -> Iterator[float]:
    """The same pauses, without end, for a loop that decides for itself what to do next. Free until one is taken."""
    state = RetryCallState(AsyncRetrying(), None, (), {})
    while True:
        yield _WAIT(state)
        state.prepare_for_next_attempt()
