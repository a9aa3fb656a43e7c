"""Go's durations, such as `1m30s` and `500ms`."""

import re

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_PART = r"(\d{1,18}(?:\.\d*)?|\.\d+)(ns|us|µs|\u03bcs|ms|s|m|h)"


def parse_duration(text: str) -> float:
    """Return seconds."""
    if text == "0":
        return 0.0
    if not re.fullmatch(f"[+-]?(?:{_PART})+", text, re.ASCII):
        raise ValueError(f"{text!r} is not a duration such as 15s, 1m30s or 500ms")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, text))
    return -seconds if text.startswith("-") else seconds
