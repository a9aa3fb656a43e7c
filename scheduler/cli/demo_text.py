"""How the demos speak."""

import textwrap

_WIDTH = 100


def heading(text: str) -> None:
    print(f"\n== {text}", flush=True)


def say(text: str, first: str = "  ", rest: str = "  ") -> None:
    print(textwrap.fill(text, _WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False), flush=True)
