"""Results on stdout, as text or JSON. Whatever passes through here is never markup and never a control sequence."""

import json
import sys
from collections.abc import Collection, Iterable, Sequence
from itertools import accumulate, islice
from typing import TYPE_CHECKING

import orjson

from predicates.model.pods import Pod
from predicates.snapshot.cluster import Snapshot
from scheduler.documents.text import printable

if TYPE_CHECKING:
    from rich.console import RenderableType

Cell = str | tuple[str, str]  # Text, or text and its style.

_UNWRAPPED = 10_000
_GAP = "  "


def as_json(value: object) -> str:
    text = orjson.dumps(value).decode()
    # orjson passes on DEL, the C1 controls and direction marks, which a terminal would obey.
    return text if text.isascii() and "\x7f" not in text else json.dumps(value, separators=(",", ":"))


def listed(names: Collection[str], width: int = 40) -> str:
    """As many as fit in about this width, and at least one, then how many are left."""
    lengths = accumulate(len(name) + 2 for name in islice(names, width))
    shown = max(1, sum(length <= width for length in lengths))
    return ", ".join(islice(names, shown)) + (f" and {len(names) - shown:,} more" if len(names) > shown else "")


def workload_of(pod: Pod, cluster: Snapshot) -> str:
    owner = cluster.workloads.top_owner(pod)
    return f"{owner.kind} {pod.namespace}/{owner.name}" if owner else f"Pod {pod.key}"


def _styled(cell: Cell) -> tuple[str, str]:
    return (cell, "") if isinstance(cell, str) else cell


class Page:
    """Wraps and colours for a terminal. In a pipe each line stays whole, so that it can be searched."""

    def __init__(self) -> None:
        from rich.console import Console  # Imported late: JSON does not need it, and it is slow to load.

        self._console = Console(highlight=False, markup=False, emoji=False)
        if not self._console.is_terminal:
            self._console.width = _UNWRAPPED

    def line(self, text: str = "", style: str = "", *, indent: int = 0) -> None:
        self.table([""], [[(text, style)]], indent=indent)

    def table(
        self, headers: Sequence[str], rows: Iterable[Sequence[Cell]], *, right: Collection[int] = (), indent: int = 2
    ) -> None:
        """`right` holds the columns of numbers."""
        from rich.cells import cell_len
        from rich.segment import Segment, Segments
        from rich.table import Table
        from rich.text import Text

        head = [[(header, "dim") for header in headers]] if any(headers) else []
        cells = [[(printable(text), style) for text, style in map(_styled, row)] for row in (*head, *rows)]
        widths = [max(cell_len(text) for text, _ in column) for column in zip(*cells, strict=True)]
        if indent + sum(widths) + len(_GAP) * (len(widths) - 1) > self._console.width:
            table = Table.grid(padding=(0, len(_GAP), 0, 0))
            for index in range(len(widths)):
                table.add_column(justify="right" if index in right else "left", overflow="fold")
            for row in cells:
                table.add_row(*(Text(*cell) for cell in row))
            self._print(table, indent)
            return
        # Nothing needs wrapping, and Rich's layout would take ten times as long.
        segments = []
        for row in cells:
            for index, ((text, style), width) in enumerate(zip(row, widths, strict=True)):
                space = " " * (width - cell_len(text))
                before, after = (space, _GAP) if index in right else ("", space + _GAP)
                segments += [Segment(before + text, self._console.get_style(style) if style else None), Segment(after)]
            segments[-1] = Segment.line()
        self._print(Segments(segments), indent)

    def bar(self, share: float, width: int = 20) -> Cell:
        full, empty = "#." if self._console.options.ascii_only else "█░"
        filled = min(width, round(share * width))
        return full * filled + empty * (width - filled), "green" if share < 0.8 else "yellow" if share < 0.95 else "red"

    def _print(self, content: "RenderableType", indent: int) -> None:
        with self._console.capture() as captured:
            self._console.print(content, width=max(self._console.width - indent, 20))
        text = "".join(f"{' ' * indent}{line}".rstrip() + "\n" for line in captured.get().splitlines())
        sys.stdout.write(text.encode(self._console.encoding, "backslashreplace").decode(self._console.encoding))
