"""Interrupt a user's rule that takes too long, and log the nodes on which one fails."""

import logging
import math
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

from attrs import define

from predicates.evaluation.supervision import UNSUPERVISED, OutOfTime, Supervisor

log = logging.getLogger(__name__)

T = TypeVar("T")

_REPEAT_SECONDS = 0.05
# As multiples of the limit. After an interruption a rule gets less for a while, or each pod could use it all up.
_SHORT_LIMIT = 1 / 50
_FIRST_BACKOFF = 1 / 2
_LONGEST_BACKOFF = 8

_NAMED_PER_MINUTE = 10


class _Interrupt(BaseException):
    """Not an Exception, which a rule may well catch."""


@define
class _Backoff:
    """A time in which a method gets only the short limit, so that pods in a row cannot each use up the whole one."""

    until: float = -math.inf
    length: float = 0.0


class _Alarm:
    """Interrupts the call that is under way. A process has one handler of SIGALRM, however many engines it has."""

    def __init__(self) -> None:
        self.supervisor = UNSUPERVISED
        self.caller: FrameType | None = None  # None between calls.

    def interrupt(self, number: int, frame: FrameType | None) -> None:
        if self.caller is None or frame is self.caller:
            return
        if self.supervisor.expired:  # The rule catches everything. Tracing raises again inside its handler.
            while frame is not None and frame is not self.caller:
                frame.f_trace, frame = _raise_in_handler, frame.f_back
            sys.settrace(lambda *_: None)
        self.supervisor.expired = True
        raise _Interrupt


_ALARM = _Alarm()


class RuleTimer(Supervisor):
    """Limits one engine's rules by SIGALRM, which also ends a blocking call, and so serves the main thread only."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._backoffs: defaultdict[tuple[str, str], _Backoff] = defaultdict(_Backoff)
        self._named: defaultdict[str, set[str]] = defaultdict(set)
        self._named_since = -math.inf
        signal.signal(signal.SIGALRM, _ALARM.interrupt)

    def call(self, rule: str, method: str, work: Callable[[], T]) -> T:
        backoff = self._backoffs[rule, method]
        is_backing_off = time.monotonic() < backoff.until
        seconds = self._seconds * (_SHORT_LIMIT if is_backing_off else 1)
        tracer = sys.gettrace()
        self.expired = False
        _ALARM.supervisor = self
        _ALARM.caller = sys._getframe()
        signal.setitimer(signal.ITIMER_REAL, seconds, _REPEAT_SECONDS)
        try:
            return work()
        finally:
            _ALARM.caller = None
            signal.setitimer(signal.ITIMER_REAL, 0)
            if self.expired:
                sys.settrace(tracer)
                if not is_backing_off:
                    self._begin(backoff)
                # Also where the rule caught the interruption and returned.
                raise OutOfTime(f"its {method} exceeded the time limit (--rule-timeout={self._seconds:g}s)")

    def got_further(self, rule: str, method: str) -> None:
        self._begin(backoff := _Backoff())
        self._backoffs[rule, method] = backoff

    def passed_over(self, rule: str, node: str, error: Exception) -> None:
        if (now := time.monotonic()) > self._named_since + 60:
            self._named.clear()
            self._named_since = now
        if node not in (named := self._named[rule]) and len(named) < _NAMED_PER_MINUTE:
            named.add(node)
            log.warning(
                "Rule %s failed on node %s, which is passed over: %s: %s", rule, node, type(error).__name__, error
            )

    def _begin(self, backoff: _Backoff) -> None:
        now, longest = time.monotonic(), _LONGEST_BACKOFF * self._seconds
        again = now < backoff.until + longest
        backoff.length = min(2 * backoff.length, longest) if again else _FIRST_BACKOFF * self._seconds
        backoff.until = now + backoff.length


def _raise_in_handler(frame: FrameType, event: str, argument: object) -> Any:
    if event == "line" and sys.exception() is not None:
        raise _Interrupt
    return _raise_in_handler
