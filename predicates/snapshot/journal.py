"""What changed lately, so that an index can catch up without reading everything again."""

from collections import deque
from itertools import islice
from typing import Generic, TypeVar

T = TypeVar("T")

_MAX_ENTRIES = 4096


class Journal(Generic[T]):
    def __init__(self) -> None:
        self.position = 0
        self._latest_first: deque[T] = deque(maxlen=0)

    def follow(self) -> int:
        """The present position. Entries are kept from the first call on, since most journals have no reader."""
        if not self._latest_first.maxlen:
            self._latest_first = deque(maxlen=_MAX_ENTRIES)
        return self.position

    def note(self, entry: T) -> None:
        self.position += 1
        self._latest_first.appendleft(entry)

    def since(self, position: int) -> list[T] | None:
        """None if that is too long ago."""
        count = self.position - position
        return list(islice(self._latest_first, count)) if count <= len(self._latest_first) else None
