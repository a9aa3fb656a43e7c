"""Long work, which yields so that other tasks may run, and the one driver that sets it aside."""

from collections.abc import Callable, Generator
from contextlib import closing
from typing import Generic, TypeVar

from predicates.snapshot.cluster import Snapshot
from scheduler.core.planning.trial import Trial

T = TypeVar("T")
Clock = Callable[[], float]
# Long work yields wherever its caller may let other tasks run, and returns its result.
Work = Generator[bool | None, bool | None, T]
# Where it yields this, it may also be set aside. It is then sent whether the snapshot was changed meanwhile.
MAY_SET_ASIDE = True


class SetAside:
    """The result of a run that ended with its work set aside."""


class Resumable(Generic[T]):
    """Runs work a slice at a time. Between slices its trials are withdrawn, so that others see the real cluster."""

    def __init__(self, work: Work[T], cluster: Snapshot, open_trials: dict[Trial, None], clock: Clock) -> None:
        self.seconds = 0.0  # Of its latest run, without the time that other tasks had meanwhile.
        self.earlier_seconds = 0.0  # Of the runs before that.
        self._work, self._cluster, self._open_trials, self._clock = work, cluster, open_trials, clock
        self._withdrawn: list[Trial] = []
        self._set_aside_at: int | None = None  # By the snapshot's version.

    def run(self, seconds: float) -> Work[T | SetAside]:
        """Go on until the work ends, or has had so many seconds and may be set aside."""
        clock = self._clock
        resumed = clock()
        self.seconds, self.earlier_seconds = 0.0, self.earlier_seconds + self.seconds
        try:
            for trial in self._withdrawn:
                trial.restore()
            if self._withdrawn:  # A large trial is costly to withdraw and restore, so it gets a slice in proportion.
                seconds += 3 * (clock() - resumed)
            changed = None if self._set_aside_at is None else self._cluster.versions.now != self._set_aside_at
            while not (self._work.send(changed) and self.seconds + clock() - resumed > seconds):
                self.seconds += clock() - resumed
                changed = yield None
                resumed = clock()
            self._set_aside_at = self._cluster.versions.now
            self._withdrawn = list(self._open_trials)
            for trial in reversed(self._withdrawn):
                trial.withdraw()
            return SetAside()
        except StopIteration as done:
            result: T = done.value
            return result
        except BaseException:
            self.close()
            raise
        finally:
            self.seconds += clock() - resumed

    def close(self) -> None:
        """Give the work up."""
        self._work.close()


def finish(work: Work[T]) -> T:
    """Run the work to its end with no pause, and return its result."""
    try:
        while True:
            next(work)
    except StopIteration as done:
        result: T = done.value
        return result


def watched(work: Work[T], on_resume: Callable[[bool], T | None] | None) -> Work[T]:
    """Run the work, and each time that it has been set aside tell `on_resume` whether the snapshot was changed.

    If that returns a result, the work is given up for it. With no `on_resume`, the work is never set aside.
    """
    with closing(work):
        changed = None
        try:
            while True:
                pause = work.send(changed)
                changed = yield pause if on_resume else None
                if on_resume and changed is not None and (result := on_resume(changed)) is not None:
                    return result
        except StopIteration as done:
            returned: T = done.value
            return returned


def in_one_go(work: Work[T]) -> Work[T]:
    """Run the work without ever setting it aside."""
    return watched(work, None)


def noting_change(work: Work[T]) -> Work[tuple[T, bool]]:
    """Run the work, and also return whether the snapshot was changed while it was set aside."""
    changes: set[bool] = set()
    result = yield from watched(work, changes.add)
    return result, any(changes)
