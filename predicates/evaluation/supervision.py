"""What users' rules need from outside, since nothing here has a clock or a log."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


class OutOfTime(TimeoutError):
    """A call of a rule was interrupted."""

    got_further = False  # It went on from an earlier call and answered more nodes, so it will finish in the end.


class Supervisor:
    """This one sets no limit and tells nobody."""

    expired = False  # The call under way is being interrupted, so what it returns cannot be trusted.

    def call(self, rule: str, method: str, work: Callable[[], T]) -> T:
        """The work's result, unless it takes too long, which raises OutOfTime."""
        return work()

    def got_further(self, rule: str, method: str) -> None:
        """The call that has just been interrupted was not in vain."""

    def passed_over(self, rule: str, node: str, error: Exception) -> None:
        """A rule raised on one node."""


UNSUPERVISED = Supervisor()
