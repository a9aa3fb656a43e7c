"""The API server's JSON. Any object that it stores must be readable, or one team's object would stop a whole list."""

import json
from typing import Any

import numpy as np
import orjson

KEPT_LEVELS = 100  # Every field that Berth reads lies far above this.


def decode(content: bytes) -> Any:
    """Raises ValueError.

    Go takes 10,000 levels of nesting where orjson takes 1,024. It also passes `fieldsV1` on as it was sent, with any
    broken UTF-8, lone surrogate or number too large for a float.
    """
    try:
        return orjson.loads(content)
    except orjson.JSONDecodeError:
        return json.loads(_shallow(content).decode(errors="replace"), parse_int=_integer)


def _integer(digits: str) -> float:
    return int(digits) if len(digits) <= 20 else float(digits)  # `int` refuses thousands of digits.


def _shallow(content: bytes) -> bytes:
    """The same text, with every array or object below the kept levels emptied."""
    text = np.frombuffer(content.replace(b"\\\\", b"__").replace(b'\\"', b"__"), np.uint8)
    outside_strings = ~np.logical_xor.accumulate(text == ord('"'))
    opens = ((text == ord("{")) | (text == ord("["))) & outside_strings
    closes = ((text == ord("}")) | (text == ord("]"))) & outside_strings
    enclosing = np.cumsum(opens.view(np.int8) - closes.view(np.int8), dtype=np.int32)
    enclosing -= opens
    return np.frombuffer(content, np.uint8)[enclosing <= KEPT_LEVELS].tobytes()
