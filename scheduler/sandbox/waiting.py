"""Waiting for something that another process does."""

import time
from collections.abc import Callable
from typing import TypeVar

from scheduler.errors import BerthError

T = TypeVar("T")


class SandboxError(BerthError):
    """The sandbox could not be set up, or something in it did not happen."""


def wait_until(
    condition: Callable[[], T | None], what: str = "a condition", *, timeout: float = 30, interval: float = 0.05
) -> T:
    """Poll `condition` and return its first truthy result."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise SandboxError(f"gave up after {timeout:g}s of waiting for {what}")
        time.sleep(interval)
    return result
