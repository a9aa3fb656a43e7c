"""Logs on stderr, as text or JSON. Text from objects can neither forge a line nor drive the terminal."""

import json
import logging
from datetime import UTC, datetime

from scheduler.documents.text import printable


class _Formatter(logging.Formatter):
    def __init__(self, style: str, timed: bool) -> None:
        super().__init__()
        self._json, self._timed = style == "json", timed

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        if self._json:
            fields = {"ts": time, "level": record.levelname.lower(), "logger": record.name, "msg": record.getMessage()}
            return json.dumps(fields | ({"traceback": trace} if trace else {}))
        head = f"{time} {record.levelname}" if self._timed else f"berth: {record.levelname.lower()}:"
        lines = [f"{head} {record.getMessage()}", *(f"    {line}" for line in trace.splitlines())]
        return "\n".join(map(printable, lines))


def configure_logging(verbosity: int, style: str, *, timed: bool) -> None:
    """`timed` is for a service. A command that ends by itself speaks as it does in its errors."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(style, timed))
    # Libraries stay at WARNING whatever the verbosity, since their debug lines can hold credentials.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for package in ("scheduler", "leaderelection"):
        logging.getLogger(package).setLevel(logging.DEBUG if verbosity >= 2 else logging.INFO)
