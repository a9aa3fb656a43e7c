"""Append lines to a file from a thread, so that no disk or pipe can delay the caller."""

import logging
import os
import sys
import threading
from collections import deque
from contextlib import suppress
from typing import Self

from scheduler.errors import InputError

log = logging.getLogger(__name__)

MAX_WAITING_BYTES = 16 << 20

_PERIOD_SECONDS = 0.05
_CLOSE_SECONDS = 2.0
_LINES_PER_WRITE = 256


class LineWriter:
    """A context. Each count is changed by one thread alone, so none needs a lock."""

    def __init__(self, path: str) -> None:
        """`-` is stdout."""
        self._path = path
        try:
            self._file = sys.stdout.fileno() if path == "-" else self._open()
        except OSError as error:
            raise InputError(f"--decision-log: cannot open {path}: {error.strerror}") from error
        self._lines: deque[bytes] = deque()
        self._accepted_bytes = self._finished_bytes = self._refused = self._lost = 0
        self._is_torn = False  # The file ends in part of a line.
        self._problem = ""
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="decision log", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._closing.set()
        self._thread.join(_CLOSE_SECONDS)
        if self.dropped or self._lines:
            log.warning("Lines that the decision log lacks: %d", self.dropped + len(self._lines))

    @property
    def dropped(self) -> int:
        return self._refused + self._lost

    def write(self, line: bytes) -> None:
        """The line must end in its only line break."""
        if self._accepted_bytes - self._finished_bytes + len(line) <= MAX_WAITING_BYTES:
            self._accepted_bytes += len(line)
            self._lines.append(line)
            return
        self._refused += 1
        if self._refused.bit_count() == 1:
            log.warning("The decision log is written too slowly. Lines dropped so far: %d", self._refused)

    def _open(self) -> int:
        # Without O_NONBLOCK, a pipe that has no reader would hang the start.
        file = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o640)
        os.set_blocking(file, True)
        return file

    def _run(self) -> None:
        closing = False
        while not closing:
            closing = self._closing.wait(_PERIOD_SECONDS)
            while count := min(len(self._lines), _LINES_PER_WRITE):
                batch = b"".join([self._lines.popleft() for _ in range(count)])
                self._append(batch)
                self._finished_bytes += len(batch)
        if self._path != "-":
            os.close(self._file)

    def _append(self, batch: bytes) -> None:
        try:
            self._follow_rotation()
            if self._is_torn:
                os.write(self._file, b"\n")
                self._is_torn = False
            while batch:
                batch = batch[os.write(self._file, batch) :]
                self._is_torn = bool(batch)
        except OSError as error:
            self._lost += batch.count(b"\n")
            if self._problem != str(error):
                log.warning("Cannot write the decision log, so its lines are dropped: %s", error)
            self._problem = str(error)
        else:
            self._problem = ""

    def _follow_rotation(self) -> None:
        with suppress(FileNotFoundError):
            if self._path == "-" or os.path.samestat(os.stat(self._path), os.fstat(self._file)):
                return
        old, self._file, self._is_torn = self._file, self._open(), False
        os.close(old)
