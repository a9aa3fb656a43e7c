"""What both demos print."""

import shlex
import signal
import textwrap
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from scheduler.sandbox import tool

_WIDTH = 100


def heading(text: str) -> None:
    print(f"\n== {text}", flush=True)


def say(text: str, first: str = "  ", rest: str = "  ") -> None:
    print(textwrap.fill(text, _WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False), flush=True)


def stay_up(title: str, kubeconfig: Path, commands: Iterable[str]) -> None:
    """Say how to reach the sandbox, and wait for Ctrl-C."""
    heading(title)
    settings = [
        f"export KUBECONFIG={shlex.quote(str(kubeconfig))}",
        f'export PATH={shlex.quote(str(tool("kubectl").parent))}:"$PATH"',
    ]
    with suppress(KeyboardInterrupt):
        print(*(f"  {command}" for command in (*settings, *commands)), sep="\n", flush=True)
        while True:
            signal.pause()
