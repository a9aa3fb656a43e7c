"""Kubernetes quantities, such as `250m` and `1.5Gi`, as exact numbers."""

import math
import re
from fractions import Fraction

from predicates.model.sharing import remembered

# Scores multiply an amount by 100 in int64, so nothing larger than this (32 PiB) is told apart.
MAX_AMOUNT = 2**55

_QUANTITY = re.compile(
    r"([+-]?(?:\d{1,64}\.?\d{0,64}|\.\d{1,64}))(?:[eE]([+-]?\d{1,3})|([KMGTPE]i|[numkMGTPE]))?", re.ASCII
)
_SUFFIXES = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate(("n", "u", "m", "", *"kMGTPE"), -3)},
    **{f"{prefix}i": Fraction(1024) ** power for power, prefix in enumerate("KMGTPE", 1)},
}


def parse_quantity(text: str) -> Fraction:
    match = _QUANTITY.fullmatch(text.strip())
    if not match:
        raise ValueError(f"{text!r} is not a quantity such as 500m, 2 or 1.5Gi")
    number, exponent, suffix = match.groups()
    return Fraction(number) * (Fraction(10) ** int(exponent) if exponent else _SUFFIXES[suffix or ""])


@remembered
def parse_millis(text: str) -> int:
    """Thousandths, rounded up: the API server keeps nothing finer."""
    return math.ceil(parse_quantity(str(text)) * 1000)


def parse_whole(text: str) -> int:
    return -(-parse_millis(text) // 1000)


def amount(resource: str, millis: int) -> int:
    """The integer that scheduling works with: millicores for CPU, whole units for the rest."""
    return millis if resource == "cpu" else -(-millis // 1000)


def format_amount(resource: str, value: int) -> str:
    """The inverse of `amount`, for people: 3.5, or 1.5Gi."""
    if resource == "cpu":
        return f"{value / 1000:.3f}".rstrip("0").rstrip(".")
    if resource in ("memory", "ephemeral-storage", "storage") or resource.startswith("hugepages-"):
        for suffix in ("Pi", "Ti", "Gi", "Mi", "Ki"):
            if abs(value) >= _SUFFIXES[suffix]:
                return f"{float(value / _SUFFIXES[suffix]):.2f}".rstrip("0").rstrip(".") + suffix
    return str(value)


def exact_quantity(resource: str, value: int) -> str:
    """The inverse of `amount`, for the API."""
    short = format_amount(resource, value)
    return short if amount(resource, parse_millis(short)) == value else str(value)
